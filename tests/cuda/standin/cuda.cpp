// A stand-in for the CUDA runtime and driver, with two devices whose memory is the host's.
//
// Preloaded as libcuda.so.1, it lets torch's own allocators, streams, events and transfers run
// without a GPU, and blockmap's driver calls with them. Work is done at once, in the calling
// thread, so it shows which calls are made and in what order, but no race.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>

#define __device__
#define __global__
static thread_local struct {
    unsigned x;
} blockIdx, threadIdx;
#include "kernels.cu"

namespace {

enum { OK = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600 };
constexpr int DEVICES = 2, HOST = -1;

// Never destroyed, since torch frees memory while the process exits.
struct State {
    std::recursive_mutex mutex;
    std::string log;
    std::map<u64, std::pair<u64, int>> allocations; // The end and the device, by the start.
    std::map<u64, int> streams, events;             // The device, by the handle.
    std::set<u64> capturing;
    u64 next_handle = 1000;
    bool is_logging = false;
};
State& state() {
    static auto* const only = new State;
    return *only;
}
#define LOCKED const std::lock_guard guard(state().mutex)

std::atomic<bool> is_busy = false;
thread_local int runtime_device = 0, depth = 0, pushed[16];

int context_device() { return depth > 0 ? pushed[depth - 1] : HOST; }

template <class... Numbers> int note(const char* name, Numbers... numbers) {
    LOCKED;
    if (state().is_logging) {
        state().log += name;
        ((state().log += " " + std::to_string(numbers)), ...);
        state().log += "\n";
    }
    return OK;
}

int create(std::map<u64, int>& all, u64* handle, int device) {
    LOCKED;
    all[*handle = state().next_handle += 16] = device;
    return OK;
}

bool is_on(const std::map<u64, int>& all, u64 handle, int device) {
    LOCKED;
    return all.contains(handle) && all.at(handle) == device;
}

// Using a stream of another device, or one that is gone, is a fault that nothing may swallow.
u64 checked(u64 stream) {
    if (context_device() == HOST ||
        (stream > 2 && !is_on(state().streams, stream, context_device()))) {
        std::fprintf(stderr, "stream %llu is not of the context %d\n", stream, context_device());
        std::abort();
    }
    return stream;
}

int allocate(void** pointer, u64 size, int device) {
    LOCKED;
    if (posix_memalign(pointer, 512, size) != 0) {
        return INVALID_VALUE;
    }
    state().allocations[u64(*pointer)] = {u64(*pointer) + size, device};
    return OK;
}

int deallocate(void* pointer) {
    LOCKED;
    state().allocations.erase(u64(pointer));
    std::free(pointer);
    return OK;
}

// As cudaMemoryType: 0 is pageable, 1 pinned and 2 on a device.
int memory_type(const void* pointer, int* device = nullptr) {
    LOCKED;
    auto found = state().allocations.upper_bound(u64(pointer));
    if (found == state().allocations.begin() || u64(pointer) >= (--found)->second.first) {
        return 0;
    }
    if (device != nullptr) {
        *device = std::max(found->second.second, 0);
    }
    return found->second.second == HOST ? 1 : 2;
}

template <class T> int give(T* place, std::type_identity_t<T> value) {
    *place = value;
    return OK;
}

using Kernel = void (*)(const u32*, const void*, u64);

} // namespace

extern "C" {

// ---- For the tests ----

// Starts or stops the log, and returns what it had.
const char* standin_log(bool is_on) {
    static std::string taken;
    LOCKED;
    state().is_logging = is_on;
    return (taken = std::exchange(state().log, {})).c_str();
}
void standin_note(const char* text) { note(text); }
// While the device is busy, no event of the driver completes.
void standin_set_busy(bool value) { is_busy = value; }
void standin_set_capturing(u64 stream, bool value) {
    LOCKED;
    value ? void(state().capturing.insert(stream)) : void(state().capturing.erase(stream));
}
int standin_live_events() {
    LOCKED;
    return int(state().events.size());
}
int standin_context_depth() { return depth; }

// ---- The runtime, for torch ----

int cudaGetDeviceCount(int* count) { return give(count, DEVICES); }
int cudaGetDevice(int* device) { return give(device, runtime_device); }
int cudaSetDevice(int device) { return give(&runtime_device, device); }
int cudaDriverGetVersion(int* version) { return give(version, 13000); }
int cudaGetLastError() { return OK; }
int cudaPeekAtLastError() { return OK; }
int cudaGetDeviceProperties(char* properties, int) {
    std::memset(properties, 0, 1000);
    std::strcpy(properties, "stand-in");
    return OK;
}
int cudaDeviceGetAttribute(int* value, int, int) { return give(value, 0); }
int cudaDeviceCanAccessPeer(int* can, int, int) { return give(can, 0); }
int cudaDeviceGetStreamPriorityRange(int* least, int* most) { return give(least, *most = 0); }
int cudaThreadExchangeStreamCaptureMode(int*) { return OK; }
int cudaMemGetInfo(u64* free, u64* total) { return give(free, *total = 1ULL << 34); }
int cudaMalloc(void** pointer, u64 size) { return allocate(pointer, size, runtime_device); }
int cudaHostAlloc(void** pointer, u64 size, int) { return allocate(pointer, size, HOST); }
int cudaFree(void* pointer) { return deallocate(pointer); }
int cudaFreeHost(void* pointer) { return deallocate(pointer); }
int cudaPointerGetAttributes(int* attributes, const void* pointer) {
    return give(attributes, memory_type(pointer, attributes + 1));
}
int cudaMemcpyAsync(void* to, const void* from, u64 size, int, u64) {
    std::memmove(to, from, size);
    const bool is_upload = memory_type(to) == 2 && memory_type(from) != 2;
    const auto* upload = memory_type(from) == 1 ? "upload" : "pageable_upload";
    return note(is_upload ? upload : memory_type(to) == 2 ? "peer_copy" : "download", size);
}
int cudaMemcpyPeerAsync(void* to, int, const void* from, int, u64 size, u64 stream) {
    return cudaMemcpyAsync(to, from, size, 0, stream);
}
int cudaStreamCreateWithPriority(u64* stream, int, int) {
    return create(state().streams, stream, runtime_device);
}
int cudaStreamDestroy(u64 stream) {
    LOCKED;
    return state().streams.erase(stream) == 1 ? OK : INVALID_HANDLE;
}
int cudaStreamIsCapturing(u64, int* status) { return give(status, 0); }
int cudaStreamGetCaptureInfo(u64, int* status) { return give(status, 0); }
int cudaStreamQuery(u64) { return OK; }
int cudaStreamSynchronize(u64) { return note("synchronize"); }
int cudaDeviceSynchronize() { return note("synchronize"); }
int cudaStreamWaitEvent(u64, u64, int) { return OK; }
int cudaEventCreateWithFlags(u64* event, int) { return give(event, 8); }
int cudaEventRecord(u64, u64) { return OK; }
int cudaEventRecordWithFlags(u64, u64, int) { return OK; }
int cudaEventQuery(u64) { return OK; }
int cudaEventSynchronize(u64) { return note("synchronize"); }
int cudaEventDestroy(u64) { return OK; }

// ---- The driver, for blockmap ----

int cuInit(int) { return OK; }
int cuGetErrorString(int, const char** text) { return give(text, "refused by the stand-in"); }
int cuDeviceGet(int* device, int index) { return index < DEVICES ? give(device, index) : 101; }
int cuDevicePrimaryCtxGetState(int, int* flags, int* active) { return give(flags, *active = 1); }
int cuDevicePrimaryCtxRetain(u64* context, int device) { return give(context, 100 + device); }
int cuCtxGetCurrent(u64* context) { return give(context, 100 + runtime_device); }
int cuCtxPushCurrent_v2(u64 context) { return give(pushed + depth++, int(context - 100)); }
int cuCtxPopCurrent_v2(u64* context) { return give(context, 100 + pushed[--depth]); }
int cuCtxSynchronize() { return note("synchronize"); }
int cuThreadExchangeStreamCaptureMode(int*) { return OK; }
int cuStreamIsCapturing(u64 stream, int* status) {
    LOCKED;
    return give(status, state().capturing.contains(checked(stream)));
}
int cuEventCreate(u64* event, int) {
    return context_device() == HOST ? INVALID_CONTEXT
                                    : create(state().events, event, context_device());
}
int cuEventDestroy_v2(u64 event) {
    LOCKED;
    return state().events.erase(event) == 1 ? OK : INVALID_HANDLE;
}
int cuEventRecord(u64 event, u64 stream) {
    const bool is_valid = is_on(state().events, event, context_device());
    return is_valid ? note("record", context_device(), event, checked(stream)) : INVALID_HANDLE;
}
#ifndef BEFORE_CUDA_12_5
int cuCtxRecordEvent(u64 context, u64 event) {
    const bool is_valid = is_on(state().events, event, int(context - 100));
    return is_valid ? note("record_all", context - 100, event) : INVALID_HANDLE;
}
#endif
int cuStreamWaitEvent(u64 stream, u64 event, int) {
    const bool is_valid = is_on(state().events, event, context_device());
    return is_valid ? note("wait", context_device(), event, checked(stream)) : INVALID_HANDLE;
}
int cuEventQuery(u64) { return is_busy ? NOT_READY : OK; }
int cuEventSynchronize(u64 event) {
    while (is_busy) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return note("wait_on_host", context_device(), event);
}
int cuModuleLoadData(const char** module, const char* text) { return give(module, text); }
int cuModuleGetFunction(Kernel* kernel, const char* module, const char* name) {
    const std::map<std::string, Kernel> kernels = {{"blockmap_copy", Kernel(blockmap_copy)},
                                                   {"blockmap_sum", Kernel(blockmap_sum)},
                                                   {"blockmap_combine", Kernel(blockmap_combine)}};
    const auto entry = ".entry " + std::string(name) + "(";
    return std::strstr(module, entry.c_str()) ? give(kernel, kernels.at(name)) : INVALID_VALUE;
}
// Runs the source of the kernel for each thread, last to first: no result may depend on the order.
int cuLaunchKernel(Kernel kernel, u32 blocks, u32, u32, u32 threads, u32, u32, u32, u64 stream,
                   u64** arguments, void**) {
    const auto* lists = reinterpret_cast<const u32*>(*arguments[0]);
    int device = HOST;
    if (blocks == 0 || memory_type(lists, &device) != 2 || device != context_device()) {
        return INVALID_VALUE;
    }
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
        for (threadIdx.x = threads; threadIdx.x-- > 0;) {
            kernel(lists, reinterpret_cast<const void*>(*arguments[1]), *arguments[2]);
        }
    }
    return note("launch", device, checked(stream));
}

} // extern "C"
