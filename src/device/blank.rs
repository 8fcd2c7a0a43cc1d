//! New host tensors, while they are being written.

use super::tensor::signed;
use super::{Access, Aten, DType, Device, Layout, Shape, Tensor, ffi};
use crate::error::{Context, Kind, Result, require};
use crate::host::{Lease, memory};

/// The arrays of one call share a mapping of huge pages if together they reach this size.
const WORTH_A_MAPPING: usize = 4 << 20;
/// Smaller arrays stay with torch's allocator: they could not return their memory by whole pages.
const WORTH_A_LEASE: usize = 16 << 10;

/// A contiguous host tensor that nobody else has seen yet.
pub struct Blank {
    tensor: Tensor,
    shape: Shape,
    dtype: DType,
    address: usize,
    len: usize,
    is_zero: bool,
}

fn byte_len(shape: &[usize], dtype: DType) -> Result<usize> {
    // Torch computes strides even for an array that an axis of length zero makes empty.
    let span = shape.iter().try_fold(dtype.size(), |span, &len| span.checked_mul(len.max(1)));
    match span.filter(|&span| isize::try_from(span).is_ok()) {
        Some(span) => Ok(if shape.contains(&0) { 0 } else { span }),
        None => {
            Err(Kind::Value.error(format_args!("the shape {shape:?} is too large for an array")))
        }
    }
}

impl Blank {
    /// One array.
    pub fn new(shape: &[usize], dtype: DType) -> Result<Blank> {
        let len = byte_len(shape, dtype)?;
        let tensor = ffi::empty_on_host(signed(shape), dtype.0);
        let tensor = Tensor::own(tensor.map_err(|error| Kind::Memory.error(error))?);
        let address = ffi::address_of(tensor.raw());
        memory::prefer_huge_pages(address..address + len);
        Ok(Blank { tensor, shape: Shape::from_slice(shape), dtype, address, len, is_zero: false })
    }

    /// All the arrays of one call. Each has its own storage, and frees its own memory.
    pub fn several<'a>(
        arrays: impl Iterator<Item = (&'a [usize], DType)> + Clone,
    ) -> Result<Vec<Blank>> {
        let lens = arrays.clone().map(|(shape, dtype)| byte_len(shape, dtype));
        let lens = lens.collect::<Result<Vec<_>>>()?;
        let large: Vec<usize> = lens.iter().copied().filter(|&len| len >= WORTH_A_LEASE).collect();
        if large.iter().fold(0, |sum, len| len.saturating_add(sum)) < WORTH_A_MAPPING {
            return arrays.map(|(shape, dtype)| Blank::new(shape, dtype)).collect();
        }
        let mut leases = Lease::several(&large)?.into_iter();
        let blank = |((shape, dtype), len): ((&[usize], DType), usize)| {
            if len < WORTH_A_LEASE {
                return Blank::new(shape, dtype);
            }
            let lease = Box::new(leases.next().expect("there is a lease for each large array"));
            let (address, is_zero) = (lease.address(), lease.is_zero());
            let tensor = Tensor::own(ffi::adopt_lease(lease, signed(shape), dtype.0));
            Ok(Blank { tensor, shape: Shape::from_slice(shape), dtype, address, len, is_zero })
        };
        arrays.zip(lens).map(blank).collect()
    }

    /// The caller's own tensors, each of which must be able to stand for a new array of its shape
    /// and dtype. None may share memory with another, or with `input`.
    pub fn over(
        arrays: Vec<(Tensor, Shape, DType)>,
        input: &[u8],
        context: impl Fn(usize) -> String,
    ) -> Result<Vec<Blank>> {
        let adopt = |(tensor, shape, dtype): (Tensor, Shape, DType)| {
            let layout = tensor.layout()?;
            require!(
                layout.shape == shape,
                Value,
                "expected the shape {shape:?}, got {:?}",
                layout.shape
            );
            require!(layout.dtype == dtype, Value, "expected {dtype}, got {}", layout.dtype);
            require!(
                layout.device == Device::CPU,
                Value,
                "expected the CPU, got {}",
                layout.device
            );
            require!(!layout.requires_grad, Value, "expected an array that does not require grad");
            require!(layout.is_dense_on_host(), Value, "expected a plain, contiguous array");
            let (address, len) = (ffi::prepare_write(tensor.raw())?, byte_len(&shape, dtype)?);
            Ok(Blank { tensor, shape, dtype, address, len, is_zero: false })
        };
        let blanks = arrays
            .into_iter()
            .enumerate()
            .map(|(i, array)| adopt(array).with_context(|| context(i)));
        let blanks = blanks.collect::<Result<Vec<_>>>()?;

        let spans = blanks.iter().map(|blank| (blank.address, blank.len));
        let spans = spans.chain([(input.as_ptr().addr(), input.len())]);
        let mut spans: Vec<_> = spans.filter(|&(_, len)| len > 0).collect();
        spans.sort_unstable();
        let are_apart = spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0);
        require!(
            are_apart,
            Value,
            "the allocated arrays share memory with each other or the input"
        );
        Ok(blanks)
    }

    /// The shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The dtype.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether the array started as zeros. Otherwise it started with unspecified content.
    pub fn is_zero(&self) -> bool {
        self.is_zero
    }

    /// The elements, as bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        match self.len {
            0 => bytemuck::cast_slice_mut::<u128, u8>(&mut []),
            // SAFETY: the tensor owns this many bytes there, and only this value can reach it.
            len => unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, len) },
        }
    }

    /// Overwrites the array with `source`, which has the same dtype, on any device.
    pub fn copy_from(&mut self, source: &Tensor) -> Result<()> {
        let movable = self.dtype.movable();
        let mut output = self.tensor.view_as_dtype(movable)?.shallow_clone();
        let source = source.resolved()?.view_as_dtype(movable)?;
        output.f_copy_(&source).map(|()| output).aten().map(drop)
    }

    pub(super) fn layout(&self) -> Layout {
        let stride = |axis| self.shape[axis + 1..].iter().product();
        Layout {
            shape: self.shape.clone(),
            strides: (0..self.shape.len()).map(stride).collect(),
            dtype: self.dtype,
            device: Device::CPU,
            access: Access::Direct,
            requires_grad: false,
            data: self.address as *const u8,
        }
    }

    /// The finished tensor.
    pub fn finish(self) -> Tensor {
        self.tensor
    }
}
