//! Copying host arrays of any layout, including those that torch cannot view.

use super::{Array, Description, Device};
use crate::error::{Result, require};
use crate::host::memory;

/// Appends the elements of the sub-array at `address` that has these (length, stride) axes.
///
/// # Safety
///
/// They must be in host memory, in runs of `run` bytes.
unsafe fn append(output: &mut Vec<u8>, address: usize, axes: &[(i64, isize)], run: usize) {
    let Some((&(len, stride), inner)) = axes.split_first() else {
        let start = std::ptr::with_exposed_provenance(address);
        // SAFETY: promised by the caller.
        return output.extend_from_slice(unsafe { std::slice::from_raw_parts(start, run) });
    };
    for index in 0..len as isize {
        // SAFETY: this is a sub-array of the caller's.
        unsafe { append(output, address.wrapping_add_signed(index * stride), inner, run) };
    }
}

impl Array {
    /// A dense, writable copy of a host array, at a multiple of `alignment` and of 64.
    pub fn copy_on_host(&self, alignment: usize) -> Result<Array> {
        require!(self.device().is_host(), Buffer, "expected an array in host memory");
        let size = self.data_type().size();
        let len = self.shape().iter().product::<i64>() as usize * size;
        let alignment = alignment.max(64);
        let mut bytes = memory::with_capacity::<u8>(len.saturating_add(alignment))?;
        let padding = bytes.as_ptr().addr().next_multiple_of(alignment) - bytes.as_ptr().addr();
        bytes.resize(padding, 0);

        if len > 0 {
            let axes = self.shape().iter().zip(self.strides()).filter(|&(&len, _)| len > 1);
            let axes = axes.map(|(&len, &stride)| (len, stride as isize * size as isize));
            let (mut axes, mut run) = (axes.collect::<Vec<_>>(), size);
            while let Some((len, _)) = axes.pop_if(|&mut (_, stride)| stride == run as isize) {
                run *= len as usize;
            }
            // SAFETY: these are the array's own elements, which its owner keeps alive.
            unsafe { append(&mut bytes, self.address(), &axes, run) };
        }
        let description = Description {
            address: bytes.as_mut_ptr().expose_provenance() + padding,
            shape: self.shape().into(),
            strides: None,
            data_type: self.data_type(),
            device: Device::CPU,
            is_read_only: false,
        };
        // SAFETY: the vector had room from the start, so it has not moved, and it owns the copy.
        unsafe { Array::new(description, bytes) }
    }
}
