//! Handing device memory from the stream that wrote it to a stream that will use it.

use super::driver::{Event, Stream};
use super::release::Deferred;
use crate::device::Device;
use crate::dlpack::Array;
use crate::error::Result;

/// When the content of an array is complete.
struct Ready {
    event: Event,
    /// Only ever compared: its owner may have destroyed it since.
    stream: Stream,
    /// Whether the memory is torch's, whose allocator reuses it in the order of `stream`.
    is_torch: bool,
}

fn marked(array: &Array, stream: Stream, is_torch: bool) -> Result<Array> {
    Ok(array.with_note(Ready { event: stream.record()?, stream, is_torch }))
}

/// `array`, whose content is complete after the work that is now queued on `stream`.
pub fn produced_on(array: &Array, stream: Stream) -> Result<Array> {
    marked(array, stream, false)
}

/// Like [`produced_on`], for the memory of a tensor and torch's current stream.
pub fn made_by_torch(array: Array) -> Result<Array> {
    let stream = Stream::current(Device::of(&array))?;
    marked(&array, stream, true)
}

/// `array` for use on `stream`, which waits for its producer and for torch's current stream. With
/// no stream, the consumer does its own waiting.
///
/// The memory is released only after the work that is queued when the result is dropped, unless
/// torch's allocator sees to that.
pub fn lend(array: &Array, stream: Option<Stream>) -> Result<Array> {
    let (device, ready) = (Device::of(array), array.note::<Ready>());
    let current = Stream::current(device)?;
    if let Some(stream) = stream {
        match ready {
            // The current stream has the producer's work, and whatever torch has written since.
            Some(ready) if ready.stream == current => {}
            Some(ready) => stream.wait(&ready.event)?,
            None => stream.wait(&Event::after_all(device)?)?,
        }
        stream.follow(current)?;
    }
    if ready.is_some_and(|ready| ready.is_torch && Some(ready.stream) == stream) {
        return Ok(array.clone());
    }
    Ok(array.keeping(Deferred::new(array.clone())))
}

/// Blocks until the host can read an array in managed memory.
pub fn wait_on_host(array: &Array) -> Result<()> {
    let current = Stream::current(Device::of(array))?;
    let _lent = lend(array, Some(current))?;
    current.record()?.synchronize()
}
