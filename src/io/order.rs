//! Putting arrays in the order of another map's, so that processes can combine them by position.

use crate::error::Result;
use crate::model::{Draft, TensorBlock, TensorMap, Values};
use crate::ops;

fn reordered(block: &TensorBlock, like: &TensorBlock) -> Result<Draft<Values>> {
    let mut draft = Draft::bare(block, block.array().clone());
    for (name, like) in like.gradients() {
        draft.gradients.push((name.clone(), reordered(block.gradient(name)?, like)?));
    }
    Ok(draft)
}

/// `map` with its blocks and gradients in the order of those of `like`, which must have the same
/// metadata but for that order. The arrays are shared.
pub fn ordered_like(map: TensorMap, like: &TensorMap) -> Result<TensorMap> {
    ops::equal_metadata_raise(like.clone(), map.clone(), ops::Parts::All, true)?;
    let map = ops::filter_blocks(map, like.keys(), false)?;
    let blocks = map.blocks().iter().zip(like.blocks());
    let blocks = blocks.map(|(block, like)| Ok(reordered(block, like)?.done()));
    Ok(map.derive(map.keys().clone(), blocks.collect::<Result<_>>()?))
}
