//! The executor made of ATen calls, which serves any device, fake tensors and `torch.func`.

use super::assembly::Assembly;
use super::staging;
use crate::device::copy::Region;
use crate::device::{Aten, DType, Device, Tensor};
use crate::error::Result;
use crate::plan::Positions;

/// `len` integers that come from labels, as an int64 tensor on `device`.
pub fn constant(len: usize, value: impl Fn(usize) -> u32 + Sync, device: Device) -> Result<Tensor> {
    if let Some(staged) = staging::find(len, &value, device)? {
        return Ok(staged);
    }
    let host = Tensor::from_positions(len, value, Device::CPU)?;
    // This is how a constant enters a computation that is being traced.
    let lifted = host.f_lift_fresh().aten()?;
    if device.is_cuda() && lifted.unwrapped()?.is_some() {
        // The tensors are real, so the upload can be one that does not wait.
        return host.uploaded(device)?.f_lift_fresh().aten();
    }
    lifted.convert(DType::I64, device, false)
}

/// The positions as an index for tensors on `device`.
pub fn index(positions: &Positions, device: Device) -> Result<Tensor> {
    constant(positions.len(), |index| positions.get(index) as u32, device)
}

/// The entries of `tensor` at `positions` along `axis`; a view if they are consecutive.
pub fn take(tensor: &Tensor, axis: i64, positions: &Positions, device: Device) -> Result<Tensor> {
    match positions.as_range() {
        Ok(range) => tensor.f_narrow(axis, range.start as i64, range.len() as i64).aten(),
        Err(_) => tensor.f_index_select(axis, &*index(positions, device)?).aten(),
    }
}

fn read(tensor: &Tensor, shape: &[usize], region: &Region, device: Device) -> Result<Tensor> {
    let mut tensor = tensor.clone();
    for (axis, positions) in [(0, &region.rows), (shape.len() - 1, &region.columns)] {
        if !positions.is_all(shape[axis]) {
            tensor = take(&tensor, axis as i64, positions, device)?;
        }
    }
    Ok(tensor)
}

fn write(output: &Tensor, region: &Region, source: &Tensor, device: Device) -> Result<()> {
    // With the columns next to the rows, one call can index both.
    let (mut target, mut indices) = (output.f_movedim(-1, 1).aten()?, Vec::new());
    for (axis, positions) in [(0, &region.rows), (1, &region.columns)] {
        if positions.as_range().is_ok() {
            target = take(&target, axis, positions, device)?;
            indices.push(None);
        } else {
            indices.push(Some(index(positions, device)?));
        }
    }
    let (mut target, source) = (target.shallow_clone(), source.f_movedim(-1, 1).aten()?);
    let outcome = match &mut indices[..] {
        [None, None] => target.f_copy_(&source).map(|()| target),
        [Some(rows), Some(_)] => {
            *rows = rows.f_unsqueeze(1).aten()?;
            target.f_index_put_(&indices, &source, false)
        }
        _ => target.f_index_put_(&indices, &source, false),
    };
    outcome.aten().map(drop)
}

/// Fills `output`, which has `dtype`, with the pieces as `prepare` presents them.
fn write_all(
    assembly: &Assembly<'_>,
    output: &Tensor,
    dtype: DType,
    prepare: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<()> {
    let device = assembly.device;
    let covered: usize = assembly.pieces.iter().map(|piece| piece.to.area()).sum();
    if covered < Region::all(&assembly.shape).area() {
        let fill = assembly.fill.to_tensor(dtype)?.f_lift_fresh().aten()?;
        output.shallow_clone().f_fill_tensor_(&fill).aten()?;
    }
    for piece in &assembly.pieces {
        let source = read(&prepare(piece.source())?, &piece.layout().shape, &piece.from, device)?;
        write(output, &piece.to, &source, device)?;
    }
    Ok(())
}

/// Makes the array with calls that autograd and transforms can follow.
pub fn assemble(assembly: &Assembly<'_>) -> Result<Tensor> {
    // Under `vmap`, the output must be batched if any piece is, and only then can be written to.
    let seeds = assembly.pieces.iter().map(|piece| piece.source().new_empty(&[1]));
    let mut seeds = seeds.collect::<Result<Vec<_>>>()?;
    let seed =
        if seeds.len() == 1 { seeds.remove(0) } else { tch::Tensor::f_cat(&seeds, 0).aten()? };
    let output = seed.new_empty(&assembly.shape)?;
    write_all(assembly, &output, assembly.dtype, |source| Ok(source.clone()))?;
    Ok(output)
}

/// Makes the array by moving bits, which works for the dtypes that ATen cannot index too.
pub fn assemble_bits(assembly: &Assembly<'_>) -> Result<Tensor> {
    let output = Tensor::empty(&assembly.shape, assembly.dtype, assembly.device)?;
    let bits = assembly.dtype.movable();
    let prepare = |source: &Tensor| source.resolved()?.view_as_dtype(bits);
    write_all(assembly, &output.view_as_dtype(bits)?, bits, prepare)?;
    Ok(output)
}
