"""A DLPack producer written with ctypes, which counts the calls of its deleter."""

import ctypes as c

import numpy as np


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Legacy(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


def _python_function(name, result, *arguments):
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


new_capsule = _python_function("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
capsule_name = _python_function("PyCapsule_GetName", c.c_char_p, c.py_object)
capsule_pointer = _python_function("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)

NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}
# A struct must outlive a test that fails before its deleter runs.
_EVERY_PRODUCER = []


def struct_in(capsule):
    name = capsule_name(capsule)
    form = {name: form for form, name in NAMES.items()}[name]
    struct = form.from_address(capsule_pointer(capsule, name))
    struct.capsule = capsule
    return struct


class Producer:
    """Exports the float64 array [[0, 1, 2], [3, 4, 5]], at a multiple of 64 bytes, once."""

    def __init__(self, form=Versioned, flags=0, major=1, shape=(2, 3), strides=(3, 1), **fields):
        memory = np.zeros(16)
        self.data = memory[-memory.ctypes.data % 64 // 8 :][:6]
        self.data[:] = range(6)
        self.deletions = 0
        self.struct = form(deleter=Deleter(self._delete))
        if form is Versioned:
            self.struct.major, self.struct.flags = major, flags
        arrays = [None if v is None else (c.c_int64 * len(v))(*v) for v in (shape, strides)]
        self.struct.tensor = Tensor(self.data.ctypes.data, 1, 0, 2, 2, 64, 1, *arrays, 0)
        for name, value in fields.items():
            setattr(self.struct.tensor, name, value)
        _EVERY_PRODUCER.append(self)

    def _delete(self, _):
        self.deletions += 1
        self.data[:] = np.nan

    def __dlpack__(self, **_):
        return new_capsule(c.addressof(self.struct), NAMES[type(self.struct)], None)
