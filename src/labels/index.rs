//! Finding rows: a bitmap when their keys are dense, a hash table otherwise.

use std::hash::{BuildHasher, Hasher};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::packing::Ranks;
use super::rows::{Rows, is_same, unrolled};
use super::sets::ABSENT;
use crate::error::{Kind, Result};
use crate::host::memory;

/// The position of the first occurrence of each distinct row that was inserted.
pub(super) struct RowTable {
    positions: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

#[inline(always)]
fn hash(hasher: &impl BuildHasher, row: &[i32]) -> u64 {
    let mut state = hasher.build_hasher();
    row.iter().for_each(|&value| state.write_i32(value));
    state.finish()
}

impl RowTable {
    /// A table with room for all of `rows`.
    pub fn new(rows: Rows<'_>) -> Result<RowTable> {
        let mut positions = HashTable::new();
        let refused = |_| Kind::Memory.error(format_args!("cannot index {} rows", rows.len));
        positions.try_reserve(rows.len, |_| 0).map_err(refused)?;
        Ok(RowTable { positions, hasher: Default::default() })
    }

    /// Inserts row `index`, and returns the position of the first row equal to it.
    #[inline(always)]
    pub fn insert(&mut self, rows: Rows<'_>, index: usize) -> usize {
        let row = rows.row(index);
        let same = |&other: &u32| is_same(rows.row(other as usize), row);
        let rehash = |&other: &u32| hash(&self.hasher, rows.row(other as usize));
        match self.positions.entry(hash(&self.hasher, row), same, rehash) {
            Entry::Occupied(first) => *first.get() as usize,
            Entry::Vacant(slot) => *slot.insert(index as u32).get() as usize,
        }
    }

    #[inline(always)]
    fn find(&self, rows: Rows<'_>, row: &[i32]) -> u32 {
        let rows = Rows { width: row.len(), ..rows };
        let same = |&other: &u32| is_same(rows.row(other as usize), row);
        self.positions.find(hash(&self.hasher, row), same).copied().unwrap_or(ABSENT)
    }
}

/// Maps a row to its position in a matrix of distinct rows.
pub(super) enum Index {
    /// Ranks, and the position of each rank unless the rows are sorted.
    Dense(Ranks, Option<Vec<u32>>),
    Sparse(RowTable),
}

/// The position of the first row that repeats an earlier one, or a table of all the rows.
fn hashed(rows: Rows<'_>) -> Result<Result<RowTable, usize>> {
    let mut table = RowTable::new(rows)?;
    let repeated = unrolled!(rows => (0..rows.len).find(|&i| table.insert(rows, i) != i));
    Ok(repeated.map_or(Ok(table), Err))
}

/// The position of the first row that repeats an earlier one.
pub(super) fn first_repeated(rows: Rows<'_>) -> Result<Option<usize>> {
    if rows.len <= 12 {
        return Ok((1..rows.len).find(|&i| (0..i).any(|j| is_same(rows.row(i), rows.row(j)))));
    }
    match Ranks::new(rows)? {
        Ok(ranks) if ranks.count() == rows.len => Ok(None),
        _ => Ok(hashed(rows)?.err()),
    }
}

impl Index {
    /// An index of `rows`, or the position of the first one that repeats.
    pub fn new(rows: Rows<'_>, sorted: bool) -> Result<Result<Index, usize>> {
        match Ranks::new(rows)? {
            Ok(ranks) if sorted => Ok(Ok(Index::Dense(ranks, None))),
            Ok(ranks) if ranks.count() == rows.len => {
                let mut positions = memory::zeroed(rows.len)?;
                unrolled!(rows => {
                    for (position, row) in rows.iter().enumerate() {
                        positions[ranks.rank(row) as usize] = position as u32;
                    }
                });
                Ok(Ok(Index::Dense(ranks, Some(positions))))
            }
            _ => Ok(hashed(rows)?.map(Index::Sparse)),
        }
    }

    /// The position in `rows` of `needle`, or [`ABSENT`].
    #[inline]
    pub fn find_one(&self, rows: Rows<'_>, needle: &[i32]) -> u32 {
        match self {
            Index::Dense(ranks, None) => ranks.rank(needle),
            Index::Dense(ranks, Some(all)) => {
                *all.get(ranks.rank(needle) as usize).unwrap_or(&ABSENT)
            }
            Index::Sparse(table) => table.find(rows, needle),
        }
    }

    /// Writes the position in `rows` of each of `needles`, or [`ABSENT`].
    pub fn find(&self, rows: Rows<'_>, needles: Rows<'_>, output: &mut [u32]) {
        match self {
            Index::Dense(ranks, positions) => {
                unrolled!(needles => {
                    for (slot, row) in output.iter_mut().zip(needles.iter()) {
                        *slot = ranks.rank(row);
                    }
                });
                if let Some(positions) = positions.as_ref().filter(|all| !all.is_empty()) {
                    for slot in output {
                        let position = positions[(*slot as usize).min(positions.len() - 1)];
                        *slot = std::hint::select_unpredictable(*slot == ABSENT, ABSENT, position);
                    }
                }
            }
            Index::Sparse(table) => unrolled!(needles => {
                for (slot, row) in output.iter_mut().zip(needles.iter()) {
                    *slot = table.find(rows, row);
                }
            }),
        }
    }
}
