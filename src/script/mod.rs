//! TorchScript's dynamically typed values, and declaring functions over them.
//!
//! This sits below the operations so that each can be declared beside its code.

#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod value;

mod arguments;
mod arrays;
mod object;
mod operation;
mod results;
mod row;

pub(crate) use arguments::readable;
pub use arguments::{
    Backend, Each, FromValue, Integers, Kept, Limit, List, is_index, is_vector, where_set,
};
pub use arrays::{ArrayObject, present};
pub use ffi::{Caller, Class, Element, Namespace, Role, call_host};
pub use object::{Block, BlockObject, Map, Object, Parts, Place, Shared};
pub use operation::{Operation, Parameter, Returned, Type, Typed};
pub(crate) use operation::{choice, operations, typed};
pub use results::{IntoValue, New, list, tuple};
pub(crate) use row::row;
pub use row::{Arguments, Row};
pub use value::{Value, View};
