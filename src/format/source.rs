//! Bytes to load from, in memory or in a file.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rawzip::ReaderAt;

use crate::error::{Kind, Result, require};
use crate::host::memory;

/// Something that several threads can read at any offset.
///
/// A file is read, and not mapped, here: arrays then land straight in their own memory, and a file
/// that shrinks meanwhile gives an error instead of a signal.
pub enum Source<'a> {
    /// Bytes in memory.
    Memory(Cow<'a, [u8]>),
    /// A regular file, and its length.
    File(File, u64),
}

impl Source<'_> {
    /// Opens a file. Pipes and the like are read whole, since they cannot seek.
    pub fn open(path: &Path) -> Result<Source<'static>> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Ok(Source::File(file, metadata.len()));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Source::Memory(bytes.into()))
    }

    pub(super) fn len(&self) -> u64 {
        match self {
            Source::Memory(bytes) => bytes.len() as u64,
            Source::File(_, len) => *len,
        }
    }
}

impl ReaderAt for Source<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Source::Memory(bytes) => bytes.read_at(buffer, offset),
            Source::File(_, len) if offset >= *len => Ok(0),
            Source::File(file, _) => loop {
                match file.read_at(buffer, offset) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    outcome => return outcome,
                }
            },
        }
    }
}

/// Keeps the errors of the operating system, and blames the content for all others.
pub(super) fn read_error(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(_) => error.into(),
        None => Kind::Value.error(format_args!("the data is damaged or cut short: {error}")),
    }
}

/// A source with read-ahead for one thread, so that a run of small members takes one system call.
pub(super) struct Window<'a> {
    pub source: &'a Source<'a>,
    ahead: RefCell<(u64, Vec<u8>)>,
}

impl<'a> Window<'a> {
    const SIZE: usize = 8 << 10;

    pub fn new(source: &'a Source<'a>) -> Window<'a> {
        Window { source, ahead: RefCell::default() }
    }

    /// The `len` bytes at `offset`.
    pub fn bytes(&self, offset: u64, len: usize) -> Result<Cow<'a, [u8]>> {
        let end = offset.saturating_add(len as u64);
        require!(end <= self.source.len(), Value, "the data is cut short");
        if let Source::Memory(bytes) = self.source {
            return Ok(bytes[offset as usize..end as usize].into());
        }
        let mut bytes = memory::zeroed(len)?;
        self.read_exact_at(&mut bytes, offset).map_err(read_error)?;
        Ok(bytes.into())
    }
}

impl ReaderAt for Window<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if matches!(self.source, Source::Memory(_)) || buffer.len() >= Window::SIZE {
            return self.source.read_at(buffer, offset);
        }
        let (start, bytes) = &mut *self.ahead.borrow_mut();
        if !(*start..*start + bytes.len() as u64).contains(&offset) {
            let mut fresh = std::mem::take(bytes);
            fresh.resize(Window::SIZE, 0);
            let len = self.source.read_at(&mut fresh, offset)?;
            fresh.truncate(len);
            (*start, *bytes) = (if len == 0 { 0 } else { offset }, fresh);
        }
        bytes.read_at(buffer, offset - *start)
    }
}
