//! Saving and loading.

use std::ffi::c_void;

use super::pointers::*;
use crate::device::DType;
use crate::dlpack::DataType;
use crate::error::{Result, fail, require};
use crate::io::{self, Content, Data, Input, Loader};
use crate::model::Origin;

type Allocate = extern "C" fn(*mut c_void, *const i64, usize, u8, u8, u16) -> Given;
type Reallocate = extern "C" fn(*mut c_void, *mut u8, usize) -> *mut u8;

fn load(
    input: Input<'_>,
    content: i32,
    origin: u32,
    allocate: Option<Allocate>,
    context: *mut c_void,
) -> Result<Data> {
    let content = match content {
        0 => Content::Labels,
        1 => Content::Block,
        2 => Content::Map,
        _ => {
            fail!(Value, "expected BLOCKMAP_LABELS, BLOCKMAP_BLOCK or BLOCKMAP_MAP, got {content}")
        }
    };
    let origin = Origin::from_id(origin.into())?;
    let Some(allocate) = allocate else { return Loader::new(content).origin(origin).load(input) };
    let allocator = |shape: &[usize], dtype: DType| {
        let DataType { code, bits, lanes } = DataType::from_name(dtype.name())?;
        let given = allocate(context, shape.as_ptr().cast(), shape.len(), code, bits, lanes);
        require!(!given.is_null(), Memory, "the callback allocated no array of shape {shape:?}");
        io::destination(&given.import()?, origin, None)
    };
    Loader::new(content).allocator(&allocator).load(input)
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_load(
    path: Text,
    content: i32,
    origin: u32,
    allocate: Option<Allocate>,
    context: *mut c_void,
    object: NewHandle,
) -> Status {
    status(|| object.give(load(Input::Path(path.path()?), content, origin, allocate, context)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_load_buffer(
    buffer: Items<u8>,
    size: usize,
    content: i32,
    origin: u32,
    allocate: Option<Allocate>,
    context: *mut c_void,
    object: NewHandle,
) -> Status {
    // SAFETY: `size` is the number of bytes.
    let input = || unsafe { buffer.get(size) }.map(Input::Bytes);
    status(|| object.give(load(input()?, content, origin, allocate, context)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn blockmap_save(path: Text, object: Handle<'_>) -> Status {
    status(|| io::save(path.path()?, object.data()?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn blockmap_save_buffer(
    object: Handle<'_>,
    buffer: Option<&mut *mut u8>,
    capacity: Option<&mut usize>,
    size: Option<&mut usize>,
    reallocate: Option<Reallocate>,
    context: *mut c_void,
) -> Status {
    status(|| {
        let (buffer, capacity, size) = (present(buffer)?, present(capacity)?, present(size)?);
        io::save_with(object.data()?, |output| {
            let needed = output.size();
            if buffer.is_null() || *capacity < needed {
                let grown = present(reallocate)?(context, *buffer, needed);
                require!(!grown.is_null(), Memory, "the callback did not provide {needed} bytes");
                (*buffer, *capacity) = (grown, needed);
            }
            // SAFETY: the caller, or its callback, provided at least this many bytes.
            output.copy_to(unsafe { std::slice::from_raw_parts_mut(*buffer, needed) })?;
            *size = needed;
            Ok(())
        })
    })
}
