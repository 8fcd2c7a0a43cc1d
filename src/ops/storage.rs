//! The same numbers, held another way.

use std::borrow::Cow;

use super::assembly::Assembly;
use super::create::{Parameters, check_differentiable};
use crate::device::Aten;
use crate::error::Result;
use crate::model::{Draft, Origin, TensorBlock, TensorMap, Values};
use crate::script::operations;

fn mapped(blocks: &[TensorBlock], change: impl Fn(&TensorBlock) -> Result<Values>) -> Result<Vec<TensorBlock>> {
    blocks.iter().map(|block| Ok(Draft::like(block, &mut &change)?.done())).collect()
}

fn detached(blocks: &[TensorBlock], requires_grad: bool) -> Result<Vec<TensorBlock>> {
    if requires_grad {
        check_differentiable(&blocks[0])?;
    }
    mapped(blocks, |block| match block.origin() {
        Origin::TORCH if requires_grad => {
            Ok(block.values().f_detach().and_then(|mut leaf| leaf.f_requires_grad_(true)).aten()?.into())
        }
        Origin::TORCH => Ok(block.values().f_detach().aten()?.into()),
        _ => Ok(block.array().clone()),
    })
}

fn without(blocks: &[TensorBlock], remove: Option<Parameters<'_>>) -> Result<Vec<TensorBlock>> {
    let strip = |block: &TensorBlock| {
        let mut draft = Draft::like(block, &mut |block| Ok(block.array().clone()))?;
        draft.gradients.retain(|(name, _)| remove.as_ref().is_some_and(|names| !names.0.contains(&&**name)));
        Ok(draft.done())
    };
    blocks.iter().map(strip).collect()
}

fn is_dense(block: &TensorBlock) -> Result<bool> {
    Ok(block.values().is_contiguous())
}

fn all_dense(blocks: &[TensorBlock]) -> Result<bool> {
    let mut all = Vec::new();
    blocks.iter().for_each(|block| block.walk(&mut |block| all.push(block)));
    all.into_iter().try_fold(true, |dense, block| Ok(dense && is_dense(block)?))
}

fn contiguous(blocks: &[TensorBlock]) -> Result<Vec<TensorBlock>> {
    mapped(blocks, |block| {
        if is_dense(block)? {
            return Ok(block.array().clone());
        }
        let copy = Assembly::copy(Cow::Borrowed(block.values()), block.shape())?;
        Ok(Values::new(Assembly::run(&[&copy])?.remove(0), block.origin()))
    })
}

operations! {
    section: "Autograd and memory";

    /// A map that shares the memory of `tensor`, outside its autograd graph.
    pub fn detach(tensor: TensorMap) -> Result<TensorMap> {
        tensor.with_blocks(|blocks| detached(blocks, false))
    }

    /// Like `detach`, for a block.
    pub fn detach_block(block: TensorBlock) -> Result<TensorBlock> {
        block.changed(|blocks| detached(blocks, false))
    }

    /// Like `detach`, but the values and gradients become leaves with this `requires_grad`.
    pub fn requires_grad(tensor: TensorMap, requires_grad: bool = True) -> Result<TensorMap> {
        tensor.with_blocks(|blocks| detached(blocks, requires_grad))
    }

    /// Like `requires_grad`, for a block.
    pub fn requires_grad_block(block: TensorBlock, requires_grad: bool = True) -> Result<TensorBlock> {
        block.changed(|blocks| detached(blocks, requires_grad))
    }

    /// A map that shares the arrays of `tensor`, without the gradients named in `remove`, or
    /// without any.
    pub fn remove_gradients(tensor: TensorMap, remove: Option<Parameters<'_>> = None) -> Result<TensorMap> {
        tensor.with_blocks(|blocks| without(blocks, remove))
    }

    /// Like `remove_gradients`, for a block.
    pub fn remove_gradients_block(block: TensorBlock, remove: Option<Parameters<'_>> = None) -> Result<TensorBlock> {
        block.changed(|blocks| without(blocks, remove))
    }

    /// Whether all values and gradients are contiguous in memory.
    pub fn is_contiguous(tensor: TensorMap) -> Result<bool> {
        all_dense(tensor.blocks())
    }

    /// Like `is_contiguous`, for a block.
    pub fn is_contiguous_block(block: TensorBlock) -> Result<bool> {
        all_dense(&[block])
    }

    /// A map whose arrays are contiguous. Those that already were are shared.
    pub fn make_contiguous(tensor: TensorMap) -> Result<TensorMap> {
        tensor.with_blocks(contiguous)
    }

    /// Like `make_contiguous`, for a block.
    pub fn make_contiguous_block(block: TensorBlock) -> Result<TensorBlock> {
        block.changed(contiguous)
    }
}
