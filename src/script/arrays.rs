//! Arrays that are not tensors, on their way in from Python and back out.

use super::arguments::readable;
use super::ffi::Caller;
use super::{FromValue, IntoValue, Object, Value, View};
use crate::device::Tensor;
use crate::dlpack::Array;
use crate::error::Result;
use crate::model::{Origin, Source, Values};

/// A `blockmap.Array`, or any other DLPack producer that was passed as an argument.
#[derive(Clone)]
pub struct ArrayObject {
    pub array: Array,
    pub origin: Origin,
    /// The NumPy array that this was imported from.
    pub source: Option<Source>,
    /// Whether the caller's object had to be copied to get this.
    pub is_copy: bool,
    /// Whether Python should get this in the form that its origin says, and not as an `Array`.
    pub is_values: bool,
}

impl ArrayObject {
    pub fn new(array: Array, origin: Origin) -> ArrayObject {
        ArrayObject { array, origin, source: None, is_copy: false, is_values: false }
    }
}

impl IntoValue for ArrayObject {
    fn into_value(self) -> Value {
        Value::capsule(Object::Array(Box::new(self)))
    }
}

readable!(&'a ArrayObject, "an Array", |value| {
    View::Object(Object::Array(array)) => array,
});

readable!(Values, "an array", |value| {
    View::Tensor(tensor) => Tensor::share(tensor).into(),
    View::Object(Object::Array(this)) => Values::import(&this.array, this.origin, this.source.clone())?,
});

readable!(Origin, "an origin's number or name", |value| {
    View::Number(_) => Origin::from_id(value.get()?)?,
    View::Text(_) => Origin::register(value.get()?)?,
});

impl Caller {
    /// Scripted code gets every array as a tensor. Python gets it as its origin says.
    #[inline]
    pub fn present(self, values: &Values) -> Result<Value> {
        if values.origin() == Origin::TORCH {
            return Ok(values.read().into_value());
        }
        if self == Caller::Script {
            return Ok(values.to_tensor()?.into_value());
        }
        match values.source().and_then(|source| source.downcast_ref::<Value>()) {
            Some(source) => Ok(source.clone()),
            None => Ok(present(values.to_dlpack()?, values.origin())),
        }
    }
}

/// An array that Python will turn into the form of its origin.
pub fn present(array: Array, origin: Origin) -> Value {
    ArrayObject { is_values: true, ..ArrayObject::new(array, origin) }.into_value()
}
