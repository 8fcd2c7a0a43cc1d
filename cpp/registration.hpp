// Calling the rows of the Rust table, and registering them with torch.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "generated/src/bridge/ffi.rs.h"

namespace torch {
class Library;
}

namespace blockmap::detail {

// Calls a row as scripted code does. Throws torch's exceptions.
IValue call_row(size_t index, c10::ArrayRef<IValue> arguments);

// Replaces the arguments on a stack by the result.
using Body = std::function<void(torch::jit::Stack&)>;

// Lets a namespace change each function before it is registered.
using Adapter = void(Role role, c10::FunctionSchema& schema, Body& body);

// Registers the operators of `space`, and the methods of its classes.
void register_rows(torch::Library& library, Namespace space, Adapter* adapt = nullptr);

} // namespace blockmap::detail
