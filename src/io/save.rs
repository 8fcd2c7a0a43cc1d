//! Turning labels, blocks and maps into the bytes of a file.

use std::path::Path;

use hashbrown::HashMap;

use super::Data;
use crate::device::{Blank, DType, Host, Tensor};
use crate::error::{Context, Result, require};
use crate::format::layout::{self, Dialect};
use crate::format::npy::{Header, Item, Scalar};
use crate::format::{Output, Writer, info, labels};
use crate::host::file;
use crate::labels::Table;
use crate::model::{Labels, TensorBlock};

type Map<K, V> = HashMap<K, V, foldhash::fast::RandomState>;

struct Encoder<'a> {
    writer: Writer<'a>,
    dialect: Dialect,
    dtype: DType,
    /// By the address of its handle, the elements of each array.
    arrays: &'a Map<*const Tensor, Host<'a>>,
    /// The content of each distinct set of labels so far.
    tables: Map<&'a Table, usize>,
}

impl<'a> Encoder<'a> {
    fn labels(&mut self, name: [&str; 2], labels: &'a Labels) -> Result<()> {
        let table = labels.table()?;
        let content = match self.tables.get(table) {
            Some(&content) => content,
            None => {
                let (header, data) = labels::encode(table)?;
                *self.tables.entry(table).or_insert(self.writer.content(header, data))
            }
        };
        self.writer.member(&name, content);
        Ok(())
    }

    fn block(&mut self, prefix: &str, block: &'a TensorBlock, is_gradient: bool) -> Result<()> {
        let item = match self.dtype.to_npy() {
            Some(scalar) => Item::Plain(scalar),
            None => Item::Fields(vec![(self.dtype.name(), Scalar::new(b'u', self.dtype.size()))]),
        };
        let header = Header { item, fortran_order: false, shape: block.shape() }.to_bytes()?;
        let data =
            self.arrays.get(&std::ptr::from_ref(block.values())).map_or(&[][..], Host::bytes);
        let content = self.writer.content(header, data);
        self.writer.member(&[prefix, layout::VALUES], content);

        self.labels([prefix, layout::SAMPLES], block.samples())?;
        for (index, component) in block.components().iter().enumerate() {
            self.labels([prefix, &layout::component_name(index)], component)?;
        }
        if !is_gradient {
            self.labels([prefix, layout::PROPERTIES], block.properties())?;
        }

        let mut gradients: Vec<_> = block.gradients().iter().collect();
        if !self.dialect.keeps_order {
            gradients.sort_unstable_by_key(|(name, _)| name);
        }
        for (name, gradient) in gradients {
            require!(
                !name.contains(['/', '\\', '\0']) && !matches!(&**name, "." | ".."),
                Value,
                "the gradient {name:?} cannot be saved: its name must be usable as that of a folder"
            );
            self.block(&layout::gradient_prefix(prefix, name), gradient, true)?;
        }
        Ok(())
    }
}

/// Checks all of `data`, and only then calls `write` with its bytes.
fn encode<T>(
    data: &Data,
    dialect: Dialect,
    write: impl FnOnce(&Output<'_>) -> Result<T>,
) -> Result<T> {
    let dtype = match data {
        Data::Labels(labels) => {
            let (header, data) = labels::encode(labels.table()?)?;
            return write(&Output::new(header, data));
        }
        Data::Block(block) => block.dtype().and_then(|dtype| block.check(dtype).and(Ok(dtype)))?,
        Data::Map(map) => map.check()?,
    };
    let mut arrays = Map::default();
    if !dialect.hollow {
        for block in data.all_blocks() {
            arrays.insert(std::ptr::from_ref(block.values()), block.values().host()?);
        }
    }

    let (writer, tables) = Default::default();
    let mut encoder = Encoder { writer, dialect, dtype, arrays: &arrays, tables };
    if let Data::Map(map) = data {
        encoder.labels(["", layout::KEYS], map.keys())?;
        for (index, block) in map.blocks().iter().enumerate() {
            encoder.block(&layout::block_prefix(index), block, false)?;
        }
        if !map.info().is_empty() {
            let content = encoder.writer.content(info::encode(map.info())?, &[]);
            encoder.writer.member(&[layout::INFO], content);
        }
    } else {
        encoder.block("", &data.blocks()[0], false)?;
    }
    let writer = encoder.writer;
    write(&if dialect.is_packed { writer.finish_packed() } else { writer.finish() }?)
}

pub(crate) fn to_buffer(data: &Data, dialect: Dialect) -> Result<Tensor> {
    encode(data, dialect, |output| {
        let shape = [output.size()];
        let mut buffer = Blank::several([(&shape[..], DType::U8)].into_iter())?.remove(0);
        output.copy_to(buffer.bytes())?;
        Ok(buffer.finish())
    })
}

/// The bytes of a file of `data`, as a uint8 tensor.
pub fn save_buffer(data: &Data) -> Result<Tensor> {
    to_buffer(data, Dialect::default()).context("cannot save")
}

/// Checks `data`, and then calls `write` with the bytes of its file.
pub fn save_with<T>(data: &Data, write: impl FnOnce(&Output<'_>) -> Result<T>) -> Result<T> {
    encode(data, Dialect::default(), write).context("cannot save")
}

/// Writes `data` to `path`. On failure, a file that was there is unchanged.
pub fn save(path: &Path, data: &Data) -> Result<()> {
    to_file(path, data, Dialect::default())
}

pub(crate) fn to_file(path: &Path, data: &Data, dialect: Dialect) -> Result<()> {
    let write = |output: &Output<'_>| Ok(file::replace(path, |file| output.write_to(file))?);
    encode(data, dialect, write).with_context(|| format!("cannot save {path:?}"))
}
