//! What tch does not offer. Implemented in `cpp/tensor.cpp`, `cpp/exchange.cpp` and `cpp/autograd.cpp`.

#![allow(clippy::missing_safety_doc, clippy::too_many_arguments)]

use super::autograd::{Adjoint, backward};
use super::exchange::Imported;
use crate::host::Lease;

pub use bridge::*;

#[cxx::bridge(namespace = "blockmap::detail")]
mod bridge {
    /// A device, with its index.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    struct Device {
        /// A `c10::DeviceType`.
        kind: i8,
        /// -1 for the devices that have no index.
        index: i8,
    }

    /// How the data of a tensor can be reached.
    #[derive(Debug)]
    enum Access {
        /// It is in host memory, as it reads.
        Direct,
        /// Through ATen only: it is on another device, or conjugated or negated lazily.
        Indirect,
        /// Something watches the ATen calls on it: a transform, a tracer or a subclass. There may
        /// be no data at all.
        Watched,
    }

    /// The ATen functions of a tensor and a number. tch panics when any such function fails.
    enum WithNumber {
        /// `tensor + number`
        Add,
        /// `tensor * number`
        Multiply,
        /// `tensor / number`
        Divide,
        /// `tensor ** number`
        Power,
        /// `number ** tensor`
        PowerOf,
        /// `tensor.fill_(number)`
        Fill,
    }

    struct Outward {
        /// Null for a tensor that is sparse, nested, quantized or undefined.
        sizes: *const i64,
        dim: usize,
        dtype: i8,
        device: Device,
    }

    struct Inward {
        /// Null for a `Watched` tensor.
        strides: *const i64,
        /// The first element, for a `Direct` tensor.
        data: *const u8,
        /// How many bytes of storage there are from the first element on.
        available: usize,
        access: Access,
        requires_grad: bool,
    }

    struct DTypeInfo {
        name: String,
        size: usize,
    }

    extern "Rust" {
        type Lease;
        fn address(self: &Lease) -> usize;

        type Imported;

        type Adjoint;
        fn backward(
            adjoint: &Adjoint,
            gradient: &RawTensor,
            needed: &[bool],
            outputs: Pin<&mut TensorList>,
        ) -> Result<()>;
    }

    unsafe extern "C++" {
        include!("tensor.hpp");

        #[namespace = "at"]
        #[cxx_name = "Tensor"]
        type RawTensor;
        type Owned;
        type TensorList;
        type Isolation;
        type Storage;

        fn dtype_table() -> Vec<DTypeInfo>;
        fn device_name(device: Device) -> String;
        fn parse_device(name: &str) -> Result<Device>;
        fn resolve_device(device: Device) -> Result<Device>;

        fn share(tensor: &RawTensor) -> *mut Owned;
        fn outward(tensor: &RawTensor) -> Result<Outward>;
        fn inward(tensor: &RawTensor, is_plain: bool) -> Result<Inward>;
        fn unwrapped(tensor: &RawTensor) -> Result<*mut Owned>;
        fn isolate() -> UniquePtr<Isolation>;

        fn empty_on_host(shape: &[i64], dtype: i8) -> Result<*mut Owned>;
        fn address_of(tensor: &RawTensor) -> usize;
        fn adopt_lease(lease: Box<Lease>, shape: &[i64], dtype: i8) -> *mut Owned;
        unsafe fn adopt_rows(address: usize, len: usize) -> *mut Owned;
        fn lazy_clone_as(tensor: &RawTensor, shape: &[i64]) -> *mut Owned;
        fn empty_on(shape: &[i64], dtype: i8, device: Device) -> Result<*mut Owned>;
        fn new_empty(tensor: &RawTensor, shape: &[i64]) -> Result<*mut Owned>;
        fn with_number(tensor: &RawTensor, function: WithNumber, number: f64)
        -> Result<*mut Owned>;
        fn masked_fill(tensor: &RawTensor, mask: &RawTensor, number: f64) -> Result<*mut Owned>;
        fn convert(
            tensor: &RawTensor,
            dtype: i8,
            device: Device,
            non_blocking: bool,
        ) -> Result<*mut Owned>;
        fn view_as_dtype(tensor: &RawTensor, dtype: i8) -> Result<*mut Owned>;

        fn is_lazy(tensor: &RawTensor) -> bool;
        fn prepare_write(tensor: &RawTensor) -> Result<usize>;
        fn pin_storage(
            tensor: &RawTensor,
            address: &mut usize,
            is_owned: &mut bool,
        ) -> Result<UniquePtr<Storage>>;
        fn adopt_array(
            owner: Box<Imported>,
            address: usize,
            bytes: usize,
            shape: &[i64],
            strides: &[i64],
            dtype: i8,
            device: Device,
        ) -> Result<*mut Owned>;
        fn current_stream(device: Device) -> Result<usize>;
        fn is_pinned(tensor: &RawTensor) -> Result<bool>;
        fn pinned_copy(tensor: &RawTensor) -> Result<*mut Owned>;

        fn is_grad_enabled() -> bool;
        fn set_grad_enabled(enabled: bool);
        fn new_tensor_list() -> UniquePtr<TensorList>;
        fn push_tensor(list: Pin<&mut TensorList>, tensor: &RawTensor);
        fn push_undefined(list: Pin<&mut TensorList>);
        fn attach(output: &RawTensor, inputs: &TensorList, adjoint: Box<Adjoint>) -> Result<()>;
    }
}
