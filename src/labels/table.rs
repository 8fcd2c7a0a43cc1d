//! The labels themselves: names, rows, and what has been learnt about the rows.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::index::{Index, first_repeated};
use super::rows::{Rows, is_before, is_same, unrolled};
use super::{ABSENT, Names, describe_entry};
use crate::error::{Kind, Result, require};
use crate::host::{Buffer, memory, threads};

struct Store {
    data: Buffer,
    len: usize,
    /// Set once the rows are known to be distinct. A caller's promise does not set it.
    distinct: AtomicBool,
    sorted: OnceLock<bool>,
    fingerprint: OnceLock<u64>,
    index: OnceLock<Box<Index>>,
}

/// Named, distinct rows of integers. A table never changes, and its clones share their rows.
#[derive(Clone)]
pub struct Table {
    names: Names,
    store: Arc<Store>,
}

impl Table {
    /// The most entries that a table can have: gradients refer to samples by an `i32`.
    pub const MAX_LEN: usize = i32::MAX as usize;

    /// A table of a copy of `rows`, after checking that they are distinct.
    pub fn from_rows(names: Names, rows: Rows<'_>) -> Result<Table> {
        Table::new(names, Buffer::copy_of(rows.data)?, rows.len)
    }

    /// A table of `len` rows, given one after another, after checking that they are distinct.
    pub fn new(names: Names, data: Buffer, len: usize) -> Result<Table> {
        let table = Table::promised(names, data, len)?;
        table.check_distinct()?;
        Ok(table)
    }

    /// A table whose rows are checked only when something first relies on their being distinct.
    pub fn promised(names: Names, data: Buffer, len: usize) -> Result<Table> {
        Table::check_len(len)?;
        require!(
            Some(data.len()) == len.checked_mul(names.len()),
            Value,
            "expected {len} entries of {} values, got {} values",
            names.len(),
            data.len()
        );
        let store = Store {
            data,
            len,
            distinct: AtomicBool::new(len < 2),
            sorted: OnceLock::new(),
            fingerprint: OnceLock::new(),
            index: OnceLock::new(),
        };
        Ok(Table { names, store: Arc::new(store) })
    }

    /// A table whose rows are distinct by construction.
    pub(crate) fn derived(names: Names, data: Buffer, len: usize) -> Result<Table> {
        let table = Table::promised(names, data, len)?;
        debug_assert!(table.check_distinct().is_ok());
        table.store.distinct.store(true, Relaxed);
        Ok(table)
    }

    /// A table whose rows are distinct if those of this one are.
    pub(crate) fn inheriting(&self, names: Names, data: Buffer, len: usize) -> Result<Table> {
        if self.store.distinct.load(Relaxed) {
            Table::derived(names, data, len)
        } else {
            Table::promised(names, data, len)
        }
    }

    /// Refuses a number of entries above [`Table::MAX_LEN`].
    pub fn check_len(len: usize) -> Result<()> {
        let most = Table::MAX_LEN;
        require!(len <= most, Value, "labels can have at most {most} entries, got {len}");
        Ok(())
    }

    /// The entries `0..end` of one dimension.
    pub fn range(name: &str, end: usize) -> Result<Table> {
        Table::check_len(end)?;
        let mut data = Buffer::unspecified(end)?;
        data.iter_mut().zip(0..end as i32).for_each(|(slot, value)| *slot = value);
        Table::derived(Names::new([name])?, data, end)
    }

    /// The one entry `_ = 0`, which stands where there is nothing to label.
    pub fn single() -> Table {
        Table::range("_", 1).expect("the name is valid")
    }

    /// The same rows under other names, of which there must be as many.
    pub(super) fn renamed(&self, names: Names) -> Table {
        assert_eq!(names.len(), self.names.len());
        Table { names, store: Arc::clone(&self.store) }
    }

    /// The names of the dimensions.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.store.len
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The entries.
    pub fn rows(&self) -> Rows<'_> {
        Rows { data: &self.store.data, width: self.names.len(), len: self.store.len }
    }

    /// The memory of the entries.
    pub fn buffer(&self) -> &Buffer {
        &self.store.data
    }

    /// Whether the entries ascend strictly.
    pub fn is_sorted(&self) -> bool {
        *self.store.sorted.get_or_init(|| self.rows().is_sorted())
    }

    /// A hash of the rows, the same for equal tables.
    pub fn fingerprint(&self) -> u64 {
        let hash = || foldhash::fast::FixedState::default().hash_one(&*self.store.data);
        *self.store.fingerprint.get_or_init(hash)
    }

    fn repeated(&self, position: usize) -> anyhow::Error {
        let entry = describe_entry(&self.names, self.rows().row(position));
        Kind::Value.error(format_args!(
            "label entries must be unique, but {entry} appears again at position {position}"
        ))
    }

    /// Fails if two entries are equal, which only a broken promise allows.
    pub fn check_distinct(&self) -> Result<()> {
        if !self.store.distinct.load(Relaxed) {
            if !self.is_sorted()
                && let Some(position) = first_repeated(self.rows())?
            {
                return Err(self.repeated(position));
            }
            self.store.distinct.store(true, Relaxed);
        }
        Ok(())
    }

    fn index(&self) -> Result<&Index> {
        if let Some(index) = self.store.index.get() {
            return Ok(index);
        }
        let index = Index::new(self.rows(), self.is_sorted())?.map_err(|at| self.repeated(at))?;
        self.store.distinct.store(true, Relaxed);
        Ok(self.store.index.get_or_init(|| Box::new(index)))
    }

    /// The position of `entry`, which must have one value for each dimension.
    #[inline]
    pub fn position(&self, entry: &[i32]) -> Result<Option<usize>> {
        self.check_width(entry.len())?;
        let mut found = [ABSENT];
        match self.store.index.get() {
            Some(index) => found[0] = index.find_one(self.rows(), entry),
            None => self.find_into(Rows::new(entry, entry.len(), 1), &mut found)?,
        }
        Ok((found[0] != ABSENT).then_some(found[0] as usize))
    }

    #[inline]
    fn check_width(&self, width: usize) -> Result<()> {
        let (names, expected) = (&self.names, self.names.len());
        require!(width == expected, Value, "expected {expected} values for {names}, got {width}");
        Ok(())
    }

    /// The position of each of `needles`, or [`ABSENT`].
    pub fn find(&self, needles: Rows<'_>) -> Result<Vec<u32>> {
        self.check_width(needles.width)?;
        let mut found = memory::zeroed(needles.len)?;
        self.find_into(needles, &mut found)?;
        Ok(found)
    }

    fn find_into(&self, needles: Rows<'_>, found: &mut [u32]) -> Result<()> {
        let rows = self.rows();
        // A few lookups do not pay for an index.
        if needles.len <= 1 + rows.len / 32 && self.is_sorted() {
            unrolled!(rows => {
                let needles = Rows { width: rows.width, ..needles };
                for (slot, needle) in found.iter_mut().zip(needles.iter()) {
                    let at = rows.partition_point(|row| is_before(row, needle));
                    let hit = at < rows.len && is_same(rows.row(at), needle);
                    *slot = if hit { at as u32 } else { ABSENT };
                }
            });
            return Ok(());
        }
        let index = self.index()?;
        threads::fill(found, 1, |first, part| {
            index.find(rows, needles.slice(first..first + part.len()), part);
            Ok(())
        })
    }

    /// The entries at `indices`, which must not repeat.
    pub(crate) fn subset(&self, indices: &[u32]) -> Result<Table> {
        self.inheriting(self.names.clone(), self.rows().take(indices)?, indices.len())
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Table) -> bool {
        self.names == other.names
            && (Arc::ptr_eq(&self.store, &other.store) || self.rows().equals(other.rows()))
    }
}

impl Eq for Table {}

impl std::hash::Hash for Table {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint());
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.print(Some(16), 0))
    }
}
