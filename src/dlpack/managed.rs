//! The two structs that carry a tensor from one library to another.

use std::ffi::c_void;
use std::ptr::NonNull;

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
    DLPackVersion, DLTensor,
};
use smallvec::SmallVec;

use super::{Array, DataType, Description, Device};
use crate::error::{Result, require};
use crate::format::npy::MAX_AXES;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// Which struct a pointer is to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `DLManagedTensor`, which has no version and cannot say that memory is read-only.
    Legacy,
    /// `DLManagedTensorVersioned`.
    Versioned,
}

/// The ownership of one struct. Dropping it calls the struct's deleter.
pub struct Managed {
    pointer: NonNull<c_void>,
    form: Form,
}

// SAFETY: DLPack requires deleters to be callable from any thread.
unsafe impl Send for Managed {}
// SAFETY: a shared reference only reads the struct.
unsafe impl Sync for Managed {}

impl Drop for Managed {
    fn drop(&mut self) {
        let pointer = self.pointer.as_ptr();
        // SAFETY: we own the struct. Its deleter is at the same place in every version.
        unsafe {
            match self.form {
                Form::Legacy => {
                    (*pointer.cast::<DLManagedTensor>()).deleter.map(|f| f(pointer.cast()))
                }
                Form::Versioned => {
                    (*pointer.cast::<DLManagedTensorVersioned>()).deleter.map(|f| f(pointer.cast()))
                }
            };
        }
    }
}

/// An exported struct, and the share that keeps what it points to alive.
#[repr(C)]
struct Export<T> {
    managed: T,
    array: Array,
}

unsafe extern "C" fn delete<T>(managed: *mut T) {
    // SAFETY: `managed` is the first field of a boxed `Export`, and DLPack allows one call.
    drop(unsafe { Box::from_raw(managed.cast::<Export<T>>()) });
}

fn leak<T>(managed: T, array: Array) -> NonNull<c_void> {
    NonNull::from(Box::leak(Box::new(Export { managed, array }))).cast()
}

impl Managed {
    /// Takes over a struct from another library.
    ///
    /// # Safety
    ///
    /// `pointer` must be to a struct of that form, whose deleter nobody else will call. Its shape
    /// and strides must be null or have `ndim` values, and the memory that it describes must exist.
    pub unsafe fn from_raw(pointer: NonNull<c_void>, form: Form) -> Managed {
        Managed { pointer, form }
    }

    /// Gives the struct away. Whoever receives it must call its deleter once.
    pub fn into_raw(self) -> NonNull<c_void> {
        std::mem::ManuallyDrop::new(self).pointer
    }

    /// Which struct this is.
    pub fn form(&self) -> Form {
        self.form
    }

    pub(super) fn new(array: Array, form: Form, is_copied: bool) -> Managed {
        let (data_type, device) = (array.data_type(), array.device());
        let dl_tensor = DLTensor {
            data: array.address() as *mut c_void,
            device: DLDevice { device_type: DLDeviceType(device.kind), device_id: device.id },
            ndim: array.shape().len() as i32,
            dtype: DLDataType {
                code: DLDataTypeCode(data_type.code),
                bits: data_type.bits,
                lanes: data_type.lanes,
            },
            shape: array.shape().as_ptr().cast_mut(),
            strides: array.strides().as_ptr().cast_mut(),
            byte_offset: 0,
        };
        let manager_ctx = std::ptr::null_mut();
        let pointer = match form {
            Form::Legacy => {
                leak(DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) }, array)
            }
            Form::Versioned => {
                let flags = (READ_ONLY * u64::from(array.is_read_only()))
                    | (IS_COPIED * u64::from(is_copied));
                let managed = DLManagedTensorVersioned {
                    version: DLPackVersion { major: 1, minor: 3 },
                    manager_ctx,
                    deleter: Some(delete),
                    flags: DlpackFlags::from_bits_retain(flags),
                    dl_tensor,
                };
                leak(managed, array)
            }
        };
        Managed { pointer, form }
    }

    /// Copies out what the struct says. Torch's shape and strides alias the live tensor, so they
    /// are never read again.
    pub(super) fn describe(&self) -> Result<Description> {
        // SAFETY: the struct is of this form. Only its version is read until that is known.
        let (tensor, flags) = unsafe {
            match self.form {
                Form::Legacy => (self.pointer.cast::<DLManagedTensor>().as_ref().dl_tensor, 0),
                Form::Versioned => {
                    let DLPackVersion { major, minor } =
                        self.pointer.cast::<DLPackVersion>().read();
                    require!(major == 1, Buffer, "expected DLPack version 1, got {major}.{minor}");
                    let managed = self.pointer.cast::<DLManagedTensorVersioned>().as_ref();
                    (managed.dl_tensor, managed.flags.bits())
                }
            }
        };
        let ndim = tensor.ndim as usize;
        require!(ndim <= MAX_AXES, Buffer, "expected 0 to {MAX_AXES} axes, got {}", tensor.ndim);
        require!(ndim == 0 || !tensor.shape.is_null(), Buffer, "the shape of the array is null");
        let read = |values: *mut i64| {
            // SAFETY: the pointer is not null, and so has `ndim` values.
            (0..ndim)
                .map(|axis| unsafe { values.add(axis).read_unaligned() })
                .collect::<SmallVec<_>>()
        };
        let address = tensor.data.expose_provenance();
        let offset = if address == 0 { 0 } else { tensor.byte_offset as usize };
        let DLDataType { code, bits, lanes } = tensor.dtype;
        Ok(Description {
            address: address.saturating_add(offset),
            shape: read(tensor.shape),
            strides: (!tensor.strides.is_null()).then(|| read(tensor.strides)),
            data_type: DataType { code: code.0, bits, lanes },
            device: Device { kind: tensor.device.device_type.0, id: tensor.device.device_id },
            is_read_only: flags & READ_ONLY != 0,
        })
    }
}
