//! A DLPack struct is refused or imported, and either way its deleter runs once. If what it
//! describes lies inside its memory, copies and tensors of it stay there too.
#![no_main]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use blockmap::dlpack::{Array, Form, Managed};
use blockmap::{Kind, Tensor};
use dlpark::DlpackFlags;
use dlpark::ffi::*;

static DELETIONS: AtomicUsize = AtomicUsize::new(0);

/// A length or a stride: usually a small one, since only those get past the checks.
#[derive(arbitrary::Arbitrary, Clone, Copy, Debug)]
enum Number {
    Small(i8),
    Any(i64),
}

impl Number {
    fn value(self) -> i64 {
        match self {
            Number::Small(value) => i64::from(value) % 8,
            Number::Any(value) => value,
        }
    }
}

#[derive(arbitrary::Arbitrary, Debug)]
struct Input {
    axes: Vec<(Number, Number)>,
    /// Whether the data, the shape and the strides are null.
    nulls: [bool; 3],
    negative_ndim: Option<u16>,
    dtype: (u8, u8, u16),
    device: Option<(u32, i32)>,
    version: Option<(u32, u32)>,
    offset: Number,
    flags: u64,
    is_legacy: bool,
}

unsafe extern "C" fn delete<T>(_: *mut T) {
    DELETIONS.fetch_add(1, Relaxed);
}

fn use_array(array: &Array, memory: &[u8]) {
    let again = Array::import(array.export(Form::Versioned).unwrap()).unwrap();
    assert_eq!((again.shape(), again.span()), (array.shape(), array.span()));

    let (span, whole) = (array.span(), memory.as_ptr_range());
    let is_inside =
        span.is_empty() || (whole.start.addr() <= span.start && span.end <= whole.end.addr());
    if is_inside && array.device().is_host() && array.shape().iter().product::<i64>() < 1 << 16 {
        assert_eq!(array.copy_on_host(0).unwrap().shape(), array.shape());
        match Tensor::from_dlpack(array) {
            Ok(tensor) => assert_eq!(tensor.size(), array.shape()),
            Err(error) => assert_eq!(Kind::of(&error), Kind::Buffer, "{error:#}"),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let mut memory = vec![0u8; 4096];
    let (mut shape, mut strides): (Vec<_>, Vec<_>) =
        input.axes.iter().map(|(len, stride)| (len.value(), stride.value())).unzip();
    let ((code, bits, lanes), (kind, id)) = (input.dtype, input.device.unwrap_or((1, 0)));
    let or_null = |which: usize, pointer: *mut i64| {
        if input.nulls[which] { std::ptr::null_mut() } else { pointer }
    };
    let dl_tensor = DLTensor {
        data: or_null(0, memory[2048..].as_mut_ptr().cast()).cast(),
        device: DLDevice { device_type: DLDeviceType(kind), device_id: id },
        ndim: input.negative_ndim.map_or(shape.len() as i32, |ndim| -1 - i32::from(ndim)),
        dtype: DLDataType { code: DLDataTypeCode(code), bits, lanes },
        shape: or_null(1, shape.as_mut_ptr()),
        strides: or_null(2, strides.as_mut_ptr()),
        byte_offset: input.offset.value() as u64,
    };
    let ((major, minor), manager_ctx) = (input.version.unwrap_or((1, 0)), std::ptr::null_mut());
    let mut legacy = DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) };
    let mut versioned = DLManagedTensorVersioned {
        version: DLPackVersion { major, minor },
        manager_ctx,
        deleter: Some(delete),
        flags: DlpackFlags::from_bits_retain(input.flags),
        dl_tensor,
    };
    let (pointer, form) = match input.is_legacy {
        true => (NonNull::from(&mut legacy).cast(), Form::Legacy),
        false => (NonNull::from(&mut versioned).cast(), Form::Versioned),
    };

    DELETIONS.store(0, Relaxed);
    // SAFETY: the struct, its shape and its strides outlive the array, and the memory that it
    // describes is read only where it exists.
    match Array::import(unsafe { Managed::from_raw(pointer, form) }) {
        Ok(array) => {
            use_array(&array, &memory);
            assert_eq!(DELETIONS.load(Relaxed), 0);
        }
        Err(error) => assert_eq!(Kind::of(&error), Kind::Buffer),
    }
    assert_eq!(DELETIONS.load(Relaxed), 1);
});
