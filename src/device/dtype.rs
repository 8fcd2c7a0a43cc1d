//! Torch's dtypes and devices. tch has its own enums for both, but they lack some values.

use std::fmt;
use std::sync::LazyLock;

use super::ffi;
pub use super::ffi::Device;
use crate::error::{Kind, Result, require};
use crate::format::npy;

/// A `c10::ScalarType`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType(pub(super) i8);

static TABLE: LazyLock<Vec<ffi::DTypeInfo>> = LazyLock::new(ffi::dtype_table);

macro_rules! numpy_dtypes {
    ($($name:ident = $code:literal, $kind:literal;)*) => {
        impl DType {
            $(
                #[doc = concat!("The dtype `", stringify!($name), "`.")]
                pub const $name: DType = DType($code);
            )*
        }
        /// The dtypes that NumPy has too, with its letter for each.
        const NUMPY: &[(DType, u8)] = &[$((DType::$name, $kind)),*];
    };
}

// Torch stores these codes in its own files, so they do not change.
numpy_dtypes! {
    F64 = 7, b'f'; F32 = 6, b'f'; F16 = 5, b'f';
    C128 = 10, b'c'; C64 = 9, b'c';
    I64 = 4, b'i'; I32 = 3, b'i'; I16 = 2, b'i'; I8 = 1, b'i';
    U64 = 29, b'u'; U32 = 28, b'u'; U16 = 27, b'u'; U8 = 0, b'u';
    BOOL = 11, b'b';
}

impl DType {
    /// The dtype that TorchScript writes as `code`.
    pub fn from_code(code: i64) -> Result<DType> {
        require!((0..TABLE.len() as i64).contains(&code), Value, "{code} is not a torch dtype");
        Ok(DType(code as i8))
    }

    /// The dtype called `torch.<name>`, unless it is quantized.
    pub fn from_name(name: &str) -> Option<DType> {
        let code = TABLE.iter().position(|info| info.name == name && !name.starts_with('q'))?;
        Some(DType(code as i8))
    }

    /// The dtype of an npy type, whatever its byte order.
    pub fn from_npy(scalar: npy::Scalar) -> Option<DType> {
        let matches =
            |&&(dtype, kind): &&(DType, u8)| (kind, dtype.size()) == (scalar.kind, scalar.size);
        NUMPY.iter().find(matches).map(|&(dtype, _)| dtype)
    }

    /// The npy type, if NumPy has this dtype.
    pub fn to_npy(self) -> Option<npy::Scalar> {
        let &(_, kind) = NUMPY.iter().find(|&&(dtype, _)| dtype == self)?;
        Some(npy::Scalar::new(kind, self.size()))
    }

    /// How TorchScript writes this dtype.
    pub fn code(self) -> i64 {
        self.0.into()
    }

    /// The name, without `torch.`.
    pub fn name(self) -> &'static str {
        &TABLE[self.0 as usize].name
    }

    /// The bytes in one element.
    pub fn size(self) -> usize {
        TABLE[self.0 as usize].size
    }

    /// Whether elements are complex numbers.
    pub fn is_complex(self) -> bool {
        self.name().contains("complex")
    }

    /// Whether elements are real or complex floating-point numbers.
    pub fn is_inexact(self) -> bool {
        self.name().contains("float") || self.is_complex()
    }

    /// Whether elements are integers or booleans of at least a byte.
    pub fn is_integer(self) -> bool {
        self.to_npy().is_some_and(|scalar| b"iub".contains(&scalar.kind))
    }

    /// Whether elements are bits, or numbers of less than a byte, that torch can only store.
    pub fn is_opaque(self) -> bool {
        !self.is_integer() && (!self.is_inexact() || self.name().starts_with("float4"))
    }

    /// Whether blockmap has its own arithmetic for this dtype on the host.
    pub fn has_kernels(self) -> bool {
        self == DType::F32 || self == DType::F64
    }

    /// A dtype of the same size that every ATen function for moving data supports.
    pub fn movable(self) -> DType {
        match self.size() {
            1 => DType::U8,
            2 => DType::I16,
            4 => DType::I32,
            8 => DType::I64,
            _ => self,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "torch.{}", self.name())
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Device {
    /// The host.
    pub const CPU: Device = Device { kind: 0, index: -1 };
    /// The kind of a CUDA device.
    pub const CUDA: i8 = 1;
    /// The device of tensors that have a shape and no data.
    pub const META: Device = Device { kind: 14, index: -1 };

    /// Whether this is a CUDA device.
    pub fn is_cuda(self) -> bool {
        self.kind == Device::CUDA
    }

    /// Fails unless memory here can be pinned.
    pub fn check_pinnable(self) -> Result<()> {
        require!(self == Device::CPU, Value, "only memory on the CPU can be pinned, got {self}");
        Ok(())
    }

    /// The device written as in `torch.device(name)`.
    pub fn parse(name: &str) -> Result<Device> {
        ffi::parse_device(name).map_err(|error| Kind::Value.error(error))
    }

    /// As a tensor moved there would report it: `cuda` becomes `cuda:0`, and `cpu:0` becomes `cpu`.
    pub fn resolved(self) -> Result<Device> {
        match [Device::CPU, Device::META].into_iter().find(|plain| plain.kind == self.kind) {
            Some(plain) => Ok(plain),
            None => Ok(ffi::resolve_device(self)?),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ffi::device_name(*self))
    }
}
