// The table of methods and operators as the Python extension sees it. Not a public interface.
#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <string>
#include <vector>

namespace blockmap::table {

inline constexpr std::array CLASS_NAMES = {"Labels", "LabelsEntry", "TensorBlock", "TensorMap",
                                           "Array"};
inline constexpr size_t ARRAY = 4;
// Not a class: an array that is to be turned into the form of its origin.
inline constexpr size_t VALUES = 5;

// An object of the host language, in a capsule. Rust can keep it, return it, and call it.
struct HostObject : torch::CustomClassHolder {
    virtual c10::IValue call(c10::ArrayRef<c10::IValue> arguments) = 0;
};

struct Function {
    // A position in CLASS_NAMES, or nothing for an operator.
    std::optional<size_t> owner;
    std::string name;
    bool is_constructor;
    bool is_setter;
    bool is_quick;
    // Whether it must not be exposed: it passes pointers, or belongs to another namespace.
    bool is_private;
};

struct Error {
    // In the order of `ErrorKind` in src/bridge/ffi.rs.
    enum Kind { Value, Index, Type, Io, Memory, Buffer, Runtime, NotEqual, DeviceWarning } kind;
    int os_error;
    std::string message;
};

const std::vector<Function>& functions();

// Calls `functions()[index]`. A constructor takes no `self`, and returns the new object. After
// a warning there is a result too.
std::optional<Error> invoke(size_t index, c10::ArrayRef<c10::IValue> arguments,
                            c10::IValue& result) noexcept;

// The position in CLASS_NAMES of the class of `value`, if it is one of ours.
std::optional<size_t> class_index(const c10::IValue& value);

// Stands for an argument that TorchScript has no type for, so that the error can name it.
c10::IValue foreign_value(const std::string& type_name);

// Moves the labels, blocks and maps in a module's own attributes: those in the tuple `names`, or
// all if that is None.
void move_attributes(const c10::IValue& module, const c10::IValue& names,
                     std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype);

// The library exports only its public APIs. The extension gets the functions above from the
// operator INTERFACE, which returns the address of this.
struct Interface {
    decltype(&table::functions) functions;
    decltype(&table::invoke) invoke;
    decltype(&table::class_index) class_index;
    decltype(&table::foreign_value) foreign_value;
    decltype(&table::move_attributes) move_attributes;
};
inline constexpr auto INTERFACE = "blockmap::_extension_interface";

} // namespace blockmap::table
