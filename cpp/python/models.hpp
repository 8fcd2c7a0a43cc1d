// The extension's functions for scripted models: moving their data, and the drop-in mode.
#pragma once

#include "convert.hpp"

namespace blockmap::python {

void add_model_functions(PyObject* module);

} // namespace blockmap::python
