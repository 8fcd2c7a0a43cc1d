//! Running an operation for its plans alone, so that a compiled graph can move the data.
//!
//! While a thread records, its executors keep what they were asked to do, and return stand-ins.

use std::cell::RefCell;

use hashbrown::HashMap;

use super::assembly::Assembly;
use super::planner::Step;
use super::sums::Grouping;
use crate::device::copy::Region;
use crate::device::{Aten, DType, Device, Tensor};
use crate::error::Result;
use crate::labels::{Order, Table};
use crate::model::Labels;

/// How new labels relate to those of the arrays that are merged or reduced. This follows from the
/// operation and the keys, never from the entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The entries that all the sources have.
    Same,
    /// The entries of one source after those of another.
    Stacked,
    /// As `Stacked`, in another order.
    Shuffled,
    /// This many runs as long as one source. Each source is one of them.
    Repeated(usize),
    /// The union of the entries of the sources.
    United,
    /// Some entries of the one source.
    Taken,
    /// One entry for each group of those of the one source.
    Grouped,
}

/// What an executor was asked to do for one array. Sources are known by their address.
pub enum Recipe {
    Pieces(Vec<(*const Tensor, Region, Region)>),
    Sums(*const Tensor, Grouping),
}

/// The plans of one operation.
#[derive(Default)]
pub struct Record {
    /// One for each array, in the order of the results.
    pub recipes: Vec<Recipe>,
    /// By identity, which the labels keep for as long as they are held here.
    rules: HashMap<usize, (Labels, Rule), foldhash::fast::RandomState>,
    by_plan: Vec<Rule>,
    skips_arithmetic: bool,
}

thread_local! {
    static CURRENT: RefCell<Option<Record>> = const { RefCell::new(None) };
}

#[inline]
fn update<T>(change: impl FnOnce(&mut Record) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(change)).ok().flatten()
}

impl Record {
    /// Runs `work` while recording. Arithmetic has no plan: it is carried out, or else skipped.
    pub fn of<T>(skips_arithmetic: bool, work: impl FnOnce() -> Result<T>) -> Result<(T, Record)> {
        CURRENT.set(Some(Record { skips_arithmetic, ..Record::default() }));
        let result = crate::error::guard(work);
        let record = CURRENT.take().unwrap_or_default();
        Ok((result?, record))
    }

    /// The rule that made `labels`, if they come from a plan.
    pub fn rule(&self, labels: &Labels) -> Option<Rule> {
        self.rules.get(&labels.identity()).map(|&(_, rule)| rule)
    }
}

/// An array that takes no memory, whatever its shape.
pub fn stand_in(shape: &[usize], dtype: DType) -> Result<Tensor> {
    let (sizes, strides): (&[i64], _) = (bytemuck::cast_slice(shape), vec![0; shape.len()]);
    Tensor::empty(&[1], dtype, Device::CPU)?.f_as_strided(sizes, &strides[..], None).aten()
}

pub(super) fn note_rule(labels: &Labels, rule: Rule) {
    update(|record| record.rules.insert(labels.identity(), (labels.clone(), rule)));
}

/// Notes the next plan of the call, which `step` made of `inputs`.
pub(super) fn note_plan(labels: &Labels, step: Step, inputs: &[&Table]) {
    update(|record| {
        let is_one_table = inputs.iter().all(|&table| std::ptr::eq(table, inputs[0]));
        let rule = match step {
            Step::Union(Order::FirstSeen) if is_one_table => Rule::Same,
            Step::Union(_) => Rule::United,
            Step::Concatenated | Step::Stacked(_, Order::FirstSeen) => Rule::Stacked,
            Step::Stacked(..) => Rule::Shuffled,
            Step::Renumbered { parents, order } => match record.by_plan[parents as usize] {
                Rule::Stacked if order == Order::FirstSeen => Rule::Stacked,
                Rule::Stacked | Rule::Shuffled => Rule::Shuffled,
                Rule::Grouped => Rule::Grouped,
                _ => Rule::United,
            },
            Step::Selected(_) | Step::Followed { .. } | Step::Sorted | Step::Edited => Rule::Taken,
            Step::Grouped => Rule::Grouped,
        };
        record.by_plan.push(rule);
        record.rules.insert(labels.identity(), (labels.clone(), rule));
    });
}

/// Whether this thread is recording.
#[inline]
pub(super) fn is_on() -> bool {
    update(|_| ()).is_some()
}

#[inline]
pub(super) fn skips_arithmetic() -> bool {
    update(|record| record.skips_arithmetic) == Some(true)
}

/// Keeps an assembly. What could be a plain copy comes out as an alias, which a tracer can follow.
pub(super) fn assembly(assembly: &Assembly<'_>) -> Result<Tensor> {
    let pieces = assembly.pieces.iter();
    let pieces = pieces.map(|one| (one.source() as _, one.from.clone(), one.to.clone())).collect();
    update(|record| record.recipes.push(Recipe::Pieces(pieces)));
    match &assembly.pieces[..] {
        [only] if only.layout().shape == assembly.shape => only.source().f_alias().aten(),
        _ => stand_in(&assembly.shape, assembly.dtype),
    }
}

/// Keeps the sums of `source`, which have this `shape`.
pub(super) fn sums(source: &Tensor, grouping: &Grouping, shape: &[usize]) -> Result<Tensor> {
    update(|record| record.recipes.push(Recipe::Sums(source, grouping.clone())));
    stand_in(shape, source.dtype()?)
}
