//! What the objects of the TorchScript classes hold.
//!
//! The types of the model never change. `add_gradient` and `set_info` do change the object that
//! they are called on, by putting a new value in it.

use std::sync::{Arc, Mutex, PoisonError};

use super::ffi::Class;
use crate::error::{Result, require};
use crate::model::{Labels, LabelsEntry, TensorBlock, TensorMap};

pub enum Object {
    Labels(Labels),
    Entry(LabelsEntry),
    Block(BlockObject),
    Map(Shared<TensorMap>),
    /// A Python object that TorchScript has no type for; only its type's name, for messages.
    Foreign(String),
}

pub fn class_of(object: &Object) -> Class {
    match object {
        Object::Labels(_) => Class::Labels,
        Object::Entry(_) => Class::LabelsEntry,
        Object::Block(_) => Class::TensorBlock,
        Object::Map(_) => Class::TensorMap,
        Object::Foreign(_) => Class::None,
    }
}

pub fn foreign(type_name: &str) -> Box<Object> {
    Box::new(Object::Foreign(type_name.into()))
}

/// A handle that several threads can read and replace.
///
/// Nothing that calls torch runs under the lock: torch may wait for the GIL, whose holder may be
/// waiting for the lock.
pub struct Shared<T>(Mutex<(T, u64)>);

impl<T: Clone> Shared<T> {
    pub fn new(value: T) -> Shared<T> {
        Shared(Mutex::new((value, 0)))
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, (T, u64)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self) -> T {
        self.lock().0.clone()
    }

    /// Applies `change` to a clone and stores that; again if another thread got there first.
    pub fn update(&self, change: impl Fn(&mut T) -> Result<()>) -> Result<()> {
        loop {
            let (mut value, version) = self.lock().clone();
            change(&mut value)?;
            let mut current = self.lock();
            if current.1 == version {
                std::mem::swap(&mut current.0, &mut value);
                current.1 += 1;
                return Ok(());
            }
        }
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
        let path = self.path().map_or(parameter.into(), |path| format!("{path}/{parameter}").into());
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
