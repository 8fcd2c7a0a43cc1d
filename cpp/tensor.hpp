// The tensor functions that src/device/ffi.rs declares.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <memory>
#include <vector>

#include "rust/cxx.h"

namespace blockmap::detail {

struct Adjoint;
struct Device;
struct DTypeInfo;
struct Imported;
struct Inward;
struct Lease;
struct Outward;

// A tensor made with `new`, which Rust hands to tch to own.
using Owned = at::Tensor;
using Storage = c10::Storage;
using TensorList = std::vector<at::Tensor>;

// While this lives, ATen calls of this thread reach no transform, tracer, mode or autograd.
struct Isolation {
    Isolation();
    c10::impl::ExcludeDispatchKeyGuard guard;
};

Device from_torch(c10::Device device);
c10::Device to_torch(Device device);

rust::Vec<DTypeInfo> dtype_table();
rust::String device_name(Device device);
Device parse_device(rust::Str name);
Device resolve_device(Device device);

inline Owned* share(const at::Tensor& tensor) { return new Owned(tensor); }
Outward outward(const at::Tensor& tensor);
// With `is_plain`, the tensor counts as unwatched whatever modes are active.
Inward inward(const at::Tensor& tensor, bool is_plain);
// The tensor under the wrappers of torch.func, or null if no data is there.
Owned* unwrapped(const at::Tensor& tensor);
std::unique_ptr<Isolation> isolate();

Owned* empty_on_host(rust::Slice<const int64_t> shape, int8_t dtype);
size_t address_of(const at::Tensor& tensor);
Owned* adopt_lease(rust::Box<Lease> lease, rust::Slice<const int64_t> shape, int8_t dtype);
// A copy-on-write int32 tensor over memory that it will `free`.
Owned* adopt_rows(size_t address, size_t len);
Owned* lazy_clone_as(const at::Tensor& tensor, rust::Slice<const int64_t> shape);
Owned* empty_on(rust::Slice<const int64_t> shape, int8_t dtype, Device device);
Owned* new_empty(const at::Tensor& tensor, rust::Slice<const int64_t> shape);
enum class WithNumber : uint8_t;
Owned* with_number(const at::Tensor& tensor, WithNumber function, double number);
Owned* masked_fill(const at::Tensor& tensor, const at::Tensor& mask, double number);
Owned* convert(const at::Tensor& tensor, int8_t dtype, Device device, bool non_blocking);
Owned* view_as_dtype(const at::Tensor& tensor, int8_t dtype);

// Whether the memory is not what the tensor reads as: conjugated, negated, or absent zeros.
bool is_lazy(const at::Tensor& tensor);
// Tells torch that the elements will be overwritten, and returns the address of the first.
size_t prepare_write(const at::Tensor& tensor);
// Forbids resizing. `is_owned` is whether the storage keeps its memory alive.
std::unique_ptr<Storage> pin_storage(const at::Tensor& tensor, size_t& address, bool& is_owned);
Owned* adopt_array(rust::Box<Imported> owner, size_t address, size_t bytes,
                   rust::Slice<const int64_t> shape, rust::Slice<const int64_t> strides,
                   int8_t dtype, Device device);
// The handle of the stream on which torch runs this thread's work. Initialises the device.
size_t current_stream(Device device);
bool is_pinned(const at::Tensor& tensor);
Owned* pinned_copy(const at::Tensor& tensor);

bool is_grad_enabled();
void set_grad_enabled(bool enabled);
std::unique_ptr<TensorList> new_tensor_list();
void push_tensor(TensorList& list, const at::Tensor& tensor);
void push_undefined(TensorList& list);
void attach(const at::Tensor& output, const TensorList& inputs, rust::Box<Adjoint> adjoint);

} // namespace blockmap::detail

// cxx would call `what()`, which symbolises a backtrace for milliseconds.
namespace rust::behavior {
template <typename Try, typename Fail> static void trycatch(Try&& call, Fail&& fail) noexcept try {
    call();
} catch (const c10::Error& error) {
    fail(error.what_without_backtrace());
} catch (const std::exception& error) {
    fail(error.what());
}
} // namespace rust::behavior
