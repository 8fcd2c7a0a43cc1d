//! The rows that only the `metatensor` namespace has. Each replaces any shared row of its name.
//!
//! Archives hold calls with all their arguments, and the states of objects, so these schemas must
//! stay exactly those of metatensor-torch.

use std::path::Path;

use crate::device::{DType, Tensor};
use crate::error::{Context, Result};
use crate::format::layout::Dialect;
use crate::io::{self, Content, Data, Input, Loader};
use crate::ops::Target;
use crate::script::*;

/// The release of metatensor-torch that the namespace stands for.
const VERSION: &str = "0.10.9";

const PACKED: Dialect = Dialect { keeps_order: false, hollow: false, is_packed: true };

fn save_buffer(data: &Data) -> Result<Tensor> {
    io::to_buffer(data, PACKED).context("cannot save")
}

/// The state is a file, on the CPU unless `map_location` has moved it. The data follows it.
fn restore(content: Content, state: &Tensor) -> Result<Object> {
    let device = state.layout()?.device;
    let target = Target { device: Some(device), ..Target::default() };
    Ok(match Loader::new(content).load(Input::Buffer(state))? {
        Data::Labels(labels) => labels.to(device, None)?.into(),
        Data::Block(block) => block.to(target)?.into(),
        Data::Map(map) => map.to(target)?.into(),
    })
}

macro_rules! loader {
    ($name:literal, $input:literal, $class:ident) => {
        concat!($name, $input, r#", *, str array_backend="torch") -> "#, stringify!($class))
    };
}

/// The methods of a class, and the operators that load it. `cpp/compat.cpp` checks the backend.
macro_rules! class {
    ($class:ident, $content:expr, $load:literal) => {
        (
            Class::$class,
            [
                row!(Method, "__getstate__() -> Tensor", |this: Data| save_buffer(&this)?),
                row!(Method, "save_buffer() -> Tensor", |this: Data| save_buffer(&this)?),
                row!(Method, "save(str file) -> NoneType", |this: Data, path: &Path| {
                    io::to_file(path, &this, PACKED)?
                }),
                row!(Constructor, "__setstate__(Tensor _1) -> NoneType", |state: Tensor| {
                    New(restore($content, &state)?)
                }),
            ],
            [
                row!(Operator, loader!($load, "(str file", $class), |path: &Path| {
                    Loader::new($content).load(Input::Path(path))?
                }),
                row!(
                    Operator,
                    loader!($load, "_buffer(Tensor buffer", $class),
                    |buffer: Tensor| { Loader::new($content).load(Input::Buffer(&buffer))? }
                ),
            ],
        )
    };
}

const CLASSES: [(Class, [Row; 4], [Row; 2]); 3] = [
    class!(Labels, Content::Labels, "load_labels"),
    class!(TensorBlock, Content::Block, "load_block"),
    class!(TensorMap, Content::Map, "load"),
];

const OPERATORS: [Row; 4] = [
    Row {
        role: Role::Operator,
        is_quick: true,
        schema: "version() -> str",
        run: |_| Ok(VERSION.into_value()),
    },
    row!(Operator, "dtype_name(ScalarType dtype) -> str", |dtype: DType| dtype.to_string()),
    row!(Operator, "save.save(str file, Any data) -> ()", |path: &Path, data: Data| {
        io::to_file(path, &data, PACKED)?
    }),
    row!(Operator, "save_buffer(Any data) -> Tensor", |data: Data| save_buffer(&data)?),
];

pub fn rows() -> impl Iterator<Item = (Class, Row)> {
    let methods = CLASSES.into_iter().flat_map(|(class, rows, _)| rows.map(|row| (class, row)));
    let operators = CLASSES.into_iter().flat_map(|(.., loaders)| loaders).chain(OPERATORS);
    methods.chain(operators.map(|row| (Class::None, row)))
}

/// Whether one of these rows takes the place of a shared one.
pub fn replaces(owner: Class, shared: &Row) -> bool {
    rows().any(|(class, row)| class == owner && row.name() == shared.name())
}
