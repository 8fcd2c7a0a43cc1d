//! Origins, labels, blocks and maps.

use std::ffi::{c_char, c_void};

use super::pointers::*;
use crate::device::{Request, Scalar, Tensor};
use crate::error::{Result, position, require};
use crate::io::Data;
use crate::model::{Labels, Origin, TensorBlock, TensorMap, Values};
use crate::ops::KeysToMove;

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_free(object: Option<Box<Data>>) {
    drop(object);
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_len(object: Handle<'_>, len: Out<usize>) -> Status {
    status(|| {
        let found = match object.data()? {
            Data::Labels(labels) => labels.len(),
            Data::Block(block) => block.samples().len(),
            Data::Map(map) => map.blocks().len(),
        };
        len.set(|| found)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_register_origin(name: Text, origin: Out<u32>) -> Status {
    status(|| Origin::register(name.get()?).and_then(|new| origin.set(|| new.id())))
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_origin_name(origin: u32, name: Out<*const c_char>) -> Status {
    status(|| Origin::from_id(origin.into()).and_then(|origin| name.set(|| origin.name().as_ptr())))
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_origin(object: Handle<'_>, origin: Out<u32>) -> Status {
    status(|| object.data().and_then(|data| origin.set(|| data.origin().id())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_labels_new(
    texts: Items<Text>,
    count: usize,
    values: Given,
    labels: NewHandle,
) -> Status {
    status(|| {
        // SAFETY: `count` is the number of names.
        let names = names(unsafe { texts.get(count) }?)?;
        let values = Tensor::viewing(&values.import()?)?;
        labels.give(Data::Labels(Labels::from_tensor(names, &values, false)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_labels_name(
    labels: Handle<'_>,
    dimension: usize,
    name: Out<*const c_char>,
) -> Status {
    status(|| {
        let names = labels.labels()?.names();
        let index = position(dimension.try_into().unwrap_or(i64::MAX), names.len(), "dimensions")?;
        name.give_text(names.iter().nth(index))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_labels_position(
    labels: Handle<'_>,
    entry: Items<i32>,
    count: usize,
    position: Out<i64>,
) -> Status {
    status(|| {
        // SAFETY: `count` is the number of values.
        let found = labels.labels()?.table()?.position(unsafe { entry.get(count) }?)?;
        position.set(|| found.map_or(-1, |found| found as i64))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_values(object: Handle<'_>, values: Out<*mut c_void>) -> Status {
    export(object, Request::new(Some(1)), values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_values_on_stream(
    object: Handle<'_>,
    stream: *mut c_void,
    values: Out<*mut c_void>,
) -> Status {
    let is_on_device = matches!(object.block(), Ok(block) if block.device().is_cuda());
    let stream = (is_on_device && !stream.is_null()).then_some(stream as i64);
    // SAFETY: the header asks for a stream that exists.
    export(object, unsafe { Request::new(Some(1)).on_stream(stream) }, values)
}

fn export(object: Handle<'_>, request: Request, values: Out<*mut c_void>) -> Status {
    status(|| {
        let array = match object.data()? {
            Data::Labels(labels) => labels.to_dlpack()?,
            Data::Block(block) => block.array().to_dlpack()?,
            other => return mismatch("Labels or a TensorBlock", other),
        };
        let managed = request.serve(&array)?;
        values.set(|| managed.into_raw().as_ptr())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_block_new(
    values: Given,
    origin: u32,
    axes: Items<Handle<'_>>,
    count: usize,
    block: NewHandle,
) -> Status {
    status(|| {
        require!(count >= 2, Value, "expected labels for at least 2 axes, got {count}");
        // SAFETY: `count` is the number of axes.
        let axes = unsafe { axes.get(count) }?.iter().map(|axis| axis.labels().cloned());
        let axes = axes.collect::<Result<_>>()?;
        let values = Values::import(&values.import()?, Origin::from_id(origin.into())?, None)?;
        block.give(Data::Block(TensorBlock::with_memo(values, axes, Default::default())?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_block_labels(block: Handle<'_>, axis: i64, labels: NewHandle) -> Status {
    status(|| {
        let axes = block.block()?.axes();
        labels.give(Data::Labels(axes[position(axis, axes.len(), "axes")?].clone()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_block_add_gradient(
    block: *mut Data,
    parameter: Text,
    gradient: *const Data,
) -> Status {
    status(|| {
        // SAFETY: both are live handles. They may be the same one, so the gradient is cloned first.
        let (gradient, block) = unsafe { (gradient.as_ref().cloned(), block.as_mut()) };
        match (present(block)?, present(gradient)?) {
            (Data::Block(block), Data::Block(gradient)) => {
                block.add_gradient(parameter.get()?, gradient)
            }
            (Data::Block(_), other) => mismatch("a TensorBlock", &other),
            (other, _) => mismatch("a TensorBlock", other),
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_block_gradient(
    block: Handle<'_>,
    parameter: Text,
    gradient: NewHandle,
) -> Status {
    status(|| gradient.give(Data::Block(block.block()?.gradient(parameter.get()?)?.clone())))
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_block_parameter(
    block: Handle<'_>,
    index: usize,
    parameter: Out<*const c_char>,
) -> Status {
    status(|| parameter.give_text(block.block()?.gradients().get(index).map(|(name, _)| &**name)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_map_new(
    keys: Handle<'_>,
    blocks: Items<Handle<'_>>,
    count: usize,
    map: NewHandle,
) -> Status {
    status(|| {
        // SAFETY: `count` is the number of blocks.
        let blocks = unsafe { blocks.get(count) }?.iter().map(|block| block.block().cloned());
        map.give(Data::Map(TensorMap::new(keys.labels()?.clone(), blocks.collect::<Result<_>>()?)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_map_keys(map: Handle<'_>, keys: NewHandle) -> Status {
    status(|| keys.give(Data::Labels(map.map()?.keys().clone())))
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_map_block(map: Handle<'_>, index: i64, block: NewHandle) -> Status {
    status(|| {
        let blocks = map.map()?.blocks();
        block.give(Data::Block(blocks[position(index, blocks.len(), "blocks")?].clone()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_map_set_info(map: Option<&mut Data>, key: Text, value: Text) -> Status {
    status(|| {
        let data = present(map)?;
        let Data::Map(map) = data else { return mismatch("a TensorMap", data) };
        map.set_info(key.get()?, value.get()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_map_get_info(
    map: Handle<'_>,
    key: Text,
    value: Out<*const c_char>,
) -> Status {
    status(|| value.give_text(map.map()?.get_info(key.get()?)))
}

macro_rules! merges {
    ($($function:ident => $method:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $function(
            map: Handle<'_>,
            keys: Handle<'_>,
            fill_value: f64,
            sort_samples: i32,
            result: NewHandle,
        ) -> Status {
            status(|| {
                let keys = KeysToMove::Entries(keys.labels()?.table()?.clone());
                let merged = map.map()?.$method(&keys, Scalar::Real(fill_value), sort_samples != 0);
                result.give(Data::Map(merged?))
            })
        }
    )*};
}

merges! {
    blockmap_keys_to_properties => keys_to_properties;
    blockmap_keys_to_samples => keys_to_samples;
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_components_to_properties(
    map: Handle<'_>,
    texts: Items<Text>,
    count: usize,
    result: NewHandle,
) -> Status {
    status(|| {
        // SAFETY: `count` is the number of names.
        let names = names(unsafe { texts.get(count) }?)?;
        result.give(Data::Map(map.map()?.components_to_properties(&names)?))
    })
}
