//! The rows for saving, loading and pickling.

use std::path::Path;

use super::arguments::{Backend, FromValue, List, readable};
use super::ffi::Element;
use super::object::Object;
use super::results::{IntoValue, New, list};
use super::table::{Row, row};
use super::value::{Value, View};
use crate::device::Tensor;
use crate::error::Result;
use crate::io::{self, Content, Data, State};

readable!(Data, "Labels, a TensorBlock or a TensorMap", |value| {
    View::Object(Object::Labels(labels)) => Data::Labels(labels.clone()),
    View::Object(Object::Block(block)) => Data::Block(block.block.get().into_owned()),
    View::Object(Object::Map(map)) => Data::Map(map.get().into_owned()),
});

readable!(State, "the state of a blockmap object", |value| {
    View::Sequence([version, buffer, device, hollow, requires_grad]) => State {
        version: version.get()?,
        buffer: buffer.get()?,
        device: device.get()?,
        hollow: hollow.get()?,
        requires_grad: requires_grad.get::<List<_>>()?.into_vec(),
    },
});

impl IntoValue for State {
    fn into_value(self) -> Value {
        let requires_grad = list(Element::Int, self.requires_grad);
        (self.version, self.buffer, self.device, self.hollow, requires_grad).into_value()
    }
}

pub const GET_STATE: &str = "__getstate__() -> ((int, Tensor, Tensor?, bool, int[]))";
pub const SET_STATE: &str = "__setstate__((int, Tensor, Tensor?, bool, int[]) state) -> NoneType";

macro_rules! methods {
    ($content:expr) => {
        &[
            row!(Method, "save(str file) -> NoneType", |this: Data, path: &Path| {
                io::save(path, &this)?
            }),
            row!(Method, "save_buffer() -> Tensor", |this: Data| io::save_buffer(&this)?),
            row!(Method, GET_STATE, |this: Data| State::of(&this)?),
            row!(Constructor, SET_STATE, |state: State| New(state.restore($content)?.into())),
        ]
    };
}

pub const LABELS: &[Row] = methods!(Content::Labels);
pub const BLOCK: &[Row] = methods!(Content::Block);
pub const MAP: &[Row] = methods!(Content::Map);

macro_rules! loader {
    ($name:literal, $class:literal, $content:expr, file) => {
        row!(
            Operator,
            concat!($name, r#"(str file, str array_backend="torch") -> "#, $class),
            |path: &Path, _: Backend| io::load(path, $content)?
        )
    };
    ($name:literal, $class:literal, $content:expr, buffer) => {
        row!(
            Operator,
            concat!($name, r#"(Tensor buffer, str array_backend="torch") -> "#, $class),
            |buffer: Tensor, _: Backend| io::load_buffer(&buffer, $content)?
        )
    };
}

pub const OPERATORS: &[Row] = &[
    row!(Operator, "save(str file, Any data) -> ()", |path: &Path, data: Data| io::save(
        path, &data
    )?),
    row!(Operator, "save_buffer(Any data) -> Tensor", |data: Data| io::save_buffer(&data)?),
    loader!("load", "TensorMap", Content::Map, file),
    loader!("load_block", "TensorBlock", Content::Block, file),
    loader!("load_labels", "Labels", Content::Labels, file),
    loader!("load_buffer", "TensorMap", Content::Map, buffer),
    loader!("load_block_buffer", "TensorBlock", Content::Block, buffer),
    loader!("load_labels_buffer", "Labels", Content::Labels, buffer),
];
