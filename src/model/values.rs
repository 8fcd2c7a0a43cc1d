//! A block's array, and how it is handed back.
//!
//! There is one type of storage, the tensor; foreign memory comes in as a tensor whose deleter
//! owns the producer. An origin only says in which form a caller gets the values.

use std::any::Any;
use std::ffi::CStr;
use std::fmt;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use crate::device::{Aten, DType, Device, Tensor, isolated};
use crate::dlpack::Array;
use crate::error::{Kind, Result, fail, require};

/// The library or program that an array belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin(u32);

static NAMES: LazyLock<RwLock<Vec<&'static CStr>>> =
    LazyLock::new(|| RwLock::new(vec![c"torch", c"numpy"]));

impl Origin {
    /// Values are handed back as tensors.
    pub const TORCH: Origin = Origin(0);
    /// Python gets values as NumPy arrays.
    pub const NUMPY: Origin = Origin(1);

    /// The origin called `name`, which is registered if it is new.
    pub fn register(name: &str) -> Result<Origin> {
        let text = std::ffi::CString::new(name).ok().filter(|_| !name.is_empty());
        let Some(text) = text else { fail!(Value, "expected the name of an origin, got {name:?}") };
        let mut names = NAMES.write().unwrap_or_else(PoisonError::into_inner);
        let index = names.iter().position(|known| **known == *text).unwrap_or_else(|| {
            names.push(Box::leak(text.into_boxed_c_str()));
            names.len() - 1
        });
        Ok(Origin(index as u32))
    }

    /// The origin with this number.
    pub fn from_id(id: i64) -> Result<Origin> {
        let count = NAMES.read().unwrap_or_else(PoisonError::into_inner).len();
        require!((0..count as i64).contains(&id), Value, "no origin has the number {id}");
        Ok(Origin(id as u32))
    }

    /// The origin that an `array_backend` argument names.
    pub fn backend(name: &str) -> Result<Origin> {
        match name {
            "torch" => Ok(Origin::TORCH),
            "numpy" => Ok(Origin::NUMPY),
            _ => fail!(Value, "expected the array backend \"torch\" or \"numpy\", got {name:?}"),
        }
    }

    /// Its number, which is the same only within one process.
    pub fn id(self) -> u32 {
        self.0
    }

    /// Its name.
    pub fn name(self) -> &'static CStr {
        NAMES.read().unwrap_or_else(PoisonError::into_inner)[self.0 as usize]
    }

    /// Checks that arrays of this origin can be on `device`.
    pub fn check_device(self, device: Device) -> Result<()> {
        require!(
            self != Origin::NUMPY || device == Device::CPU,
            Value,
            "NumPy arrays can only be on the CPU, not on {device}: pass device=\"cpu\" or \
             array_backend=\"torch\""
        );
        Ok(())
    }

    /// Checks that arrays of this origin can have `dtype`.
    pub fn check_dtype(self, dtype: DType) -> Result<()> {
        let is_possible = self != Origin::NUMPY || dtype.to_npy().is_some();
        require!(is_possible, Value, "NumPy has no dtype for {dtype}");
        Ok(())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name())
    }
}

/// The caller's own object for some memory, such as a NumPy array.
pub type Source = Arc<dyn Any + Send + Sync>;

/// An array with its origin.
#[derive(Clone)]
pub struct Values {
    tensor: Tensor,
    origin: Origin,
    /// Whether `tensor` is over read-only memory, and so must never be handed out.
    is_read_only: bool,
    source: Option<Source>,
}

impl From<Tensor> for Values {
    fn from(tensor: Tensor) -> Values {
        Values::new(tensor, Origin::TORCH)
    }
}

impl From<tch::Tensor> for Values {
    fn from(tensor: tch::Tensor) -> Values {
        Tensor::from(tensor).into()
    }
}

impl Values {
    /// The result of an operation on arrays of `origin`.
    pub(crate) fn new(tensor: Tensor, origin: Origin) -> Values {
        Values { tensor, origin, is_read_only: false, source: None }
    }

    /// Values over the memory of `array`. A layout that torch cannot view is copied, and so is
    /// read-only memory that would be handed back as a tensor.
    pub fn import(array: &Array, origin: Origin, source: Option<Source>) -> Result<Values> {
        origin.check_device(Device::of(array))?;
        origin.check_dtype(DType::of(array)?)?;
        if origin == Origin::TORCH || !array.suits_torch() {
            return Ok(Values::new(Tensor::from_dlpack(array)?, origin));
        }
        Ok(Values {
            tensor: Tensor::viewing(array)?,
            origin,
            is_read_only: array.is_read_only(),
            source,
        })
    }

    /// The tensor, for reading only.
    pub(crate) fn read(&self) -> &Tensor {
        &self.tensor
    }

    /// The origin.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The caller's own object for the memory, if these values were made from one.
    pub fn source(&self) -> Option<&Source> {
        self.source.as_ref()
    }

    /// Whether the memory must not be written to.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// The values as a tensor. It shares their memory, unless that is read-only.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self.is_read_only {
            true => isolated(|| self.tensor.f_alias_copy().aten()),
            false => Ok(self.tensor.clone()),
        }
    }

    /// The values as a DLPack array that shares their memory.
    pub fn to_dlpack(&self) -> Result<Array> {
        let array = self.tensor.to_dlpack()?;
        Ok(if self.is_read_only { array.read_only() } else { array })
    }

    /// The same memory, where possible, handed back as `origin` says.
    pub fn with_origin(&self, origin: Origin) -> Result<Values> {
        if origin == self.origin {
            return Ok(self.clone());
        }
        if origin == Origin::TORCH {
            return Ok(self.to_tensor()?.into());
        }
        let layout = self.tensor.layout()?;
        origin.check_device(layout.device)?;
        origin.check_dtype(layout.dtype)?;
        if layout.requires_grad {
            let cause = "values that require grad cannot leave torch: detach them first";
            return Err(Kind::Value.error(cause));
        }
        Ok(Values {
            tensor: self.tensor.resolved()?,
            origin,
            is_read_only: self.is_read_only,
            source: None,
        })
    }

    /// In pinned host memory: these same values if they already are.
    pub fn pin_memory(&self) -> Result<Values> {
        match self.tensor.is_pinned()? {
            true => Ok(self.clone()),
            false => Ok(Values::new(self.tensor.pinned_copy()?, self.origin)),
        }
    }

    /// With this dtype, on this device and of this origin; what does not change is shared.
    pub fn convert(
        &self,
        dtype: DType,
        device: Device,
        origin: Origin,
        non_blocking: bool,
    ) -> Result<Values> {
        if self.tensor.inspect(|_, old, at| Ok((old, at) == (dtype, device)))? {
            return self.with_origin(origin);
        }
        let must_wait = origin != Origin::TORCH;
        Values::from(self.tensor.convert(dtype, device, non_blocking && !must_wait)?)
            .with_origin(origin)
    }
}
