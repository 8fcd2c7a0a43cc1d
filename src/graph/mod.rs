//! Objects as plain tensors, for `torch.compile` and `torch.export`.
//!
//! An object is a *structure* (JSON text with its names, keys and `info`) and *leaves* (its arrays,
//! then its labels). A tracer knows structures, but not what the leaves hold. So it runs each call
//! once on a *skeleton*, whose labels are empty, and gets the structure of the result and an
//! expression for each array. The graph runs the same call again for every input, on the real
//! labels and with no values, to check them and to get new labels and the indices that the
//! expressions use.

mod call;
mod signature;
mod structure;
mod wiring;

pub use call::{plan, trace};
pub use signature::{flatten_inputs, rebuild_outputs};
pub use structure::{flatten, unflatten};
