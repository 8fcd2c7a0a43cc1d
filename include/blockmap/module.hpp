// Moving a loaded model.
#pragma once

#include "classes.hpp"

namespace torch::jit {
struct Module;
}

#pragma GCC visibility push(default)

namespace blockmap {

/// Moves the parameters and buffers of `module` and of its submodules, and the labels, blocks and
/// maps in their attributes, also inside lists, tuples, dicts and objects.
///
/// `dtype` must be a floating-point type, and applies to floating-point values only.
/// (`torch::jit::Module::to` would convert integer buffers too.)
void move_module(torch::jit::Module& module, std::optional<c10::Device> device,
                 std::optional<c10::ScalarType> dtype = {});

inline void move_module(torch::jit::Module& module, c10::ScalarType dtype) {
    move_module(module, std::nullopt, dtype);
}

} // namespace blockmap

#pragma GCC visibility pop
