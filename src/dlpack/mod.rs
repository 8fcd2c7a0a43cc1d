//! DLPack: both struct forms, validation and ownership.
//!
//! An [`Array`] is a checked description of some memory, and a share in whatever owns it. Each
//! export holds one more share, so the producer's deleter runs once, after the last of them.
//!
//! ```
//! use blockmap::dlpack::{Array, Form};
//!
//! let array = Array::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let again = Array::import(array.export(Form::Versioned)?)?;
//! assert_eq!((again.shape(), again.address()), (array.shape(), array.address()));
//! # anyhow::Ok(())
//! ```

mod array;
mod copy;
mod managed;
mod types;

pub use array::{Array, Description};
pub use managed::{Form, Managed};
pub use types::{DataType, Device, Element};

#[cfg(test)]
mod tests;
