//! Converting between float32 and float64 on the host, for all the arrays of a call at once.

use std::ops::Range;

use super::kernels::{self, Kernel, Real};
use crate::device::{DType, Host, Tensor};
use crate::error::Result;
use crate::model::TensorBlock;

struct Conversion<'a> {
    source: &'a [u8],
    shape: &'a [usize],
    dtype: DType,
}

impl Kernel for Conversion<'_> {
    fn shape(&self) -> &[usize] {
        self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn cell(&self) -> usize {
        1
    }

    fn input_len(&self) -> usize {
        self.source.len()
    }

    #[inline(always)]
    fn write<T: Real>(&self, cells: Range<usize>, output: &mut [T]) {
        #[inline(always)]
        fn convert<S: Real, T: Real>(source: &[S], output: &mut [T]) {
            output.iter_mut().zip(source).for_each(|(slot, &x)| *slot = T::round(x.into()));
        }
        match self.dtype {
            DType::F64 => convert::<f32, T>(&bytemuck::cast_slice(self.source)[cells], output),
            _ => convert::<f64, T>(&bytemuck::cast_slice(self.source)[cells], output),
        }
    }
}

/// The arrays of `blocks` and their gradients with `dtype`, if a plain loop can make them all.
pub fn converted(blocks: &[TensorBlock], dtype: DType) -> Result<Option<Vec<Tensor>>> {
    let (mut all, mut hosts) = (Vec::new(), Vec::<Host<'_>>::with_capacity(blocks.len()));
    blocks.iter().for_each(|block| block.walk(&mut |block| all.push(block.values())));
    for array in all {
        let layout = array.layout()?;
        if layout.is_recorded()
            || !layout.suits_kernels()
            || !dtype.has_kernels()
            || layout.dtype == dtype
        {
            return Ok(None);
        }
        hosts.push(array.host_with(layout)?);
    }
    let all = hosts.iter().map(|host| Conversion {
        source: host.bytes(),
        shape: &host.layout().shape,
        dtype,
    });
    kernels::run(&all.collect::<Vec<_>>()).map(Some)
}
