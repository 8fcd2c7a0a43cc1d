//! Listing how two objects differ.

use std::collections::BTreeSet;

use crate::error::{Kind, Result};
use crate::io::Data;
use crate::labels::describe_entry;
use crate::model::{TensorBlock, TensorMap};
use crate::ops::{self, metadata};

/// The difference that a comparison has found, if any.
fn found(outcome: Result<()>) -> Result<Option<String>> {
    match outcome {
        Err(error) if Kind::of(&error) == Kind::NotEqual => Ok(Some(format!("{error:#}"))),
        outcome => outcome.map(|()| None),
    }
}

fn info(left: &TensorMap, right: &TensorMap) -> Vec<String> {
    let pairs = |map: &TensorMap| map.info().iter().cloned().collect::<BTreeSet<_>>();
    let (left, right) = (pairs(left), pairs(right));
    let only =
        |side| move |(key, value): &_| format!("only the {side} has the info {key:?}: {value:?}");
    left.difference(&right)
        .map(only("first"))
        .chain(right.difference(&left).map(only("second")))
        .collect()
}

/// One line for each difference; for a block, only its first. NaN equals NaN, values within the
/// tolerances of [`ops::allclose`] are equal, and the order of the blocks does not count.
pub fn differences(left: &Data, right: &Data, rtol: f64, atol: f64) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    if let (Some(ours), Some(theirs)) = (left.blocks().first(), right.blocks().first()) {
        let (ours, theirs) = (ours.dtype()?, theirs.dtype()?);
        lines.extend((ours != theirs).then(|| format!("the dtypes differ: {ours} and {theirs}")));
    }
    let blocks = |left: &TensorBlock, right: &TensorBlock| {
        found(ops::allclose_block_raise(left.clone(), right.clone(), rtol, atol, true))
    };
    match (left, right) {
        (Data::Labels(left), Data::Labels(right)) => {
            lines.extend(found(metadata::same_labels("labels", left, right))?);
        }
        (Data::Block(left), Data::Block(right)) => lines.extend(blocks(left, right)?),
        (Data::Map(left), Data::Map(right)) => {
            lines.extend(info(left, right));
            if let Some(line) = found(metadata::same_names("keys", left.keys(), right.keys()))? {
                return Ok([lines, vec![line]].concat());
            }
            for (side, ours, theirs) in [("first", left, right), ("second", right, left)] {
                let keys = ours.keys().table()?;
                for (index, other) in
                    metadata::blocks_under(ours.keys(), theirs)?.iter().enumerate()
                {
                    let key = || describe_entry(keys.names(), keys.rows().row(index));
                    lines.extend(match other {
                        None => Some(format!("only the {side} has the block {}", key())),
                        Some(_) if side == "second" => None,
                        Some(other) => blocks(&ours.blocks()[index], other)?
                            .map(|line| format!("in the block {}: {line}", key())),
                    });
                }
            }
        }
        _ => {
            let [ours, theirs] = [left, right].map(|data| data.content().describe());
            lines.push(format!("the first holds {ours}, and the second {theirs}"));
        }
    }
    Ok(lines)
}
