//! Large allocations.
//!
//! Touching fresh memory for the first time costs several times more than copying into it,
//! unless the kernel backs it with huge pages. Everything here asks for them, and reports an
//! allocation that cannot be served as an error instead of aborting.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::error::{Kind, Result};

pub(super) const HUGE_PAGE: usize = 2 << 20;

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

/// Makes room for `more` items, as `Vec::reserve` does.
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    vector.try_reserve(more).map_err(|_| refused((vector.len() + more) * size_of::<T>()))
}

/// Fails unless `bytes` can be allocated now. This goes before library calls that would abort.
pub fn check_room(bytes: usize) -> Result<()> {
    if bytes >= HUGE_PAGE {
        let mut probe = Vec::<u8>::new();
        probe.try_reserve_exact(bytes).map_err(|_| refused(bytes))?;
        std::hint::black_box(probe);
    }
    Ok(())
}

/// Collects an iterator whose length is known.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = with_capacity(items.len())?;
    vector.extend(items);
    Ok(vector)
}

/// The whole pages of `page` bytes inside `span`, as the arguments of `madvise`.
pub(super) fn inner_pages(span: Range<usize>, page: usize) -> Option<(*mut libc::c_void, usize)> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_sizes_are_errors() {
        assert_eq!(Kind::of(&zeroed::<u64>(usize::MAX / 4).unwrap_err()), Kind::Memory);
    }
}
