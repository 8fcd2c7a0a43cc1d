#include "tensor.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/pow.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>
#include <torch/library.h>

#include "generated/src/device/ffi.rs.h"

namespace blockmap::detail {
namespace {

static_assert(static_cast<int>(at::kMeta) == 14 && static_cast<int>(at::kCUDA) == 1,
              "see src/device/dtype.rs");

using c10::DispatchKey;
using c10::DispatchKeySet;

// What a thread includes while it is inside torch.func or torch.jit.trace.
constexpr DispatchKeySet WATCHERS({DispatchKey::FuncTorchDynamicLayerFrontMode,
                                   DispatchKey::FuncTorchDynamicLayerBackMode,
                                   DispatchKey::Functionalize, DispatchKey::Tracer});
constexpr DispatchKeySet WRAPPERS({DispatchKey::FuncTorchGradWrapper, DispatchKey::Functionalize});
constexpr DispatchKeySet PYTHON({DispatchKey::Python, DispatchKey::PythonTLSSnapshot,
                                 DispatchKey::PreDispatch, DispatchKey::PythonDispatcher});

at::IntArrayRef to_torch(rust::Slice<const int64_t> shape) { return {shape.data(), shape.size()}; }

bool is_watched(const at::Tensor& tensor) {
    return at::isTensorSubclassLike(tensor) || tensor._is_zerotensor() || !tensor.has_storage() ||
           c10::impl::tls_local_dispatch_key_set().included_.has_any(WATCHERS) ||
           tensor._fw_grad(0).defined();
}

Access access_to(const at::Tensor& tensor, bool is_plain) {
    if (!is_plain && is_watched(tensor)) {
        return Access::Watched;
    }
    return tensor.is_cpu() && !tensor.is_conj() && !tensor.is_neg() ? Access::Direct
                                                                    : Access::Indirect;
}

c10::Storage host_storage(at::DataPtr data, size_t bytes) {
    return {c10::Storage::use_byte_size_t(), bytes, std::move(data), c10::GetCPUAllocator(),
            /*resizable=*/true};
}

Owned* tensor_over(c10::Storage storage, at::IntArrayRef shape, at::ScalarType dtype) {
    auto tensor = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), DispatchKeySet(DispatchKey::CPU), c10::scalarTypeToTypeMeta(dtype));
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
    return new Owned(std::move(tensor));
}

} // namespace

Device from_torch(c10::Device device) {
    return {static_cast<int8_t>(device.type()), device.index()};
}

c10::Device to_torch(Device device) { return {c10::DeviceType(device.kind), device.index}; }

rust::Vec<DTypeInfo> dtype_table() {
    rust::Vec<DTypeInfo> table;
    for (int code = 0; code < static_cast<int>(at::ScalarType::Undefined); code++) {
        const auto dtype = static_cast<at::ScalarType>(code);
        table.push_back({std::string(c10::getDtypeNames(dtype).first), c10::elementSize(dtype)});
    }
    return table;
}

rust::String device_name(Device device) { return rust::String::lossy(to_torch(device).str()); }

Device parse_device(rust::Str name) { return from_torch(c10::Device(std::string(name))); }

Device resolve_device(Device device) {
    return from_torch(at::empty({0}, at::TensorOptions(to_torch(device))).device());
}

Outward outward(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() ||
        tensor.is_quantized()) {
        return {};
    }
    const auto sizes = tensor.sizes();
    const auto dtype = static_cast<int8_t>(tensor.scalar_type());
    return {sizes.data(), sizes.size(), dtype, from_torch(tensor.device())};
}

Inward inward(const at::Tensor& tensor, bool is_plain) {
    Inward result{};
    result.access = access_to(tensor, is_plain);
    result.requires_grad = tensor.requires_grad();
    if (result.access != Access::Watched) {
        const auto& storage = tensor.storage();
        const size_t offset = tensor.storage_offset() * tensor.itemsize();
        result.strides = tensor.strides().data();
        result.available = storage.nbytes() - std::min(offset, storage.nbytes());
        if (result.access == Access::Direct && result.available > 0) {
            result.data = static_cast<const uint8_t*>(storage.data()) + offset;
        }
    }
    return result;
}

// The header of torch.func's wrapper needs a library that torch does not ship. The kernel of an
// operator, though, is called with its arguments unwrapped.
thread_local at::Tensor captured;

TORCH_LIBRARY_FRAGMENT(blockmap, library) {
    library.def("_capture(Tensor tensor) -> ()",
                torch::dispatch(DispatchKey::CompositeExplicitAutograd,
                                [](const at::Tensor& tensor) { captured = tensor; }));
}

Owned* unwrapped(const at::Tensor& tensor) {
    auto plain = tensor;
    if (tensor.key_set().has_any(WRAPPERS)) {
        const c10::impl::ExcludeDispatchKeyGuard unseen(PYTHON.add(DispatchKey::Tracer));
        c10::Dispatcher::singleton()
            .findSchemaOrThrow("blockmap::_capture", "")
            .typed<void(const at::Tensor&)>()
            .call(tensor);
        plain = std::exchange(captured, {});
    }
    const bool is_opaque = plain.key_set().has_any(PYTHON) || plain._is_zerotensor();
    return is_opaque || plain.is_meta() || !plain.has_storage() ? nullptr : new Owned(plain);
}

Isolation::Isolation() : guard(WATCHERS | PYTHON | c10::autograd_dispatch_keyset) {}

std::unique_ptr<Isolation> isolate() { return std::make_unique<Isolation>(); }

Owned* empty_on_host(rust::Slice<const int64_t> shape, int8_t dtype) {
    return new Owned(at::detail::empty_cpu(to_torch(shape), at::ScalarType(dtype)));
}

size_t address_of(const at::Tensor& tensor) {
    return reinterpret_cast<size_t>(tensor.const_data_ptr());
}

Owned* adopt_lease(rust::Box<Lease> lease, rust::Slice<const int64_t> shape, int8_t dtype) {
    const auto bytes = c10::multiply_integers(shape) * c10::elementSize(at::ScalarType(dtype));
    auto* address = reinterpret_cast<void*>(lease->address());
    const auto release = [](void* raw) { rust::Box<Lease>::from_raw(static_cast<Lease*>(raw)); };
    at::DataPtr data(address, lease.into_raw(), release, at::kCPU);
    return tensor_over(host_storage(std::move(data), bytes), to_torch(shape),
                       at::ScalarType(dtype));
}

Owned* adopt_rows(size_t address, size_t len) {
    auto* start = reinterpret_cast<void*>(address);
    auto storage = host_storage({start, start, std::free, at::kCPU}, len * sizeof(int32_t));
    // Torch corrupts a copy-on-write storage that grows; this makes it refuse instead.
    storage.unsafeGetStorageImpl()->set_resizable(false);
    // The first lazy clone alters the storage, which must happen before threads share it.
    c10::impl::cow::lazy_clone_storage(*storage.unsafeGetStorageImpl());
    return tensor_over(std::move(storage), {static_cast<int64_t>(len)}, at::kInt);
}

Owned* lazy_clone_as(const at::Tensor& tensor, rust::Slice<const int64_t> shape) {
    auto storage = c10::impl::cow::lazy_clone_storage(*tensor.storage().unsafeGetStorageImpl());
    return tensor_over(std::move(storage), to_torch(shape), tensor.scalar_type());
}

Owned* empty_on(rust::Slice<const int64_t> shape, int8_t dtype, Device device) {
    const auto options = at::TensorOptions(to_torch(device)).dtype(at::ScalarType(dtype));
    return new Owned(at::empty(to_torch(shape), options));
}

Owned* new_empty(const at::Tensor& tensor, rust::Slice<const int64_t> shape) {
    return new Owned(tensor.new_empty(to_torch(shape)));
}

Owned* with_number(const at::Tensor& tensor, WithNumber function, double number) {
    switch (function) {
    case WithNumber::Add:
        return new Owned(tensor.add(number));
    case WithNumber::Multiply:
        return new Owned(tensor.mul(number));
    case WithNumber::Divide:
        return new Owned(tensor.div(number));
    case WithNumber::Power:
        return new Owned(tensor.pow(number));
    case WithNumber::PowerOf:
        return new Owned(at::pow(number, tensor));
    default:
        return new Owned(tensor.fill_(number));
    }
}

Owned* masked_fill(const at::Tensor& tensor, const at::Tensor& mask, double number) {
    return new Owned(tensor.masked_fill(mask, number));
}

Owned* convert(const at::Tensor& tensor, int8_t dtype, Device device, bool non_blocking) {
    return new Owned(tensor.to(to_torch(device), at::ScalarType(dtype), non_blocking));
}

Owned* view_as_dtype(const at::Tensor& tensor, int8_t dtype) {
    return new Owned(tensor.view(at::ScalarType(dtype)));
}

} // namespace blockmap::detail
