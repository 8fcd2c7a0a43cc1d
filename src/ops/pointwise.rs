//! Cheap functions of each element. Torch would spend most of their time on its result's new pages.

use std::ops::Range;

use smallvec::SmallVec;

use super::kernels::{self, Kernel, Real};
use crate::device::{Aten, DType, Host, Layout, Tensor, WithNumber};
use crate::error::Result;

#[derive(Clone, Copy)]
enum Function {
    Absolute,
    Square,
    Quotient,
    SquaredDifference,
}

struct Pointwise<'a> {
    function: Function,
    inputs: SmallVec<[&'a [u8]; 2]>,
    shape: &'a [usize],
    dtype: DType,
}

impl Kernel for Pointwise<'_> {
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
        self.inputs.iter().map(|input| input.len()).sum()
    }

    #[inline(always)]
    fn write<T: Real>(&self, cells: Range<usize>, output: &mut [T]) {
        let at = |index: usize| &bytemuck::cast_slice::<u8, T>(self.inputs[index])[cells.clone()];
        let pairs = output.iter_mut().zip(at(0));
        match self.function {
            Function::Absolute => pairs.for_each(|(out, &x)| *out = x.abs()),
            Function::Square => pairs.for_each(|(out, &x)| *out = x * x),
            Function::Quotient => pairs.zip(at(1)).for_each(|((out, &x), &y)| *out = x / y),
            Function::SquaredDifference => {
                pairs.zip(at(1)).for_each(|((out, &x), &y)| *out = (x - y) * (x - y))
            }
        }
    }
}

/// The result, if a plain loop can make it.
fn direct(function: Function, arrays: &[&Tensor]) -> Result<Option<Tensor>> {
    let mut hosts = SmallVec::<[Host<'_>; 2]>::new();
    for array in arrays {
        let layout = array.layout()?;
        let differs = |first: &Layout| first.dtype != layout.dtype || first.shape != layout.shape;
        if layout.is_recorded()
            || !layout.suits_kernels()
            || hosts.iter().map(Host::layout).any(differs)
        {
            return Ok(None);
        }
        hosts.push(array.host_with(layout)?);
    }
    let Layout { shape, dtype, .. } = hosts[0].layout();
    let inputs = hosts.iter().map(Host::bytes).collect();
    Ok(kernels::run(&[Pointwise { function, inputs, shape, dtype: *dtype }])?.pop())
}

/// `|array|`.
pub fn absolute(array: &Tensor) -> Result<Tensor> {
    direct(Function::Absolute, &[array])?.map_or_else(|| array.f_abs().aten(), Ok)
}

/// `array ** exponent`.
pub fn power(array: &Tensor, exponent: f64) -> Result<Tensor> {
    let square = if exponent == 2.0 { direct(Function::Square, &[array])? } else { None };
    square.map_or_else(|| array.with_number(WithNumber::Power, exponent), Ok)
}

/// `left / right`.
pub fn quotient(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    direct(Function::Quotient, &[left, right])?.map_or_else(|| left.f_div(right).aten(), Ok)
}

/// `(left - right) ** 2`.
pub fn squared_difference(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let with_aten = || {
        let difference = left.f_sub(right).aten()?;
        difference.f_mul(&difference).aten()
    };
    direct(Function::SquaredDifference, &[left, right])?.map_or_else(with_aten, Ok)
}
