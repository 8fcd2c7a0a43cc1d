//! The rows of `TensorMap`.

use super::arguments::{Backend, FromValue, Integers, Limit, List, is_index, readable, target};
use super::ffi::Element;
use super::object::{BlockObject, Object, Place, Shared};
use super::results::{New, list};
use super::table::{Row, row};
use super::value::{Value, View};
use crate::device::{DType, Device, Scalar, Tensor};
use crate::error::Result;
use crate::labels::Names;
use crate::model::{Labels, Selection, TensorBlock, TensorMap};
use crate::ops::KeysToMove;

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
        let pairs = value.items().into_iter().flatten();
        Selection(pairs.map(|(name, value)| Ok((name.get()?, value.get()?))).collect::<Result<_>>()?)
    }
});

fn view(block: &TensorBlock) -> BlockObject {
    BlockObject::new(block.clone(), Place::InMap)
}

fn block(this: &TensorMap, selection: &Value) -> Result<BlockObject> {
    Ok(view(match selection.view() {
        View::None if this.blocks().len() == 1 => &this.blocks()[0],
        _ if is_index(selection) => this.block_at(selection.get()?)?,
        _ => this.block(&selection.get()?)?,
    }))
}

fn blocks_at(this: &TensorMap, indices: impl IntoIterator<Item = i64>) -> Result<Value> {
    let blocks = indices.into_iter().map(|index| this.block_at(index).map(view));
    Ok(list(Element::TensorBlock, blocks.collect::<Result<List<_>>>()?))
}

fn blocks(this: &TensorMap, selection: &Value) -> Result<Value> {
    match selection.view() {
        View::None => Ok(list(Element::TensorBlock, this.blocks().iter().map(view))),
        _ if is_index(selection) => blocks_at(this, [selection.get()?]),
        View::Sequence(_) | View::Tensor(_) => {
            blocks_at(this, selection.get::<Integers>()?.indices(this.blocks().len())?)
        }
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
        |keys: &Labels, blocks: List<TensorBlock>| {
            New(TensorMap::new(keys.clone(), blocks.into_vec())?.into())
        }
    ),
    row!(Getter, "keys() -> Labels", |this: TensorMap| this.keys().clone()),
    row!(Getter, "sample_names() -> str[]", |this: TensorMap| {
        names(&this, |block| std::slice::from_ref(block.samples()))
    }),
    row!(Getter, "component_names() -> str[]", |this: TensorMap| {
        names(&this, TensorBlock::components)
    }),
    row!(Getter, "property_names() -> str[]", |this: TensorMap| {
        names(&this, |block| std::slice::from_ref(block.properties()))
    }),
    row!(Getter, "device() -> Device", |this: TensorMap| this.device()),
    row!(Getter, "dtype() -> ScalarType", |this: TensorMap| this.dtype()?),
    row!(Getter, "is_view() -> bool", |_: TensorMap| false),
    row!(Quick, "__len__() -> int", |this: TensorMap| this.blocks().len()),
    row!(Method, "__str__() -> str", |this: TensorMap| this.print(Some(7))?),
    row!(Method, "__repr__() -> str", |this: TensorMap| this.print(None)?),
    row!(Method, "print(int max_keys) -> str", |this: TensorMap, most: Limit| this.print(most.0)?),
    row!(Method, "copy(bool deep=True) -> TensorMap", |this: TensorMap, deep: bool| {
        if deep { this.copy()? } else { this }
    }),
    row!(Quick, "items() -> ((LabelsEntry, TensorBlock)[])", |this: TensorMap| {
        let item = |(index, block)| Ok((this.keys().entry(index)?, view(block)));
        list(Element::KeyedBlock, (0..).zip(this.blocks()).map(item).collect::<Result<Vec<_>>>()?)
    }),
    row!(Quick, "__getitem__(Any selection) -> TensorBlock", |this: TensorMap, which: &Value| {
        block(&this, which)?
    }),
    row!(Quick, "block(Any? selection=None) -> TensorBlock", |this: TensorMap, which: &Value| {
        block(&this, which)?
    }),
    row!(Quick, "blocks(Any? selection=None) -> TensorBlock[]", |this: TensorMap, which: &Value| {
        blocks(&this, which)?
    }),
    row!(Quick, "block_by_id(int index) -> TensorBlock", |this: TensorMap, index: i64| {
        view(this.block_at(index)?)
    }),
    row!(Quick, "blocks_by_id(int[] indices) -> TensorBlock[]", |this: TensorMap, at: Integers| {
        blocks_at(&this, at.indices(this.blocks().len())?)?
    }),
    row!(
        Method,
        "keys_to_samples(Any keys_to_move, Scalar fill_value=0, bool sort_samples=True) -> TensorMap",
        |this: TensorMap, keys: KeysToMove, fill: Scalar, sort: bool| {
            this.keys_to_samples(&keys, fill, sort)?
        }
    ),
    row!(
        Method,
        "keys_to_properties(Any keys_to_move, Scalar fill_value=0, bool sort_samples=True) \
         -> TensorMap",
        |this: TensorMap, keys: KeysToMove, fill: Scalar, sort: bool| {
            this.keys_to_properties(&keys, fill, sort)?
        }
    ),
    row!(
        Method,
        "components_to_properties(Any dimensions) -> TensorMap",
        |this: TensorMap, names: Names| this.components_to_properties(&names)?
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
    row!(Quick, "get_info(str key) -> str?", |this: TensorMap, key: &str| {
        this.info().iter().find(|(other, _)| other == key).map(|(_, value)| value.clone())
    }),
    row!(Quick, "info() -> Dict(str, str)", |this: TensorMap| this.info()),
    row!(
        Method,
        "to(Any? _0=None, Any? _1=None, ScalarType? dtype=None, Device? device=None, \
         str? array_backend=None, bool non_blocking=False, str? arrays=None) -> TensorMap",
        |this: TensorMap, first: &Value, second: &Value, dtype: Option<DType>, device: Option<Device>, _: Backend, non_blocking: bool, _: Backend| {
            this.to(target([first, second], dtype, device, non_blocking)?)?
        }
    ),
    row!(Quick, "_arrays() -> Tensor[]", |this: TensorMap| super::block::arrays(this.blocks())),
    row!(
        Method,
        "_with_arrays(Tensor[] arrays) -> TensorMap",
        |this: TensorMap, arrays: List<Tensor>| this.with_arrays(arrays.into_vec())?
    ),
];
