//! Summing groups of rows or columns: the executor of the reductions, and its adjoint.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::assembly::Assembly;
use super::kernels::{self, Kernel, Real};
use super::staging::Indexed;
use super::{Axis, aten, fused, record};
use crate::device::copy::{Piece, Region};
use crate::device::{Access, Aten, DType, Layout, Shape, Tensor, autograd};
use crate::error::Result;
use crate::plan::Segments;

/// A group with more members than this is summed in float64.
const SHORT: usize = 8;
/// So many of those sums are taken at a time.
const WIDE: usize = 2048;

/// Which entries of which axis are summed together.
#[derive(Clone)]
pub struct Grouping {
    pub axis: Axis,
    pub segments: Arc<Segments>,
    /// For a mean, what to divide each sum by.
    pub divisors: Option<Arc<Vec<u32>>>,
}

/// The recipe for one array of sums.
pub struct Sums<'a> {
    pub(super) source: Cow<'a, Tensor>,
    layout: Layout,
    pub(super) grouping: Grouping,
}

impl Grouping {
    fn shape(&self, layout: &Layout, len: usize) -> Shape {
        let mut shape = layout.shape.clone();
        shape[self.axis.index(layout.shape.len())] = len;
        shape
    }

    /// `sums` over the divisors, if there are any.
    pub(super) fn divided(&self, sums: Tensor) -> Result<Tensor> {
        let Some(divisors) = &self.divisors else { return Ok(sums) };
        let layout = sums.layout()?;
        let mut shape = vec![1; layout.shape.len()];
        shape[self.axis.index(layout.shape.len())] = divisors.len() as i64;
        let divisors = aten::constant(divisors.len(), |group| divisors[group], layout.device)?;
        sums.f_div(&*divisors.f_reshape(shape).aten()?).aten()
    }

    /// For each entry, the row or column of its group in `sums`.
    pub fn spread(&self, sums: &Tensor) -> Result<Tensor> {
        let (layout, groups) = (sums.layout()?, &self.segments.groups);
        if layout.access != Access::Direct {
            let axis = self.axis.index(layout.shape.len()) as i64;
            return sums.f_index_select(axis, &*aten::index(groups, layout.device)?).aten();
        }
        let (shape, mut from) = (self.shape(&layout, groups.len()), Region::all(&layout.shape));
        *(if self.axis == Axis::Samples { &mut from.rows } else { &mut from.columns }) =
            groups.clone();
        let copy =
            Assembly::of(Piece::new(Cow::Borrowed(sums), Some(from), Region::all(&shape))?, shape);
        // It reads entries more than once, so its adjoint is not the one that an assembly has.
        let output = autograd::unrecorded(|| Assembly::run(&[&copy]))?.remove(0);
        if layout.is_recorded() {
            let grouping = Grouping { divisors: None, ..self.clone() };
            let backward = move |gradient: &Tensor, _: &[bool]| Ok(vec![grouping.sum(gradient)?]);
            autograd::attach(&output, [sums].into_iter(), backward)?;
        }
        Ok(output)
    }

    /// The sums, or means, of one array.
    pub fn sum(&self, source: &Tensor) -> Result<Tensor> {
        Ok(Sums::run(&[&Sums::new(Cow::Borrowed(source), self.clone())?])?.remove(0))
    }
}

struct Direct<'a> {
    source: &'a [u8],
    shape: Shape,
    dtype: DType,
    grouping: &'a Grouping,
    /// The number of elements in one entry of the axis.
    inner: usize,
}

impl Kernel for Direct<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn cell(&self) -> usize {
        self.inner
    }

    fn input_len(&self) -> usize {
        self.source.len()
    }

    #[inline(always)]
    fn write<T: Real>(&self, cells: Range<usize>, output: &mut [T]) {
        let (segments, inner) = (&*self.grouping.segments, self.inner);
        let (source, line): (&[T], _) =
            (bytemuck::cast_slice(self.source), segments.groups.len() * inner);
        let (mut outer, mut group) =
            (cells.start / segments.count(), cells.start % segments.count());
        let mut wide = vec![0.0; if size_of::<T>() == 8 { 0 } else { inner.min(WIDE) }];
        for output in output.chunks_exact_mut(inner) {
            let source = &source[outer * line..][..line];
            let members = segments.members(group);
            let mut entries =
                members.iter().map(|&member| &source[member as usize * inner..][..inner]);
            let divisor = self.grouping.divisors.as_ref().map_or(1.0, |all| f64::from(all[group]));
            if inner == 1 {
                output[0] = T::round(entries.map(|entry| entry[0].into()).sum::<f64>() / divisor);
            } else if members.len() <= SHORT || size_of::<T>() == 8 {
                output.copy_from_slice(entries.next().expect("a group has a member"));
                entries.for_each(|entry| {
                    output.iter_mut().zip(entry).for_each(|(sum, &x)| *sum = *sum + x)
                });
                if divisor != 1.0 {
                    output.iter_mut().for_each(|sum| *sum = *sum / T::round(divisor));
                }
            } else {
                for (part, output) in output.chunks_mut(WIDE).enumerate() {
                    let wide = &mut wide[..output.len()];
                    wide.fill(0.0);
                    for entry in entries.clone() {
                        wide.iter_mut()
                            .zip(&entry[part * WIDE..])
                            .for_each(|(sum, &x)| *sum += x.into());
                    }
                    output
                        .iter_mut()
                        .zip(wide)
                        .for_each(|(slot, sum)| *slot = T::round(*sum / divisor));
                }
            }
            group += 1;
            if group == segments.count() {
                (outer, group) = (outer + 1, 0);
            }
        }
    }
}

impl<'a> Sums<'a> {
    pub fn new(source: Cow<'a, Tensor>, grouping: Grouping) -> Result<Sums<'a>> {
        Ok(Sums { layout: source.layout()?, source, grouping })
    }

    fn shape(&self) -> Shape {
        self.grouping.shape(&self.layout, self.grouping.segments.count())
    }

    fn with_aten(&self) -> Result<Tensor> {
        let Layout { dtype, device, .. } = self.layout;
        // A sum in half precision stops growing after a few hundred terms.
        let is_narrow = dtype.is_inexact() && !dtype.is_complex() && dtype.size() < 4;
        let source =
            self.source.convert(if is_narrow { DType::F32 } else { dtype }, device, false)?;
        let zeros = source.new_empty(&self.shape())?.shallow_clone().f_zero_().aten()?;
        let axis = self.grouping.axis.index(self.layout.shape.len()) as i64;
        let index = aten::index(&self.grouping.segments.groups, device)?;
        let result = self.grouping.divided(zeros.f_index_add(axis, &index, &source).aten()?)?;
        if is_narrow { result.convert(dtype, device, false) } else { Ok(result) }
    }

    /// Makes the arrays.
    pub fn run(all: &[&Sums<'_>]) -> Result<Vec<Tensor>> {
        if record::is_on() {
            let keep = |one: &&Sums<'_>| record::sums(&one.source, &one.grouping, &one.shape());
            return all.iter().map(keep).collect();
        }
        if let Some(outputs) = fused::sum(all)? {
            return Ok(outputs);
        }
        let _staged = Indexed::stage(all)?;
        let direct: Vec<_> = all.iter().filter(|one| one.layout.is_real_on_host()).collect();
        let hosts = direct.iter().map(|one| one.source.host_with(one.layout.clone()));
        let hosts = hosts.collect::<Result<Vec<_>>>()?;
        let kernels = direct.iter().zip(&hosts).map(|(one, host)| {
            let (shape, grouping) = (one.shape(), &one.grouping);
            let inner = shape[grouping.axis.index(shape.len()) + 1..].iter().product();
            Direct { source: host.bytes(), shape, dtype: one.layout.dtype, grouping, inner }
        });
        let mut outputs = kernels::run(&kernels.collect::<Vec<_>>())?.into_iter();

        let finish = |one: &&Sums<'_>| {
            if !one.layout.is_real_on_host() {
                return one.with_aten();
            }
            let output = outputs.next().expect("each has an output");
            if one.layout.is_recorded() {
                let grouping = one.grouping.clone();
                autograd::attach(&output, [&*one.source].into_iter(), move |gradient, _| {
                    Ok(vec![grouping.spread(&grouping.divided(gradient.clone())?)?])
                })?;
            }
            Ok(output)
        };
        all.iter().map(finish).collect()
    }
}
