//! A list of positions along one axis that remembers its shape.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::host::memory;

/// Positions along an axis. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Positions(Repr);

#[derive(Clone, Debug)]
enum Repr {
    Range(Range<usize>),
    List { all: Arc<Vec<u32>>, part: Range<usize>, ascending: bool, end: usize },
}

impl Positions {
    /// Every position of an axis of `len`.
    pub fn all(len: usize) -> Positions {
        Positions::range(0..len)
    }

    /// Consecutive positions.
    pub fn range(range: Range<usize>) -> Positions {
        Positions(Repr::Range(range))
    }

    /// The given positions.
    pub fn new(list: Vec<u32>) -> Positions {
        let len = list.len();
        Positions::part_of(&Arc::new(list), 0..len)
    }

    /// The positions `all[part]`, without copying them.
    pub fn part_of(all: &Arc<Vec<u32>>, part: Range<usize>) -> Positions {
        let list = &all[part.clone()];
        let Some(&first) = list.first() else { return Positions::all(0) };
        let ascending = list.iter().zip(&list[1..]).fold(true, |all, (a, b)| all & (a < b));
        let last = if ascending { list.last() } else { list.iter().max() };
        let end = *last.expect("the list is not empty") as usize + 1;
        if ascending && end - first as usize == list.len() {
            return Positions::range(first as usize..end);
        }
        Positions(Repr::List { all: Arc::clone(all), part, ascending, end })
    }

    /// How many positions there are.
    pub fn len(&self) -> usize {
        match &self.0 {
            Repr::Range(part) | Repr::List { part, .. } => part.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One more than the greatest position: the shortest axis that has them all.
    pub fn end(&self) -> usize {
        match &self.0 {
            Repr::Range(Range { end, .. }) | Repr::List { end, .. } => *end,
        }
    }

    /// The positions as a range if they are consecutive, or else as a list.
    pub fn as_range(&self) -> Result<Range<usize>, &[u32]> {
        match &self.0 {
            Repr::Range(range) => Ok(range.clone()),
            Repr::List { all, part, .. } => Err(&all[part.clone()]),
        }
    }

    /// The positions as a list, whether or not they are consecutive.
    pub fn to_list(&self) -> Result<Cow<'_, [u32]>> {
        match self.as_range() {
            Ok(range) => Ok(memory::collect(range.start as u32..range.end as u32)?.into()),
            Err(list) => Ok(list.into()),
        }
    }

    /// Whether these are all the positions of an axis of `len`, in order.
    pub fn is_all(&self, len: usize) -> bool {
        self.as_range() == Ok(0..len)
    }

    /// The position at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> usize {
        match self.as_range() {
            Ok(range) => range.start + index,
            Err(list) => list[index] as usize,
        }
    }

    /// The positions, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Whether each position is greater than the one before.
    pub fn is_ascending(&self) -> bool {
        !matches!(self.0, Repr::List { ascending: false, .. })
    }

    /// The shortest run of indices that is known to hold every position inside `window`.
    pub fn indices_covering(&self, window: &Range<usize>) -> Range<usize> {
        let count_before = |bound: usize| match self.as_range() {
            Ok(range) => bound.clamp(range.start, range.end) - range.start,
            Err(list) => list.partition_point(|&position| (position as usize) < bound),
        };
        if !self.is_ascending() || (window.start == 0 && window.end >= self.end()) {
            return 0..self.len();
        }
        count_before(window.start)..count_before(window.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_lists_become_ranges() {
        assert_eq!(Positions::new(vec![3, 4, 5]).as_range(), Ok(3..6));
        assert!(Positions::new(vec![3, 5, 4]).as_range().is_err());
        assert_eq!(Positions::new(vec![3, 5, 4]).end(), 6);
        assert!(Positions::new(vec![]).is_all(0));
    }

    #[test]
    fn windows_are_covered() {
        assert_eq!(Positions::range(4..9).indices_covering(&(6..20)), 2..5);
        assert_eq!(Positions::new(vec![1, 4, 6, 9]).indices_covering(&(2..9)), 1..3);
        assert_eq!(Positions::new(vec![9, 4, 6, 1]).indices_covering(&(2..9)), 0..4);
    }
}
