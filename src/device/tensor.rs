//! The tensor handle, and reading its layout and its bytes.

use std::ops::Deref;
use std::slice::from_raw_parts;

use smallvec::SmallVec;

use super::ffi::{self, RawTensor};
pub use super::ffi::{Access, WithNumber};
use super::{DType, Device, autograd};
use crate::error::{Kind, Result, fail, require};

/// The length of each axis of an array.
pub type Shape = SmallVec<[usize; 6]>;

pub(super) fn signed(shape: &[usize]) -> &[i64] {
    bytemuck::cast_slice(shape)
}

#[inline]
fn short_copy(values: &[usize]) -> Shape {
    match values.len() {
        len @ ..=6 => {
            Shape::from_buf_and_len(std::array::from_fn(|i| *values.get(i).unwrap_or(&0)), len)
        }
        _ => Shape::from_slice(values),
    }
}

/// A handle on a torch tensor. Cloning shares the tensor, with its autograd history.
pub struct Tensor(tch::Tensor);

// SAFETY: the handle never changes, and torch lets threads share a tensor; what they do to its
// content at the same time is their affair, as in C++ and Python.
unsafe impl Sync for Tensor {}

impl Clone for Tensor {
    fn clone(&self) -> Tensor {
        Tensor::share(self.raw())
    }
}

impl Deref for Tensor {
    type Target = tch::Tensor;

    fn deref(&self) -> &tch::Tensor {
        &self.0
    }
}

impl std::borrow::Borrow<tch::Tensor> for Tensor {
    fn borrow(&self) -> &tch::Tensor {
        &self.0
    }
}

impl From<tch::Tensor> for Tensor {
    fn from(tensor: tch::Tensor) -> Tensor {
        Tensor(tensor)
    }
}

/// Brings the result of one of tch's `f_` methods into this crate.
pub trait Aten {
    /// The tensor, or torch's message without its C++ backtrace.
    fn aten(self) -> Result<Tensor>;
}

impl Aten for Result<tch::Tensor, tch::TchError> {
    fn aten(self) -> Result<Tensor> {
        self.map(Tensor).map_err(torch_error)
    }
}

/// Torch's message, without its C++ backtrace.
pub fn torch_error(error: tch::TchError) -> anyhow::Error {
    match error {
        tch::TchError::Torch(text) => {
            Kind::Runtime.error(text.split("\nException raised from").next().unwrap_or(&text))
        }
        error => error.into(),
    }
}

/// Runs `work` with its ATen calls hidden from transforms, tracers, modes and autograd. This is for
/// labels and files, which are not part of the computation that those follow.
pub fn isolated<T>(work: impl FnOnce() -> T) -> T {
    let _isolation = ffi::isolate();
    work()
}

/// What a tensor looks like at one moment. Its elements are known to lie inside its storage.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The length of each axis.
    pub shape: Shape,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements are.
    pub device: Device,
    /// How they can be reached.
    pub access: Access,
    /// Whether autograd follows the tensor.
    pub requires_grad: bool,
    /// In elements; empty for a watched tensor.
    pub(super) strides: Shape,
    pub(super) data: *const u8,
}

impl Layout {
    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether autograd follows what this thread now computes from the array.
    pub fn is_recorded(&self) -> bool {
        self.requires_grad && autograd::is_recording()
    }

    /// Whether arithmetic on the array can be done by a plain loop over its elements.
    pub fn suits_kernels(&self) -> bool {
        self.dtype.has_kernels() && self.is_dense_on_host()
    }

    /// Whether the elements are float32 or float64 in host memory, in any order.
    pub fn is_real_on_host(&self) -> bool {
        self.dtype.has_kernels() && self.access == Access::Direct
    }

    /// Whether the elements lie one after another in host memory, as they read.
    pub fn is_dense_on_host(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev().filter(|axis| *axis.0 != 1);
        let step = |expected, (len, &stride)| (stride == expected).then_some(expected * len);
        self.access == Access::Direct && (self.count() == 0 || axes.try_fold(1, step).is_some())
    }
}

/// The elements of a tensor, one after another in host memory.
pub struct Host<'a> {
    _owner: std::borrow::Cow<'a, Tensor>,
    layout: Layout,
}

impl Host<'_> {
    /// The shape and dtype of the elements.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The elements, as bytes.
    pub fn bytes(&self) -> &[u8] {
        match self.layout.count() * self.layout.dtype.size() {
            0 => bytemuck::cast_slice::<u128, u8>(&[]),
            // SAFETY: the layout is dense and inside the storage, which `_owner` keeps alive.
            len => unsafe { from_raw_parts(self.layout.data, len) },
        }
    }
}

impl Tensor {
    /// Takes over a tensor that the C++ side made with `new`.
    pub(super) fn own(tensor: *mut ffi::Owned) -> Tensor {
        // SAFETY: nothing else owns the pointer, and tch frees it with `delete`.
        Tensor(unsafe { tch::Tensor::from_ptr(tensor.cast()) })
    }

    pub(crate) fn share(tensor: &RawTensor) -> Tensor {
        Tensor::own(ffi::share(tensor))
    }

    pub(crate) fn raw(&self) -> &RawTensor {
        // SAFETY: tch's C type is `at::Tensor`, and it lives as long as the handle.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// An array whose content is unspecified, made by a call that transforms and tracers see.
    pub fn empty(shape: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
        Ok(Tensor::own(ffi::empty_on(signed(shape), dtype.0, device)?))
    }

    /// An array whose content is unspecified, with the dtype, device and batching of this one.
    pub fn new_empty(&self, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::own(ffi::new_empty(self.raw(), signed(shape))?))
    }

    /// Calls `read` with the shape, dtype and device, which is cheaper than [`Tensor::layout`].
    /// Fails for tensors that are not dense.
    #[inline]
    pub fn inspect<T>(&self, read: impl FnOnce(&[usize], DType, Device) -> Result<T>) -> Result<T> {
        let found = ffi::outward(self.raw())?;
        require!(
            !found.sizes.is_null(),
            Type,
            "expected a dense tensor, got one that is sparse, nested, quantized or undefined"
        );
        // SAFETY: torch keeps `dim` sizes there, and none of them is negative.
        let shape = unsafe { from_raw_parts(found.sizes.cast(), found.dim) };
        read(shape, DType(found.dtype), found.device)
    }

    /// The dtype.
    pub fn dtype(&self) -> Result<DType> {
        self.inspect(|_, dtype, _| Ok(dtype))
    }

    /// Reads the layout. Fails for tensors that are not dense, or reach outside their storage.
    #[inline]
    pub fn layout(&self) -> Result<Layout> {
        self.read_layout(false)
    }

    /// The layout of a tensor that is [unwrapped](Tensor::unwrapped), whatever modes are active.
    pub(super) fn raw_layout(&self) -> Result<Layout> {
        self.read_layout(true)
    }

    #[inline]
    fn read_layout(&self, is_plain: bool) -> Result<Layout> {
        let (shape, dtype, device) = self.inspect(|shape, a, b| Ok((short_copy(shape), a, b)))?;
        let found = ffi::inward(self.raw(), is_plain)?;
        let strides = match found.strides.is_null() {
            true => Shape::new(),
            // SAFETY: torch keeps one stride for each axis there, and none of them is negative.
            false => short_copy(unsafe { from_raw_parts(found.strides.cast(), shape.len()) }),
        };
        let ffi::Inward { access, requires_grad, data, .. } = found;
        let layout = Layout { shape, strides, dtype, device, access, requires_grad, data };
        if layout.access != Access::Watched && !layout.shape.contains(&0) {
            let axes = layout.shape.iter().zip(&layout.strides);
            let span = axes.fold(1usize, |span, (len, &stride)| {
                span.saturating_add((len - 1).saturating_mul(stride))
            });
            let (needed, available) = (span.saturating_mul(layout.dtype.size()), found.available);
            require!(
                needed <= available,
                Value,
                "a tensor of shape {:?} needs {needed} bytes of storage, but has {available}",
                layout.shape
            );
        }
        Ok(layout)
    }

    /// The plain tensor under any wrappers of `torch.func`; `None` if it is meta, fake or batched.
    pub fn unwrapped(&self) -> Result<Option<Tensor>> {
        let tensor = ffi::unwrapped(self.raw())?;
        Ok((!tensor.is_null()).then(|| Tensor::own(tensor)))
    }

    /// The elements as they read, copied to the host only if they are not already in order there.
    pub fn host(&self) -> Result<Host<'_>> {
        self.host_with(self.layout()?)
    }

    /// Like [`Tensor::host`], with a layout that was just read from this tensor.
    #[inline]
    pub(crate) fn host_with(&self, layout: Layout) -> Result<Host<'_>> {
        let is_aligned = layout.data.addr().is_multiple_of(layout.dtype.size());
        if layout.is_dense_on_host() && is_aligned {
            return Ok(Host { _owner: std::borrow::Cow::Borrowed(self), layout });
        }
        let Some(plain) = self.unwrapped()? else {
            fail!(Value, "this tensor on the {} device has no data to read", layout.device)
        };
        isolated(|| {
            let mut blank = super::Blank::new(&layout.shape, layout.dtype)?;
            blank.copy_from(&plain)?;
            let layout = blank.layout();
            Ok(Host { _owner: std::borrow::Cow::Owned(blank.finish()), layout })
        })
    }

    /// A function of this tensor and a number.
    pub fn with_number(&self, function: WithNumber, number: f64) -> Result<Tensor> {
        Ok(Tensor::own(ffi::with_number(self.raw(), function, number)?))
    }

    /// `self * number`.
    pub fn times(&self, number: f64) -> Result<Tensor> {
        self.with_number(WithNumber::Multiply, number)
    }

    /// With `number` wherever `mask` is true.
    pub fn masked(&self, mask: &Tensor, number: f64) -> Result<Tensor> {
        Ok(Tensor::own(ffi::masked_fill(self.raw(), mask.raw(), number)?))
    }

    /// With any lazy conjugation or negation carried out.
    pub fn resolved(&self) -> Result<Tensor> {
        self.f_resolve_conj().aten()?.f_resolve_neg().aten()
    }

    /// With this dtype on this device: the same tensor if it already is.
    pub fn convert(&self, dtype: DType, device: Device, non_blocking: bool) -> Result<Tensor> {
        Ok(Tensor::own(ffi::convert(self.raw(), dtype.0, device, non_blocking)?))
    }

    /// Whether the elements are in pinned host memory.
    pub fn is_pinned(&self) -> Result<bool> {
        Ok(ffi::is_pinned(self.raw())?)
    }

    /// A copy of a host tensor in pinned memory, which torch keeps until transfers from it are done.
    pub fn pinned_copy(&self) -> Result<Tensor> {
        Ok(Tensor::own(ffi::pinned_copy(self.raw())?))
    }

    /// The same bytes read as another dtype, outside autograd.
    pub fn view_as_dtype(&self, dtype: DType) -> Result<Tensor> {
        Ok(Tensor::own(ffi::view_as_dtype(self.raw(), dtype.0)?))
    }

    /// A tensor that nobody else has, with another shape. Torch does not count it as a view.
    pub fn into_shape(self, shape: &[usize]) -> Result<Tensor> {
        self.f_internal_unsafe_view(signed(shape)).aten()
    }
}
