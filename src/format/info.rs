//! A map's `info` as a JSON object of strings.

use std::collections::BTreeMap;

use super::npy::{Header, Item};
use crate::error::{Kind, Result, require};

/// The pairs as JSON, sorted by key.
pub fn encode(info: &[(String, String)]) -> Result<Vec<u8>> {
    let sorted: BTreeMap<_, _> = info.iter().map(|(key, value)| (key, value)).collect();
    Ok(serde_json::to_vec_pretty(&sorted)?)
}

/// The pairs in a JSON document, sorted by key.
pub fn decode(json: &[u8]) -> Result<Vec<(String, String)>> {
    let malformed =
        |error| Kind::Value.error(format_args!("expected an object of strings: {error}"));
    let sorted: BTreeMap<String, String> = serde_json::from_slice(json).map_err(malformed)?;
    Ok(sorted.into_iter().collect())
}

/// The pairs in the array of bytes that `numpy.savez` makes of the JSON document.
pub fn decode_array(bytes: &[u8]) -> Result<Vec<(String, String)>> {
    let (header, start) = Header::parse(bytes)?;
    let is_bytes = matches!(header.item, Item::Plain(item) if item.kind == b'S' || item.size == 1);
    require!(is_bytes, Value, "expected JSON as an array of bytes, got type {}", header.item);
    decode(&bytes[start..])
}
