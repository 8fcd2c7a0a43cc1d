//! Planning once for each distinct combination of labels within a call. Real maps repeat theirs.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::error::Result;
use crate::labels::{Order, Table};
use crate::model::{Home, Labels, TensorBlock};
use crate::plan::{Interner, Merged, Positions, Segments, Side};

/// The new labels of an axis, and how they relate to the old ones; see [`crate::plan`].
pub struct Plan {
    /// Within one planner, plans with the same number are equal.
    pub number: u32,
    pub labels: Labels,
    pub places: Vec<Positions>,
    segments: OnceCell<Arc<Segments>>,
}

impl Plan {
    /// The members of each group, for a plan that groups.
    pub fn segments(&self) -> Result<Arc<Segments>> {
        if let Some(segments) = self.segments.get() {
            return Ok(Arc::clone(segments));
        }
        let segments = Arc::new(Segments::new(self.places[0].clone(), self.labels.len())?);
        Ok(Arc::clone(self.segments.get_or_init(|| segments)))
    }
}

/// What a plan does with its tables. Whatever else it depends on is the same throughout a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Union(Order),
    Concatenated,
    Stacked(Side, Order),
    /// Gradient samples of merged or grouped blocks, whose samples have the plan `parents`.
    Renumbered {
        parents: u32,
        order: Order,
    },
    /// The selection with this position among those of the call.
    Selected(usize),
    Sorted,
    /// Gradient samples of a block whose samples have the plan `parents`, a subset.
    Followed {
        parents: u32,
    },
    Grouped,
    Edited,
}

pub struct Planner {
    home: Home,
    tables: Interner,
    plans: HashMap<(Step, SmallVec<[u32; 8]>), Rc<Plan>, foldhash::fast::RandomState>,
}

impl Planner {
    /// A planner whose labels are where those of `first` are.
    pub fn new(first: &TensorBlock) -> Planner {
        Planner {
            home: first.samples().home(),
            tables: Interner::default(),
            plans: HashMap::default(),
        }
    }

    /// The plan that `make` gives, unless an equal one was made before.
    pub fn plan(
        &mut self,
        step: Step,
        inputs: &[&Table],
        make: impl FnOnce() -> Result<Merged>,
    ) -> Result<Rc<Plan>> {
        let key = (step, inputs.iter().map(|table| self.tables.id(table)).collect());
        if let Some(plan) = self.plans.get(&key) {
            return Ok(Rc::clone(plan));
        }
        let (Merged { table, places }, number) = (make()?, self.plans.len() as u32);
        let (labels, segments) = (Labels::on(table, self.home), OnceCell::new());
        super::record::note_plan(&labels, step, inputs);
        let plan = Rc::new(Plan { number, labels, places, segments });
        self.plans.insert(key, Rc::clone(&plan));
        Ok(plan)
    }
}
