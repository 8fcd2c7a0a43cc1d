//! Grouping equal rows, which is what merging, reducing and sorting all come down to.

use super::index::RowTable;
use super::packing::{Packer, Ranks};
use super::rows::{Rows, is_same, unrolled};
use crate::error::Result;
use crate::host::{memory, threads};

/// How groups are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Ascending, column by column from the left.
    Sorted,
    /// By their first row.
    FirstSeen,
}

/// The rows of a matrix, grouped by equality.
pub struct Groups {
    /// The group of each row.
    pub ids: Vec<u32>,
    /// The first row of each group.
    pub firsts: Vec<u32>,
}

impl Groups {
    /// Groups `rows`, of which there must be fewer than 2^32.
    pub fn new(rows: Rows<'_>, order: Order) -> Result<Groups> {
        match (Ranks::new(rows)?, order) {
            (Ok(ranks), _) => Groups::by_rank(rows, &ranks, order),
            (Err(packer), Order::Sorted) => Groups::by_sorting(rows, &packer),
            (Err(_), Order::FirstSeen) => Groups::by_hashing(rows),
        }
    }

    fn by_rank(rows: Rows<'_>, ranks: &Ranks, order: Order) -> Result<Groups> {
        let mut ids: Vec<u32> = memory::zeroed(rows.len)?;
        threads::fill(&mut ids, 1, |first, part| {
            let rows = rows.slice(first..first + part.len());
            unrolled!(rows => {
                part.iter_mut().zip(rows.iter()).for_each(|(id, row)| *id = ranks.rank(row));
            });
            Ok(())
        })?;
        let mut firsts: Vec<u32> = memory::zeroed(ranks.count())?;
        if order == Order::Sorted {
            for (row, &id) in ids.iter().enumerate().rev() {
                firsts[id as usize] = row as u32;
            }
        } else {
            // One more than the new number of each rank; zero until it is met.
            let mut numbers: Vec<u32> = memory::zeroed(ranks.count())?;
            let mut count = 0;
            for (row, id) in ids.iter_mut().enumerate() {
                let number = &mut numbers[*id as usize];
                if *number == 0 {
                    firsts[count as usize] = row as u32;
                    count += 1;
                    *number = count;
                }
                *id = *number - 1;
            }
        }
        Ok(Groups { ids, firsts })
    }

    fn by_sorting(rows: Rows<'_>, packer: &Packer) -> Result<Groups> {
        let packed = packer.width();
        let row_bits = usize::BITS - rows.len.leading_zeros();
        let key = |i: usize| packer.key(&rows.row(i)[..packed]).0;
        // The stable sort merges runs that are already in order, as stacked labels usually are.
        if packed == rows.width && packer.bits() + row_bits <= u64::BITS {
            let mut keys = memory::collect((0..rows.len).map(|i| key(i) << row_bits | i as u64))?;
            memory::check_room(size_of_val(&keys[..]))?;
            keys.sort();
            let split = |&key: &u64| (key >> row_bits, (key & ((1 << row_bits) - 1)) as u32);
            return Groups::from_sorted(keys.iter().map(split), |left, right| left.0 == right.0);
        }
        let rest = |i: u32| &rows.row(i as usize)[packed..];
        let mut keys = memory::collect((0..rows.len).map(|i| (key(i), i as u32)))?;
        memory::check_room(size_of_val(&keys[..]))?;
        keys.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| rest(a.1).cmp(rest(b.1))));
        Groups::from_sorted(keys.into_iter(), |a, b| a.0 == b.0 && is_same(rest(a.1), rest(b.1)))
    }

    /// Groups (key, row) pairs in which equal rows are adjacent, earliest first.
    fn from_sorted(
        keys: impl ExactSizeIterator<Item = (u64, u32)>,
        same: impl Fn((u64, u32), (u64, u32)) -> bool,
    ) -> Result<Groups> {
        let mut ids = memory::zeroed(keys.len())?;
        let mut firsts = memory::with_capacity(keys.len())?;
        let mut previous = None;
        for key in keys {
            if !previous.replace(key).is_some_and(|previous| same(previous, key)) {
                firsts.push(key.1);
            }
            ids[key.1 as usize] = firsts.len() as u32 - 1;
        }
        Ok(Groups { ids, firsts })
    }

    fn by_hashing(rows: Rows<'_>) -> Result<Groups> {
        let mut table = RowTable::new(rows)?;
        let mut ids: Vec<u32> = memory::with_capacity(rows.len)?;
        let mut firsts = memory::with_capacity(rows.len)?;
        unrolled!(rows => {
            for row in 0..rows.len {
                let first = table.insert(rows, row);
                if first == row {
                    firsts.push(row as u32);
                }
                ids.push(ids.get(first).copied().unwrap_or(firsts.len() as u32 - 1));
            }
        });
        Ok(Groups { ids, firsts })
    }

    /// The rows of each group, in order.
    pub fn members(&self) -> Vec<Vec<u32>> {
        let mut members = vec![Vec::new(); self.firsts.len()];
        for (row, &id) in self.ids.iter().enumerate() {
            members[id as usize].push(row as u32);
        }
        members
    }
}
