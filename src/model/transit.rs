//! The entries of labels on their way to a CUDA device, and the streams that use them there.
//!
//! A caller can order streams for the tensors that it holds, but not for those inside labels.

use std::sync::OnceLock;

use crate::device::cuda::Stream;
use crate::device::{Access, Aten, Device, Layout, Tensor, isolated};
use crate::error::Result;
use crate::labels::Table;

/// Empty, and small, for labels that have nothing to do with CUDA.
#[derive(Default)]
pub struct Transit(OnceLock<Box<Parts>>);

#[derive(Default)]
struct Parts {
    /// The entries in pinned memory. It is never handed out, or written to.
    pinned: Option<Tensor>,
    /// The first upload. Only the stream that made it uses it.
    uploaded: OnceLock<(Stream, Tensor)>,
    /// The stream that copied the entries, for labels that have not read them.
    writer: Option<Stream>,
}

impl Transit {
    fn new(pinned: Option<Tensor>, writer: Option<Stream>) -> Transit {
        Transit(Box::new(Parts { pinned, writer, uploaded: OnceLock::new() }).into())
    }

    fn pinned(&self) -> Option<&Tensor> {
        self.0.get()?.pinned.as_ref()
    }

    /// For labels with a pinned copy of `table`.
    pub fn pinning(table: &Table) -> Result<Transit> {
        Ok(Transit::new(Some(isolated(|| Tensor::from_table(table)?.pinned_copy())?), None))
    }

    /// For labels that have just copied their entries from a tensor with `layout`.
    pub fn written(layout: &Layout) -> Result<Transit> {
        if !layout.device.is_cuda() || layout.access == Access::Watched {
            return Ok(Transit::default());
        }
        Ok(Transit::new(None, Some(Stream::current(layout.device)?)))
    }

    /// For the same entries on `device`.
    pub fn moved(&self, device: Device) -> Transit {
        let pinned = self.pinned().filter(|_| device.is_cuda());
        pinned.map_or_else(Transit::default, |pinned| Transit::new(Some(pinned.clone()), None))
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned().is_some()
    }

    /// A new tensor of `table`, if the labels are pinned or on a CUDA device. The host never waits.
    pub fn values(&self, table: &Table, device: Device) -> Result<Option<Tensor>> {
        if !device.is_cuda() {
            return self.pinned().map(|all| isolated(|| all.pinned_copy())).transpose();
        }
        let upload = || match self.pinned() {
            Some(pinned) => pinned.convert(pinned.dtype()?, device, true),
            None => Tensor::from_table(table)?.uploaded(device),
        };
        let (stream, first) =
            (Stream::current(device)?, &self.0.get_or_init(Box::default).uploaded);
        let values = isolated(|| {
            // What a graph captures is not written until the graph runs.
            if first.get().is_none() && !stream.is_capturing() {
                let _ = first.set((stream, upload()?));
            }
            match first.get() {
                Some((owner, values)) if *owner == stream => values.f_alias_copy().aten(),
                _ => upload(),
            }
        });
        values.map(Some)
    }

    /// Runs `read` after the entries were written, and before their memory can be reused.
    pub fn ordered<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(writer) = self.0.get().and_then(|parts| parts.writer) else { return read() };
        let current = Stream::current(writer.device())?;
        current.follow(writer)?;
        let result = read()?;
        writer.follow(current).and(Ok(result))
    }
}
