//! Checking that the inputs of an operation fit together, and saying where they first do not.

use std::fmt::Display;

use super::{Part, Parts};
use crate::error::{Context, Result, fail, require};
use crate::labels::{ABSENT, describe_entry};
use crate::model::{Labels, TensorBlock, TensorMap};
use crate::script::choice;

choice! {
    /// What to do when the inputs do not have the same keys.
    DifferentKeys {
        /// Refuse them.
        Error = "error",
        /// Keep the keys that all have.
        Intersection = "intersection",
        /// Keep the keys that any has.
        Union = "union",
    }
}

pub fn same_names(what: impl Display, left: &Labels, right: &Labels) -> Result<()> {
    let (left, right) = (left.names(), right.names());
    require!(left == right, NotEqual, "the {what} differ in their names: {left} and {right}");
    Ok(())
}

pub fn same_labels(what: impl Display + Copy, left: &Labels, right: &Labels) -> Result<()> {
    if left.may_equal(right)? {
        return Ok(());
    }
    same_names(what, left, right)?;
    if let (Some(ours), Some(theirs)) = (left.known()?, right.known()?) {
        let mut pairs = ours.rows().iter().zip(theirs.rows().iter()).enumerate();
        if let Some((index, rows)) = pairs.find(|(_, (ours, theirs))| ours != theirs) {
            let [ours, theirs] = [rows.0, rows.1].map(|row| describe_entry(left.names(), row));
            fail!(NotEqual, "the {what} differ at entry {index}: {ours} and {theirs}");
        }
    }
    fail!(NotEqual, "the {what} differ in length: {} and {} entries", left.len(), right.len())
}

pub fn same_components(left: &TensorBlock, right: &TensorBlock) -> Result<()> {
    let (left, right) = (left.components(), right.components());
    let (ours, theirs) = (left.len(), right.len());
    require!(ours == theirs, NotEqual, "the components differ in number: {ours} and {theirs}");
    left.iter().zip(right).try_for_each(|(left, right)| same_labels("components", left, right))
}

/// Compares the labels of two blocks, without their gradients.
pub fn same_axes(left: &TensorBlock, right: &TensorBlock, parts: &Parts) -> Result<()> {
    if parts.has(Part::Samples) {
        same_labels("samples", left.samples(), right.samples())?;
    }
    if parts.has(Part::Components) {
        same_components(left, right)?;
    }
    if parts.has(Part::Properties) {
        same_labels("properties", left.properties(), right.properties())?;
    }
    Ok(())
}

/// Calls `check` on two blocks, and on each pair of their gradients, which must be the same set.
pub fn pairwise(
    left: &TensorBlock,
    right: &TensorBlock,
    check: &impl Fn(&TensorBlock, &TensorBlock) -> Result<()>,
) -> Result<()> {
    check(left, right)?;
    let mismatch = || {
        fail!(
            NotEqual,
            "the gradients differ: {:?} and {:?}",
            left.parameters(),
            right.parameters()
        )
    };
    if left.gradients().len() != right.gradients().len() {
        return mismatch();
    }
    left.gradients().iter().try_for_each(|(name, ours)| match right.find_gradient(name) {
        Some(theirs) => {
            pairwise(ours, theirs, check).with_context(|| format!("in the gradient {name:?}"))
        }
        None => mismatch(),
    })
}

/// Checks that arrays of both blocks can meet in one computation.
pub fn same_place(left: &TensorBlock, right: &TensorBlock) -> Result<()> {
    let (ours, theirs) = (left.device(), right.device());
    require!(ours == theirs, Value, "expected values on one device, got {ours} and {theirs}");
    right.check_origin(left)
}

pub fn same_dtype(left: &TensorBlock, right: &TensorBlock) -> Result<()> {
    let (ours, theirs) = (left.dtype()?, right.dtype()?);
    require!(ours == theirs, Value, "expected values of one dtype, got {ours} and {theirs}");
    Ok(())
}

/// The one refusal of gradients of gradients, for operations that are not linear.
pub fn refuse_nested(block: &TensorBlock) -> Result<()> {
    match block.gradients().iter().find(|(_, gradient)| !gradient.gradients().is_empty()) {
        None => Ok(()),
        Some((name, _)) => fail!(
            Value,
            "gradients of gradients work only in linear and structural operations, but the \
             gradient {name:?} has some"
        ),
    }
}

/// For each of `keys`, the block of `map` that has it.
pub fn blocks_under<'a>(keys: &Labels, map: &'a TensorMap) -> Result<Vec<Option<&'a TensorBlock>>> {
    same_names("keys", keys, map.keys())?;
    if keys.may_equal(map.keys())? {
        return Ok(map.blocks().iter().map(Some).collect());
    }
    keys.table()?.check_distinct()?;
    let found = map.keys().table()?.find(keys.table()?.rows())?;
    Ok(found.into_iter().map(|at| (at != ABSENT).then(|| &map.blocks()[at as usize])).collect())
}

/// The blocks of `right` in the order of the keys of `left`, which must be the same set.
pub fn paired<'a>(left: &TensorMap, right: &'a TensorMap) -> Result<Vec<&'a TensorBlock>> {
    let blocks = blocks_under(left.keys(), right)?;
    if let Some(index) = blocks.iter().position(Option::is_none) {
        let key = left.keys().entry(index as i64)?.print()?;
        fail!(NotEqual, "the keys differ: only one of the maps has {key}");
    }
    if right.blocks().len() > blocks.len() {
        paired(right, left)?;
    }
    Ok(blocks.into_iter().flatten().collect())
}

/// The keys of the result of an operation on `maps`.
pub fn joint_keys(maps: &[&TensorMap], rule: DifferentKeys) -> Result<Labels> {
    let mut keys = maps[0].keys().clone();
    for map in &maps[1..] {
        same_names("keys", &keys, map.keys())?;
        keys = match rule {
            DifferentKeys::Error => paired(maps[0], map).map(|_| keys)?,
            DifferentKeys::Union => keys.with_table(keys.table()?.union(map.keys().table()?)?.0),
            DifferentKeys::Intersection => {
                keys.with_table(keys.table()?.intersection(map.keys().table()?, false)?.0)
            }
        };
    }
    Ok(keys)
}

/// Calls `work` with the position of each key, and names the block in any error.
pub fn for_each_key<T>(keys: &Labels, mut work: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
    let mut results = Vec::with_capacity(keys.len());
    for index in 0..keys.len() {
        let key = || keys.entry(index as i64).and_then(|key| key.print()).unwrap_or_default();
        results.push(work(index).with_context(|| format!("in block {index} {}", key()))?);
    }
    Ok(results)
}

impl TensorMap {
    /// The map with the same keys and `info`, whose blocks `change` makes of these.
    pub(super) fn with_blocks(
        &self,
        change: impl FnOnce(&[TensorBlock]) -> Result<Vec<TensorBlock>>,
    ) -> Result<TensorMap> {
        if self.blocks().is_empty() {
            return Ok(self.clone());
        }
        self.check()?;
        Ok(self.derive(self.keys().clone(), change(self.blocks())?))
    }
}

impl TensorBlock {
    /// The block that `change` makes of this one, as it would of the blocks of a map.
    pub(super) fn changed(
        &self,
        change: impl FnOnce(&[TensorBlock]) -> Result<Vec<TensorBlock>>,
    ) -> Result<TensorBlock> {
        self.check(self.dtype()?)?;
        Ok(change(std::slice::from_ref(self))?.remove(0))
    }
}
