//! The `cxx` bridge for calls, which `cpp/registration.cpp` uses.

use super::table::{call, describe_functions, last_failure};

pub use bridge::*;

#[cxx::bridge(namespace = "blockmap::detail")]
mod bridge {
    struct Signature {
        owner: Class,
        role: Role,
        name: String,
        schema: String,
        /// Whether it is too short to be worth releasing the GIL for.
        is_quick: bool,
        /// Whether the namespace that was asked for has this row.
        is_present: bool,
    }

    enum ErrorKind {
        Value,
        Index,
        Type,
        Io,
        Memory,
        Buffer,
        Runtime,
        NotEqual,
        DeviceWarning,
    }

    enum Outcome {
        Done,
        /// Done, and `last_failure` has a warning.
        Warned,
        Failed,
    }

    struct Failure {
        kind: ErrorKind,
        os_error: i32,
        message: String,
    }

    extern "Rust" {
        fn describe_functions(space: Namespace) -> Vec<Signature>;
        fn call(index: usize, arguments: &[Value], caller: Caller, outcome: &mut Outcome) -> Value;
        fn last_failure() -> Failure;
    }

    extern "C++" {
        include!("generated/src/script/ffi.rs.h");

        #[namespace = "c10"]
        #[cxx_name = "IValue"]
        type Value = crate::script::Value;
        type Caller = crate::script::Caller;
        type Class = crate::script::Class;
        type Namespace = crate::script::Namespace;
        type Role = crate::script::Role;
    }
}
