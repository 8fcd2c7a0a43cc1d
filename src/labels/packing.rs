//! Rows as single integers.
//!
//! Real labels have a few columns of small values. Read as the digits of a number whose bases are
//! the ranges of the columns, a row becomes one integer that sorts as the row does. When those
//! integers are dense, a bitmap replaces both hashing and sorting.

use smallvec::SmallVec;

use super::rows::{Rows, unrolled};
use crate::error::Result;
use crate::host::memory;

#[derive(Clone, Copy)]
struct Digit {
    low: i32,
    base: u64,
}

/// Packs as many leading columns as fit in 64 bits.
pub(super) struct Packer {
    digits: SmallVec<[Digit; 8]>,
    /// Every key is below this.
    space: u64,
}

impl Packer {
    pub fn new(rows: Rows<'_>) -> Packer {
        let mut packer = Packer { digits: SmallVec::new(), space: 1 };
        for (low, high) in rows.bounds() {
            let base = u64::from(high.abs_diff(low)) + 1;
            let Some(space) = packer.space.checked_mul(base) else { break };
            packer.digits.push(Digit { low, base });
            packer.space = space;
        }
        packer
    }

    /// How many leading columns a key covers.
    pub fn width(&self) -> usize {
        self.digits.len()
    }

    /// How many bits a key needs.
    pub fn bits(&self) -> u32 {
        u64::BITS - (self.space - 1).leading_zeros()
    }

    /// The key of the packed columns of a row, and whether their values were within the bounds.
    #[inline(always)]
    pub fn key(&self, columns: &[i32]) -> (u64, bool) {
        let digits = columns.iter().zip(&self.digits[..columns.len()]);
        digits.fold((0, true), |(key, inside), (&value, digit): (&i32, &Digit)| {
            let offset = u64::from(value.wrapping_sub(digit.low) as u32);
            (key.wrapping_mul(digit.base).wrapping_add(offset), inside & (offset < digit.base))
        })
    }
}

#[derive(Clone, Copy, bytemuck::Zeroable)]
struct Word {
    bits: u32,
    /// The number of bits set in all earlier words.
    before: u32,
}

/// The distinct rows of a matrix as a bitmap of their keys. A row's rank is its position among
/// them once sorted.
pub(super) struct Ranks {
    packer: Packer,
    words: Vec<Word>,
    count: usize,
}

impl Ranks {
    /// Gives the packer back if the keys are too far apart for a bitmap.
    pub fn new(rows: Rows<'_>) -> Result<Result<Ranks, Packer>> {
        let packer = Packer::new(rows);
        if packer.width() < rows.width || packer.space > 128 * rows.len as u64 + 2048 {
            return Ok(Err(packer));
        }
        let mut words: Vec<Word> = memory::zeroed(packer.space.div_ceil(32) as usize)?;
        unrolled!(rows => {
            for row in rows.iter() {
                let key = packer.key(row).0;
                words[(key / 32) as usize].bits |= 1 << (key % 32);
            }
        });
        let mut count = 0;
        for word in &mut words {
            word.before = count;
            count += word.bits.count_ones();
        }
        Ok(Ok(Ranks { packer, words, count: count as usize }))
    }

    /// The number of distinct rows.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The rank of `row`, or `u32::MAX` if it is not in the set.
    #[inline(always)]
    pub fn rank(&self, row: &[i32]) -> u32 {
        let (key, inside) = self.packer.key(row);
        let word = self.words[if inside { (key / 32) as usize } else { 0 }];
        let bit = 1 << (key % 32);
        let rank = word.before + (word.bits & (bit - 1)).count_ones();
        std::hint::select_unpredictable(inside & (word.bits & bit != 0), rank, u32::MAX)
    }
}
