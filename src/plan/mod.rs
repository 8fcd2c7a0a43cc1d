//! Where rows and columns go, worked out from integers alone.
//!
//! A plan is made once for each distinct set of labels and then applied to every array that has
//! those labels; `device::copy` and its ATen twin do the applying.

mod cache;
mod merge;
mod pool;
mod positions;
mod segments;
mod subset;

pub use cache::Interner;
pub use merge::{Merged, Side, concatenated, product, renumbered, stacked, union};
pub use pool::Pool;
pub use positions::Positions;
pub use segments::{Segments, grouped, regrouped};
pub use subset::{Direction, followed, sorted, taken};
