//! Merging several blocks into one, with their gradients.

use std::borrow::Cow;
use std::rc::Rc;

use smallvec::SmallVec;

use super::assembly::Assembly;
use super::metadata;
use super::planner::{Plan, Planner, Step};
use crate::device::copy::{Piece, Region};
use crate::device::{DType, Fill};
use crate::error::{Context, Result};
use crate::labels::{Order, Table};
use crate::model::{Draft, Labels, TensorBlock};
use crate::plan::{self, Positions, Side};

/// Merges blocks within one call.
pub struct Merger {
    planner: Planner,
    dtype: DType,
    fill: Fill,
    /// The order of merged gradient samples.
    gradient_order: Order,
}

/// The entries of one axis of each block.
pub fn tables<'a>(
    blocks: &[&'a TensorBlock],
    axis: impl Fn(&'a TensorBlock) -> &'a Labels,
) -> Result<Vec<&'a Table>> {
    blocks.iter().map(|block| axis(block).table()).collect()
}

impl Merger {
    /// A merger of blocks like `first`.
    pub fn new(first: &TensorBlock, fill: Fill, gradient_order: Order) -> Result<Merger> {
        Ok(Merger { planner: Planner::new(first), dtype: first.dtype()?, fill, gradient_order })
    }

    /// See [`plan::union`].
    pub fn union(&mut self, tables: &[&Table], order: Order) -> Result<Rc<Plan>> {
        self.planner.plan(Step::Union(order), tables, || plan::union(tables, order))
    }

    /// See [`plan::concatenated`].
    pub fn concatenated(&mut self, tables: &[&Table]) -> Result<Rc<Plan>> {
        self.planner.plan(Step::Concatenated, tables, || plan::concatenated(tables))
    }

    /// See [`plan::stacked`].
    pub fn stacked(
        &mut self,
        tables: &[&Table],
        tags: &Table,
        side: Side,
        order: Order,
    ) -> Result<Rc<Plan>> {
        let inputs = [tables, &[tags]].concat();
        let make = || plan::stacked(tables, tags, side, order);
        self.planner.plan(Step::Stacked(side, order), &inputs, make)
    }

    /// The block with the merged `samples` and `properties`. Each of `blocks` goes to its
    /// `columns`; one that has none contributes only its rows.
    pub fn merge<'a>(
        &mut self,
        blocks: &[&'a TensorBlock],
        samples: &Plan,
        properties: &Labels,
        columns: &[Option<&Positions>],
    ) -> Result<Draft<Assembly<'a>>> {
        let first = blocks[0];
        let mut pieces = SmallVec::with_capacity(blocks.len());
        for ((block, rows), columns) in blocks.iter().zip(&samples.places).zip(columns) {
            metadata::same_components(first, block)?;
            if let Some(&columns) = columns.as_ref() {
                let to = Region { rows: rows.clone(), columns: columns.clone() };
                pieces.push(Piece::new(Cow::Borrowed(block.values()), None, to)?);
            }
        }

        let mut gradients = Vec::with_capacity(first.gradients().len());
        for (name, _) in first.gradients() {
            let mut merge = || {
                let blocks = blocks.iter().map(|block| block.gradient(name));
                let blocks = blocks.collect::<Result<Vec<_>>>()?;
                let (tables, order) = (tables(&blocks, TensorBlock::samples)?, self.gradient_order);
                let rule = Step::Renumbered { parents: samples.number, order };
                let make = || plan::renumbered(&tables, &samples.places, order);
                let samples = self.planner.plan(rule, &tables, make)?;
                self.merge(&blocks, &samples, properties, columns)
            };
            gradients.push((
                name.clone(),
                merge().with_context(|| format!("in the gradient {name:?}"))?,
            ));
        }

        let axes = [&samples.labels].into_iter().chain(first.components()).chain([properties]);
        let axes: SmallVec<[Labels; 4]> = axes.cloned().collect();
        let shape = axes.iter().map(Labels::len).collect();
        let values =
            Assembly { shape, dtype: self.dtype, device: first.device(), pieces, fill: self.fill };
        Ok(Draft { values, origin: first.origin(), axes, gradients })
    }
}
