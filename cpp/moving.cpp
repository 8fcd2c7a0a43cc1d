// Moving a TorchScript module with the labels, blocks and maps that it holds.
#include "blockmap/module.hpp"

#include <ATen/ops/_has_compatible_shallow_copy_type.h>
#include <torch/csrc/jit/api/module.h>

#include <unordered_map>
#include <unordered_set>

#include "containers.hpp"
#include "generated/src/script/ffi.rs.h"

namespace blockmap::detail {
namespace {

// What is held in two places is moved once, and stays shared.
class Mover {
  public:
    Mover(std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype)
        : device_(device), dtype_(dtype) {}

    void move_data(c10::ivalue::Object& owner, size_t slot) {
        const auto change = [this](const IValue& object) { return moved_object(object); };
        owner.setSlot(slot, map_objects(owner.getSlot(slot), change, std::identity()));
    }

    void move_module(c10::ivalue::Object& module) {
        const auto type = module.type();
        for (size_t slot = 0; slot < module.slots().size(); slot++) {
            const auto value = module.getSlot(slot);
            if (value.isModule()) {
                move_module(value.toObjectRef());
            } else if (value.isTensor() && (type->is_parameter(slot) || type->is_buffer(slot))) {
                module.setSlot(slot, once(value, [&] { return moved_tensor(value.toTensor()); }));
            } else {
                move_data(module, slot);
            }
        }
    }

  private:
    IValue once(const IValue& value, const auto& make) {
        const auto [known, is_new] = moved_.try_emplace(value.internalToPointer(), value, value);
        auto& result = known->second.second;
        return is_new ? result = make() : result;
    }

    std::optional<c10::ScalarType> dtype_for(c10::ScalarType old) const {
        return c10::isFloatingType(old) ? dtype_ : std::nullopt;
    }

    at::Tensor moved_tensor(const at::Tensor& old) const {
        const auto result =
            old.detach().to(device_.value_or(old.device()),
                            dtype_for(old.scalar_type()).value_or(old.scalar_type()));
        if (!at::_has_compatible_shallow_copy_type(old, result)) {
            return result.set_requires_grad(old.requires_grad());
        }
        old.set_data(result); // Whoever holds the parameter, an optimizer for one, sees the change.
        if (old.is_leaf() && old.grad().defined()) {
            old.mutable_grad() = moved_tensor(old.grad());
        }
        return old;
    }

    IValue moved_object(const IValue& value) {
        auto& object = value.toObjectRef();
        const auto* ours = object_in(value);
        if (ours == nullptr) {
            if (!value.isModule() && visited_.insert(&object).second) {
                for (size_t slot = 0; slot < object.slots().size(); slot++) {
                    move_data(object, slot);
                }
            }
            return value;
        }
        const auto& capsule = object.getSlot(0);
        const auto make = [&] { return IValue::make_capsule(moved(class_of(*ours), capsule)); };
        return object_of(object.type(), once(capsule, make));
    }

    c10::intrusive_ptr<torch::CustomClassHolder> moved(Class owner, const IValue& capsule) const {
        const auto holder = capsule.toCapsule();
        if (owner == Class::TensorBlock) {
            const auto& block = static_cast<TensorBlockHolder&>(*holder);
            return block.to(device_, dtype_for(block.dtype()));
        } else if (owner == Class::TensorMap) {
            const auto& map = static_cast<TensorMapHolder&>(*holder);
            return map.to(device_, dtype_for(map.dtype()));
        } else if (!device_) {
            return holder;
        } else if (owner == Class::Labels) {
            return static_cast<LabelsHolder&>(*holder).to(*device_);
        }
        const auto& entry = static_cast<LabelsEntryHolder&>(*holder);
        return make_labels(entry.names(), entry.values().unsqueeze(0))->to(*device_)->entry(0);
    }

    std::optional<c10::Device> device_;
    std::optional<c10::ScalarType> dtype_;
    // The old value is kept, so that nothing else gets its address.
    std::unordered_map<const void*, std::pair<IValue, IValue>> moved_;
    std::unordered_set<const void*> visited_;
};

} // namespace
} // namespace blockmap::detail

void blockmap::table::move_attributes(const c10::IValue& module, const c10::IValue& names,
                                      std::optional<c10::Device> device,
                                      std::optional<c10::ScalarType> dtype) {
    detail::Mover mover(device, dtype);
    auto& object = module.toObjectRef();
    if (names.isNone()) {
        for (size_t slot = 0; slot < object.slots().size(); slot++) {
            mover.move_data(object, slot);
        }
        return;
    }
    for (const auto& name : names.toTupleRef().elements()) {
        // Scripting leaves out an attribute whose type it cannot infer.
        if (const auto slot = object.type()->findAttributeSlot(name.toStringRef())) {
            mover.move_data(object, *slot);
        }
    }
}

void blockmap::move_module(torch::jit::Module& module, std::optional<c10::Device> device,
                           std::optional<c10::ScalarType> dtype) {
    TORCH_CHECK_TYPE(!dtype || c10::isFloatingType(*dtype), "expected a floating-point dtype, got ",
                     *dtype);
    detail::Mover(device, dtype).move_module(*module._ivalue());
}
