//! The names of the dimensions of a set of labels.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Result, fail, require};

/// Distinct identifiers, held as one string so that sharing and comparing them is cheap.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Names {
    /// Each name followed by a space.
    text: Arc<str>,
    len: usize,
}

fn is_identifier(name: &str) -> bool {
    name.bytes().next().is_some_and(|first| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn first_repeated<'a>(names: &[&'a str]) -> Option<&'a str> {
    if names.len() <= 16 {
        return (1..names.len()).find(|&i| names[..i].contains(&names[i])).map(|i| names[i]);
    }
    let mut seen = HashSet::new();
    names.iter().copied().find(|name| !seen.insert(*name))
}

impl Names {
    /// Checks that the names are distinct and match `[A-Za-z_][A-Za-z0-9_]*`.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Names> {
        let names: SmallVec<[&str; 8]> = names.into_iter().collect();
        let mut text = SmallVec::<[u8; 128]>::new();
        for name in &names {
            require!(
                is_identifier(name),
                Value,
                "{name:?} is not a valid dimension name: expected ASCII letters, digits and \
                 underscores, not starting with a digit"
            );
            text.extend_from_slice(name.as_bytes());
            text.push(b' ');
        }
        if let Some(name) = first_repeated(&names) {
            fail!(Value, "dimension names must be distinct, got '{name}' more than once");
        }
        Ok(Names { text: Arc::from(str::from_utf8(&text)?), len: names.len() })
    }

    /// The number of dimensions.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no dimensions.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The names, in order.
    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.text.split_ascii_whitespace()
    }

    /// The position of `name`, if it is one of these.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.iter().position(|candidate| candidate == name)
    }

    /// The position of `name`, or an error that lists the choices.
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
        (0..self.len).filter(|column| !columns.contains(column)).collect()
    }

    /// The names at `columns`, which must not repeat.
    pub fn take(&self, columns: &[usize]) -> Result<Names> {
        let names: SmallVec<[&str; 8]> = self.iter().collect();
        Names::new(columns.iter().map(|&column| names[column]))
    }

    /// These names followed by `others`, or an error if the two share one.
    pub fn chain(&self, others: &Names) -> Result<Names> {
        if let Some(name) = others.iter().find(|name| self.find(name).is_some()) {
            fail!(Value, "'{name}' would be a dimension twice, in {self} and in {others}");
        }
        let text = [&*self.text, &*others.text].concat().into();
        Ok(Names { text, len: self.len + others.len })
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.text.trim_end().replace(' ', ", "))
    }
}
