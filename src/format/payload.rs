//! Reading the data of arrays out of an archive.

use std::io::Read;
use std::ops::Range;

use crc32fast::Hasher;

use super::source::{Source, read_error};
use super::unzip::Member;
use crate::error::{Context, Result};
use crate::host::threads;

/// So many bytes are read at a time, and summed while they are still in the cache.
const CHUNK: usize = 128 << 10;

/// Is told how many bytes are done, and of how many. An error stops the work.
pub type Progress<'a> = dyn Fn(usize, usize) -> Result<()> + 'a;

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

    fn context(&self) -> String {
        format!("in '{}'", self.name.escape_debug())
    }

    /// Verifies the checksums, and keeps none of the data.
    pub fn verify_all<'a>(
        source: &Source<'_>,
        mut payloads: impl Iterator<Item = &'a Payload> + Clone,
        progress: &Progress<'_>,
    ) -> Result<()> {
        let (mut done, total) = (0, payloads.clone().map(Payload::size).sum());
        let mut buffer = vec![0; 8 * CHUNK];
        let mut verify = |payload: &Payload| {
            let mut reader =
                payload.member.reader(source, payload.skip as u64).map_err(read_error)?;
            let mut crc = Hasher::new_with_initial(payload.header_crc);
            for start in (0..payload.size()).step_by(8 * CHUNK) {
                let chunk = &mut buffer[..(payload.size() - start).min(8 * CHUNK)];
                reader.read_exact(chunk).map_err(read_error)?;
                crc.update(chunk);
                done += chunk.len();
                progress(done, total)?;
            }
            payload.member.check_crc(crc.finalize())
        };
        payloads.try_for_each(|payload| verify(payload).with_context(|| payload.context()))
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

        let context = |part: &Part<'_>| payloads[part.payload].context();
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
        let mut reader = member.reader(source, self.offset as u64)?;
        for chunk in self.output.chunks_mut(CHUNK) {
            reader.read_exact(chunk)?;
            self.crc.update(chunk);
        }
        Ok(())
    }
}
