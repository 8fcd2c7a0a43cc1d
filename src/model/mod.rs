//! The data model: labels on a device, blocks, and maps of blocks.
//!
//! All three are cheap handles on shared, immutable parts. Nothing can dangle, and building one
//! object from others leaves those usable. Only the content of the arrays can change.

mod block;
mod draft;
mod labels;
mod map;
mod memo;
mod print;
mod transit;
mod values;

pub use block::TensorBlock;
pub use draft::Draft;
pub use labels::{Home, Labels, LabelsEntry};
pub use map::{Selection, TensorMap};
pub(crate) use memo::Memo;
pub(crate) use print::printable;
pub use values::{Origin, Source, Values};
