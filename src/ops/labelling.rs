//! Between labels and plain arrays.

use hashbrown::HashSet;
use smallvec::{SmallVec, smallvec};

use super::Axis;
use crate::device::{Aten, Blank, DType};
use crate::error::{Context, Result, fail, require};
use crate::host::{Buffer, memory};
use crate::labels::{ABSENT, Groups, Names, Order, Rows, Table};
use crate::model::{Home, Labels, TensorBlock, TensorMap, Values};
use crate::plan;
use crate::script::operations;

fn distinct(blocks: &[TensorBlock], axis: Axis, names: &Names, gradient: Option<&str>) -> Result<Table> {
    let (mut seen, mut parts, mut len) = (HashSet::<_, foldhash::fast::RandomState>::default(), Vec::new(), 0);
    for block in blocks {
        let table = axis.of(gradient.map_or(Ok(block), |name| block.gradient(name))?).table()?;
        if seen.insert(table) {
            let columns = table.names().positions(names).with_context(|| format!("in the {axis}"))?;
            let projected = table.rows().project(&columns)?;
            let rows = Rows::new(&projected, columns.len(), table.len());
            let firsts = Groups::new(rows, Order::Sorted)?.firsts;
            parts.push(rows.take(&firsts)?);
            len += firsts.len();
        }
    }
    Table::check_len(len)?;
    let mut data = memory::with_capacity(len * names.len())?;
    parts.iter().for_each(|part| data.extend_from_slice(part));
    let rows = Rows::new(&data, names.len(), len);
    let firsts = Groups::new(rows, Order::Sorted)?.firsts;
    Table::derived(names.clone(), rows.take(&firsts)?, firsts.len())
}

/// Every index of an array of `shape`, whose axes are called `names`.
fn grid(names: &[&str], shape: &[usize]) -> Result<Table> {
    let nothing = Table::derived(Names::new([])?, Buffer::unspecified(0)?, 1)?;
    let mut axes = names.iter().zip(shape).rev();
    axes.try_fold(nothing, |fast, (name, &len)| match fast.names().is_empty() {
        true => Table::range(name, len),
        false => plan::product(&Table::range(name, len)?, &fast),
    })
}

operations! {
    section: "Labels and arrays";

    /// The distinct values of the dimensions `names` of the `"samples"` or `"properties"`, over
    /// all blocks, sorted. With `gradient`, those of that gradient.
    pub fn unique_metadata(tensor: TensorMap, axis: Axis, names: Names, gradient: Option<&str> = None) -> Result<Labels> {
        let like = tensor.blocks().first().map_or(tensor.keys(), |block| axis.of(block));
        Ok(like.with_table(distinct(tensor.blocks(), axis, &names, gradient)?))
    }

    /// Like `unique_metadata`, for a block.
    pub fn unique_metadata_block(block: TensorBlock, axis: Axis, names: Names, gradient: Option<&str> = None) -> Result<Labels> {
        Ok(axis.of(&block).with_table(distinct(std::slice::from_ref(&block), axis, &names, gradient)?))
    }

    /// An int32 array with a row for each entry of `labels` and a column for each of `dimension`.
    ///
    /// `dimension` has one of the dimensions of `labels`, with every value that occurs there. Each
    /// row is zero but for a one in the column of its value.
    pub fn one_hot(labels: &Labels, dimension: &Labels) -> Result<Values> {
        let names = dimension.names();
        require!(names.len() == 1, Value, "expected `dimension` to have one name, got {names}");
        let values = labels.table()?.rows().project(&labels.names().positions(names)?)?;
        let found = dimension.table()?.find(Rows::new(&values, 1, labels.len()))?;
        if let Some(row) = found.iter().position(|&column| column == ABSENT) {
            fail!(Value, "entry {row} has {names} = {}, which `dimension` lacks", values[row]);
        }
        let mut blank = Blank::new(&[labels.len(), dimension.len()], DType::I32)?;
        let cells: &mut [i32] = bytemuck::cast_slice_mut(blank.bytes());
        cells.fill(0);
        found.iter().enumerate().for_each(|(row, &column)| cells[row * dimension.len() + column as usize] = 1);
        Ok(Values::new(blank.finish().uploaded(dimension.device())?, dimension.origin()))
    }

    /// A block of `array`, whose labels number the entries of each axis.
    ///
    /// By default the axes are called `sample`, `component_1`, `component_2`, ... and `property`.
    /// With several sample or property names, that many leading or trailing axes become one.
    pub fn block_from_array(
        array: Values,
        sample_names: Option<Vec<&str>> = None,
        component_names: Option<Vec<&str>> = None,
        property_names: Option<Vec<&str>> = None,
    ) -> Result<TensorBlock> {
        let layout = array.read().layout()?;
        let samples = sample_names.unwrap_or_else(|| vec!["sample"]);
        let properties = property_names.unwrap_or_else(|| vec!["property"]);
        let (shape, named) = (&layout.shape, samples.len() + properties.len());
        require!(shape.len() >= named.max(2), Value, "expected at least {} axes, got the shape {shape:?}", named.max(2));
        let middle = samples.len()..shape.len() - properties.len();
        let defaults: Vec<_> = (1..=middle.len()).map(|number| format!("component_{number}")).collect();
        let components = component_names.unwrap_or_else(|| defaults.iter().map(String::as_str).collect());
        let (expected, found) = (middle.len(), components.len());
        require!(expected == found, Value, "expected {expected} component names for the shape {shape:?}, got {found}");

        let home = Home::new(layout.device, array.origin())?;
        let labels = |names: &[&str], shape: &[usize]| grid(names, shape).map(|table| Labels::on(table, home));
        let mut axes: SmallVec<[Labels; 4]> = smallvec![labels(&samples, &shape[..middle.start])?];
        for (name, axis) in components.iter().zip(middle.clone()) {
            axes.push(labels(&[name], &shape[axis..=axis])?);
        }
        axes.push(labels(&properties, &shape[middle.end..])?);
        let new_shape: Vec<i64> = axes.iter().map(|axis| axis.len() as i64).collect();
        let array = match (samples.len(), properties.len()) {
            (1, 1) => array,
            _ => Values::new(array.to_tensor()?.f_reshape(new_shape).aten()?, array.origin()),
        };
        TensorBlock::with_memo(array, axes, Default::default())
    }
}
