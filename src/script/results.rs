//! Turning Rust types into values.

use std::cell::Cell;

use super::ffi::{self, Element};
use super::object::{BlockObject, Object, Place, Shared, class_of};
use super::value::Value;
use crate::device::{DType, Device, Tensor};
use crate::labels::Names;
use crate::model::{Labels, LabelsEntry, TensorBlock, TensorMap};

pub trait IntoValue {
    fn into_value(self) -> Value;
}

macro_rules! returnable {
    ($($type:ty => |$this:pat_param| $body:expr;)*) => {$(
        impl IntoValue for $type {
            #[inline]
            fn into_value(self) -> Value {
                let $this = self;
                $body
            }
        }
    )*};
}

returnable! {
    Value => |value| value;
    () => |()| ffi::none_value();
    bool => |flag| ffi::bool_value(flag);
    i64 => |number| ffi::int_value(number);
    usize => |number| ffi::int_value(number as i64);
    &str => |text| ffi::text_value(text);
    String => |text| ffi::text_value(&text);
    &Tensor => |tensor| ffi::tensor_value(tensor.raw());
    Tensor => |tensor| ffi::tensor_value(tensor.raw());
    DType => |dtype| ffi::int_value(dtype.code());
    Device => |device| ffi::device_value(device.kind, device.index);
    &Names => |names| names_list(names);
    &[(String, String)] => |pairs| {
        let texts = pairs.iter().flat_map(|(key, value)| [key, value]);
        ffi::text_dict_value(&mut texts.map(|text| ffi::text_value(text)).collect::<Vec<_>>())
    };
    Object => |object| ffi::with_class(class_of(&object), Value::capsule(object));
    New => |New(object)| Value::capsule(object);
}

/// A loop over keys asks for the same names again and again, so the last strings are kept.
fn names_list(names: &Names) -> Value {
    thread_local! {
        static LAST: Cell<Option<(Names, Vec<Value>)>> = const { Cell::new(None) };
    }
    let last = LAST.try_with(Cell::take).ok().flatten().filter(|last| last.0 == *names);
    let last = last.unwrap_or_else(|| (names.clone(), names.iter().map(ffi::text_value).collect()));
    let result = list(Element::Text, last.1.iter().cloned());
    // This fails only while the thread exits.
    let _ = LAST.try_with(|cell| cell.set(Some(last)));
    result
}

/// What a constructor returns.
pub struct New(pub Object);

macro_rules! objects {
    ($($type:ty => |$this:ident| $body:expr;)*) => {$(
        impl From<$type> for Object {
            #[inline]
            fn from($this: $type) -> Object {
                $body
            }
        }
        returnable! { $type => |this| Object::from(this).into_value(); }
    )*};
}

objects! {
    Labels => |labels| Object::Labels(labels);
    LabelsEntry => |entry| Object::Entry(entry);
    BlockObject => |block| Object::Block(block);
    TensorBlock => |block| Object::Block(BlockObject::new(block, Place::Alone));
    TensorMap => |map| Object::Map(Shared::new(map));
}

impl<T: IntoValue> IntoValue for Option<T> {
    fn into_value(self) -> Value {
        self.map_or_else(ffi::none_value, T::into_value)
    }
}

macro_rules! tuples {
    ($(($($name:ident: $type:ident),*))*) => {$(
        impl<$($type: IntoValue),*> IntoValue for ($($type,)*) {
            fn into_value(self) -> Value {
                let ($($name,)*) = self;
                ffi::tuple_value(&mut [$($name.into_value()),*])
            }
        }
    )*};
}

tuples! { (a: A, b: B) (a: A, b: B, c: C) (a: A, b: B, c: C, d: D, e: E) }

/// A list. TorchScript needs the type of its elements even when there are none.
pub fn list<T: IntoValue>(element: Element, items: impl IntoIterator<Item = T>) -> Value {
    let items = items.into_iter();
    let mut list = ffi::list_value(element, items.size_hint().0);
    items.for_each(|item| ffi::push_value(&mut list, item.into_value()));
    list
}

/// A tuple of any length.
pub fn tuple(mut items: Vec<Value>) -> Value {
    ffi::tuple_value(&mut items)
}
