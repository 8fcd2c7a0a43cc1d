//! How the leaves of the results of a call follow from those of its arguments.
//!
//! Tensors of integers are numbered: first the labels of the arguments, then those that the plan
//! gives. Nothing here may depend on the entries of labels, except the content of those tensors.
//!
//! | Expression | Array |
//! |---|---|
//! | `["array", i]` | That of the arguments |
//! | `["take", x, axis, index]` | The entries of `x` at `index` |
//! | `["spread", x, axis, index]` | `x` at `index` of an axis as long as the result's; the fill elsewhere |
//! | `["stack", axis, x...]` | One after another; the fill if there is none |
//! | `["sum", x, axis, groups, divisors]` | The sum of each group, over its divisor if there are any |
//! | `null` | Whatever the ATen calls on the skeleton computed |

use hashbrown::HashMap;
use serde_json::{Value as Json, json};

use super::structure::{Leaves, own_components, walk};
use crate::device::copy::Region;
use crate::device::{Device, Tensor};
use crate::error::{Result, require};
use crate::host::memory;
use crate::model::{Labels, TensorBlock};
use crate::ops::Axis;
use crate::ops::record::{Recipe, Record, Rule};
use crate::plan::Positions;
use crate::script::Object;

type Numbers = HashMap<usize, usize, foldhash::fast::RandomState>;

/// A sum of products of the lengths of earlier tensors; `None` if it depends on their entries.
type Length = Option<Vec<Vec<usize>>>;

/// What a call gives, in terms of its arguments.
#[derive(Default)]
pub struct Wiring {
    /// The block or gradient of each array of the results.
    pub arrays: Vec<TensorBlock>,
    /// What the plan gives, for real labels.
    pub tensors: Vec<Tensor>,
    /// The length of each of those, and its width if it is labels.
    planned: Vec<(Length, Option<usize>)>,
    /// For each array, its expression and the tensor of each axis.
    expressions: Vec<Json>,
    /// For each object, its structure and the tensors of its labels.
    objects: Vec<Json>,
}

/// What happens along one axis of an array.
#[derive(Clone)]
struct Along {
    rule: Rule,
    labels: usize,
    indices: Vec<usize>,
}

struct Wirer<'a> {
    inputs: &'a Leaves,
    record: &'a Record,
    is_real: bool,
    /// The number of each of the inputs' labels by identity, and of their arrays by address.
    labels: Numbers,
    sources: Numbers,
    wiring: Wiring,
}

fn side(region: &Region, axis: Axis) -> &Positions {
    if axis == Axis::Samples { &region.rows } else { &region.columns }
}

impl Wirer<'_> {
    fn add(
        &mut self,
        len: Length,
        width: Option<usize>,
        make: impl FnOnce() -> Result<Tensor>,
    ) -> Result<usize> {
        if self.is_real {
            self.wiring.tensors.push(make()?);
        }
        self.wiring.planned.push((len, width));
        Ok(self.inputs.labels.len() + self.wiring.planned.len() - 1)
    }

    fn add_labels(&mut self, labels: &Labels, len: Length) -> Result<usize> {
        // Compiled code may write over its own buffers, so this must be a true copy.
        let shape = [labels.len(), labels.names().len()];
        self.add(len, Some(shape[1]), || Tensor::from_i32(labels.table()?.rows().data(), &shape))
    }

    /// An index that is as long as the tensors `like` together.
    fn add_index(
        &mut self,
        like: &[usize],
        len: usize,
        at: impl Fn(usize) -> usize + Sync,
    ) -> Result<usize> {
        let make = || Tensor::from_positions(len, |index| at(index) as u32, Device::CPU);
        self.add(Some(like.iter().map(|&tensor| vec![tensor]).collect()), None, make)
    }

    fn input(&self, labels: &Labels) -> Option<usize> {
        self.labels.get(&labels.identity()).copied()
    }

    fn source(&self, address: *const Tensor) -> usize {
        self.sources[&address.addr()]
    }

    /// The labels along `axis` of the array at `address`.
    fn source_labels(&self, address: *const Tensor, axis: Axis) -> usize {
        self.labels[&axis.of(&self.inputs.arrays[self.source(address)]).identity()]
    }

    /// Components that were moved to the properties multiply their number.
    fn product(&mut self, block: &TensorBlock) -> Result<usize> {
        let is_kept =
            |old: &Labels| block.axes().iter().any(|new| new.identity() == old.identity());
        let old = self.inputs.arrays[self.wiring.arrays.len()].axes().iter();
        let factors = old.filter(|old| !is_kept(old)).filter_map(|old| self.input(old)).collect();
        self.add_labels(block.properties(), Some(vec![factors]))
    }

    fn along(&mut self, block: &TensorBlock, axis: Axis) -> Result<Along> {
        let (new, record) = (axis.of(block), self.record);
        let same = |labels| Ok(Along { rule: Rule::Same, labels, indices: Vec::new() });
        let Some(mut rule) = record.rule(new) else {
            return same(self.input(new).map_or_else(|| self.product(block), Ok)?);
        };
        let pieces = match &record.recipes[self.wiring.arrays.len()] {
            Recipe::Pieces(pieces) => pieces,
            Recipe::Sums(source, grouping) => {
                let (labels, groups) = (self.add_labels(new, None)?, &grouping.segments.groups);
                let old = self.source_labels(*source, axis);
                let mut indices = vec![self.add_index(&[old], groups.len(), |at| groups.get(at))?];
                if let Some(all) = &grouping.divisors {
                    indices.push(self.add_index(&[labels], all.len(), |at| all[at] as usize)?);
                }
                return Ok(Along { rule, labels, indices });
            }
        };
        let old: Vec<usize> =
            pieces.iter().map(|piece| self.source_labels(piece.0, axis)).collect();
        let len = match (rule, old.first()) {
            (Rule::Same, Some(&first)) => return same(first),
            (Rule::Same, None) => {
                rule = Rule::United;
                None
            }
            (Rule::Stacked | Rule::Shuffled, _) => Some(old.iter().map(|&one| vec![one]).collect()),
            (Rule::Repeated(count), Some(&first)) => Some(vec![vec![first]; count]),
            _ => None,
        };
        let labels = self.add_labels(new, len)?;
        let places = || pieces.iter().map(|piece| side(&piece.2, axis));
        let in_turn = || places().flat_map(Positions::iter);
        let mut indices = Vec::new();
        match rule {
            Rule::Stacked => require!(in_turn().eq(0..new.len()), Value, "some {axis} repeat"),
            Rule::Shuffled => {
                require!(in_turn().count() == new.len(), Value, "some {axis} repeat");
                let mut order: Vec<u32> = memory::zeroed(new.len())?;
                in_turn().zip(0..).for_each(|(to, from)| order[to] = from);
                indices.push(self.add_index(&[labels], order.len(), |at| order[at] as usize)?);
            }
            Rule::Repeated(_) if !old.is_empty() => {
                let all: Vec<usize> = in_turn().collect();
                indices.push(self.add_index(&old, all.len(), |at| all[at])?);
            }
            Rule::Taken => {
                let from = side(&pieces[0].1, axis);
                indices.push(self.add_index(&[labels], from.len(), |at| from.get(at))?);
            }
            _ => {
                for (to, &old) in places().zip(&old) {
                    indices.push(self.add_index(&[old], to.len(), |at| to.get(at))?);
                }
            }
        }
        Ok(Along { rule, labels, indices })
    }

    fn expression(&self, axes: [(i8, &Along); 2]) -> Json {
        let Some(changed) = axes.iter().find(|(_, along)| along.rule != Rule::Same) else {
            return Json::Null;
        };
        let pieces = match &self.record.recipes[self.wiring.arrays.len()] {
            Recipe::Pieces(pieces) => pieces,
            Recipe::Sums(source, _) => {
                let (axis, indices) = (changed.0, &changed.1.indices);
                return json!([
                    "sum",
                    ["array", self.source(*source)],
                    axis,
                    indices[0],
                    indices.get(1)
                ]);
            }
        };
        // A merge stacks one axis, and may unite the other.
        let piece = |(number, piece): (usize, &(*const Tensor, Region, Region))| {
            let array = json!(["array", self.source(piece.0)]);
            axes.iter().fold(array, |x, (axis, along)| match along.rule {
                Rule::United => json!(["spread", x, axis, along.indices[number]]),
                Rule::Taken => json!(["take", x, axis, along.indices[0]]),
                _ => x,
            })
        };
        let mut pieces = pieces.iter().enumerate().map(piece);
        let stacks = |rule| matches!(rule, Rule::Stacked | Rule::Shuffled | Rule::Repeated(_));
        let Some((axis, along)) = axes.iter().find(|(_, along)| stacks(along.rule)) else {
            return pieces.next().unwrap_or_default();
        };
        let stack: Json = [json!("stack"), json!(axis)].into_iter().chain(pieces).collect();
        match (along.rule, along.indices.first()) {
            (Rule::Shuffled, Some(index)) => json!(["take", stack, axis, index]),
            (_, Some(index)) => json!(["spread", stack, axis, index]),
            (_, None) => stack,
        }
    }

    /// Wires the arrays of `blocks`, and adds the tensors of their labels to `leaves`.
    fn blocks(&mut self, blocks: &[TensorBlock], leaves: &mut Vec<usize>) -> Result<()> {
        let mut columns = None;
        let mut visit = |block: &TensorBlock, parent: Option<&TensorBlock>| {
            let rows = self.along(block, Axis::Samples)?;
            leaves.push(rows.labels);
            leaves
                .extend(own_components(block, parent).iter().map(|it| self.labels[&it.identity()]));
            // Gradients have the properties of their block, and so its indices too.
            if parent.is_none() {
                leaves.push(columns.insert(self.along(block, Axis::Properties)?).labels);
            }
            if let (Some(columns), false) = (&columns, self.is_real) {
                let components = block.components().iter().map(|it| self.labels[&it.identity()]);
                let axes: Json =
                    [rows.labels].into_iter().chain(components).chain([columns.labels]).collect();
                let expression = self.expression([(0, &rows), (-1, columns)]);
                self.wiring.expressions.push(json!([expression, axes]));
            }
            self.wiring.arrays.push(block.clone());
            Ok(())
        };
        blocks.iter().try_for_each(|block| walk(block, None, &blocks[0], &mut visit))
    }

    fn object(&mut self, object: &Object) -> Result<()> {
        let mut leaves = Vec::new();
        let mut is_leaf = false;
        match object {
            Object::Labels(labels) => {
                // What is made of traced labels alone has as many entries as the first of them.
                let is_new = self.inputs.arrays.is_empty() && !self.inputs.labels.is_empty();
                match self.input(labels) {
                    None if is_new => leaves.push(self.add_labels(labels, Some(vec![vec![0]]))?),
                    known => leaves.extend(known),
                }
                is_leaf = !leaves.is_empty();
            }
            Object::Block(this) => {
                self.blocks(std::slice::from_ref(&this.block.get()), &mut leaves)?
            }
            Object::Map(this) => {
                leaves.extend(self.input(this.get().keys()));
                is_leaf = !leaves.is_empty();
                self.blocks(this.get().blocks(), &mut leaves)?;
            }
            _ => {}
        }
        if !self.is_real {
            let structure = Leaves::default().add(object, |_| is_leaf)?;
            self.wiring.objects.push(json!([structure.to_string(), leaves]));
        }
        Ok(())
    }
}

impl Wiring {
    /// The wiring of `outputs`, which a call made of `inputs` while `record` was taken.
    pub fn new(
        inputs: &Leaves,
        record: &Record,
        outputs: &[&Object],
        is_real: bool,
    ) -> Result<Wiring> {
        let labels = inputs.labels.iter().map(Labels::identity).zip(0..).collect();
        let address = |block: &TensorBlock| std::ptr::from_ref(block.values()).addr();
        let sources = inputs.arrays.iter().map(address).zip(0..).collect();
        let mut wirer =
            Wirer { inputs, record, is_real, labels, sources, wiring: Wiring::default() };
        outputs.iter().try_for_each(|object| wirer.object(object))?;
        Ok(wirer.wiring)
    }

    pub fn to_json(&self) -> Json {
        json!({"planned": self.planned, "arrays": self.expressions, "objects": self.objects})
    }
}
