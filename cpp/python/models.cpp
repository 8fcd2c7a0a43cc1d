#include "models.hpp"

#include "blockmap/compat.hpp"
#include "script.hpp"

namespace blockmap::python {
namespace {

PyObject* install_metatensor(PyObject*, PyObject*) {
    return entry_point([] {
        compat::install();
        return to_python({});
    });
}

// The `ScriptObject` of the `metatensor` namespace for one of our objects.
PyObject* as_metatensor(PyObject*, PyObject* object) {
    return entry_point([&] { return to_script_object(compat::to_metatensor(to_value(object))); });
}

// Takes `module._c`, the names or None, the device or None, and the dtype or None.
PyObject* move_attributes(PyObject*, PyObject* tuple) {
    return entry_point([&] {
        const auto arguments = to_value(tuple).toTupleRef().elements().vec();
        table::move_attributes(arguments.at(0), arguments.at(1),
                               arguments.at(2).toOptional<c10::Device>(),
                               arguments.at(3).toOptional<c10::ScalarType>());
        return to_python({});
    });
}

PyMethodDef METHODS[] = {
    {"install_metatensor", install_metatensor, METH_NOARGS, nullptr},
    {"as_metatensor", as_metatensor, METH_O, nullptr},
    {"move_attributes", move_attributes, METH_VARARGS, nullptr},
    {},
};

} // namespace

void add_model_functions(PyObject* module) {
    if (PyModule_AddFunctions(module, METHODS) != 0) {
        throw Raised{};
    }
}

} // namespace blockmap::python
