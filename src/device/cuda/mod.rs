//! CUDA: the order of work between streams, and the kernels of the fused executor.
//!
//! Memory, the current stream and the primary context are torch's. The driver is loaded when it is
//! first needed, so nothing here is required to build or to run on the CPU.

mod driver;
mod lending;
mod program;
mod release;

pub use driver::Stream;
pub use lending::{lend, produced_on};
pub(super) use lending::{made_by_torch, wait_on_host};
pub use program::{Program, Scale, Summation};
pub use release::finish_releases;
