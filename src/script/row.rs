//! One method or operator: a TorchScript schema, and a function of dynamically typed values.

use super::ffi::{Caller, Class, Namespace, Role};
use super::{FromValue, Value};
use crate::device::Device;
use crate::error::{Kind, Result};
use crate::model::{Labels, Origin, Values};

#[derive(Clone, Copy)]
pub struct Row {
    pub role: Role,
    pub is_quick: bool,
    /// As TorchScript writes it, but without `self` and with the classes' short names.
    pub schema: &'static str,
    pub run: for<'a> fn(&mut Arguments<'a>) -> Result<Value>,
}

/// A [`Row`] from a role, a schema, and a closure whose argument types say how to read each value.
/// `Quick` is a method that takes constant time. A name before the closure gets the [`Arguments`].
macro_rules! row {
    (Quick, $($rest:tt)*) => {
        $crate::script::Row { is_quick: true, ..row!(Method, $($rest)*) }
    };
    ($role:ident, $schema:expr, |$($name:tt: $type:ty),* $(,)?| $body:expr $(,)?) => {
        row!($role, $schema, _call, |$($name: $type),*| $body)
    };
    ($role:ident, $schema:expr, $call:ident, |$($name:tt: $type:ty),* $(,)?| $body:expr $(,)?) => {
        $crate::script::Row {
            role: $crate::script::Role::$role,
            is_quick: matches!($crate::script::Role::$role, $crate::script::Role::Getter),
            schema: $schema,
            run: |$call| {
                $(let $name: $type = $call.read()?;)*
                Ok($crate::script::IntoValue::into_value($body))
            },
        }
    };
}
pub(crate) use row;

impl Row {
    pub fn name(&self) -> &'static str {
        self.schema.split(['(', '.']).next().unwrap_or_default()
    }

    fn reads_self(&self) -> bool {
        matches!(self.role, Role::Getter | Role::Setter | Role::Method)
    }

    /// The name of the argument at `index` among those that `run` reads.
    fn argument_name(&self, index: usize) -> &'static str {
        let Some(index) = index.checked_sub(self.reads_self().into()) else { return "self" };
        let mut depth = 0;
        let is_boundary = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0 || (depth == 1 && ",(".contains(c))
        };
        let parameters = self.schema.trim_start_matches(|c| c != '(');
        let declarations = parameters.split(is_boundary).skip(1);
        let declaration = declarations.filter(|text| text.trim() != "*").nth(index);
        let before_default = declaration.and_then(|text| text.split('=').next());
        before_default.and_then(|text| text.rsplit(' ').next()).unwrap_or_default()
    }

    /// The schema as torch parses it.
    pub fn full_schema(&self, owner: Class, space: Namespace) -> String {
        let name_space = if space == Namespace::Metatensor { "metatensor" } else { "blockmap" };
        let (name, rest) = self.schema.split_once('(').unwrap_or_default();
        let suffix = match self.role {
            Role::Getter => "_getter",
            Role::Setter => "_setter",
            _ => "",
        };
        let this = match owner {
            Class::None => String::new(),
            _ => format!("{owner:?} self{}", if rest.starts_with(')') { "" } else { ", " }),
        };
        let qualify = |word: &str| match word.trim_end_matches(|c: char| !c.is_alphanumeric()) {
            "Labels" | "LabelsEntry" | "TensorBlock" | "TensorMap" => {
                format!("__torch__.torch.classes.{name_space}.{word}")
            }
            _ => word.into(),
        };
        let schema = format!("{name}{suffix}({this}{rest}");
        schema.split_inclusive(|c: char| !c.is_alphanumeric()).map(qualify).collect()
    }
}

/// The values of one call, read in order.
pub struct Arguments<'a> {
    row: &'a Row,
    values: &'a [Value],
    next: usize,
    caller: Caller,
    pub warning: Option<String>,
}

impl<'a> Arguments<'a> {
    #[inline]
    pub fn new(row: &'a Row, values: &'a [Value], caller: Caller) -> Arguments<'a> {
        Arguments { row, values, next: 0, caller, warning: None }
    }

    #[inline(always)]
    pub fn read<T: FromValue<'a>>(&mut self) -> Result<T> {
        let index = self.next;
        self.next += 1;
        match self.values.get(index) {
            Some(value) => T::from_value(value).map_err(|error| self.blame(index, error)),
            None => Err(self.blame(index, Kind::Type.error("it is missing"))),
        }
    }

    /// See [`Caller::present`].
    #[inline]
    pub fn present(&self, values: &Values) -> Result<Value> {
        self.caller.present(values)
    }

    /// Whether the caller gets the entries of `labels` as NumPy arrays.
    pub fn wants_numpy(&self, labels: &Labels) -> bool {
        self.caller == Caller::Python && labels.origin() == Origin::NUMPY
    }

    /// NumPy labels cannot be on the device of their values, so they are moved, with a warning.
    /// Other labels could have been put there, and a mismatch is an error later on.
    #[cold]
    pub fn follow(&mut self, labels: &Labels, device: Device) -> Result<Labels> {
        if labels.origin() != Origin::NUMPY || device == Device::CPU {
            return Ok(labels.clone());
        }
        let names = labels.names();
        self.warning = Some(format!(
            "the NumPy labels {names} were moved to {device} to be with their values; \
             `labels.to(device)` does so without this warning"
        ));
        labels.to(device, None)
    }

    #[cold]
    fn blame(&self, index: usize, error: anyhow::Error) -> anyhow::Error {
        error.context(format!("invalid argument `{}`", self.row.argument_name(index)))
    }
}
