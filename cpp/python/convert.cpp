#include "convert.hpp"

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

#include "dlpack.hpp"
#include "host.hpp"
#include "script.hpp"

namespace blockmap::python {

PyTypeObject* handle_type = nullptr;
std::array<PyTypeObject*, table::CLASS_NAMES.size()> public_types = {};
PyObject* present_values = nullptr;
PyObject* device_warning = nullptr;
PyObject* not_equal_error = nullptr;
GraphHooks graph_hooks = {};

namespace {

// No argument nests deeper, and a list can contain itself.
constexpr int MAX_DEPTH = 4;

c10::IValue foreign(PyObject* object) {
    return table::foreign_value(std::string("an object of type ") + Py_TYPE(object)->tp_name);
}

c10::IValue from_integer(PyObject* object) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow == 0) {
        return number;
    }
    const double huge = PyLong_AsDouble(object);
    if (PyErr_Occurred() != nullptr) {
        PyErr_Clear();
        return overflow * std::numeric_limits<double>::max();
    }
    return huge;
}

c10::IValue from_text(PyObject* object) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(object, &size);
    if (text == nullptr) {
        throw Raised{};
    }
    return std::string(text, size);
}

c10::IValue from_sequence(PyObject* object, int depth) {
    // Converting an item can run Python code, which must not be able to change the sequence.
    const auto tuple = checked(PySequence_Tuple(object));
    std::vector<c10::IValue> items;
    items.reserve(PyTuple_GET_SIZE(tuple.get()));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple.get()); i++) {
        items.push_back(to_value(PyTuple_GET_ITEM(tuple.get(), i), depth + 1));
    }
    return c10::ivalue::Tuple::create(std::move(items));
}

c10::IValue from_dict(PyObject* object, int depth) {
    const auto copy = checked(PyDict_Copy(object));
    c10::impl::GenericDict dict(c10::StringType::get(), c10::AnyType::get());
    PyObject *key = nullptr, *item = nullptr;
    for (Py_ssize_t next = 0; PyDict_Next(copy.get(), &next, &key, &item) != 0;) {
        if (!PyUnicode_Check(key)) {
            return table::foreign_value("a dict with a key that is not a str");
        }
        dict.insert(from_text(key), to_value(item, depth + 1));
    }
    return dict;
}

c10::IValue from_uncommon(PyObject* object, int depth) {
    if (PyComplex_Check(object)) {
        return c10::complex<double>(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
    } else if (PyBytes_Check(object)) {
        return std::string(PyBytes_AS_STRING(object), PyBytes_GET_SIZE(object));
    } else if (THPDtype_Check(object)) {
        return reinterpret_cast<THPDtype*>(object)->scalar_type;
    } else if (THPDevice_Check(object)) {
        return reinterpret_cast<THPDevice*>(object)->device;
    } else if (auto value = from_script_object(object)) {
        return *value;
    } else if (auto array = from_producer(object)) {
        return *array;
    } else if (PyObject_HasAttrString(object, "tolist") != 0) { // NumPy's scalars and text
        return to_value(checked(PyObject_CallMethod(object, "tolist", nullptr)).get(), depth + 1);
    } else if (PyIndex_Check(object)) {
        return from_integer(checked(PyNumber_Index(object)).get());
    } else if (PySequence_Check(object) || PyIter_Check(object)) {
        return from_sequence(object, depth);
    }
    return foreign(object);
}

template <class New, class Set>
Reference sequence(c10::ArrayRef<c10::IValue> items, New make, Set set, PyObject* parent) {
    auto result = checked(make(static_cast<Py_ssize_t>(items.size())));
    for (size_t i = 0; i < items.size(); i++) {
        set(result.get(), static_cast<Py_ssize_t>(i), to_python(items[i], parent).release());
    }
    return result;
}

} // namespace

const c10::IValue& value_of(PyObject* handle) {
    auto& value = reinterpret_cast<Handle*>(handle)->value;
    if (value.isNone() && graph_hooks.restore != nullptr) [[unlikely]] {
        auto restored = to_value(checked(PyObject_CallOneArg(graph_hooks.restore, handle)).get());
        if (value.isNone()) { // Another thread may have been faster.
            value = std::move(restored);
        }
    }
    return value;
}

c10::IValue to_value(PyObject* object, int depth) {
    if (object == Py_None) {
        return {};
    } else if (PyBool_Check(object)) {
        return object == Py_True;
    } else if (PyLong_Check(object)) {
        return from_integer(object);
    } else if (PyUnicode_Check(object)) {
        return from_text(object);
    } else if (depth > MAX_DEPTH) {
        return foreign(object);
    } else if (PyList_Check(object) || PyTuple_Check(object)) {
        return from_sequence(object, depth);
    } else if (PyObject_TypeCheck(object, handle_type)) {
        return value_of(object);
    } else if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass))) {
        return THPVariable_Unpack(object);
    } else if (PyDict_Check(object)) {
        return from_dict(object, depth);
    } else if (PyFloat_Check(object)) {
        return PyFloat_AS_DOUBLE(object);
    }
    return from_uncommon(object, depth);
}

Reference to_python(c10::IValue value, PyObject* parent) {
    if (value.isTensor()) {
        return checked(THPVariable_Wrap(value.toTensor()));
    } else if (const auto index = table::class_index(value)) {
        auto* type = public_types.at(std::min(*index, table::ARRAY));
        auto object = checked(type->tp_alloc(type, 0));
        new (&reinterpret_cast<Handle*>(object.get())->value) c10::IValue(std::move(value));
        if (*index == table::VALUES) {
            return checked(
                PyObject_CallFunctionObjArgs(present_values, object.get(), parent, nullptr));
        }
        return object;
    } else if (value.isCapsule()) {
        return held_object(value);
    } else if (value.isInt()) {
        return checked(PyLong_FromLongLong(value.toInt()));
    } else if (value.isBool()) {
        return checked(PyBool_FromLong(value.toBool()));
    } else if (value.isString()) {
        const auto& text = value.toStringRef();
        return checked(PyUnicode_FromStringAndSize(text.data(), std::ssize(text)));
    } else if (value.isList()) {
        return sequence(value.toListRef(), PyList_New, PyList_SetItem, parent);
    } else if (value.isTuple()) {
        return sequence(value.toTupleRef().elements().asArrayRef(), PyTuple_New, PyTuple_SetItem,
                        parent);
    } else if (value.isDevice()) {
        return checked(THPDevice_New(value.toDevice()));
    } else if (value.isGenericDict()) {
        auto dict = checked(PyDict_New());
        for (const auto& item : value.toGenericDict()) {
            const auto key = to_python(item.key()), entry = to_python(item.value());
            if (PyDict_SetItem(dict.get(), key.get(), entry.get()) != 0) {
                throw Raised{};
            }
        }
        return dict;
    }
    TORCH_INTERNAL_ASSERT(value.isNone(), "no row returns a ", value.tagKind());
    return Reference(Py_NewRef(Py_None));
}

void report(const table::Error& error) {
    // A hook that torch called may have raised, as checkpointing does to stop a recomputation.
    if (restore_callback_error() || PyErr_Occurred() != nullptr) {
        throw Raised{};
    }
    const auto message =
        checked(PyUnicode_FromStringAndSize(error.message.data(), std::ssize(error.message)));
    if (error.kind == table::Error::DeviceWarning) {
        if (PyErr_WarnEx(device_warning, error.message.c_str(), 2) == 0) {
            return;
        }
    } else if (error.kind == table::Error::Io) {
        // OSError picks its subclass from the number.
        const auto arguments = checked(Py_BuildValue("(iO)", error.os_error, message.get()));
        PyErr_SetObject(PyExc_OSError, arguments.get());
    } else {
        const std::array types = {PyExc_ValueError,   PyExc_IndexError,  PyExc_TypeError,
                                  PyExc_OSError,      PyExc_MemoryError, PyExc_BufferError,
                                  PyExc_RuntimeError, not_equal_error};
        PyErr_SetObject(types.at(error.kind), message.get());
    }
    throw Raised{};
}

} // namespace blockmap::python
