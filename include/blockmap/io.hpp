// Saving and loading `.mts` files. A file that cannot be read or written is a `c10::ValueError`.
#pragma once

#include <filesystem>

#include "classes.hpp"

#pragma GCC visibility push(default)

namespace blockmap {

/// What a file holds.
using Data = std::variant<Labels, TensorBlock, TensorMap>;

/// Saves atomically: on failure, a file that was there is unchanged.
void save(const std::filesystem::path& file, const Data& data);
/// The bytes that `save` would write, as a uint8 tensor.
at::Tensor save_buffer(const Data& data);

/// These load onto the CPU, and verify checksums.
TensorMap load(const std::filesystem::path& file);
TensorBlock load_block(const std::filesystem::path& file);
Labels load_labels(const std::filesystem::path& file);

/// These load from the bytes of a file. The result does not refer to `buffer`.
TensorMap load_buffer(const at::Tensor& buffer);
TensorBlock load_block_buffer(const at::Tensor& buffer);
Labels load_labels_buffer(const at::Tensor& buffer);

} // namespace blockmap

#pragma GCC visibility pop
