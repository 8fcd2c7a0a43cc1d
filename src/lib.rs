//! Labelled, block-sparse tensors for PyTorch.
//!
//! Each module uses only those listed before it; `docs/architecture.md` has the reasons. Without
//! the `torch` feature, the crate is the modules up to [`format`] and needs no libtorch.

#![warn(missing_docs)]

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("blockmap supports 64-bit, little-endian Linux");

pub mod error;
pub mod host;

pub mod labels;

pub mod plan;

pub mod format;

#[cfg(feature = "torch")]
#[allow(unsafe_code)]
pub mod device;

#[cfg(feature = "torch")]
pub mod model;

#[cfg(feature = "torch")]
pub mod io;
#[cfg(feature = "torch")]
pub mod ops;

#[cfg(feature = "torch")]
mod bridge;
