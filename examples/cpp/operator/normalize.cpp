// An operator of your own that takes and returns a TensorMap. use.py calls it.
#include <ATen/TensorOperators.h>
#include <blockmap.hpp>
#include <torch/library.h>

// Scales the properties of each sample to the length 1. Autograd follows the ATen calls.
blockmap::TensorMap normalize(const blockmap::TensorMap& tensor) {
    std::vector<blockmap::TensorBlock> blocks;
    for (const auto& block : tensor->blocks()) {
        TORCH_CHECK_VALUE(block->gradients_list().empty(), "expected blocks with no gradients");
        const auto values = block->values();
        blocks.push_back(blockmap::make_block(values / values.norm(2, -1, /*keepdim=*/true),
                                              block->samples(), block->components(),
                                              block->properties()));
    }
    return blockmap::make_map(tensor->keys(), blocks);
}

// Torch infers the schema from the signature.
TORCH_LIBRARY(example, library) { library.def("normalize", normalize); }
