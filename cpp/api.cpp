// The C++ API: each function forwards to its row of the Rust table.
#include "blockmap.hpp"
#include "forward.hpp"

namespace blockmap {

using detail::Class;
using detail::forward;
using detail::method;
using Strings = std::vector<std::string>;

static const std::optional<int64_t> NONE;

const char* version() noexcept { return BLOCKMAP_VERSION; }

Labels make_labels(const Names& names, const at::Tensor& values, bool assume_unique) {
    return forward<Labels, "__init__", Class::Labels>(names, values, assume_unique);
}
Labels single_labels() { return forward<Labels, "labels_single">(); }
Labels empty_labels(const Names& names) { return forward<Labels, "labels_empty">(names); }
Labels range_labels(const std::string& name, int64_t end) {
    return forward<Labels, "labels_range">(name, end);
}
TensorBlock make_block(const at::Tensor& values, const Labels& samples,
                       const std::vector<Labels>& components, const Labels& properties) {
    return forward<TensorBlock, "__init__", Class::TensorBlock>(values, samples, components,
                                                                properties);
}
TensorMap make_map(const Labels& keys, const std::vector<TensorBlock>& blocks) {
    return forward<TensorMap, "__init__", Class::TensorMap>(keys, blocks);
}

Strings LabelsEntryHolder::names() const { return method<Strings, "names">(this); }
at::Tensor LabelsEntryHolder::values() const { return method<at::Tensor, "values">(this); }
c10::Device LabelsEntryHolder::device() const { return method<c10::Device, "device">(this); }
int64_t LabelsEntryHolder::size() const { return method<int64_t, "__len__">(this); }
int64_t LabelsEntryHolder::get(int64_t index) const {
    return method<int64_t, "__getitem__">(this, index);
}
int64_t LabelsEntryHolder::get(const std::string& name) const {
    return method<int64_t, "__getitem__">(this, name);
}
std::string LabelsEntryHolder::print() const { return method<std::string, "print">(this); }
bool LabelsEntryHolder::operator==(const LabelsEntryHolder& other) const {
    return method<bool, "__eq__">(this, &other);
}

Strings LabelsHolder::names() const { return method<Strings, "names">(this); }
at::Tensor LabelsHolder::values() const { return method<at::Tensor, "values">(this); }
c10::Device LabelsHolder::device() const { return method<c10::Device, "device">(this); }
int64_t LabelsHolder::size() const { return method<int64_t, "__len__">(this); }
LabelsEntry LabelsHolder::entry(int64_t index) const {
    return method<LabelsEntry, "entry">(this, index);
}
at::Tensor LabelsHolder::column(const std::string& dimension) const {
    return method<at::Tensor, "column">(this, dimension);
}
std::optional<int64_t> LabelsHolder::position(c10::IntArrayRef entry) const {
    return method<std::optional<int64_t>, "position">(this, entry);
}
std::optional<int64_t> LabelsHolder::position(const LabelsEntryHolder& entry) const {
    return method<std::optional<int64_t>, "position">(this, &entry);
}
at::Tensor LabelsHolder::select(const Labels& selection) const {
    return method<at::Tensor, "select">(this, selection);
}
Labels LabelsHolder::append(const std::string& name, const at::Tensor& values) const {
    return method<Labels, "append">(this, name, values);
}
Labels LabelsHolder::insert(int64_t index, const std::string& name,
                            const at::Tensor& values) const {
    return method<Labels, "insert">(this, index, name, values);
}
Labels LabelsHolder::permute(c10::IntArrayRef dimensions_indexes) const {
    return method<Labels, "permute">(this, dimensions_indexes);
}
Labels LabelsHolder::remove(const std::string& name) const {
    return method<Labels, "remove">(this, name);
}
Labels LabelsHolder::rename(const std::string& old_name, const std::string& new_name) const {
    return method<Labels, "rename">(this, old_name, new_name);
}
Labels LabelsHolder::to(c10::Device device) const { return method<Labels, "to">(this, device); }
Labels LabelsHolder::union_with(const Labels& other) const {
    return method<Labels, "union">(this, other);
}
Labels LabelsHolder::intersection(const Labels& other) const {
    return method<Labels, "intersection">(this, other);
}
Labels LabelsHolder::difference(const Labels& other) const {
    return method<Labels, "difference">(this, other);
}
std::tuple<Labels, at::Tensor, at::Tensor>
LabelsHolder::union_and_mapping(const Labels& other) const {
    return method<std::tuple<Labels, at::Tensor, at::Tensor>, "union_and_mapping">(this, other);
}
std::tuple<Labels, at::Tensor, at::Tensor>
LabelsHolder::intersection_and_mapping(const Labels& other) const {
    return method<std::tuple<Labels, at::Tensor, at::Tensor>, "intersection_and_mapping">(this,
                                                                                          other);
}
std::tuple<Labels, at::Tensor> LabelsHolder::difference_and_mapping(const Labels& other) const {
    return method<std::tuple<Labels, at::Tensor>, "difference_and_mapping">(this, other);
}
std::string LabelsHolder::print(int64_t max_entries, int64_t indent) const {
    return method<std::string, "print">(this, max_entries, indent);
}
bool LabelsHolder::operator==(const LabelsHolder& other) const {
    return method<bool, "__eq__">(this, &other);
}

at::Tensor TensorBlockHolder::values() const { return method<at::Tensor, "values">(this); }
Labels TensorBlockHolder::samples() const { return method<Labels, "samples">(this); }
std::vector<Labels> TensorBlockHolder::components() const {
    return method<std::vector<Labels>, "components">(this);
}
Labels TensorBlockHolder::properties() const { return method<Labels, "properties">(this); }
std::vector<int64_t> TensorBlockHolder::shape() const {
    return method<std::vector<int64_t>, "shape">(this);
}
c10::Device TensorBlockHolder::device() const { return method<c10::Device, "device">(this); }
c10::ScalarType TensorBlockHolder::dtype() const { return method<c10::ScalarType, "dtype">(this); }
int64_t TensorBlockHolder::size() const { return method<int64_t, "__len__">(this); }
bool TensorBlockHolder::is_view() const { return method<bool, "is_view">(this); }
void TensorBlockHolder::add_gradient(const std::string& parameter, const TensorBlock& gradient) {
    method<void, "add_gradient">(this, parameter, gradient);
}
TensorBlock TensorBlockHolder::gradient(const std::string& parameter) const {
    return method<TensorBlock, "gradient">(this, parameter);
}
bool TensorBlockHolder::has_gradient(const std::string& parameter) const {
    return method<bool, "has_gradient">(this, parameter);
}
Strings TensorBlockHolder::gradients_list() const {
    return method<Strings, "gradients_list">(this);
}
std::vector<std::tuple<std::string, TensorBlock>> TensorBlockHolder::gradients() const {
    return method<std::vector<std::tuple<std::string, TensorBlock>>, "gradients">(this);
}
TensorBlock TensorBlockHolder::copy(bool deep) const {
    return method<TensorBlock, "copy">(this, deep);
}
TensorBlock TensorBlockHolder::to(std::optional<c10::Device> device,
                                  std::optional<c10::ScalarType> dtype, bool non_blocking) const {
    return method<TensorBlock, "to">(this, NONE, NONE, dtype, device, NONE, non_blocking);
}
std::string TensorBlockHolder::print() const { return method<std::string, "__repr__">(this); }

Labels TensorMapHolder::keys() const { return method<Labels, "keys">(this); }
Strings TensorMapHolder::sample_names() const { return method<Strings, "sample_names">(this); }
Strings TensorMapHolder::component_names() const {
    return method<Strings, "component_names">(this);
}
Strings TensorMapHolder::property_names() const { return method<Strings, "property_names">(this); }
c10::Device TensorMapHolder::device() const { return method<c10::Device, "device">(this); }
c10::ScalarType TensorMapHolder::dtype() const { return method<c10::ScalarType, "dtype">(this); }
int64_t TensorMapHolder::size() const { return method<int64_t, "__len__">(this); }
TensorBlock TensorMapHolder::block() const { return method<TensorBlock, "block">(this); }
TensorBlock TensorMapHolder::block(int64_t index) const {
    return method<TensorBlock, "block">(this, index);
}
TensorBlock TensorMapHolder::block(const Key& key) const {
    return method<TensorBlock, "block">(this, key);
}
TensorBlock TensorMapHolder::block(const LabelsEntry& key) const {
    return method<TensorBlock, "block">(this, key);
}
std::vector<TensorBlock> TensorMapHolder::blocks(const Key& key) const {
    return method<std::vector<TensorBlock>, "blocks">(this, key);
}
std::vector<std::tuple<LabelsEntry, TensorBlock>> TensorMapHolder::items() const {
    return method<std::vector<std::tuple<LabelsEntry, TensorBlock>>, "items">(this);
}
TensorMap TensorMapHolder::keys_to_samples(const Names& keys_to_move, const c10::Scalar& fill_value,
                                           bool sort_samples) const {
    return method<TensorMap, "keys_to_samples">(this, keys_to_move, fill_value, sort_samples);
}
TensorMap TensorMapHolder::keys_to_properties(const Names& keys_to_move,
                                              const c10::Scalar& fill_value,
                                              bool sort_samples) const {
    return method<TensorMap, "keys_to_properties">(this, keys_to_move, fill_value, sort_samples);
}
TensorMap TensorMapHolder::keys_to_properties(const Labels& keys_to_move,
                                              const c10::Scalar& fill_value,
                                              bool sort_samples) const {
    return method<TensorMap, "keys_to_properties">(this, keys_to_move, fill_value, sort_samples);
}
TensorMap TensorMapHolder::components_to_properties(const Names& dimensions) const {
    return method<TensorMap, "components_to_properties">(this, dimensions);
}
void TensorMapHolder::set_info(const std::string& key, const std::string& value) {
    method<void, "set_info">(this, key, value);
}
std::optional<std::string> TensorMapHolder::get_info(const std::string& key) const {
    return method<std::optional<std::string>, "get_info">(this, key);
}
c10::Dict<std::string, std::string> TensorMapHolder::info() const {
    return method<c10::Dict<std::string, std::string>, "info">(this);
}
TensorMap TensorMapHolder::copy(bool deep) const { return method<TensorMap, "copy">(this, deep); }
TensorMap TensorMapHolder::to(std::optional<c10::Device> device,
                              std::optional<c10::ScalarType> dtype, bool non_blocking) const {
    return method<TensorMap, "to">(this, NONE, NONE, dtype, device, NONE, non_blocking);
}
std::string TensorMapHolder::print(int64_t max_keys) const {
    return method<std::string, "print">(this, max_keys);
}

void save(const std::filesystem::path& file, const Data& data) {
    forward<void, "save">(file.native(), data);
}
at::Tensor save_buffer(const Data& data) { return forward<at::Tensor, "save_buffer">(data); }
TensorMap load(const std::filesystem::path& file) {
    return forward<TensorMap, "load">(file.native());
}
TensorBlock load_block(const std::filesystem::path& file) {
    return forward<TensorBlock, "load_block">(file.native());
}
Labels load_labels(const std::filesystem::path& file) {
    return forward<Labels, "load_labels">(file.native());
}
TensorMap load_buffer(const at::Tensor& buffer) {
    return forward<TensorMap, "load_buffer">(buffer);
}
TensorBlock load_block_buffer(const at::Tensor& buffer) {
    return forward<TensorBlock, "load_block_buffer">(buffer);
}
Labels load_labels_buffer(const at::Tensor& buffer) {
    return forward<Labels, "load_labels_buffer">(buffer);
}

std::vector<at::Tensor> flatten_inputs(const std::string& tree,
                                       const std::vector<c10::IValue>& inputs) {
    return forward<std::vector<at::Tensor>, "flatten_inputs">(tree, inputs);
}
c10::IValue rebuild_outputs(const std::string& tree, const std::vector<at::Tensor>& outputs) {
    return forward<c10::IValue, "rebuild_outputs">(tree, outputs);
}

#include "operations.inc"

} // namespace blockmap
