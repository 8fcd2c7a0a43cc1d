// `blockmap._native`: each row of the Rust table as a Python function.
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/SmallVector.h>
#include <torch/csrc/DynamicTypes.h>

#include "convert.hpp"
#include "dlpack.hpp"
#include "host.hpp"
#include "models.hpp"
#include "script.hpp"

namespace blockmap::python {
namespace {

using Arguments = PyObject* const*;

void require(bool condition, const char* message) {
    if (!condition) {
        PyErr_SetString(PyExc_TypeError, message);
        throw Raised{};
    }
}

Reference none() { return Reference(Py_NewRef(Py_None)); }

// Whether a dispatch mode is active on this thread, as it is while torch traces without dynamo.
bool has_mode() {
    constexpr c10::DispatchKeySet MODES({c10::DispatchKey::Python, c10::DispatchKey::PreDispatch});
    return c10::impl::tls_local_dispatch_key_set().included_.has_any(MODES);
}

Reference intercept(const table::Function& function, Arguments arguments, Py_ssize_t count) {
    const char* owner = function.owner ? table::CLASS_NAMES.at(*function.owner) : "";
    const auto items = checked(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; i++) {
        PyTuple_SET_ITEM(items.get(), i, Py_NewRef(arguments[i]));
    }
    return checked(PyObject_CallFunction(graph_hooks.intercept, "ssO", owner, function.name.c_str(),
                                         items.get()));
}

// `row` is the position of the row in the table.
PyObject* call_row(PyObject* row, Arguments arguments, Py_ssize_t count) {
    return entry_point([&] {
        const auto index = PyLong_AsSize_t(row);
        const auto& function = table::functions()[index];
        if (has_mode() && graph_hooks.intercept != nullptr && !function.is_setter) [[unlikely]] {
            auto result = intercept(function, arguments, count);
            if (result.get() != Py_NotImplemented) {
                return result;
            }
        }
        Handle* self = nullptr;
        if (function.is_constructor) {
            require(count > 0 && PyObject_TypeCheck(arguments[0], handle_type), "expected `self`");
            self = reinterpret_cast<Handle*>(arguments[0]);
            require(self->value.isNone(), "this object is already initialised");
        }
        c10::SmallVector<c10::IValue, 8> values;
        for (auto i = self == nullptr ? 0 : 1; i < count; i++) {
            values.push_back(to_value(arguments[i]));
        }

        c10::IValue result;
        auto* const thread = function.is_quick ? nullptr : PyEval_SaveThread();
        const auto error = table::invoke(index, values, result);
        if (thread != nullptr) {
            take_gil([&] { PyEval_RestoreThread(thread); });
        }
        if (error) {
            report(*error);
        }
        if (self == nullptr) {
            return to_python(std::move(result), count > 0 ? arguments[0] : Py_None);
        }
        self->value = std::move(result);
        return none();
    });
}

PyObject* connect(PyObject*, Arguments arguments, Py_ssize_t count) {
    return entry_point([&] {
        require(count == 4, "expected the classes, a function and two exceptions");
        auto* types = arguments[0];
        present_values = Py_NewRef(arguments[1]);
        device_warning = Py_NewRef(arguments[2]);
        not_equal_error = Py_NewRef(arguments[3]);
        require(PyTuple_Check(types) && PyTuple_GET_SIZE(types) == std::ssize(public_types),
                "expected the public classes");
        for (size_t i = 0; i < public_types.size(); i++) {
            auto* type = PyTuple_GET_ITEM(types, i);
            require(PyType_Check(type) &&
                        PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type), handle_type),
                    "expected a subclass of Handle");
            public_types[i] = reinterpret_cast<PyTypeObject*>(Py_NewRef(type));
        }
        return none();
    });
}

PyObject* connect_graph(PyObject*, Arguments arguments, Py_ssize_t count) {
    return entry_point([&] {
        require(count == 4, "expected four functions");
        graph_hooks = {Py_NewRef(arguments[0]), Py_NewRef(arguments[1]), Py_NewRef(arguments[2]),
                       Py_NewRef(arguments[3])};
        return none();
    });
}

c10::IValue& held_by(PyObject* object) {
    require(PyObject_TypeCheck(object, handle_type), "expected a Handle");
    return reinterpret_cast<Handle*>(object)->value;
}

PyObject* is_native(PyObject*, PyObject* object) {
    return entry_point([&] { return checked(PyBool_FromLong(!held_by(object).isNone())); });
}

PyObject* release(PyObject*, PyObject* object) {
    return entry_point([&] {
        const auto released = std::exchange(held_by(object), {});
        return none();
    });
}

PyObject* wrap(PyObject*, PyObject* object) {
    return entry_point([&] {
        auto value = from_script_object(object);
        return value && table::class_index(*value) ? to_python(std::move(*value)) : none();
    });
}

// Wraps any object so that it reaches Rust unconverted.
PyObject* hold_object(PyObject*, PyObject* object) {
    return entry_point([&] {
        auto handle = checked(handle_type->tp_alloc(handle_type, 0));
        new (&reinterpret_cast<Handle*>(handle.get())->value) c10::IValue(hold(object));
        return handle;
    });
}

PyObject* dtype(PyObject*, PyObject* code) {
    return entry_point([&] {
        auto* found = torch::getTHPDtype(to_value(code).toScalarType());
        return Reference(Py_NewRef(reinterpret_cast<PyObject*>(found)));
    });
}

PyObject* script_type(PyObject*, Arguments arguments, Py_ssize_t count) {
    return entry_point([&] {
        require(count == 2, "expected a compilation unit and a name");
        return register_script_type(arguments[0], to_value(arguments[1]).toStringRef());
    });
}

// Unlike `torch.frombuffer`, this takes empty and read-only buffers: the result is only read.
PyObject* bytes_as_tensor(PyObject*, PyObject* object) {
    return entry_point([&] {
        const auto view = checked(PyMemoryView_GetContiguous(object, PyBUF_READ, 'C'));
        const auto release = [owner = hold(view.get())](void*) {};
        const auto* buffer = PyMemoryView_GET_BUFFER(view.get());
        return to_python(at::from_blob(buffer->buf, {buffer->len}, release, at::kByte));
    });
}

// A copy of a buffer that blockmap wrote.
PyObject* tensor_as_bytes(PyObject*, PyObject* object) {
    return entry_point([&] {
        const auto buffer = to_value(object).toTensor();
        require(buffer.is_cpu() && buffer.is_contiguous(), "expected a contiguous buffer");
        const auto* start = static_cast<const char*>(buffer.const_data_ptr());
        return checked(PyBytes_FromStringAndSize(start, static_cast<Py_ssize_t>(buffer.nbytes())));
    });
}

template <class Function> PyCFunction as_method(Function* function) {
    return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef METHODS[] = {
    {"connect", as_method(connect), METH_FASTCALL, nullptr},
    {"connect_graph", as_method(connect_graph), METH_FASTCALL, nullptr},
    {"is_native", is_native, METH_O, nullptr},
    {"release", release, METH_O, nullptr},
    {"from_dlpack", from_dlpack, METH_O, FROM_DLPACK_DOC},
    {"export", as_method(export_capsule), METH_FASTCALL, nullptr},
    {"hold", hold_object, METH_O, nullptr},
    {"wrap", wrap, METH_O, nullptr},
    {"dtype", dtype, METH_O, nullptr},
    {"script_type", as_method(script_type), METH_FASTCALL, nullptr},
    {"tensor_as_bytes", tensor_as_bytes, METH_O, nullptr},
    {"bytes_as_tensor", bytes_as_tensor, METH_O, nullptr},
    {},
};

void destroy_handle(PyObject* self) {
    auto* type = Py_TYPE(self);
    {
        const PendingError pending; // A producer's deleter may run Python code.
        std::destroy_at(&reinterpret_cast<Handle*>(self)->value);
    }
    type->tp_free(self);
    Py_DECREF(type);
}

PyObject* script_object(PyObject* self, void*) {
    return entry_point([&] { return to_script_object(value_of(self)); });
}

// Dynamo evaluates a descriptor that is written in C, and guards on what it gives.
PyObject* call_hook(PyObject* self, void* hook) {
    return PyObject_CallOneArg(*static_cast<PyObject**>(hook), self);
}

// Torch looks for `_c` when a RecursiveScriptClass is passed to scripted code.
PyGetSetDef HANDLE_GETTERS[] = {{"_c", script_object, nullptr, nullptr, nullptr},
                                {"_fields", call_hook, nullptr, nullptr, &graph_hooks.fields},
                                {"_constant", call_hook, nullptr, nullptr, &graph_hooks.constant},
                                {}};

PyType_Slot HANDLE_SLOTS[] = {
    {Py_tp_dealloc, reinterpret_cast<void*>(destroy_handle)},
    {Py_tp_getset, HANDLE_GETTERS},
    {},
};

// `object.__new__` clears the memory, and an IValue whose bytes are zero is None.
PyType_Spec HANDLE = {"blockmap._native.Handle", sizeof(Handle), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, HANDLE_SLOTS};

void add(PyObject* module, const char* name, const Reference& value) {
    if (PyModule_AddObjectRef(module, name, value.get()) != 0) {
        throw Raised{};
    }
}

// One namespace of functions for each class, and `ops` for the operators.
void add_rows(PyObject* module) {
    const auto& functions = table::functions();
    for (size_t index = 0; index < functions.size(); index++) {
        const auto& function = functions[index];
        if (function.is_private) {
            continue;
        }
        const char* owner = function.owner ? table::CLASS_NAMES.at(*function.owner) : "ops";
        if (PyObject_HasAttrString(module, owner) == 0) {
            add(module, owner, checked(PyModule_New(owner)));
        }
        // Without their underscores, special names do not collide with those of the namespace.
        const auto first = function.name.find_first_not_of('_');
        const auto name =
            (function.is_setter ? "set_" : "") +
            function.name.substr(first, function.name.find_last_not_of('_') + 1 - first);
        auto* definition =
            new PyMethodDef{function.name.c_str(), as_method(call_row), METH_FASTCALL, nullptr};
        add(checked(PyObject_GetAttrString(module, owner)).get(), name.c_str(),
            checked(PyCFunction_New(definition, checked(PyLong_FromSize_t(index)).get())));
    }
}

PyModuleDef MODULE = {PyModuleDef_HEAD_INIT,
                      "blockmap._native",
                      nullptr,
                      -1,
                      METHODS,
                      nullptr,
                      nullptr,
                      nullptr,
                      nullptr};

} // namespace
} // namespace blockmap::python

PyMODINIT_FUNC PyInit__native() {
    using namespace blockmap::python;
    return entry_point([] {
        auto module = checked(PyModule_Create(&MODULE));
        auto handle = checked(PyType_FromSpec(&HANDLE));
        add(module.get(), "Handle", handle);
        handle_type = reinterpret_cast<PyTypeObject*>(handle.release());
        add_rows(module.get());
        add_model_functions(module.get());
        return module;
    });
}
