//! A checked description of some memory, with a share in its owner.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{DataType, Device, Element, Form, Managed};
use crate::error::{Result, fail, require};
use crate::labels::Table;

/// What a producer says about its memory.
#[derive(Clone, Debug)]
pub struct Description {
    /// Where the first element is.
    pub address: usize,
    /// The length of each axis.
    pub shape: SmallVec<[i64; 4]>,
    /// In elements, and of any sign. `None` means dense, with the last axis fastest.
    pub strides: Option<SmallVec<[i64; 4]>>,
    /// The type of the elements.
    pub data_type: DataType,
    /// Where the memory is.
    pub device: Device,
    /// Whether writing to it is forbidden.
    pub is_read_only: bool,
}

impl Description {
    /// Checks everything that can be checked, fills in the strides, and returns the addresses
    /// that the elements lie within.
    fn check(&mut self) -> Result<Range<usize>> {
        self.data_type.name()?;
        self.device.check()?;
        let (shape, size) = (&self.shape, self.data_type.size() as i64);
        let grow = |bytes: i64, &len: &i64| bytes.checked_mul(len.max(1)).filter(|_| len >= 0);
        require!(shape.iter().try_fold(size, grow).is_some(), Buffer, "impossible shape {shape:?}");

        let dense = |axis: usize| shape[axis + 1..].iter().map(|&len| len.max(1)).product();
        let strides = self.strides.get_or_insert_with(|| (0..shape.len()).map(dense).collect());
        require!(strides.len() == shape.len(), Buffer, "expected one stride for each axis");
        let is_empty = shape.contains(&0);
        // A stride that is never used can be anything, and some consumers reject negative ones.
        for (axis, stride) in strides.iter_mut().enumerate() {
            if *stride < 0 && (is_empty || shape[axis] == 1) {
                *stride = dense(axis);
            }
        }
        if is_empty {
            return Ok(0..0);
        }

        require!(self.address != 0, Buffer, "an array of shape {shape:?} has no data");
        let (mut low, mut high) = (self.address as i128, self.address as i128 + i128::from(size));
        for (&len, &stride) in shape.iter().zip(strides.iter()) {
            let reach = (i128::from(len - 1) * i128::from(stride)).saturating_mul(size.into());
            (low, high) = (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
        }
        // No machine maps more than this, so a reach beyond it can only be a mistake.
        require!(
            low > 0 && high <= usize::MAX as i128 && high - low < 1 << 47,
            Buffer,
            "the strides {strides:?} of an array of shape {shape:?} reach outside memory"
        );
        Ok(low as usize..high as usize)
    }
}

struct Inner<O: ?Sized> {
    description: Description,
    span: Range<usize>,
    is_borrowed: bool,
    note: Option<Arc<dyn Any + Send + Sync>>,
    _owner: O,
}

/// A strided array in memory that some library owns. Clones share it.
#[derive(Clone)]
pub struct Array(Arc<Inner<dyn Any + Send + Sync>>);

impl Array {
    /// An array whose memory lasts as long as `owner`. On failure, `owner` is dropped.
    ///
    /// # Safety
    ///
    /// The memory must exist, and stay where it is, until `owner` is dropped.
    pub unsafe fn new(description: Description, owner: impl Any + Send + Sync) -> Result<Array> {
        Array::checked(description, false, owner)
    }

    /// An array whose memory nothing keeps alive. It can be copied, but not exported.
    ///
    /// # Safety
    ///
    /// The memory must exist, and stay where it is, while the array and its clones do.
    pub unsafe fn borrowed(description: Description) -> Result<Array> {
        Array::checked(description, true, ())
    }

    fn checked(
        mut description: Description,
        is_borrowed: bool,
        owner: impl Any + Send + Sync,
    ) -> Result<Array> {
        let span = description.check()?;
        Ok(Array(Arc::new(Inner { description, span, is_borrowed, note: None, _owner: owner })))
    }

    /// Takes over `values`, in the order of a dense array of `shape`, without copying them.
    pub fn from_vec<T: Element>(mut values: Vec<T>, shape: &[usize]) -> Result<Array> {
        let (count, found) = (shape.iter().fold(1, |n, len| len.saturating_mul(n)), values.len());
        require!(
            count == found,
            Value,
            "expected {count} values for the shape {shape:?}, got {found}"
        );
        let description = Description {
            address: values.as_mut_ptr().expose_provenance(),
            shape: shape.iter().map(|&len| len as i64).collect(),
            strides: None,
            data_type: T::TYPE,
            device: Device::CPU,
            is_read_only: false,
        };
        Array::checked(description, false, values)
    }

    /// A read-only array over the entries of `table`, or over one of its columns.
    pub fn of_table(table: &Table, column: Option<usize>) -> Result<Array> {
        let (len, width) = (table.len() as i64, table.names().len());
        assert!(column.is_none_or(|column| column < width));
        let description = Description {
            address: table.buffer().as_ptr().wrapping_add(column.unwrap_or(0)).expose_provenance(),
            shape: [len, width as i64][..if column.is_some() { 1 } else { 2 }].into(),
            strides: column.map(|_| [width as i64][..].into()),
            data_type: i32::TYPE,
            device: Device::CPU,
            is_read_only: true,
        };
        Array::checked(description, false, table.clone())
    }

    /// Takes over a struct. If it is malformed, its deleter runs before the error is returned.
    pub fn import(managed: Managed) -> Result<Array> {
        Array::checked(managed.describe()?, false, managed)
    }

    /// A struct that shares the memory. It orders no CUDA streams; `device::Request` does.
    pub fn export(&self, form: Form) -> Result<Managed> {
        self.check_owned()?;
        if form == Form::Legacy && self.is_read_only() {
            fail!(Buffer, "a legacy DLPack struct cannot say that its memory is read-only");
        }
        Ok(Managed::new(self.clone(), form, false))
    }

    /// A struct for an array that was made for its consumer, who is then its only user.
    pub fn export_copy(self, form: Form) -> Managed {
        Managed::new(self, form, true)
    }

    /// Fails if the array is borrowed.
    pub fn check_owned(&self) -> Result<()> {
        require!(
            !self.0.is_borrowed,
            Buffer,
            "this array borrows memory whose owner cannot be kept alive: only a copy can be shared"
        );
        Ok(())
    }

    /// The same memory, keeping `extra` alive too, and changed as `change` says.
    fn derived(
        &self,
        extra: impl Any + Send + Sync,
        change: impl FnOnce(&mut Inner<dyn Any + Send + Sync>),
    ) -> Array {
        let mut inner = Inner {
            description: self.0.description.clone(),
            span: self.span(),
            is_borrowed: self.0.is_borrowed,
            note: self.0.note.clone(),
            _owner: (self.clone(), extra),
        };
        change(&mut inner);
        Array(Arc::new(inner))
    }

    /// The same array with `note`, in which the code for a device says when the content is ready.
    pub fn with_note(&self, note: impl Any + Send + Sync) -> Array {
        self.derived((), |inner| inner.note = Some(Arc::new(note)))
    }

    /// The note, if there is one of this type.
    pub fn note<T: Any>(&self) -> Option<&T> {
        self.0.note.as_deref()?.downcast_ref()
    }

    /// The same array, which also keeps `extra` alive.
    pub fn keeping(&self, extra: impl Any + Send + Sync) -> Array {
        self.derived(extra, |_| ())
    }

    /// The same array, which consumers must not write to.
    pub fn read_only(&self) -> Array {
        self.derived((), |inner| inner.description.is_read_only = true)
    }

    /// The same array, described as ordinary memory if it is pinned or managed.
    pub fn ordinary(&self) -> Array {
        self.derived((), |inner| inner.description.device = self.device().ordinary())
    }

    /// Where the first element is.
    pub fn address(&self) -> usize {
        self.0.description.address
    }

    /// The addresses that the elements lie within; empty if there are none.
    pub fn span(&self) -> Range<usize> {
        self.0.span.clone()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[i64] {
        &self.0.description.shape
    }

    /// The distance between neighbours along each axis, in elements.
    pub fn strides(&self) -> &[i64] {
        self.0.description.strides.as_ref().expect("the check filled them in")
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.0.description.data_type
    }

    /// Where the memory is.
    pub fn device(&self) -> Device {
        self.0.description.device
    }

    /// Whether writing to the memory is forbidden.
    pub fn is_read_only(&self) -> bool {
        self.0.description.is_read_only
    }

    /// Whether the first element is at a multiple of `alignment`, where 0 asks for nothing.
    pub fn is_aligned(&self, alignment: usize) -> bool {
        self.span().is_empty() || self.address().is_multiple_of(alignment.max(1))
    }

    /// Whether torch can use the memory as it is. It has no negative strides, and its kernels
    /// assume that numbers are aligned; on a GPU, complex ones as a whole.
    pub fn suits_torch(&self) -> bool {
        let DataType { code, .. } = self.data_type();
        let number =
            self.data_type().size() / if code == 5 && self.device().is_host() { 2 } else { 1 };
        self.is_aligned(number) && self.strides().iter().all(|&stride| stride >= 0)
    }
}
