//! Copying rows and columns between host arrays.
//!
//! An array is seen as rows (the first axis), columns (the last), and everything between them,
//! which is copied as it is. An output is cut into tiles of rows that fit in the cache; one thread
//! fills a tile's gaps and copies every piece into it, so each byte goes to memory once.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Access, Blank, DType, Fill, Layout, Tensor};
use crate::error::Result;
use crate::host::{memory, threads};
use crate::plan::Positions;

const TILE: usize = 128 << 10;

/// Some rows and some columns of an array.
#[derive(Clone, Debug)]
pub struct Region {
    /// Positions along the first axis.
    pub rows: Positions,
    /// Positions along the last axis.
    pub columns: Positions,
}

impl Region {
    /// The whole of an array of this shape, which has at least two axes.
    pub fn all(shape: &[usize]) -> Region {
        Region { rows: Positions::all(shape[0]), columns: Positions::all(shape[shape.len() - 1]) }
    }

    /// The number of (row, column) pairs.
    pub fn area(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    fn fits(&self, shape: &[usize]) -> bool {
        self.rows.end() <= shape[0] && self.columns.end() <= shape[shape.len() - 1]
    }
}

/// A region of one array that goes to a region, of the same size, of an output.
pub struct Piece<'a> {
    source: std::borrow::Cow<'a, Tensor>,
    layout: Layout,
    /// Where the data is in the source.
    pub from: Region,
    /// Where it goes in the output.
    pub to: Region,
}

impl<'a> Piece<'a> {
    /// Moves `from`, or all of the source if that is `None`.
    pub fn new(
        source: std::borrow::Cow<'a, Tensor>,
        from: Option<Region>,
        to: Region,
    ) -> Result<Piece<'a>> {
        let layout = source.layout()?;
        let from = from.unwrap_or_else(|| Region::all(&layout.shape));
        Ok(Piece { source, layout, from, to })
    }

    /// The array to read.
    pub fn source(&self) -> &Tensor {
        &self.source
    }

    /// Its layout.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Asserts what makes raw copies into such an output sound; the plans are built so that it holds.
    #[inline]
    pub(super) fn check(&self, shape: &[usize], dtype: DType) {
        let (layout, middle) = (&self.layout, 1..shape.len() - 1);
        assert!(layout.dtype == dtype && layout.shape.len() == shape.len());
        assert!(layout.shape[middle.clone()] == shape[middle]);
        assert!(self.from.fits(&layout.shape) && self.to.fits(shape));
        assert!(self.from.rows.len() == self.to.rows.len());
        assert!(self.from.columns.len() == self.to.columns.len());
    }
}

/// Bytes that are adjacent both in the source and in the output.
#[derive(Clone, Copy)]
struct Run {
    from: usize,
    to: usize,
    len: usize,
}

/// A piece as byte offsets, all checked against both arrays.
struct Reader<'a> {
    source: usize,
    row_stride: usize,
    from: &'a Positions,
    to: &'a Positions,
    /// How many times the runs repeat in a row, and how far apart in the source and the output.
    repeats: usize,
    source_step: usize,
    output_step: usize,
    /// The source offset of each repeat, when they are not evenly spaced.
    offsets: Vec<usize>,
    runs: SmallVec<[Run; 1]>,
}

fn runs(piece: &Piece<'_>, size: usize) -> Result<SmallVec<[Run; 1]>> {
    let (from, to) = (&piece.from.columns, &piece.to.columns);
    let stride = piece.layout.strides[piece.layout.strides.len() - 1] * size;
    if let (Ok(from), Ok(to), true) = (from.as_range(), to.as_range(), stride == size) {
        return Ok(smallvec![Run {
            from: from.start * size,
            to: to.start * size,
            len: to.len() * size
        }]);
    }
    let element = |(from, to)| Run { from: from * stride, to: to * size, len: size };
    let mut runs = memory::collect(from.iter().zip(to.iter()).map(element))?;
    let follows =
        |run: &Run, next: &Run| (run.from + run.len, run.to + run.len) == (next.from, next.to);
    // Short runs of mixed lengths are slower than single elements, whose size is a constant.
    let count = runs.chunk_by(follows).count();
    if count * 4 <= runs.len() || count == 1 {
        runs.dedup_by(|next, run| {
            let is_joined = follows(run, next);
            run.len += size * usize::from(is_joined);
            is_joined
        });
    }
    Ok(runs.into())
}

impl<'a> Reader<'a> {
    fn new(piece: &'a Piece<'_>, output: &Blank) -> Result<Reader<'a>> {
        let (layout, shape, size) = (&piece.layout, output.shape(), output.dtype().size());
        let middle = 1..shape.len() - 1;
        assert!(layout.access == Access::Direct);
        piece.check(shape, output.dtype());

        let axes = middle.map(|axis| (shape[axis], layout.strides[axis] * size));
        let axes: SmallVec<[_; 4]> = axes.filter(|&(len, _)| len != 1).collect();
        let mut reader = Reader {
            source: layout.data.addr(),
            row_stride: layout.strides[0] * size,
            from: &piece.from.rows,
            to: &piece.to.rows,
            repeats: axes.iter().map(|&(len, _)| len).product(),
            source_step: axes.last().map_or(0, |&(_, stride)| stride),
            output_step: shape[shape.len() - 1] * size,
            offsets: Vec::new(),
            runs: runs(piece, size)?,
        };
        if axes.windows(2).any(|pair| pair[0].1 != pair[1].0 * pair[1].1) {
            reader.offsets = axes.iter().fold(vec![0], |offsets, &(len, stride)| {
                offsets.iter().flat_map(|at| (0..len).map(move |i| at + i * stride)).collect()
            });
        } else if let [run] = &mut reader.runs[..]
            && (run.len, run.len) == (reader.source_step, reader.output_step)
        {
            run.len *= std::mem::replace(&mut reader.repeats, 1);
        }
        Ok(reader)
    }

    /// Copies what belongs to the output rows `rows`, whose bytes are `tile`.
    fn copy_into(&self, tile: &mut [u8], rows: &Range<usize>) {
        let indices = self.to.indices_covering(rows);
        if indices.is_empty() {
            return;
        }
        let (row_len, len) = (tile.len() / rows.len(), self.runs[0].len);
        if let (Ok(from), Ok(to)) = (self.from.as_range(), self.to.as_range())
            && (len, len) == (row_len, self.row_stride)
        {
            let output = &mut tile[(to.start + indices.start - rows.start) * len..];
            let output = &mut output[..indices.len() * len];
            let first = self.source + self.runs[0].from;
            let source = (first + (from.start + indices.start) * len) as *const u8;
            // SAFETY: these are adjacent runs, one in each row of the source, which `new` found in range.
            return unsafe { source.copy_to_nonoverlapping(output.as_mut_ptr(), output.len()) };
        }
        let uniform = if self.runs.iter().all(|run| run.len == len) { len } else { 0 };
        match uniform {
            1 => self.copy_runs::<1>(tile, rows, indices),
            2 => self.copy_runs::<2>(tile, rows, indices),
            4 => self.copy_runs::<4>(tile, rows, indices),
            8 => self.copy_runs::<8>(tile, rows, indices),
            16 => self.copy_runs::<16>(tile, rows, indices),
            32 => self.copy_runs::<32>(tile, rows, indices),
            64 => self.copy_runs::<64>(tile, rows, indices),
            _ => self.copy_runs::<0>(tile, rows, indices),
        }
    }

    /// `N` is the length of every run, or 0 if that is not a constant.
    fn copy_runs<const N: usize>(
        &self,
        tile: &mut [u8],
        rows: &Range<usize>,
        indices: Range<usize>,
    ) {
        let row_len = tile.len() / rows.len();
        let runs = &self.runs[..];
        let copy = |source: usize, output: *mut u8, run: Run| {
            let (source, len) =
                ((source + run.from) as *const u8, if N == 0 { run.len } else { N });
            // SAFETY: `new` checked the positions against both shapes, and `Layout` the shape of
            // the source against its storage. The output is new, so the two do not overlap.
            unsafe { source.copy_to_nonoverlapping(output.add(run.to), len) };
        };
        for index in indices {
            let row = self.to.get(index);
            if !rows.contains(&row) {
                continue;
            }
            let output = tile[(row - rows.start) * row_len..][..row_len].as_mut_ptr();
            let source = self.source + self.from.get(index) * self.row_stride;
            let outputs = (0..self.repeats).map(|i| (i, output.wrapping_add(i * self.output_step)));
            if let (&[run], true) = (runs, self.offsets.is_empty()) {
                outputs.for_each(|(i, output)| copy(source + i * self.source_step, output, run));
                continue;
            }
            for (i, output) in outputs {
                let source = source + self.offsets.get(i).map_or(i * self.source_step, |&at| at);
                runs.iter().for_each(|&run| copy(source, output, run));
            }
        }
    }
}

struct Tile<'a> {
    bytes: &'a mut [u8],
    rows: Range<usize>,
    readers: Range<usize>,
    /// What to write first and the size of an element, if the pieces leave gaps.
    fill: Option<(Fill, usize)>,
}

/// Writes each output: its pieces, whose targets must not overlap, and `fill` everywhere else.
pub fn assemble<'a>(
    outputs: impl Iterator<Item = (&'a mut Blank, &'a [Piece<'a>], Fill)>,
) -> Result<()> {
    let (mut readers, mut tiles) = (Vec::new(), Vec::new());
    for (output, pieces, fill) in outputs {
        let total = output.bytes().len();
        if total == 0 {
            continue;
        }
        let (row_count, size) = (output.shape()[0], output.dtype().size());
        let pieces = pieces.iter().filter(|piece| piece.to.area() > 0);
        let covered: usize = pieces.clone().map(|piece| piece.to.area()).sum();
        let has_gaps = covered < Region::all(output.shape()).area();
        let fill = (has_gaps && !(output.is_zero() && fill == Fill::ZERO)).then_some((fill, size));

        // Each tile searches every piece, and scans the whole of one whose rows are out of order.
        let most_tiles = match pieces.clone().all(|piece| piece.to.rows.is_ascending()) {
            true => row_count / pieces.clone().count().max(1) / 4,
            false => 1,
        };
        let tile_count = total.div_ceil(TILE).min(most_tiles.max(threads::count(total)));
        let tile_rows = row_count.div_ceil(tile_count);

        let first = readers.len();
        for piece in pieces {
            readers.push(Reader::new(piece, output)?);
        }
        let parts = output.bytes().chunks_mut(tile_rows * (total / row_count));
        for (bytes, start) in parts.zip((0..).step_by(tile_rows)) {
            let rows = start..row_count.min(start + tile_rows);
            tiles.push(Tile { bytes, rows, readers: first..readers.len(), fill });
        }
    }
    let write = |tile: &mut Tile<'_>| {
        if let Some((fill, size)) = tile.fill {
            fill.write(size, tile.bytes);
        }
        let readers = &readers[tile.readers.clone()];
        readers.iter().for_each(|reader| reader.copy_into(tile.bytes, &tile.rows));
        Ok(())
    };
    threads::run(&mut tiles, |tile| tile.bytes.len(), write)
}
