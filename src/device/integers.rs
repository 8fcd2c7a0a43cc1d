//! Tensors of integers to and from the host's own arrays of them.

use bytemuck::Pod;

use super::tensor::signed;
use super::{Blank, DType, Device, Host, Tensor, ffi, isolated};
use crate::error::{Result, fail};
use crate::host::{Buffer, memory, threads};
use crate::labels::{ABSENT, Table};

/// Up to this many values, a copy is cheaper than sharing memory until the first write.
const WORTH_SHARING: usize = 256;

fn narrow<T: Pod + Sync + Into<i128>>(bytes: &[u8]) -> Result<Buffer> {
    let values: &[T] = bytemuck::cast_slice(bytes);
    let fits = |value: T| i32::try_from(value.into()).is_ok();
    let mut buffer = Buffer::unspecified(values.len())?;
    threads::fill(&mut buffer, 1, |first, part| {
        let values = &values[first..][..part.len()];
        let mut all_fit = true;
        for (slot, &value) in part.iter_mut().zip(values) {
            *slot = value.into() as i32;
            all_fit &= fits(value);
        }
        match values.iter().take_while(|_| !all_fit).find(|&&value| !fits(value)) {
            Some(&value) => fail!(Value, "label values must fit in 32 bits, got {}", value.into()),
            None => Ok(()),
        }
    })?;
    Ok(buffer)
}

/// Calls `$function::<T>($bytes)` with the Rust type of an integer dtype.
macro_rules! by_integer {
    ($dtype:expr, $function:ident($bytes:expr)) => {
        match $dtype {
            DType::I64 => $function::<i64>($bytes),
            DType::I32 => $function::<i32>($bytes),
            DType::I16 => $function::<i16>($bytes),
            DType::I8 => $function::<i8>($bytes),
            DType::U64 => $function::<u64>($bytes),
            DType::U32 => $function::<u32>($bytes),
            DType::U16 => $function::<u16>($bytes),
            DType::U8 | DType::BOOL => $function::<u8>($bytes),
            dtype => fail!(Type, "expected a tensor of integers, got {dtype}"),
        }
    };
}

impl Host<'_> {
    /// The elements, which must be integers that fit in 32 bits.
    pub fn to_i32(&self) -> Result<Buffer> {
        by_integer!(self.layout().dtype, narrow(self.bytes()))
    }
}

impl Tensor {
    /// The elements, which must be integers; those above `i64::MAX` become that.
    pub fn to_i64(&self) -> Result<Vec<i64>> {
        fn widen<T: Pod + Into<i128>>(bytes: &[u8]) -> Result<Vec<i64>> {
            let widen = |&value: &T| i64::try_from(value.into()).unwrap_or(i64::MAX);
            memory::collect(bytemuck::cast_slice(bytes).iter().map(widen))
        }
        let host = self.host()?;
        by_integer!(host.layout().dtype, widen(host.bytes()))
    }

    /// An int32 host tensor with a copy of `values`.
    pub fn from_i32(values: &[i32], shape: &[usize]) -> Result<Tensor> {
        let mut blank = Blank::new(shape, DType::I32)?;
        threads::copy(values, bytemuck::cast_slice_mut(blank.bytes()));
        Ok(blank.finish())
    }

    /// A host tensor of the rows of `table`. It shares their memory until something writes to it.
    pub fn from_table(table: &Table) -> Result<Tensor> {
        let (buffer, shape) = (table.buffer(), [table.len(), table.names().len()]);
        if buffer.len() <= WORTH_SHARING {
            return Tensor::from_i32(buffer, &shape);
        }
        // SAFETY: the heir is a copy-on-write tensor that is only ever cloned. A clone that is
        // written to copies the memory first, unless the heir and all other clones are gone.
        let heir = unsafe { buffer.bequeath(|at| Tensor::own(ffi::adopt_rows(at, buffer.len()))) };
        Ok(Tensor::own(ffi::lazy_clone_as(heir.raw(), signed(&shape))))
    }

    /// An int64 vector of `len` positions on `device`, with -1 for [`ABSENT`].
    pub fn from_positions(
        len: usize,
        position: impl Fn(usize) -> u32 + Sync,
        device: Device,
    ) -> Result<Tensor> {
        const { assert!(ABSENT as i32 == -1) };
        let mut blank = Blank::new(&[len], DType::I64)?;
        threads::fill(bytemuck::cast_slice_mut(blank.bytes()), 1, |first, part: &mut [i64]| {
            part.iter_mut().zip(first..).for_each(|(slot, i)| *slot = (position(i) as i32).into());
            Ok(())
        })?;
        blank.finish().uploaded(device)
    }

    /// A host tensor that holds labels or positions, moved to `device`. The host does not wait for
    /// a CUDA device.
    pub fn uploaded(self, device: Device) -> Result<Tensor> {
        if device == Device::CPU {
            return Ok(self);
        }
        isolated(|| match device.is_cuda() {
            true => self.pinned_copy()?.convert(self.dtype()?, device, true),
            false => self.convert(self.dtype()?, device, false),
        })
    }
}
