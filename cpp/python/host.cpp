#include "host.hpp"

namespace blockmap::python {
namespace {

thread_local std::array<PyObject*, 3> callback_error = {};

PyGILState_STATE ensure_gil() {
    auto state = PyGILState_UNLOCKED;
    take_gil([&] { state = PyGILState_Ensure(); });
    return state;
}

struct Held final : table::HostObject {
    explicit Held(PyObject* object) : object(Py_NewRef(object)) {}

    ~Held() override {
        // Once the interpreter is shutting down, asking for the GIL would hang or end the thread.
        if (Py_IsInitialized() != 0) {
            const auto state = ensure_gil();
            Py_DECREF(object);
            PyGILState_Release(state);
        }
    }

    c10::IValue call(c10::ArrayRef<c10::IValue> arguments) override {
        const auto state = ensure_gil();
        c10::IValue result;
        auto* const returned = entry_point([&] {
            const auto tuple = to_python(c10::ivalue::Tuple::create(arguments.vec()));
            result = to_value(checked(PyObject_CallObject(object, tuple.get())).get());
            return Reference(Py_NewRef(Py_None));
        });
        Py_XDECREF(returned);
        PyErr_Fetch(&callback_error[0], &callback_error[1], &callback_error[2]);
        PyGILState_Release(state);
        if (returned == nullptr) {
            throw std::runtime_error("the callback raised an exception");
        }
        return result;
    }

    PyObject* object;
};

} // namespace

c10::IValue hold(PyObject* object) {
    return c10::IValue::make_capsule(c10::make_intrusive<Held>(object));
}

Reference held_object(const c10::IValue& value) {
    return Reference(Py_NewRef(dynamic_cast<Held&>(*value.toCapsule()).object));
}

bool restore_callback_error() {
    const auto [type, value, traceback] = std::exchange(callback_error, {});
    if (type != nullptr) {
        PyErr_Restore(type, value, traceback);
    }
    return type != nullptr;
}

} // namespace blockmap::python
