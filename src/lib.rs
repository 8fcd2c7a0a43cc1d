//! Labelled, block-sparse tensors for PyTorch.
//!
//! Each module uses only those listed before it; `docs/architecture.md` has the reasons. Without
//! the `torch` feature, the crate is the modules up to [`dlpack`] and needs no libtorch.
#![cfg_attr(feature = "torch", doc = include_str!("../docs/rust-api.md"))]
#![warn(missing_docs)]

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("blockmap supports 64-bit, little-endian Linux");

pub mod error;
pub mod host;

pub mod labels;

pub mod plan;

pub mod format;

#[allow(unsafe_code)]
pub mod dlpack;

#[cfg(feature = "torch")]
#[allow(unsafe_code)]
pub mod device;

#[cfg(feature = "torch")]
pub mod model;
#[cfg(feature = "torch")]
mod script;

#[cfg(feature = "torch")]
pub mod io;
#[cfg(feature = "torch")]
pub mod ops;

#[cfg(feature = "torch")]
mod graph;
#[cfg(feature = "torch")]
pub mod view;

#[cfg(feature = "torch")]
mod bridge;
#[cfg(feature = "torch")]
#[allow(unsafe_code)]
mod capi;

pub use error::{Kind, Result};
#[cfg(feature = "torch")]
pub use {
    device::Tensor,
    model::{Labels, LabelsEntry, Origin, TensorBlock, TensorMap, Values},
};
