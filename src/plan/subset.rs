//! Keeping some entries of one axis, in some order. Here the one list of `places` says where each
//! new entry comes from.

use super::{Merged, Positions};
use crate::error::Result;
use crate::host::memory;
use crate::labels::{ABSENT, Groups, Order, Table};

/// Which way to sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// The least entry first.
    Ascending,
    /// The greatest entry first.
    Descending,
}

/// The entries of `table` at `rows`, which must not repeat.
pub fn taken(table: &Table, rows: Vec<u32>) -> Result<Merged> {
    let is_all = rows.len() == table.len() && rows.is_sorted();
    let table = if is_all { table.clone() } else { table.subset(&rows)? };
    Ok(Merged { table, places: vec![Positions::new(rows)] })
}

/// The rows of `table` in sorted order.
fn order_of(table: &Table, direction: Direction) -> Result<Vec<u32>> {
    table.check_distinct()?;
    let mut rows = match table.is_sorted() {
        true => memory::collect(0..table.len() as u32)?,
        false => Groups::new(table.rows(), Order::Sorted)?.firsts,
    };
    if direction == Direction::Descending {
        rows.reverse();
    }
    Ok(rows)
}

/// All the entries of `table`, sorted.
pub fn sorted(table: &Table, direction: Direction) -> Result<Merged> {
    taken(table, order_of(table, direction)?)
}

/// The gradient samples that refer to the `kept` ones of `parent_len` samples, renumbered. They
/// stay in their order unless a direction is given.
pub fn followed(
    table: &Table,
    kept: &Positions,
    parent_len: usize,
    direction: Option<Direction>,
) -> Result<Merged> {
    let mut numbers = memory::collect(std::iter::repeat_n(ABSENT, parent_len))?;
    kept.iter().zip(0..).for_each(|(old, new)| numbers[old] = new);
    let mut rows: Vec<u32> = memory::with_capacity(table.len())?;
    let samples = table.rows().column(0).zip(0..);
    rows.extend(
        samples.filter(|&(sample, _)| numbers[sample as usize] != ABSENT).map(|(_, row)| row),
    );

    let mut data = table.rows().take(&rows)?;
    for row in data.chunks_exact_mut(table.names().len()) {
        row[0] = numbers[row[0] as usize] as i32;
    }
    let mut table = table.inheriting(table.names().clone(), data, rows.len())?;
    if let Some(direction) = direction {
        let order = order_of(&table, direction)?;
        rows = memory::collect(order.iter().map(|&index| rows[index as usize]))?;
        table = table.subset(&order)?;
    }
    Ok(Merged { table, places: vec![Positions::new(rows)] })
}
