//! Reading the members of a zip archive.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::BuildHasher;
use std::io::Read;
use std::ops::Range;

use crc32fast::Hasher;
use flate2::read::DeflateDecoder;
use hashbrown::HashTable;
use rawzip::{
    CompressionMethod, RangeReader, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator,
};

use super::source::{Source, Window, read_error};
use crate::error::{Context, Kind, Result, require};
use crate::host::{memory, threads};

/// Deflate cannot expand its input by more than this.
const MAX_EXPANSION: u64 = 1032;
/// The most that an entry of the directory can take: a name, an extra field and a comment.
const MAX_ENTRY: usize = 46 + 3 * u16::MAX as usize;

/// Where a member is in its archive.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// The offset of its stored bytes.
    pub offset: u64,
    stored_len: u64,
    /// Its length once decompressed.
    pub len: u64,
    /// The checksum of its decompressed bytes.
    pub crc: u32,
    method: CompressionMethod,
}

impl Member {
    /// Whether the bytes at `offset` are the member itself.
    pub fn is_plain(&self) -> bool {
        self.method == CompressionMethod::STORE
    }

    fn check_readable(&self) -> Result<()> {
        let (method, len, stored) = (self.method, self.len, self.stored_len);
        require!(
            self.is_plain() || method == CompressionMethod::DEFLATE,
            Value,
            "expected a stored or deflated member, got compression method {method}"
        );
        let possible = if self.is_plain() { len == stored } else { len / MAX_EXPANSION <= stored };
        require!(
            possible,
            Value,
            "a member of {stored} bytes cannot hold the {len} that it claims"
        );
        Ok(())
    }

    fn inflater<R: ReaderAt>(&self, reader: R, buffer: usize) -> impl Read + use<R> {
        let stored = RangeReader::new(reader, self.offset..self.offset + self.stored_len);
        DeflateDecoder::new_with_buf(stored, vec![0; buffer.min(self.stored_len as usize)])
    }

    fn check_crc(&self, actual: u32) -> Result<()> {
        let expected = self.crc;
        require!(
            actual == expected,
            Value,
            "the data is damaged: expected the checksum {expected:08x}, got {actual:08x}"
        );
        Ok(())
    }
}

fn zip_error(error: rawzip::Error) -> anyhow::Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) => read_error(error),
        kind => Kind::Value.error(format_args!("the zip archive is damaged or cut short: {kind}")),
    }
}

fn check_entry(is_sound: bool, name: &[u8]) -> Result<()> {
    require!(is_sound, Value, "the zip directory is damaged at '{}'", name.escape_ascii());
    Ok(())
}

/// What the directory says about a member.
struct Entry {
    name: Range<usize>,
    place: ZipArchiveEntryWayfinder,
    crc: u32,
    method: CompressionMethod,
}

/// The directory of an archive.
pub(super) struct Archive<'a> {
    zip: ZipArchive<Window<'a>>,
    /// Room for one header.
    scratch: RefCell<Vec<u8>>,
    names: Vec<u8>,
    entries: Vec<Entry>,
    by_name: HashTable<usize>,
    hasher: foldhash::fast::RandomState,
}

impl<'a> Archive<'a> {
    /// Reads the directory, and no member.
    pub fn open(source: &'a Source<'a>) -> Result<Archive<'a>> {
        let mut scratch = vec![0; MAX_ENTRY.min(source.len() as usize + 64)];
        let (window, tail) = (Window::new(source), scratch.len().min(1024));
        let zip = ZipLocator::new().locate_in_reader(window, &mut scratch[..tail], source.len());
        let zip = zip.map_err(|(_, error)| zip_error(error))?;

        let (mut names, mut entries, mut stored_total) = (Vec::new(), Vec::new(), 0u64);
        let mut records = zip.entries(&mut scratch);
        while let Some(record) = records.next_entry().map_err(zip_error)? {
            let name = record.file_path().as_bytes();
            stored_total = stored_total.saturating_add(record.compressed_size_hint());
            check_entry(stored_total <= source.len(), name)?;
            require!(!record.flags().is_encrypted(), Value, "the zip archive is encrypted");
            entries.push(Entry {
                name: names.len()..names.len() + name.len(),
                place: record.wayfinder(),
                crc: record.crc32(),
                method: record.compression_method(),
            });
            names.extend_from_slice(name);
        }
        let (expected, found) = (zip.entries_hint(), entries.len());
        require!(
            expected == found as u64,
            Value,
            "the zip directory is damaged: expected {expected} members, found {found}"
        );

        let (by_name, hasher) = (HashTable::with_capacity(found), Default::default());
        let mut archive = Archive { zip, scratch: scratch.into(), names, entries, by_name, hasher };
        for index in 0..found {
            let name = archive.name(index);
            let hash = archive.hasher.hash_one(name);
            let is_new = archive.find(name).is_none();
            require!(is_new, Value, "the archive holds '{}' twice", name.escape_ascii());
            archive.by_name.insert_unique(hash, index, |_| unreachable!("there is room"));
        }
        Ok(archive)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn name(&self, index: usize) -> &[u8] {
        &self.names[self.entries[index].name.clone()]
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.by_name.find(self.hasher.hash_one(name), |&index| self.name(index) == name).copied()
    }

    /// Finds a member. The directory has no checksum, so it is compared with the member's own
    /// header: damage must not pass for a missing gradient.
    pub fn locate(&self, index: usize) -> Result<Member> {
        let (Entry { place, crc, method, .. }, name) = (&self.entries[index], self.name(index));
        let entry = self.zip.get_entry(*place).map_err(zip_error)?;
        let (offset, end) = entry.compressed_data_range();
        let mut scratch = self.scratch.borrow_mut();
        let own_name = entry.local_header(&mut scratch).map_err(zip_error)?.file_path().as_bytes();
        check_entry(own_name == name && end <= self.zip.get_ref().source.len(), name)?;
        let len = place.uncompressed_size_hint();
        Ok(Member { offset, stored_len: end - offset, len, crc: *crc, method: *method })
    }

    /// A member whose declared length is possible.
    pub fn member(&self, index: usize) -> Result<Member> {
        let member = self.locate(index)?;
        member.check_readable()?;
        Ok(member)
    }

    /// Up to `len` bytes from the start of a member, not verified.
    pub fn start_of(&self, member: &Member, len: usize) -> Result<Cow<'a, [u8]>> {
        let len = len.min(member.len as usize);
        if member.is_plain() {
            return self.zip.get_ref().bytes(member.offset, len);
        }
        let mut bytes = memory::zeroed(len)?;
        let mut inflater = member.inflater(self.zip.get_ref(), (len + 256).min(32 << 10));
        inflater.read_exact(&mut bytes).map_err(read_error)?;
        Ok(bytes.into())
    }

    /// A whole member, verified.
    pub fn read(&self, member: &Member) -> Result<Cow<'a, [u8]>> {
        let bytes = self.start_of(member, usize::MAX)?;
        member.check_crc(crc32fast::hash(&bytes))?;
        Ok(bytes)
    }
}

/// The data of a member: what follows a header that has been read already.
#[derive(Clone, Debug)]
pub struct Payload {
    /// The name of the member, for messages.
    pub name: Box<str>,
    /// The member.
    pub member: Member,
    /// The length of the header.
    pub skip: usize,
    /// The checksum of the header.
    pub(super) header_crc: u32,
}

/// A part of a payload that one thread reads.
struct Part<'a> {
    payload: usize,
    offset: usize,
    output: &'a mut [u8],
    crc: Hasher,
}

impl Payload {
    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.member.len as usize - self.skip
    }

    /// Where the bytes are in the archive, unless they are compressed.
    pub fn span(&self) -> Option<Range<usize>> {
        let start = self.member.offset as usize + self.skip;
        self.member.is_plain().then(|| start..start + self.size())
    }

    /// Reads each payload into its output, which has its size, and verifies the checksums.
    pub fn read_all(
        source: &Source<'_>,
        payloads: &[&Payload],
        outputs: Vec<&mut [u8]>,
    ) -> Result<()> {
        let mut parts = Vec::with_capacity(payloads.len());
        for (index, (payload, mut output)) in payloads.iter().zip(outputs).enumerate() {
            assert_eq!(output.len(), payload.size());
            let most = if payload.member.is_plain() { 2 << 20 } else { usize::MAX };
            let (mut offset, mut crc) =
                (payload.skip, Hasher::new_with_initial(payload.header_crc));
            loop {
                let part = output.split_off_mut(..most.min(output.len())).expect("it is in range");
                let next = offset + part.len();
                parts.push(Part { payload: index, offset, output: part, crc });
                if output.is_empty() {
                    break;
                }
                (offset, crc) = (next, Hasher::new());
            }
        }

        let context = |part: &Part<'_>| format!("in '{}'", payloads[part.payload].name);
        // Inflating takes far longer than copying, and so is worth a thread much sooner.
        let cost = |part: &Part<'_>| match payloads[part.payload].member.is_plain() {
            true => part.output.len(),
            false => 16 * part.output.len(),
        };
        threads::run(&mut parts, cost, |part| {
            let outcome = part.read(source, &payloads[part.payload].member);
            outcome.map_err(read_error).with_context(|| context(part))
        })?;

        for parts in parts.chunk_by(|left, right| left.payload == right.payload) {
            let mut crc = parts[0].crc.clone();
            parts[1..].iter().for_each(|part| crc.combine(&part.crc));
            let member = &payloads[parts[0].payload].member;
            member.check_crc(crc.finalize()).with_context(|| context(&parts[0]))?;
        }
        Ok(())
    }
}

impl Part<'_> {
    fn read(&mut self, source: &Source<'_>, member: &Member) -> std::io::Result<()> {
        let (plain, inflating);
        let mut reader: &mut dyn Read = if member.is_plain() {
            let start = member.offset + self.offset as u64;
            plain = RangeReader::new(source, start..start + self.output.len() as u64);
            &mut { plain }
        } else {
            inflating = member.inflater(source, 64 << 10);
            &mut { inflating }
        };
        if !member.is_plain() {
            std::io::copy(&mut (&mut reader).take(self.offset as u64), &mut std::io::sink())?;
        }
        // Each chunk is summed while it is still in the cache.
        for chunk in self.output.chunks_mut(128 << 10) {
            reader.read_exact(chunk)?;
            self.crc.update(chunk);
        }
        Ok(())
    }
}
