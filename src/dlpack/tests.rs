//! Ownership and validation, with a producer written as C would write one. CI runs these under
//! valgrind too.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use dlpark::ffi::*;

use super::*;
use crate::error::Kind;

#[repr(C)]
struct Producer {
    managed: DLManagedTensorVersioned,
    shape: [i64; 2],
    strides: [i64; 2],
    data: [i32; 6],
    deletions: Arc<AtomicUsize>,
}

unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: `produce` boxed a `Producer` that starts with the struct.
    unsafe { Box::from_raw(managed.cast::<Producer>()) }.deletions.fetch_add(1, SeqCst);
}

/// The array [[0, 1, 2], [3, 4, 5]] after `change`, and how often its deleter has run.
fn produce(change: impl FnOnce(&mut Producer)) -> (Managed, Arc<AtomicUsize>) {
    let deletions = Arc::new(AtomicUsize::new(0));
    let producer = Box::leak(Box::new(Producer {
        // SAFETY: the struct is plain numbers and pointers.
        managed: unsafe { std::mem::zeroed() },
        shape: [2, 3],
        strides: [3, 1],
        data: [0, 1, 2, 3, 4, 5],
        deletions: Arc::clone(&deletions),
    }));
    producer.managed.version = DLPackVersion { major: 1, minor: 9 };
    producer.managed.deleter = Some(delete);
    producer.managed.dl_tensor = DLTensor {
        data: producer.data.as_mut_ptr().cast(),
        device: DLDevice { device_type: DLDeviceType::CPU, device_id: 0 },
        ndim: 2,
        dtype: DLDataType { code: DLDataTypeCode::INT, bits: 32, lanes: 1 },
        shape: producer.shape.as_mut_ptr(),
        strides: producer.strides.as_mut_ptr(),
        byte_offset: 0,
    };
    change(producer);
    // SAFETY: the struct is ours to give.
    (unsafe { Managed::from_raw(NonNull::from(producer).cast(), Form::Versioned) }, deletions)
}

fn elements(array: &Array) -> Vec<i32> {
    let copy = array.copy_on_host(256).unwrap();
    assert!(copy.is_aligned(256));
    let first = std::ptr::with_exposed_provenance(copy.address());
    // SAFETY: the copy is dense and aligned.
    unsafe { std::slice::from_raw_parts(first, copy.span().len() / 4) }.to_vec()
}

#[test]
fn the_deleter_runs_once_after_the_last_user_in_any_order() {
    for seed in 0..50 {
        let (managed, deletions) = produce(|_| ());
        let array = Array::import(managed).unwrap();
        let legacy = Array::import(array.export(Form::Legacy).unwrap()).unwrap();
        let mut users: Vec<Box<dyn Send>> = vec![
            Box::new(legacy.export(Form::Versioned).unwrap()),
            Box::new(array.read_only()),
            Box::new(legacy),
            Box::new(array),
        ];
        fastrand::Rng::with_seed(seed).shuffle(&mut users);
        for user in users {
            assert_eq!(deletions.load(SeqCst), 0);
            std::thread::spawn(|| drop(user)).join().unwrap();
        }
        assert_eq!(deletions.load(SeqCst), 1);
    }
}

#[test]
fn every_layout_is_read_in_order() {
    type Case = (fn(&mut Producer), &'static [i32]);
    let cases: [Case; 6] = [
        (|p| p.managed.dl_tensor.strides = std::ptr::null_mut(), &[0, 1, 2, 3, 4, 5]),
        (|p| p.strides = [1, 2], &[0, 2, 4, 1, 3, 5]),
        (|p| p.strides = [0, 1], &[0, 1, 2, 0, 1, 2]),
        (|p| (p.strides, p.managed.dl_tensor.byte_offset) = ([-3, 1], 12), &[3, 4, 5, 0, 1, 2]),
        (|p| (p.managed.dl_tensor.ndim, p.managed.dl_tensor.byte_offset) = (0, 8), &[2]),
        (|p| (p.shape, p.managed.dl_tensor.data) = ([0, 3], std::ptr::null_mut()), &[]),
    ];
    for (change, expected) in cases {
        assert_eq!(elements(&Array::import(produce(change).0).unwrap()), expected);
    }
}

#[test]
fn malformed_structs_are_refused_and_deleted() {
    let changes: [fn(&mut Producer); 13] = [
        |p| p.managed.version.major = 2,
        |p| p.managed.dl_tensor.ndim = -1,
        |p| p.managed.dl_tensor.ndim = 1 << 20,
        |p| p.managed.dl_tensor.shape = std::ptr::null_mut(),
        |p| p.managed.dl_tensor.data = std::ptr::null_mut(),
        |p| p.managed.dl_tensor.byte_offset = u64::MAX,
        |p| p.managed.dl_tensor.dtype.code = DLDataTypeCode(200),
        |p| p.managed.dl_tensor.dtype.lanes = 4,
        |p| p.managed.dl_tensor.device.device_type = DLDeviceType(99),
        |p| p.shape = [-2, -3],
        |p| p.shape = [i64::MAX, i64::MAX],
        |p| p.strides = [i64::MAX, 1],
        |p| p.strides = [i64::MIN, 1],
    ];
    for change in changes {
        let (managed, deletions) = produce(change);
        assert_eq!(Kind::of(&Array::import(managed).err().unwrap()), Kind::Buffer);
        assert_eq!(deletions.load(SeqCst), 1);
    }
}

#[test]
fn read_only_memory_stays_so() {
    let read_only = |p: &mut Producer| p.managed.flags = dlpark::DlpackFlags::from_bits_retain(1);
    let array = Array::import(produce(read_only).0).unwrap();
    assert!(Array::import(array.export(Form::Versioned).unwrap()).unwrap().is_read_only());
    assert!(array.export(Form::Legacy).is_err());
    assert!(!array.copy_on_host(0).unwrap().is_read_only());
}

#[test]
fn borrowed_memory_is_copied_but_not_exported() {
    let (managed, _) = produce(|_| ());
    // SAFETY: `managed` outlives the array.
    let array = unsafe { Array::borrowed(managed.describe().unwrap()) }.unwrap();
    assert!(array.export(Form::Versioned).is_err() && array.read_only().check_owned().is_err());
    assert_eq!(elements(&array), [0, 1, 2, 3, 4, 5]);
}
