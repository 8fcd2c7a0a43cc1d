// Reaching the objects inside TorchScript's lists, tuples and dicts.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <algorithm>

#include "value.hpp"

namespace blockmap::detail {

inline bool may_hold_objects(const c10::TypePtr& type) {
    using enum c10::TypeKind;
    const auto kind = type->kind();
    return kind == ClassType || kind == InterfaceType || kind == AnyType ||
           std::ranges::any_of(type->containedTypes(), may_hold_objects);
}

// `value`, with `change(object)` for each object. Containers that may hold one are made anew, with
// `retype(type)` for the type of their items.
IValue map_objects(const IValue& value, const auto& change, const auto& retype) {
    if (value.isObject()) {
        return change(value);
    } else if (value.isList() && may_hold_objects(value.toList().elementType())) {
        c10::impl::GenericList list(retype(value.toList().elementType()));
        list.reserve(value.toListRef().size());
        for (const auto& item : value.toListRef()) {
            list.push_back(map_objects(item, change, retype));
        }
        return list;
    } else if (value.isGenericDict() && may_hold_objects(value.toGenericDict().valueType())) {
        const auto old = value.toGenericDict();
        c10::impl::GenericDict dict(old.keyType(), retype(old.valueType()));
        for (const auto& item : old) {
            dict.insert(item.key(), map_objects(item.value(), change, retype));
        }
        return dict;
    } else if (value.isTuple()) {
        std::vector<IValue> items;
        for (const auto& item : value.toTupleRef().elements()) {
            items.push_back(map_objects(item, change, retype));
        }
        const auto type = value.toTupleRef().type();
        return type->schema() ? c10::ivalue::Tuple::createNamed(std::move(items), retype(type))
                              : c10::ivalue::Tuple::create(std::move(items));
    }
    return value;
}

} // namespace blockmap::detail
