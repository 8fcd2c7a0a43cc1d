//! Errors: a [`Kind`] that each language maps to its own exception, and a message.
//!
//! Functions return [`anyhow::Result`], so that callers can add context on the way up.
//! [`Kind::of`] finds the kind again underneath that context.

use std::fmt;

pub use anyhow::{Context, Result};

/// What went wrong, in the categories of Python's exceptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An argument, or the content of a file, is not acceptable.
    Value,
    /// Two objects that should be equal, or have the same metadata, do not. It is a kind of `Value`.
    NotEqual,
    /// A position is out of range.
    Index,
    /// An argument has the wrong type or dtype.
    Type,
    /// The operating system refused, with this `errno` (0 if it gave none).
    Io(i32),
    /// An allocation could not be served.
    Memory,
    /// Memory cannot be shared through DLPack.
    Buffer,
    /// Torch failed, or blockmap has a bug.
    Runtime,
}

impl Kind {
    /// The kind of the outermost cause of `error` that has one.
    pub fn of(error: &anyhow::Error) -> Kind {
        let kind = error.chain().find_map(|cause| match cause.downcast_ref::<Error>() {
            Some(error) => Some(error.kind),
            None => Some(Kind::Io(cause.downcast_ref::<std::io::Error>()?.raw_os_error()?)),
        });
        kind.unwrap_or(Kind::Runtime)
    }

    /// An error of this kind.
    #[cold]
    pub fn error(self, message: impl fmt::Display) -> anyhow::Error {
        anyhow::Error::new(Error { kind: self, message: message.to_string() })
    }
}

#[derive(Debug)]
struct Error {
    kind: Kind,
    message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an error: `fail!(Value, "expected {a}, got {b}")`.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::Kind::$kind.error(format_args!($($message)+)))
    };
}

/// Returns an error unless the condition holds: `require!(a == b, Value, "...")`.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            $crate::error::fail!($kind, $($message)+);
        }
    };
}

pub(crate) use {fail, require};

/// Runs `work` and turns a panic into an error. A panic that reached C or C++ would abort the
/// process, so every call from there goes through this.
#[inline(always)]
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown cause");
        fail!(Runtime, "this is a bug in blockmap: {text}")
    })
}

/// Resolves a position that may count from the end, as in Python.
pub fn position(index: i64, len: usize, items: &str) -> Result<usize> {
    let resolved = if index < 0 { index + len as i64 } else { index };
    require!(
        (0..len as i64).contains(&resolved),
        Index,
        "index {index} is out of range for {len} {items}"
    );
    Ok(resolved as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_survives_context() {
        let error = position(3, 3, "blocks").context("outer").unwrap_err();
        assert_eq!(Kind::of(&error), Kind::Index);
        assert_eq!(format!("{error:#}"), "outer: index 3 is out of range for 3 blocks");

        let error = anyhow::Error::new(std::io::Error::from_raw_os_error(2)).context("outer");
        assert_eq!(Kind::of(&error), Kind::Io(2));
    }

    #[test]
    fn a_panic_becomes_an_error() {
        let error = guard::<()>(|| panic!("expected {}", 1)).unwrap_err();
        assert_eq!(error.to_string(), "this is a bug in blockmap: expected 1");
    }

    #[test]
    fn positions_count_from_the_end() {
        assert_eq!(position(-3, 3, "rows").unwrap(), 0);
        assert!(position(-4, 3, "rows").is_err());
        assert!(position(i64::MIN, 3, "rows").is_err());
    }
}
