//! Selecting samples or properties.

use super::Axis;
use super::assembly::Assembly;
use super::gather::Gatherer;
use super::planner::{Planner, Step};
use crate::error::{Context, Result};
use crate::labels::Table;
use crate::model::{Draft, Labels, TensorBlock, TensorMap};
use crate::plan::{self, Merged};
use crate::script::{FromValue, Integers, Object, Value, View, is_vector, operations, readable, typed, where_set};

/// Which entries of an axis to keep.
#[derive(Clone)]
pub enum Entries {
    /// Those that match an entry of these labels, as in `Labels.select`.
    Matching(Labels),
    /// Those at these positions, which may count from the end.
    At(Vec<i64>),
    /// Those where this is not zero.
    Where(Vec<i64>),
}

readable!(Entries, "Labels or positions", |value| {
    View::Object(Object::Labels(labels)) => Entries::Matching(labels.clone()),
    _ if is_vector(value) => match value.get()? {
        Integers { values, is_mask: true } => Entries::Where(values.into_vec()),
        Integers { values, .. } => Entries::At(values.into_vec()),
    },
});

typed! { Entries => "Any", "Labels | list[int] | torch.Tensor"; }

impl Entries {
    fn plan(&self, table: &Table, axis: Axis) -> Result<Merged> {
        let mut rows = match self {
            Entries::Matching(labels) => {
                // With the same names, an entry that repeats would be selected twice.
                if labels.names() == table.names() {
                    labels.table()?.check_distinct()?;
                }
                table.select(labels.table()?)?
            }
            Entries::At(positions) => table.take(positions.iter().copied())?.1,
            Entries::Where(mask) => table.take(where_set(mask, table.len())?.into_iter())?.1,
        };
        if axis == Axis::Properties {
            rows.sort_unstable();
        }
        plan::taken(table, rows)
    }
}

/// Every one of `blocks` for the first selection, then for the second, and so on.
fn sliced(blocks: &[TensorBlock], axis: Axis, selections: &[Entries]) -> Result<Vec<TensorBlock>> {
    let mut gatherer = Gatherer { planner: Planner::new(&blocks[0]), gradient_samples: None, components: None };
    let mut drafts = Vec::with_capacity(blocks.len() * selections.len());
    for (index, selection) in selections.iter().enumerate() {
        for block in blocks {
            let table = axis.of(block).table()?;
            let plan = gatherer.planner.plan(Step::Selected(index), &[table], || selection.plan(table, axis));
            let plan = plan.with_context(|| format!("cannot select from the {axis}"))?;
            drafts.push(match axis {
                Axis::Samples => gatherer.gather(block, Some(&plan), None)?,
                Axis::Properties => gatherer.gather(block, None, Some(&plan))?,
            });
        }
    }
    Draft::finish_all(drafts, Assembly::run)
}

operations! {
    section: "Selecting samples and properties";

    /// Keeps the `"samples"` or `"properties"` of each block that match `selection`.
    ///
    /// The selection is labels with some of the dimensions, or positions. Samples come in the
    /// order of `Labels.select`, or of the positions; properties keep their own order. A block
    /// with no match stays in the map, empty.
    pub fn slice(tensor: TensorMap, axis: Axis, selection: Entries) -> Result<TensorMap> {
        tensor.with_blocks(|blocks| sliced(blocks, axis, &[selection]))
    }

    /// Like `slice`, for a block.
    pub fn slice_block(block: TensorBlock, axis: Axis, selection: Entries) -> Result<TensorBlock> {
        block.changed(|blocks| sliced(blocks, axis, &[selection]))
    }

    /// One `slice` of the map for each selection. The selections may overlap.
    pub fn split(tensor: TensorMap, axis: Axis, selections: Vec<Entries>) -> Result<Vec<TensorMap>> {
        if tensor.blocks().is_empty() {
            return Ok(vec![tensor; selections.len()]);
        }
        tensor.check()?;
        let blocks = sliced(tensor.blocks(), axis, &selections)?;
        let part = |blocks: &[TensorBlock]| tensor.derive(tensor.keys().clone(), blocks.to_vec());
        Ok(blocks.chunks(tensor.blocks().len()).map(part).collect())
    }

    /// Like `split`, for a block.
    pub fn split_block(block: TensorBlock, axis: Axis, selections: Vec<Entries>) -> Result<Vec<TensorBlock>> {
        block.check(block.dtype()?)?;
        sliced(&[block], axis, &selections)
    }
}
