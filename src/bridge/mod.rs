//! The one door from C++, TorchScript and Python into Rust.
//!
//! Every method and operator is a row of a table: a TorchScript schema and a function of
//! dynamically typed values. `cpp/registration.cpp` registers each row with torch and the Python
//! extension exposes each row as a function, so neither knows what any row does.

// Inside a macro, rustfmt keeps the braces of a closure that it puts on one line.
#![allow(unused_braces)]

#[allow(unsafe_code)]
mod exchange;
#[allow(unsafe_code)]
mod ffi;

mod block;
mod compat;
mod graph;
mod io;
mod labels;
mod map;
mod table;
mod view;
