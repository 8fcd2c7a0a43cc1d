//! The C API. `include/blockmap.h` documents each function, and what its caller must promise.

#![allow(clippy::missing_safety_doc)]

mod files;
mod objects;
mod pointers;
