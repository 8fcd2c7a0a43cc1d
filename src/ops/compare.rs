//! Comparing maps and blocks.

use super::{Parts, metadata};
use crate::device::{Aten, DType, Tensor, autograd, torch_error};
use crate::error::{Kind, Result, fail, require};
use crate::model::{TensorBlock, TensorMap};
use crate::script::operations;

/// What has to be the same, besides the keys.
enum Test {
    Exact,
    Close { rtol: f64, atol: f64, equal_nan: bool },
    Metadata { parts: Parts, gradients: bool },
}

/// The position of the first element of `matches` that is false.
fn first_mismatch(matches: &Tensor) -> Result<Vec<i64>> {
    matches.f_logical_not().aten()?.f_nonzero().aten()?.f_select(0, 0).aten()?.to_i64()
}

impl Test {
    fn values(&self, left: &TensorBlock, right: &TensorBlock) -> Result<()> {
        let (dtypes, device) = ([left.check_values()?, right.check_values()?], left.device());
        require!(device == right.device(), Value, "expected values on one device, got {device} and {}", right.device());
        let [ours, theirs] = [left, right].map(|block| match dtypes {
            [first, second] if first == second => Ok(block.values().clone()),
            _ if dtypes.iter().all(|dtype| dtype.is_integer()) => block.values().convert(DType::I64, device, false),
            _ => block.values().convert(DType::C128, device, false),
        });
        let (ours, theirs) = (ours?, theirs?);
        let matches = match *self {
            Test::Close { rtol, atol, equal_nan } => {
                let is_valid = rtol >= 0.0 && atol >= 0.0;
                require!(is_valid, Value, "expected tolerances of zero or more, got {rtol} and {atol}");
                ours.f_isclose(&theirs, rtol, atol, equal_nan).aten()?
            }
            _ if ours.f_equal(&theirs).map_err(torch_error)? => return Ok(()),
            _ => ours.f_eq_tensor(&theirs).aten()?,
        };
        if matches.f_all().aten()?.to_i64()? == [1] {
            return Ok(());
        }
        let at = first_mismatch(&matches)?;
        let element = |values: &Tensor| {
            at.iter().try_fold(values.f_detach().aten()?, |part, &index| part.f_select(0, index).aten())?.to_scalar()
        };
        fail!(NotEqual, "the values differ at {at:?}: {} and {}", element(left.values())?, element(right.values())?)
    }

    fn blocks(&self, left: &TensorBlock, right: &TensorBlock) -> Result<()> {
        match self {
            Test::Metadata { parts, gradients: false } => metadata::same_axes(left, right, parts),
            Test::Metadata { parts, .. } => metadata::pairwise(left, right, &|a, b| metadata::same_axes(a, b, parts)),
            _ => metadata::pairwise(left, right, &|left, right| {
                metadata::same_axes(left, right, &Parts::All)?;
                autograd::unrecorded(|| self.values(left, right))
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
    equal, equal_raise, equal_block, equal_block_raise () => Test::Exact;

    /// Like `equal`, but values may differ by `atol + rtol * abs(second)`, as in `torch.allclose`.
    allclose, allclose_raise, allclose_block, allclose_block_raise
    (rtol: f64 = 1e-13, atol: f64 = 1e-12, equal_nan: bool = False) => Test::Close { rtol, atol, equal_nan };

    /// Like `equal`, but ignores the values.
    ///
    /// `check` is `"all"`, or some of `"samples"`, `"components"` and `"properties"`. The keys
    /// are always compared, and the labels of gradients unless `check_gradients` is false.
    equal_metadata, equal_metadata_raise, equal_metadata_block, equal_metadata_block_raise
    (check: Parts = "all", check_gradients: bool = True) => Test::Metadata { parts: check, gradients: check_gradients };
}
