//! Moving dimensions of the keys to the samples or the properties.

use super::assembly::Assembly;
use super::merge::{Merger, tables};
use super::record::{self, Rule};
use crate::device::{Fill, Scalar};
use crate::error::{Context, Result, require};
use crate::labels::{ABSENT, Groups, Names, Order, Rows, Table};
use crate::model::{Draft, TensorBlock, TensorMap};
use crate::plan::{Positions, Side};

/// Which dimensions of the keys to move.
#[derive(Clone, Debug)]
pub enum KeysToMove {
    /// These dimensions, with whatever values each group of blocks has.
    Names(Names),
    /// The dimensions of these labels, with exactly their entries. With no entries, as `Names`.
    Entries(Table),
}

impl KeysToMove {
    fn parts(&self) -> (&Names, Option<&Table>) {
        match self {
            KeysToMove::Names(names) => (names, None),
            KeysToMove::Entries(table) => (table.names(), (!table.is_empty()).then_some(table)),
        }
    }
}

/// The blocks that become one, and the moved part of the key of each.
struct Group<'a> {
    blocks: Vec<&'a TensorBlock>,
    moved: Table,
}

impl TensorMap {
    fn merge_groups<'a>(
        &'a self,
        moved: &Names,
        fill: Scalar,
        merge: impl Fn(&mut Merger, Group<'a>) -> Result<Draft<Assembly<'a>>>,
    ) -> Result<TensorMap> {
        let keys = self.keys().table()?;
        let columns = keys.names().positions(moved)?;
        require!(!keys.is_empty(), Value, "the map has no blocks");
        keys.check_distinct()?;
        let dtype = self.check()?;
        let fill = Fill::new(fill, dtype).context("invalid fill_value")?;

        let kept = keys.names().complement(&columns);
        let (kept_data, moved_data) = (keys.rows().project(&kept)?, keys.rows().project(&columns)?);
        let kept_rows = Rows::new(&kept_data, kept.len(), keys.len());
        let moved_rows = Rows::new(&moved_data, columns.len(), keys.len());
        let groups = Groups::new(kept_rows, Order::FirstSeen)?;

        let mut merger = Merger::new(&self.blocks()[0], fill, Order::Sorted)?;
        let draft = |members: Vec<u32>| {
            let blocks = members.iter().map(|&index| &self.blocks()[index as usize]).collect();
            let moved = Table::derived(moved.clone(), moved_rows.take(&members)?, members.len())?;
            merge(&mut merger, Group { blocks, moved })
        };
        let drafts = groups.members().into_iter().map(draft).collect::<Result<Vec<_>>>()?;
        let keys = match kept.is_empty() {
            true => Table::single(),
            false => {
                let data = kept_rows.take(&groups.firsts)?;
                Table::derived(keys.names().take(&kept)?, data, drafts.len())?
            }
        };
        Ok(self.derive(self.keys().with_table(keys), Draft::finish_all(drafts, Assembly::run)?))
    }

    /// Merges the blocks that agree on the other dimensions of the keys, side by side. The moved
    /// dimensions become the first of the properties, and `fill` stands where a block lacks a
    /// sample.
    pub fn keys_to_properties(
        &self,
        keys: &KeysToMove,
        fill: Scalar,
        sort_samples: bool,
    ) -> Result<TensorMap> {
        let (names, requested) = keys.parts();
        let merged = self.merge_groups(names, fill, |merger, Group { blocks, moved }| {
            let samples =
                merger.union(&tables(&blocks, TensorBlock::samples)?, order(sort_samples))?;
            let mut old = tables(&blocks, TensorBlock::properties)?;
            let mut slots: Vec<u32> = (0..blocks.len() as u32).collect();
            if let Some(requested) = requested {
                require!(
                    old.iter().all(|&table| table == old[0]),
                    Value,
                    "when the values of the keys are given, the blocks to merge must have the \
                     same properties"
                );
                (slots, old) = (requested.find(moved.rows())?, vec![old[0]; requested.len()]);
            }
            let new =
                merger.stacked(&old, requested.unwrap_or(&moved), Side::First, Order::FirstSeen)?;
            if let Some(requested) = requested {
                record::note_rule(&new.labels, Rule::Repeated(requested.len()));
            }
            let place = |&slot: &u32| (slot != ABSENT).then(|| &new.places[slot as usize]);
            let columns: Vec<Option<&Positions>> = slots.iter().map(place).collect();
            merger.merge(&blocks, &samples, &new.labels, &columns)
        });
        merged.with_context(|| format!("cannot move the keys {names} to the properties"))
    }

    /// Merges the blocks that agree on the other dimensions of the keys, one under the other. The
    /// moved dimensions become the last of the samples, and `fill` stands where a block lacks a
    /// property.
    pub fn keys_to_samples(
        &self,
        keys: &KeysToMove,
        fill: Scalar,
        sort_samples: bool,
    ) -> Result<TensorMap> {
        let (names, requested) = keys.parts();
        let context = || format!("cannot move the keys {names} to the samples");
        require!(requested.is_none(), Value, "{}: expected labels with no entries", context());
        let merged = self.merge_groups(names, fill, |merger, Group { blocks, moved }| {
            let old = tables(&blocks, TensorBlock::samples)?;
            let samples = merger.stacked(&old, &moved, Side::Last, order(sort_samples))?;
            let new = merger.union(&tables(&blocks, TensorBlock::properties)?, Order::FirstSeen)?;
            let columns: Vec<_> = new.places.iter().map(Some).collect();
            merger.merge(&blocks, &samples, &new.labels, &columns)
        });
        merged.with_context(context)
    }
}

fn order(sorted: bool) -> Order {
    if sorted { Order::Sorted } else { Order::FirstSeen }
}
