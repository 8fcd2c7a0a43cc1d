// Calling a model from `torch.export`, which takes and returns plain tensors, with objects.
//
// A `tree` is one of the two strings of `AOTIModelPackageLoader::get_call_spec()`: the first
// describes the inputs, and the second the outputs. See docs/compiling.md.
#pragma once

#include "classes.hpp"

#pragma GCC visibility push(default)

namespace blockmap {

/// The tensors that the model takes for these arguments. Each map, block or set of labels must have
/// the keys, names and gradients of the example that the model was exported with.
std::vector<at::Tensor> flatten_inputs(const std::string& tree,
                                       const std::vector<c10::IValue>& inputs);

/// What the model returns, from its tensors. Lists, tuples and dicts all become tuples.
c10::IValue rebuild_outputs(const std::string& tree, const std::vector<at::Tensor>& outputs);

} // namespace blockmap

#pragma GCC visibility pop
