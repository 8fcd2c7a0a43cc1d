//! npy headers.
//!
//! The header is a Python literal. The crates that read it run a general parser, which costs more
//! than loading a small block does, and have no place for the dtypes that NumPy lacks.

use std::io::Write;

use smallvec::SmallVec;

use crate::error::{Kind, Result, fail, require};

/// The first bytes of every npy file.
pub const MAGIC: &[u8] = b"\x93NUMPY";
/// The data starts at a multiple of this from the start of an npy file.
pub const ALIGNMENT: usize = 64;
/// The longest header that is read or written.
pub const MAX_HEADER: usize = 1 << 20;
/// The most axes that an array can have, as in NumPy.
pub const MAX_AXES: usize = 64;

/// A type such as `<f8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    /// NumPy's letter: `b`, `i`, `u`, `f`, `c` or `S`.
    pub kind: u8,
    /// The size in bytes.
    pub size: usize,
    /// Whether the most significant byte comes first.
    pub big_endian: bool,
}

impl Scalar {
    /// A little-endian type.
    pub const fn new(kind: u8, size: usize) -> Scalar {
        Scalar { kind, size, big_endian: false }
    }

    fn parse(text: &str) -> Option<Scalar> {
        let (&[order, kind], size) = text.as_bytes().split_first_chunk()?;
        let size = str::from_utf8(size).ok()?.parse().ok()?;
        let known = b"<>|=".contains(&order) && b"biufcS".contains(&kind);
        known.then_some(Scalar { kind, size, big_endian: order == b'>' })
    }
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let order = if self.big_endian { '>' } else { '<' };
        write!(f, "'{order}{}{}'", char::from(self.kind), self.size)
    }
}

/// The type of an array's items.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// One number.
    Plain(Scalar),
    /// Named numbers, one after another.
    Fields(Vec<(&'a str, Scalar)>),
}

impl std::fmt::Display for Item<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Item::Plain(scalar) => scalar.fmt(f),
            Item::Fields(fields) => {
                f.write_str("[")?;
                for (name, scalar) in fields {
                    write!(f, "('{}', {scalar}), ", name.escape_debug())?;
                }
                f.write_str("]")
            }
        }
    }
}

/// What an npy file says about its data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// The type of each item.
    pub item: Item<'a>,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    /// The length of each axis.
    pub shape: SmallVec<[usize; 6]>,
}

/// Where the text of the header starts and ends, from at least 12 bytes of a file.
pub fn header_span(start: &[u8]) -> Result<std::ops::Range<usize>> {
    let (first, len) = match start.strip_prefix(MAGIC) {
        Some(&[1, 0, a, b, ..]) => (10, usize::from(u16::from_le_bytes([a, b]))),
        Some(&[2 | 3, 0, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        Some(&[major, minor, _, _, _, _, ..]) => {
            fail!(Value, "expected npy version 1.0, 2.0 or 3.0, got {major}.{minor}")
        }
        _ => fail!(Value, "expected an npy array, but the data does not start like one"),
    };
    require!(len <= MAX_HEADER, Value, "npy headers are limited to {MAX_HEADER} bytes, got {len}");
    Ok(first..first + len)
}

impl<'a> Header<'a> {
    /// Reads the header from the `start` of a file, and returns it with the offset of the data.
    pub fn parse(start: &'a [u8]) -> Result<(Header<'a>, usize)> {
        let span = header_span(start)?;
        let Some(text) = start.get(span.clone()) else {
            fail!(Value, "the npy header needs {} bytes, got {}", span.end, start.len())
        };
        let header = str::from_utf8(text).ok().and_then(|rest| Parser { rest }.header());
        let header = header.ok_or_else(|| {
            let text = text.trim_ascii_end();
            let shown = String::from_utf8_lossy(&text[..text.len().min(200)]);
            Kind::Value.error(format_args!("unsupported or damaged npy header {shown:?}"))
        })?;
        header.check_axes()?;
        Ok((header, span.end))
    }

    fn check_axes(&self) -> Result<()> {
        let axes = self.shape.len();
        require!(axes <= MAX_AXES, Value, "arrays are limited to {MAX_AXES} axes, got {axes}");
        Ok(())
    }

    /// Fails unless the items take exactly the `present` bytes after the header.
    pub fn check_data_len(&self, present: u64) -> Result<()> {
        let item = match &self.item {
            Item::Plain(scalar) => scalar.size,
            Item::Fields(fields) => fields.iter().fold(0, |sum, f| f.1.size.saturating_add(sum)),
        };
        let needed = self.shape.iter().fold(item, |bytes, &len| bytes.saturating_mul(len));
        require!(
            needed as u64 == present,
            Value,
            "an array of shape {:?} takes {needed} bytes, but {present} are present",
            self.shape
        );
        Ok(())
    }

    /// The bytes that precede the data.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.check_axes()?;
        let mut bytes = Vec::with_capacity(2 * ALIGNMENT);
        bytes.extend_from_slice(MAGIC);
        bytes.extend_from_slice(&[1, 0, 0, 0]);
        let order = if self.fortran_order { "True" } else { "False" };
        write!(bytes, "{{ 'descr': {}, 'fortran_order': {order}, 'shape': (", self.item)?;
        for &len in &self.shape {
            bytes.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
            bytes.extend_from_slice(b", ");
        }
        bytes.extend_from_slice(b") }");

        let padded = |bytes: &[u8]| (bytes.len() + 2).next_multiple_of(ALIGNMENT);
        if let Ok(len) = u16::try_from(padded(&bytes) - 10) {
            bytes[8..10].copy_from_slice(&len.to_le_bytes());
        } else {
            bytes.splice(6..10, [2, 0, 0, 0, 0, 0]);
            let len = u32::try_from(padded(&bytes) - 12).unwrap_or(u32::MAX);
            bytes[8..12].copy_from_slice(&len.to_le_bytes());
            header_span(&bytes)?;
        }
        bytes.resize(padded(&bytes) - 1, b' ');
        bytes.push(b'\n');
        Ok(bytes)
    }
}

/// Reads the few Python literals that a header can hold. `None` means malformed.
struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn token(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_ascii_start().strip_prefix(token)?;
        Some(())
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = self.token("'").map(|()| b'\'').or_else(|| self.token("\"").map(|()| b'"'))?;
        let (string, rest) = self.rest.split_at(self.rest.bytes().position(|byte| byte == quote)?);
        self.rest = &rest[1..];
        Some(string)
    }

    fn length(&mut self) -> Option<usize> {
        let text = self.rest.trim_ascii_start();
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        self.rest = rest;
        digits.parse::<i64>().ok().map(|len| len as usize)
    }

    /// Items between two brackets, separated by commas; a last comma is optional.
    fn sequence(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.token(open)?;
        while self.token(close).is_none() {
            item(self)?;
            if self.token(",").is_none() {
                return self.token(close);
            }
        }
        Some(())
    }

    fn item(&mut self) -> Option<Item<'a>> {
        if !self.rest.trim_ascii_start().starts_with('[') {
            return Scalar::parse(self.string()?).map(Item::Plain);
        }
        let mut fields = Vec::new();
        self.sequence(["[", "]"], |parser| {
            let mut pair = SmallVec::<[&str; 2]>::new();
            parser.sequence(["(", ")"], |parser| parser.string().map(|text| pair.push(text)))?;
            let &[name, scalar] = pair.as_slice() else { return None };
            fields.push((name, Scalar::parse(scalar)?));
            Some(())
        })?;
        Some(Item::Fields(fields))
    }

    fn header(&mut self) -> Option<Header<'a>> {
        let (mut item, mut fortran_order, mut shape) = (None, None, None);
        self.sequence(["{", "}"], |parser| {
            let key = parser.string()?;
            parser.token(":")?;
            match key {
                "descr" => item = Some(parser.item()?),
                "fortran_order" if parser.token("True").is_some() => fortran_order = Some(true),
                "fortran_order" => fortran_order = Some(parser.token("False").map(|()| false)?),
                "shape" => {
                    let shape: &mut SmallVec<_> = shape.insert(SmallVec::new());
                    parser.sequence(["(", ")"], |parser| {
                        parser.length().map(|len| shape.push(len))
                    })?;
                }
                _ => return None,
            }
            Some(())
        })?;
        self.rest.trim_ascii_end().is_empty().then_some(())?;
        Some(Header { item: item?, fortran_order: fortran_order?, shape: shape? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(text: &str) -> Vec<u8> {
        [MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
    }

    #[test]
    fn headers_round_trip_at_every_padding_and_in_both_versions() {
        for len in (1..130).chain(65_400..65_550) {
            let name = "a".repeat(len);
            let item = Item::Fields(vec![(&name, Scalar::new(b'i', 4))]);
            let header = Header { item, fortran_order: false, shape: [7].into_iter().collect() };
            let bytes = header.to_bytes().unwrap();
            assert_eq!(bytes.len() % ALIGNMENT, 0);
            assert_eq!(Header::parse(&bytes).unwrap(), (header, bytes.len()));
        }
    }

    #[test]
    fn the_style_of_numpy_is_read() {
        let bytes = file("{'descr': '>f8', 'fortran_order': True, 'shape': (2, 3), }  \n");
        let header = Header::parse(&bytes).unwrap().0;
        assert_eq!(header.item, Item::Plain(Scalar { kind: b'f', size: 8, big_endian: true }));
        assert!(header.fortran_order && header.check_data_len(48).is_ok());
        assert!(header.check_data_len(47).is_err() && header.check_data_len(49).is_err());
    }

    #[test]
    fn malformed_headers_are_refused() {
        for text in [
            "{'descr': '<f8', 'fortran_order': False}",
            "{'descr': '|O', 'fortran_order': False, 'shape': (1,)}",
            "{'descr': '<f8', 'fortran_order': False, 'shape': (-1,)}",
            "{'descr': '<f8', 'fortran_order': False, 'shape': (99999999999999999999,)}",
            "{'descr': [('a', '<i4', (2,))], 'fortran_order': False, 'shape': (1,)}",
            "{'descr': '<f8', 'fortran_order': False, 'shape': (1,)} x",
            "{'descr': '<f8",
        ] {
            let error = Header::parse(&file(text)).unwrap_err();
            assert_eq!(Kind::of(&error), Kind::Value, "{text}");
        }
    }
}
