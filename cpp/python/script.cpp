#include "script.hpp"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/api/object.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/custom_class.h>

#include "blockmap/compat.hpp"

namespace blockmap::python {

std::optional<c10::IValue> from_script_object(PyObject* object) {
    if (!py::isinstance<torch::jit::Object>(object)) {
        return std::nullopt;
    }
    return compat::from_metatensor(py::cast<torch::jit::Object>(py::handle(object))._ivalue());
}

Reference to_script_object(const c10::IValue& value) {
    TORCH_CHECK_TYPE(value.isObject(), "this object was never initialised");
    return checked(py::cast(torch::jit::Object(value.toObject())).release().ptr());
}

Reference register_script_type(PyObject* unit, const std::string& qualified_name) {
    const auto type = torch::getCustomClass(qualified_name);
    TORCH_CHECK(type != nullptr, qualified_name, " is not registered");
    auto& functions = py::cast<torch::jit::CompilationUnit&>(py::handle(unit));
    if (functions.get_type(qualified_name) == nullptr) {
        functions.register_type(type);
    }
    return checked(py::cast(type).release().ptr());
}

void set_python_error() {
    try {
        throw;
    } catch (py::error_already_set& error) {
        error.restore();
    } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
    } catch (const std::exception&) {
        torch::translate_exception_to_python(std::current_exception());
    }
}

} // namespace blockmap::python
