//! The names of the dimensions of a set of labels.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Result, fail, require};

/// Distinct identifiers. Cloning is cheap.
#[derive(Clone, Debug, Eq)]
pub struct Names(Arc<[Box<str>]>);

impl PartialEq for Names {
    #[inline]
    fn eq(&self, other: &Names) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for Names {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

const RECENT_COUNT: usize = 128;

thread_local! {
    /// A program uses a handful of names over and over. Sharing them saves checking and storing
    /// them again, and makes most comparisons of names a comparison of addresses.
    static RECENT: RefCell<[Option<Names>; RECENT_COUNT]> =
        const { RefCell::new([const { None }; RECENT_COUNT]) };
}

fn is_identifier(name: &str) -> bool {
    name.bytes().next().is_some_and(|first| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Names {
    /// The most dimensions that labels can have.
    pub const MAX_LEN: usize = 1024;

    /// Checks that the names are distinct and match `[A-Za-z_][A-Za-z0-9_]*`.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Names> {
        Names::from_slice(&names.into_iter().collect::<SmallVec<[&str; 8]>>())
    }

    /// Like [`Names::new`].
    pub fn from_slice(names: &[&str]) -> Result<Names> {
        let slot = foldhash::fast::FixedState::default().hash_one(names) as usize % RECENT_COUNT;
        let is_same = |known: &&Names| known.iter().eq(names.iter().copied());
        let known = RECENT.try_with(|all| all.borrow()[slot].as_ref().filter(is_same).cloned());
        if let Ok(Some(known)) = known {
            return Ok(known);
        }

        let (most, found) = (Names::MAX_LEN, names.len());
        require!(found <= most, Value, "labels can have at most {most} dimensions, got {found}");
        if let Some(name) = names.iter().find(|name| !is_identifier(name)) {
            fail!(
                Value,
                "{name:?} is not a valid dimension name: expected ASCII letters, digits and \
                 underscores, not starting with a digit"
            );
        }
        let mut seen = HashSet::with_capacity(names.len());
        if let Some(name) = names.iter().find(|name| !seen.insert(**name)) {
            fail!(Value, "dimension names must be distinct, got '{name}' more than once");
        }
        let new = Names(names.iter().map(|&name| name.into()).collect());
        // This fails only while the thread exits.
        let _ = RECENT.try_with(|all| all.borrow_mut()[slot] = Some(new.clone()));
        Ok(new)
    }

    /// The number of dimensions.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no dimensions.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.0.iter().map(|name| &**name)
    }

    /// The position of `name`, if it is one of these.
    #[inline]
    pub fn find(&self, name: &str) -> Option<usize> {
        self.iter().position(|candidate| candidate == name)
    }

    /// The position of `name`, or an error that lists the choices.
    #[inline]
    pub fn position(&self, name: &str) -> Result<usize> {
        match self.find(name) {
            Some(position) => Ok(position),
            None => fail!(Value, "there is no dimension '{}' in {self}", name.escape_debug()),
        }
    }

    /// The position of each of `others` among these names.
    pub fn positions(&self, others: &Names) -> Result<Vec<usize>> {
        others.iter().map(|name| self.position(name)).collect()
    }

    /// The positions that are not in `columns`, in order.
    pub fn complement(&self, columns: &[usize]) -> Vec<usize> {
        (0..self.len()).filter(|column| !columns.contains(column)).collect()
    }

    /// The names at `columns`, which must not repeat.
    pub fn take(&self, columns: &[usize]) -> Result<Names> {
        Names::new(columns.iter().map(|&column| &*self.0[column]))
    }

    /// These names followed by `others`, or an error if the two share one.
    pub fn chain(&self, others: &Names) -> Result<Names> {
        if let Some(name) = others.iter().find(|name| self.find(name).is_some()) {
            fail!(Value, "'{name}' would be a dimension twice, from {self} and from {others}");
        }
        Names::new(self.iter().chain(others.iter()))
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.0.join(", "))
    }
}
