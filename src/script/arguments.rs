//! Reading Rust types out of values.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use smallvec::SmallVec;

use super::object::{Block, BlockObject, Map, Object, Shared};
use super::value::{Value, View};
use crate::device::{DType, Device, Scalar, Tensor};
use crate::error::{Context, Kind, Result, require};
use crate::host::memory;
use crate::labels::Names;
use crate::model::{Labels, LabelsEntry, Origin, TensorBlock, TensorMap};

pub trait FromValue<'a>: Sized {
    fn from_value(value: &'a Value) -> Result<Self>;
}

impl Value {
    #[inline]
    pub fn get<'a, T: FromValue<'a>>(&'a self) -> Result<T> {
        T::from_value(self)
    }

    #[cold]
    pub fn mismatch(&self, expected: &str) -> anyhow::Error {
        Kind::Type.error(format_args!("expected {expected}, got {}", self.describe()))
    }
}

/// Implements [`FromValue`] from what a type is called and the views that it accepts.
macro_rules! readable {
    ($type:ty, $expected:literal, |$value:ident| { $($arms:tt)* }) => {
        impl<'a> FromValue<'a> for $type {
            #[inline]
            fn from_value($value: &'a Value) -> Result<Self> {
                Ok(match $value.view() {
                    $($arms)*
                    _ => return Err($value.mismatch($expected)),
                })
            }
        }
    };
}
pub(crate) use readable;

fn has_axes(tensor: &crate::device::ffi::RawTensor, count: usize) -> bool {
    Tensor::share(tensor).inspect(|shape, _, _| Ok(shape.len() == count)).unwrap_or(false)
}

readable!(bool, "a bool", |value| {
    View::Bool(flag) => flag,
    View::Number(Scalar::Int(number @ (0 | 1))) => number == 1,
});

readable!(i64, "an int", |value| {
    View::Number(Scalar::Int(number)) => number,
    View::Bool(flag) => flag.into(),
    // Python's larger integers arrive as floats. They are out of range for every use here.
    View::Number(Scalar::Real(huge)) if huge.is_finite() && huge.abs() >= i64::MAX as f64 => {
        huge as i64
    }
    View::Tensor(tensor) if has_axes(tensor, 0) => Tensor::share(tensor).to_i64()?[0],
});

readable!(Scalar, "a number", |value| {
    View::Number(number) => number,
    View::Bool(flag) => Scalar::Int(flag.into()),
    View::Tensor(tensor) if has_axes(tensor, 0) => Tensor::share(tensor).to_scalar()?,
});

readable!(&'a str, "a str", |value| {
    View::Text(bytes) => str::from_utf8(bytes).map_err(|error| Kind::Value.error(error))?,
});

readable!(&'a Path, "a path", |value| {
    View::Text(bytes) => {
        let path = Path::new(OsStr::from_bytes(bytes));
        require!(!bytes.contains(&0), Value, "a path cannot hold a NUL character, got {path:?}");
        path
    }
});

// A row that reads a `Tensor` must only read it; one that keeps an array reads `Values`.
readable!(Tensor, "a tensor", |value| {
    View::Tensor(tensor) => Tensor::share(tensor),
    View::Object(Object::Array(this)) => Tensor::viewing(&this.array)?,
});

readable!(DType, "a dtype", |value| {
    View::Number(Scalar::Int(code)) => DType::from_code(code)?,
});

readable!(Device, "a device", |value| {
    View::Device(device) => device,
    View::Text(_) => Device::parse(value.get()?)?,
});

readable!(Names, "a name or a sequence of names", |value| {
    View::Text(_) => Names::new([value.get()?])?,
    View::Sequence(_) => {
        let mut names = List::new();
        value.get::<Each<&str>>()?.read(|name| names.push(name))?;
        Names::from_slice(&names)?
    }
});

macro_rules! objects {
    ($($type:ty, $variant:ident, $expected:literal;)*) => {$(
        impl<'a> FromValue<'a> for &'a $type {
            #[inline]
            fn from_value(value: &'a Value) -> Result<Self> {
                match value.object() {
                    Some(Object::$variant(object)) => Ok(object),
                    _ => Err(value.mismatch($expected)),
                }
            }
        }
    )*};
}

objects! {
    Labels, Labels, "Labels";
    LabelsEntry, Entry, "a LabelsEntry";
    BlockObject, Block, "a TensorBlock";
    Shared<TensorMap>, Map, "a TensorMap";
}

impl<'a> FromValue<'a> for Block<'a> {
    #[inline]
    fn from_value(value: &'a Value) -> Result<Block<'a>> {
        Ok(value.get::<&BlockObject>()?.block.get())
    }
}

impl<'a> FromValue<'a> for Map<'a> {
    #[inline]
    fn from_value(value: &'a Value) -> Result<Map<'a>> {
        Ok(value.get::<&Shared<TensorMap>>()?.get())
    }
}

impl<'a> FromValue<'a> for TensorBlock {
    fn from_value(value: &'a Value) -> Result<TensorBlock> {
        value.get().map(Block::into_owned)
    }
}

impl<'a> FromValue<'a> for TensorMap {
    fn from_value(value: &'a Value) -> Result<TensorMap> {
        value.get().map(Map::into_owned)
    }
}

impl<'a> FromValue<'a> for f64 {
    fn from_value(value: &'a Value) -> Result<f64> {
        match value.view() {
            View::Number(Scalar::Real(number)) => Ok(number),
            View::Number(Scalar::Int(number)) => Ok(number as f64),
            View::Bool(flag) => Ok(f64::from(u8::from(flag))),
            _ => Err(value.mismatch("a real number")),
        }
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    fn from_value(value: &'a Value) -> Result<Vec<T>> {
        let each: Each<T> = value.get()?;
        let mut items = memory::with_capacity(each.values.len())?;
        each.read(|item| items.push(item))?;
        Ok(items)
    }
}

/// An argument, and the value that it was read from.
pub struct Kept<'a, T>(pub T, pub &'a Value);

impl<'a, T: FromValue<'a>> FromValue<'a> for Kept<'a, T> {
    fn from_value(value: &'a Value) -> Result<Kept<'a, T>> {
        Ok(Kept(value.get()?, value))
    }
}

impl<'a> FromValue<'a> for &'a Value {
    fn from_value(value: &'a Value) -> Result<&'a Value> {
        Ok(value)
    }
}

impl<'a> FromValue<'a> for usize {
    fn from_value(value: &'a Value) -> Result<usize> {
        let number: i64 = value.get()?;
        require!(number >= 0, Value, "expected zero or more, got {number}");
        Ok(number as usize)
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    fn from_value(value: &'a Value) -> Result<Option<T>> {
        match value.view() {
            View::None => Ok(None),
            _ => value.get().map(Some),
        }
    }
}

/// A list or a tuple whose items are yet to be read.
pub struct Each<'a, T> {
    pub values: &'a [Value],
    item: std::marker::PhantomData<T>,
}

impl<'a, T> FromValue<'a> for Each<'a, T> {
    #[inline]
    fn from_value(value: &'a Value) -> Result<Each<'a, T>> {
        let View::Sequence(values) = value.view() else { return Err(value.mismatch("a list")) };
        Ok(Each { values, item: std::marker::PhantomData })
    }
}

impl<'a, T: FromValue<'a>> Each<'a, T> {
    #[inline]
    pub fn read(&self, mut accept: impl FnMut(T)) -> Result<()> {
        for (index, item) in self.values.iter().enumerate() {
            accept(item.get().with_context(|| format!("at position {index}"))?);
        }
        Ok(())
    }
}

/// A list or a tuple.
pub type List<T> = SmallVec<[T; 8]>;

impl<'a, T: FromValue<'a>> FromValue<'a> for List<T> {
    #[inline]
    fn from_value(value: &'a Value) -> Result<List<T>> {
        let each: Each<T> = value.get()?;
        memory::check_room(each.values.len() * size_of::<T>())?;
        let mut list = List::with_capacity(each.values.len());
        each.read(|item| list.push(item))?;
        Ok(list)
    }
}

/// Integers in a list or in a tensor with one axis.
#[derive(Clone)]
pub struct Integers {
    pub values: List<i64>,
    pub is_mask: bool,
}

readable!(Integers, "a sequence of ints", |value| {
    View::Sequence(items) => {
        let is_bool = |item: &Value| matches!(item.view(), View::Bool(_));
        Integers { values: value.get()?, is_mask: !items.is_empty() && items.iter().all(is_bool) }
    }
    _ if is_vector(value) => {
        let tensor: Tensor = value.get()?;
        Integers { values: tensor.to_i64()?.into(), is_mask: tensor.dtype()? == DType::BOOL }
    }
});

impl Integers {
    /// As indices into `len` items: booleans are a mask, as they are for a tensor.
    pub fn indices(self, len: usize) -> Result<List<i64>> {
        if !self.is_mask {
            return Ok(self.values);
        }
        Ok(where_set(&self.values, len)?.into())
    }
}

/// The positions at which a mask over `len` items is not zero.
pub fn where_set(mask: &[i64], len: usize) -> Result<Vec<i64>> {
    require!(mask.len() == len, Index, "expected a mask of {len} values, got {}", mask.len());
    let mut positions = memory::with_capacity(mask.iter().filter(|&&flag| flag != 0).count())?;
    positions.extend((0..).zip(mask).filter(|&(_, &flag)| flag != 0).map(|(index, _)| index));
    Ok(positions)
}

/// Whether `value` is a list, a tuple, or an array with one axis.
pub fn is_vector(value: &Value) -> bool {
    match value.view() {
        View::Tensor(tensor) => has_axes(tensor, 1),
        View::Object(Object::Array(this)) => this.array.shape().len() == 1,
        view => matches!(view, View::Sequence(_)),
    }
}

/// Whether `value` is one integer, and not a sequence of them.
pub fn is_index(value: &Value) -> bool {
    match value.view() {
        View::Tensor(tensor) => has_axes(tensor, 0),
        view => matches!(view, View::Number(_) | View::Bool(_)),
    }
}

/// A limit for printing, where a negative number means none.
pub struct Limit(pub Option<usize>);

impl<'a> FromValue<'a> for Limit {
    fn from_value(value: &'a Value) -> Result<Limit> {
        Ok(Limit(value.get::<i64>()?.try_into().ok()))
    }
}

/// An `array_backend` argument.
#[derive(Clone, Copy)]
pub struct Backend(pub Option<Origin>);

impl<'a> FromValue<'a> for Backend {
    fn from_value(value: &'a Value) -> Result<Backend> {
        Ok(Backend(value.get::<Option<&str>>()?.map(Origin::backend).transpose()?))
    }
}

impl Backend {
    pub fn or_torch(self) -> Origin {
        self.0.unwrap_or_default()
    }
}
