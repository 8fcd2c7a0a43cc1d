//! Sorting by labels.

use super::assembly::Assembly;
use super::gather::Gatherer;
use super::planner::Planner;
use super::{Part, Parts, staging};
use crate::error::Result;
use crate::model::{Draft, Labels, TensorBlock, TensorMap};
use crate::plan::{self, Direction};
use crate::script::operations;

fn direction(descending: bool) -> Direction {
    if descending { Direction::Descending } else { Direction::Ascending }
}

fn sorted(blocks: &[TensorBlock], parts: &Parts, direction: Direction) -> Result<Vec<TensorBlock>> {
    let along = |part| parts.has(part).then_some(direction);
    let (gradient_samples, components) = (along(Part::Samples), along(Part::Components));
    let mut gatherer = Gatherer { planner: Planner::new(&blocks[0]), gradient_samples, components };
    let draft = |gatherer: &mut Gatherer, block| {
        let mut plan = |part, labels: &Labels| along(part).map(|to| gatherer.sorted(labels, to)).transpose();
        let (rows, columns) = (plan(Part::Samples, TensorBlock::samples(block))?, plan(Part::Properties, block.properties())?);
        gatherer.gather(block, rows.as_deref(), columns.as_deref())
    };
    // Components are moved while the drafts are made, so their indices cannot wait for the others.
    let _staged = staging::stage(blocks[0].values(), |pool| {
        let Some(direction) = gatherer.components.take() else { return Ok(()) };
        let mut axes = Vec::new();
        blocks.iter().for_each(|block| block.walk(&mut |block| axes.extend(block.components())));
        for labels in axes {
            staging::add(pool, &gatherer.sorted(labels, direction)?.places[0]);
        }
        if pool.values().is_empty() {
            return Ok(());
        }
        blocks.iter().try_for_each(|block| staging::add_draft(pool, &draft(&mut gatherer, block)?, false))
    })?;
    gatherer.components = components;
    let drafts = blocks.iter().map(|block| draft(&mut gatherer, block));
    Draft::finish_all(drafts.collect::<Result<_>>()?, Assembly::run)
}

operations! {
    section: "Sorting";

    /// Sorts the labels of a map, and its data with them, column by column from the left.
    ///
    /// `axes` is `"all"`, or one or several of `"keys"`, `"samples"`, `"components"` and
    /// `"properties"`. Gradients are sorted along the same axes.
    pub fn sort(tensor: TensorMap, axes: Parts = "all", descending: bool = False) -> Result<TensorMap> {
        let mut tensor = tensor;
        if axes.has(Part::Keys) {
            let keys = plan::sorted(tensor.keys().table()?, direction(descending))?;
            let blocks = keys.places[0].iter().map(|index| tensor.blocks()[index].clone()).collect();
            tensor = tensor.derive(tensor.keys().with_table(keys.table), blocks);
        }
        if matches!(&axes, Parts::Some(parts) if parts.iter().all(|&part| part == Part::Keys)) {
            return Ok(tensor);
        }
        tensor.with_blocks(|blocks| sorted(blocks, &axes, direction(descending)))
    }

    /// Like `sort`, for a block.
    pub fn sort_block(block: TensorBlock, axes: Parts = "all", descending: bool = False) -> Result<TensorBlock> {
        axes.check_no_keys()?;
        block.changed(|blocks| sorted(blocks, &axes, direction(descending)))
    }
}
