//! Editing the dimensions of the labels of a map. The arrays are shared.

use super::Part;
use super::metadata::for_each_key;
use super::planner::{Planner, Step};
use crate::device::Tensor;
use crate::error::{Result, fail, require};
use crate::host::{Buffer, memory};
use crate::labels::Table;
use crate::model::{Draft, Labels, TensorMap, Values};
use crate::plan::Merged;
use crate::script::{FromValue, Value, is_index, operations, typed};

/// The values of a new dimension.
pub enum Column {
    /// The same for every entry.
    Constant(i32),
    /// One for each entry.
    Each(Buffer),
}

impl<'a> FromValue<'a> for Column {
    fn from_value(value: &'a Value) -> Result<Column> {
        if is_index(value) {
            let number: i64 = value.get()?;
            let Ok(number) = number.try_into() else {
                fail!(Value, "label values must fit in 32 bits, got {number}")
            };
            return Ok(Column::Constant(number));
        }
        let values: Tensor = value.get()?;
        let host = values.host()?;
        let shape = &host.layout().shape;
        require!(shape.len() == 1, Value, "expected values with one axis, got the shape {shape:?}");
        Ok(Column::Each(host.to_i32()?))
    }
}

typed! { Column => "Any", "torch.Tensor | int"; }

impl Column {
    fn insert(&self, table: &Table, index: i64, name: &str) -> Result<Table> {
        match self {
            Column::Constant(value) => table.insert(index, name, &memory::collect(std::iter::repeat_n(*value, table.len()))?),
            Column::Each(values) => table.insert(index, name, values),
        }
    }
}

/// Applies `edit` to `part` of the map, and to those labels of gradients that `follows` picks from
/// their position among the axes.
fn edited(
    tensor: &TensorMap,
    part: Part,
    edit: impl Fn(&Table) -> Result<Table>,
    follows: impl Fn(usize, &Labels) -> bool,
) -> Result<TensorMap> {
    if part == Part::Keys {
        let keys = tensor.keys().with_table(edit(tensor.keys().table()?)?);
        return Ok(tensor.derive(keys, tensor.blocks().to_vec()));
    }
    tensor.with_blocks(|blocks| {
        let mut planner = Planner::new(&blocks[0]);
        for_each_key(tensor.keys(), |index| {
            let mut draft: Draft<Values> = Draft::like(&blocks[index], &mut |block| Ok(block.array().clone()))?;
            let mut is_gradient = false;
            draft.visit(&mut |draft| {
                let last = draft.axes.len() - 1;
                for (axis, labels) in draft.axes.iter_mut().enumerate() {
                    let applies = match part {
                        Part::Samples => axis == 0 && (!is_gradient || follows(axis, labels)),
                        Part::Components => (1..last).contains(&axis) && follows(axis, labels),
                        _ => axis == last,
                    };
                    if applies {
                        let table = labels.table()?;
                        let make = || Ok(Merged { table: edit(table)?, places: Vec::new() });
                        *labels = planner.plan(Step::Edited, &[table], make)?.labels.clone();
                    }
                }
                is_gradient = true;
                Ok(())
            })?;
            Ok(draft.done())
        })
    })
}

/// An edit that changes the number or the order of dimensions, which components cannot have.
fn reshaped(tensor: &TensorMap, part: Part, edit: impl Fn(&Table) -> Result<Table>) -> Result<TensorMap> {
    require!(part != Part::Components, Value, "a component has exactly one dimension, which can only be renamed");
    edited(tensor, part, edit, |_, _| false)
}

operations! {
    section: "Dimensions";

    /// Adds a last dimension to the `"keys"`, `"samples"` or `"properties"`.
    ///
    /// `values` is one integer for all entries, or has one for each. Like all the operations on
    /// dimensions, this shares its arrays with `tensor`.
    pub fn append_dimension(tensor: TensorMap, axis: Part, name: &str, values: Column) -> Result<TensorMap> {
        reshaped(&tensor, axis, |table| values.insert(table, table.names().len() as i64, name))
    }

    /// Like `append_dimension`, but puts the dimension before the one at `index`.
    pub fn insert_dimension(tensor: TensorMap, axis: Part, index: i64, name: &str, values: Column) -> Result<TensorMap> {
        reshaped(&tensor, axis, |table| values.insert(table, index, name))
    }

    /// Removes a dimension of the `"keys"`, `"samples"` or `"properties"`, whose entries must
    /// remain unique.
    pub fn remove_dimension(tensor: TensorMap, axis: Part, name: &str) -> Result<TensorMap> {
        reshaped(&tensor, axis, |table| table.remove(name))
    }

    /// Reorders the dimensions of the `"keys"`, `"samples"` or `"properties"`.
    pub fn permute_dimensions(tensor: TensorMap, axis: Part, dimensions_indexes: Vec<i64>) -> Result<TensorMap> {
        reshaped(&tensor, axis, |table| table.permute(&dimensions_indexes))
    }

    /// Renames a dimension of the `"keys"`, `"samples"`, `"components"` or `"properties"`, in the
    /// gradients too.
    pub fn rename_dimension(tensor: TensorMap, axis: Part, old: &str, new: &str) -> Result<TensorMap> {
        if let (Part::Components, Some(first)) = (axis, tensor.blocks().first()) {
            let (mut is_known, mut clashes) = (false, false);
            first.walk(&mut |block| {
                let has = |name| block.components().iter().any(|labels| labels.names().find(name).is_some());
                is_known |= has(old);
                clashes |= has(old) && has(new) && old != new;
            });
            require!(is_known, Value, "there is no component {old:?}");
            require!(!clashes, Value, "there is already a component {new:?}");
        }
        // The first dimension of a gradient's samples is not one of its parent's, whatever its name.
        let follows = |axis, labels: &Labels| labels.names().find(old).is_some_and(|at| (axis, at) != (0, 0));
        edited(&tensor, axis, |table| table.rename(old, new), follows)
    }
}
