//! Parallel loops on torch's thread pool, so that `torch.set_num_threads` applies.
//!
//! Tasks must not call torch: a worker has neither the caller's modes nor a right to the GIL.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use crate::error::Result;

/// Below this many bytes of work, waking a thread costs more than it saves.
const WORTH_A_THREAD: usize = 256 << 10;

/// Below this many bytes, a loop under [`sparingly`] stays on its thread.
const WORTH_A_BUSY_CORE: usize = 4 << 20;

thread_local! {
    static IS_SPARING: Cell<bool> = const { Cell::new(false) };
}

/// Neighbouring tasks go to one thread in batches of up to this many bytes. Two threads that
/// first touch the same huge page would each wait for it to be cleared.
const BATCH: usize = 8 << 20;

#[cfg(feature = "torch")]
mod pool {
    use std::ffi::c_void;

    // Defined in cpp/threads.cpp.
    unsafe extern "C" {
        safe fn blockmap_thread_count() -> usize;
        fn blockmap_on_threads(count: usize, run: extern "C" fn(*const c_void), job: *const c_void);
    }

    pub fn size() -> usize {
        blockmap_thread_count()
    }

    pub fn broadcast<F: Fn() + Sync>(count: usize, job: &F) {
        extern "C" fn run<F: Fn()>(job: *const c_void) {
            // SAFETY: `job` is the reference passed below, which outlives the call.
            unsafe { (*job.cast::<F>())() }
        }
        // SAFETY: `F` is `Sync`, and the call returns only after every thread has finished.
        unsafe { blockmap_on_threads(count, run::<F>, std::ptr::from_ref(job).cast()) }
    }
}

#[cfg(not(feature = "torch"))]
mod pool {
    pub fn size() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    pub fn broadcast<F: Fn() + Sync>(count: usize, job: &F) {
        std::thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(job))));
    }
}

/// How many threads to use for `bytes` of work.
pub fn count(bytes: usize) -> usize {
    match bytes / WORTH_A_THREAD {
        0 | 1 => 1,
        _ if bytes < WORTH_A_BUSY_CORE && IS_SPARING.get() => 1,
        most => most.min(pool::size()),
    }
}

/// Runs `work` with threads for its large loops only. This is for a data loader, whose workers keep
/// the other cores busy: a thread that must wait for one holds up its loop for milliseconds.
pub fn sparingly<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_SPARING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_SPARING.set(before);
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs `work` on every task; `bytes` says how much memory a task moves. Stops at an error.
pub fn run<T: Send>(
    tasks: &mut [T],
    bytes: impl Fn(&T) -> usize + Sync,
    work: impl Fn(&mut T) -> Result<()> + Sync,
) -> Result<()> {
    let total: usize = tasks.iter().map(&bytes).sum();
    let threads = count(total).min(tasks.len());
    if threads <= 1 {
        return tasks.iter_mut().try_for_each(work);
    }

    let queue = Mutex::new((tasks, total));
    let next_batch = || {
        let (tasks, left) = &mut *queue.lock().expect("no task runs under the lock");
        // Batches shrink towards the end, so that the threads finish together.
        let wanted = (*left / (2 * threads)).clamp(WORTH_A_THREAD / 2, BATCH);
        let (mut len, mut size) = (0, 0);
        while len < tasks.len() && size < wanted {
            size += bytes(&tasks[len]);
            len += 1;
        }
        *left -= size;
        tasks.split_off_mut(..len).filter(|batch| !batch.is_empty())
    };

    let failure = Mutex::new(Ok(Ok(())));
    pool::broadcast(threads, &|| {
        let drain = || std::iter::from_fn(next_batch).flatten().try_for_each(&work);
        let outcome = catch_unwind(AssertUnwindSafe(drain));
        if !matches!(outcome, Ok(Ok(()))) {
            *failure.lock().expect("no task runs under the lock") = outcome;
        }
    });
    let outcome = failure.into_inner().expect("no task runs under the lock");
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Fills `output`, which has `width` items for each row, by calling `work(first_row, part)`.
pub fn fill<T: Send>(
    output: &mut [T],
    width: usize,
    work: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    if count(size_of_val(output)) == 1 {
        return work(0, output);
    }
    let rows = (WORTH_A_THREAD / 2).div_ceil(width * size_of::<T>());
    let mut parts: Vec<_> = output.chunks_mut(rows * width).enumerate().collect();
    run(&mut parts, |(_, part)| size_of_val(*part), |(i, part)| work(*i * rows, part))
}

/// Copies `source` into `output`, which has the same length.
pub fn copy<T: Copy + Send + Sync>(source: &[T], output: &mut [T]) {
    assert_eq!(source.len(), output.len());
    let copy = |first: usize, part: &mut [T]| {
        part.copy_from_slice(&source[first..][..part.len()]);
        Ok(())
    };
    fill(output, 1, copy).expect("copying cannot fail");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::require;

    #[test]
    fn every_row_is_filled_once() {
        let mut output = vec![0; 900_003];
        let number = |first: usize, part: &mut [usize]| {
            part.iter_mut().enumerate().for_each(|(i, slot)| *slot += first * 3 + i);
            Ok(())
        };
        fill(&mut output, 3, number).unwrap();
        assert!(output.into_iter().eq(0..900_003));
    }

    #[test]
    fn only_large_loops_get_threads_while_sparing() {
        let counts = || [count(1 << 20), count(8 << 20)];
        let usual = counts();
        assert_eq!(sparingly(counts), [1, usual[1]]);
        assert_eq!(counts(), usual);
    }

    #[test]
    fn errors_and_panics_reach_the_caller() {
        let mut tasks: Vec<usize> = (0..64).collect();
        let refuse = |task: &mut usize| {
            require!(*task != 40, Value, "task {task}");
            Ok(())
        };
        assert_eq!(run(&mut tasks, |_| 1 << 20, refuse).unwrap_err().to_string(), "task 40");
        assert!(catch_unwind(|| run(&mut [0, 1], |_| 1 << 20, |_| panic!("expected"))).is_err());
    }
}
