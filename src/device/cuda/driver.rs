//! The calls of the driver that blockmap makes.
//!
//! cudarc's own context type changes the context of the thread for good, and with it torch's
//! current device. So each call here enters the primary context, and leaves it again.

use std::ffi::{CStr, c_void};
use std::sync::{LazyLock, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUevent_flags as Flags};
use cudarc::driver::{DriverError, result};

use crate::device::{Device, ffi};
use crate::error::{Kind, Result, require};

// SAFETY: loading the driver runs only its initialisers.
static IS_INSTALLED: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });

fn failure(error: DriverError) -> anyhow::Error {
    let text = error.error_string().map_or("unknown error".into(), CStr::to_string_lossy);
    Kind::Runtime.error(format_args!("the CUDA driver failed with {:?}: {text}", error.0))
}

fn check_installed() -> Result<()> {
    require!(
        *IS_INSTALLED,
        Runtime,
        "CUDA memory needs the NVIDIA driver, but libcuda.so.1 could not be loaded"
    );
    Ok(())
}

/// Handles that are made once for each key, and last as long as the process.
struct Handles<K>(Mutex<Vec<(K, usize)>>);

impl<K: PartialEq> Handles<K> {
    const fn new() -> Handles<K> {
        Handles(Mutex::new(Vec::new()))
    }

    fn get<T>(
        &self,
        key: K,
        make: impl FnOnce() -> Result<*mut T, DriverError>,
    ) -> Result<*mut T, DriverError> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, handle)) = known.iter().find(|(other, _)| *other == key) {
            return Ok(handle as *mut T);
        }
        make().inspect(|&handle| known.push((key, handle as usize)))
    }
}

/// Runs `work` in the primary context of `device`, which is the one that torch uses.
fn within<T>(
    device: Device,
    work: impl FnOnce(sys::CUcontext) -> Result<T, DriverError>,
) -> Result<T> {
    static CONTEXTS: Handles<Device> = Handles::new();
    check_installed()?;
    let retain = || {
        result::init()?;
        // SAFETY: the device comes from the driver.
        unsafe { result::primary_ctx::retain(result::device::get(device.index.into())?) }
    };
    let context = CONTEXTS.get(device, retain).map_err(failure)?;
    // SAFETY: the context is never released.
    unsafe { sys::cuCtxPushCurrent_v2(context) }.result().map_err(failure)?;
    let outcome = work(context);
    // SAFETY: this pops what was pushed above.
    let left = unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) }.result();
    outcome.and_then(|value| left.and(Ok(value))).map_err(failure)
}

/// A queue of work on a device. It is not owned, so it is used only while its owner vouches for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    device: Device,
    handle: usize,
}

impl Stream {
    /// The legacy default stream. DLPack and the driver both write it as 1, and the per-thread
    /// default stream as 2.
    const LEGACY: usize = 1;

    /// The stream with this handle, where null is the legacy default stream.
    ///
    /// # Safety
    ///
    /// The handle must be 0, 1, 2, or that of a stream which exists whenever the result is used.
    pub unsafe fn from_handle(device: Device, handle: usize) -> Stream {
        Stream { device, handle: handle.max(Stream::LEGACY) }
    }

    /// The stream on which torch runs this thread's work for `device`.
    pub fn current(device: Device) -> Result<Stream> {
        match ffi::current_stream(device) {
            // SAFETY: torch never destroys a stream, and demands as much of external ones.
            Ok(handle) => Ok(unsafe { Stream::from_handle(device, handle) }),
            Err(error) => check_installed().and(Err(error.into())),
        }
    }

    /// The handle, as DLPack writes it.
    pub fn handle(self) -> usize {
        self.handle
    }

    /// The device.
    pub fn device(self) -> Device {
        self.device
    }

    fn raw(self) -> sys::CUstream {
        self.handle as sys::CUstream
    }

    /// Whether work is being recorded into a graph, instead of running.
    pub fn is_capturing(self) -> bool {
        // SAFETY: the stream exists.
        let status = within(self.device, |_| unsafe { result::stream::is_capturing(self.raw()) });
        status.is_ok_and(|is| is != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// The end of the work that has been queued so far.
    pub(super) fn record(self) -> Result<Event> {
        // SAFETY: the event and the stream exist.
        Event::new(self.device, |event, _| unsafe { result::event::record(event, self.raw()) })
    }

    /// Makes later work on this stream wait for `event`. The host does not wait.
    pub(super) fn wait(self, event: &Event) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: the event and the stream exist.
        within(self.device, |_| unsafe {
            result::stream::wait_event(self.raw(), event.raw(), flags)
        })
    }

    /// Makes later work on this stream wait for what has been queued on `other`.
    pub fn follow(self, other: Stream) -> Result<()> {
        if self == other { Ok(()) } else { self.wait(&other.record()?) }
    }

    /// Queues the kernel `name` of `kernels.cu`.
    ///
    /// # Safety
    ///
    /// The kernel must take these arguments, and stay within live memory with them.
    pub(super) unsafe fn launch(
        self,
        name: &'static CStr,
        [blocks, threads]: [u32; 2],
        mut arguments: [u64; 3],
    ) -> Result<()> {
        const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
        static MODULES: Handles<Device> = Handles::new();
        static KERNELS: Handles<(Device, &CStr)> = Handles::new();
        let mut pointers = arguments.each_mut().map(|at| std::ptr::from_mut(at).cast::<c_void>());
        // SAFETY: the text is terminated, the module is never unloaded, and the caller vouches for
        // the arguments, which the driver copies.
        within(self.device, |_| unsafe {
            let kernel = KERNELS.get((self.device, name), || {
                let load = || result::module::load_data(PTX.as_ptr().cast());
                result::module::get_function(MODULES.get(self.device, load)?, name.into())
            })?;
            let (grid, block) = ((blocks, 1, 1), (threads, 1, 1));
            result::launch_kernel(kernel, grid, block, 0, self.raw(), &mut pointers)
        })
    }
}

/// A point in the work of a device.
pub struct Event {
    device: Device,
    handle: usize,
}

impl Event {
    fn new(
        device: Device,
        record: impl FnOnce(sys::CUevent, sys::CUcontext) -> Result<(), DriverError>,
    ) -> Result<Event> {
        // A thread that waits for it sleeps, instead of spinning.
        let flags = Flags::CU_EVENT_DISABLE_TIMING as u32 | Flags::CU_EVENT_BLOCKING_SYNC as u32;
        within(device, |context| {
            let mut raw = std::ptr::null_mut();
            // SAFETY: there is room for a handle.
            unsafe { sys::cuEventCreate(&mut raw, flags) }.result()?;
            let event = Event { device, handle: raw as usize };
            record(raw, context).and(Ok(event))
        })
    }

    /// The end of the work that has been queued so far on all the streams of `device`.
    pub fn after_all(device: Device) -> Result<Event> {
        static HAS_CONTEXT_EVENTS: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: the symbol is only looked up.
            unsafe { sys::culib().get::<*const c_void>(b"cuCtxRecordEvent") }.is_ok()
        });
        Event::new(device, |event, context| match *HAS_CONTEXT_EVENTS {
            // SAFETY: the event is of this context.
            true => unsafe { sys::cuCtxRecordEvent(context, event) }.result(),
            // Before CUDA 12.5 the host has to wait. An event that was never recorded is complete.
            false => result::ctx::synchronize(),
        })
    }

    fn raw(&self) -> sys::CUevent {
        self.handle as sys::CUevent
    }

    /// Runs `work` in the mode in which a graph that another thread captures does not forbid it.
    fn observe(
        &self,
        work: unsafe fn(sys::CUevent) -> Result<(), DriverError>,
    ) -> Result<Result<(), DriverError>> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the event exists, and the second exchange restores the mode.
        within(self.device, |_| unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&mut mode).result()?;
            let outcome = work(self.raw());
            sys::cuThreadExchangeStreamCaptureMode(&mut mode).result().and(Ok(outcome))
        })
    }

    /// Whether the device is known to have come this far.
    pub fn is_complete(&self) -> bool {
        matches!(self.observe(result::event::query), Ok(Ok(())))
    }

    /// Blocks this thread until the device has come this far.
    pub fn synchronize(&self) -> Result<()> {
        self.observe(result::event::synchronize)?.map_err(failure)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver keeps it for the streams that still wait for it.
        // This fails only once the context is lost, and the event with it.
        let _ = within(self.device, |_| unsafe { result::event::destroy(self.raw()) });
    }
}
