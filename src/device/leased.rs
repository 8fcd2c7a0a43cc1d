//! Tensors over host memory that has its content already.

use super::tensor::signed;
use super::{DType, Tensor, ffi};
use crate::host::Lease;

impl Tensor {
    /// A contiguous tensor that takes over `lease`, which must have its size and its alignment.
    pub fn over_lease(lease: Lease, shape: &[usize], dtype: DType) -> Tensor {
        let size = shape.iter().try_fold(dtype.size(), |size, &len| size.checked_mul(len));
        assert!(size == Some(lease.size()) && lease.address().is_multiple_of(dtype.size()));
        Tensor::own(ffi::adopt_lease(Box::new(lease), signed(shape), dtype.0))
    }
}
