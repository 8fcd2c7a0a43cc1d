//! Comparing maps and blocks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::kernels::Real;
use super::{Parts, metadata};
use crate::device::{Aten, DType, Tensor, autograd};
use crate::error::{Kind, Result, fail, require};
use crate::host::threads;
use crate::model::{TensorBlock, TensorMap};
use crate::script::operations;

/// What has to be the same, besides the keys.
enum Test {
    Values(Tolerance),
    Metadata { parts: Parts, gradients: bool },
}

/// When two numbers match, as in `torch.isclose`.
#[derive(Clone, Copy)]
struct Tolerance {
    rtol: f64,
    atol: f64,
    equal_nan: bool,
}

impl Tolerance {
    const NONE: Tolerance = Tolerance { rtol: 0.0, atol: 0.0, equal_nan: false };

    fn is_zero(self) -> bool {
        self.rtol == 0.0 && self.atol == 0.0
    }

    /// The position of the first pair that does not match, in two dense arrays on the host.
    fn search<T: Real>(self, left: &[u8], right: &[u8]) -> Result<Option<usize>> {
        const RUN: usize = 4096;
        let (left, right): (&[T], &[T]) = (bytemuck::cast_slice(left), bytemuck::cast_slice(right));
        let (rtol, atol, infinity) = (T::round(self.rtol), T::round(self.atol), T::round(f64::INFINITY));
        let matches = |(&a, &b): (&T, &T)| {
            let (distance, are_nan) = ((a - b).abs(), a.is_nan() & b.is_nan());
            (a == b) | (self.equal_nan & are_nan) | ((distance < infinity) & (distance <= atol + (rtol * b).abs()))
        };
        let first = AtomicUsize::new(usize::MAX);
        let mut starts: Vec<usize> = (0..left.len()).step_by(RUN).collect();
        threads::run(&mut starts, |_| 2 * RUN * size_of::<T>(), |&mut start| {
            let pairs = || left[start..left.len().min(start + RUN)].iter().zip(&right[start..]);
            // Folds have no early exit, so they are vectorised.
            let passes = start > first.load(Relaxed)
                || pairs().fold(true, |all, (a, b)| all & (a == b))
                || pairs().fold(true, |all, pair| all & matches(pair));
            if !passes {
                first.fetch_min(start + pairs().take_while(|&pair| matches(pair)).count(), Relaxed);
            }
            Ok(())
        })?;
        Ok(Some(first.into_inner()).filter(|&at| at != usize::MAX))
    }

    /// The same search for any arrays, in a dtype that holds both and that torch can compare.
    fn search_with_aten(self, left: &Tensor, right: &Tensor) -> Result<Option<usize>> {
        let (dtypes, device) = ([left.dtype()?, right.dtype()?], left.layout()?.device);
        let common = match dtypes {
            [first, second] if first == second && (first.has_kernels() || first == DType::C64) => first,
            _ if self.is_zero() && dtypes.iter().all(|dtype| dtype.is_integer()) => DType::I64,
            _ if dtypes.iter().any(|dtype| dtype.is_complex()) => DType::C128,
            _ => DType::F64,
        };
        // Torch has no arithmetic at all for packed and sub-byte dtypes, so their bits are compared.
        let is_opaque = dtypes[0] == dtypes[1] && dtypes[0].is_opaque();
        let prepare = |array: &Tensor| match is_opaque {
            true => array.view_as_dtype(dtypes[0].movable()),
            false => array.convert(common, device, false),
        };
        let (left, right) = (prepare(left)?, prepare(right)?);
        let matches = match is_opaque || common == DType::I64 || (self.is_zero() && !self.equal_nan) {
            true => left.f_eq_tensor(&right).aten()?,
            false => left.f_isclose(&right, self.rtol, self.atol, self.equal_nan).aten()?,
        };
        if matches.f_all().aten()?.to_i64()? == [1] {
            return Ok(None);
        }
        let flags = matches.convert(DType::U8, device, false)?;
        Ok(Some(flags.f_argmin(None, false).aten()?.to_i64()?[0] as usize))
    }

    fn check(self, left: &TensorBlock, right: &TensorBlock) -> Result<()> {
        let (Tolerance { rtol, atol, .. }, device) = (self, left.device());
        require!(rtol >= 0.0 && atol >= 0.0, Value, "expected tolerances of zero or more, got {rtol} and {atol}");
        require!(device == right.device(), Value, "expected values on one device, got {device} and {}", right.device());
        let dtypes = [left.check_values()?, right.check_values()?];
        let (shape, left, right) = (left.shape(), left.values(), right.values());
        let is_direct = left.layout()?.is_real_on_host() && right.layout()?.is_real_on_host();
        let found = match dtypes {
            [DType::F32, DType::F32] if is_direct => self.search::<f32>(left.host()?.bytes(), right.host()?.bytes())?,
            [DType::F64, DType::F64] if is_direct => self.search::<f64>(left.host()?.bytes(), right.host()?.bytes())?,
            _ => self.search_with_aten(left, right)?,
        };
        let Some(position) = found else { return Ok(()) };

        let index = |axis: usize| position / shape[axis + 1..].iter().product::<usize>() % shape[axis];
        let at: Vec<usize> = (0..shape.len()).map(index).collect();
        let element = |values: &Tensor| {
            at.iter().try_fold(values.f_detach().aten()?, |part, &index| part.f_select(0, index as i64).aten())?.to_scalar()
        };
        match (element(left), element(right)) {
            (Ok(ours), Ok(theirs)) => fail!(NotEqual, "the values differ at {at:?}: {ours} and {theirs}"),
            _ => fail!(NotEqual, "the values differ at {at:?}"),
        }
    }
}

impl Test {
    fn blocks(&self, left: &TensorBlock, right: &TensorBlock) -> Result<()> {
        match self {
            Test::Metadata { parts, gradients: false } => metadata::same_axes(left, right, parts),
            Test::Metadata { parts, .. } => metadata::pairwise(left, right, &|a, b| metadata::same_axes(a, b, parts)),
            Test::Values(tolerance) => metadata::pairwise(left, right, &|left, right| {
                metadata::same_axes(left, right, &Parts::All)?;
                autograd::unrecorded(|| tolerance.check(left, right))
            }),
        }
    }

    fn maps(&self, left: &TensorMap, right: &TensorMap) -> Result<()> {
        let others = metadata::paired(left, right)?;
        metadata::for_each_key(left.keys(), |index| self.blocks(&left.blocks()[index], others[index])).map(drop)
    }
}

fn passes(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if Kind::of(&error) == Kind::NotEqual => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

macro_rules! comparisons {
    ($(
        $(#[doc = $doc:literal])*
        $map:ident, $map_raise:ident, $block:ident, $block_raise:ident
        ($($parameter:ident: $type:ty = $default:expr),*) => $test:expr;
    )*) => {
        operations! {
            section: "Comparing";
            $(
                $(#[doc = $doc])*
                pub fn $map(tensor_1: TensorMap, tensor_2: TensorMap $(, $parameter: $type = $default)*) -> Result<bool> {
                    passes($test.maps(&tensor_1, &tensor_2))
                }

                #[doc = concat!("Like `", stringify!($map), "`, but raises a `NotEqualError` that names the first difference.")]
                pub fn $map_raise(tensor_1: TensorMap, tensor_2: TensorMap $(, $parameter: $type = $default)*) -> Result<()> {
                    $test.maps(&tensor_1, &tensor_2)
                }

                #[doc = concat!("Like `", stringify!($map), "`, for blocks.")]
                pub fn $block(block_1: TensorBlock, block_2: TensorBlock $(, $parameter: $type = $default)*) -> Result<bool> {
                    passes($test.blocks(&block_1, &block_2))
                }

                #[doc = concat!("Like `", stringify!($map_raise), "`, for blocks.")]
                pub fn $block_raise(block_1: TensorBlock, block_2: TensorBlock $(, $parameter: $type = $default)*) -> Result<()> {
                    $test.blocks(&block_1, &block_2)
                }
            )*
        }
    };
}

comparisons! {
    /// Whether two maps have the same keys, in any order, and the same labels, values and
    /// gradients under each. `info` is not compared.
    equal, equal_raise, equal_block, equal_block_raise () => Test::Values(Tolerance::NONE);

    /// Like `equal`, but values may differ by `atol + rtol * abs(second)`, as in `torch.allclose`.
    allclose, allclose_raise, allclose_block, allclose_block_raise
    (rtol: f64 = 1e-13, atol: f64 = 1e-12, equal_nan: bool = False) => Test::Values(Tolerance { rtol, atol, equal_nan });

    /// Like `equal`, but ignores the values.
    ///
    /// `check` is `"all"`, or some of `"samples"`, `"components"` and `"properties"`. The keys
    /// are always compared, and the labels of gradients unless `check_gradients` is false.
    equal_metadata, equal_metadata_raise, equal_metadata_block, equal_metadata_block_raise
    (check: Parts = "all", check_gradients: bool = True) => Test::Metadata { parts: check, gradients: check_gradients };
}
