// Python objects to and from TorchScript values. This decides by type alone; Rust checks the rest.
#pragma once

#include <Python.h>

#include <ATen/core/ivalue.h>

#include <array>
#include <memory>

#include "table.hpp"

namespace blockmap::python {

// Carries the Python exception that was just set. Unwinding can call a producer's deleter, which
// may run Python code, so the exception is set again only afterwards.
struct Raised {
    Raised() { PyErr_Fetch(&type, &value, &traceback); }
    void restore() const { PyErr_Restore(type, value, traceback); }
    PyObject *type, *value, *traceback;
};

struct Release {
    void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

// Owns the new reference that a call of Python's API returned, or throws if that failed.
inline Reference checked(PyObject* object) {
    if (object == nullptr) {
        throw Raised{};
    }
    return Reference(object);
}

// The base of the public classes. Its value is None until `__init__` has run.
struct Handle {
    PyObject base;
    c10::IValue value;
};

extern PyTypeObject* handle_type;
// The public classes, in the order of `table::CLASS_NAMES`.
extern std::array<PyTypeObject*, table::CLASS_NAMES.size()> public_types;

// From the Python package: `present(array, parent)`, and two classes of exceptions.
extern PyObject* present_values;
extern PyObject* device_warning;
extern PyObject* not_equal_error;

// From `blockmap._graph`, whose docstrings say what each does.
struct GraphHooks {
    PyObject *restore, *fields, *constant, *intercept;
};
extern GraphHooks graph_hooks;

// The value of a handle. An object that a graph left as plain tensors becomes native here.
const c10::IValue& value_of(PyObject* handle);

c10::IValue to_value(PyObject* object, int depth = 0);
// `parent` is what the value was read from, for the wrapper of a foreign origin.
Reference to_python(c10::IValue value, PyObject* parent = Py_None);

// Sets a Python exception for `error` and throws, or only warns.
void report(const table::Error& error);

// Sets the Python exception for the C++ one being handled.
void set_python_error();

// Runs the body of a Python function.
template <class Body> PyObject* entry_point(Body&& body) {
    try {
        return body().release();
    } catch (const Raised& raised) {
        raised.restore();
    } catch (const std::exception&) {
        set_python_error();
    }
    return nullptr;
}

} // namespace blockmap::python
