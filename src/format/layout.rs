//! Which members make up a block or a map, and reading everything about them but their values.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::npy::{self, Header, Item, Scalar};
use super::source::{Source, Window};
use super::unzip::Archive;
use super::{Payload, info, labels};
use crate::error::{Context, Result, fail, require};
use crate::labels::Table;

/// The keys of a map.
pub const KEYS: &str = "keys.npy";
/// The `info` of a map.
pub const INFO: &str = "info.json";
/// The values of a block, under its prefix.
pub const VALUES: &str = "values.npy";
/// The samples of a block, under its prefix.
pub const SAMPLES: &str = "samples.npy";
/// The properties of a block that is not a gradient, under its prefix.
pub const PROPERTIES: &str = "properties.npy";
/// How deep gradients of gradients can go.
pub const MAX_NESTING: usize = 32;

/// The prefix of the members of a map's block.
pub fn block_prefix(index: usize) -> String {
    ["blocks/", itoa::Buffer::new().format(index), "/"].concat()
}

/// The position of the block that a member of a map belongs to.
fn block_of(name: &[u8]) -> Option<usize> {
    let folder = name.strip_prefix(b"blocks/")?.split(|&byte| byte == b'/').next()?;
    str::from_utf8(folder).ok()?.parse().ok()
}

/// The prefix of the members of a gradient.
pub fn gradient_prefix(parent: &str, parameter: &str) -> String {
    [parent, "gradients/", parameter, "/"].concat()
}

/// The name of a component, under its block's prefix.
pub fn component_name(index: usize) -> String {
    ["components/", itoa::Buffer::new().format(index), ".npy"].concat()
}

/// What a file can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// `Labels`
    Labels,
    /// A `TensorBlock`
    Block,
    /// A `TensorMap`
    Map,
}

impl Content {
    /// What to call it in a message.
    pub fn describe(self) -> &'static str {
        ["Labels", "a TensorBlock", "a TensorMap"][self as usize]
    }

    fn check_is(self, expected: Content) -> Result<()> {
        let (wanted, found) = (expected.describe(), self.describe());
        let loader = ["load_labels", "load_block", "load"][self as usize];
        require!(
            self == expected,
            Value,
            "expected {wanted}, but the data holds {found}: use `{loader}` or `{loader}_buffer`"
        );
        Ok(())
    }
}

/// An array that has been located but not read.
#[derive(Clone, Debug)]
pub struct StoredArray {
    /// The type of its items.
    pub scalar: Scalar,
    /// For a dtype that npy lacks, its name; `scalar` is then an integer of the same size.
    pub dtype_name: Option<Box<str>>,
    /// Its shape.
    pub shape: SmallVec<[usize; 6]>,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    /// Its bytes.
    pub payload: Payload,
}

/// The labels of a block, as positions in the `tables` of an [`Outline`].
#[derive(Clone, Debug)]
pub struct StoredBlock {
    /// The samples.
    pub samples: usize,
    /// The components.
    pub components: SmallVec<[usize; 4]>,
    /// The properties.
    pub properties: usize,
    /// The gradients, with their parameters.
    pub gradients: Vec<(String, StoredBlock)>,
}

/// All that a file holds, except for the data of its arrays.
#[derive(Debug, Default)]
pub struct Outline {
    /// The distinct labels. The first is the keys of a map, or the content of a file of labels.
    pub tables: Vec<Table>,
    /// The arrays: each block, then its gradients.
    pub arrays: Vec<StoredArray>,
    /// The blocks of a map, or the one of a block file.
    pub blocks: Vec<StoredBlock>,
    /// The `info` of a map.
    pub info: Vec<(String, String)>,
}

/// The ways in which the state of a pickle, or a file of the drop-in mode, differs from a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    /// Gradients are in their own order, not sorted by name.
    pub keeps_order: bool,
    /// Arrays have a header but no data, as those on the `meta` device.
    pub hollow: bool,
    /// Members are not aligned. Only the writer needs to know.
    pub is_packed: bool,
}

fn open<'a>(source: &'a Source<'a>) -> Result<(Content, Option<Archive<'a>>)> {
    let start = Window::new(source).bytes(0, npy::MAGIC.len().min(source.len() as usize))?;
    if *start == *npy::MAGIC {
        return Ok((Content::Labels, None));
    }
    require!(
        start.starts_with(b"PK"),
        Value,
        "expected a zip archive or an npy array, got {} bytes that start with \"{}\"",
        source.len(),
        start.escape_ascii()
    );
    let archive = Archive::open(source)?;
    match [KEYS, VALUES].map(|name| archive.find(name.as_bytes())) {
        [Some(_), _] => Ok((Content::Map, Some(archive))),
        [_, Some(_)] => Ok((Content::Block, Some(archive))),
        _ => {
            fail!(Value, "expected '{KEYS}' or '{VALUES}' at the top of the archive, found neither")
        }
    }
}

impl Outline {
    /// Reads the outline of `source`, and says what it holds. That must be `expected`, if given.
    ///
    /// With `keys`, the outline of a map has only the blocks that [`Table::select`] gives for
    /// them, and no member of another block is read.
    pub fn read(
        source: &Source<'_>,
        expected: Option<Content>,
        dialect: Dialect,
        keys: Option<&Table>,
    ) -> Result<(Content, Outline)> {
        let (content, archive) = open(source)?;
        content.check_is(expected.unwrap_or(content))?;
        let (has_keys, found) = (content == Content::Map, content.describe());
        require!(has_keys || keys.is_none(), Value, "expected a map to select from, got {found}");
        let Some(archive) = archive else {
            let bytes = Window::new(source).bytes(0, source.len() as usize)?;
            let tables = vec![labels::decode(&bytes)?];
            return Ok((content, Outline { tables, ..Outline::default() }));
        };
        let mut reader = Reader::new(&archive, dialect);
        match content {
            Content::Map => reader.map(keys)?,
            _ => {
                let block = reader.block("", None, 0)?;
                reader.outline.blocks.push(block);
            }
        }
        reader.check_nothing_is_left()?;
        Ok((content, reader.outline))
    }
}

type Map<K, V> = HashMap<K, V, foldhash::fast::RandomState>;

struct Reader<'a> {
    archive: &'a Archive<'a>,
    dialect: Dialect,
    /// For the prefix of each block, the parameters of its gradients.
    gradients: Map<&'a str, Vec<&'a str>>,
    /// By checksum, the npy header and the position of each table read so far.
    seen: Map<u32, (Vec<u8>, usize)>,
    used: Vec<bool>,
    /// For each key, whether its block was left out; empty if there is no selection.
    skipped: Vec<bool>,
    name: String,
    outline: Outline,
}

impl<'a> Reader<'a> {
    fn new(archive: &'a Archive<'a>, dialect: Dialect) -> Reader<'a> {
        let gradient = |name: &'a [u8]| {
            let prefix = str::from_utf8(name.strip_suffix(VALUES.as_bytes())?).ok()?;
            let (folder, parameter) = prefix.strip_suffix('/')?.rsplit_once('/')?;
            Some((folder.strip_suffix("gradients")?, parameter))
        };
        let mut gradients = Map::<_, Vec<_>>::default();
        for (parent, parameter) in (0..archive.len()).filter_map(|i| gradient(archive.name(i))) {
            gradients.entry(parent).or_default().push(parameter);
        }
        let (seen, used, name) = (Map::default(), vec![false; archive.len()], String::new());
        let (skipped, outline) = Default::default();
        Reader { archive, dialect, gradients, seen, used, skipped, name, outline }
    }

    /// Runs `read` on the member `name` under `prefix`, and names it in any error.
    fn with_member<T>(
        &mut self,
        (prefix, name): (&str, &str),
        read: impl FnOnce(&mut Self, super::Member) -> Result<T>,
    ) -> Result<T> {
        self.name.clear();
        self.name.extend([prefix, name]);
        let Some(index) = self.archive.find(self.name.as_bytes()) else {
            fail!(Value, "the archive has no member '{}'", self.name.escape_debug())
        };
        self.used[index] = true;
        let outcome = self.archive.member(index).and_then(|member| read(self, member));
        outcome.with_context(|| format!("in '{}'", self.name.escape_debug()))
    }

    fn labels(&mut self, prefix: &str, name: &str) -> Result<usize> {
        self.with_member((prefix, name), |this, member| {
            let tables = &mut this.outline.tables;
            let bytes = this.archive.read(&member)?;
            if let Some((header, known)) = this.seen.get(&member.crc)
                && bytes.strip_prefix(&header[..])
                    == Some(bytemuck::cast_slice(tables[*known].rows().data()))
            {
                return Ok(*known);
            }
            tables.push(labels::decode(&bytes)?);
            let header = bytes[..npy::header_span(&bytes)?.end].to_vec();
            this.seen.insert(member.crc, (header, tables.len() - 1));
            Ok(tables.len() - 1)
        })
    }

    fn array(&mut self, prefix: &str) -> Result<StoredArray> {
        self.with_member((prefix, VALUES), |this, member| {
            let mut start = this.archive.start_of(&member, 2 * npy::ALIGNMENT)?;
            let header_len = npy::header_span(&start)?.end;
            if header_len > start.len() {
                start = this.archive.start_of(&member, header_len)?;
            }
            let (header, skip) = Header::parse(&start)?;
            if !this.dialect.hollow {
                header.check_data_len(member.len - skip as u64)?;
            }
            let (scalar, dtype_name) = match &header.item {
                Item::Plain(scalar) => (*scalar, None),
                Item::Fields(fields) if fields.len() == 1 => {
                    (fields[0].1, Some(fields[0].0.into()))
                }
                item => fail!(Value, "expected an array of numbers, got type {item}"),
            };
            let Header { shape, fortran_order, .. } = header;
            require!(shape.len() >= 2, Value, "expected at least 2 axes, got the shape {shape:?}");
            let header_crc = crc32fast::hash(&start[..skip]);
            let payload = Payload { name: this.name.as_str().into(), member, skip, header_crc };
            Ok(StoredArray { scalar, dtype_name, shape, fortran_order, payload })
        })
    }

    fn block(
        &mut self,
        prefix: &str,
        inherited: Option<usize>,
        depth: usize,
    ) -> Result<StoredBlock> {
        require!(depth <= MAX_NESTING, Value, "gradients can be nested {MAX_NESTING} deep at most");
        let array = self.array(prefix)?;
        let axes = array.shape.len();
        self.outline.arrays.push(array);

        let samples = self.labels(prefix, SAMPLES)?;
        let components = (0..axes - 2).map(|index| self.labels(prefix, &component_name(index)));
        let components = components.collect::<Result<_>>()?;
        let properties = inherited.map_or_else(|| self.labels(prefix, PROPERTIES), Ok)?;

        let mut parameters = self.gradients.remove(prefix).unwrap_or_default();
        if !self.dialect.keeps_order {
            parameters.sort_unstable();
        }
        let mut gradients = Vec::with_capacity(parameters.len());
        for parameter in parameters {
            let prefix = gradient_prefix(prefix, parameter);
            gradients.push((parameter.into(), self.block(&prefix, Some(properties), depth + 1)?));
        }
        Ok(StoredBlock { samples, components, properties, gradients })
    }

    /// Reads the keys that match `selection`, and returns their positions in the file.
    fn keys(&mut self, selection: Option<&Table>) -> Result<Vec<u32>> {
        let at = self.labels("", KEYS)?;
        let keys = &mut self.outline.tables[at];
        let Some(selection) = selection else { return Ok((0..keys.len() as u32).collect()) };
        let chosen = keys.select(selection).context("cannot select blocks")?;
        self.skipped = vec![true; keys.len()];
        chosen.iter().for_each(|&index| self.skipped[index as usize] = false);
        *keys = keys.take(chosen.iter().map(|&index| index.into()))?.0;
        self.seen.clear(); // The table is no longer the content of its member.
        Ok(chosen)
    }

    fn map(&mut self, selection: Option<&Table>) -> Result<()> {
        for index in self.keys(selection)? {
            let block = self.block(&block_prefix(index as usize), None, 0)?;
            self.outline.blocks.push(block);
        }
        type Decoder = fn(&[u8]) -> Result<Vec<(String, String)>>;
        let forms: [(&str, Decoder); 2] =
            [(INFO, info::decode), ("info.json.npy", info::decode_array)];
        let is_present = |form: &(&str, Decoder)| self.archive.find(form.0.as_bytes()).is_some();
        if let Some((name, decode)) = forms.into_iter().find(is_present) {
            let read = |this: &mut Self, member| decode(&this.archive.read(&member)?);
            self.outline.info = self.with_member(("", name), read)?;
        }
        Ok(())
    }

    /// Unknown members are ignored, but not the values or samples of a block that has no place.
    fn check_nothing_is_left(&self) -> Result<()> {
        for index in (0..self.archive.len()).filter(|&index| !self.used[index]) {
            let name = self.archive.name(index);
            if block_of(name).and_then(|block| self.skipped.get(block)) == Some(&true) {
                continue;
            }
            self.archive.locate(index)?;
            let is_ours = name.starts_with(b"blocks/") || name.starts_with(b"gradients/");
            let last = name.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            require!(
                !is_ours || (last != VALUES.as_bytes() && last != SAMPLES.as_bytes()),
                Value,
                "'{}' belongs to a block that has no key, or to an incomplete gradient",
                name.escape_ascii()
            );
        }
        Ok(())
    }
}
