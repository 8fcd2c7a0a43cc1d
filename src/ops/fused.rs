//! The executor that makes all the arrays of a call on a CUDA device in one or two launches.
//!
//! Each function gives `None` if that executor is not selected, or cannot read one of the arrays.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};

use smallvec::SmallVec;

use super::assembly::Assembly;
use super::combination::{Combination, Factor};
use super::staging::{self, Indexed};
use super::sums::{Grouping, Sums};
use crate::device::cuda::{Program, Scale, Summation};
use crate::device::{Tensor, autograd};
use crate::error::{Context, Result, fail};
use crate::host::memory;

/// What moves and sums data on CUDA devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CudaExecutor {
    /// Torch's own kernels, a few for each block.
    #[default]
    Aten = 1,
    /// The kernels of blockmap, which have not been run on a GPU.
    Fused = 2,
}

/// The executor that was selected, or 0.
static SELECTED: AtomicU8 = AtomicU8::new(0);

impl CudaExecutor {
    /// The executor called `name`.
    pub fn from_name(name: &str) -> Result<CudaExecutor> {
        match name {
            "aten" => Ok(CudaExecutor::Aten),
            "fused" => Ok(CudaExecutor::Fused),
            _ => fail!(Value, "expected the executor \"aten\" or \"fused\", got {name:?}"),
        }
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        if self == CudaExecutor::Fused { "fused" } else { "aten" }
    }

    /// The one that was selected, or else that of `BLOCKMAP_CUDA_EXECUTOR`, or else the default.
    pub fn current() -> Result<CudaExecutor> {
        const VARIABLE: &str = "BLOCKMAP_CUDA_EXECUTOR";
        static NAME: LazyLock<String> =
            LazyLock::new(|| std::env::var_os(VARIABLE).unwrap_or_default().display().to_string());
        match SELECTED.load(Ordering::Relaxed) {
            0 if NAME.is_empty() => Ok(CudaExecutor::default()),
            0 => CudaExecutor::from_name(&NAME).with_context(|| format!("invalid {VARIABLE}")),
            1 => Ok(CudaExecutor::Aten),
            _ => Ok(CudaExecutor::Fused),
        }
    }

    /// Makes this the executor of all threads.
    pub fn select(self) {
        SELECTED.store(self as u8, Ordering::Relaxed);
    }
}

/// An empty program for the device of `like`.
fn program<'a>(like: Option<&Tensor>) -> Result<Option<Program<'a>>> {
    match like.map(staging::cuda_device).transpose()?.flatten() {
        Some(device) if CudaExecutor::current()? == CudaExecutor::Fused => {
            Ok(Some(Program::new(device)))
        }
        _ => Ok(None),
    }
}

/// The arrays of [`Assembly::run`].
pub fn assemble(all: &[&Assembly<'_>]) -> Result<Option<Vec<Tensor>>> {
    let Some(mut program) = program(all.iter().find_map(|one| one.source()))? else {
        return Ok(None);
    };
    let mut pieces = all.iter().flat_map(|one| &one.pieces);
    if !pieces.all(|piece| program.can_read(piece.source(), piece.layout())) {
        return Ok(None);
    }
    for one in all {
        program.assemble((&one.shape, one.dtype), &one.pieces, one.fill)?;
    }
    let outputs = program.launch()?;
    all.iter().zip(&outputs).try_for_each(|(one, output)| one.attach(output))?;
    Ok(Some(outputs))
}

/// The arrays of [`Sums::run`].
pub fn sum(all: &[&Sums<'_>]) -> Result<Option<Vec<Tensor>>> {
    by_groups(all.iter().map(|one| (&*one.source, &one.grouping)), Way::Sum)
}

/// Two linear maps, each of which is the adjoint of the other.
#[derive(Clone, Copy)]
enum Way {
    /// From entries to their groups.
    Sum,
    /// From groups to their entries.
    Spread,
}

fn by_groups<'a>(
    all: impl Iterator<Item = (&'a Tensor, &'a Grouping)> + Clone,
    way: Way,
) -> Result<Option<Vec<Tensor>>> {
    let Some(mut program) = program(all.clone().next().map(|first| first.0))? else {
        return Ok(None);
    };
    for (source, Grouping { axis, segments, divisors }) in all.clone() {
        let layout = source.layout()?;
        if !layout.dtype.has_kernels() || !program.can_read(source, &layout) {
            return Ok(None);
        }
        let axis = axis.index(layout.shape.len());
        let divisors = divisors.as_ref().map(|all| &all[..]);
        if let Way::Sum = way {
            let (starts, members) = segments.lists();
            program.sum(source, Summation { axis, starts: Some(starts), members, divisors })?;
            continue;
        }
        let members = &segments.groups.to_list()?;
        let each = |all: &[u32]| memory::collect(members.iter().map(|&group| all[group as usize]));
        let divisors = divisors.map(each).transpose()?;
        let divisors = divisors.as_deref();
        program.sum(source, Summation { axis, starts: None, members, divisors })?;
    }
    let outputs = program.launch()?;
    for ((source, grouping), output) in all.zip(&outputs) {
        if source.requires_grad() && autograd::is_recording() {
            let grouping = grouping.clone();
            let backward = move |gradient: &Tensor, _: &[bool]| adjoint(gradient, &grouping, way);
            autograd::attach(output, [source].into_iter(), backward)?;
        }
    }
    Ok(Some(outputs))
}

fn adjoint(gradient: &Tensor, grouping: &Grouping, way: Way) -> Result<Vec<Tensor>> {
    let Way::Sum = way else { return Ok(vec![grouping.sum(gradient)?]) };
    match by_groups([(gradient, grouping)].into_iter(), Way::Spread)? {
        Some(outputs) => Ok(outputs),
        None => Ok(vec![grouping.spread(&grouping.divided(gradient.clone())?)?]),
    }
}

/// The arrays of [`Combination::run`]. Those that autograd must follow are left to ATen.
pub fn combine(all: &[&Combination<'_>]) -> Result<Option<Vec<Tensor>>> {
    let Some(mut program) = program(all.iter().find_map(|one| one.source()))? else {
        return Ok(None);
    };
    for one in all.iter().filter(|one| one.ready.is_none()) {
        let (mut terms, dtype) = (SmallVec::<[_; 2]>::new(), one.terms[0].0.dtype()?);
        for (array, factor) in &one.terms {
            let (scale, factors) = match factor {
                Factor::Number(number) => (Scale::Times(*number), None),
                Factor::Inverse(number) => (Scale::Over(*number), None),
                Factor::Array(factors) => (Scale::Each(factors), Some(factors)),
            };
            for tensor in [*array].into_iter().chain(factors) {
                let layout = tensor.layout()?;
                let has_kernel = layout.dtype == dtype && dtype.has_kernels();
                if layout.is_recorded() || !has_kernel || !program.can_read(tensor, &layout) {
                    return Ok(None);
                }
            }
            terms.push((*array, scale));
        }
        let rows = one.samples.map(staging::parents).transpose()?;
        program.combine(&terms, one.offset, rows.as_deref())?;
    }
    let mut outputs = program.launch()?.into_iter();
    Ok(all.iter().map(|one| one.ready.clone().or_else(|| outputs.next())).collect())
}
