//! Merging the labels of several blocks along one axis.

use std::sync::Arc;

use super::Positions;
use crate::error::Result;
use crate::host::Buffer;
use crate::labels::{Groups, Names, Order, Rows, Table};

/// The labels of a merged axis, and where the entries of each input are in them.
#[derive(Clone, Debug)]
pub struct Merged {
    /// The merged labels.
    pub table: Table,
    /// For each input, the new position of each of its entries.
    pub places: Vec<Positions>,
}

/// Where new dimensions go among the old ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Before them.
    First,
    /// After them.
    Last,
}

/// The entries of several tables one after another, possibly with repeats.
struct Stack {
    names: Names,
    data: Buffer,
    lens: Vec<usize>,
}

impl Stack {
    /// Calls `write(input, rows)` to fill in the rows of each table.
    fn new(names: Names, tables: &[&Table], write: impl Fn(usize, &mut [i32])) -> Result<Stack> {
        // A repeated entry would be merged with its twin, and one of them lost.
        tables.iter().try_for_each(|table| table.check_distinct())?;
        let lens: Vec<usize> = tables.iter().map(|table| table.len()).collect();
        Table::check_len(lens.iter().sum())?;
        let mut data = Buffer::unspecified(lens.iter().sum::<usize>() * names.len())?;
        let mut rest = &mut data[..];
        for (input, len) in lens.iter().enumerate() {
            write(input, rest.split_off_mut(..len * names.len()).expect("the lengths add up"));
        }
        Ok(Stack { names, data, lens })
    }

    fn rows(&self) -> Rows<'_> {
        Rows::new(&self.data, self.names.len(), self.lens.iter().sum())
    }

    fn parts(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end))
    }

    /// Keeps the rows as they are; they must be distinct.
    fn unchanged(self) -> Result<Merged> {
        let (places, len) = (self.parts().map(Positions::range).collect(), self.rows().len());
        Ok(Merged { table: Table::derived(self.names, self.data, len)?, places })
    }

    fn merged(self, order: Order) -> Result<Merged> {
        if self.rows().is_sorted() {
            return self.unchanged();
        }
        let Groups { ids, firsts } = Groups::new(self.rows(), order)?;
        let ids = Arc::new(ids);
        Ok(Merged {
            table: Table::derived(self.names.clone(), self.rows().take(&firsts)?, firsts.len())?,
            places: self.parts().map(|part| Positions::part_of(&ids, part)).collect(),
        })
    }
}

/// The distinct entries of one or more tables with the same names.
pub fn union(tables: &[&Table], order: Order) -> Result<Merged> {
    let first = tables[0];
    if tables.iter().all(|&table| table == first) && (order != Order::Sorted || first.is_sorted()) {
        first.check_distinct()?;
        let places = vec![Positions::all(first.len()); tables.len()];
        return Ok(Merged { table: first.clone(), places });
    }
    let copy = |input: usize, rows: &mut [i32]| rows.copy_from_slice(tables[input].rows().data());
    Stack::new(first.names().clone(), tables, copy)?.merged(order)
}

/// The entries of one table after another, which must all be distinct.
pub fn concatenated(tables: &[&Table]) -> Result<Merged> {
    let copy = |input: usize, rows: &mut [i32]| rows.copy_from_slice(tables[input].rows().data());
    let stack = Stack::new(tables[0].names().clone(), tables, copy)?;
    let (places, len) = (stack.parts().map(Positions::range).collect(), stack.rows().len());
    Ok(Merged { table: Table::new(stack.names, stack.data, len)?, places })
}

/// The entries of each table, extended by that table's entry of `tags`, which keeps them apart.
pub fn stacked(tables: &[&Table], tags: &Table, side: Side, order: Order) -> Result<Merged> {
    tags.check_distinct()?;
    let (old, new) = (tables[0].names(), tags.names());
    let (names, old_at, new_at) = match side {
        Side::First => (new.chain(old)?, new.len(), 0),
        Side::Last => (old.chain(new)?, 0, old.len()),
    };
    let width = names.len();
    let stack = Stack::new(names, tables, |input, rows| {
        tables[input].rows().spread(rows, width, old_at);
        for (column, &value) in (new_at..).zip(tags.rows().row(input)) {
            rows.chunks_exact_mut(width).for_each(|row| row[column] = value);
        }
    })?;
    match order {
        Order::Sorted => stack.merged(order),
        Order::FirstSeen => stack.unchanged(),
    }
}

/// The distinct gradient samples of several blocks, once the `sample` column of each has followed
/// its block's rows to `parents`.
pub fn renumbered(tables: &[&Table], parents: &[Positions], order: Order) -> Result<Merged> {
    let names = tables[0].names();
    let renumber = |input: usize, rows: &mut [i32]| {
        rows.copy_from_slice(tables[input].rows().data());
        for row in rows.chunks_exact_mut(names.len()) {
            row[0] = parents[input].get(row[0] as usize) as i32;
        }
    };
    Stack::new(names.clone(), tables, renumber)?.merged(order)
}

/// Every entry of `slow` with every entry of `fast`.
pub fn product(slow: &Table, fast: &Table) -> Result<Table> {
    if slow.is_empty() {
        return Table::derived(slow.names().chain(fast.names())?, Buffer::unspecified(0)?, 0);
    }
    Ok(stacked(&vec![fast; slow.len()], slow, Side::First, Order::FirstSeen)?.table)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(names: &[&str], data: &[i32]) -> Table {
        let names = Names::new(names.iter().copied()).unwrap();
        Table::promised(names.clone(), Buffer::copy_of(data).unwrap(), data.len() / names.len())
            .unwrap()
    }

    fn places(merged: &Merged) -> Vec<Vec<usize>> {
        merged.places.iter().map(|place| place.iter().collect()).collect()
    }

    #[test]
    fn unions_are_sorted_or_in_order_of_appearance() {
        let tables = [&table(&["p"], &[3, 1]), &table(&["p"], &[0, 3])];
        let merged = union(&tables, Order::FirstSeen).unwrap();
        assert_eq!(merged.table, table(&["p"], &[3, 1, 0]));
        assert_eq!(places(&merged), [[0, 1], [2, 0]]);
        assert_eq!(places(&union(&tables, Order::Sorted).unwrap()), [[2, 1], [0, 2]]);
    }

    #[test]
    fn sorting_interleaves_stacked_tables() {
        let (rows, tags) = (table(&["s"], &[0, 1]), table(&["k"], &[8, 6]));
        let merged = stacked(&[&rows, &rows], &tags, Side::Last, Order::Sorted).unwrap();
        assert_eq!(merged.table, table(&["s", "k"], &[0, 6, 0, 8, 1, 6, 1, 8]));
        assert_eq!(places(&merged), [[1, 3], [0, 2]]);
        assert_eq!(product(&tags, &rows).unwrap(), table(&["k", "s"], &[8, 0, 8, 1, 6, 0, 6, 1]));
    }

    #[test]
    fn gradient_samples_follow_their_parents() {
        let rows = table(&["sample", "atom"], &[0, 5, 1, 4]);
        let parents = [Positions::new(vec![2, 0]), Positions::range(2..4)];
        let merged = renumbered(&[&rows, &rows], &parents, Order::Sorted).unwrap();
        assert_eq!(merged.table, table(&["sample", "atom"], &[0, 4, 2, 5, 3, 4]));
        assert_eq!(places(&merged), [[1, 0], [1, 2]]);
    }

    #[test]
    fn a_broken_promise_is_an_error() {
        let (good, bad) = (table(&["s"], &[5]), table(&["s"], &[0, 0, 1]));
        assert!(union(&[&bad], Order::FirstSeen).is_err());
        assert!(union(&[&good, &bad], Order::Sorted).is_err());
        assert!(product(&table(&["k"], &[0]), &bad).is_err());
    }
}
