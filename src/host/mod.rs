//! What the layers above need from the machine: memory, threads and durable files.

#[allow(unsafe_code)]
mod buffer;
pub mod file;
#[allow(unsafe_code)]
mod lease;
#[allow(unsafe_code)]
pub mod memory;
#[allow(unsafe_code)]
pub mod threads;

pub use buffer::Buffer;
pub use lease::Lease;
