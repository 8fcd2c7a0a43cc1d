//! Adding, removing, renaming and reordering dimensions, and picking entries.

use super::{Names, Rows, Table};
use crate::error::{Context, Result, position, require};
use crate::host::{Buffer, memory};

impl Table {
    /// With a new dimension before the one at `index`, which may be the number of dimensions.
    pub fn insert(&self, index: i64, name: &str, values: &[i32]) -> Result<Table> {
        let (rows, width) = (self.rows(), self.names().len());
        require!(
            (0..=width as i64).contains(&index),
            Index,
            "a new dimension of {} must go at an index from 0 to {width}, got {index}",
            self.names()
        );
        require!(
            values.len() == self.len(),
            Value,
            "expected {} values for the new dimension '{name}', got {}",
            self.len(),
            values.len()
        );
        let index = index as usize;
        let old = self.names().iter();
        let names = Names::new(old.clone().take(index).chain([name]).chain(old.skip(index)))?;

        // Any column can hold the place of the new one until it is overwritten.
        let mut data = if width == 0 {
            Buffer::unspecified(rows.len)?
        } else {
            rows.project(&(0..index).chain([0]).chain(index..width).collect::<Vec<_>>())?
        };
        Rows::new(values, 1, rows.len).spread(&mut data, width + 1, index);
        self.inheriting(names, data, self.len())
    }

    /// Without the dimension `name`; the entries must remain distinct.
    pub fn remove(&self, name: &str) -> Result<Table> {
        let kept = self.names().complement(&[self.names().position(name)?]);
        Table::new(self.names().take(&kept)?, self.rows().project(&kept)?, self.len())
            .with_context(|| format!("cannot remove the dimension '{name}'"))
    }

    /// With the dimension `old` called `new`.
    pub fn rename(&self, old: &str, new: &str) -> Result<Table> {
        self.names().position(old)?;
        let names = self.names().iter().map(|name| if name == old { new } else { name });
        Ok(self.renamed(Names::new(names)?))
    }

    /// With the dimensions in the order `indices`, which may count from the end.
    pub fn permute(&self, indices: &[i64]) -> Result<Table> {
        let (names, width) = (self.names(), self.names().len());
        require!(
            indices.len() == width,
            Value,
            "expected {width} indices to permute {names}, got {}",
            indices.len()
        );
        let columns = indices.iter().map(|&index| position(index, width, "dimensions"));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        self.inheriting(names.take(&columns)?, self.rows().project(&columns)?, self.len())
    }

    /// The entries at `indices`, which may count from the end and must not repeat; and their rows.
    pub fn take(&self, indices: impl ExactSizeIterator<Item = i64>) -> Result<(Table, Vec<u32>)> {
        let mut rows: Vec<u32> = memory::with_capacity(indices.len())?;
        for index in indices {
            rows.push(position(index, self.len(), "entries")? as u32);
        }
        if rows.is_sorted_by(|a, b| a < b) || rows.is_sorted_by(|a, b| a > b) {
            return Ok((self.subset(&rows)?, rows));
        }
        Ok((Table::new(self.names().clone(), self.rows().take(&rows)?, rows.len())?, rows))
    }
}
