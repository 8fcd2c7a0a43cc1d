//! DLPack's data types and devices. A newer producer may send any code, so these are not enums.

use crate::error::{Result, fail};

/// A `DLDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType {
    /// The kind of number.
    pub code: u8,
    /// The size of one lane.
    pub bits: u8,
    /// The number of values in one element.
    pub lanes: u16,
}

/// The types that torch has too, by its names for them.
const KNOWN: &[(&str, u8, u8, u16)] = &[
    ("float64", 2, 64, 1),
    ("float32", 2, 32, 1),
    ("float16", 2, 16, 1),
    ("int64", 0, 64, 1),
    ("int32", 0, 32, 1),
    ("int16", 0, 16, 1),
    ("int8", 0, 8, 1),
    ("uint64", 1, 64, 1),
    ("uint32", 1, 32, 1),
    ("uint16", 1, 16, 1),
    ("uint8", 1, 8, 1),
    ("bfloat16", 4, 16, 1),
    ("complex128", 5, 128, 1),
    ("complex64", 5, 64, 1),
    ("complex32", 5, 32, 1),
    ("bool", 6, 8, 1),
    ("float8_e4m3fn", 10, 8, 1),
    ("float8_e4m3fnuz", 11, 8, 1),
    ("float8_e5m2", 12, 8, 1),
    ("float8_e5m2fnuz", 13, 8, 1),
    ("float8_e8m0fnu", 14, 8, 1),
    ("float4_e2m1fn_x2", 17, 4, 2),
    ("bcomplex32", 18, 32, 1),
];

impl DataType {
    /// The type that torch calls `name`.
    pub fn from_name(name: &str) -> Result<DataType> {
        match KNOWN.iter().find(|known| known.0 == name) {
            Some(&(_, code, bits, lanes)) => Ok(DataType { code, bits, lanes }),
            None => fail!(Buffer, "DLPack has no data type for {name}"),
        }
    }

    /// Torch's name for this type.
    pub fn name(self) -> Result<&'static str> {
        let DataType { code, bits, lanes } = self;
        match KNOWN.iter().find(|known| (known.1, known.2, known.3) == (code, bits, lanes)) {
            Some(known) => Ok(known.0),
            None => fail!(
                Buffer,
                "unsupported DLPack data type: code {code}, {bits} bits, {lanes} lanes"
            ),
        }
    }

    /// The bytes in one element.
    pub fn size(self) -> usize {
        usize::from(self.bits) * usize::from(self.lanes) / 8
    }
}

/// A Rust type that an array can be made of.
pub trait Element: bytemuck::Pod + Send + Sync {
    /// Its DLPack type.
    const TYPE: DataType;
}

macro_rules! elements {
    ($($code:literal: $($type:ty)*;)*) => {$($(
        impl Element for $type {
            const TYPE: DataType = DataType { code: $code, bits: 8 * size_of::<$type>() as u8, lanes: 1 };
        }
    )*)*};
}

elements! { 0: i8 i16 i32 i64; 1: u8 u16 u32 u64; 2: f32 f64; }

/// A `DLDevice`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    /// A `DLDeviceType`.
    pub kind: u32,
    /// Which device of that type.
    pub id: i32,
}

impl Device {
    /// Ordinary host memory.
    pub const CPU: Device = Device { kind: 1, id: 0 };
    /// The kind of a CUDA device.
    pub const CUDA: u32 = 2;
    const CUDA_PINNED: u32 = 3;
    /// The kind of memory that both the host and CUDA devices can read.
    pub const CUDA_MANAGED: u32 = 13;

    /// Whether the host can read the memory without waiting for a device.
    pub fn is_host(self) -> bool {
        matches!(self.kind, 1 | Device::CUDA_PINNED)
    }

    /// Whether streams order the work on the memory.
    pub fn has_streams(self) -> bool {
        matches!(self.kind, Device::CUDA | Device::CUDA_MANAGED)
    }

    /// The CPU for pinned memory, and the CUDA device for managed memory.
    pub fn ordinary(self) -> Device {
        if self.is_host() { Device::CPU } else { Device { kind: Device::CUDA, ..self } }
    }

    /// Fails for devices that blockmap cannot use.
    pub fn check(self) -> Result<()> {
        let Device { kind, id } = self;
        let is_known = self.is_host() || self.has_streams();
        if !is_known || i8::try_from(id).is_err() || id < 0 {
            fail!(
                Buffer,
                "expected CPU or CUDA memory, got DLPack device type {kind} with id {id}"
            );
        }
        Ok(())
    }
}
