//! Running a loop over float32 or float64 host arrays, for all the arrays of a call at once.

use std::ops::{Add, Div, Mul, Range, Sub};

use bytemuck::Pod;

use crate::device::{Blank, DType, Tensor};
use crate::error::Result;
use crate::host::threads;

/// How many bytes of input and output one task covers, at least.
const TASK: usize = 128 << 10;

/// The element types that have kernels.
pub trait Real:
    Pod
    + Sync
    + PartialOrd
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    fn round(value: f64) -> Self;
    fn abs(self) -> Self;
    fn is_nan(self) -> bool;
}

macro_rules! reals {
    ($($type:ty),*) => {$(
        impl Real for $type {
            #[inline(always)]
            fn round(value: f64) -> $type {
                value as $type
            }

            #[inline(always)]
            fn abs(self) -> $type {
                self.abs()
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }
        }
    )*};
}

reals!(f32, f64);

/// Computes one array, which is cut into cells that can be computed independently.
pub trait Kernel: Sync {
    fn shape(&self) -> &[usize];
    fn dtype(&self) -> DType;
    /// The number of elements in a cell.
    fn cell(&self) -> usize;
    /// The bytes of input that the whole array needs.
    fn input_len(&self) -> usize;
    /// Writes these `cells`, whose elements are `output`. It must be inlined, to be vectorised.
    fn write<T: Real>(&self, cells: Range<usize>, output: &mut [T]);
}

/// Rust never fuses a product with a sum, so wider vectors change no result.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn write<K: Kernel>(kernel: &K, cells: Range<usize>, output: &mut [u8]) {
    match kernel.dtype() {
        DType::F32 => kernel.write::<f32>(cells, bytemuck::cast_slice_mut(output)),
        _ => kernel.write::<f64>(cells, bytemuck::cast_slice_mut(output)),
    }
}

/// Makes the array of each kernel.
pub fn run<K: Kernel>(kernels: &[K]) -> Result<Vec<Tensor>> {
    let mut blanks = Blank::several(kernels.iter().map(|kernel| (kernel.shape(), kernel.dtype())))?;
    let mut tasks = Vec::with_capacity(kernels.len());
    for (kernel, blank) in kernels.iter().zip(&mut blanks) {
        let (bytes, cell) = (blank.bytes(), kernel.cell() * kernel.dtype().size());
        if !bytes.is_empty() {
            let cost = cell + kernel.input_len() / (bytes.len() / cell);
            let step = TASK.div_ceil(cost);
            for (index, part) in bytes.chunks_mut(step * cell).enumerate() {
                let cells = index * step..index * step + part.len() / cell;
                tasks.push((kernel, cost * cells.len(), cells, part));
            }
        }
    }
    let work = |(kernel, _, cells, part): &mut (&K, usize, Range<usize>, &mut [u8])| {
        write(*kernel, cells.clone(), part);
        Ok(())
    };
    threads::run(&mut tasks, |task| task.1, work)?;
    Ok(blanks.into_iter().map(Blank::finish).collect())
}
