//! Tensors to and from DLPack, and the rules of `__dlpack__`.
//!
//! Torch's own conversion is not used: it exports negated views with the wrong sign, lets `resize_`
//! move an exported buffer, and imports read-only memory as writable.

use super::cuda::{self, Stream};
use super::{Access, Aten, DType, Device, Tensor, ffi, isolated};
use crate::dlpack::{self, Array, DataType, Description, Element, Form, Managed};
use crate::error::{Kind, Result, fail, require};

/// A share in a tensor's storage. The tensor itself would not do: `set_` gives it another.
struct Pinned(#[expect(dead_code)] cxx::UniquePtr<ffi::Storage>);

// SAFETY: torch counts references to a storage atomically, and this only drops one.
unsafe impl Send for Pinned {}
// SAFETY: a shared reference can do nothing.
unsafe impl Sync for Pinned {}

/// An [`Array`] in the hands of a tensor's deleter.
pub struct Imported(#[expect(dead_code)] Array);

impl Device {
    fn to_dlpack(self) -> Result<dlpack::Device> {
        match self {
            Device::CPU => Ok(dlpack::Device::CPU),
            Device { kind: Device::CUDA, index } => {
                Ok(dlpack::Device { kind: dlpack::Device::CUDA, id: index.into() })
            }
            _ => fail!(Buffer, "expected a tensor on the CPU or a CUDA device, got {self}"),
        }
    }

    /// The device of a tensor over the memory of `array`.
    pub fn of(array: &Array) -> Device {
        Device::from_dlpack(array.device())
    }

    /// The device of a tensor over memory on `device`, which has been checked.
    pub(crate) fn from_dlpack(device: dlpack::Device) -> Device {
        match device.is_host() {
            true => Device::CPU,
            false => Device { kind: Device::CUDA, index: device.id as i8 },
        }
    }
}

impl DType {
    /// The dtype of a tensor over the memory of `array`.
    pub fn of(array: &Array) -> Result<DType> {
        let name = array.data_type().name()?;
        DType::from_name(name)
            .ok_or_else(|| Kind::Buffer.error(format!("this torch has no {name}")))
    }
}

impl Tensor {
    /// A host tensor that takes over `values` without copying them.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize]) -> Result<Tensor> {
        Tensor::from_dlpack(&Array::from_vec(values, shape)?)
    }

    /// A tensor that shares the memory of `array` if that is writable and torch can view it, or
    /// else a copy.
    pub fn from_dlpack(array: &Array) -> Result<Tensor> {
        match array.is_read_only() {
            true => Tensor::viewing(&copy_of(array, 0)?),
            false => Tensor::viewing(array),
        }
    }

    /// Like [`Tensor::from_dlpack`], but shares read-only memory too. The result must only be read.
    pub(crate) fn viewing(array: &Array) -> Result<Tensor> {
        let (dtype, is_host) = (DType::of(array)?, array.device().is_host());
        if !array.suits_torch() {
            return if is_host {
                Tensor::viewing(&array.copy_on_host(0)?)
            } else {
                gathered(array)
            };
        }
        Tensor::adopting(array, array.address(), array.shape(), array.strides(), dtype)
    }

    /// A tensor that starts at `address` and reaches as far as `array` does, for use on torch's
    /// current stream.
    fn adopting(
        array: &Array,
        address: usize,
        shape: &[i64],
        strides: &[i64],
        dtype: DType,
    ) -> Result<Tensor> {
        array.check_owned()?;
        let (device, bytes) = (Device::of(array), array.span().len());
        let owner = Box::new(Imported(match device.is_cuda() {
            true => cuda::lend(array, Some(Stream::current(device)?))?,
            false => array.clone(),
        }));
        Ok(Tensor::own(ffi::adopt_array(owner, address, bytes, shape, strides, dtype.0, device)?))
    }

    /// An array that shares this tensor's memory, unless that has to be conjugated or negated
    /// first. From then on, the storage refuses to be resized.
    pub fn to_dlpack(&self) -> Result<Array> {
        self.shared().map(|(array, _)| array)
    }

    /// The array, and whether it is a copy.
    pub(crate) fn shared(&self) -> Result<(Array, bool)> {
        let layout = self.layout().map_err(|error| Kind::Buffer.error(error))?;
        require!(
            !layout.requires_grad,
            Buffer,
            "a tensor that requires grad must be detached first"
        );
        let device = layout.device.to_dlpack()?;
        let is_lazy = ffi::is_lazy(self.raw());
        if is_lazy || layout.access == Access::Watched {
            let plain = if is_lazy { Some(self.clone()) } else { self.unwrapped()? };
            let Some(plain) = plain else { fail!(Buffer, "this tensor has no memory to share") };
            let ready = isolated(|| if is_lazy { plain.f_alias_copy().aten() } else { Ok(plain) })?;
            return Ok((ready.pinned(&ready.raw_layout()?, device)?, is_lazy));
        }
        Ok((self.pinned(&layout, device)?, false))
    }

    fn pinned(&self, layout: &super::Layout, device: dlpack::Device) -> Result<Array> {
        let (mut address, mut is_owned) = (0, true);
        let storage = Pinned(ffi::pin_storage(self.raw(), &mut address, &mut is_owned)?);
        let description = Description {
            address: if layout.shape.contains(&0) { 0 } else { address },
            shape: super::tensor::signed(&layout.shape).into(),
            strides: Some(super::tensor::signed(&layout.strides).into()),
            data_type: DataType::from_name(layout.dtype.name())?,
            device,
            is_read_only: false,
        };
        let array = match is_owned {
            // SAFETY: the layout is inside the storage, which can no longer be resized.
            true => unsafe { Array::new(description, storage) },
            // SAFETY: whoever made a tensor over borrowed memory keeps that alive while it is used.
            false => unsafe { Array::borrowed(description) },
        };
        if device.is_host() { array } else { cuda::made_by_torch(array?) }
    }
}

/// A dense copy of a device array with negative strides or misaligned numbers. Torch can view its
/// bytes, from the lowest address on.
fn gathered(array: &Array) -> Result<Tensor> {
    let size = array.data_type().size() as i64;
    let shape = [array.shape(), &[size]].concat();
    let strides = array.shape().iter().zip(array.strides());
    let strides = strides.map(|(&len, stride)| if len > 1 { stride.abs() * size } else { 0 });
    let strides: Vec<i64> = strides.chain([1]).collect();
    let reversed = (0..).zip(array.strides()).filter(|(_, stride)| **stride < 0);
    let reversed: Vec<i64> = reversed.map(|(axis, _)| axis).collect();
    isolated(|| {
        let bytes = Tensor::adopting(array, array.span().start, &shape, &strides, DType::U8)?;
        let bytes = bytes.f_flip(reversed).aten()?.f_reshape([-1]).aten()?;
        bytes.view_as_dtype(DType::of(array)?)?.into_shape(bytemuck::cast_slice(array.shape()))
    })
}

/// A dense, writable copy on the same device.
fn copy_of(array: &Array, alignment: usize) -> Result<Array> {
    if array.device().is_host() {
        return array.copy_on_host(alignment);
    }
    let copy = isolated(|| Tensor::viewing(array)?.f_alias_copy().aten())?.to_dlpack()?;
    require!(copy.is_aligned(alignment), Buffer, "cannot align device memory to {alignment} bytes");
    Ok(copy)
}

/// What a consumer asks of `__dlpack__`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// The CUDA stream on which it will use the data; see [`Request::on_stream`].
    stream: Option<i64>,
    /// The newest major version that it knows; without one, it gets the legacy struct.
    pub major_version: Option<i64>,
    /// Where it wants the data.
    pub device: Option<dlpack::Device>,
    /// Whether to copy: always, never, or if needed.
    pub copy: Option<bool>,
    /// A power of two that the address must be a multiple of, or 0.
    pub alignment: usize,
    /// Whether it is torch, which ignores the read-only flag and can abort on negative strides.
    pub is_torch: bool,
}

impl Request {
    /// The request of a consumer that knows this major version of DLPack, if any.
    pub fn new(major_version: Option<i64>) -> Request {
        Request { major_version, ..Request::default() }
    }

    /// The same request for a CUDA stream: `None` or 1 for the legacy default one, 2 for the
    /// per-thread default one, -1 if the consumer does its own waiting, or else a handle.
    ///
    /// # Safety
    ///
    /// A handle must be that of a stream which exists while the request is served.
    pub unsafe fn on_stream(self, stream: Option<i64>) -> Request {
        Request { stream, ..self }
    }

    /// `array`, which is on a device, once the consumer's stream waits for it.
    fn lend(&self, array: &Array) -> Result<Array> {
        let device = Device::of(array);
        let stream = match self.stream {
            Some(-1) => None,
            // Torch names no stream for managed memory. Others that name none may be on the host.
            None if self.is_torch => Some(Stream::current(device)?),
            None if array.device().kind == dlpack::Device::CUDA_MANAGED => {
                cuda::wait_on_host(array).and(Ok(None))?
            }
            // SAFETY: promised to `on_stream`.
            handle => Some(unsafe { Stream::from_handle(device, handle.unwrap_or(1) as usize) }),
        };
        cuda::lend(array, stream)
    }

    fn check(&self, target: dlpack::Device) -> Result<()> {
        let alignment = self.alignment;
        require!(
            alignment == 0 || (alignment.is_power_of_two() && alignment <= 1 << 30),
            Value,
            "expected an alignment of 0, or a power of two up to 2^30, got {alignment}"
        );
        match self.stream {
            None | Some(-1) => Ok(()),
            Some(stream) if target.is_host() => {
                fail!(Value, "host memory takes no stream, got {stream}")
            }
            Some(stream @ ..=0) => {
                fail!(Value, "expected the CUDA stream -1, 1, 2 or a handle, got {stream}")
            }
            Some(_) => Ok(()),
        }
    }

    /// Exports `array`, or a copy of it where the request needs one.
    pub fn serve(&self, array: &Array) -> Result<Managed> {
        let (source, target) = (array.device(), self.device.unwrap_or(array.device()));
        require!(
            [source, source.ordinary(), dlpack::Device::CPU].contains(&target),
            Buffer,
            "cannot export from the DLPack device ({}, {}) to ({}, {})",
            source.kind,
            source.id,
            target.kind,
            target.id
        );
        self.check(target)?;
        let form = if self.major_version > Some(0) { Form::Versioned } else { Form::Legacy };
        let must_download = target.is_host() && !source.is_host();

        let reasons = [
            (must_download, "it is on another device"),
            (!array.is_aligned(self.alignment), "it is not aligned as asked"),
            (
                array.is_read_only() && form == Form::Legacy,
                "a legacy struct cannot say that it is read-only",
            ),
            (array.is_read_only() && self.is_torch, "torch would ignore that it is read-only"),
            (!array.suits_torch() && self.is_torch, "torch cannot view its layout"),
        ];
        let reason = reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
        // Torch refuses pinned and managed memory under those names.
        let keeps_device = source == source.ordinary() || (target == source && !self.is_torch);
        let (made, is_copy) = match (self.copy, reason) {
            (Some(false), Some(reason)) => fail!(Buffer, "this array must be copied: {reason}"),
            (Some(false) | None, None) if keeps_device => (None, false),
            (Some(false) | None, None) => (Some(array.ordinary()), false),
            _ if must_download => {
                let tensor = Tensor::viewing(array)?;
                let host = isolated(|| tensor.convert(tensor.dtype()?, Device::CPU, false))?;
                (Some(host.to_dlpack()?.copy_on_host(self.alignment)?), true)
            }
            _ => (Some(copy_of(array, self.alignment)?), true),
        };
        let array = made.as_ref().unwrap_or(array);
        let lent = array.device().has_streams().then(|| self.lend(array)).transpose()?;
        let array = lent.as_ref().unwrap_or(array);
        if is_copy { Ok(array.clone().export_copy(form)) } else { array.export(form) }
    }
}
