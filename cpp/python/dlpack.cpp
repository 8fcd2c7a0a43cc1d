#include "dlpack.hpp"

#include <ATen/dlpack.h>
#include <torch/csrc/autograd/python_variable.h>

#include <cstring>

#include "host.hpp"

namespace blockmap::python {

const char* const FROM_DLPACK_DOC =
    "from_dlpack(x, /)\n--\n\n"
    "An `Array` over the memory of a DLPack producer or capsule, without a copy.\n\n"
    "A capsule can be consumed once. The producer's deleter runs when the array and\n"
    "everything made from it are gone.";

namespace {

// By whether the struct is versioned.
constexpr std::array FRESH = {"dltensor", "dltensor_versioned"};
constexpr std::array USED = {"used_dltensor", "used_dltensor_versioned"};

size_t private_row(std::string_view name) {
    const auto& all = table::functions();
    const auto is_it = [&](const auto& row) { return row.is_private && row.name == name; };
    return std::find_if(all.begin(), all.end(), is_it) - all.begin();
}

c10::IValue call(size_t row, std::initializer_list<c10::IValue> arguments) {
    c10::IValue result;
    if (const auto error = table::invoke(row, arguments, result)) {
        report(*error);
    }
    return result;
}

PyObject* interned(const char* text) { return checked(PyUnicode_InternFromString(text)).release(); }

// The names of the keyword arguments of a vector call.
PyObject* keywords(std::initializer_list<const char*> names) {
    if (names.size() == 0) {
        return nullptr;
    }
    auto* tuple = checked(PyTuple_New(std::ssize(names))).release();
    for (Py_ssize_t index = 0; const char* name : names) {
        PyTuple_SET_ITEM(tuple, index++, interned(name));
    }
    return tuple;
}

// From here on Rust owns the struct, even if it refuses it.
c10::IValue import_struct(void* pointer, bool is_versioned) {
    static const auto row = private_row("import");
    return call(row, {reinterpret_cast<int64_t>(pointer), is_versioned});
}

c10::IValue import_capsule(PyObject* capsule) {
    const char* name = PyCapsule_GetName(capsule);
    for (const bool is_versioned : {true, false}) {
        if (name != nullptr && std::strcmp(name, FRESH[is_versioned]) == 0) {
            auto* pointer = PyCapsule_GetPointer(capsule, name);
            PyCapsule_SetName(capsule, USED[is_versioned]);
            return import_struct(pointer, is_versioned);
        } else if (name != nullptr && std::strcmp(name, USED[is_versioned]) == 0) {
            PyErr_SetString(PyExc_ValueError, "this DLPack capsule has been consumed already");
            throw Raised{};
        }
    }
    PyErr_Format(PyExc_ValueError, "expected a DLPack capsule, got %R", capsule);
    throw Raised{};
}

const DLPackExchangeAPI* exchange_table(PyObject* object) {
    static auto* const name = interned("__dlpack_c_exchange_api__");
    auto* capsule = _PyType_Lookup(Py_TYPE(object), name);
    if (capsule == nullptr || PyCapsule_IsValid(capsule, "dlpack_exchange_api") == 0) {
        return nullptr;
    }
    auto* header =
        static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    while (header != nullptr && header->version.major != 1) {
        header = header->prev_api;
    }
    return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

// NumPy is optional, and if it was never imported there is no such object.
bool is_of_numpy(PyObject* object, const char* type_name, PyObject*& type) {
    static auto* const name = interned("numpy");
    if (type == nullptr) {
        if (const Reference numpy{PyImport_GetModule(name)}) {
            type = checked(PyObject_GetAttrString(numpy.get(), type_name)).release();
        }
    }
    return type != nullptr && PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type));
}

bool is_numpy_array(PyObject* object) {
    static PyObject* type = nullptr;
    return is_of_numpy(object, "ndarray", type);
}

bool is_numpy_scalar(PyObject* object) {
    static PyObject* type = nullptr;
    return is_of_numpy(object, "generic", type);
}

// The stream on which the memory of a producer will be used, or None if it is on the host.
c10::IValue stream_for(PyObject* object) {
    static auto* const method = interned("__dlpack_device__");
    static const auto row = private_row("stream_for");
    if (is_numpy_array(object) || PyObject_HasAttr(object, method) == 0) {
        return {};
    }
    const auto device = checked(PyObject_CallMethodNoArgs(object, method));
    long long kind = 0, id = 0;
    if (PyArg_Parse(device.get(), "(LL):__dlpack_device__", &kind, &id) == 0) {
        throw Raised{};
    }
    return call(row, {static_cast<int64_t>(kind), static_cast<int64_t>(id)});
}

c10::IValue produced_on(c10::IValue array, const c10::IValue& stream) {
    static const auto row = private_row("produced_on");
    return stream.isNone() ? array : call(row, {array, stream});
}

Reference ask_for_capsule(PyObject* object, const c10::IValue& stream) {
    static auto* const method = interned("__dlpack__");
    static auto* const version = checked(Py_BuildValue("(ii)", 1, 3)).release();
    // By whether a stream is passed.
    static const std::array newer = {keywords({"max_version"}),
                                     keywords({"stream", "max_version"})};
    static const std::array older = {keywords({}), keywords({"stream"})};
    const bool has_stream = !stream.isNone();
    const auto handle = has_stream ? checked(PyLong_FromLongLong(stream.toInt())) : Reference();
    const std::array arguments = {object, has_stream ? handle.get() : version, version};
    auto* capsule = PyObject_VectorcallMethod(method, arguments.data(), 1, newer[has_stream]);
    if (capsule == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
        PyErr_Clear(); // An older producer has no `max_version`.
        capsule = PyObject_VectorcallMethod(method, arguments.data(), 1, older[has_stream]);
    }
    auto result = checked(capsule);
    if (!PyCapsule_CheckExact(capsule)) {
        PyErr_Format(PyExc_TypeError, "expected __dlpack__ to return a capsule, got %s",
                     Py_TYPE(capsule)->tp_name);
        throw Raised{};
    }
    return result;
}

c10::IValue import_object(PyObject* object) {
    if (PyCapsule_CheckExact(object)) {
        return import_capsule(object);
    } else if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass))) {
        static const auto row = private_row("import_tensor");
        return call(row, {THPVariable_Unpack(object)});
    }
    const auto* exchange = exchange_table(object);
    if (exchange == nullptr || exchange->managed_tensor_from_py_object_no_sync == nullptr) {
        const auto stream = stream_for(object);
        return produced_on(import_capsule(ask_for_capsule(object, stream).get()), stream);
    }
    DLManagedTensorVersioned* managed = nullptr;
    if (exchange->managed_tensor_from_py_object_no_sync(object, &managed) != 0) {
        throw Raised{};
    }
    auto array = import_struct(managed, true);
    // The table orders nothing, but says on which stream the producer works.
    const auto device = managed->dl_tensor.device;
    if (device.device_type != kDLCUDA || exchange->current_work_stream == nullptr) {
        return array;
    }
    void* stream = nullptr;
    if (exchange->current_work_stream(device.device_type, device.device_id, &stream) != 0) {
        throw Raised{};
    }
    return produced_on(std::move(array), reinterpret_cast<int64_t>(stream));
}

Reference attribute(PyObject* object, const char* name) {
    return checked(PyObject_GetAttrString(object, name));
}

std::optional<c10::IValue> from_numpy(PyObject* object) {
    static const auto row = private_row("as_numpy");
    if (PyObject_Size(object) < 0) { // No axis: it is used as a number.
        PyErr_Clear();
        return std::nullopt;
    }
    if (PyObject_HasAttrString(object, "_mask") != 0) {
        PyErr_SetString(PyExc_TypeError, "a masked array would lose its mask: use `filled()`");
        throw Raised{};
    }
    try {
        if (auto array = call(row, {import_object(object), hold(object), false}); !array.isNone()) {
            return array;
        }
    } catch (const Raised& raised) {
        if (PyErr_GivenExceptionMatches(raised.type, PyExc_BufferError) == 0) {
            throw;
        }
        raised.restore();
        PyErr_Clear();
    }
    const auto dtype = attribute(object, "dtype");
    if (PyUnicode_CompareWithASCIIString(attribute(dtype.get(), "kind").get(), "U") == 0) {
        return std::nullopt;
    }
    // Negative or fractional strides, misalignment or swapped bytes.
    const auto native = checked(PyObject_CallMethod(dtype.get(), "newbyteorder", "s", "="));
    const auto copy = checked(PyObject_CallMethod(object, "astype", "Os", native.get(), "C"));
    return call(row, {import_object(copy.get()), hold(copy.get()), true});
}

void destroy_capsule(PyObject* capsule) {
    static const auto row = private_row("release");
    const PendingError pending;
    for (const bool is_versioned : {true, false}) {
        if (PyCapsule_IsValid(capsule, FRESH[is_versioned]) != 0) {
            auto* pointer = PyCapsule_GetPointer(capsule, FRESH[is_versioned]);
            c10::IValue result;
            table::invoke(row, {reinterpret_cast<int64_t>(pointer), is_versioned}, result);
        }
    }
}

} // namespace

PyObject* from_dlpack(PyObject*, PyObject* object) {
    return entry_point([&] {
        const bool is_ours = PyObject_TypeCheck(object, public_types[table::ARRAY]);
        return is_ours ? Reference(Py_NewRef(object)) : to_python(import_object(object));
    });
}

PyObject* export_capsule(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
    return entry_point([&] {
        static const auto row = private_row("export"), release = private_row("release");
        TORCH_CHECK_TYPE(count == 3, "expected an array, options and a flag");
        const auto result =
            call(row, {to_value(arguments[0]), to_value(arguments[1]), to_value(arguments[2])});
        const auto& exported = result.toTupleRef().elements();
        auto* pointer = reinterpret_cast<void*>(exported[1].toInt());
        auto* capsule = PyCapsule_New(pointer, FRESH[exported[0].toBool()], destroy_capsule);
        if (capsule == nullptr) {
            const PendingError pending;
            call(release, {exported[1], exported[0]});
        }
        return checked(capsule);
    });
}

std::optional<c10::IValue> from_producer(PyObject* object) {
    if (is_numpy_array(object)) {
        return from_numpy(object);
    }
    if (is_numpy_scalar(object)) { // It stands for a number or text, even where it has __dlpack__.
        return std::nullopt;
    }
    const bool is_array = PyObject_HasAttrString(object, "__dlpack__") != 0;
    if (is_array || PyCapsule_CheckExact(object) || exchange_table(object) != nullptr) {
        return import_object(object);
    }
    return std::nullopt;
}

} // namespace blockmap::python
