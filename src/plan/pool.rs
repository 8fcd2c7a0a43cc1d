//! Many lists of integers in one buffer, so that they reach a device in one copy.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;

/// Lists of integers, one after another. Equal lists are stored once.
#[derive(Default)]
pub struct Pool {
    values: Vec<u32>,
    lists: HashTable<(u64, Range<usize>)>,
    hasher: foldhash::fast::RandomState,
}

impl Pool {
    fn lookup(&self, hash: u64, list: &[u32]) -> Option<usize> {
        let found = self.lists.find(hash, |(_, known)| self.values[known.clone()] == *list);
        found.map(|(_, known)| known.start)
    }

    /// Where `list` starts, if it was added.
    pub fn find(&self, list: &[u32]) -> Option<usize> {
        self.lookup(self.hasher.hash_one(list), list)
    }

    /// Adds `list` unless it is there, and returns where it starts.
    pub fn add(&mut self, list: &[u32]) -> usize {
        let (hash, start) = (self.hasher.hash_one(list), self.values.len());
        self.lookup(hash, list).unwrap_or_else(|| {
            self.values.extend_from_slice(list);
            self.lists.insert_unique(hash, (hash, start..self.values.len()), |known| known.0);
            start
        })
    }

    /// All the lists.
    pub fn values(&self) -> &[u32] {
        &self.values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_lists_are_stored_once() {
        let mut pool = Pool::default();
        assert_eq!([&[4, 5][..], &[4], &[4, 5]].map(|list| pool.add(list)), [0, 2, 0]);
        assert_eq!(pool.values(), [4, 5, 4]);
        assert_eq!((pool.find(&[4]), pool.find(&[5])), (Some(2), None));
    }
}
