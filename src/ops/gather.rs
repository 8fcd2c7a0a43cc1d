//! Keeping some rows or columns of a block, in some order, with its gradients.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::assembly::Assembly;
use super::aten;
use super::planner::{Plan, Planner, Step};
use crate::device::copy::{Piece, Region};
use crate::error::Result;
use crate::model::{Draft, Labels, TensorBlock};
use crate::plan::{self, Direction, Positions};

/// Gathers blocks within one call.
pub struct Gatherer {
    pub planner: Planner,
    /// Which way to sort the samples of gradients, if at all.
    pub gradient_samples: Option<Direction>,
    /// Which way to sort the components, if at all.
    pub components: Option<Direction>,
}

impl Gatherer {
    /// `labels`, sorted.
    pub fn sorted(&mut self, labels: &Labels, direction: Direction) -> Result<std::rc::Rc<Plan>> {
        let table = labels.table()?;
        self.planner.plan(Step::Sorted, &[table], || plan::sorted(table, direction))
    }

    /// `block` with the `rows` and `columns` of these plans; an axis without one stays whole.
    pub fn gather<'a>(
        &mut self,
        block: &'a TensorBlock,
        rows: Option<&Plan>,
        columns: Option<&Plan>,
    ) -> Result<Draft<Assembly<'a>>> {
        let mut axes: SmallVec<[Labels; 4]> = block.axes().into();
        let last = axes.len() - 1;
        let mut source = Cow::Borrowed(block.values());
        if let Some(direction) = self.components {
            for (axis, labels) in axes.iter_mut().enumerate().take(last).skip(1) {
                let plan = self.sorted(labels, direction)?;
                if !plan.places[0].is_all(labels.len()) {
                    source = Cow::Owned(aten::take(
                        &source,
                        axis as i64,
                        &plan.places[0],
                        block.device(),
                    )?);
                    *labels = plan.labels.clone();
                }
            }
        }
        let mut apply = |axis: usize, plan: Option<&Plan>| match plan {
            Some(plan) => {
                axes[axis] = plan.labels.clone();
                plan.places[0].clone()
            }
            None => Positions::all(axes[axis].len()),
        };
        let from = Region { rows: apply(0, rows), columns: apply(last, columns) };
        let shape: crate::device::Shape = axes.iter().map(Labels::len).collect();
        let values = Assembly::of(Piece::new(source, Some(from), Region::all(&shape))?, shape);

        let mut gradients = Vec::with_capacity(block.gradients().len());
        for (name, gradient) in block.gradients() {
            let follow = |rows: &Plan| {
                let (table, direction) = (gradient.samples().table()?, self.gradient_samples);
                let make =
                    || plan::followed(table, &rows.places[0], block.samples().len(), direction);
                self.planner.plan(Step::Followed { parents: rows.number }, &[table], make)
            };
            let rows = rows.map(follow).transpose()?;
            gradients.push((name.clone(), self.gather(gradient, rows.as_deref(), columns)?));
        }
        Ok(Draft { values, origin: block.origin(), axes, gradients })
    }
}
