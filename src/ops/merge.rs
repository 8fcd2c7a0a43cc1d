//! Merging several blocks into one, with their gradients.

use std::borrow::Cow;
use std::rc::Rc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::assembly::Assembly;
use crate::device::copy::{Piece, Region};
use crate::device::{DType, Device, Fill};
use crate::error::{Context, Result, require};
use crate::labels::{Order, Table};
use crate::model::{Draft, Labels, TensorBlock};
use crate::plan::{self, Interner, Merged, Positions, Side};

/// A merged axis. Plans with the same number are equal.
pub struct Plan {
    number: u32,
    pub labels: Labels,
    pub places: Vec<Positions>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Rule {
    Union(Order),
    Stacked(Side, Order),
    Renumbered { parents: u32, order: Order },
}

type Key = (Rule, SmallVec<[u32; 8]>);

/// Merges blocks within one call. Real maps repeat their labels, so it plans once for each
/// distinct combination of them.
pub struct Merger {
    dtype: DType,
    device: Device,
    fill: Fill,
    /// The order of merged gradient samples.
    gradient_order: Order,
    tables: Interner,
    plans: HashMap<Key, Rc<Plan>, foldhash::fast::RandomState>,
}

/// The entries of one axis of each block.
pub fn tables<'a>(
    blocks: &[&'a TensorBlock],
    axis: impl Fn(&'a TensorBlock) -> &'a Labels,
) -> Result<Vec<&'a Table>> {
    blocks.iter().map(|block| axis(block).table()).collect()
}

impl Merger {
    pub fn new(dtype: DType, device: Device, fill: Fill, gradient_order: Order) -> Merger {
        let (tables, plans) = Default::default();
        Merger { dtype, device, fill, gradient_order, tables, plans }
    }

    fn plan<'a>(
        &mut self,
        rule: Rule,
        inputs: impl Iterator<Item = &'a Table>,
        make: impl FnOnce() -> Result<Merged>,
    ) -> Result<Rc<Plan>> {
        let key = (rule, inputs.map(|table| self.tables.id(table)).collect());
        if let Some(plan) = self.plans.get(&key) {
            return Ok(Rc::clone(plan));
        }
        let (Merged { table, places }, number) = (make()?, self.plans.len() as u32);
        let plan = Rc::new(Plan { number, labels: Labels::on(table, self.device), places });
        self.plans.insert(key, Rc::clone(&plan));
        Ok(plan)
    }

    /// See [`plan::union`].
    pub fn union(&mut self, tables: &[&Table], order: Order) -> Result<Rc<Plan>> {
        self.plan(Rule::Union(order), tables.iter().copied(), || plan::union(tables, order))
    }

    /// See [`plan::stacked`].
    pub fn stacked(
        &mut self,
        tables: &[&Table],
        tags: &Table,
        side: Side,
        order: Order,
    ) -> Result<Rc<Plan>> {
        let inputs = tables.iter().copied().chain([tags]);
        self.plan(Rule::Stacked(side, order), inputs, || plan::stacked(tables, tags, side, order))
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
            for (ours, theirs) in first.components().iter().zip(block.components()) {
                require!(
                    ours.equals(theirs)?,
                    Value,
                    "the blocks to merge must have the same components, but their {} differ:\n{}\nand\n{}",
                    ours.names(),
                    ours.print(Some(8), 0)?,
                    theirs.print(Some(8), 0)?
                );
            }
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
                let rule = Rule::Renumbered { parents: samples.number, order };
                let make = || plan::renumbered(&tables, &samples.places, order);
                let samples = self.plan(rule, tables.iter().copied(), make)?;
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
            Assembly { shape, dtype: self.dtype, device: self.device, pieces, fill: self.fill };
        Ok(Draft { values, axes, gradients })
    }
}
