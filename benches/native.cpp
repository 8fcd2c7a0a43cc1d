// The C++ API of blockmap, or with -DPEER of metatensor-torch. native.py builds and runs both.
//
//     native FOLDER    reads the files that native.py wrote, and prints seconds, checksum and name
#include <torch/csrc/autograd/autograd.h>
#include <torch/script.h>

#include <chrono>

using at::Tensor;
using Strings = std::vector<std::string>;

// Where the two libraries have other names for the same call.
#ifdef PEER
#include <metatensor/torch.hpp>
using namespace metatensor_torch;
Labels make_labels(const Strings& names, const Tensor& values) {
    return c10::make_intrusive<LabelsHolder>(names, values);
}
TensorBlock make_block(const Tensor& values, const Labels& samples,
                       const std::vector<Labels>& components, const Labels& properties) {
    return c10::make_intrusive<TensorBlockHolder>(values, samples, components, properties);
}
TensorMap make_map(const Labels& keys, const std::vector<TensorBlock>& blocks) {
    return c10::make_intrusive<TensorMapHolder>(keys, blocks);
}
Labels single_labels() { return LabelsHolder::single(); }
Labels range_labels(const std::string& name, int64_t end) { return LabelsHolder::range(name, end); }
auto blocks_of(const TensorMap& map) { return TensorMapHolder::blocks(map); }
auto block_at(const TensorMap& map, int64_t at) { return TensorMapHolder::block_by_id(map, at); }
auto block_for(const TensorMap& map, const std::map<std::string, int32_t>& key) {
    return TensorMapHolder::block(map, key);
}
#else
#include <blockmap.hpp>
using namespace blockmap;
auto blocks_of(const TensorMap& map) { return map->blocks(); }
auto block_at(const TensorMap& map, int64_t at) { return map->block(at); }
auto block_for(const TensorMap& map, const TensorMapHolder::Key& key) { return map->block(key); }
#endif

// Depends on every element, and on its position.
double checksum(const Tensor& tensor) {
    const auto flat = tensor.detach().flatten().to(at::kDouble);
    return flat.dot(at::arange(flat.numel(), at::kDouble).remainder(7) + 1).item<double>();
}
double checksum(const Labels& labels) { return checksum(labels->values()); }
double checksum(const TensorBlock& block) {
    return checksum(block->values()) + checksum(block->samples()) + checksum(block->properties());
}
double checksum(const TensorMap& map) {
    double sum = checksum(map->keys());
    for (const auto& block : blocks_of(map)) {
        sum += checksum(block);
    }
    return sum;
}
double checksum(std::optional<int64_t> position) { return position.value_or(-1); }

// Prints the median time of `call` on what `make` gives, which is new for each round.
void measure(const std::string& name, int loops, auto make, auto call) {
    std::vector<double> times;
    for (int round = 0; round < 9; round++) {
        const auto input = make();
        const auto start = std::chrono::steady_clock::now();
        for (int loop = 1; loop < loops; loop++) {
            const auto result = call(input);
            asm volatile("" : : "g"(&result) : "memory"); // The call must not be optimised away.
        }
        const auto result = call(input);
        const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
        times.push_back(elapsed.count() / loops);
    }
    std::sort(times.begin(), times.end());
    std::printf("%.6e\t%.12e\t%s\n", times[times.size() / 2], checksum(call(make())), name.c_str());
}

#define CASE(group, loops, make, ...)                                                              \
    measure(group "\t" #__VA_ARGS__, loops, make,                                                  \
            [&]([[maybe_unused]] const auto& x) { return __VA_ARGS__; })

void labels_cases(const std::string& folder) {
    const auto a = [&] { return load_labels(folder + "/a.mts"); };
    const auto both = [&] { return std::pair(a(), load_labels(folder + "/b.mts")); };
    const auto names = a()->names();
    const auto rows = a()->values().clone();
    const std::vector<int64_t> entry(names.size());
    CASE("labels accessors", 200, a, x->values());
    CASE("labels accessors", 200, a, x->position(entry));
    CASE("labels accessors", 200, a, single_labels());
    CASE("labels", 1, a, make_labels(names, rows));
    CASE("labels", 1, a, x->rename("d0", "new"));
    CASE("labels", 1, both, std::get<0>(x.first->union_and_mapping(x.second)));
    CASE("labels", 1, both, std::get<0>(x.first->intersection_and_mapping(x.second)));
    CASE("labels", 1, both, std::get<0>(x.first->difference_and_mapping(x.second)));
    CASE("labels", 1, both, x.first->select(x.second));
}

TensorMap rebuilt(const TensorMap& map) {
    auto blocks = blocks_of(map);
    for (auto& one : blocks) {
        one = make_block(one->values(), one->samples(), one->components(), one->properties());
    }
    return make_map(map->keys(), blocks);
}

void map_cases(const std::string& folder) {
    const auto map = [&] { return load(folder + "/x.mts"); };
    const auto block = [&] { return block_at(map(), 0); };
    CASE("accessors", 200, map, x->keys());
    CASE("accessors", 200, map, block_at(x, 1));
    CASE("accessors", 200, map, block_for(x, {{"group", 0}, {"type", 1}}));
    CASE("accessors", 200, block, x->values());
    CASE("accessors", 200, block, x->samples());
    CASE("reshapes", 1, map, rebuilt(x));
    CASE("reshapes", 1, map, x->keys_to_properties("type"));
    CASE("reshapes", 1, map, x->keys_to_samples("type"));
    CASE("reshapes", 1, map, x->components_to_properties("m"));
    CASE("reshapes", 1, map, x->copy());
    CASE("files", 1, map, load(folder + "/x.mts"));
    CASE("files", 1, map, load_buffer(save_buffer(x)));
}

// One step of molecular dynamics: wrap the positions, run the model, and take the forces.
Tensor forces(torch::jit::Module& model, const Tensor& positions) {
    const auto values = positions.detach().requires_grad_();
    const auto atoms = range_labels("atom", values.size(0));
    const auto block = make_block(values, atoms, {range_labels("xyz", 3)}, single_labels());
    const auto output = model.forward({make_map(single_labels(), {block})}).to<TensorMap>();
    return -torch::autograd::grad({block_at(output, 0)->values()}, {values})[0];
}

int main(int, char** arguments) {
    const std::string folder = arguments[1];
    labels_cases(folder);
    map_cases(folder);
    if (arguments[2] != nullptr) {
        auto model = torch::jit::load(arguments[2]);
        const auto positions = [] { return at::arange(96.0).square().sin().reshape({32, 3, 1}); };
        CASE("job", 50, positions, forces(model, x));
    }
}
