//! Linear algebra, block by block.

use super::{Part, Parts, metadata};
use crate::device::{Aten, Tensor};
use crate::error::{Kind, Result, require};
use crate::model::{Draft, TensorBlock, TensorMap, Values};
use crate::script::operations;

fn zipped(
    left: &TensorMap,
    right: &TensorMap,
    work: impl Fn(&TensorBlock, &TensorBlock) -> Result<TensorBlock>,
) -> Result<TensorMap> {
    left.check()?;
    right.check()?;
    let others = metadata::paired(left, right)?;
    let blocks = metadata::for_each_key(left.keys(), |index| {
        let (left, right) = (&left.blocks()[index], others[index]);
        metadata::same_place(left, right)?;
        metadata::same_dtype(left, right)?;
        work(left, right)
    })?;
    Ok(TensorMap::from_parts(left.keys().clone(), blocks))
}

/// The rows of `block`, then those of its gradients in the order that `like` has them.
fn equations(block: &TensorBlock, like: &TensorBlock, rows: &mut Vec<Tensor>) -> Result<()> {
    rows.push(block.values().f_flatten(0, -2).aten()?);
    like.gradients().iter().try_for_each(|(name, like)| equations(block.gradient(name)?, like, rows))
}

/// The weights that `solver` finds for the equations `x @ weights.T = y`.
fn fitted(
    x: &TensorBlock,
    y: &TensorBlock,
    solver: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<TensorBlock> {
    let parts = Parts::Some(vec![Part::Samples, Part::Components]);
    metadata::pairwise(x, y, &|x, y| metadata::same_axes(x, y, &parts))?;
    let dtype = x.dtype()?;
    require!(dtype.is_inexact(), Value, "expected floating-point values, got {dtype}");
    let matrix = |block| {
        let mut rows = Vec::new();
        equations(block, x, &mut rows)?;
        if rows.len() == 1 { Ok(rows.remove(0)) } else { tch::Tensor::f_cat(&rows, 0).aten() }
    };
    // What torch can still refuse is about the input: a singular matrix, or an unknown driver.
    let weights = solver(&matrix(x)?, &matrix(y)?).map_err(|error| Kind::Value.error(error))?;
    let weights = Values::new(weights.f_transpose(0, 1).aten()?, x.origin());
    TensorBlock::new(weights, y.properties().clone(), [], x.properties().clone())
}

operations! {
    section: "Linear algebra";

    /// `values_1 @ values_2.T` for each key, which is what the `@` of maps does.
    ///
    /// The blocks must have the same properties, and those of `tensor_2` no components or
    /// gradients. The samples of `tensor_2` become the new properties.
    pub fn dot(tensor_1: TensorMap, tensor_2: TensorMap) -> Result<TensorMap> {
        zipped(&tensor_1, &tensor_2, |left, right| {
            metadata::same_labels("properties", left.properties(), right.properties())?;
            let is_plain = right.components().is_empty() && right.gradients().is_empty();
            require!(is_plain, Value, "the second map must have no components and no gradients");
            let weights = right.values().f_transpose(0, 1).aten()?;
            let mut product = |block: &TensorBlock| {
                Ok(Values::new(block.values().f_matmul(&weights).aten()?, left.origin()))
            };
            let mut draft = Draft::like(left, &mut product)?;
            draft.visit(&mut |draft| {
                *draft.axes.last_mut().expect("there are two axes or more") = right.samples().clone();
                Ok(())
            })?;
            Ok(draft.done())
        })
    }

    /// The weights `w` for which `dot(X, w)` is `Y`, where each block of `X` is a square matrix.
    pub fn solve(X: TensorMap, Y: TensorMap) -> Result<TensorMap> {
        zipped(&X, &Y, |x, y| {
            fitted(x, y, |matrix, targets| {
                let (shape, all) = (x.shape(), matrix.layout()?.shape);
                require!(
                    shape == all && all[0] == all[1],
                    Value,
                    "expected a square matrix with no components or gradients, got {} equations \
                     for {} unknowns from values of shape {shape:?}: `lstsq` takes those",
                    all[0],
                    all[1]
                );
                tch::Tensor::f_linalg_solve(matrix, targets, true).aten()
            })
        })
    }

    /// The weights `w` that bring `dot(X, w)` closest to `Y`, in the values and all gradients.
    ///
    /// `rcond` and `driver` are those of `torch.linalg.lstsq`.
    pub fn lstsq(X: TensorMap, Y: TensorMap, rcond: Option<f64>, driver: Option<&str> = None) -> Result<TensorMap> {
        zipped(&X, &Y, |x, y| {
            let default = if x.device() == crate::device::Device::CPU { "gelsy" } else { "gels" };
            fitted(x, y, |matrix, targets| {
                matrix.f_linalg_lstsq(targets, rcond, driver.unwrap_or(default)).map(|all| all.0).aten()
            })
        })
    }
}
