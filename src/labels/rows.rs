//! A borrowed matrix of integers, and the loops over it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::error::Result;
use crate::host::{Buffer, threads};

/// `len` rows of `width` integers, one after another. The width may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows<'a> {
    pub(super) data: &'a [i32],
    pub(super) width: usize,
    pub(super) len: usize,
}

/// Evaluates `$body` with the width of `$rows` known to the compiler when it is a common one,
/// which turns the loops over a row into straight code.
macro_rules! unrolled {
    ($rows:ident => $body:expr) => {
        unrolled!($rows => $body; 1 2 3 4 5 6 7 8)
    };
    ($rows:ident => $body:expr; $($width:literal)*) => {
        match $rows.width {
            $($width => {
                let $rows = Rows { width: $width, ..$rows };
                $body
            })*
            _ => $body,
        }
    };
}
pub(super) use unrolled;

/// Whether `left` sorts strictly before `right`, without a branch that depends on the data.
#[inline(always)]
pub(super) fn is_before(left: &[i32], right: &[i32]) -> bool {
    let columns = left.iter().zip(right).rev();
    columns.fold(false, |later, (left, right)| (left < right) | ((left == right) & later))
}

/// Compares short rows in line; `==` on slices calls `memcmp`.
#[inline(always)]
pub(super) fn is_same(left: &[i32], right: &[i32]) -> bool {
    left.iter().zip(right).fold(true, |same, (left, right)| same & (left == right))
}

impl<'a> Rows<'a> {
    /// Panics unless `data` holds exactly `len` rows of `width`.
    pub fn new(data: &'a [i32], width: usize, len: usize) -> Rows<'a> {
        assert_eq!(data.len(), width * len);
        Rows { data, width, len }
    }

    /// The number of rows.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The number of columns.
    pub fn width(self) -> usize {
        self.width
    }

    /// All the values, row after row.
    pub fn data(self) -> &'a [i32] {
        self.data
    }

    /// One row.
    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [i32] {
        &self.data[index * self.width..][..self.width]
    }

    /// The rows, in order.
    #[inline(always)]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [i32]> + DoubleEndedIterator {
        (0..self.len).map(move |index| self.row(index))
    }

    /// A run of rows.
    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Rows<'a> {
        let data = &self.data[range.start * self.width..range.end * self.width];
        Rows { data, width: self.width, len: range.len() }
    }

    /// The values of one column.
    pub fn column(self, column: usize) -> impl ExactSizeIterator<Item = i32> + 'a {
        self.data.chunks_exact(self.width).map(move |row| row[column])
    }

    /// The number of leading rows for which `before` holds, in rows partitioned by it.
    #[inline(always)]
    pub fn partition_point(self, before: impl Fn(&[i32]) -> bool) -> usize {
        let (mut start, mut len) = (0, self.len);
        while len > 1 {
            let half = len / 2;
            start += half * usize::from(before(self.row(start + half - 1)));
            len -= half;
        }
        start + usize::from(len == 1 && before(self.row(start)))
    }

    /// Whether each row sorts strictly before the next, which also proves them distinct.
    pub fn is_sorted(self) -> bool {
        const RUN: usize = 4096;
        let run_is_sorted = |start: usize| {
            let rows = self.slice(start..self.len.min(start + RUN + 1));
            if rows.width == 0 {
                return rows.len < 2;
            }
            unrolled!(rows => {
                let next = rows.data.get(rows.width..).unwrap_or_default();
                let pairs = rows.data.chunks_exact(rows.width).zip(next.chunks_exact(rows.width));
                pairs.fold(true, |sorted, (left, right)| sorted & is_before(left, right))
            })
        };
        let sorted = AtomicBool::new(run_is_sorted(0));
        if self.len > RUN && sorted.load(Relaxed) {
            let mut starts: Vec<usize> = (RUN..self.len).step_by(RUN).collect();
            let check = |start: &mut usize| {
                if sorted.load(Relaxed) && !run_is_sorted(*start) {
                    sorted.store(false, Relaxed);
                }
                Ok(())
            };
            threads::run(&mut starts, |_| RUN * self.width * 4, check).expect("it cannot fail");
        }
        sorted.into_inner()
    }

    /// Whether both have the same rows.
    pub fn equals(self, other: Rows<'_>) -> bool {
        const RUN: usize = 32 << 10;
        if (self.width, self.len) != (other.width, other.len)
            || threads::count(size_of_val(self.data)) == 1
        {
            return self == other;
        }
        let (mut runs, same): (Vec<_>, _) =
            (self.data.chunks(RUN).zip(other.data.chunks(RUN)).collect(), AtomicBool::new(true));
        let compare = |(ours, theirs): &mut (&[i32], &[i32])| {
            if same.load(Relaxed) && ours != theirs {
                same.store(false, Relaxed);
            }
            Ok(())
        };
        threads::run(&mut runs, |_| 8 * RUN, compare).expect("it cannot fail");
        same.into_inner()
    }

    /// The least and the greatest value of each column; (0, 0) if there are no rows.
    pub fn bounds(self) -> SmallVec<[(i32, i32); 8]> {
        if self.data.is_empty() {
            return SmallVec::from_elem((0, 0), self.width);
        }
        // Several rows side by side make a flat loop that the compiler can vectorise.
        let lanes = self.width * self.len.min(16);
        let mut low = SmallVec::<[i32; 128]>::from_slice(&self.data[..lanes]);
        let mut high = low.clone();
        for chunk in self.data.chunks(lanes) {
            for ((low, high), &value) in low.iter_mut().zip(high.iter_mut()).zip(chunk) {
                (*low, *high) = (value.min(*low), value.max(*high));
            }
        }
        let column = |column| {
            let lanes = (column..lanes).step_by(self.width);
            lanes.fold((i32::MAX, i32::MIN), |(a, b), lane| (a.min(low[lane]), b.max(high[lane])))
        };
        (0..self.width).map(column).collect()
    }

    /// The data of the rows at `indices`.
    pub fn take(self, indices: &[u32]) -> Result<Buffer> {
        let mut data = Buffer::unspecified(indices.len() * self.width)?;
        self.take_into(indices, &mut data)?;
        Ok(data)
    }

    /// Writes the rows at `indices` into `output`.
    pub fn take_into(self, indices: &[u32], output: &mut [i32]) -> Result<()> {
        if self.width == 0 {
            return Ok(());
        }
        threads::fill(output, self.width, |first, part| {
            let rows = self;
            unrolled!(rows => {
                for (slot, &index) in part.chunks_exact_mut(rows.width).zip(&indices[first..]) {
                    slot.copy_from_slice(rows.row(index as usize));
                }
            });
            Ok(())
        })
    }

    /// The data of these rows with only `columns`, in that order.
    pub fn project(self, columns: &[usize]) -> Result<Buffer> {
        let mut data = Buffer::unspecified(self.len * columns.len())?;
        if !data.is_empty() {
            threads::fill(&mut data, columns.len(), |first, part| {
                let sources = self.data[first * self.width..].chunks_exact(self.width);
                let shape = Rows { width: columns.len(), ..self };
                unrolled!(shape => {
                    for (slot, source) in part.chunks_exact_mut(shape.width).zip(sources) {
                        for (value, &column) in slot.iter_mut().zip(&columns[..shape.width]) {
                            *value = source[column];
                        }
                    }
                });
                Ok(())
            })?;
        }
        Ok(data)
    }

    /// Writes these rows into the columns from `first` on of `output`, whose rows have `width`.
    pub fn spread(self, output: &mut [i32], width: usize, first: usize) {
        let rows = self;
        if rows.width > 0 {
            unrolled!(rows => {
                for (slot, row) in output.chunks_exact_mut(width).zip(rows.iter()) {
                    slot[first..][..rows.width].copy_from_slice(row);
                }
            });
        }
    }
}
