//! Set operations and selection.

use super::rows::{Rows, unrolled};
use super::{Groups, Order, Table};
use crate::error::{Result, require};
use crate::host::{Buffer, memory, threads};

/// In a mapping, an entry that is not in the result.
pub const ABSENT: u32 = u32::MAX;

/// Comparing a value with so many others is quicker than looking it up among them.
const FEW: usize = 8;

/// The positions at which `found` satisfies `keep`, without a branch that depends on the data.
fn positions_where(found: &[u32], keep: impl Fn(u32) -> bool) -> Result<Vec<u32>> {
    let total = found.iter().filter(|&&at| keep(at)).count();
    let mut positions = memory::zeroed(total + 1)?;
    let mut count = 0;
    for (position, &at) in found.iter().enumerate() {
        positions[count] = position as u32;
        count += usize::from(keep(at));
    }
    positions.truncate(total);
    Ok(positions)
}

/// The mapping of `len` entries of which those at `kept` make up the result, in that order.
fn mapping(len: usize, kept: impl Iterator<Item = u32>) -> Result<Vec<u32>> {
    let mut mapping = memory::collect(std::iter::repeat_n(ABSENT, len))?;
    kept.zip(0..).for_each(|(position, new)| mapping[position as usize] = new);
    Ok(mapping)
}

impl Table {
    /// The position here of each entry of `other`, after the checks that set operations share.
    fn locate(&self, other: &Table) -> Result<Vec<u32>> {
        let found = self.find(other.rows())?;
        other.check_distinct()?;
        Ok(found)
    }

    fn check_same_names(&self, other: &Table, operation: &str) -> Result<()> {
        let (left, right) = (self.names(), other.names());
        require!(
            left == right,
            Value,
            "cannot take the {operation} of labels with different names: {left} and {right}"
        );
        Ok(())
    }

    /// These entries, then the new ones of `other`; and where each entry of `other` is in that.
    pub fn union(&self, other: &Table) -> Result<(Table, Vec<u32>)> {
        self.check_same_names(other, "union")?;
        let mut found = self.locate(other)?;
        let new = positions_where(&found, |at| at == ABSENT)?;
        if new.is_empty() {
            return Ok((self.clone(), found));
        }
        let (old, len) = (self.rows().data, self.len() + new.len());
        Table::check_len(len)?;
        let mut data = Buffer::unspecified(len * self.names().len())?;
        threads::copy(old, &mut data[..old.len()]);
        other.rows().take_into(&new, &mut data[old.len()..])?;
        new.iter().zip(self.len() as u32..).for_each(|(&row, at)| found[row as usize] = at);
        Ok((Table::derived(self.names().clone(), data, len)?, found))
    }

    /// The entries in both, in the order of the shorter table (this one on a tie); and, if
    /// `mappings` is set, where each entry of either table is in that.
    pub fn intersection(&self, other: &Table, mappings: bool) -> Result<(Table, [Vec<u32>; 2])> {
        self.check_same_names(other, "intersection")?;
        let swapped = other.len() < self.len();
        let (short, long) = if swapped { (other, self) } else { (self, other) };
        let found = long.locate(short)?;
        let kept = positions_where(&found, |at| at != ABSENT)?;
        let mut both = [Vec::new(), Vec::new()];
        if mappings {
            let in_long = kept.iter().map(|&row| found[row as usize]);
            both[usize::from(swapped)] = mapping(short.len(), kept.iter().copied())?;
            both[usize::from(!swapped)] = mapping(long.len(), in_long)?;
        }
        Ok((short.subset(&kept)?, both))
    }

    /// The entries that are not in `other`; and, if `with_mapping` is set, where each entry of
    /// this table is in that.
    pub fn difference(&self, other: &Table, with_mapping: bool) -> Result<(Table, Vec<u32>)> {
        self.check_same_names(other, "difference")?;
        let kept = positions_where(&other.locate(self)?, |at| at == ABSENT)?;
        let table = self.subset(&kept)?;
        Ok((table, if with_mapping { mapping(self.len(), kept.into_iter())? } else { Vec::new() }))
    }

    /// The positions of the entries that match one of `selection`: in the order of the selection
    /// if it has the same names in the same order, ascending otherwise.
    pub fn select(&self, selection: &Table) -> Result<Vec<u32>> {
        if selection.names() != self.names() {
            return self.matching(&self.names().positions(selection.names())?, selection.rows());
        }
        let mut found = self.find(selection.rows())?;
        found.retain(|&at| at != ABSENT);
        Ok(found)
    }

    /// The ascending positions of the entries whose `columns` equal one of `wanted`.
    pub fn matching(&self, columns: &[usize], wanted: Rows<'_>) -> Result<Vec<u32>> {
        let rows = self.rows();
        let is_prefix = columns.iter().copied().eq(0..columns.len());
        let searchable = is_prefix && wanted.len <= 1 + rows.len / 64 && self.is_sorted();
        if wanted.len == 1 && !searchable {
            let wanted = wanted.row(0);
            let matches = |row: &[i32]| columns.iter().zip(wanted).all(|(&c, &v)| row[c] == v);
            let hits = unrolled!(rows => {
                memory::collect(rows.iter().map(|row| u32::from(matches(row))))?
            });
            return positions_where(&hits, |hit| hit == 1);
        }

        if let (&[column], 1..=FEW, false) = (columns, wanted.len, searchable) {
            let wanted: [i32; FEW] = std::array::from_fn(|index| wanted.data[index % wanted.len]);
            let mut hits: Vec<u32> = memory::zeroed(rows.len)?;
            threads::fill(&mut hits, 1, |first, part| {
                for (hit, value) in part.iter_mut().zip(rows.slice(first..rows.len).column(column))
                {
                    *hit = wanted.iter().fold(false, |any, &one| any | (one == value)).into();
                }
                Ok(())
            })?;
            return positions_where(&hits, |hit| hit == 1);
        }

        let distinct = Groups::new(wanted, Order::Sorted)?.firsts;
        if searchable {
            let run = |&index: &u32| {
                let prefix = wanted.row(index as usize);
                let start = rows.partition_point(|row| row[..prefix.len()] < *prefix);
                start as u32..rows.partition_point(|row| row[..prefix.len()] <= *prefix) as u32
            };
            let runs: Vec<_> = distinct.iter().map(run).collect();
            let mut positions = memory::with_capacity(runs.iter().map(|run| run.len()).sum())?;
            runs.into_iter().for_each(|run| positions.extend(run));
            return Ok(positions);
        }
        let names = self.names().take(columns)?;
        let wanted = Table::derived(names, wanted.take(&distinct)?, distinct.len())?;
        let found = wanted.find(Rows::new(&rows.project(columns)?, columns.len(), rows.len))?;
        positions_where(&found, |at| at != ABSENT)
    }
}
