//! The rows of `TensorMap`.

use super::block::target;
use crate::device::{DType, Device, Scalar};
use crate::error::{Result, position};
use crate::labels::Names;
use crate::model::{Labels, Selection, TensorBlock, TensorMap, Values};
use crate::ops::{self, DifferentKeys, KeysToMove, Operand};
use crate::script::*;

readable!(KeysToMove, "a name, a sequence of names or Labels", |value| {
    View::Text(_) | View::Sequence(_) => KeysToMove::Names(value.get()?),
    View::Object(Object::Labels(labels)) if labels.is_empty() => {
        KeysToMove::Names(labels.names().clone())
    }
    View::Object(Object::Labels(labels)) => KeysToMove::Entries(labels.table()?.clone()),
});

readable!(Selection<'a>, "a position, a dict, a LabelsEntry or Labels", |value| {
    View::None => Selection::default(),
    View::Object(Object::Entry(entry)) => Selection::of(entry)?,
    View::Object(Object::Labels(labels)) => Selection::of_labels(labels)?,
    View::Dict(_) => {
        let mut selection = Selection::default();
        value.for_each_item(|name, value| {
            selection.0.push((name.get()?, value.get()?));
            Ok(())
        })?;
        selection
    }
});

/// The blocks, and after them the keys.
fn parts(this: &TensorMap) -> &Parts {
    Parts::of(this.memo(), this.blocks().len() + 1)
}

fn view(this: &TensorMap, index: usize) -> Value {
    parts(this).get(index, || new_view(this, index))
}

fn new_view(this: &TensorMap, index: usize) -> BlockObject {
    BlockObject::new(this.blocks()[index].clone(), Place::InMap)
}

fn all_views(this: &TensorMap) -> impl Iterator<Item = Value> {
    let len = this.blocks().len();
    let parts = Parts::filled(this.memo(), len + 1, |index| new_view(this, index));
    (0..len).map(|index| parts.get(index, || new_view(this, index)))
}

fn block_at(this: &TensorMap, index: i64) -> Result<Value> {
    Ok(view(this, position(index, this.blocks().len(), "blocks")?))
}

fn block(this: &TensorMap, selection: &Value) -> Result<Value> {
    match selection.view() {
        View::None if this.blocks().len() == 1 => Ok(view(this, 0)),
        View::Number(_) | View::Bool(_) | View::Tensor(_) => block_at(this, selection.get()?),
        _ => Ok(view(this, this.find(&selection.get()?)?)),
    }
}

fn blocks_at(this: &TensorMap, indices: impl IntoIterator<Item = i64>) -> Result<Value> {
    let blocks = indices.into_iter().map(|index| block_at(this, index));
    Ok(list(Element::TensorBlock, blocks.collect::<Result<List<_>>>()?))
}

fn blocks(this: &TensorMap, selection: &Value) -> Result<Value> {
    let len = this.blocks().len();
    match selection.view() {
        View::None => Ok(list(Element::TensorBlock, all_views(this))),
        _ if is_index(selection) => blocks_at(this, [selection.get()?]),
        _ if is_vector(selection) => blocks_at(this, selection.get::<Integers>()?.indices(len)?),
        _ => blocks_at(this, this.matching(&selection.get()?)?.into_iter().map(i64::from)),
    }
}

/// The names of the dimensions along some axes, which all blocks share.
fn names(this: &TensorMap, axes: fn(&TensorBlock) -> &[Labels]) -> Value {
    let labels = this.blocks().first().into_iter().flat_map(axes);
    list(Element::Text, labels.flat_map(|labels| labels.names().iter()))
}

pub const METHODS: &[Row] = &[
    row!(
        Constructor,
        "__init__(Labels keys, TensorBlock[] blocks) -> NoneType",
        call,
        |keys: &Labels, blocks: Vec<TensorBlock>| {
            let keys = match blocks.first().map(TensorBlock::device) {
                Some(device) if device != keys.device() => call.follow(keys, device)?,
                _ => keys.clone(),
            };
            New(TensorMap::new(keys, blocks)?.into())
        }
    ),
    row!(Getter, "keys() -> Labels", |this: Map| {
        parts(&this).get(this.blocks().len(), || this.keys().clone())
    }),
    row!(Getter, "sample_names() -> str[]", |this: Map| {
        names(&this, |block| std::slice::from_ref(block.samples()))
    }),
    row!(Getter, "component_names() -> str[]", |this: Map| {
        names(&this, TensorBlock::components)
    }),
    row!(Getter, "property_names() -> str[]", |this: Map| {
        names(&this, |block| std::slice::from_ref(block.properties()))
    }),
    row!(Getter, "device() -> Device", |this: Map| this.device()),
    row!(Getter, "dtype() -> ScalarType", |this: Map| this.dtype()?),
    row!(Getter, "is_view() -> bool", |_: Map| false),
    row!(Quick, "__len__() -> int", |this: Map| this.blocks().len()),
    row!(Method, "__str__() -> str", |this: Map| this.print(Some(7))?),
    row!(Method, "__repr__() -> str", |this: Map| this.print(None)?),
    row!(Method, "print(int max_keys) -> str", |this: Map, most: Limit| this.print(most.0)?),
    row!(Method, "copy(bool deep=True) -> TensorMap", |this: Map, deep: bool| {
        if deep { this.copy()? } else { this.into_owned() }
    }),
    row!(Quick, "items() -> ((LabelsEntry, TensorBlock)[])", |this: Map| {
        let item = |(index, block)| Ok((this.keys().entry(index)?, block));
        list(
            Element::KeyedBlock,
            (0..).zip(all_views(&this)).map(item).collect::<Result<Vec<_>>>()?,
        )
    }),
    row!(Quick, "__getitem__(Any selection) -> TensorBlock", |this: Map, which: &Value| {
        block(&this, which)?
    }),
    row!(Quick, "block(Any? selection=None) -> TensorBlock", |this: Map, which: &Value| {
        block(&this, which)?
    }),
    row!(Quick, "blocks(Any? selection=None) -> TensorBlock[]", |this: Map, which: &Value| {
        blocks(&this, which)?
    }),
    row!(Quick, "block_by_id(int index) -> TensorBlock", |this: Map, index: i64| {
        block_at(&this, index)?
    }),
    row!(Quick, "blocks_by_id(int[] indices) -> TensorBlock[]", |this: Map, at: Integers| {
        blocks_at(&this, at.indices(this.blocks().len())?)?
    }),
    row!(
        Method,
        "keys_to_samples(Any keys_to_move, Scalar fill_value=0, bool sort_samples=True) -> TensorMap",
        |this: Map, keys: KeysToMove, fill: Scalar, sort: bool| {
            this.keys_to_samples(&keys, fill, sort)?
        }
    ),
    row!(
        Method,
        "keys_to_properties(Any keys_to_move, Scalar fill_value=0, bool sort_samples=True) \
         -> TensorMap",
        |this: Map, keys: KeysToMove, fill: Scalar, sort: bool| {
            this.keys_to_properties(&keys, fill, sort)?
        }
    ),
    row!(
        Method,
        "components_to_properties(Any dimensions) -> TensorMap",
        |this: Map, names: Names| this.components_to_properties(&names)?
    ),
    row!(
        Quick,
        "set_info(str key, str value) -> NoneType",
        |this: &Shared<TensorMap>, key: &str, value: &str| {
            this.update(|map| {
                map.set_info(key, value);
                Ok(())
            })?
        }
    ),
    row!(Quick, "get_info(str key) -> str?", |this: Map, key: &str| {
        this.get_info(key).map(String::from)
    }),
    row!(Quick, "info() -> Dict(str, str)", |this: Map| this.info()),
    row!(
        Method,
        "to(Any? _0=None, Any? _1=None, ScalarType? dtype=None, Device? device=None, \
         str? array_backend=None, bool non_blocking=False, str? arrays=None) -> TensorMap",
        |this: Map,
         first: &Value,
         second: &Value,
         dtype: Option<DType>,
         device: Option<Device>,
         backend: Backend,
         non_blocking: bool,
         alias: Backend| {
            this.to(target([first, second], dtype, device, non_blocking, [backend, alias])?)?
        }
    ),
    row!(Method, "pin_memory() -> TensorMap", |this: Map| this.pin_memory()?),
    row!(Method, "__add__(Any other) -> TensorMap", |this: TensorMap, other: Operand| {
        ops::add(this, other, DifferentKeys::Error)?
    }),
    row!(Method, "__sub__(Any other) -> TensorMap", |this: TensorMap, other: Operand| {
        ops::subtract(this, other, DifferentKeys::Error)?
    }),
    row!(Method, "__mul__(Any other) -> TensorMap", |this: TensorMap, other: Operand| {
        ops::multiply(this, other)?
    }),
    row!(Method, "__truediv__(Any other) -> TensorMap", |this: TensorMap, other: Operand| {
        ops::divide(this, other)?
    }),
    row!(Method, "__pow__(Scalar other) -> TensorMap", |this: TensorMap, other: f64| ops::pow(
        this, other
    )?),
    row!(
        Method,
        "__matmul__(TensorMap other) -> TensorMap",
        |this: TensorMap, other: TensorMap| { ops::dot(this, other)? }
    ),
    row!(Method, "__rsub__(Scalar other) -> TensorMap", |this: Map, other: f64| this
        .subtracted_from(other)?),
    row!(Method, "__rtruediv__(Scalar other) -> TensorMap", |this: Map, other: f64| this
        .divided_into(other)?),
    row!(Method, "__rpow__(Scalar other) -> TensorMap", |this: Map, other: f64| this
        .as_power_of(other)?),
    row!(Method, "__neg__() -> TensorMap", |this: TensorMap| ops::multiply(
        this,
        Operand::Number(-1.0)
    )?),
    row!(Method, "__abs__() -> TensorMap", |this: TensorMap| ops::abs(this)?),
    row!(Quick, "_arrays() -> Tensor[]", |this: Map| super::block::arrays(this.blocks())?),
    row!(
        Method,
        "_with_arrays(Tensor[] arrays) -> TensorMap",
        |this: Map, arrays: List<Values>| this.with_arrays(arrays.into_vec())?
    ),
];

/// What `make generate` writes the wrappers and the reference of the operations from.
pub const DESCRIPTION: &[Row] =
    &[row!(Python, "describe_operations(NoneType unused)", |_: &Value| {
        serde_json::Value::from_iter(ops::operations().map(Operation::describe)).to_string()
    })];
