//! Turning the bytes of a file into labels, a block or a map.

use std::path::Path;

use super::{Content, Data};
use crate::device::{Aten, Blank, DType, Device, Shape, Tensor, isolated};
use crate::error::{Context, Result, fail, require};
use crate::format::layout::{Dialect, Outline, StoredArray, StoredBlock};
use crate::format::{Payload, Source};
use crate::model::{Labels, TensorBlock, TensorMap};

fn dtype_of(array: &StoredArray) -> Result<DType> {
    let (scalar, member) = (array.scalar, &array.payload.name);
    let dtype = match &array.dtype_name {
        None => DType::from_npy(scalar),
        Some(name) => {
            DType::from_name(name).filter(|d| d.size() == scalar.size && !scalar.big_endian)
        }
    };
    let Some(dtype) = dtype else {
        let name = array.dtype_name.as_deref().unwrap_or("values");
        fail!(Value, "this torch has no dtype for the {name:?} of type {scalar} in {member:?}")
    };
    Ok(dtype)
}

/// Brings the bytes of a file to the byte order, values and order of axes that torch expects.
fn normalised(array: &StoredArray, mut blank: Blank) -> Result<Tensor> {
    let dtype = blank.dtype();
    if array.scalar.big_endian {
        let number = if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() };
        blank.bytes().chunks_exact_mut(number).for_each(<[u8]>::reverse);
    }
    if dtype == DType::BOOL {
        blank.bytes().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if !array.fortran_order {
        return Ok(blank.finish());
    }
    let reversed: Vec<i64> = (0..array.shape.len() as i64).rev().collect();
    let mut ordered = Blank::new(&array.shape, dtype)?;
    isolated(|| ordered.copy_from(&blank.finish().f_permute(reversed).aten()?))?;
    Ok(ordered.finish())
}

fn read_arrays(source: &Source<'_>, arrays: &[StoredArray]) -> Result<Vec<Tensor>> {
    let stored = |array: &StoredArray| {
        let mut shape = array.shape.clone();
        if array.fortran_order {
            shape.reverse();
        }
        Ok((shape, dtype_of(array)?))
    };
    let types: Vec<(Shape, DType)> = arrays.iter().map(stored).collect::<Result<_>>()?;
    let mut blanks = Blank::several(types.iter().map(|(shape, dtype)| (&shape[..], *dtype)))?;
    let payloads: Vec<_> = arrays.iter().map(|array| &array.payload).collect();
    Payload::read_all(source, &payloads, blanks.iter_mut().map(Blank::bytes).collect())?;
    arrays.iter().zip(blanks).map(|(array, blank)| normalised(array, blank)).collect()
}

/// Takes the block's arrays from the front of `arrays`.
fn block(
    stored: &StoredBlock,
    labels: &[Labels],
    arrays: &mut impl Iterator<Item = Tensor>,
) -> Result<TensorBlock> {
    let values = arrays.next().expect("each block has an array");
    let [samples, properties] = [stored.samples, stored.properties].map(|at| labels[at].clone());
    let components = stored.components.iter().map(|&at| labels[at].clone());
    let mut result = TensorBlock::new(values, samples, components, properties)?;
    for (name, gradient) in &stored.gradients {
        let gradient = block(gradient, labels, arrays);
        result
            .add_gradient(name, gradient.with_context(|| format!("in the gradient {name:?}"))?)?;
    }
    Ok(result)
}

pub(super) fn decode(source: &Source<'_>, expected: Content, dialect: Dialect) -> Result<Data> {
    let (content, outline) = Outline::read(source, Some(expected), dialect)?;
    let (arrays, device) = if dialect.hollow {
        let hollow =
            |array: &StoredArray| Tensor::empty(&array.shape, dtype_of(array)?, Device::META);
        (outline.arrays.iter().map(hollow).collect::<Result<_>>()?, Device::META)
    } else {
        (read_arrays(source, &outline.arrays)?, Device::CPU)
    };

    let labels: Vec<_> =
        outline.tables.into_iter().map(|table| Labels::on(table, device)).collect();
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

pub(super) fn from_buffer(buffer: &Tensor, expected: Content, dialect: Dialect) -> Result<Data> {
    let layout = buffer.layout()?;
    let (dtype, shape) = (layout.dtype, &layout.shape);
    require!(dtype == DType::U8, Type, "expected a buffer of dtype torch.uint8, got {dtype}");
    require!(shape.len() == 1, Value, "expected a buffer with one axis, got the shape {shape:?}");
    decode(&Source::Memory(buffer.host()?.bytes().into()), expected, dialect)
}

/// Loads from the bytes of a file, given as a uint8 tensor. The result owns its memory.
pub fn load_buffer(buffer: &Tensor, expected: Content) -> Result<Data> {
    from_buffer(buffer, expected, Dialect::default()).context("cannot load the buffer")
}

/// Loads a file. The result is on the CPU, and owns its memory.
pub fn load(path: &Path, expected: Content) -> Result<Data> {
    let data = Source::open(path).and_then(|source| decode(&source, expected, Dialect::default()));
    data.with_context(|| format!("cannot load {path:?}"))
}
