//! The rows for saving, loading, pickling and batching.

use std::path::Path;

use crate::device::{DType, Device, Tensor};
use crate::error::{Result, require};
use crate::io::{self, Content, Data, Input, Loader, State};
use crate::labels::{Names, Rows, Table};
use crate::model::{Selection, TensorMap};
use crate::ops::DifferentKeys;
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

/// The keys to load.
struct Keys(Table);

impl Keys {
    fn of(Selection(pairs): Selection<'_>) -> Result<Keys> {
        let names = Names::new(pairs.iter().map(|pair| pair.0))?;
        let row: Vec<i32> = pairs.iter().filter_map(|pair| pair.1.try_into().ok()).collect();
        // No key has a value beyond 32 bits.
        let (row, len) = if row.len() == pairs.len() { (&row[..], 1) } else { (&[][..], 0) };
        Ok(Keys(Table::from_rows(names, Rows::new(row, pairs.len(), len))?))
    }
}

readable!(Keys, "a dict, a LabelsEntry or Labels", |value| {
    View::Object(Object::Labels(labels)) => Keys(labels.table()?.clone()),
    View::Object(Object::Entry(_)) | View::Dict(_) => Keys::of(value.get()?)?,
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

/// What the operators that load have been asked for. Each has only the options that apply to it.
#[derive(Default)]
struct Options {
    device: Option<Device>,
    mmap: bool,
    keys: Option<Keys>,
}

fn load(content: Content, input: Input<'_>, backend: Backend, options: Options) -> Result<Data> {
    let loader = Loader::new(content).origin(backend.or_torch()).mapped(options.mmap);
    let loader = options.device.map_or(loader, |device| loader.device(device));
    options.keys.as_ref().map_or(loader, |keys| loader.keys(&keys.0)).load(input)
}

macro_rules! loader {
    (@schema file) => { "str file" };
    (@schema buffer) => { "Tensor buffer" };
    (@schema device) => { "Device? device=None" };
    (@schema mmap) => { "bool mmap=False" };
    (@schema keys) => { "Any? keys=None" };
    (@type file) => { &Path };
    (@type buffer) => { Tensor };
    (@input file $path:ident) => { Input::Path($path) };
    (@input buffer $buffer:ident) => { Input::Buffer(&$buffer) };
    ($name:literal, $class:literal, $content:expr, $source:ident, $($option:ident),*) => {
        row!(
            Operator,
            concat!(
                $name, "(", loader!(@schema $source), r#", str array_backend="torch""#,
                $(", ", loader!(@schema $option),)* ") -> ", $class
            ),
            call,
            |source: loader!(@type $source), backend: Backend| {
                let mut options = Options::default();
                $(options.$option = call.read()?;)*
                load($content, loader!(@input $source source), backend, options)?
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
    loader!("load", "TensorMap", Content::Map, file, device, mmap, keys),
    loader!("load_block", "TensorBlock", Content::Block, file, device, mmap),
    loader!("load_labels", "Labels", Content::Labels, file, device),
    loader!("load_buffer", "TensorMap", Content::Map, buffer, device, keys),
    loader!("load_block_buffer", "TensorBlock", Content::Block, buffer, device),
    loader!("load_labels_buffer", "Labels", Content::Labels, buffer, device),
    row!(
        Python,
        "collate(Any[] items, str different_keys, str? add_dimension)",
        |items: Vec<Data>, rule: DifferentKeys, name: Option<&str>| io::collate(items, rule, name)?
    ),
    row!(
        Python,
        "ordered_like(TensorMap tensor, TensorMap like)",
        |tensor: TensorMap, like: TensorMap| io::ordered_like(tensor, &like)?
    ),
];
