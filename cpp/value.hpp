// The functions on `IValue` that src/script/ffi.rs declares.
#pragma once

#include <ATen/core/ivalue.h>

#include "rust/cxx.h"
#include "table.hpp"

static_assert(sizeof(c10::IValue) == 16 && alignof(c10::IValue) == 8, "see src/script/value.rs");
template <> struct rust::IsRelocatable<c10::IValue> : std::true_type {};

namespace blockmap::detail {

enum class Class : uint8_t;
enum class Element : uint8_t;
enum class Namespace : uint8_t;
struct Content;
struct Object;

using c10::IValue;

Content content_of(const IValue& value);
void dict_items(const IValue& value, rust::Slice<size_t> addresses);
IValue call_host(const IValue& function, rust::Slice<const IValue> arguments);
rust::String type_name_of(const IValue& value);
inline void clear(IValue& value) { value = IValue(); }

inline IValue copy_value(const IValue& value) { return value; }
inline IValue none_value() { return {}; }
inline IValue bool_value(bool value) { return value; }
inline IValue int_value(int64_t value) { return value; }
inline IValue text_value(rust::Str value) { return std::string(value.data(), value.size()); }
inline IValue tensor_value(const at::Tensor& value) { return value; }
IValue device_value(int8_t kind, int8_t index);
// The caller must at once write an object to `address`.
IValue empty_capsule(Class owner, size_t& address);
IValue list_value(Element element, size_t capacity);
void push_value(IValue& list, IValue item);
IValue tuple_value(rust::Slice<IValue> items);
IValue text_dict_value(rust::Slice<IValue> keys_and_values);

// The Rust object inside `value`, or null if it is not one of ours.
const Object* object_in(const IValue& value);
// An object of a TorchScript class around what a constructor returned.
IValue with_class(Class owner, IValue capsule);
IValue object_of(const c10::ClassTypePtr& type, IValue capsule);
// Set by the registration of the namespace, before any other use. The default is `blockmap`.
c10::ClassTypePtr& class_type(Class owner, Namespace space = {});

} // namespace blockmap::detail
