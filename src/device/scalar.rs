//! Single numbers, and casting them without losing their value.

use std::fmt;

use super::{Blank, DType, Device, Layout, Tensor, isolated};
use crate::error::{Result, fail, require};

/// A number as Python or TorchScript passes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// An integer or a boolean.
    Int(i64),
    /// A real number.
    Real(f64),
    /// A real and an imaginary part.
    Complex(f64, f64),
}

impl Scalar {
    /// The real and the imaginary part.
    pub fn parts(self) -> [f64; 2] {
        match self {
            Scalar::Int(value) => [value as f64, 0.0],
            Scalar::Real(value) => [value, 0.0],
            Scalar::Complex(real, imaginary) => [real, imaginary],
        }
    }

    /// The value, if it is a whole number.
    pub fn to_integer(self) -> Option<i128> {
        match (self, self.parts()) {
            (Scalar::Int(value), _) => Some(value.into()),
            // Beyond this, a real may be one of Python's large integers, already rounded.
            (_, [real, 0.0]) if real.fract() == 0.0 && real.abs() < i64::MAX as f64 => {
                Some(real as i128)
            }
            _ => None,
        }
    }
}

impl Tensor {
    /// The one element of this tensor.
    pub fn to_scalar(&self) -> Result<Scalar> {
        let Layout { dtype, requires_grad, .. } = self.layout()?;
        require!(!requires_grad, Value, "expected a constant, got a tensor that requires grad");
        if dtype.is_integer() {
            return Ok(Scalar::Int(self.to_i64()?[0]));
        }
        let wide = self.convert(DType::C128, Device::CPU, false)?;
        let [real, imaginary] = bytemuck::pod_read_unaligned(wide.host()?.bytes());
        Ok(if dtype.is_complex() { Scalar::Complex(real, imaginary) } else { Scalar::Real(real) })
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Int(value) => write!(f, "{value}"),
            Scalar::Real(value) => write!(f, "{value:?}"),
            Scalar::Complex(real, imaginary) => write!(f, "({real}{imaginary:+}j)"),
        }
    }
}

/// One element of some dtype, to write where an array has no data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fill([u8; 16]);

impl Fill {
    /// All bits clear.
    pub const ZERO: Fill = Fill([0; 16]);

    /// Casts `value`. Rounding is accepted; a fraction for an integer dtype, an overflow and a
    /// lost imaginary part are not.
    pub fn new(value: Scalar, dtype: DType) -> Result<Fill> {
        let fill = match value {
            Scalar::Int(0) => Some(Fill::ZERO),
            _ if dtype.is_integer() => Fill::exact(value, dtype),
            _ if dtype.is_inexact() => isolated(|| Fill::rounded(value, dtype))?,
            _ => (value.to_integer() == Some(0)).then_some(Fill::ZERO),
        };
        let Some(fill) = fill else { fail!(Value, "{dtype} cannot hold the value {value}") };
        Ok(fill)
    }

    fn exact(value: Scalar, dtype: DType) -> Option<Fill> {
        let bits = 8 * dtype.size();
        let range = match dtype.to_npy()?.kind {
            b'b' => 0..2,
            b'u' => 0..1 << bits,
            _ => -1 << (bits - 1)..1 << (bits - 1),
        };
        value.to_integer().filter(|value| range.contains(value)).map(|v| Fill(v.to_le_bytes()))
    }

    fn rounded(value: Scalar, dtype: DType) -> Result<Option<Fill>> {
        let wide = if dtype.is_complex() { DType::C128 } else { DType::F64 };
        let mut exact = Blank::new(&[], wide)?;
        let parts = value.parts();
        exact.bytes().copy_from_slice(&bytemuck::bytes_of(&parts)[..wide.size()]);
        // Some packed dtypes support no conversion at all.
        let Ok(cast) = exact.finish().convert(dtype, Device::CPU, false) else { return Ok(None) };

        let back = cast.to_scalar()?.parts();
        let survives = |(wanted, got): (f64, f64)| match wanted.is_finite() {
            true => (got - wanted).abs() <= wanted.abs().max(1.0) / 2.0,
            false => got == wanted || (got.is_nan() && wanted.is_nan()),
        };
        let keeps_imaginary = dtype.is_complex() || parts[1] == 0.0;
        let mut fill = Fill::ZERO;
        fill.0[..dtype.size()].copy_from_slice(cast.host()?.bytes());
        Ok((keeps_imaginary && parts.into_iter().zip(back).all(survives)).then_some(fill))
    }

    /// Writes the element, which has `size` bytes, all over `output`.
    pub fn write(&self, size: usize, output: &mut [u8]) {
        fn repeat<const N: usize>(element: &[u8; 16], output: &mut [u8]) {
            output.as_chunks_mut::<N>().0.fill(*element.first_chunk().expect("N is at most 16"));
        }
        match size {
            _ if size == 1 || *self == Fill::ZERO => output.fill(self.0[0]),
            2 => repeat::<2>(&self.0, output),
            4 => repeat::<4>(&self.0, output),
            8 => repeat::<8>(&self.0, output),
            _ => repeat::<16>(&self.0, output),
        }
    }

    /// The bits, with the lowest first.
    pub(super) fn words(&self) -> [u64; 2] {
        bytemuck::cast(self.0)
    }

    /// The element as a host tensor with no axes.
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        let mut blank = Blank::new(&[], dtype)?;
        self.write(dtype.size(), blank.bytes());
        Ok(blank.finish())
    }
}
