//! What pickles and TorchScript archives store: a file's bytes, and what a file leaves out.

use super::save::to_buffer;
use super::{Content, Data, Input, Loader};
use crate::device::{Aten, DType, Device, Tensor};
use crate::error::{Context, Result, require};
use crate::format::layout::Dialect;
use crate::host::threads;
use crate::model::Origin;

/// The stored form of labels, a block or a map.
pub struct State {
    /// The version of this layout.
    pub version: i64,
    /// The bytes of a file, with gradients in their own order.
    pub buffer: Tensor,
    /// An empty tensor on the device, unless that is the CPU. Being a tensor, it follows
    /// `map_location`.
    pub device: Option<Tensor>,
    /// `torch` or `numpy`; or `meta`, where the buffer holds no values.
    pub backend: String,
    /// The positions of the arrays that require grad, in the order of [`Data::all_blocks`].
    pub requires_grad: Vec<i64>,
}

impl State {
    const VERSION: i64 = 1;

    /// The state of `data`.
    pub fn of(data: &Data) -> Result<State> {
        let device = match data {
            Data::Labels(labels) => labels.device(),
            Data::Block(block) => block.device(),
            Data::Map(map) => map.device(),
        };
        let hollow = device == Device::META;
        // A foreign origin means nothing to another process.
        let backend = if data.origin() == Origin::NUMPY { "numpy" } else { "torch" };
        let backend = if hollow { "meta" } else { backend };
        let buffer = to_buffer(data, Dialect { keeps_order: true, hollow, is_packed: false })
            .context("cannot pickle")?;
        let device = (device != Device::CPU).then(|| Tensor::empty(&[0], DType::U8, device));
        let flagged = (0..).zip(data.all_blocks()).filter(|(_, b)| b.values().requires_grad());
        let requires_grad = flagged.map(|(index, _)| index).collect();
        Ok(State {
            version: State::VERSION,
            buffer,
            device: device.transpose()?,
            backend: backend.into(),
            requires_grad,
        })
    }

    /// The data that this is the state of.
    pub fn restore(&self, expected: Content) -> Result<Data> {
        let (version, known) = (self.version, State::VERSION);
        require!(
            version == known,
            Value,
            "this was stored in format version {version}, but this blockmap reads version {known}"
        );
        let hollow = self.backend == "meta";
        let origin = if hollow { Origin::TORCH } else { Origin::backend(&self.backend)? };
        let device = match origin {
            Origin::NUMPY => Device::CPU,
            _ => self.device.as_ref().unwrap_or(&self.buffer).layout()?.device,
        };
        let mut loader = Loader::new(expected).origin(origin).device(device);
        loader.dialect = Dialect { keeps_order: true, hollow, is_packed: false };
        // This is also how a batch arrives from a worker.
        let data = threads::sparingly(|| loader.load(Input::Buffer(&self.buffer)));
        let data = data.context("cannot unpickle")?;
        let blocks = data.all_blocks();
        for &index in &self.requires_grad {
            let block = blocks[crate::error::position(index, blocks.len(), "arrays")?];
            crate::ops::check_differentiable(block).context("cannot unpickle")?;
            block.values().shallow_clone().f_requires_grad_(true).aten()?;
        }
        Ok(data)
    }
}
