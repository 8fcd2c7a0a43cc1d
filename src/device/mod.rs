//! Tensors: the handle, dtypes and devices, allocation, and raw access behind safe functions.
//!
//! Torch lets a caller change a tensor's shape, dtype or storage at any time, so nothing about a
//! tensor is remembered: each use reads a fresh [`Layout`] and checks it.

pub mod autograd;
mod blank;
pub mod copy;
pub mod cuda;
mod dtype;
mod exchange;
pub(crate) mod ffi;
mod integers;
mod leased;
mod scalar;
mod tensor;

pub use blank::Blank;
pub use dtype::{DType, Device};
pub use exchange::Request;
pub use scalar::{Fill, Scalar};
pub use tensor::{Access, Aten, Host, Layout, Shape, Tensor, WithNumber, isolated, torch_error};
