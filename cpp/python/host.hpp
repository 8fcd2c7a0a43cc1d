// Python objects in the hands of Rust, which may drop or call them on any thread, without the GIL.
#pragma once

#include "convert.hpp"

namespace blockmap::python {

// A capsule that keeps `object` alive.
c10::IValue hold(PyObject* object);

// The object in such a capsule.
Reference held_object(const c10::IValue& value);

// If a held object raised when Rust called it, sets that exception again and returns true.
bool restore_callback_error();

// Puts a pending exception aside while it lives.
class PendingError {
  public:
    PendingError() { PyErr_Fetch(&type_, &value_, &traceback_); }
    PendingError(const PendingError&) = delete;
    ~PendingError() { PyErr_Restore(type_, value_, traceback_); }

  private:
    PyObject *type_, *value_, *traceback_;
};

} // namespace blockmap::python
