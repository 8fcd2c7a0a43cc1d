//! Operations on blocks and maps: each plans with labels, then has an executor do the work.
//!
//! They take handles, which are cheap to clone, and never change what those hold.

// The executors.
mod assembly;
mod aten;
mod combination;
mod fused;
mod kernels;
mod pointwise;
mod precision;
pub(crate) mod record;
mod staging;
mod sums;

// What several operations share.
mod axis;
mod gather;
mod merge;
pub(crate) mod metadata;
mod planner;

// The methods of blocks and maps.
mod components;
mod keys;
mod transfer;

pub use axis::{Axis, Part, Parts};
pub use fused::CudaExecutor;
pub use keys::KeysToMove;
pub use metadata::DifferentKeys;
pub use transfer::Target;

/// The files of operations, in the order of the reference.
macro_rules! table {
    ($($file:ident),* $(,)?) => {
        $(
            mod $file;
            pub use $file::*;
        )*

        /// The description of every operation.
        pub(crate) fn operations() -> impl Iterator<Item = &'static crate::script::Operation> {
            [$($file::OPERATIONS),*].into_iter().flatten()
        }
    };
}

table![
    join, slice, sort, filter, reduce, arithmetic, linear, dimensions, labelling, compare, create,
    storage
];
