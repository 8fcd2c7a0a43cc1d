//! Reading the arrays of a file, into our own memory or the caller's, or mapping them.

use std::ops::Range;

use crate::device::{Aten, Blank, DType, Shape, Tensor, isolated};
use crate::dlpack::Array;
use crate::error::{Context, Result, fail, require};
use crate::format::layout::StoredArray;
use crate::format::{Payload, Source};
use crate::host::Lease;
use crate::model::{self, Origin, Values};

/// A smaller array lies in the pages that were read for its header, and is not worth a mapping, of
/// which a process can have only so many.
const WORTH_MAPPING: usize = 4 << 10;

/// Makes an array of a shape and a dtype, for a file to be read into.
pub type Allocator<'a> = dyn Fn(&[usize], DType) -> Result<Values> + 'a;

/// What an [`Allocator`] returns for a DLPack array. Importing it must not copy it.
pub fn destination(array: &Array, origin: Origin, source: Option<model::Source>) -> Result<Values> {
    require!(!array.is_read_only(), Value, "expected a writable array, got a read-only one");
    require!(array.suits_torch(), Value, "expected a contiguous, aligned array");
    Values::import(array, origin, source)
}

pub(super) fn dtype_of(array: &StoredArray) -> Result<DType> {
    let (scalar, member) = (array.scalar, &array.payload.name);
    let fits = |dtype: &DType| dtype.size() == scalar.size && !scalar.big_endian;
    let dtype = match &array.dtype_name {
        None => DType::from_npy(scalar),
        Some(name) => DType::from_name(name).filter(fits),
    };
    let Some(dtype) = dtype else {
        let name = array.dtype_name.as_deref().unwrap_or("values");
        fail!(Value, "this torch has no dtype for the {name:?} of type {scalar} in {member:?}")
    };
    Ok(dtype)
}

fn dtypes_of(arrays: &[StoredArray], origin: Origin) -> Result<Vec<DType>> {
    let dtypes = arrays.iter().map(dtype_of).collect::<Result<Vec<_>>>()?;
    dtypes.iter().try_for_each(|&dtype| origin.check_dtype(dtype))?;
    Ok(dtypes)
}

/// Brings the bytes of a file to the byte order, values and order of axes that torch expects.
fn normalise(array: &StoredArray, blank: &mut Blank) -> Result<()> {
    let dtype = blank.dtype();
    if array.scalar.big_endian {
        let number = if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() };
        blank.bytes().chunks_exact_mut(number).for_each(<[u8]>::reverse);
    }
    if dtype == DType::BOOL {
        blank.bytes().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if array.fortran_order {
        let mut stored = Blank::new(&array.shape.iter().rev().copied().collect::<Shape>(), dtype)?;
        stored.bytes().copy_from_slice(blank.bytes());
        let reversed: Vec<i64> = (0..array.shape.len() as i64).rev().collect();
        isolated(|| blank.copy_from(&stored.finish().f_permute(reversed).aten()?))?;
    }
    Ok(())
}

fn fill(source: &Source<'_>, arrays: &[StoredArray], blanks: &mut [Blank]) -> Result<()> {
    let payloads: Vec<_> = arrays.iter().map(|array| &array.payload).collect();
    Payload::read_all(source, &payloads, blanks.iter_mut().map(Blank::bytes).collect())?;
    arrays.iter().zip(blanks).try_for_each(|(array, blank)| normalise(array, blank))
}

pub(super) fn read(
    source: &Source<'_>,
    arrays: &[StoredArray],
    origin: Origin,
) -> Result<Vec<Values>> {
    let dtypes = dtypes_of(arrays, origin)?;
    let mut blanks =
        Blank::several(arrays.iter().map(|a| &a.shape[..]).zip(dtypes.iter().copied()))?;
    fill(source, arrays, &mut blanks)?;
    Ok(blanks.into_iter().map(|blank| Values::new(blank.finish(), origin)).collect())
}

/// Where an array is in its file, if torch can use those bytes as they are.
fn mappable(array: &StoredArray, dtype: DType) -> Option<Range<usize>> {
    let is_normal = !array.scalar.big_endian && !array.fortran_order && dtype != DType::BOOL;
    let span = array.payload.span().filter(|_| is_normal)?;
    (span.len() >= WORTH_MAPPING && span.start.is_multiple_of(dtype.size())).then_some(span)
}

/// Like [`read`], but leaves in the file, unverified, each array that can be used from there.
pub(super) fn map(
    source: &Source<'_>,
    arrays: &[StoredArray],
    origin: Origin,
) -> Result<Vec<Values>> {
    let Source::File(file, _) = source else { return read(source, arrays, origin) };
    let dtypes = dtypes_of(arrays, origin)?;
    let spans: Vec<_> =
        arrays.iter().zip(&dtypes).map(|(array, &dtype)| mappable(array, dtype)).collect();
    let others = arrays.iter().zip(&spans).filter(|(_, span)| span.is_none());
    let others: Vec<_> = others.map(|(array, _)| array.clone()).collect();
    let mut copies = read(source, &others, origin)?.into_iter();
    let mapped: Vec<_> = spans.iter().flatten().cloned().collect();
    let mut leases = Lease::of_file(file, &mapped)?.into_iter();
    let values = |index: usize| {
        if spans[index].is_none() {
            return copies.next().expect("it was read");
        }
        let lease = leases.next().expect("it was mapped");
        Values::new(Tensor::over_lease(lease, &arrays[index].shape, dtypes[index]), origin)
    };
    Ok((0..arrays.len()).map(values).collect())
}

pub(super) fn read_custom(
    source: &Source<'_>,
    arrays: &[StoredArray],
    allocator: &Allocator<'_>,
) -> Result<Vec<Values>> {
    let context =
        |array: &StoredArray| format!("in the array allocated for {:?}", array.payload.name);
    let allocate = |array: &StoredArray| allocator(&array.shape, dtype_of(array)?);
    let values = arrays.iter().map(|array| allocate(array).with_context(|| context(array)));
    let values = values.collect::<Result<Vec<_>>>()?;

    // Only now can they be checked: a later call could have changed an earlier array.
    let wanted = |(array, values): (&StoredArray, &Values)| {
        require!(!values.is_read_only(), Value, "expected a writable array, got a read-only one");
        Ok((Tensor::clone(values.read()), array.shape.clone(), dtype_of(array)?))
    };
    let wanted = arrays.iter().zip(&values).map(wanted).collect::<Result<_>>()?;
    let input = match source {
        Source::Memory(bytes) => &bytes[..],
        Source::File(..) => &[],
    };
    let mut blanks = Blank::over(wanted, input, |index| context(&arrays[index]))?;
    fill(source, arrays, &mut blanks)?;
    Ok(values)
}
