//! Reading the members of a zip archive.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::BuildHasher;
use std::io::Read;
use std::ops::Range;

use flate2::read::DeflateDecoder;
use hashbrown::HashTable;
use rawzip::{
    CompressionMethod, RangeReader, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator,
};

use super::source::{Source, Window, read_error};
use crate::error::{Kind, Result, require};
use crate::host::memory;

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

    /// The bytes after the first `skip`, not verified.
    pub(super) fn reader<'a>(
        &self,
        source: &'a Source<'_>,
        skip: u64,
    ) -> std::io::Result<Box<dyn Read + 'a>> {
        if self.is_plain() {
            return Ok(Box::new(RangeReader::new(
                source,
                self.offset + skip..self.offset + self.len,
            )));
        }
        let mut inflater = self.inflater(source, 64 << 10);
        std::io::copy(&mut inflater.by_ref().take(skip), &mut std::io::sink())?;
        Ok(Box::new(inflater))
    }

    pub(super) fn check_crc(&self, actual: u32) -> Result<()> {
        let expected = self.crc;
        // A fuzzer would never get past a checksum to what lies behind it.
        require!(
            actual == expected || cfg!(fuzzing),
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
            memory::reserve(&mut names, name.len())?;
            memory::reserve(&mut entries, 1)?;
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
