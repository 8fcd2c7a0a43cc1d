//! The rows for DLPack and data origins. TorchScript has no use for them, so only Python has them.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::device::cuda::{self, Stream};
use crate::device::{DType, Device, Request, Tensor};
use crate::dlpack::{self, Array, Form, Managed};
use crate::error::{Kind, Result, fail};
use crate::io::Data;
use crate::model::{Origin, Source};
use crate::ops::CudaExecutor;
use crate::script::*;

fn pointer(address: i64) -> Result<NonNull<c_void>> {
    let pointer = NonNull::new(std::ptr::with_exposed_provenance_mut(address as usize));
    pointer.ok_or_else(|| Kind::Buffer.error("expected a pointer, got null"))
}

fn form(is_versioned: bool) -> Form {
    if is_versioned { Form::Versioned } else { Form::Legacy }
}

fn take_over(address: i64, is_versioned: bool) -> Result<Managed> {
    // SAFETY: the extension passes the pointer of a capsule, and only once.
    Ok(unsafe { Managed::from_raw(pointer(address)?, form(is_versioned)) })
}

fn pair(value: &Value) -> Result<Option<[i64; 2]>> {
    match value.get::<Option<List<i64>>>()?.as_deref() {
        None => Ok(None),
        Some(&[first, second]) => Ok(Some([first, second])),
        Some(other) => fail!(Value, "expected two integers, got {other:?}"),
    }
}

fn narrow([kind, id]: [i64; 2]) -> dlpack::Device {
    dlpack::Device { kind: kind.try_into().unwrap_or(0), id: id.try_into().unwrap_or(-1) }
}

/// Reads `[stream, max_version, dl_device, copy, alignment]`.
fn request(options: &Value, is_torch: bool) -> Result<Request> {
    let View::Sequence([stream, version, device, copy, alignment]) = options.view() else {
        return Err(options.mismatch("the options of an export"));
    };
    let mut request = Request::new(pair(version)?.map(|[major, _]| major));
    request.device = pair(device)?.map(narrow);
    (request.copy, request.alignment, request.is_torch) = (copy.get()?, alignment.get()?, is_torch);
    // SAFETY: the protocol obliges the consumer to name a stream that exists.
    Ok(unsafe { request.on_stream(stream.get()?) })
}

/// `array`, which is ready on the stream with this handle if it is on a device.
fn produced_on(array: &Array, handle: i64) -> Result<Array> {
    if !array.device().has_streams() {
        return Ok(array.clone());
    }
    // SAFETY: the extension passes torch's current stream, or that of the producer.
    let stream = unsafe { Stream::from_handle(Device::of(array), handle as usize) };
    cuda::produced_on(array, stream)
}

fn origin_of(value: &Value) -> Result<Origin> {
    Ok(match value.view() {
        View::Tensor(_) => Origin::TORCH,
        View::Object(Object::Array(array)) => array.origin,
        _ => value.get::<Data>()?.origin(),
    })
}

fn integers(values: &[i64]) -> Value {
    list(Element::Int, values.iter().copied())
}

/// Rows that pass pointers as integers, for the extension's own use.
pub const EXTENSION: &[Row] = &[
    row!(Extension, "import(int address, bool versioned)", |address: i64, versioned: bool| {
        ArrayObject::new(Array::import(take_over(address, versioned)?)?, Origin::TORCH)
    }),
    // What to pass to the `__dlpack__` of a producer on this device.
    row!(Extension, "stream_for(int kind, int id)", |kind: i64, id: i64| {
        let device = narrow([kind, id]);
        let stream = || device.check().and_then(|()| Stream::current(Device::from_dlpack(device)));
        device.has_streams().then(stream).transpose()?.map(Stream::handle)
    }),
    row!(Extension, "produced_on(Array array, int stream)", |this: &ArrayObject, stream: i64| {
        ArrayObject::new(produced_on(&this.array, stream)?, this.origin)
    }),
    row!(Extension, "import_tensor(Tensor tensor)", |tensor: Tensor| {
        ArrayObject::new(tensor.to_dlpack()?, Origin::TORCH)
    }),
    // None if torch cannot view the array, so that the extension has NumPy copy it.
    row!(
        Extension,
        "as_numpy(Array array, Any source, bool is_copy)",
        |this: &ArrayObject, source: &Value, is_copy: bool| {
            let source = Some(Arc::new(source.clone()) as Source);
            let array = ArrayObject::new(this.array.clone(), Origin::NUMPY);
            this.array.suits_torch().then_some(ArrayObject { source, is_copy, ..array })
        }
    ),
    row!(
        Extension,
        "export(Array array, Any options, bool is_torch)",
        |this: &ArrayObject, options: &Value, is_torch: bool| {
            let managed = request(options, is_torch)?.serve(&this.array)?;
            (managed.form() == Form::Versioned, managed.into_raw().as_ptr().expose_provenance())
        }
    ),
    row!(Extension, "release(int address, bool versioned)", |address: i64, versioned: bool| {
        drop(take_over(address, versioned)?)
    }),
];

pub const ARRAY: &[Row] = &[
    row!(Getter, "shape()", |this: &ArrayObject| integers(this.array.shape())),
    row!(Getter, "strides()", |this: &ArrayObject| integers(this.array.strides())),
    row!(Getter, "dtype()", |this: &ArrayObject| DType::of(&this.array)?),
    row!(Getter, "device()", |this: &ArrayObject| Device::of(&this.array)),
    row!(Getter, "dlpack_device()", |this: &ArrayObject| {
        (i64::from(this.array.device().kind), i64::from(this.array.device().id))
    }),
    row!(Getter, "data_ptr()", |this: &ArrayObject| this.array.address()),
    row!(Getter, "read_only()", |this: &ArrayObject| this.array.is_read_only()),
    row!(Method, "to_torch()", |this: &ArrayObject| Tensor::from_dlpack(&this.array)?),
    row!(Quick, "with_origin(Any origin)", |this: &ArrayObject, origin: Origin| {
        ArrayObject::new(this.array.clone(), origin)
    }),
    row!(Quick, "keeping(Any parent)", |this: &ArrayObject, parent: &Value| {
        ArrayObject::new(this.array.keeping(parent.clone()), this.origin)
    }),
];

pub const FUNCTIONS: &[Row] = &[
    row!(Python, "register_origin(str name)", |name: &str| i64::from(Origin::register(name)?.id())),
    row!(Python, "origin_name(int origin)", |id: i64| Origin::from_id(id)?.name().to_str()?),
    row!(Python, "origin_of(Any data)", |data: &Value| i64::from(origin_of(data)?.id())),
    row!(Python, "cuda_executor(NoneType unused)", |_: &Value| CudaExecutor::current()?.name()),
    row!(Python, "select_cuda_executor(str name)", |name: &str| {
        CudaExecutor::from_name(name)?.select()
    }),
    row!(Python, "finish_releases(NoneType unused)", |_: &Value| cuda::finish_releases()),
    row!(Python, "from_c(int handle)", |address: i64| {
        // SAFETY: the function that forwards this says that the handle must be live.
        unsafe { pointer(address)?.cast::<Data>().as_ref() }.clone()
    }),
    row!(Python, "to_c(Any data)", |data: Data| Box::into_raw(Box::new(data)).expose_provenance()),
];
