// Python objects in the hands of Rust, which may drop or call them on any thread, without the GIL.
#pragma once

#include "convert.hpp"

#include <unistd.h>

namespace blockmap::python {

// A capsule that keeps `object` alive.
c10::IValue hold(PyObject* object);

// The object in such a capsule.
Reference held_object(const c10::IValue& value);

// If a held object raised when Rust called it, sets that exception again and returns true.
bool restore_callback_error();

// Runs `take`, which takes the GIL. Once Python is exiting, that ends a thread by unwinding it,
// which would free objects with no GIL and abort in a destructor. The thread sleeps instead.
template <class Take> void take_gil(Take take) {
    struct Sleeper {
        ~Sleeper() {
            while (is_unwinding) {
                pause();
            }
        }
        bool is_unwinding = true;
    } sleeper;
    take();
    sleeper.is_unwinding = false;
}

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
