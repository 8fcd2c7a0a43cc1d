// Running models that were saved with metatensor-torch. See docs/metatensor.md.
#pragma once

#include "classes.hpp"

#pragma GCC visibility push(default)

namespace blockmap::compat {

/// Registers the classes and operators under TorchScript's `metatensor` namespace too. Later calls
/// do nothing. It throws if libmetatensor_torch is loaded, and that must not be loaded afterwards.
void install();

/// `value` as such a model takes it: the same objects, with the classes of the `metatensor`
/// namespace. Lists, tuples and dicts are converted item by item.
c10::IValue to_metatensor(const c10::IValue& value);

/// The reverse, for what such a model returns.
c10::IValue from_metatensor(const c10::IValue& value);

} // namespace blockmap::compat

#pragma GCC visibility pop
