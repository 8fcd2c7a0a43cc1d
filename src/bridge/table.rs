//! The table of methods and operators, and the guarded call of one row.

use std::cell::Cell;
use std::sync::LazyLock;

use super::arguments::FromValue;
use super::ffi::{Class, ErrorKind, Failure, Role, Signature};
use super::value::Value;
use crate::error::{Kind, Result, guard};

pub struct Row {
    pub role: Role,
    pub is_quick: bool,
    /// As TorchScript writes it, but without `self` and with the classes' short names.
    pub schema: &'static str,
    pub run: for<'a> fn(&mut Arguments<'a>) -> Result<Value>,
}

/// A [`Row`] from a role, a schema, and a closure whose argument types say how to read each value.
/// `Quick` is a method that takes constant time.
macro_rules! row {
    (Quick, $($rest:tt)*) => {
        $crate::bridge::table::Row { is_quick: true, ..row!(Method, $($rest)*) }
    };
    ($role:ident, $schema:expr, |$($name:tt: $type:ty),* $(,)?| $body:expr $(,)?) => {
        $crate::bridge::table::Row {
            role: $crate::bridge::ffi::Role::$role,
            is_quick: matches!($crate::bridge::ffi::Role::$role, $crate::bridge::ffi::Role::Getter),
            schema: $schema,
            run: |arguments| {
                $(let $name: $type = arguments.read()?;)*
                Ok($crate::bridge::results::IntoValue::into_value($body))
            },
        }
    };
}
pub(super) use row;

static ROWS: LazyLock<Vec<(Class, &Row)>> = LazyLock::new(|| {
    let groups = [
        (Class::Labels, super::labels::LABELS),
        (Class::LabelsEntry, super::labels::ENTRY),
        (Class::TensorBlock, super::block::METHODS),
        (Class::TensorMap, super::map::METHODS),
        (Class::Labels, super::io::LABELS),
        (Class::TensorBlock, super::io::BLOCK),
        (Class::TensorMap, super::io::MAP),
        (Class::None, super::labels::OPERATORS),
        (Class::None, super::io::OPERATORS),
    ];
    groups.into_iter().flat_map(|(owner, rows)| rows.iter().map(move |row| (owner, row))).collect()
});

impl Row {
    fn name(&self) -> &'static str {
        self.schema.split('(').next().unwrap_or_default()
    }

    fn reads_self(&self) -> bool {
        self.role != Role::Constructor && self.role != Role::Operator
    }

    /// The name of the argument at `index` among those that `run` reads.
    fn argument_name(&self, index: usize) -> &'static str {
        let Some(index) = index.checked_sub(self.reads_self().into()) else { return "self" };
        let mut depth = 0;
        let is_boundary = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0 || (depth == 1 && ",(".contains(c))
        };
        let declarations = self.schema[self.name().len()..].split(is_boundary).skip(1);
        let declaration = declarations.filter(|text| text.trim() != "*").nth(index);
        let before_default = declaration.and_then(|text| text.split('=').next());
        before_default.and_then(|text| text.rsplit(' ').next()).unwrap_or_default()
    }

    /// The schema as torch parses it.
    fn full_schema(&self, owner: Class, name_space: &str) -> String {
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

pub fn describe_functions(name_space: &str) -> Vec<Signature> {
    let describe = |&(owner, row): &(Class, &Row)| Signature {
        owner,
        role: row.role,
        name: row.name().into(),
        schema: row.full_schema(owner, name_space),
        is_quick: row.is_quick,
    };
    ROWS.iter().map(describe).collect()
}

/// The values of one call, read in order.
pub struct Arguments<'a> {
    row: &'a Row,
    values: &'a [Value],
    next: usize,
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub fn read<T: FromValue<'a>>(&mut self) -> Result<T> {
        let index = self.next;
        self.next += 1;
        match self.values.get(index) {
            Some(value) => T::from_value(value).map_err(|error| self.blame(index, error)),
            None => Err(self.blame(index, Kind::Type.error("it is missing"))),
        }
    }

    #[cold]
    fn blame(&self, index: usize, error: anyhow::Error) -> anyhow::Error {
        error.context(format!("invalid argument `{}`", self.row.argument_name(index)))
    }
}

thread_local! {
    static LAST_ERROR: Cell<Option<anyhow::Error>> = const { Cell::new(None) };
}

/// Runs a row. No panic gets past this; after a failure, [`last_failure`] has the cause.
pub fn call(index: usize, values: &[Value], failed: &mut bool) -> Value {
    let run = || {
        let row = ROWS[index].1;
        (row.run)(&mut Arguments { row, values, next: 0 })
    };
    guard(run).unwrap_or_else(|error| {
        *failed = true;
        // This fails only while the thread exits.
        let _ = LAST_ERROR.try_with(|last| last.set(Some(error)));
        super::ffi::none_value()
    })
}

pub fn last_failure() -> Failure {
    let error = LAST_ERROR.try_with(Cell::take).ok().flatten();
    let error = error.unwrap_or_else(|| Kind::Runtime.error("a call failed as its thread exited"));
    let (kind, os_error) = match Kind::of(&error) {
        Kind::Value => (ErrorKind::Value, 0),
        Kind::Index => (ErrorKind::Index, 0),
        Kind::Type => (ErrorKind::Type, 0),
        Kind::Io(code) => (ErrorKind::Io, code),
        Kind::Memory => (ErrorKind::Memory, 0),
        Kind::Runtime => (ErrorKind::Runtime, 0),
    };
    Failure { kind, os_error, message: format!("{error:#}") }
}
