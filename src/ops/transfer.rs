//! The same labels with other arrays: copies, and other dtypes and devices.

use std::borrow::Cow;

use hashbrown::HashMap;

use super::assembly::Assembly;
use super::precision;
use crate::device::{DType, Device};
use crate::error::{Result, require};
use crate::model::{Draft, Labels, Origin, TensorBlock, TensorMap, Values};

/// What `to` changes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    /// The new dtype, if any.
    pub dtype: Option<DType>,
    /// The new device, if any.
    pub device: Option<Device>,
    /// The new origin, if any.
    pub origin: Option<Origin>,
    /// Whether a transfer may still be running when the call returns.
    pub non_blocking: bool,
}

pub(super) fn copies(blocks: &[TensorBlock]) -> Result<Vec<TensorBlock>> {
    let mut copy = |block| {
        TensorBlock::check_values(block)?;
        Assembly::copy(Cow::Borrowed(block.values()), block.shape())
    };
    let drafts = blocks.iter().map(|block| Draft::like(block, &mut copy));
    Draft::finish_all(drafts.collect::<Result<_>>()?, Assembly::run)
}

type Relabel<'a> = &'a dyn Fn(&Labels) -> Result<Labels>;

/// `blocks` with the array that `values` gives for each, and the labels that `change` does.
fn relabelled(
    blocks: &[TensorBlock],
    change: Option<Relabel<'_>>,
    mut values: impl FnMut(&TensorBlock) -> Result<Values>,
) -> Result<Vec<TensorBlock>> {
    // Labels that blocks share stay shared, so that they are uploaded once.
    let mut moved = HashMap::<usize, Labels, foldhash::fast::RandomState>::default();
    let replace = |block: &TensorBlock| {
        let mut draft = Draft::like(block, &mut values)?;
        if let Some(change) = change {
            let mut relabel = |labels: &Labels| match moved.get(&labels.identity()) {
                Some(labels) => Ok(Labels::clone(labels)),
                None => Ok(moved.entry(labels.identity()).or_insert(change(labels)?).clone()),
            };
            draft.visit(&mut |draft| {
                draft.axes = draft.axes.iter().map(&mut relabel).collect::<Result<_>>()?;
                Ok(())
            })?;
        }
        Ok(draft.done())
    };
    blocks.iter().map(replace).collect()
}

/// `blocks` with the array that `values` gives for each, and with their labels moved.
fn replaced(
    blocks: &[TensorBlock],
    (device, origin): (Device, Option<Origin>),
    values: impl FnMut(&TensorBlock) -> Result<Values>,
) -> Result<Vec<TensorBlock>> {
    let moves = origin.is_some() || blocks.first().is_some_and(|block| block.device() != device);
    relabelled(blocks, moves.then_some(&|labels| labels.to(device, origin)), values)
}

fn pinned(blocks: &[TensorBlock]) -> Result<Vec<TensorBlock>> {
    relabelled(blocks, Some(&Labels::pin_memory), |block| {
        block.check_values().and(block.device().check_pinnable())?;
        block.array().pin_memory()
    })
}

fn converted(blocks: &[TensorBlock], target: Target, device: Device) -> Result<Vec<TensorBlock>> {
    let direct = target
        .dtype
        .filter(|_| device == Device::CPU)
        .map(|dtype| precision::converted(blocks, dtype));
    let mut direct = direct.transpose()?.flatten().into_iter().flatten();
    replaced(blocks, (device, target.origin), |block| {
        let dtype = target.dtype.unwrap_or(block.check_values()?);
        let origin = target.origin.unwrap_or(block.origin());
        if let Some(array) = direct.next() {
            return Ok(Values::new(array, origin));
        }
        block.array().convert(dtype, device, origin, target.non_blocking)
    })
}

/// `blocks` with `arrays`, given in the order of [`TensorBlock::walk`], on the device of those.
fn refilled(blocks: &[TensorBlock], arrays: Vec<Values>) -> Result<Vec<TensorBlock>> {
    let (mut expected, found) = (0, arrays.len());
    blocks.iter().for_each(|block| block.walk(&mut |_| expected += 1));
    require!(found == expected, Value, "expected {expected} arrays, got {found}");
    let Some(first) = arrays.first().map(|first| first.read().layout()).transpose()? else {
        return Ok(Vec::new());
    };
    let mut arrays = arrays.into_iter();
    let blocks = replaced(blocks, (first.device, None), |block| {
        arrays.next().expect("they were counted").with_origin(block.origin())
    })?;
    blocks.iter().try_for_each(|block| block.check(first.dtype))?;
    Ok(blocks)
}

impl TensorBlock {
    /// A block with copies of the values and gradients, which keep their autograd history.
    pub fn copy(&self) -> Result<TensorBlock> {
        Ok(copies(std::slice::from_ref(self))?.remove(0))
    }

    /// The block with another dtype or on another device. Arrays that do not change are shared.
    pub fn to(&self, target: Target) -> Result<TensorBlock> {
        let device = target.device.map_or(Ok(self.device()), Device::resolved)?;
        Ok(converted(std::slice::from_ref(self), target, device)?.remove(0))
    }

    /// The block in pinned host memory, from which `to` can copy without blocking.
    pub fn pin_memory(&self) -> Result<TensorBlock> {
        Ok(pinned(std::slice::from_ref(self))?.remove(0))
    }

    /// The same labels with other `arrays`, in the order of [`TensorBlock::walk`].
    pub fn with_arrays(&self, arrays: Vec<Values>) -> Result<TensorBlock> {
        Ok(refilled(std::slice::from_ref(self), arrays)?.remove(0))
    }
}

impl TensorMap {
    /// A map with copies of all arrays, which keep their autograd history.
    pub fn copy(&self) -> Result<TensorMap> {
        Ok(self.derive(self.keys().clone(), copies(self.blocks())?))
    }

    /// The map with another dtype or on another device. Arrays that do not change are shared.
    pub fn to(&self, target: Target) -> Result<TensorMap> {
        let device = target.device.map_or(Ok(self.device()), Device::resolved)?;
        Ok(self.derive(
            self.keys().to(device, target.origin)?,
            converted(self.blocks(), target, device)?,
        ))
    }

    /// The map in pinned host memory, from which `to` can copy without blocking.
    pub fn pin_memory(&self) -> Result<TensorMap> {
        Ok(self.derive(self.keys().pin_memory()?, pinned(self.blocks())?))
    }

    /// The same labels with other `arrays`: those of each block in turn.
    pub fn with_arrays(&self, arrays: Vec<Values>) -> Result<TensorMap> {
        let blocks = refilled(self.blocks(), arrays)?;
        let device = blocks.first().map_or(self.device(), TensorBlock::device);
        Ok(self.derive(self.keys().to(device, None)?, blocks))
    }
}
