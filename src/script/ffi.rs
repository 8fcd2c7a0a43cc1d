//! The `cxx` bridge for values. Implemented in `cpp/value.cpp`.
//!
//! A change here recompiles the C++ files; a new row of the table does not.

use super::object::{Object, class_of};
use super::value::{drop_object, foreign};

pub use bridge::*;

#[cxx::bridge(namespace = "blockmap::detail")]
mod bridge {
    /// The TorchScript classes.
    #[derive(Debug)]
    enum Class {
        Labels,
        LabelsEntry,
        TensorBlock,
        TensorMap,
        /// Only Python has this one.
        Array,
        /// An array that Python turns into the form of its origin.
        Values,
        None,
    }

    /// How a row of the table is reached.
    enum Role {
        /// Returns a capsule, for the caller to put in an object.
        Constructor,
        Getter,
        Setter,
        Method,
        /// A function in `torch.ops`.
        Operator,
        /// A function in `torch.ops` that tracers keep as one node.
        Kernel,
        /// A function that only Python has.
        Python,
        /// A function that only the extension module can call.
        Extension,
    }

    /// The namespaces that the classes and operators are registered under.
    enum Namespace {
        Blockmap,
        Metatensor,
    }

    enum Caller {
        Script,
        Python,
    }

    enum Tag {
        None,
        Bool,
        Int,
        Real,
        Complex,
        Text,
        Tensor,
        Device,
        Sequence,
        Dict,
        Object,
        Other,
    }

    /// The content of a value. Which fields are set depends on the tag.
    struct Content {
        tag: Tag,
        integer: i64,
        real: f64,
        imaginary: f64,
        address: usize,
        len: usize,
    }

    /// The element types of the lists that rows return.
    enum Element {
        Int,
        Text,
        Tensor,
        Labels,
        TensorBlock,
        TensorMap,
        NamedBlock,
        KeyedBlock,
    }

    extern "Rust" {
        type Object;
        fn class_of(object: &Object) -> Class;
        fn foreign(type_name: &str) -> Value;
        unsafe fn drop_object(address: usize);
    }

    unsafe extern "C++" {
        include!("value.hpp");

        #[namespace = "c10"]
        #[cxx_name = "IValue"]
        type Value = crate::script::Value;
        #[namespace = "at"]
        #[cxx_name = "Tensor"]
        type RawTensor = crate::device::ffi::RawTensor;

        fn object_in(value: &Value) -> *const Object;
        fn content_of(value: &Value) -> Content;
        fn dict_items(value: &Value, addresses: &mut [usize]);
        fn call_host(function: &Value, arguments: &[Value]) -> Result<Value>;
        fn type_name_of(value: &Value) -> String;
        fn clear(value: &mut Value);

        fn copy_value(value: &Value) -> Value;
        fn none_value() -> Value;
        fn bool_value(value: bool) -> Value;
        fn int_value(value: i64) -> Value;
        fn text_value(value: &str) -> Value;
        fn tensor_value(value: &RawTensor) -> Value;
        fn device_value(kind: i8, index: i8) -> Value;
        fn empty_capsule(owner: Class, address: &mut usize) -> Value;
        fn with_class(owner: Class, capsule: Value) -> Value;
        fn list_value(element: Element, capacity: usize) -> Value;
        fn push_value(list: &mut Value, item: Value);
        fn tuple_value(items: &mut [Value]) -> Value;
        fn text_dict_value(keys_and_values: &mut [Value]) -> Value;
    }
}
