//! The rows for saving, loading and pickling.

use std::path::Path;

use crate::device::{DType, Tensor};
use crate::error::{Result, require};
use crate::io::{self, Content, Data, Input, Loader, State};
use crate::script::*;

readable!(Data, "Labels, a TensorBlock or a TensorMap", |value| {
    View::Object(Object::Labels(labels)) => Data::Labels(labels.clone()),
    View::Object(Object::Block(block)) => Data::Block(block.block.get().into_owned()),
    View::Object(Object::Map(map)) => Data::Map(map.get().into_owned()),
});

readable!(State, "the state of a blockmap object", |value| {
    View::Sequence([version, buffer, device, backend, requires_grad]) => State {
        version: version.get()?,
        buffer: buffer.get()?,
        device: device.get()?,
        backend: backend.get::<&str>()?.into(),
        requires_grad: requires_grad.get::<List<_>>()?.into_vec(),
    },
});

impl From<Data> for Object {
    fn from(data: Data) -> Object {
        match data {
            Data::Labels(labels) => labels.into(),
            Data::Block(block) => block.into(),
            Data::Map(map) => map.into(),
        }
    }
}

impl IntoValue for Data {
    fn into_value(self) -> Value {
        Object::from(self).into_value()
    }
}

impl IntoValue for State {
    fn into_value(self) -> Value {
        let requires_grad = list(Element::Int, self.requires_grad);
        (self.version, self.buffer, self.device, self.backend, requires_grad).into_value()
    }
}

pub const GET_STATE: &str = "__getstate__() -> ((int, Tensor, Tensor?, str, int[]))";
pub const SET_STATE: &str = "__setstate__((int, Tensor, Tensor?, str, int[]) state) -> NoneType";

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
            |path: &Path, backend: Backend| {
                Loader::new($content).origin(backend.or_torch()).load(Input::Path(path))?
            }
        )
    };
    ($name:literal, $class:literal, $content:expr, buffer) => {
        row!(
            Operator,
            concat!($name, r#"(Tensor buffer, str array_backend="torch") -> "#, $class),
            |buffer: Tensor, backend: Backend| {
                Loader::new($content).origin(backend.or_torch()).load(Input::Buffer(&buffer))?
            }
        )
    };
}

fn load_custom(input: &Value, is_map: bool, create: &Value) -> Result<Data> {
    let allocator = |shape: &[usize], dtype: DType| {
        let arguments = [list(Element::Int, shape.iter().copied()), dtype.into_value()];
        let array = call_host(create, &arguments)?;
        let Some(Object::Array(this)) = array.object() else { return array.get() };
        require!(!this.is_copy, Value, "expected a contiguous, aligned array in native byte order");
        io::destination(&this.array, this.origin, this.source.clone())
    };
    let loader =
        Loader::new(if is_map { Content::Map } else { Content::Block }).allocator(&allocator);
    match input.view() {
        View::Text(_) => loader.load(Input::Path(input.get()?)),
        _ => loader.load(Input::Buffer(&input.get()?)),
    }
}

pub const OPERATORS: &[Row] = &[
    row!(
        Python,
        "load_custom(Any input, bool is_map, Any create_array)",
        |input: &Value, is_map: bool, create: &Value| load_custom(input, is_map, create)?
    ),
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
