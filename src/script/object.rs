//! What the objects of the TorchScript classes hold.
//!
//! The types of the model never change. `add_gradient` and `set_info` do change the object that
//! they are called on, by putting a new value in it.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::arrays::ArrayObject;
use super::ffi::Class;
use super::results::IntoValue;
use super::value::Value;
use crate::error::{Result, require};
use crate::model::{Labels, LabelsEntry, Memo, TensorBlock, TensorMap};

pub enum Object {
    Labels(Labels),
    Entry(LabelsEntry),
    Block(BlockObject),
    Map(Shared<TensorMap>),
    Array(Box<ArrayObject>),
    /// A Python object that TorchScript has no type for; only its type's name, for messages.
    Foreign(String),
}

pub fn class_of(object: &Object) -> Class {
    match object {
        Object::Labels(_) => Class::Labels,
        Object::Entry(_) => Class::LabelsEntry,
        Object::Block(_) => Class::TensorBlock,
        Object::Map(_) => Class::TensorMap,
        Object::Array(array) if array.is_values => Class::Values,
        Object::Array(_) => Class::Array,
        Object::Foreign(_) => Class::None,
    }
}

/// A handle that several threads can read and replace. Most are never replaced, and those are
/// read without a lock.
///
/// Nothing that calls torch runs under the lock: torch may wait for the GIL, whose holder may be
/// waiting for the lock.
pub struct Shared<T> {
    first: T,
    latest: OnceLock<Box<Mutex<(T, u64)>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Clone> Shared<T> {
    pub fn new(first: T) -> Shared<T> {
        Shared { first, latest: OnceLock::new() }
    }

    #[inline]
    pub fn get(&self) -> Cow<'_, T> {
        match self.latest.get() {
            None => Cow::Borrowed(&self.first),
            Some(latest) => Cow::Owned(lock(latest).0.clone()),
        }
    }

    /// How many times the value was replaced.
    pub fn version(&self) -> usize {
        self.latest.get().map_or(0, |latest| lock(latest).1 as usize)
    }

    /// Applies `change` to a clone and stores that; again if another thread got there first.
    pub fn update(&self, change: impl Fn(&mut T) -> Result<()>) -> Result<()> {
        let latest = self.latest.get_or_init(|| Box::new(Mutex::new((self.first.clone(), 0))));
        loop {
            let (mut value, version) = lock(latest).clone();
            change(&mut value)?;
            let mut current = lock(latest);
            if current.1 == version {
                std::mem::swap(&mut current.0, &mut value);
                current.1 += 1;
                return Ok(());
            }
        }
    }
}

/// A block as an argument.
pub type Block<'a> = Cow<'a, TensorBlock>;
/// A map as an argument.
pub type Map<'a> = Cow<'a, TensorMap>;

/// The objects that were made for the immutable parts of a block or a map. Making one takes four
/// allocations, which is most of what a getter would cost.
pub struct Parts(SmallVec<[OnceLock<Value>; 4]>);

impl Parts {
    /// Those kept in `memo`, which has `count` parts.
    #[inline]
    pub fn of(memo: &Memo, count: usize) -> &Parts {
        memo.get_or_init(|| Parts((0..count).map(|_| OnceLock::new()).collect()))
    }

    /// Those kept in `memo`. If there are none yet, `make` is called for all but the last.
    pub fn filled<T: IntoValue>(memo: &Memo, count: usize, make: impl Fn(usize) -> T) -> &Parts {
        let first = (0..count - 1).map(|index| make(index).into_value().into());
        memo.get_or_init(|| Parts(first.chain([OnceLock::new()]).collect::<Vec<_>>().into()))
    }

    /// A memo of the objects that a constructor was given.
    #[inline]
    pub fn memo<'a>(values: impl Iterator<Item = &'a Value>) -> Memo {
        let mut parts = Box::new(Parts(SmallVec::new()));
        values.for_each(|value| parts.0.push(value.clone().into()));
        Memo::new(parts)
    }

    #[inline]
    pub fn get<T: IntoValue>(&self, index: usize, make: impl FnOnce() -> T) -> Value {
        self.0[index].get_or_init(|| make().into_value()).clone()
    }
}

/// Where a block object came from.
#[derive(Clone)]
pub enum Place {
    /// A constructor, a file or an operation.
    Alone,
    /// A map.
    InMap,
    /// Another block, by way of these parameters.
    Gradient(Arc<str>),
}

pub struct BlockObject {
    pub block: Shared<TensorBlock>,
    pub place: Place,
}

impl BlockObject {
    pub fn new(block: TensorBlock, place: Place) -> BlockObject {
        BlockObject { block: Shared::new(block), place }
    }

    pub fn is_view(&self) -> bool {
        !matches!(self.place, Place::Alone)
    }

    pub fn path(&self) -> Option<&str> {
        match &self.place {
            Place::Gradient(path) => Some(path),
            _ => None,
        }
    }

    /// The object for one of this block's gradients.
    pub fn child(&self, parameter: &str, gradient: &TensorBlock) -> BlockObject {
        let path =
            self.path().map_or(parameter.into(), |path| format!("{path}/{parameter}").into());
        BlockObject::new(gradient.clone(), Place::Gradient(path))
    }

    pub fn add_gradient(&self, parameter: &str, gradient: &TensorBlock) -> Result<()> {
        // Accepting would add the gradient to this handle only, and lose it with the handle.
        require!(
            !self.is_view(),
            Value,
            "cannot add a gradient to a block that is part of a map or of another block: add it \
             to `block.copy(deep=False)` instead"
        );
        self.block.update(|block| block.add_gradient(parameter, gradient.clone()))
    }
}
