//! An archive is refused as a bad value, or loads as something that can be shown and used.
#![no_main]

use blockmap::io::{self, Data, Input, Loader};
use blockmap::{Kind, view};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let data = match Loader::any().load(Input::Bytes(bytes)) {
        Ok(data) => data,
        Err(error) => return assert_eq!(Kind::of(&error), Kind::Value, "{error:#}"),
    };
    Loader::any().verifying(&|_, _| Ok(())).load(Input::Bytes(bytes)).unwrap();
    assert!(!view::html(&data).unwrap().contains("<script"));
    assert!(!view::summary_text(&data).unwrap().contains('\x1b'));
    if let Data::Map(map) = &data {
        map.copy().unwrap();
    }
    // A file from elsewhere can have a gradient whose name blockmap would not write.
    match io::save_buffer(&data) {
        Ok(buffer) => {
            let again = Loader::any().load(Input::Buffer(&buffer)).unwrap();
            assert!(io::save_buffer(&again).unwrap().equal(&buffer));
        }
        Err(error) => assert_eq!(Kind::of(&error), Kind::Value, "{error:#}"),
    }
});
