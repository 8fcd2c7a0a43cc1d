//! Saving and loading, in files, buffers and pickles.

mod load;
mod save;
mod state;

pub use load::{load, load_buffer};
pub use save::{save, save_buffer};
pub use state::State;

pub use crate::format::layout::Content;
use crate::model::{Labels, TensorBlock, TensorMap};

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
