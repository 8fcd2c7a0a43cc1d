//! Sums of scaled arrays, which is what both arithmetic and its chain rule come down to.

use std::ops::Range;

use smallvec::SmallVec;

use super::kernels::{self, Kernel, Real};
use super::staging::Indexed;
use super::{aten, fused, metadata, record};
use crate::device::{Aten, DType, Host, Layout, Shape, Tensor, WithNumber};
use crate::error::Result;
use crate::labels::Rows;
use crate::model::{Draft, TensorBlock};

/// What an array is multiplied by.
#[derive(Clone)]
pub enum Factor {
    Number(f64),
    /// One over a number, applied as a division so that it rounds as one.
    Inverse(f64),
    /// An array with the shape of a block's values.
    Array(Tensor),
}

/// The recipe for one array: `offset` plus the sum of the terms.
pub struct Combination<'a> {
    pub(super) terms: SmallVec<[(&'a Tensor, Factor); 2]>,
    pub(super) offset: Option<f64>,
    /// For a gradient, its samples. Their first column picks the rows of an array factor, which
    /// then applies to each of the gradient's own components.
    pub(super) samples: Option<Rows<'a>>,
    /// The array, if it exists already.
    pub(super) ready: Option<Tensor>,
}

impl<'a> Combination<'a> {
    pub fn new(
        terms: impl IntoIterator<Item = (&'a Tensor, Factor)>,
        offset: Option<f64>,
    ) -> Combination<'a> {
        Combination { terms: terms.into_iter().collect(), offset, samples: None, ready: None }
    }

    pub fn ready(array: Tensor) -> Combination<'a> {
        Combination { ready: Some(array), ..Combination::new([], None) }
    }

    fn with_aten(&self) -> Result<Tensor> {
        let term = |(array, factor): &(&Tensor, Factor)| match (factor, self.samples) {
            (Factor::Number(number), _) => array.times(*number),
            (Factor::Inverse(number), _) => array.with_number(WithNumber::Divide, *number),
            (Factor::Array(factor), None) => array.f_mul(factor).aten(),
            (Factor::Array(factor), Some(samples)) => {
                let (ours, theirs) = (array.layout()?, factor.layout()?);
                let rows =
                    aten::constant(samples.len(), |row| samples.row(row)[0] as u32, ours.device)?;
                let mut factor = factor.f_index_select(0, &rows).aten()?;
                for _ in theirs.shape.len()..ours.shape.len() {
                    factor = factor.f_unsqueeze(1).aten()?;
                }
                array.f_mul(&factor).aten()
            }
        };
        // Sums and differences need no product, which would also turn integers into floats.
        match (&self.terms[..], self.offset) {
            (&[(a, Factor::Number(1.0)), (b, Factor::Number(1.0))], _) => a.f_add(b).aten(),
            (&[(a, Factor::Number(1.0)), (b, Factor::Number(-1.0))], _) => a.f_sub(b).aten(),
            (&[(a, Factor::Number(1.0))], Some(offset)) => a.with_number(WithNumber::Add, offset),
            ([first, second], _) => term(first)?.f_add(&*term(second)?).aten(),
            (terms, Some(offset)) => term(&terms[0])?.with_number(WithNumber::Add, offset),
            (terms, None) => term(&terms[0]),
        }
    }

    /// The elements of each array and then of its factor, if a plain loop can do the work.
    fn hosts(&self) -> Result<Option<SmallVec<[Host<'_>; 2]>>> {
        let mut hosts = SmallVec::<[Host<'_>; 2]>::new();
        for (array, factor) in &self.terms {
            let factor = if let Factor::Array(factor) = factor { Some(factor) } else { None };
            for tensor in [*array].into_iter().chain(factor) {
                let layout = tensor.layout()?;
                let differs =
                    hosts.first().is_some_and(|first| first.layout().dtype != layout.dtype);
                if layout.is_recorded() || differs || !layout.suits_kernels() {
                    return Ok(None);
                }
                hosts.push(tensor.host_with(layout)?);
            }
        }
        Ok((!hosts.is_empty()).then_some(hosts))
    }

    /// Makes the arrays.
    pub fn run(all: &[&Combination<'_>]) -> Result<Vec<Tensor>> {
        if record::skips_arithmetic() {
            let input = |one: &&Combination<'_>| {
                one.ready.clone().unwrap_or_else(|| one.terms[0].0.clone())
            };
            return Ok(all.iter().map(input).collect());
        }
        if let Some(outputs) = fused::combine(all)? {
            return Ok(outputs);
        }
        let _staged = Indexed::stage(all)?;
        let hosts = all.iter().map(|one| one.hosts()).collect::<Result<Vec<_>>>()?;
        let direct = all
            .iter()
            .zip(&hosts)
            .filter_map(|(one, hosts)| Some(Direct::new(one, hosts.as_ref()?)));
        let mut outputs = kernels::run(&direct.collect::<Vec<_>>())?.into_iter();
        let finish = |(one, hosts): (&&Combination<'_>, &Option<_>)| match (&one.ready, hosts) {
            (Some(array), _) => Ok(array.clone()),
            (None, Some(_)) => Ok(outputs.next().expect("each has an output")),
            (None, None) => one.with_aten(),
        };
        all.iter().zip(&hosts).map(finish).collect()
    }
}

/// A block with the labels of the first input, and gradients by the chain rule.
///
/// Each input is a block with the derivative of `values` with respect to its values. Constant
/// derivatives mean a linear operation, which gradients of gradients follow too.
pub fn chain_rule<'a>(
    values: Combination<'a>,
    inputs: &[(&'a TensorBlock, Factor)],
) -> Result<Draft<Combination<'a>>> {
    let first = inputs[0].0;
    let is_linear = !inputs.iter().any(|(_, factor)| matches!(factor, Factor::Array(_)));
    if !is_linear {
        metadata::refuse_nested(first)?;
    }
    let mut gradients = Vec::with_capacity(first.gradients().len());
    for (name, gradient) in first.gradients() {
        let input = |(block, factor): &(&'a TensorBlock, Factor)| {
            Ok((block.gradient(name)?, factor.clone()))
        };
        let inputs = inputs.iter().map(input).collect::<Result<SmallVec<[_; 2]>>>()?;
        let mut values =
            Combination::new(inputs.iter().map(|(block, f)| (block.values(), f.clone())), None);
        if !is_linear {
            values.samples = Some(gradient.samples().table()?.rows());
        }
        gradients.push((name.clone(), chain_rule(values, &inputs)?));
    }
    Ok(Draft { values, origin: first.origin(), axes: first.axes().into(), gradients })
}

#[derive(Clone, Copy)]
enum Scale<'a> {
    Number(f64),
    Inverse(f64),
    Array(&'a [u8]),
}

struct Direct<'a> {
    terms: SmallVec<[(&'a [u8], Scale<'a>); 2]>,
    offset: Option<f64>,
    /// The samples, and the number of elements in a row of a factor.
    samples: Option<(Rows<'a>, usize)>,
    shape: Shape,
    dtype: DType,
}

impl<'a> Direct<'a> {
    fn new(recipe: &'a Combination<'_>, hosts: &'a [Host<'_>]) -> Direct<'a> {
        let row_len = |host: &Host<'_>| host.layout().shape[1..].iter().product();
        let samples = recipe.samples.map(|samples| (samples, row_len(&hosts[1])));
        let Layout { shape, dtype, .. } = hosts[0].layout().clone();
        let mut bytes = hosts.iter().map(Host::bytes);
        let mut next = || bytes.next().expect("each array has a host");
        let mut term = |factor: &Factor| match *factor {
            Factor::Number(number) => (next(), Scale::Number(number)),
            Factor::Inverse(number) => (next(), Scale::Inverse(number)),
            Factor::Array(_) => (next(), Scale::Array(next())),
        };
        let terms = recipe.terms.iter().map(|(_, factor)| term(factor)).collect();
        Direct { terms, offset: recipe.offset, samples, shape, dtype }
    }

    /// Writes the elements from `start` on, whose factors are those from `factor_start` on.
    #[inline(always)]
    fn span<T: Real>(&self, start: usize, factor_start: usize, output: &mut [T]) {
        let len = output.len();
        let at =
            |bytes: &'a [u8], start: usize| &bytemuck::cast_slice::<u8, T>(bytes)[start..][..len];
        let first = at(self.terms[0].0, start);
        let pairs = output.iter_mut().zip(first);
        // Adding a negative zero changes nothing, not even the sign of a zero.
        let offset = T::round(self.offset.unwrap_or(-0.0));
        match self.terms[..] {
            [(_, Scale::Number(a))] => pairs.for_each(|(out, &x)| *out = x * T::round(a) + offset),
            [(_, Scale::Inverse(a))] => pairs.for_each(|(out, &x)| *out = x / T::round(a)),
            [(_, Scale::Array(a))] => {
                pairs.zip(at(a, factor_start)).for_each(|((out, &x), &a)| *out = x * a)
            }
            [(_, Scale::Number(a)), (second, Scale::Number(b))] => {
                let (a, b) = (T::round(a), T::round(b));
                pairs.zip(at(second, start)).for_each(|((out, &x), &y)| *out = x * a + y * b);
            }
            [(_, Scale::Array(a)), (second, Scale::Array(b))] => {
                let others = at(second, start)
                    .iter()
                    .zip(at(a, factor_start).iter().zip(at(b, factor_start)));
                pairs.zip(others).for_each(|((out, &x), (&y, (&a, &b)))| *out = x * a + y * b);
            }
            _ => unreachable!("no operation mixes kinds of factors"),
        }
    }
}

impl Kernel for Direct<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn cell(&self) -> usize {
        if self.samples.is_some() { self.shape[1..].iter().product() } else { 1 }
    }

    fn input_len(&self) -> usize {
        self.terms.iter().map(|(array, _)| array.len()).sum()
    }

    #[inline(always)]
    fn write<T: Real>(&self, cells: Range<usize>, output: &mut [T]) {
        let Some((samples, inner)) = self.samples else {
            return self.span(cells.start, cells.start, output);
        };
        let row_len = self.cell();
        for (row, output) in cells.zip(output.chunks_exact_mut(row_len)) {
            let factor_start = samples.row(row)[0] as usize * inner;
            for (index, output) in output.chunks_exact_mut(inner).enumerate() {
                self.span(row * row_len + index * inner, factor_start, output);
            }
        }
    }
}
