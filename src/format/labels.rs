//! Labels as a structured npy array with one integer field for each dimension.

use super::npy::{Header, Item, Scalar};
use crate::error::{Result, fail, require};
use crate::host::{Buffer, threads};
use crate::labels::{Names, Table};

const INT32: Scalar = Scalar::new(b'i', 4);

/// The npy header of `table`, and the data that follows it.
pub fn encode(table: &Table) -> Result<(Vec<u8>, &[u8])> {
    // Repeated entries would make a file that cannot be loaded.
    table.check_distinct()?;
    let item = Item::Fields(table.names().iter().map(|name| (name, INT32)).collect());
    let header = Header { item, fortran_order: false, shape: [table.len()].into_iter().collect() };
    Ok((header.to_bytes()?, bytemuck::cast_slice(table.rows().data())))
}

fn integer(scalar: Scalar, bytes: &[u8]) -> Result<i32> {
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    if scalar.big_endian {
        wide[..bytes.len()].reverse();
    }
    let unused = if scalar.kind == b'i' { 128 - 8 * bytes.len() } else { 0 };
    let value = i128::from_le_bytes(wide) << unused >> unused;
    let Ok(value) = value.try_into() else {
        fail!(Value, "label values must fit in 32 bits, got {value}")
    };
    Ok(value)
}

/// The labels in a whole npy file.
pub fn decode(bytes: &[u8]) -> Result<Table> {
    let (header, start) = Header::parse(bytes)?;
    let is_integer =
        |scalar: Scalar| b"iu".contains(&scalar.kind) && (1..=8).contains(&scalar.size);
    let (fields, len) = match (&header.item, header.shape.as_slice()) {
        (Item::Fields(fields), &[len]) if fields.iter().all(|f| is_integer(f.1)) => (fields, len),
        (item, shape) => fail!(
            Value,
            "expected labels as a 1-D array with one integer field for each dimension, \
             got type {item} and shape {shape:?}"
        ),
    };
    let mut rest = &bytes[start..];
    header.check_data_len(rest.len() as u64)?;
    let names = Names::new(fields.iter().map(|field| field.0))?;
    require!(
        !fields.is_empty() || len <= 1,
        Value,
        "{len} entries with no dimension are not unique"
    );

    let mut data = Buffer::unspecified(len * fields.len())?;
    if fields.iter().all(|field| field.1 == INT32) {
        threads::copy(rest, bytemuck::cast_slice_mut(&mut data));
    } else {
        for (value, &(_, scalar)) in data.iter_mut().zip(fields.iter().cycle()) {
            *value = integer(scalar, rest.split_off(..scalar.size).expect("the length is right"))?;
        }
    }
    Table::new(names, data, len)
}
