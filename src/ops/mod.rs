//! Operations on blocks and maps: each plans with labels, then has an executor move the data.

mod assembly;
mod aten;
mod components;
mod keys;
mod merge;
mod transfer;

pub use keys::KeysToMove;
pub use transfer::Target;
