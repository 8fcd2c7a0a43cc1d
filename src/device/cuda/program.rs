//! The arrays of one call as jobs for `kernels.cu`, which take one upload and at most two launches.
//!
//! A job is a row of words in the order of the fields of its struct there. The assertions make the
//! launches sound; the plans are built so that they hold.

use std::ffi::CStr;
use std::marker::PhantomData;

use smallvec::SmallVec;

use super::Stream;
use crate::device::copy::{Piece, Region};
use crate::device::{Access, DType, Device, Fill, Layout, Shape, Tensor, ffi};
use crate::error::{Result, require};
use crate::host::memory;
use crate::labels::ABSENT;
use crate::plan::{Pool, Positions};

const THREADS: u32 = 256;
const PER_BLOCK: usize = 4 * THREADS as usize;
const IS_LIST: u64 = 1 << 63;
/// One thread adds up at most this many members, or about the square root of a longer group.
const SHORT: usize = 128;

/// The launches, in order.
#[derive(Clone, Copy)]
enum Stage {
    Fill,
    Copy,
    PartialSum,
    Sum,
    Combine,
}

const KERNELS: [&CStr; 5] =
    [c"blockmap_copy", c"blockmap_copy", c"blockmap_sum", c"blockmap_sum", c"blockmap_combine"];

#[derive(Default)]
struct Launch {
    words: Vec<u64>,
    jobs: usize,
    blocks: usize,
}

/// Which entries of an axis make each entry of the result.
#[derive(Clone, Copy)]
pub struct Summation<'a> {
    /// The position of the axis.
    pub axis: usize,
    /// Where each group starts in `members`, and where the last ends; `None` for groups of one.
    pub starts: Option<&'a [u32]>,
    /// The entries of one group after another.
    pub members: &'a [u32],
    /// What to divide each sum by.
    pub divisors: Option<&'a [u32]>,
}

/// What an array is multiplied by.
#[derive(Clone, Copy)]
pub enum Scale<'a> {
    /// A number.
    Times(f64),
    /// One over a number.
    Over(f64),
    /// An array.
    Each(&'a Tensor),
}

/// Work on one device that is yet to be launched. Each call that adds to it makes one array.
pub struct Program<'a> {
    device: Device,
    lists: Pool,
    launches: [Launch; 5],
    outputs: Vec<Tensor>,
    scratch: Vec<Tensor>,
    sources: PhantomData<&'a Tensor>,
}

fn address(tensor: &Tensor) -> u64 {
    ffi::address_of(tensor.raw()) as u64
}

/// For each of the `len` positions of an output axis, the position in the source, or [`ABSENT`].
fn inverse(from: &Positions, to: &Positions, len: usize) -> Result<Vec<u32>> {
    let mut sources = memory::collect(std::iter::repeat_n(ABSENT, len))?;
    from.iter().zip(to.iter()).for_each(|(from, to)| sources[to] = from as u32);
    Ok(sources)
}

impl<'a> Program<'a> {
    /// A program that does nothing yet.
    pub fn new(device: Device) -> Program<'a> {
        let (lists, launches, outputs, scratch, sources) = Default::default();
        Program { device, lists, launches, outputs, scratch, sources }
    }

    /// Whether the kernels can read `tensor`, which has `layout`.
    pub fn can_read(&self, tensor: &Tensor, layout: &Layout) -> bool {
        self.device.is_cuda()
            && (layout.device, layout.access) == (self.device, Access::Indirect)
            && !ffi::is_lazy(tensor.raw())
    }

    fn output(&mut self, shape: &[usize], dtype: DType) -> Result<u64> {
        self.outputs.push(Tensor::empty(shape, dtype, self.device)?);
        Ok(address(&self.outputs[self.outputs.len() - 1]))
    }

    fn list(&mut self, list: &[u32]) -> u64 {
        IS_LIST | self.lists.add(list) as u64
    }

    fn positions(&mut self, positions: &Positions) -> u64 {
        positions.as_range().map_or_else(|list| self.list(list), |range| range.start as u64)
    }

    /// Each axis costs a thread a division, so those that continue one another become one.
    fn axes(&mut self, layout: &Layout, axes: std::ops::Range<usize>) -> [u64; 2] {
        let mut merged = SmallVec::<[[usize; 2]; 4]>::new();
        for axis in axes.rev().filter(|&axis| layout.shape[axis] != 1) {
            match merged.last_mut() {
                Some([len, stride]) if *len * *stride == layout.strides[axis] => {
                    *len *= layout.shape[axis]
                }
                _ => merged.push([layout.shape[axis], layout.strides[axis]]),
            }
        }
        [self.lists.add(bytemuck::cast_slice(&merged)) as u64, merged.len() as u64]
    }

    fn push(&mut self, stage: Stage, count: usize, fields: &[&[u64]]) {
        let launch = &mut self.launches[stage as usize];
        if count > 0 {
            launch.words.extend([launch.blocks as u64, count as u64]);
            fields.iter().for_each(|words| launch.words.extend_from_slice(words));
            launch.jobs += 1;
            launch.blocks += count.div_ceil(PER_BLOCK);
        }
    }

    /// An array of `pieces`, whose targets must not overlap, and of `fill` everywhere else.
    pub fn assemble(
        &mut self,
        (shape, dtype): (&[usize], DType),
        pieces: &'a [Piece<'_>],
        fill: Fill,
    ) -> Result<()> {
        let (output, last) = (self.output(shape, dtype)?, shape.len() - 1);
        let (whole, middle) = (Region::all(shape), shape[1..last].iter().product::<usize>());
        let (size, fill) = (dtype.size(), fill.words());
        assert!(size.is_power_of_two() && size <= 16);
        let head = |source: u64, columns: usize| {
            [source, output, size as u64, middle as u64, columns as u64, shape[last] as u64]
        };

        let pieces = pieces.iter().filter(|piece| piece.to.area() > 0);
        let has_gaps = pieces.clone().map(|piece| piece.to.area()).sum::<usize>() < whole.area();
        // A piece on its own writes its gaps too, so that a backward pass takes one launch.
        let fills_gaps = has_gaps && pieces.clone().count() == 1;
        if has_gaps && !fills_gaps {
            self.push(Stage::Fill, whole.area() * middle, &[&head(0, shape[last]), &[0; 8], &fill]);
        }
        for piece in pieces {
            let (layout, from, to) = (piece.layout(), &piece.from, &piece.to);
            piece.check(shape, dtype);
            assert!(self.can_read(piece.source(), layout));
            let (mut sources, mut targets) = ([0; 2], [0; 2]);
            let sides =
                [(&from.rows, &to.rows, shape[0]), (&from.columns, &to.columns, shape[last])];
            for (axis, (from, to, len)) in sides.into_iter().enumerate() {
                (sources[axis], targets[axis]) = match fills_gaps && to.len() < len {
                    true => (self.list(&inverse(from, to, len)?), 0),
                    false => (self.positions(from), self.positions(to)),
                };
            }
            let written = if fills_gaps { &whole } else { to };
            let head = head(address(piece.source()), written.columns.len());
            let strides = [layout.strides[0] as u64, layout.strides[last] as u64];
            let axes = self.axes(layout, 1..last);
            let fields: [&[u64]; 6] = [&head, &strides, &axes, &sources, &targets, &fill];
            self.push(Stage::Copy, written.area() * middle, &fields);
        }
        Ok(())
    }

    fn sum_job(
        &mut self,
        stage: Stage,
        source: &Tensor,
        dtype: DType,
        how: Summation<'_>,
    ) -> Result<Tensor> {
        let (layout, axis) = (source.layout()?, how.axis);
        let groups = how.starts.map_or(how.members.len(), |starts| starts.len() - 1);
        assert!(self.can_read(source, &layout) && layout.dtype.has_kernels());
        assert!(how.members.iter().all(|&member| (member as usize) < layout.shape[axis]));
        assert!(how.starts.into_iter().flatten().all(|&at| at as usize <= how.members.len()));
        assert!(how.divisors.is_none_or(|divisors| divisors.len() == groups));

        let mut shape: Shape = layout.shape.clone();
        shape[axis] = groups;
        let output = Tensor::empty(&shape, dtype, self.device)?;
        let arrays =
            [address(source), layout.dtype.size() as u64, address(&output), dtype.size() as u64];
        let inner = shape[axis + 1..].iter().product();
        let sizes = [groups, inner, layout.strides[axis], how.divisors.is_some().into()];
        let axes = [0..axis, axis + 1..shape.len()].map(|axes| self.axes(&layout, axes));
        let lists = [how.starts, Some(how.members), how.divisors];
        let lists = lists.map(|list| list.map_or(0, |list| self.list(list)));
        let fields = [&arrays, &sizes.map(|size| size as u64), axes.as_flattened(), &lists];
        self.push(stage, shape.iter().product(), &fields);
        Ok(output)
    }

    /// The sums of groups of entries of a float32 or float64 array.
    pub fn sum(&mut self, source: &'a Tensor, how: Summation<'_>) -> Result<()> {
        let groups = || how.starts.unwrap_or_default().windows(2).map(|ends| ends[0]..ends[1]);
        let longest = groups().map(|group| group.len()).max().unwrap_or(0);
        if longest <= SHORT {
            let output = self.sum_job(Stage::Sum, source, source.dtype()?, how)?;
            self.outputs.push(output);
            return Ok(());
        }
        // Long groups are cut into parts, so that they are not left to a few threads.
        let (mut parts, mut starts) = (Vec::new(), vec![0]);
        for group in groups() {
            parts.extend(group.step_by(longest.isqrt().max(SHORT)));
            starts.push(parts.len() as u32);
        }
        let members = memory::collect(0..parts.len() as u32)?;
        parts.push(how.members.len() as u32);
        let first = Summation { starts: Some(&parts), divisors: None, ..how };
        let partial = self.sum_job(Stage::PartialSum, source, DType::F64, first)?;
        let second = Summation { starts: Some(&starts), members: &members, ..how };
        let output = self.sum_job(Stage::Sum, &partial, source.dtype()?, second)?;
        self.outputs.push(output);
        self.scratch.push(partial);
        Ok(())
    }

    /// The sum of two scaled float32 or float64 arrays, or of one and `offset`. Row `i` takes row
    /// `rows[i]` of the factors, repeated along it; without `rows`, factors have the same shape.
    pub fn combine(
        &mut self,
        terms: &[(&'a Tensor, Scale<'a>)],
        offset: Option<f64>,
        rows: Option<&[u32]>,
    ) -> Result<()> {
        let Layout { shape, dtype, .. } = terms[0].0.layout()?;
        assert!(dtype.has_kernels() && terms.len() + usize::from(offset.is_some()) <= 2);
        assert!(rows.is_none_or(|rows| rows.len() == shape[0]));
        let row_count =
            rows.map_or(shape[0], |rows| rows.iter().max().map_or(0, |&last| last as usize + 1));
        let row_len = shape[1..].iter().product::<usize>();
        let (mut words, mut factor_row_len) = ([[0; 8]; 2], None);
        for (words, &(source, scale)) in words.iter_mut().zip(terms) {
            let mut read = |tensor: &Tensor| {
                let layout = tensor.layout()?;
                assert!(self.can_read(tensor, &layout) && layout.dtype == dtype);
                let axes = self.axes(&layout, 0..layout.shape.len());
                anyhow::Ok((address(tensor), axes, layout.shape))
            };
            let (source, axes, found) = read(source)?;
            assert!(found == shape);
            let (factors, factor_axes, number) = match scale {
                Scale::Times(number) | Scale::Over(number) => (0, [0; 2], number),
                Scale::Each(factors) => {
                    let (factors, axes, found) = read(factors)?;
                    let len = found[1..].iter().product::<usize>();
                    assert!(found[0] >= row_count && shape.ends_with(&found[1..]));
                    assert!(*factor_row_len.get_or_insert(len) == len);
                    (factors, axes, 0.0)
                }
            };
            let is_division = matches!(scale, Scale::Over(_)).into();
            words[..4].copy_from_slice(&[source, factors, is_division, number.to_bits()]);
            words[4..].copy_from_slice([axes, factor_axes].as_flattened());
        }
        let output = self.output(&shape, dtype)?;
        let sizes = [dtype.size(), row_len, factor_row_len.unwrap_or(1)].map(|len| len as u64);
        // Adding a negative zero changes nothing, not even the sign of a zero.
        let rest = [offset.unwrap_or(-0.0).to_bits(), rows.map_or(0, |rows| self.list(rows))];
        let fields = [&[output][..], &sizes, &rest, words.as_flattened()];
        self.push(Stage::Combine, shape[0] * row_len, &fields);
        Ok(())
    }

    /// Queues the work on torch's current stream, and returns the arrays in order.
    pub fn launch(self) -> Result<Vec<Tensor>> {
        if self.launches.iter().all(|launch| launch.jobs == 0) {
            return Ok(self.outputs);
        }
        let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(self.lists.values());
        let starts = self.launches.each_ref().map(|launch| {
            words.extend_from_slice(&launch.words);
            8 * (words.len() - launch.words.len()) as u64
        });
        let (len, stream) = (words.len(), Stream::current(self.device)?);
        let table = Tensor::from_vec(bytemuck::cast_vec::<u64, i64>(words), &[len])?;
        let table = table.uploaded(self.device)?;
        for ((launch, kernel), start) in self.launches.iter().zip(KERNELS).zip(starts) {
            let Launch { jobs, blocks, .. } = *launch;
            require!(blocks <= i32::MAX as usize, Value, "the arrays are too large for one launch");
            if jobs > 0 {
                let arguments = [address(&table), address(&table) + start, jobs as u64];
                // SAFETY: each job was checked against the layouts of its arrays, which are all
                // alive. Torch's allocator reuses their memory in the order of this stream.
                unsafe { stream.launch(kernel, [blocks as u32, THREADS], arguments) }?;
            }
        }
        Ok(self.outputs)
    }
}
