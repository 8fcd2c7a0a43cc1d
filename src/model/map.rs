//! One block for each key.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Labels, LabelsEntry, Memo, TensorBlock};
use crate::device::{DType, Device};
use crate::error::{Context, Result, fail, require};
use crate::labels::{Names, Rows, describe_entry};

#[derive(Clone)]
struct Inner {
    keys: Labels,
    blocks: Vec<TensorBlock>,
    info: Vec<(String, String)>,
    memo: Memo,
}

/// A block-sparse tensor: blocks with the same dimensions, dtype, device and gradients, each
/// under one entry of the keys.
#[derive(Clone)]
pub struct TensorMap(Arc<Inner>);

/// Values for some dimensions of the keys, in any order. Values beyond 32 bits match nothing.
#[derive(Clone, Debug, Default)]
pub struct Selection<'a>(pub SmallVec<[(&'a str, i64); 6]>);

impl<'a> Selection<'a> {
    /// The names and values of an entry.
    pub fn of(entry: &'a LabelsEntry) -> Result<Selection<'a>> {
        let values = entry.row()?.iter().map(|&value| value.into());
        Ok(Selection(entry.labels().names().iter().zip(values).collect()))
    }

    /// The names and values of labels that have exactly one entry.
    pub fn of_labels(labels: &'a Labels) -> Result<Selection<'a>> {
        let len = labels.len();
        require!(len == 1, Value, "a selection of blocks must have one entry, got {len}");
        let values = labels.table()?.rows().row(0).iter().map(|&value| value.into());
        Ok(Selection(labels.names().iter().zip(values).collect()))
    }
}

impl TensorMap {
    /// A map that shares `blocks`.
    pub fn new(keys: Labels, blocks: Vec<TensorBlock>) -> Result<TensorMap> {
        let (expected, found) = (keys.len(), blocks.len());
        require!(
            expected == found,
            Value,
            "expected {expected} blocks, one for each key, got {found}"
        );
        let map = TensorMap::from_parts(keys, blocks);
        let (device, dtype) = (map.device(), map.dtype()?);
        map.for_each_block(|block| {
            let found = block.device();
            require!(found == device, Value, "the keys are on {device}, but the block on {found}");
            block.check_origin(&map.blocks()[0])?;
            block.check_like(&map.blocks()[0])?;
            block.check(dtype)
        })?;
        Ok(map)
    }

    /// A map from parts that fit together by construction.
    pub(crate) fn from_parts(keys: Labels, blocks: Vec<TensorBlock>) -> TensorMap {
        debug_assert_eq!(keys.len(), blocks.len());
        TensorMap(Arc::new(Inner { keys, blocks, info: Vec::new(), memo: Memo::default() }))
    }

    /// The result of an operation on this map, which keeps its `info`.
    pub(crate) fn derive(&self, keys: Labels, blocks: Vec<TensorBlock>) -> TensorMap {
        TensorMap::from_parts(keys, blocks).with_info(self.info().to_vec())
    }

    /// The keys.
    pub fn keys(&self) -> &Labels {
        &self.0.keys
    }

    /// The blocks, in the order of the keys.
    pub fn blocks(&self) -> &[TensorBlock] {
        &self.0.blocks
    }

    /// The device of the keys and the blocks.
    pub fn device(&self) -> Device {
        self.keys().device()
    }

    /// The dtype of the blocks; float32 if there are none.
    pub fn dtype(&self) -> Result<DType> {
        self.blocks().first().map_or(Ok(DType::F32), TensorBlock::dtype)
    }

    /// Where the bindings keep their objects for the keys and the blocks.
    pub(crate) fn memo(&self) -> &Memo {
        &self.0.memo
    }

    fn for_each_block(&self, check: impl Fn(&TensorBlock) -> Result<()>) -> Result<()> {
        let mut blocks = self.blocks().iter().enumerate();
        blocks.try_for_each(|(i, block)| check(block).with_context(|| format!("in block {i}")))
    }

    /// Checks that no array was changed in place so that it no longer fits; returns the dtype.
    pub fn check(&self) -> Result<DType> {
        let dtype = self.dtype()?;
        self.for_each_block(|block| block.check(dtype))?;
        Ok(dtype)
    }

    /// The positions of the keys that match `selection`, ascending.
    pub fn matching(&self, selection: &Selection<'_>) -> Result<SmallVec<[u32; 4]>> {
        let keys = self.keys().table()?;
        let width = keys.names().len();
        let mut row = SmallVec::<[i32; 8]>::from_elem(0, width);
        let (mut columns, mut fits) = (SmallVec::<[usize; 8]>::new(), true);
        for &(name, value) in &selection.0 {
            let column = keys.names().position(name).context("cannot select blocks")?;
            require!(!columns.contains(&column), Value, "'{name}' is selected twice");
            columns.push(column);
            row[column] = value as i32;
            fits &= i32::try_from(value).is_ok();
        }
        let mut found = SmallVec::new();
        if fits && columns.len() == width {
            found.extend(keys.position(&row)?.map(|at| at as u32));
        } else if fits {
            columns.sort_unstable();
            let values: SmallVec<[i32; 8]> = columns.iter().map(|&column| row[column]).collect();
            found = keys.matching(&columns, Rows::new(&values, values.len(), 1))?.into();
        }
        Ok(found)
    }

    /// The position of the one key that matches `selection`.
    pub fn find(&self, selection: &Selection<'_>) -> Result<usize> {
        let found = self.matching(selection)?;
        if let [index] = found[..] {
            return Ok(index as usize);
        }
        let (names, values): (Vec<&str>, Vec<i64>) = selection.0.iter().copied().unzip();
        let (entry, count) = (describe_entry(&Names::new(names)?, &values), found.len());
        match values.is_empty() {
            true => fail!(Value, "this map has {count} blocks: give a selection that matches one"),
            false => fail!(Value, "expected one block to match {entry}, found {count}"),
        }
    }

    /// The free-form pairs stored with the map, in the order in which they were first set.
    pub fn info(&self) -> &[(String, String)] {
        &self.0.info
    }

    /// The value of one key of the `info`.
    pub fn get_info(&self, key: &str) -> Option<&str> {
        self.info().iter().find(|(other, _)| other == key).map(|(_, value)| &**value)
    }

    /// With these pairs, whose keys are distinct, as its `info`.
    pub fn with_info(mut self, info: Vec<(String, String)>) -> TensorMap {
        Arc::make_mut(&mut self.0).info = info;
        self
    }

    /// Sets one pair of the `info`. Other handles on this map do not change.
    pub fn set_info(&mut self, key: &str, value: &str) {
        let info = &mut Arc::make_mut(&mut self.0).info;
        match info.iter_mut().find(|(other, _)| other == key) {
            Some((_, old)) => *old = value.into(),
            None => info.push((key.into(), value.into())),
        }
    }
}
