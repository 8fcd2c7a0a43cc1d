//! Grouping the entries of one axis for a reduction. Here the one list of `places` gives the group
//! of each entry.

use super::{Merged, Positions, renumbered};
use crate::error::Result;
use crate::host::memory;
use crate::labels::{Groups, Order, Rows, Table};

/// The entries of `table` grouped by the dimensions at `kept`, sorted. With no such dimension, all
/// entries are the one group `_ = 0`.
pub fn grouped(table: &Table, kept: &[usize]) -> Result<Merged> {
    if kept.is_empty() {
        let places = vec![Positions::new(memory::zeroed(table.len())?)];
        return Ok(Merged { table: Table::range("_", table.len().min(1))?, places });
    }
    let data = table.rows().project(kept)?;
    let rows = Rows::new(&data, kept.len(), table.len());
    let Groups { ids, firsts } = Groups::new(rows, Order::Sorted)?;
    let table = Table::derived(table.names().take(kept)?, rows.take(&firsts)?, firsts.len())?;
    Ok(Merged { table, places: vec![Positions::new(ids)] })
}

/// Gradient samples grouped once their `sample` column has become the group of that sample.
pub fn regrouped(table: &Table, parents: &Positions) -> Result<Merged> {
    renumbered(&[table], std::slice::from_ref(parents), Order::Sorted)
}

/// The members of each group, so that a sum can be written one group at a time.
pub struct Segments {
    /// The group of each entry.
    pub groups: Positions,
    /// Where the members of each group start in `members`, and where the last ones end.
    starts: Vec<u32>,
    members: Vec<u32>,
}

impl Segments {
    /// The segments of entries that belong to `groups`, of which there are `count`.
    pub fn new(groups: Positions, count: usize) -> Result<Segments> {
        let mut starts: Vec<u32> = memory::zeroed(count + 2)?;
        groups.iter().for_each(|group| starts[group + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        // Filling a group moves its start to its end, which is where the next one starts.
        let mut members = memory::zeroed(groups.len())?;
        for (entry, group) in groups.iter().enumerate() {
            members[starts[group + 1] as usize] = entry as u32;
            starts[group + 1] += 1;
        }
        starts.pop();
        Ok(Segments { groups, starts, members })
    }

    /// The number of groups.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Where each group starts in the second list and where the last ends, and all the members.
    pub fn lists(&self) -> (&[u32], &[u32]) {
        (&self.starts, &self.members)
    }

    /// The entries of one group, ascending.
    #[inline]
    pub fn members(&self, group: usize) -> &[u32] {
        &self.members[self.starts[group] as usize..self.starts[group + 1] as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_listed_by_group() {
        let segments = Segments::new(Positions::new(vec![2, 0, 2, 0, 3]), 4).unwrap();
        let all: Vec<_> = (0..segments.count()).map(|group| segments.members(group)).collect();
        assert_eq!(all, [&[1, 3][..], &[], &[0, 2], &[4]]);
    }
}
