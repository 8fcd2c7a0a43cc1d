//! Saving and loading, in files, buffers and pickles; and combining what was loaded or received.

mod arrays;
mod batch;
mod load;
mod order;
mod save;
mod state;

pub use arrays::{Allocator, destination};
pub use batch::collate;
pub use load::{Input, Loader};
pub use order::ordered_like;
pub use save::{save, save_buffer, save_with};
pub(crate) use save::{to_buffer, to_file};
pub use state::State;

pub use crate::format::layout::Content;
use crate::model::{Labels, Origin, TensorBlock, TensorMap};

/// Anything that can be saved.
#[derive(Clone)]
pub enum Data {
    /// Labels, saved as an npy file.
    Labels(Labels),
    /// A block, saved as a zip archive.
    Block(TensorBlock),
    /// A map, saved as a zip archive.
    Map(TensorMap),
}

impl Data {
    /// Which of the three this is.
    pub fn content(&self) -> Content {
        match self {
            Data::Labels(_) => Content::Labels,
            Data::Block(_) => Content::Block,
            Data::Map(_) => Content::Map,
        }
    }

    /// The origin of the arrays, or of the labels if there are no arrays.
    pub fn origin(&self) -> Origin {
        match self {
            Data::Labels(labels) => labels.origin(),
            Data::Block(block) => block.origin(),
            Data::Map(map) => map.blocks().first().map_or(map.keys().origin(), TensorBlock::origin),
        }
    }

    /// The blocks at the top level.
    pub fn blocks(&self) -> &[TensorBlock] {
        match self {
            Data::Labels(_) => &[],
            Data::Block(block) => std::slice::from_ref(block),
            Data::Map(map) => map.blocks(),
        }
    }

    /// Every block and gradient, in the order of [`TensorBlock::walk`].
    pub fn all_blocks(&self) -> Vec<&TensorBlock> {
        let mut all = Vec::new();
        self.blocks().iter().for_each(|block| block.walk(&mut |block| all.push(block)));
        all
    }
}
