//! Sums, means, variances and standard deviations over samples or properties.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::arithmetic::curved;
use super::combination::Combination;
use super::planner::{Plan, Planner, Step};
use super::sums::{Grouping, Sums};
use super::{Axis, pointwise, staging};
use crate::device::{Aten, Tensor};
use crate::error::{Context, Result};
use crate::host::memory;
use crate::labels::{Names, Order};
use crate::model::{Draft, Labels, TensorBlock, TensorMap};
use crate::plan;
use crate::script::operations;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reduction {
    Sum,
    Mean,
    Variance,
    Deviation,
}

/// The sums of `block` along the axis of `grouping`, whose groups are those of `plan`.
fn draft<'a>(
    planner: &mut Planner,
    block: &'a TensorBlock,
    plan: &Plan,
    grouping: Grouping,
) -> Result<Draft<Sums<'a>>> {
    let mut gradients = Vec::with_capacity(block.gradients().len());
    for (name, gradient) in block.gradients() {
        if grouping.axis == Axis::Properties {
            gradients.push((name.clone(), draft(planner, gradient, plan, grouping.clone())?));
            continue;
        }
        let (table, step) = (gradient.samples().table()?, Step::Renumbered { parents: plan.number, order: Order::Sorted });
        let rows = planner.plan(step, &[table], || plan::regrouped(table, &plan.places[0]))?;
        // A mean divides by the number of samples, also where some have no row in the gradient.
        let parents = rows.labels.table()?.rows().column(0);
        let divisors = grouping.divisors.as_ref().map(|all| memory::collect(parents.map(|at| all[at as usize])));
        let divisors = divisors.transpose()?.map(Arc::new);
        let grouping = Grouping { axis: Axis::Samples, segments: rows.segments()?, divisors };
        gradients.push((name.clone(), draft(planner, gradient, &rows, grouping)?));
    }
    let mut axes: SmallVec<[Labels; 4]> = block.axes().into();
    axes[grouping.axis.index(block.axes().len())] = plan.labels.clone();
    let values = Sums::new(Cow::Borrowed(block.values()), grouping)?;
    Ok(Draft { values, origin: block.origin(), axes, gradients })
}

/// The squared distance of each element from the mean of its group. The mean is subtracted before
/// anything is squared, so that a large one costs no accuracy.
fn squared_deviations(block: &TensorBlock, mean: &Grouping) -> Result<TensorBlock> {
    let means = |values: &Tensor| mean.spread(&mean.sum(values)?);
    let mut values = block.values().clone();
    if !values.layout()?.is_real_on_host() {
        // ATen's sum is less accurate than ours; what is left of the mean is taken out again.
        values = values.f_sub(&*means(&values)?).aten()?;
    }
    let means = means(&values)?;
    // The gradient of the mean drops out, because the deviations of a group add up to zero.
    let squares = pointwise::squared_difference(&values, &means)?;
    let draft = curved(block, squares, |_| values.f_sub(&means).aten()?.times(2.0))?;
    Ok(Draft::finish_all(vec![draft], Combination::run)?.remove(0))
}

/// Where the variance is zero, the derivative of its root is taken to be zero.
fn square_root(block: &TensorBlock) -> super::arithmetic::Recipe<'_> {
    let is_zero = block.values().f_logical_not().aten()?;
    let root = block.values().masked(&is_zero, 1.0)?.f_sqrt().aten()?;
    let masked = |values: &Tensor| values.masked(&is_zero, 0.0);
    curved(block, masked(&root)?, |_| masked(&root.times(2.0)?.f_reciprocal().aten()?))
}

fn reduced(blocks: &[TensorBlock], axis: Axis, names: &Names, kind: Reduction) -> Result<Vec<TensorBlock>> {
    let ours = axis.of(&blocks[0]).names();
    let reduced = ours.positions(names).with_context(|| format!("cannot reduce over these {axis}"))?;
    let kept = ours.complement(&reduced);

    let mut planner = Planner::new(&blocks[0]);
    let mut prepared = Vec::with_capacity(blocks.len());
    for block in blocks {
        let table = axis.of(block).table()?;
        let plan = planner.plan(Step::Grouped, &[table], || plan::grouped(table, &kept))?;
        let segments = plan.segments()?;
        let counts = (0..segments.count()).map(|group| segments.members(group).len() as u32);
        let divisors = (kind != Reduction::Sum).then(|| memory::collect(counts).map(Arc::new)).transpose()?;
        prepared.push((Cow::Borrowed(block), plan, Grouping { axis, segments, divisors }));
    }
    let mut _staged = None;
    if matches!(kind, Reduction::Variance | Reduction::Deviation) {
        _staged = staging::stage(blocks[0].values(), |pool| {
            prepared.iter().try_for_each(|(block, plan, by)| {
                staging::add_gradients(pool, block)?;
                staging::add_draft(pool, &draft(&mut planner, block, plan, by.clone())?, kind == Reduction::Deviation)
            })
        })?;
        for (block, _, grouping) in &mut prepared {
            *block = Cow::Owned(squared_deviations(block, grouping)?);
        }
    }
    let drafts = prepared.iter().map(|(block, plan, by)| draft(&mut planner, block, plan, by.clone()));
    let blocks = Draft::finish_all(drafts.collect::<Result<_>>()?, Sums::run)?;
    if kind != Reduction::Deviation {
        return Ok(blocks);
    }
    Draft::finish_all(blocks.iter().map(square_root).collect::<Result<_>>()?, Combination::run)
}

macro_rules! reductions {
    ($($map:ident, $block:ident, $names:ident: $axis:ident, $kind:ident, $doc:literal;)*) => {
        operations! {
            section: "Reductions";
            $(
                #[doc = $doc]
                pub fn $map(tensor: TensorMap, $names: Names) -> Result<TensorMap> {
                    tensor.with_blocks(|blocks| reduced(blocks, Axis::$axis, &$names, Reduction::$kind))
                }

                #[doc = concat!("Like `", stringify!($map), "`, for a block.")]
                pub fn $block(block: TensorBlock, $names: Names) -> Result<TensorBlock> {
                    block.changed(|blocks| reduced(blocks, Axis::$axis, &$names, Reduction::$kind))
                }
            )*
        }
    };
}

reductions! {
    sum_over_samples, sum_over_samples_block, sample_names: Samples, Sum,
    "Sums the samples that differ only in the dimensions `sample_names`.\n\n\
     The new samples have the other dimensions, or `_` if there are none, and are sorted.";
    mean_over_samples, mean_over_samples_block, sample_names: Samples, Mean,
    "Like `sum_over_samples`, but takes the mean.\n\n\
     Gradients are divided by the number of samples too: a row that is absent counts as zero.";
    var_over_samples, var_over_samples_block, sample_names: Samples, Variance,
    "Like `sum_over_samples`, but takes the variance, without Bessel's correction.";
    std_over_samples, std_over_samples_block, sample_names: Samples, Deviation,
    "The square root of `var_over_samples`. Where it is zero, so are its gradients.";
    sum_over_properties, sum_over_properties_block, property_names: Properties, Sum,
    "Like `sum_over_samples`, along the properties.";
    mean_over_properties, mean_over_properties_block, property_names: Properties, Mean,
    "Like `mean_over_samples`, along the properties.";
    var_over_properties, var_over_properties_block, property_names: Properties, Variance,
    "Like `var_over_samples`, along the properties.";
    std_over_properties, std_over_properties_block, property_names: Properties, Deviation,
    "Like `std_over_samples`, along the properties.";
}
