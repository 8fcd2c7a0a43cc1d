//! Named rows of integers on the host: lookup, set operations, grouping and printing.
//!
//! ```text
//!  system  atom      names: "system atom"
//!    0      0
//!    0      1        data:  [0, 0, 0, 1, 1, 0]
//!    1      0
//! ```
//!
//! ```
//! use blockmap::labels::{Names, Rows, Table};
//!
//! let rows = Rows::new(&[0, 0, 0, 1, 1, 0], 2, 3);
//! let table = Table::from_rows(Names::new(["system", "atom"])?, rows)?;
//! assert_eq!(table.position(&[1, 0])?, Some(2));
//! # anyhow::Ok(())
//! ```

mod dimensions;
mod group;
mod index;
mod names;
mod packing;
mod print;
mod rows;
mod sets;
mod table;

pub use group::{Groups, Order};
pub use names::Names;
pub use print::{Columns, describe_entry};
pub use rows::Rows;
pub use sets::ABSENT;
pub use table::Table;

#[cfg(test)]
mod tests;
