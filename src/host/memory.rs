//! Large allocations.
//!
//! Touching fresh memory for the first time costs several times more than copying into it,
//! unless the kernel backs it with huge pages. Everything here asks for them, and reports an
//! allocation that cannot be served as an error instead of aborting.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;

use crate::error::{Kind, Result};

const HUGE_PAGE: usize = 2 << 20;

pub(super) fn refused(bytes: impl std::fmt::Display) -> anyhow::Error {
    Kind::Memory.error(format_args!("cannot allocate {bytes} bytes"))
}

/// A vector of `len` zeros.
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    if bytes < HUGE_PAGE {
        return bytemuck::try_zeroed_vec(len).map_err(|()| refused(bytes));
    }
    // `calloc` would touch recycled memory before the advice is given.
    let mut vector = with_capacity(len)?;
    vector.resize_with(len, T::zeroed);
    Ok(vector)
}

/// An empty vector with room for `capacity` items.
pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let bytes = capacity.saturating_mul(size_of::<T>());
    let mut vector = Vec::<T>::new();
    vector.try_reserve_exact(capacity).map_err(|_| refused(bytes))?;
    let start = vector.as_ptr() as usize;
    prefer_huge_pages(start..start + bytes);
    Ok(vector)
}

/// Collects an iterator whose length is known.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = with_capacity(items.len())?;
    vector.extend(items);
    Ok(vector)
}

/// The whole pages of `page` bytes inside `span`, as the arguments of `madvise`.
fn inner_pages(span: Range<usize>, page: usize) -> Option<(*mut libc::c_void, usize)> {
    let (start, end) = (span.start.next_multiple_of(page), span.end / page * page);
    (start < end).then(|| (start as *mut libc::c_void, end - start))
}

/// Asks for huge pages behind the addresses in `span`, before they are first touched.
pub fn prefer_huge_pages(span: Range<usize>) {
    if let Some((start, len)) = inner_pages(span, HUGE_PAGE) {
        // SAFETY: this advice changes no content, and the kernel may refuse it.
        unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
    }
}

struct Mapping {
    start: usize,
    len: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and the last lease on it is gone.
        unsafe { libc::munmap(self.start as *mut libc::c_void, self.len) };
    }
}

/// Zeroed memory cut from a mapping that several arrays share, so that arrays smaller than a
/// huge page still sit on one. Dropping a lease returns its pages: a small array that outlives
/// its neighbours does not keep their memory.
pub struct Lease {
    mapping: Arc<Mapping>,
    span: Range<usize>,
}

impl Lease {
    /// The alignment of every lease, which is that of torch's own allocations.
    const ALIGNMENT: usize = 64;

    /// One lease for each of `sizes`.
    pub fn several(sizes: &[usize]) -> Result<Vec<Lease>> {
        let padded = |size: usize| size.checked_next_multiple_of(Self::ALIGNMENT);
        let total = sizes.iter().try_fold(HUGE_PAGE, |sum, &size| sum.checked_add(padded(size)?));
        let len = total.ok_or_else(|| refused("more than 2^64"))?;

        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping, at an address that the kernel chooses.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(refused(len - HUGE_PAGE));
        }
        let mapping = Arc::new(Mapping { start: start as usize, len });

        let mut next = mapping.start.next_multiple_of(HUGE_PAGE);
        prefer_huge_pages(next..next + len - HUGE_PAGE);
        let lease = |&size: &usize| {
            let span = next..next + size;
            next = span.end.next_multiple_of(Self::ALIGNMENT);
            Lease { mapping: Arc::clone(&mapping), span }
        };
        Ok(sizes.iter().map(lease).collect())
    }

    /// The first byte. The lease alone has the right to the memory, until it is dropped.
    pub fn address(&self) -> usize {
        self.span.start
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if Arc::strong_count(&self.mapping) == 1 {
            return;
        }
        // SAFETY: `sysconf` only reads a constant.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        if let Some((start, len)) = inner_pages(self.span.clone(), page) {
            // SAFETY: these pages lie wholly inside this lease, which nobody uses any more.
            unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_sizes_are_errors() {
        for error in [
            zeroed::<u64>(usize::MAX / 4).unwrap_err(),
            Lease::several(&[usize::MAX / 4]).err().unwrap(),
            Lease::several(&[usize::MAX, 1]).err().unwrap(),
        ] {
            assert_eq!(Kind::of(&error), Kind::Memory);
        }
    }

    #[test]
    fn dropping_a_lease_leaves_its_neighbours() {
        let sizes = [100_001, 50_000, 70_003];
        let mut leases = Lease::several(&sizes).unwrap();
        // SAFETY: each slice covers one live lease, and is used before the next is made.
        let bytes = |lease: &Lease| unsafe {
            std::slice::from_raw_parts_mut(lease.address() as *mut u8, lease.span.len())
        };
        for lease in &leases {
            assert_eq!(lease.address() % 64, 0);
            bytes(lease).fill(7);
        }
        leases.remove(1);
        assert!(leases.iter().all(|lease| bytes(lease).iter().all(|&byte| byte == 7)));
    }
}
