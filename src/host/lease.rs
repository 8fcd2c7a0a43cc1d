//! Memory for the large arrays of one call, cut from one mapping: of huge pages, or of a file.
//!
//! Sharing a mapping puts arrays smaller than a huge page on one too. Even so, the kernel takes as
//! long to clear fresh pages as we take to fill them, and a training loop asks for the same sizes
//! again and again. So the latest mappings, [`RETAINED`] bytes in all, are kept for reuse. In any
//! other, an array returns its own pages when it is dropped, whatever its neighbours do.
//!
//! Locks are only ever tried, because a child process inherits those that were held at its fork.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use super::memory::{HUGE_PAGE, inner_pages, prefer_huge_pages, refused};
use crate::error::{Context, Result, require};

/// The most memory that is kept from the system after the arrays in it are gone.
const RETAINED: usize = 256 << 20;
/// The alignment of every lease of new memory, which is that of torch's own allocations.
const ALIGNMENT: usize = 64;

/// The latest mappings, oldest first. One that nothing else refers to is free.
static LATEST: Mutex<Vec<Arc<Mapping>>> = Mutex::new(Vec::new());

struct Mapping {
    /// The whole mapping, which has room to align `usable` to a huge page.
    whole: Range<usize>,
    usable: Range<usize>,
    /// While it is among the latest, the spans of the leases that were dropped.
    dropped: Mutex<Option<Vec<Range<usize>>>>,
}

/// # Safety
///
/// `span` must be part of a live mapping, and nothing may use its content any more.
unsafe fn release(span: Range<usize>) {
    // SAFETY: `sysconf` only reads a constant.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    if let Some((start, len)) = inner_pages(span, page) {
        // SAFETY: these pages lie wholly inside the span.
        unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) };
    }
}

impl Mapping {
    fn new(len: usize) -> Result<Mapping> {
        let whole = len.saturating_add(HUGE_PAGE);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping, at an address that the kernel chooses.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), whole, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(refused(len));
        }
        let first = start.addr().next_multiple_of(HUGE_PAGE);
        prefer_huge_pages(first..first + len);
        let whole = start.addr()..start.addr() + whole;
        Ok(Mapping { whole, usable: first..first + len, dropped: Mutex::new(None) })
    }

    /// The first `len` bytes of `file`. A page that is written to becomes a private copy.
    fn of_file(file: &File, len: usize) -> std::io::Result<Mapping> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // With a reservation for those copies, a file larger than the memory would be refused.
        let flags = libc::MAP_PRIVATE | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, file.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED {
            return Err(std::io::Error::last_os_error());
        }
        let whole = start.addr()..start.addr() + len;
        Ok(Mapping { usable: whole.clone(), whole, dropped: Mutex::new(None) })
    }

    /// A mapping of at least `len` bytes that nothing else uses, and whether it is new.
    fn obtain(len: usize) -> Result<(Arc<Mapping>, bool)> {
        let Some(mut latest) = LATEST.try_lock().ok().filter(|_| len <= RETAINED) else {
            return Ok((Arc::new(Mapping::new(len)?), true));
        };
        let fits = |mapping: &Arc<Mapping>| {
            Arc::strong_count(mapping) == 1 && (len..2 * len).contains(&mapping.usable.len())
        };
        let found = latest.iter().rposition(fits);
        let mut mapping = match found {
            Some(index) => latest.remove(index),
            None => Arc::new(Mapping::new(len)?),
        };
        let unique = Arc::get_mut(&mut mapping).expect("only the list could have shared it");
        let unused = unique.usable.start + len..unique.usable.end;
        unique.dropped = Mutex::new(Some(vec![unused]));
        latest.push(Arc::clone(&mapping));
        while latest.iter().map(|mapping| mapping.usable.len()).sum::<usize>() > RETAINED {
            Mapping::retire(latest.remove(0));
        }
        Ok((mapping, found.is_none()))
    }

    fn retire(mapping: Arc<Mapping>) {
        // The lock is only ever held to push one span.
        let taken =
            (0..1000).find_map(|_| mapping.dropped.try_lock().ok().map(|mut all| all.take()));
        if Arc::strong_count(&mapping) > 1 {
            // SAFETY: no lease covers these spans, and a retired mapping gets no new ones.
            taken.into_iter().flatten().flatten().for_each(|span| unsafe { release(span) });
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the last lease on it is gone.
        unsafe { libc::munmap(self.whole.start as *mut libc::c_void, self.whole.len()) };
    }
}

/// The sole right to some bytes, until it is dropped.
pub struct Lease {
    mapping: Arc<Mapping>,
    span: Range<usize>,
    is_zero: bool,
}

impl Lease {
    /// One lease for each of `sizes`.
    pub fn several(sizes: &[usize]) -> Result<Vec<Lease>> {
        let add =
            |sum: usize, size: &usize| sum.checked_add(size.checked_next_multiple_of(ALIGNMENT)?);
        let len = sizes.iter().try_fold(0, add).ok_or_else(|| refused("more than 2^64"))?;
        let (mapping, is_zero) = Mapping::obtain(len)?;
        let mut next = mapping.usable.start;
        let lease = |&size: &usize| {
            let span = next..next + size;
            next = span.end.next_multiple_of(ALIGNMENT);
            Lease { mapping: Arc::clone(&mapping), span, is_zero }
        };
        Ok(sizes.iter().map(lease).collect())
    }

    /// One lease for each of the `spans` of a file, which must lie inside it. Writing to them never
    /// changes the file. They outlive its handle and its name, but not its being cut short.
    pub fn of_file(file: &File, spans: &[Range<usize>]) -> Result<Vec<Lease>> {
        let mut sorted = spans.to_vec();
        sorted.sort_unstable_by_key(|span| span.start);
        let are_apart = sorted.windows(2).all(|pair| pair[0].end <= pair[1].start);
        require!(are_apart, Value, "the data is damaged: two arrays share their bytes");
        let Some(last) = sorted.last() else { return Ok(Vec::new()) };
        let mapping = Arc::new(Mapping::of_file(file, last.end).context("cannot map the file")?);
        let lease = |span: &Range<usize>| {
            let span = mapping.usable.start + span.start..mapping.usable.start + span.end;
            Lease { mapping: Arc::clone(&mapping), span, is_zero: false }
        };
        Ok(spans.iter().map(lease).collect())
    }

    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.span.len()
    }

    /// The first byte.
    pub fn address(&self) -> usize {
        self.span.start
    }

    /// Whether the bytes started as zeros. Otherwise they are an earlier array's, or a file's.
    pub fn is_zero(&self) -> bool {
        self.is_zero
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Ok(Some(dropped)) = self.mapping.dropped.try_lock().as_deref_mut() {
            dropped.push(self.span.clone());
        } else if Arc::strong_count(&self.mapping) > 1 {
            // SAFETY: this lease alone had the span, and still keeps the mapping from reuse.
            unsafe { release(self.span.clone()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Kind;

    fn bytes(lease: &mut Lease) -> &mut [u8] {
        // SAFETY: the lease has the sole right to these bytes.
        unsafe { std::slice::from_raw_parts_mut(lease.address() as *mut u8, lease.span.len()) }
    }

    #[test]
    fn impossible_sizes_are_errors() {
        for sizes in [&[usize::MAX / 4][..], &[usize::MAX, 1]] {
            assert_eq!(Kind::of(&Lease::several(sizes).err().unwrap()), Kind::Memory);
        }
    }

    #[test]
    fn leases_of_a_file_are_private_and_apart() {
        use std::os::unix::fs::FileExt;
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&[7; 30_000], 0).unwrap();
        assert!(Lease::of_file(&file, &[100..200, 0..101]).is_err());

        let mut leases = Lease::of_file(&file, &[15_000..30_000, 64..15_000]).unwrap();
        leases.iter_mut().for_each(|lease| bytes(lease).iter_mut().for_each(|byte| *byte += 1));
        leases.pop();
        assert_eq!(bytes(&mut leases[0]), [8; 15_000]);
        let mut stored = [0; 30_000];
        file.read_exact_at(&mut stored, 0).unwrap();
        assert_eq!(stored, [7; 30_000]);
    }

    #[test]
    fn live_leases_survive_the_reuse_and_release_of_others() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut live: Vec<(Lease, u8)> = Vec::new();
        for round in 1..=120 {
            let sizes = [rng.usize(1..100_000), rng.usize(1..100_000), rng.usize(1..40) << 20];
            for mut lease in Lease::several(&sizes).unwrap().into_iter().take(2) {
                assert_eq!(lease.address() % ALIGNMENT, 0);
                assert!(!lease.is_zero() || bytes(&mut lease).iter().all(|&byte| byte == 0));
                bytes(&mut lease).fill(round);
                live.push((lease, round));
            }
            live.retain(|_| rng.usize(..5) > 0);
            for (lease, round) in &mut live {
                assert!(bytes(lease).iter().all(|byte| byte == round));
            }
        }
    }
}
