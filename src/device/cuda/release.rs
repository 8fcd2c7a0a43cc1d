//! Keeping shared memory until the device has finished with it.
//!
//! DLPack orders nothing at release, and an allocator hands memory out again at once for the stream
//! that it knows. The stream of the other side cannot be asked, as it is often destroyed before
//! the array is. So the last share waits, on a thread of its own, for all the work that the device
//! had when it was dropped. Neither the caller nor any stream waits.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::driver::{Event, Stream};
use crate::device::Device;
use crate::dlpack::Array;

type Waiting = (Event, Array);

struct State {
    worker: Option<(Sender<Waiting>, JoinHandle<()>)>,
    is_finished: bool,
    /// Dropped while a graph was being captured, which an event for the whole device would abort.
    postponed: Vec<Array>,
}

static STATE: Mutex<State> =
    Mutex::new(State { worker: None, is_finished: false, postponed: Vec::new() });
/// The process that has the thread. A forked child has not.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// No array is dropped under this lock: its deleter may take the GIL, or come back here.
fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error means that the context is lost, and then nothing reads the memory any more.
fn wait_and_drop((event, _array): Waiting) {
    let _ = event.synchronize();
}

/// Gives `waiting` to the thread, or returns it if there is none.
fn hand_over(waiting: Waiting) -> Option<Waiting> {
    extern "C" fn at_exit() {
        finish_releases();
    }
    let mut state = state();
    if state.worker.is_none() && !state.is_finished {
        let (sender, receiver) = channel();
        let builder = thread::Builder::new().name("blockmap-cuda".into());
        let thread = builder.spawn(|| receiver.into_iter().for_each(wait_and_drop));
        state.worker = thread.ok().map(|thread| (sender, thread));
        PROCESS.store(std::process::id(), Ordering::Relaxed);
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }
    match &state.worker {
        Some((sender, _)) => sender.send(waiting).err().map(|unsent| unsent.0),
        None => Some(waiting),
    }
}

fn release(array: Array) {
    if let Ok(event) = Event::after_all(Device::of(&array))
        && !event.is_complete()
        && let Some(waiting) = hand_over((event, array))
    {
        wait_and_drop(waiting);
    }
}

/// Waits for the releases that are under way; later ones block their caller. A runtime whose
/// deleters cannot run while it shuts down, such as Python, calls this before it does.
pub fn finish_releases() {
    if ![0, std::process::id()].contains(&PROCESS.load(Ordering::Relaxed)) {
        return;
    }
    let mut state = state();
    state.is_finished = true;
    let worker = state.worker.take();
    drop(state);
    if let Some((sender, thread)) = worker {
        drop(sender);
        let _ = thread.join();
    }
}

/// A share in device memory that outlives this value until the device has caught up.
pub struct Deferred(Option<Array>);

impl Deferred {
    pub fn new(array: Array) -> Deferred {
        Deferred(Some(array))
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        let Some(array) = self.0.take() else { return };
        if Stream::current(Device::of(&array)).is_ok_and(Stream::is_capturing) {
            return state().postponed.push(array);
        }
        let postponed = std::mem::take(&mut state().postponed);
        postponed.into_iter().chain([array]).for_each(release);
    }
}
