// Labels, blocks and maps. These are the very objects that TorchScript and Python hold:
// `c10::IValue(tensor)` and `value.toCustomClass<TensorMapHolder>()` convert without a copy.
//
// Each method does what docs/api.md says of its namesake. Errors are `c10::ValueError`,
// `c10::TypeError`, `c10::IndexError`, or another `c10::Error`.
#pragma once

#include <ATen/core/class_type.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)

namespace blockmap {

/// The version of the library that is loaded.
const char* version() noexcept;

// Without a reference, `--as-needed` would drop the library from a program that only loads models.
[[gnu::used]] static const auto keep_the_library_linked = &version;

class LabelsEntryHolder;
class LabelsHolder;
class TensorBlockHolder;
class TensorMapHolder;

using LabelsEntry = c10::intrusive_ptr<LabelsEntryHolder>;
using Labels = c10::intrusive_ptr<LabelsHolder>;
using TensorBlock = c10::intrusive_ptr<TensorBlockHolder>;
using TensorMap = c10::intrusive_ptr<TensorMapHolder>;

/// One name or several, as in `"atom"` or `{"system", "atom"}`.
struct Names {
    Names(const char* name) : value(name) {}
    Names(std::string name) : value(std::move(name)) {}
    Names(std::vector<std::string> names) : value(std::move(names)) {}
    Names(std::initializer_list<std::string> names) : value(std::vector(names)) {}

    std::variant<std::string, std::vector<std::string>> value;
};

/// Labels with a copy of `values`, which has a row for each entry and a column for each name.
Labels make_labels(const Names& names, const at::Tensor& values, bool assume_unique = false);
/// The one entry `_ = 0`.
Labels single_labels();
/// Labels with no entries.
Labels empty_labels(const Names& names);
/// One dimension, with the entries from 0 to `end - 1`.
Labels range_labels(const std::string& name, int64_t end);

/// A block that shares `values`, with its autograd history.
TensorBlock make_block(const at::Tensor& values, const Labels& samples,
                       const std::vector<Labels>& components, const Labels& properties);

/// A map that shares `blocks`, which stay usable.
TensorMap make_map(const Labels& keys, const std::vector<TensorBlock>& blocks);

/// One entry of some labels.
class LabelsEntryHolder : public torch::CustomClassHolder {
  public:
    LabelsEntryHolder(const LabelsEntryHolder&) = delete;

    std::vector<std::string> names() const;
    at::Tensor values() const;
    c10::Device device() const;
    /// The number of dimensions.
    int64_t size() const;
    /// The value of a dimension.
    int64_t get(int64_t index) const;
    int64_t get(const std::string& name) const;
    std::string print() const;
    bool operator==(const LabelsEntryHolder& other) const;

  protected:
    LabelsEntryHolder() = default;
};

/// Named, unique rows of 32-bit integers. They never change.
class LabelsHolder : public torch::CustomClassHolder {
  public:
    LabelsHolder(const LabelsHolder&) = delete;

    std::vector<std::string> names() const;
    at::Tensor values() const;
    c10::Device device() const;
    /// The number of entries.
    int64_t size() const;
    LabelsEntry entry(int64_t index) const;
    at::Tensor column(const std::string& dimension) const;
    std::optional<int64_t> position(c10::IntArrayRef entry) const;
    std::optional<int64_t> position(const LabelsEntryHolder& entry) const;
    at::Tensor select(const Labels& selection) const;

    Labels append(const std::string& name, const at::Tensor& values) const;
    Labels insert(int64_t index, const std::string& name, const at::Tensor& values) const;
    Labels permute(c10::IntArrayRef dimensions_indexes) const;
    Labels remove(const std::string& name) const;
    Labels rename(const std::string& old_name, const std::string& new_name) const;
    Labels to(c10::Device device) const;

    /// `union` is a keyword.
    Labels union_with(const Labels& other) const;
    Labels intersection(const Labels& other) const;
    Labels difference(const Labels& other) const;
    std::tuple<Labels, at::Tensor, at::Tensor> union_and_mapping(const Labels& other) const;
    std::tuple<Labels, at::Tensor, at::Tensor> intersection_and_mapping(const Labels& other) const;
    std::tuple<Labels, at::Tensor> difference_and_mapping(const Labels& other) const;

    std::string print(int64_t max_entries = -1, int64_t indent = 0) const;
    /// Compares the content, as in `*left == *right`; `left == right` compares pointers.
    bool operator==(const LabelsHolder& other) const;

  protected:
    LabelsHolder() = default;
};

/// An array, with labels for each axis and with gradients.
class TensorBlockHolder : public torch::CustomClassHolder {
  public:
    TensorBlockHolder(const TensorBlockHolder&) = delete;

    at::Tensor values() const;
    Labels samples() const;
    std::vector<Labels> components() const;
    Labels properties() const;
    std::vector<int64_t> shape() const;
    c10::Device device() const;
    c10::ScalarType dtype() const;
    /// The number of samples.
    int64_t size() const;
    bool is_view() const;

    void add_gradient(const std::string& parameter, const TensorBlock& gradient);
    TensorBlock gradient(const std::string& parameter) const;
    bool has_gradient(const std::string& parameter) const;
    std::vector<std::string> gradients_list() const;
    std::vector<std::tuple<std::string, TensorBlock>> gradients() const;

    TensorBlock copy(bool deep = true) const;
    TensorBlock to(std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype = {},
                   bool non_blocking = false) const;
    TensorBlock to(c10::ScalarType dtype) const { return to(std::nullopt, dtype); }
    std::string print() const;

  protected:
    TensorBlockHolder() = default;
};

/// One block for each key.
class TensorMapHolder : public torch::CustomClassHolder {
  public:
    /// Values for some dimensions of the keys, as in `{{"o3_lambda", 0}}`.
    using Key = std::map<std::string, int64_t>;

    TensorMapHolder(const TensorMapHolder&) = delete;

    Labels keys() const;
    std::vector<std::string> sample_names() const;
    std::vector<std::string> component_names() const;
    std::vector<std::string> property_names() const;
    c10::Device device() const;
    c10::ScalarType dtype() const;
    /// The number of blocks.
    int64_t size() const;

    /// The only block.
    TensorBlock block() const;
    TensorBlock block(int64_t index) const;
    TensorBlock block(const Key& key) const;
    TensorBlock block(const LabelsEntry& key) const;
    std::vector<TensorBlock> blocks(const Key& key = {}) const;
    std::vector<std::tuple<LabelsEntry, TensorBlock>> items() const;

    TensorMap keys_to_samples(const Names& keys_to_move, const c10::Scalar& fill_value = 0,
                              bool sort_samples = true) const;
    TensorMap keys_to_properties(const Names& keys_to_move, const c10::Scalar& fill_value = 0,
                                 bool sort_samples = true) const;
    TensorMap keys_to_properties(const Labels& keys_to_move, const c10::Scalar& fill_value = 0,
                                 bool sort_samples = true) const;
    TensorMap components_to_properties(const Names& dimensions) const;

    void set_info(const std::string& key, const std::string& value);
    std::optional<std::string> get_info(const std::string& key) const;
    c10::Dict<std::string, std::string> info() const;

    TensorMap copy(bool deep = true) const;
    TensorMap to(std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype = {},
                 bool non_blocking = false) const;
    TensorMap to(c10::ScalarType dtype) const { return to(std::nullopt, dtype); }
    std::string print(int64_t max_keys = -1) const;

  protected:
    TensorMapHolder() = default;
};

} // namespace blockmap

#pragma GCC visibility pop
