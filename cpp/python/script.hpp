// Crossing into torch's own Python bindings. Only script.cpp pays for compiling their headers.
#pragma once

#include "convert.hpp"

namespace blockmap::python {

// The value inside `object`, if that is a `torch.ScriptObject`.
std::optional<c10::IValue> from_script_object(PyObject* object);

// A `torch.ScriptObject` of the same object.
Reference to_script_object(const c10::IValue& value);

// Makes a class known to the compilation unit of `torch.jit.script`, and returns its JIT type.
Reference register_script_type(PyObject* unit, const std::string& qualified_name);

} // namespace blockmap::python
