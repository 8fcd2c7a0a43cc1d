//! Writing a zip archive of stored members, without copying their data on the way.

use std::cell::Cell;
use std::io::{self, IoSlice, Write};

use crc32fast::Hasher;
use rawzip::extra_fields::ExtraFieldId;
use rawzip::path::{EntryPath, ZipFilePath};
use rawzip::time::UtcDateTime;
use rawzip::{DataDescriptorOutput, Header, ZipArchiveWriter};

use super::npy::ALIGNMENT;
use crate::error::{Result, require};
use crate::host::threads;

/// Large data is summed and copied in parts of this size, to share it between threads.
const PART: usize = 2 << 20;

/// The bytes of a file: headers that it owns, between runs of borrowed data.
#[derive(Default)]
pub struct Output<'a> {
    headers: Vec<u8>,
    /// Data, and how many bytes of `headers` precede it.
    data: Vec<(usize, &'a [u8])>,
}

impl<'a> Output<'a> {
    /// A header followed by data.
    pub fn new(header: Vec<u8>, data: &'a [u8]) -> Output<'a> {
        Output { data: vec![(header.len(), data)], headers: header }
    }

    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let ends = self.data.iter().copied().chain([(self.headers.len(), &[][..])]);
        let pairs = ends.scan(0, |start, (end, data)| {
            Some([&self.headers[std::mem::replace(start, end)..end], data])
        });
        pairs.flatten().filter(|slice| !slice.is_empty())
    }

    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.slices().map(<[u8]>::len).sum()
    }

    /// Copies everything into `buffer`, which has the right size.
    pub fn copy_to(&self, mut buffer: &mut [u8]) -> Result<()> {
        let mut parts: Vec<_> = (self.slices().flat_map(|slice| slice.chunks(PART)))
            .map(|part| (part, buffer.split_off_mut(..part.len()).expect("the size is right")))
            .collect();
        let copy = |(part, slot): &mut (&[u8], &mut [u8])| {
            slot.copy_from_slice(part);
            Ok(())
        };
        threads::run(&mut parts, |(part, _)| part.len(), copy)
    }

    /// Writes everything to `writer`.
    pub fn write_to(&self, mut writer: impl Write) -> io::Result<()> {
        let mut slices: Vec<_> = self.slices().map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match writer.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Receives what the zip writer writes, and borrows the data announced in `next` instead.
struct Recorder<'a, 'b> {
    output: Output<'a>,
    next: &'b Cell<Option<&'a [u8]>>,
}

impl Write for Recorder<'_, '_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.next.take() {
            Some(data) => self.output.data.push((self.output.headers.len(), data)),
            None => self.output.headers.extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Collects the members of an archive. Several members can have the same content.
#[derive(Default)]
pub struct Writer<'a> {
    contents: Vec<(Vec<u8>, &'a [u8])>,
    names: String,
    /// The end of each member's name, and its content.
    members: Vec<(usize, usize)>,
}

impl<'a> Writer<'a> {
    /// Notes some content, a header followed by data, and returns its number.
    pub fn content(&mut self, header: Vec<u8>, data: &'a [u8]) -> usize {
        self.contents.push((header, data));
        self.contents.len() - 1
    }

    /// Adds a member whose name is the concatenation of `name`.
    pub fn member(&mut self, name: &[&str], content: usize) {
        self.names.extend(name.iter().copied());
        self.members.push((self.names.len(), content));
    }

    fn checksums(&self) -> Result<Vec<u32>> {
        let mut parts = Vec::with_capacity(self.contents.len());
        for (content, (header, data)) in self.contents.iter().enumerate() {
            let (first, rest) = data.split_at(data.len().min(PART));
            parts.push((content, first, Hasher::new_with_initial(crc32fast::hash(header))));
            parts.extend(rest.chunks(PART).map(|part| (content, part, Hasher::new())));
        }
        let sum = |(_, part, crc): &mut (usize, &[u8], Hasher)| {
            crc.update(part);
            Ok(())
        };
        threads::run(&mut parts, |(_, part, _)| part.len() / 2, sum)?;
        let whole = |parts: &[(usize, &[u8], Hasher)]| {
            let mut crc = parts[0].2.clone();
            parts[1..].iter().for_each(|part| crc.combine(&part.2));
            crc.finalize()
        };
        Ok(parts.chunk_by(|left, right| left.0 == right.0).map(whole).collect())
    }

    /// Lays the archive out byte for byte as metatensor does, which no zip writer offers: with no
    /// padding and no data descriptors. One that needs zip64 records is left to [`Writer::finish`].
    pub fn finish_packed(self) -> Result<Output<'a>> {
        let len = |content: usize| self.contents[content].0.len() + self.contents[content].1.len();
        let total = self.members.iter().map(|member| 96 + len(member.1)).sum::<usize>()
            + 2 * self.names.len();
        if total >= u32::MAX as usize || self.members.len() >= usize::from(u16::MAX) {
            return self.finish();
        }
        let (short, long) =
            (|n: usize| (n as u16).to_le_bytes(), |n: usize| (n as u32).to_le_bytes());
        let (checksums, mut output, mut directory) =
            (self.checksums()?, Output::default(), Vec::new());
        let (mut start, mut offset) = (0, 0);
        for &(end, content) in &self.members {
            let name = &self.names[std::mem::replace(&mut start, end)..end];
            path(name)?;
            let ((header, data), size) = (&self.contents[content], len(content));
            // The version needed, the flag for UTF-8, no compression, 2000-01-01, and the checksum.
            let flag = 8 * u8::from(!name.is_ascii());
            let common =
                [&[20, 0, 0, flag, 0, 0, 0, 0, 0x21, 0x28][..], &checksums[content].to_le_bytes()]
                    .concat();
            let (name_len, name, wide) =
                (short(name.len()), name.as_bytes(), (size as u64).to_le_bytes());
            let local: [&[u8]; 10] = [
                b"PK\x03\x04",
                &common,
                &[0xff; 8],
                &name_len,
                &short(20),
                name,
                &[1, 0, 16, 0],
                &wide,
                &wide,
                header,
            ];
            local.iter().for_each(|field| output.headers.extend_from_slice(field));
            output.data.push((output.headers.len(), data));
            let central: [&[u8]; 9] = [
                b"PK\x01\x02\x2e\x03",
                &common,
                &long(size),
                &long(size),
                &name_len,
                &[0; 8],
                &long(0o100644 << 16),
                &long(offset),
                name,
            ];
            central.iter().for_each(|field| directory.extend_from_slice(field));
            offset += 50 + name.len() + size;
        }
        let count = short(self.members.len());
        let end: [&[u8]; 7] = [
            &directory,
            b"PK\x05\x06\0\0\0\0",
            &count,
            &count,
            &long(directory.len()),
            &long(offset),
            &[0; 2],
        ];
        end.iter().for_each(|field| output.headers.extend_from_slice(field));
        Ok(output)
    }

    /// Lays the archive out. Each member starts at a multiple of 64 bytes.
    pub fn finish(self) -> Result<Output<'a>> {
        // The fixed part of a local header, and the id and length of an extra field.
        const BEFORE_PADDING: usize = 30 + 4;
        // A constant, so that the same data always gives the same bytes.
        let date = UtcDateTime::from_components(2000, 1, 1, 0, 0, 0, 0).expect("it is a date");

        let checksums = self.checksums()?;
        let next = Cell::new(None);
        let mut output = Output::default();
        output.headers.reserve(self.members.len() * 384);
        let builder = ZipArchiveWriter::builder().with_capacity(self.members.len());
        let mut zip = builder.build(Recorder { output, next: &next });
        let mut start = 0;
        for &(end, content) in &self.members {
            let name = &self.names[std::mem::replace(&mut start, end)..end];
            let (header, data) = &self.contents[content];

            // The field holds the alignment, and then as many zeros as it takes.
            let mut padding = [0; ALIGNMENT + 2];
            padding[0] = ALIGNMENT as u8;
            let unpadded = zip.stream_offset() as usize + BEFORE_PADDING + name.len();
            let padding = &padding[..(unpadded + 2).next_multiple_of(ALIGNMENT) - unpadded];

            let entry = zip.new_file(path(name)?).last_modified(date).unix_permissions(0o100644);
            let entry =
                entry.extra_field(ExtraFieldId::ANDROID_ZIP_ALIGNMENT, padding, Header::LOCAL);
            let mut entry = entry?.start()?.0;
            entry.write_all(header)?;
            if data.len() > 256 {
                next.set(Some(data));
            }
            entry.write_all(data)?;
            let len = (header.len() + data.len()) as u64;
            entry.finish(DataDescriptorOutput::new(checksums[content], len))?;
        }
        Ok(zip.finish()?.output)
    }
}

/// The zip writer marks a name as UTF-8 only if it may also tidy it, which must change nothing.
fn path(name: &str) -> Result<EntryPath<'_>> {
    let most = usize::from(u16::MAX);
    require!(
        name.len() <= most,
        Value,
        "zip names are limited to {most} bytes, got {}",
        name.len()
    );
    if name.is_ascii() {
        return Ok(EntryPath::verbatim(name.as_bytes()));
    }
    let is_tidy = ZipFilePath::from_str(name).as_str() == name;
    require!(is_tidy, Value, "{name:?} cannot be the name of a member of a zip archive");
    Ok(EntryPath::conformant(name))
}
