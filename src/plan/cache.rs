//! Noticing that two sets of labels are equal, so that they can share a plan.

use hashbrown::HashMap;

use crate::labels::Table;

/// Numbers tables by their content, for use in the key of a cache of plans.
#[derive(Default)]
pub struct Interner {
    ids: HashMap<Table, u32, foldhash::fast::RandomState>,
}

impl Interner {
    /// The same number for equal tables, and different numbers for different ones.
    pub fn id(&mut self, table: &Table) -> u32 {
        let next = self.ids.len() as u32;
        match self.ids.get(table) {
            Some(&id) => id,
            None => *self.ids.entry(table.clone()).or_insert(next),
        }
    }
}
