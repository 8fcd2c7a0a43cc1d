//! Naming the axes of a block and the parts of a map.

use crate::error::{Result, fail};
use crate::model::{Labels, TensorBlock};
use crate::script::{FromValue, Value, View, choice, typed};

choice! {
    /// One of the two axes whose labels can have several dimensions.
    Axis {
        /// The first axis.
        Samples = "samples",
        /// The last axis.
        Properties = "properties",
    }
}

impl Axis {
    /// The labels of this axis of `block`.
    pub fn of(self, block: &TensorBlock) -> &Labels {
        &block.axes()[self.index(block.axes().len())]
    }

    /// The position of this axis among `count`.
    pub fn index(self, count: usize) -> usize {
        if self == Axis::Samples { 0 } else { count - 1 }
    }
}

choice! {
    /// One kind of labels in a map.
    Part {
        /// The keys.
        Keys = "keys",
        /// The samples of each block.
        Samples = "samples",
        /// The components of each block.
        Components = "components",
        /// The properties of each block.
        Properties = "properties",
    }
}

/// Some kinds of labels, or all of them.
#[derive(Clone, Debug)]
pub enum Parts {
    /// Every kind that applies.
    All,
    /// These kinds.
    Some(Vec<Part>),
}

impl Parts {
    /// Whether `part` is one of these.
    pub fn has(&self, part: Part) -> bool {
        match self {
            Parts::All => true,
            Parts::Some(parts) => parts.contains(&part),
        }
    }

    /// Fails if the keys were asked for by name.
    pub(super) fn check_no_keys(&self) -> Result<()> {
        match self {
            Parts::Some(_) if self.has(Part::Keys) => fail!(Value, "a block has no keys"),
            _ => Ok(()),
        }
    }
}

impl<'a> FromValue<'a> for Parts {
    fn from_value(value: &'a Value) -> Result<Parts> {
        Ok(match value.view() {
            View::Text(b"all") => Parts::All,
            View::Text(_) => Parts::Some(vec![value.get()?]),
            _ => Parts::Some(value.get()?),
        })
    }
}

typed! { Parts => "Any", "str | list[str]"; }
