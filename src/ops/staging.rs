//! Uploading all the indices of one call to a CUDA device in one copy, for the ATen executor.
//!
//! A call first lists the indices that it will need. While the resulting [`Staged`] lives,
//! [`super::aten::constant`] finds them by their content, and hands out views of the one upload.

use std::cell::RefCell;

use super::assembly::Assembly;
use super::combination::Combination;
use super::sums::Sums;
use crate::device::{Access, Aten, Device, Tensor};
use crate::error::Result;
use crate::host::memory;
use crate::labels::Rows;
use crate::model::{Draft, TensorBlock};
use crate::plan::{Pool, Positions};

thread_local! {
    static UPLOAD: RefCell<Option<(Device, Pool, Tensor)>> = const { RefCell::new(None) };
}

/// Keeps the indices of a call available on this thread.
pub struct Staged(());

impl Drop for Staged {
    fn drop(&mut self) {
        UPLOAD.take();
    }
}

/// The device of `tensor`, if it has memory on a CUDA device and nothing watches the calls on it.
pub fn cuda_device(tensor: &Tensor) -> Result<Option<Device>> {
    let device = tensor.inspect(|_, _, device| Ok(device))?;
    Ok((device.is_cuda() && tensor.layout()?.access == Access::Indirect).then_some(device))
}

/// Uploads the indices that `list` adds, if `like` is on a CUDA device and no caller has done so.
pub fn stage(like: &Tensor, list: impl FnOnce(&mut Pool) -> Result<()>) -> Result<Option<Staged>> {
    let Some(device) = cuda_device(like)?.filter(|_| UPLOAD.with_borrow(Option::is_none)) else {
        return Ok(None);
    };
    let mut pool = Pool::default();
    list(&mut pool)?;
    let values = pool.values();
    if values.is_empty() {
        return Ok(None);
    }
    let upload = Tensor::from_positions(values.len(), |index| values[index], device)?;
    UPLOAD.set(Some((device, pool, upload)));
    Ok(Some(Staged(())))
}

/// These integers as an int64 tensor on `device`, if they were staged.
pub fn find(len: usize, value: impl Fn(usize) -> u32, device: Device) -> Result<Option<Tensor>> {
    UPLOAD.with_borrow(|upload| {
        let Some((_, pool, all)) = upload.as_ref().filter(|upload| upload.0 == device) else {
            return Ok(None);
        };
        let start = pool.find(&memory::collect((0..len).map(value))?);
        start.map(|start| all.f_narrow(0, start as i64, len as i64).aten()).transpose()
    })
}

/// A recipe that the ATen executor needs indices for.
pub trait Indexed: Sized {
    /// One of the arrays that it reads.
    fn source(&self) -> Option<&Tensor>;

    /// Adds the indices.
    fn list(&self, pool: &mut Pool) -> Result<()>;

    /// Uploads the indices of all the recipes.
    fn stage(all: &[&Self]) -> Result<Option<Staged>> {
        let Some(like) = all.iter().find_map(|one| one.source()) else { return Ok(None) };
        stage(like, |pool| all.iter().try_for_each(|one| one.list(pool)))
    }
}

impl Indexed for Assembly<'_> {
    fn source(&self) -> Option<&Tensor> {
        self.pieces.first().map(|piece| piece.source())
    }

    fn list(&self, pool: &mut Pool) -> Result<()> {
        let regions = self.pieces.iter().flat_map(|piece| [&piece.from, &piece.to]);
        regions.flat_map(|region| [&region.rows, &region.columns]).for_each(|at| add(pool, at));
        Ok(())
    }
}

impl Indexed for Sums<'_> {
    fn source(&self) -> Option<&Tensor> {
        Some(&self.source)
    }

    fn list(&self, pool: &mut Pool) -> Result<()> {
        pool.add(&self.grouping.segments.groups.to_list()?);
        self.grouping.divisors.iter().for_each(|divisors| _ = pool.add(divisors));
        Ok(())
    }
}

impl Indexed for Combination<'_> {
    fn source(&self) -> Option<&Tensor> {
        self.terms.first().map(|term| term.0)
    }

    fn list(&self, pool: &mut Pool) -> Result<()> {
        self.samples.map_or(Ok(()), |samples| parents(samples).map(|rows| _ = pool.add(&rows)))
    }
}

/// Adds `positions`, unless they are consecutive and so need no index.
pub fn add(pool: &mut Pool, positions: &Positions) {
    if let Err(list) = positions.as_range() {
        pool.add(list);
    }
}

/// The row of its block that each of the samples of a gradient refers to.
pub fn parents(samples: Rows<'_>) -> Result<Vec<u32>> {
    memory::collect(samples.column(0).map(|row| row as u32))
}

/// Adds what the chain rule needs for the gradients of `block`.
pub fn add_gradients(pool: &mut Pool, block: &TensorBlock) -> Result<()> {
    for (_, gradient) in block.gradients() {
        pool.add(&parents(gradient.samples().table()?.rows())?);
    }
    Ok(())
}

/// Adds the indices of all the recipes of `draft`, and what the chain rule needs for its result if
/// that `is_curved`.
pub fn add_draft<R: Indexed>(pool: &mut Pool, draft: &Draft<R>, is_curved: bool) -> Result<()> {
    draft.values.list(pool)?;
    for (_, gradient) in &draft.gradients {
        add_draft(pool, gradient, false)?;
        if is_curved {
            pool.add(&parents(gradient.axes[0].table()?.rows())?);
        }
    }
    Ok(())
}
