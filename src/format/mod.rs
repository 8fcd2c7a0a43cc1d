//! The `.mts` format over bytes: npy arrays in a zip archive. `docs/file-format.md` describes it.
//!
//! Files are untrusted. Every declared size is compared with the bytes present before anything
//! is allocated for it, and every member that is read has its checksum verified.

pub mod info;
pub mod labels;
pub mod layout;
pub mod npy;
mod payload;
mod source;
mod unzip;
mod zip;

pub use payload::{Payload, Progress};
pub use source::Source;
pub use unzip::Member;
pub use zip::{Output, Writer};
