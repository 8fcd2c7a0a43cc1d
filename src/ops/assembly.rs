//! Building arrays out of rows and columns of others: choosing an executor, and the derivative.
//!
//! Such an assembly is linear, and its adjoint is another assembly with the two sides of each
//! piece swapped. Derivatives of any order therefore run through this same code.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use super::staging::Indexed;
use super::{aten, fused, record};
use crate::device::copy::{self, Piece, Region};
use crate::device::{Access, Blank, DType, Device, Fill, Shape, Tensor, autograd};
use crate::error::Result;

/// The recipe for one array. No two pieces write, or read, the same element.
pub struct Assembly<'a> {
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
    pub pieces: SmallVec<[Piece<'a>; 1]>,
    /// What goes where no piece does.
    pub fill: Fill,
}

impl<'a> Assembly<'a> {
    /// An array of `shape` with the dtype and device of its only piece, and zeros around it.
    pub fn of(piece: Piece<'a>, shape: Shape) -> Assembly<'a> {
        let (dtype, device) = (piece.layout().dtype, piece.layout().device);
        Assembly { shape, dtype, device, pieces: smallvec![piece], fill: Fill::ZERO }
    }

    /// A contiguous copy of `source`, which has this shape.
    pub fn copy(source: Cow<'a, Tensor>, shape: Shape) -> Result<Assembly<'a>> {
        Ok(Assembly::of(Piece::new(source, None, Region::all(&shape))?, shape))
    }

    /// The most demanding access among the pieces.
    pub fn access(&self) -> Access {
        let any = |access| self.pieces.iter().any(|piece| piece.layout().access == access);
        match () {
            () if any(Access::Watched) => Access::Watched,
            () if any(Access::Indirect) || self.device != Device::CPU => Access::Indirect,
            () => Access::Direct,
        }
    }

    /// Links `output` to the pieces that require grad, and to nothing else: a constant block stays
    /// constant, and a backward pass through one block leaves the graphs of the others.
    pub(super) fn attach(&self, output: &Tensor) -> Result<()> {
        let inputs = || self.pieces.iter().filter(|piece| piece.layout().requires_grad);
        if inputs().next().is_none() || !autograd::is_recording() {
            return Ok(());
        }
        let swap = |piece: &Piece<'_>| {
            (piece.to.clone(), piece.from.clone(), piece.layout().shape.clone())
        };
        let swapped: Vec<_> = inputs().map(swap).collect();
        autograd::attach(output, inputs().map(Piece::source), move |gradient, needed| {
            let wanted = swapped.iter().zip(needed).filter(|(_, needed)| **needed);
            let adjoint = |((from, to, shape), _): (&(Region, Region, Shape), _)| {
                let piece = Piece::new(Cow::Borrowed(gradient), Some(from.clone()), to.clone())?;
                Ok(Assembly::of(piece, shape.clone()))
            };
            let adjoints = wanted.map(adjoint).collect::<Result<Vec<_>>>()?;
            Assembly::run(&adjoints.iter().collect::<Vec<_>>())
        })
    }

    /// Makes the arrays.
    pub fn run(all: &[&Assembly<'_>]) -> Result<Vec<Tensor>> {
        if record::is_on() {
            return all.iter().map(|one| record::assembly(one)).collect();
        }
        if let Some(outputs) = fused::assemble(all)? {
            return Ok(outputs);
        }
        let _staged = Indexed::stage(all)?;
        let direct: Vec<_> = all.iter().filter(|one| one.access() == Access::Direct).collect();
        let mut blanks = Blank::several(direct.iter().map(|one| (&one.shape[..], one.dtype)))?;
        let outputs = blanks.iter_mut().zip(&direct);
        copy::assemble(outputs.map(|(blank, one)| (blank, &one.pieces[..], one.fill)))?;

        let mut blanks = blanks.into_iter();
        let finish = |one: &&Assembly<'_>| {
            let output = match one.access() {
                Access::Direct => blanks.next().expect("each has a blank").finish(),
                Access::Indirect => autograd::unrecorded(|| aten::assemble_bits(one))?,
                _ => return aten::assemble(one),
            };
            one.attach(&output)?;
            Ok(output)
        };
        all.iter().map(finish).collect()
    }
}
