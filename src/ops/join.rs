//! Joining maps or blocks along an axis.

use std::borrow::Cow;

use super::assembly::Assembly;
use super::merge::Merger;
use super::metadata::{self, DifferentKeys};
use super::Axis;
use crate::device::Fill;
use crate::error::{Context, Result, require};
use crate::labels::{Names, Order, Rows, Table};
use crate::model::{Draft, TensorBlock, TensorMap};
use crate::plan::Side;
use crate::script::operations;

struct Joiner {
    merger: Merger,
    axis: Axis,
    /// The dimension that says which input an entry comes from, and where it goes.
    tag: Option<(Names, Side)>,
    /// Whether the inputs name their properties differently, so that those are only numbered.
    renumber: bool,
}

impl Joiner {
    /// `examples` has a block of each input that has any.
    fn new(examples: &[&TensorBlock], axis: Axis, add_dimension: Option<&str>) -> Result<Joiner> {
        let first = examples[0];
        for block in examples {
            metadata::same_place(first, block)?;
            metadata::same_dtype(first, block)?;
        }
        let differs = |block: &&TensorBlock| block.properties().names() != first.properties().names();
        let renumber = axis == Axis::Properties && examples.iter().any(differs);
        require!(
            !renumber || add_dimension.is_none(),
            Value,
            "`add_dimension` needs inputs whose properties have the same names"
        );
        let tag = match add_dimension {
            Some(name) => Some((Names::new([name])?, Side::Last)),
            None => renumber.then_some((Names::new(["joined_index"])?, Side::First)),
        };
        Ok(Joiner { merger: Merger::new(first, Fill::ZERO, Order::FirstSeen)?, axis, tag, renumber })
    }

    fn check(&self, first: &TensorBlock, block: &TensorBlock) -> Result<()> {
        match self.axis {
            Axis::Samples => metadata::same_labels("properties", first.properties(), block.properties())?,
            Axis::Properties => metadata::same_labels("samples", first.samples(), block.samples())?,
        }
        metadata::pairwise(first, block, &|ours, theirs| match std::ptr::eq(ours, first) {
            true => Ok(()),
            false => metadata::same_names("samples", ours.samples(), theirs.samples()),
        })
    }

    /// The labels of `block` along the axis, with the names of those of `first`.
    fn table<'a>(&self, first: &TensorBlock, block: &'a TensorBlock) -> Result<Cow<'a, Table>> {
        let (wanted, labels) = (self.axis.of(first), self.axis.of(block));
        if self.renumber {
            return Ok(Cow::Owned(Table::range("property", labels.len())?));
        }
        if labels.names() == wanted.names() {
            return Ok(Cow::Borrowed(labels.table()?));
        }
        let order = labels.names().positions(wanted.names()).ok();
        let Some(order) = order.filter(|order| order.len() == labels.names().len()) else {
            return Err(metadata::same_names(self.axis, wanted, labels).expect_err("they differ"));
        };
        let order: Vec<i64> = order.into_iter().map(|column| column as i64).collect();
        Ok(Cow::Owned(labels.table()?.permute(&order)?))
    }

    /// Joins `blocks`, which come from the inputs at the positions `inputs`.
    fn join<'a>(&mut self, blocks: &[&'a TensorBlock], inputs: &[i32]) -> Result<Draft<Assembly<'a>>> {
        let first = blocks[0];
        let mut tables = Vec::with_capacity(blocks.len());
        for (block, input) in blocks.iter().zip(inputs) {
            let table = self.check(first, block).and_then(|()| self.table(first, block));
            tables.push(table.with_context(|| format!("in inputs {} and {input}", inputs[0]))?);
        }
        let tables: Vec<&Table> = tables.iter().map(Cow::as_ref).collect();
        let joined = match &self.tag {
            Some((name, side)) => {
                let tags = Table::from_rows(name.clone(), Rows::new(inputs, 1, inputs.len()))?;
                self.merger.stacked(&tables, &tags, *side, Order::FirstSeen)?
            }
            None => self.merger.concatenated(&tables).with_context(|| {
                format!("the inputs share {}, which `add_dimension` would tell apart", self.axis)
            })?,
        };
        if self.axis == Axis::Samples {
            let all = crate::plan::Positions::all(first.properties().len());
            return self.merger.merge(blocks, &joined, first.properties(), &vec![Some(&all); blocks.len()]);
        }
        let samples = self.merger.union(&vec![first.samples().table()?; blocks.len()], Order::FirstSeen)?;
        let columns: Vec<_> = joined.places.iter().map(Some).collect();
        self.merger.merge(blocks, &samples, &joined.labels, &columns)
    }
}

operations! {
    section: "Joining";

    /// Joins maps along the `"samples"` or the `"properties"`, block by block.
    ///
    /// The other labels must be the same. Entries along `axis` keep their order and must not
    /// repeat, unless `add_dimension` names a new last dimension, which holds the position of each
    /// input. Properties with different names become `joined_index` and `property`.
    ///
    /// With `different_keys="intersection"` or `"union"`, the maps need not have the same keys.
    /// A single map is returned as it is.
    pub fn join(
        tensors: Vec<TensorMap>,
        axis: Axis,
        different_keys: DifferentKeys = "error",
        add_dimension: Option<&str> = None,
    ) -> Result<TensorMap> {
        require!(!tensors.is_empty(), Value, "expected at least one map");
        if let [only] = &tensors[..] {
            return Ok(only.clone());
        }
        tensors.iter().try_for_each(|map| map.check().map(drop))?;
        let keys = metadata::joint_keys(&tensors.iter().collect::<Vec<_>>(), different_keys)?;
        if keys.is_empty() {
            return TensorMap::new(keys, Vec::new());
        }
        let examples: Vec<_> = tensors.iter().filter_map(|map| map.blocks().first()).collect();
        let mut joiner = Joiner::new(&examples, axis, add_dimension)?;
        let columns = tensors.iter().map(|map| metadata::blocks_under(&keys, map));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let drafts = metadata::for_each_key(&keys, |index| {
            let present = (0..).zip(&columns).filter_map(|(input, all)| Some((input, all[index]?)));
            let (inputs, blocks): (Vec<i32>, Vec<_>) = present.unzip();
            joiner.join(&blocks, &inputs)
        })?;
        TensorMap::new(keys, Draft::finish_all(drafts, Assembly::run)?)
    }

    /// Like `join`, for blocks.
    pub fn join_blocks(
        blocks: Vec<TensorBlock>,
        axis: Axis,
        add_dimension: Option<&str> = None,
    ) -> Result<TensorBlock> {
        require!(!blocks.is_empty(), Value, "expected at least one block");
        if let [only] = &blocks[..] {
            return Ok(only.clone());
        }
        blocks.iter().try_for_each(|block| block.check(block.dtype()?))?;
        let (inputs, blocks): (Vec<i32>, Vec<_>) = (0..).zip(&blocks).unzip();
        let draft = Joiner::new(&blocks, axis, add_dimension)?.join(&blocks, &inputs)?;
        Ok(Draft::finish_all(vec![draft], Assembly::run)?.remove(0))
    }
}
