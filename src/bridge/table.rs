//! The table of methods and operators, and the guarded call of one row.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::LazyLock;

use super::compat;
use super::ffi::{ErrorKind, Failure, Outcome, Signature};
use crate::error::{Kind, Result, fail, guard};
use crate::script::{Arguments, Caller, Class, IntoValue, Namespace, Role, Row, Value};

static ROWS: LazyLock<Vec<(Class, Row)>> = LazyLock::new(|| {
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
        (Class::None, super::map::DESCRIPTION),
        (Class::None, super::graph::FUNCTIONS),
        (Class::None, super::view::FUNCTIONS),
        (Class::Array, super::exchange::ARRAY),
        (Class::None, super::exchange::FUNCTIONS),
        (Class::None, super::exchange::EXTENSION),
    ];
    let rows =
        groups.into_iter().flat_map(|(owner, rows)| rows.iter().map(move |&row| (owner, row)));
    let operations = crate::ops::operations().map(|operation| (Class::None, operation.row()));
    rows.chain(operations).chain(compat::rows()).collect()
});

pub fn describe_functions(space: Namespace) -> Vec<Signature> {
    let shared = ROWS.len() - compat::rows().count();
    let is_present = |index, owner, row: &Row| match space {
        Namespace::Metatensor => index >= shared || !compat::replaces(owner, row),
        _ => index < shared,
    };
    let describe = |(index, &(owner, ref row)): (usize, &(Class, Row))| Signature {
        owner,
        role: row.role,
        name: row.name().into(),
        schema: row.full_schema(owner, space),
        is_quick: row.is_quick,
        is_present: is_present(index, owner, row),
    };
    ROWS.iter().enumerate().map(describe).collect()
}

thread_local! {
    static LAST_FAILURE: Cell<Option<Failure>> = const { Cell::new(None) };
}

/// Runs a row. No panic gets past this; after a failure, [`last_failure`] has the cause.
pub fn call(index: usize, values: &[Value], caller: Caller, outcome: &mut Outcome) -> Value {
    let run = || {
        let row = &ROWS[index].1;
        let mut arguments = Arguments::new(row, values, caller);
        let result = (row.run)(&mut arguments)?;
        if let Some(warning) = arguments.warning {
            LAST_FAILURE.set(Some(Failure {
                kind: ErrorKind::DeviceWarning,
                os_error: 0,
                message: warning,
            }));
            *outcome = Outcome::Warned;
        }
        Ok(result)
    };
    guard(run).unwrap_or_else(|error| {
        *outcome = Outcome::Failed;
        // This fails only while the thread exits.
        let _ = LAST_FAILURE.try_with(|last| last.set(Some(failure(&error))));
        ().into_value()
    })
}

/// Runs the row called `name`: an operator, or a class and its method, as in `TensorMap.block`.
pub fn run_named(name: &str, values: &[Value]) -> Result<Value> {
    static BY_NAME: LazyLock<HashMap<String, &Row>> = LazyLock::new(|| {
        let named = |(owner, row): &'static (Class, Row)| match *owner {
            Class::None => (row.name().into(), row),
            _ => (format!("{owner:?}.{}", row.name()), row),
        };
        // A graph is no way to reach files.
        let is_pure = |row: &Row| !row.name().contains("save") && !row.name().contains("load");
        ROWS.iter().filter(|(_, row)| row.role != Role::Setter && is_pure(row)).map(named).collect()
    });
    let Some(row) = BY_NAME.get(name) else { fail!(Value, "a graph cannot call {name:?}") };
    (row.run)(&mut Arguments::new(row, values, Caller::Script))
}

pub fn last_failure() -> Failure {
    let last = LAST_FAILURE.try_with(Cell::take).ok().flatten();
    last.unwrap_or_else(|| failure(&Kind::Runtime.error("a call failed as its thread exited")))
}

fn failure(error: &anyhow::Error) -> Failure {
    let (kind, os_error) = match Kind::of(error) {
        Kind::Value => (ErrorKind::Value, 0),
        Kind::NotEqual => (ErrorKind::NotEqual, 0),
        Kind::Index => (ErrorKind::Index, 0),
        Kind::Type => (ErrorKind::Type, 0),
        Kind::Io(code) => (ErrorKind::Io, code),
        Kind::Memory => (ErrorKind::Memory, 0),
        Kind::Buffer => (ErrorKind::Buffer, 0),
        Kind::Runtime => (ErrorKind::Runtime, 0),
    };
    Failure { kind, os_error, message: format!("{error:#}") }
}
