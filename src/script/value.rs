//! `c10::IValue`, the dynamically typed value of TorchScript.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::ffi::{self, Tag};
use super::object::{Object, class_of};
use crate::device::ffi::RawTensor;
use crate::device::{Device, Scalar, Tensor};
use crate::error::Result;

/// A `c10::IValue`. It has no pointer to itself, so Rust may hold and move it.
#[repr(C)]
pub struct Value {
    // Two fields and not an array: copying them as one would stall on C++'s separate writes.
    payload: MaybeUninit<usize>,
    tag: u32,
}

// SAFETY: cpp/value.hpp asserts the size and the alignment of this payload and tag, and declares
// the type relocatable.
unsafe impl cxx::ExternType for Value {
    type Id = cxx::type_id!("c10::IValue");
    type Kind = cxx::kind::Trivial;
}

// SAFETY: torch passes values between threads, and counts their references atomically.
unsafe impl Send for Value {}
// SAFETY: as above; a shared reference only reads the value, or counts a reference.
unsafe impl Sync for Value {}

impl Clone for Value {
    fn clone(&self) -> Value {
        ffi::copy_value(self)
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        ffi::clear(self);
    }
}

/// What a value holds.
pub enum View<'a> {
    None,
    Bool(bool),
    Number(Scalar),
    /// Paths need not be UTF-8.
    Text(&'a [u8]),
    Tensor(&'a RawTensor),
    Device(Device),
    /// A list or a tuple.
    Sequence(&'a [Value]),
    Dict(usize),
    Object(&'a Object),
    Other,
}

/// Drops the object that [`Value::capsule`] put at `address`.
///
/// # Safety
///
/// Only the capsule's destructor may call this.
pub unsafe fn drop_object(address: usize) {
    // SAFETY: the caller owns the object, and does not use it again.
    unsafe { (address as *mut Object).drop_in_place() }
}

/// A capsule that stands for a Python object of a type that TorchScript lacks.
pub fn foreign(type_name: &str) -> Value {
    Value::capsule(Object::Foreign(type_name.into()))
}

impl Value {
    /// A capsule with `object` inside its own allocation.
    #[inline]
    pub fn capsule(object: Object) -> Value {
        // The room that `Holder` has in cpp/value.cpp.
        const { assert!(size_of::<Object>() <= 48 && align_of::<Object>() <= 8) };
        let mut address = 0;
        let capsule = ffi::empty_capsule(class_of(&object), &mut address);
        // SAFETY: the new capsule has room there, and will drop what it holds.
        unsafe { (address as *mut Object).write(object) };
        capsule
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        let ffi::Content { tag, integer, real, imaginary, address, len } = ffi::content_of(self);
        // SAFETY: for each tag, `content_of` gives the address of what is named here, inside
        // memory that the value keeps alive.
        unsafe {
            match tag {
                Tag::None => View::None,
                Tag::Bool => View::Bool(integer != 0),
                Tag::Int => View::Number(Scalar::Int(integer)),
                Tag::Real => View::Number(Scalar::Real(real)),
                Tag::Complex => View::Number(Scalar::Complex(real, imaginary)),
                Tag::Text => View::Text(std::slice::from_raw_parts(address as *const u8, len)),
                Tag::Tensor => View::Tensor(&*(address as *const RawTensor)),
                Tag::Device => View::Device(Device { kind: len as i8, index: integer as i8 }),
                Tag::Sequence if len == 0 => View::Sequence(&[]),
                Tag::Sequence => View::Sequence(std::slice::from_raw_parts(address as _, len)),
                Tag::Dict => View::Dict(len),
                Tag::Object => View::Object(&*(address as *const Object)),
                _ => View::Other,
            }
        }
    }

    /// The Rust object, if this is one of ours.
    #[inline]
    pub fn object(&self) -> Option<&Object> {
        // SAFETY: the pointer is null, or to an object that the value keeps alive.
        unsafe { ffi::object_in(self).as_ref() }
    }

    /// Calls `visit` with each key and value of a dictionary.
    pub fn for_each_item<'a>(
        &'a self,
        mut visit: impl FnMut(&'a Value, &'a Value) -> Result<()>,
    ) -> Result<()> {
        let View::Dict(len) = self.view() else { return Err(self.mismatch("a dict")) };
        let mut addresses = SmallVec::<[usize; 12]>::from_elem(0, 2 * len);
        ffi::dict_items(self, &mut addresses);
        // SAFETY: each is now the address of a key or a value in the dictionary.
        let at = |address: usize| unsafe { &*(address as *const Value) };
        addresses.chunks(2).try_for_each(|pair| visit(at(pair[0]), at(pair[1])))
    }

    /// What this is, for the end of "expected ..., got ...".
    pub fn describe(&self) -> String {
        match self.view() {
            View::None => "None".into(),
            View::Bool(_) => "a bool".into(),
            View::Number(Scalar::Int(value)) => format!("the int {value}"),
            View::Number(number) => format!("the number {number}"),
            View::Text(_) => "a str".into(),
            View::Tensor(tensor) => match Tensor::share(tensor).layout() {
                Ok(layout) => format!("a {} tensor of shape {:?}", layout.dtype, layout.shape),
                Err(_) => "a tensor".into(),
            },
            View::Device(_) => "a device".into(),
            View::Sequence(items) => format!("a sequence of {} items", items.len()),
            View::Dict(_) => "a dict".into(),
            View::Object(Object::Array(this)) => {
                format!("an array of shape {:?}", this.array.shape())
            }
            View::Object(Object::Foreign(name)) => name.clone(),
            View::Object(object) => format!("{:?}", class_of(object)),
            View::Other => ffi::type_name_of(self),
        }
    }
}
