//! Memory for label rows that torch can adopt, so that showing them as a tensor copies nothing.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::memory::{prefer_huge_pages, refused};
use crate::error::Result;

/// Integers in memory from the C allocator.
pub struct Buffer {
    start: NonNull<i32>,
    len: usize,
    /// Once set, this frees the memory instead of the buffer.
    heir: OnceLock<Box<dyn Any + Send + Sync>>,
}

// SAFETY: the buffer owns its integers as a `Vec` would.
unsafe impl Send for Buffer {}
// SAFETY: nothing writes to them through a shared reference.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// `len` integers of unspecified value, for the caller to overwrite. Clearing them first would
    /// double the cost of most operations on labels.
    pub fn unspecified(len: usize) -> Result<Buffer> {
        let bytes = len.saturating_mul(size_of::<i32>());
        let alignment = if bytes < 1024 { 16 } else { 64 };
        let mut start = std::ptr::null_mut();
        // SAFETY: `start` is a valid place for the result, and the alignment is a power of two.
        let status = unsafe { libc::posix_memalign(&mut start, alignment, bytes.max(1)) };
        // The compiler must treat the content as arbitrary integers, not as undefined.
        let start = NonNull::new(std::hint::black_box(start).cast::<i32>()).filter(|_| status == 0);
        let start = start.ok_or_else(|| refused(bytes))?;
        prefer_huge_pages(start.addr().get()..start.addr().get() + bytes);
        Ok(Buffer { start, len, heir: OnceLock::new() })
    }

    /// A copy of `values`.
    pub fn copy_of(values: &[i32]) -> Result<Buffer> {
        let mut buffer = Buffer::unspecified(values.len())?;
        super::threads::copy(values, &mut buffer);
        Ok(buffer)
    }

    /// On the first call, hands the duty to free the memory to what `adopt` makes of its address.
    /// Returns that heir, which lives as long as the buffer.
    ///
    /// # Safety
    ///
    /// The heir must call `free` on the address exactly once, and nothing may write to the memory
    /// or free it before the heir is dropped.
    pub unsafe fn bequeath<T: Any + Send + Sync>(&self, adopt: impl FnOnce(usize) -> T) -> &T {
        let heir = self.heir.get_or_init(|| Box::new(adopt(self.start.addr().get())));
        heir.downcast_ref().expect("a buffer has one kind of heir")
    }
}

impl Deref for Buffer {
    type Target = [i32];

    #[inline]
    fn deref(&self) -> &[i32] {
        // SAFETY: the allocation holds `len` integers and outlives `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [i32] {
        assert!(self.heir.get().is_none(), "bequeathed memory is shared");
        // SAFETY: as in `deref`, and nothing else refers to the memory.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.heir.get().is_none() {
            // SAFETY: the memory came from `posix_memalign` and has no other owner.
            unsafe { libc::free(self.start.as_ptr().cast()) };
        }
    }
}
