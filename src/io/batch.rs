//! Joining the items of a dataset into a batch.
//!
//! Unlike the result of a plain join, a batch of one item is like any other: it has its own
//! arrays, and the added dimension. The last batch of an epoch can be that one.

use super::{Content, Data};
use crate::error::{Context, Result, fail, require};
use crate::host::threads;
use crate::labels::{Order, Table};
use crate::model::{Labels, TensorBlock, TensorMap};
use crate::ops::{self, Axis, DifferentKeys};
use crate::plan::{self, Side};

fn maps(items: Vec<TensorMap>, rule: DifferentKeys, tag: Option<&str>) -> Result<TensorMap> {
    let is_common = |(key, value): &&(String, String)| {
        items.iter().all(|item| item.get_info(key) == Some(value))
    };
    let info = items[0].info().iter().filter(is_common).cloned().collect();
    let joined = match &items[..] {
        [only] => {
            let no_keys = only.keys().with_table(only.keys().table()?.subset(&[])?);
            let pair = vec![only.clone(), TensorMap::new(no_keys, Vec::new())?];
            ops::join(pair, Axis::Samples, DifferentKeys::Union, tag)?
        }
        _ => ops::join(items, Axis::Samples, rule, tag)?,
    };
    Ok(joined.with_info(info))
}

fn blocks(items: Vec<TensorBlock>, tag: Option<&str>) -> Result<TensorBlock> {
    if items.len() > 1 {
        return ops::join_blocks(items, Axis::Samples, tag);
    }
    let only = TensorMap::new(items[0].samples().with_table(Table::single()), items)?;
    Ok(maps(vec![only], DifferentKeys::Union, tag)?.blocks()[0].clone())
}

fn labels(items: &[Labels], tag: Option<&str>) -> Result<Labels> {
    let first = &items[0];
    let mut tables = Vec::with_capacity(items.len());
    for item in items {
        let (ours, theirs) = (first.names(), item.names());
        require!(ours == theirs, NotEqual, "the labels differ in their names: {ours} and {theirs}");
        tables.push(first.tables_with(item)?.1);
    }
    let joined = match tag {
        Some(name) => {
            plan::stacked(&tables, &Table::range(name, items.len())?, Side::Last, Order::FirstSeen)?
        }
        None => plan::concatenated(&tables)
            .context("the inputs share entries, which `add_dimension` would tell apart")?,
    };
    Ok(first.with_table(joined.table))
}

fn joined(items: Vec<Data>, rule: DifferentKeys, tag: Option<&str>) -> Result<Data> {
    let Some(content) = items.first().map(Data::content) else {
        fail!(Value, "expected at least one item")
    };
    let (mut all_labels, mut all_blocks, mut all_maps) = (Vec::new(), Vec::new(), Vec::new());
    for (index, item) in items.into_iter().enumerate() {
        let (expected, found) = (content.describe(), item.content().describe());
        require!(
            item.content() == content,
            Type,
            "expected {expected} as item {index}, got {found}"
        );
        match item {
            Data::Labels(labels) => all_labels.push(labels),
            Data::Block(block) => all_blocks.push(block),
            Data::Map(map) => all_maps.push(map),
        }
    }
    Ok(match content {
        Content::Labels => Data::Labels(labels(&all_labels, tag)?),
        Content::Block => Data::Block(blocks(all_blocks, tag)?),
        Content::Map => Data::Map(maps(all_maps, rule, tag)?),
    })
}

/// Joins maps or blocks along their samples, as [`ops::join`] does, or labels one after another.
/// A batch of maps keeps the pairs of `info` that all its items have.
pub fn collate(
    items: Vec<Data>,
    different_keys: DifferentKeys,
    add_dimension: Option<&str>,
) -> Result<Data> {
    threads::sparingly(|| joined(items, different_keys, add_dimension))
        .context("cannot join the samples (see `blockmap.collate`)")
}
