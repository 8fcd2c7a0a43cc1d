// The Python side of DLPack: capsules, `__dlpack__` and the C exchange table. Rust does the rest.
#pragma once

#include "convert.hpp"

namespace blockmap::python {

extern const char* const FROM_DLPACK_DOC;

PyObject* from_dlpack(PyObject* module, PyObject* object);

// Takes an Array and the options of the export.
PyObject* export_capsule(PyObject* module, PyObject* const* arguments, Py_ssize_t count);

// The array of an argument, if that is a capsule or a producer of numbers with at least one axis.
std::optional<c10::IValue> from_producer(PyObject* object);

} // namespace blockmap::python
