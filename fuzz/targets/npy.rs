//! An npy header or a file of labels is refused, or can be written and read again unchanged.
#![no_main]

use blockmap::Kind;
use blockmap::format::labels;
use blockmap::format::npy::{Header, Item};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Header::parse(bytes) {
        Ok((header, start)) if matches!(header.item, Item::Plain(_)) => {
            assert!(start <= bytes.len());
            assert_eq!(Header::parse(&header.to_bytes().unwrap()).unwrap().0, header);
        }
        Ok(_) => {}
        Err(error) => assert_eq!(Kind::of(&error), Kind::Value),
    }
    match labels::decode(bytes) {
        Ok(table) => {
            let (header, data) = labels::encode(&table).unwrap();
            assert_eq!(labels::decode(&[&header, data].concat()).unwrap(), table);
        }
        Err(error) => assert_eq!(Kind::of(&error), Kind::Value),
    }
});
