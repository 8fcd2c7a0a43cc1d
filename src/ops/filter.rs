//! Keeping some of the blocks of a map.

use crate::error::Result;
use crate::model::{Labels, TensorMap};
use crate::script::operations;

fn keeping(tensor: &TensorMap, kept: impl Iterator<Item = u32>, copy: bool) -> Result<TensorMap> {
    let (keys, kept) = tensor.keys().table()?.take(kept.map(i64::from).collect::<Vec<_>>().into_iter())?;
    let blocks = kept.iter().map(|&index| tensor.blocks()[index as usize].clone()).collect();
    let result = tensor.derive(tensor.keys().with_table(keys), blocks);
    if copy { result.copy() } else { Ok(result) }
}

operations! {
    section: "Selecting blocks";

    /// Keeps the blocks whose key matches an entry of `keys`, in the order of `Labels.select`.
    ///
    /// The result shares its arrays with `tensor`, unless `copy` is set.
    pub fn filter_blocks(tensor: TensorMap, keys: &Labels, copy: bool = False) -> Result<TensorMap> {
        keeping(&tensor, tensor.keys().table()?.select(keys.table()?)?.into_iter(), copy)
    }

    /// Removes the blocks whose key matches an entry of `keys`.
    ///
    /// The result shares its arrays with `tensor`, unless `copy` is set.
    pub fn drop_blocks(tensor: TensorMap, keys: &Labels, copy: bool = False) -> Result<TensorMap> {
        let (ours, mut stays) = (tensor.keys().table()?, vec![true; tensor.blocks().len()]);
        let dropped = ours.matching(&ours.names().positions(keys.names())?, keys.table()?.rows())?;
        dropped.into_iter().for_each(|index| stays[index as usize] = false);
        keeping(&tensor, (0..).zip(stays).filter_map(|(index, stays)| stays.then_some(index)), copy)
    }

    /// Removes the blocks that have no sample or no property.
    ///
    /// The result shares its arrays with `tensor`, unless `copy` is set.
    pub fn drop_empty_blocks(tensor: TensorMap, copy: bool = False) -> Result<TensorMap> {
        let full = (0..).zip(tensor.blocks()).filter(|(_, block)| !block.shape().contains(&0));
        keeping(&tensor, full.map(|(index, _)| index), copy)
    }
}
