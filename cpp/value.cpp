#include "value.hpp"

#include <ATen/core/class_type.h>
#include <ATen/core/jit_type.h>

#include <array>

#include "blockmap/classes.hpp"
#include "generated/src/script/ffi.rs.h"

namespace blockmap::detail {
namespace {

// What the one slot of each of our TorchScript objects holds. `Base` is its class in the C++ API.
template <class Base> struct Holder final : Base {
    ~Holder() override { drop_object(reinterpret_cast<size_t>(object)); }
    alignas(8) std::byte object[48];
};

template <class Base> IValue new_holder(size_t& address) {
    auto holder = c10::make_intrusive<Holder<Base>>();
    address = reinterpret_cast<size_t>(holder->object);
    return IValue::make_capsule(std::move(holder));
}

// These types are private to this file, so the address of a `type_info` identifies it.
template <class Base, class... Others> const void* held_by(const torch::CustomClassHolder& holder) {
    if (&typeid(holder) == &typeid(Holder<Base>)) {
        return static_cast<const Holder<Base>&>(holder).object;
    }
    if constexpr (sizeof...(Others) > 0) {
        return held_by<Others...>(holder);
    }
    return nullptr;
}

// Never destroyed: threads may still use these while the process exits.
template <class T> T& immortal(T value) { return *new T(std::move(value)); }

const c10::TypePtr& element_type(Element element) {
    static const auto& types = immortal(std::array<c10::TypePtr, 8>{
        c10::IntType::get(),
        c10::StringType::get(),
        c10::TensorType::get(),
        class_type(Class::Labels),
        class_type(Class::TensorBlock),
        class_type(Class::TensorMap),
        c10::TupleType::create({c10::StringType::get(), class_type(Class::TensorBlock)}),
        c10::TupleType::create({class_type(Class::LabelsEntry), class_type(Class::TensorBlock)}),
    });
    return types.at(static_cast<size_t>(element));
}

// `IValue::toList` and its kin count references, which costs more than what most calls do.
template <class T> const T& payload(const IValue& value) {
    return *static_cast<const T*>(
        static_cast<const c10::intrusive_ptr_target*>(value.internalToPointer()));
}

Content at_address(Tag tag, const void* address, size_t len = 0) {
    return {tag, 0, 0, 0, reinterpret_cast<size_t>(address), len};
}

} // namespace

c10::ClassTypePtr& class_type(Class owner, Namespace space) {
    static auto& types = immortal(std::array<std::array<c10::ClassTypePtr, 4>, 2>{});
    return types[static_cast<size_t>(space)].at(static_cast<size_t>(owner));
}

const Object* object_in(const IValue& value) {
    // Torch does not check the class of an object that comes from Python.
    const auto* slot = &value;
    if (value.isObject() && value.toObjectRef().slots().size() == 1) {
        slot = value.toObjectRef().slots().data();
    }
    if (!slot->isCapsule() || slot->internalToPointer() == nullptr) {
        return nullptr;
    }
    return static_cast<const Object*>(
        held_by<LabelsHolder, TensorBlockHolder, TensorMapHolder, LabelsEntryHolder,
                torch::CustomClassHolder>(payload<torch::CustomClassHolder>(*slot)));
}

Content content_of(const IValue& value) {
    if (value.isInt()) {
        return {Tag::Int, value.toInt(), 0, 0, 0, 0};
    } else if (value.isObject() || value.isCapsule()) {
        const auto* object = object_in(value);
        return at_address(object == nullptr ? Tag::Other : Tag::Object, object);
    } else if (value.isTensor()) {
        return at_address(Tag::Tensor, &value.toTensor());
    } else if (value.isString()) {
        return at_address(Tag::Text, value.toStringRef().data(), value.toStringRef().size());
    } else if (value.isNone()) {
        return at_address(Tag::None, nullptr);
    } else if (value.isBool()) {
        return {Tag::Bool, value.toBool(), 0, 0, 0, 0};
    } else if (value.isList()) {
        const auto& items = payload<c10::detail::ListImpl>(value).list;
        return at_address(Tag::Sequence, items.data(), items.size());
    } else if (value.isTuple()) {
        const auto items = value.toTupleRef().elements().asArrayRef();
        return at_address(Tag::Sequence, items.data(), items.size());
    } else if (value.isGenericDict()) {
        return at_address(Tag::Dict, nullptr, payload<c10::detail::DictImpl>(value).dict.size());
    } else if (value.isDouble()) {
        return {Tag::Real, 0, value.toDouble(), 0, 0, 0};
    } else if (value.isComplexDouble()) {
        const auto number = value.toComplexDouble();
        return {Tag::Complex, 0, number.real(), number.imag(), 0, 0};
    } else if (value.isDevice()) {
        const auto device = value.toDevice();
        return {Tag::Device, device.index(), 0, 0, 0, static_cast<size_t>(device.type())};
    }
    return at_address(Tag::Other, nullptr);
}

void dict_items(const IValue& value, rust::Slice<size_t> addresses) {
    size_t next = 0;
    for (const auto& [key, item] : payload<c10::detail::DictImpl>(value).dict) {
        addresses.at(next++) = reinterpret_cast<size_t>(&key);
        addresses.at(next++) = reinterpret_cast<size_t>(&item);
    }
}

IValue call_host(const IValue& function, rust::Slice<const IValue> arguments) {
    auto& host = dynamic_cast<table::HostObject&>(*function.toCapsule());
    return host.call(c10::ArrayRef(arguments.data(), arguments.size()));
}

rust::String type_name_of(const IValue& value) {
    return rust::String::lossy(value.isObject() ? value.toObjectRef().name() : value.tagKind());
}

IValue device_value(int8_t kind, int8_t index) { return c10::Device(c10::DeviceType(kind), index); }

IValue empty_capsule(Class owner, size_t& address) {
    switch (owner) {
    case Class::Labels:
        return new_holder<LabelsHolder>(address);
    case Class::LabelsEntry:
        return new_holder<LabelsEntryHolder>(address);
    case Class::TensorBlock:
        return new_holder<TensorBlockHolder>(address);
    case Class::TensorMap:
        return new_holder<TensorMapHolder>(address);
    default:
        return new_holder<torch::CustomClassHolder>(address);
    }
}

IValue with_class(Class owner, IValue capsule) {
    return object_of(class_type(owner), std::move(capsule));
}

IValue object_of(const c10::ClassTypePtr& type, IValue capsule) {
    const c10::WeakOrStrongCompilationUnit no_unit(std::shared_ptr<torch::jit::CompilationUnit>{});
    auto object = c10::ivalue::Object::create(c10::WeakOrStrongTypePtr(no_unit, type), 1);
    object->setSlot(0, std::move(capsule));
    return object;
}

IValue list_value(Element element, size_t capacity) {
    c10::impl::GenericList list(element_type(element));
    list.reserve(capacity);
    return list;
}

void push_value(IValue& list, IValue item) {
    const_cast<c10::detail::ListImpl&>(payload<c10::detail::ListImpl>(list))
        .list.push_back(std::move(item));
}

IValue tuple_value(rust::Slice<IValue> items) {
    auto* item = items.data();
    if (items.size() == 2) { // A pair needs no vector.
        return c10::ivalue::Tuple::create(std::move(item[0]), std::move(item[1]));
    }
    return c10::ivalue::Tuple::create(
        std::vector(std::move_iterator(item), std::move_iterator(item + items.size())));
}

IValue text_dict_value(rust::Slice<IValue> keys_and_values) {
    c10::impl::GenericDict dict(c10::StringType::get(), c10::StringType::get());
    for (size_t i = 0; i + 1 < keys_and_values.size(); i += 2) {
        dict.insert(std::move(keys_and_values[i]), std::move(keys_and_values[i + 1]));
    }
    return dict;
}

} // namespace blockmap::detail
