// The torch side of src/device/exchange.rs.
#include <ATen/Context.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "generated/src/device/ffi.rs.h"
#include "tensor.hpp"

namespace blockmap::detail {

bool is_lazy(const at::Tensor& tensor) {
    return tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor();
}

size_t prepare_write(const at::Tensor& tensor) {
    if (!tensor.is_inference()) {
        tensor.unsafeGetTensorImpl()->bump_version();
    }
    return reinterpret_cast<size_t>(tensor.mutable_data_ptr());
}

std::unique_ptr<Storage> pin_storage(const at::Tensor& tensor, size_t& address, bool& is_owned) {
    // A mutable pointer, so that copy-on-write memory is copied before anyone can write to it.
    address = reinterpret_cast<size_t>(tensor.mutable_data_ptr());
    auto storage = std::make_unique<Storage>(tensor.storage());
    storage->unsafeGetStorageImpl()->set_resizable(false);
    is_owned = address == 0 || storage->data_ptr().get_context() != nullptr;
    return storage;
}

Owned* adopt_array(rust::Box<Imported> owner, size_t address, size_t bytes,
                   rust::Slice<const int64_t> shape, rust::Slice<const int64_t> strides,
                   int8_t dtype, Device device) {
    const auto where = to_torch(device);
    const auto release = [](void* raw) {
        rust::Box<Imported>::from_raw(static_cast<Imported*>(raw));
    };
    at::DataPtr data(reinterpret_cast<void*>(address), owner.into_raw(), release, where);
    Storage storage(Storage::use_byte_size_t(), bytes, std::move(data),
                    c10::GetAllocator(where.type()),
                    /*resizable=*/false);
    const auto options = at::TensorOptions(where).dtype(at::ScalarType(dtype));
    auto tensor = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(options.computeDispatchKey()), options.dtype());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
        at::IntArrayRef(shape.data(), shape.size()),
        at::IntArrayRef(strides.data(), strides.size()));
    return new Owned(std::move(tensor));
}

size_t current_stream(Device device) {
    const auto where = to_torch(device);
    at::globalContext().lazyInitDevice(where.type());
    const auto stream = c10::impl::VirtualGuardImpl(where.type()).getStream(where);
    return reinterpret_cast<size_t>(stream.native_handle());
}

bool is_pinned(const at::Tensor& tensor) { return tensor.is_pinned(); }

// Torch's own `pin_memory` keeps the strides, and so refuses an expanded tensor.
Owned* pinned_copy(const at::Tensor& tensor) {
    return new Owned(at::empty_like(tensor, tensor.options().pinned_memory(true)).copy_(tensor));
}

} // namespace blockmap::detail
