//! Turning the bytes of a file into labels, a block or a map.

use std::path::Path;

use super::arrays::{self, Allocator};
use super::{Content, Data};
use crate::device::{DType, Device, Tensor};
use crate::error::{Context, Result, require};
use crate::format::layout::{Dialect, Outline, StoredArray, StoredBlock};
use crate::format::{Payload, Progress, Source};
use crate::labels::Table;
use crate::model::{Home, Labels, Origin, TensorBlock, TensorMap, Values};

/// What to load from.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A file.
    Path(&'a Path),
    /// The bytes of a file.
    Bytes(&'a [u8]),
    /// The bytes of a file, as a uint8 tensor.
    Buffer(&'a Tensor),
}

/// How to load. The result does not refer to its input, unless it is [mapped](Loader::mapped).
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    expected: Option<Content>,
    progress: Option<&'a Progress<'a>>,
    origin: Origin,
    allocator: Option<&'a Allocator<'a>>,
    device: Device,
    keys: Option<&'a Table>,
    is_mapped: bool,
    pub(super) dialect: Dialect,
}

/// Takes the block's arrays from the front of `arrays`.
fn block(
    stored: &StoredBlock,
    labels: &[Labels],
    arrays: &mut impl Iterator<Item = Values>,
) -> Result<TensorBlock> {
    let values = arrays.next().expect("each block has an array");
    let [samples, properties] = [stored.samples, stored.properties].map(|at| labels[at].clone());
    let components = stored.components.iter().map(|&at| labels[at].clone());
    let mut result = TensorBlock::new(values, samples, components, properties)?;
    for (name, gradient) in &stored.gradients {
        let gradient = block(gradient, labels, arrays);
        let gradient = gradient.with_context(|| format!("in the gradient {name:?}"))?;
        result.add_gradient(name, gradient)?;
    }
    Ok(result)
}

impl<'a> Loader<'a> {
    /// A loader of `expected`, into tensors on the CPU.
    pub fn new(expected: Content) -> Loader<'a> {
        Loader { expected: Some(expected), ..Loader::any() }
    }

    /// A loader of labels, a block or a map: whichever the input holds.
    pub fn any() -> Loader<'a> {
        Loader {
            expected: None,
            progress: None,
            origin: Origin::TORCH,
            allocator: None,
            device: Device::CPU,
            keys: None,
            is_mapped: false,
            dialect: Dialect::default(),
        }
    }

    /// Gives the arrays this origin.
    pub fn origin(self, origin: Origin) -> Loader<'a> {
        Loader { origin, ..self }
    }

    /// Reads straight into the arrays that `allocator` makes from a shape and a dtype. They are
    /// all checked before any is written to.
    pub fn allocator(self, allocator: &'a Allocator<'a>) -> Loader<'a> {
        Loader { allocator: Some(allocator), ..self }
    }

    /// Puts the result on `device`. For `meta`, no values are read.
    pub fn device(self, device: Device) -> Loader<'a> {
        Loader { device, ..self }
    }

    /// Reads only the blocks of a map whose key matches an entry of `keys`, in the order of
    /// [`Table::select`].
    pub fn keys(self, keys: &'a Table) -> Loader<'a> {
        Loader { keys: Some(keys), ..self }
    }

    /// Maps the arrays of a file, copy-on-write, instead of reading and verifying them. Those that
    /// are small, or not stored as torch needs them, are still read; so is all that has no path or
    /// goes to an allocator.
    ///
    /// The file may then be replaced, as [`save`](super::save) does, or removed. If it is
    /// overwritten in place the arrays can change, and using what it lost ends the process.
    pub fn mapped(self, is_mapped: bool) -> Loader<'a> {
        Loader { is_mapped, ..self }
    }

    /// Verifies every array first, in constant memory, whether or not it is then read.
    pub fn verifying(self, progress: &'a Progress<'a>) -> Loader<'a> {
        Loader { progress: Some(progress), ..self }
    }

    /// Loads, verifying the checksum of all that is read.
    pub fn load(&self, input: Input<'_>) -> Result<Data> {
        match input {
            Input::Path(path) => {
                let data = Source::open(path).and_then(|source| self.decode(&source));
                data.with_context(|| format!("cannot load {path:?}"))
            }
            Input::Bytes(bytes) => {
                self.decode(&Source::Memory(bytes.into())).context("cannot load the buffer")
            }
            Input::Buffer(buffer) => {
                buffer.inspect(|shape, dtype, _| {
                    require!(
                        dtype == DType::U8,
                        Type,
                        "expected a buffer of torch.uint8, got {dtype}"
                    );
                    require!(
                        shape.len() == 1,
                        Value,
                        "expected a buffer with one axis, got {shape:?}"
                    );
                    Ok(())
                })?;
                // An allocator is the caller's code, and must not be able to move the bytes.
                let _pinned = self.allocator.map(|_| buffer.to_dlpack());
                self.load(Input::Bytes(buffer.host()?.bytes()))
            }
        }
    }

    fn arrays(
        &self,
        source: &Source<'_>,
        stored: &[StoredArray],
        device: Device,
    ) -> Result<Vec<Values>> {
        if device == Device::META {
            let hollow = |array: &StoredArray| {
                let tensor = Tensor::empty(&array.shape, arrays::dtype_of(array)?, device)?;
                Ok(Values::new(tensor, self.origin))
            };
            return stored.iter().map(hollow).collect();
        }
        let arrays = match self.allocator {
            Some(allocator) => arrays::read_custom(source, stored, allocator)?,
            None if self.is_mapped => arrays::map(source, stored, self.origin)?,
            None => arrays::read(source, stored, self.origin)?,
        };
        if device == Device::CPU {
            return Ok(arrays);
        }
        let upload =
            |array: Values| array.convert(array.read().dtype()?, device, array.origin(), false);
        arrays.into_iter().map(upload).collect()
    }

    fn decode(&self, source: &Source<'_>) -> Result<Data> {
        let device = if self.dialect.hollow { Device::META } else { self.device };
        let device = device.resolved()?;
        self.origin.check_device(device)?;
        let (content, outline) = Outline::read(source, self.expected, self.dialect, self.keys)?;
        if let Some(progress) = self.progress {
            let payloads = outline.arrays.iter().map(|array| &array.payload);
            Payload::verify_all(source, payloads, progress)?;
        }
        let arrays = self.arrays(source, &outline.arrays, device)?;
        let home = Home::new(device, arrays.first().map_or(self.origin, Values::origin))?;

        let labels: Vec<_> = outline.tables.into_iter().map(|t| Labels::on(t, home)).collect();
        let mut arrays = arrays.into_iter();
        let mut blocks = outline.blocks.iter().map(|stored| block(stored, &labels, &mut arrays));
        Ok(match content {
            Content::Labels => Data::Labels(labels[0].clone()),
            Content::Block => Data::Block(blocks.next().expect("a block file has one")?),
            Content::Map => {
                let in_block =
                    |(i, block): (usize, Result<_>)| block.with_context(|| format!("in block {i}"));
                let blocks = blocks.enumerate().map(in_block).collect::<Result<_>>()?;
                Data::Map(TensorMap::new(labels[0].clone(), blocks)?.with_info(outline.info))
            }
        })
    }
}
