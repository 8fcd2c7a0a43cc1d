// Torch's thread pool, for src/host/threads.rs.
#include <ATen/Parallel.h>
#include <pthread.h>

#include <atomic>

#if AT_PARALLEL_OPENMP && !defined(_OPENMP)
#error "at::parallel_for is inlined, and runs on one thread unless compiled with -fopenmp"
#endif

namespace {

// The threads of an OpenMP pool do not survive a fork, and the child would wait for them forever.
std::atomic<bool> forked = false;
[[maybe_unused]] const int watch_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

} // namespace

extern "C" size_t blockmap_thread_count() noexcept {
    return forked || at::in_parallel_region() ? 1 : at::get_num_threads();
}

extern "C" void blockmap_on_threads(size_t count, void (*run)(const void*),
                                    const void* job) noexcept {
    at::parallel_for(0, static_cast<int64_t>(count), 1, [=](int64_t, int64_t) { run(job); });
}
