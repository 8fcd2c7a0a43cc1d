//! The state of a pickle is refused, or restores something whose state can be taken again.
//!
//! An input is a buffer, followed by four bytes that choose the other parts of the state.
#![no_main]

use blockmap::device::{DType, Device};
use blockmap::io::{Content, State};
use blockmap::{Kind, Tensor};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((buffer, &[content, backend, flags, index])) = bytes.split_last_chunk() else {
        return;
    };
    let content = [Content::Labels, Content::Block, Content::Map][usize::from(content) % 3];
    let state = State {
        version: 1 + i64::from(flags == u8::MAX),
        buffer: Tensor::from_vec(buffer.to_vec(), &[buffer.len()]).unwrap(),
        device: (flags & 1 != 0).then(|| Tensor::empty(&[0], DType::U8, Device::META).unwrap()),
        backend: ["torch", "numpy", "meta", "other"][usize::from(backend) % 4].into(),
        requires_grad: vec![i64::from(index as i8); usize::from(flags >> 1 & 3)],
    };
    let restored = state.restore(content).and_then(|data| State::of(&data));
    match restored {
        Ok(again) => drop(again.restore(content).unwrap()),
        Err(error) => assert!(matches!(Kind::of(&error), Kind::Value | Kind::Index), "{error:#}"),
    }
});
