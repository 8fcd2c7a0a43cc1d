// The C++ API. test_cpp.py runs each function below by its name.
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <blockmap.hpp>
#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>

#include <future>

using namespace blockmap;
using Strings = std::vector<std::string>;
using Integers = std::vector<int64_t>;

#define EXPECT(...) TORCH_CHECK((__VA_ARGS__), "line ", __LINE__, ": ", #__VA_ARGS__)
#define EXPECT_ERROR(Error, text, ...) EXPECT(fails<c10::Error>(text, [&] { __VA_ARGS__; }))

template <class Error> bool fails(const std::string& text, const std::function<void()>& call) {
    try {
        call();
    } catch (const Error& error) {
        return error.msg().find(text) != std::string::npos;
    }
    return false;
}

bool holds(const at::Tensor& tensor, const Integers& expected) {
    return tensor.flatten().to(at::kLong).equal(at::tensor(expected));
}

Labels pairs(const Integers& values) {
    return make_labels({"a", "b"}, at::tensor(values).reshape({-1, 2}));
}

// Two samples, one component of one entry, and three properties.
TensorBlock block_from(int64_t first, const std::string& samples = "s") {
    return make_block(at::arange(first, first + 6, at::kDouble).reshape({2, 1, 3}),
                      range_labels(samples, 2), {range_labels("c", 1)}, range_labels("p", 3));
}

TensorMap two_blocks() { return make_map(pairs({0, 5, 1, 5}), {block_from(0), block_from(6)}); }

void labels(const Strings&) {
    const auto labels = pairs({1, 2, 3, 4, 5, 6}), other = pairs({5, 6, 7, 8});
    EXPECT(labels->names() == Strings{"a", "b"} && labels->size() == 3);
    EXPECT(holds(labels->values(), {1, 2, 3, 4, 5, 6}) && holds(labels->column("b"), {2, 4, 6}));
    EXPECT(labels->device().is_cpu() && labels->to(at::kMeta)->device().is_meta());
    EXPECT(labels->position({3, 4}) == 1 && !labels->position({4, 3}));
    EXPECT(labels->position(*other->entry(0)) == 2 && holds(labels->select(other), {2}));
    EXPECT(*labels == *pairs({1, 2, 3, 4, 5, 6}) && *labels != *other);
    EXPECT(single_labels()->print() == " _\n 0" && empty_labels({"x", "y"})->size() == 0);

    const auto entry = labels->entry(-1);
    EXPECT(entry->names() == labels->names() && entry->size() == 2 && entry->device().is_cpu());
    EXPECT(entry->get(0) == 5 && entry->get("b") == 6 && holds(entry->values(), {5, 6}));
    EXPECT(entry->print() == "(a=5, b=6)" && *entry == *other->entry(0));

    const auto column = at::tensor({0, 9});
    EXPECT(holds(other->append("c", column)->values(), {5, 6, 0, 7, 8, 9}));
    EXPECT(holds(other->insert(0, "c", column)->values(), {0, 5, 6, 9, 7, 8}));
    EXPECT(other->permute({1, 0})->rename("a", "z")->names() == Strings{"b", "z"});
    EXPECT(holds(other->remove("a")->values(), {6, 8}));

    EXPECT(*labels->union_with(other) == *pairs({1, 2, 3, 4, 5, 6, 7, 8}));
    EXPECT(*labels->intersection(other) == *pairs({5, 6}));
    EXPECT(*labels->difference(other) == *pairs({1, 2, 3, 4}));
    EXPECT(holds(std::get<2>(labels->union_and_mapping(other)), {2, 3}));
    EXPECT(holds(std::get<1>(labels->intersection_and_mapping(other)), {-1, -1, 0}));
    EXPECT(holds(std::get<1>(labels->difference_and_mapping(other)), {0, 1, -1}));
}

void blocks(const Strings&) {
    const auto block = block_from(0);
    block->add_gradient("g", block_from(10, "sample"));
    EXPECT(block->shape() == Integers{2, 1, 3} && block->size() == 2 && !block->is_view());
    EXPECT(block->samples()->names()[0] == "s" && block->properties()->size() == 3);
    EXPECT(*block->components().at(0) == *range_labels("c", 1));
    EXPECT(block->has_gradient("g") && block->gradients_list() == Strings{"g"});
    const auto [name, gradient] = block->gradients().at(0);
    EXPECT(name == "g" && gradient->is_view());
    EXPECT(holds(block->gradient("g")->values(), {10, 11, 12, 13, 14, 15}));
    EXPECT(block->copy(false)->values().is_same(block->values()));
    EXPECT(block->copy()->values().data_ptr() != block->values().data_ptr());
    EXPECT(block->to(at::kFloat)->dtype() == at::kFloat &&
           block->to(at::kMeta)->device().is_meta());
    EXPECT(block->print().starts_with("TensorBlock with shape (2, 1, 3)"));
}

void maps(const Strings&) {
    const auto map = two_blocks();
    EXPECT(map->size() == 2 && *map->keys() == *pairs({0, 5, 1, 5}) && map->device().is_cpu());
    EXPECT(map->sample_names() == Strings{"s"} && map->component_names() == Strings{"c"});
    const auto second = map->block(1)->values();
    EXPECT(map->block({{"a", 1}})->values().is_same(second));
    EXPECT(map->block(map->keys()->entry(1))->values().is_same(second));
    EXPECT(std::get<1>(map->items().at(1))->values().is_same(second));
    EXPECT(map->blocks().size() == 2 && map->blocks({{"a", 0}, {"b", 5}}).size() == 1);

    EXPECT(holds(map->keys_to_samples("a", 0, false)->block()->values(),
                 {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
    EXPECT(map->keys_to_properties({"b", "a"})->property_names() == Strings{"b", "a", "p"});
    EXPECT(holds(map->keys_to_properties(pairs({9, 9}), -1)->block()->values(), Integers(6, -1)));
    EXPECT(map->components_to_properties("c")->property_names() == Strings{"c", "p"});

    map->set_info("unit", "eV");
    EXPECT(map->copy()->get_info("unit") == "eV" && !map->get_info("none"));
    EXPECT(map->info().at("unit") == "eV" && map->to(at::kHalf)->dtype() == at::kHalf);
    EXPECT(map->print().starts_with("TensorMap with 2 blocks"));

    EXPECT(c10::IValue(map).toCustomClass<TensorMapHolder>() == map);
    EXPECT(c10::IValue(map->blocks()).to<std::vector<TensorBlock>>()[1]->values().is_same(second));
}

void operations(const Strings&) {
    const auto map = two_blocks();
    EXPECT(equal(add(map, map), multiply(map, 2)) && !allclose(map, add(map, 0.5)));
    EXPECT(holds(sum_over_samples(map, "s")->block(0)->values(), {3, 5, 7}));
    EXPECT(holds(slice(map, "samples", Integers{1})->block(0)->values(), {3, 4, 5}));
    EXPECT(split(map, "properties", std::vector{range_labels("p", 1)}).at(0)->size() == 2);
    EXPECT(join({map, map}, "samples", "error", "n")->sample_names() == Strings{"s", "n"});
    EXPECT(holds(sort(map, "all", true)->keys()->values(), {1, 5, 0, 5}));
    EXPECT(equal_metadata(map, zeros_like(map), {"samples", "properties"}));
    EXPECT_ERROR(ValueError, "in `equal_raise`", equal_raise(map, ones_like(map)));
}

void files(const Strings& arguments) {
    const auto map = two_blocks();
    const auto& path = arguments.at(0);
    save(path, map->keys());
    EXPECT(*load_labels(path) == *load_labels_buffer(save_buffer(map->keys())));
    save(path, map->block(1));
    EXPECT(equal_block(load_block(path), load_block_buffer(save_buffer(block_from(6)))));
    EXPECT_ERROR(ValueError, "load_block", load(path));
    save(path, map);
    EXPECT(equal(load(path), map) && equal(load_buffer(save_buffer(map)), map));
    EXPECT_ERROR(ValueError, path + "/none", load(path + "/none"));
}

void errors(const Strings&) {
    EXPECT_ERROR(ValueError, "(a=1, b=2)", pairs({1, 2, 1, 2}));
    EXPECT_ERROR(IndexError, "out of range", two_blocks()->block(2));
    EXPECT_ERROR(TypeError, "a null pointer", make_map(single_labels(), {TensorBlock()}));
    EXPECT_ERROR(TypeError, "an undefined tensor", make_labels("a", at::Tensor()));
    EXPECT_ERROR(Error, "install()", compat::to_metatensor(two_blocks()));
}

// Loads the module of tests/modules.py, and saves it again after moving it.
void move(const Strings& arguments) {
    auto module = torch::jit::load(arguments.at(0));
    EXPECT_ERROR(TypeError, "floating-point", move_module(module, at::kInt));
    move_module(module, at::kDouble);
    module.save(arguments.at(1));

    move_module(module, at::kMeta);
    const auto inner = module.attr("inner").toModule();
    EXPECT(inner.attr("weight").toTensor().is_meta() && inner.attr("count").toTensor().is_meta());
    EXPECT(inner.attr("weight").toTensor().requires_grad());
    EXPECT(inner.attr("labels").to<Labels>()->device().is_meta());
    EXPECT(inner.attr("entry").to<LabelsEntry>()->device().is_meta());
    EXPECT(inner.attr("maps").toListRef()[0].to<TensorMap>()->device().is_meta());
}

// Runs a model that metatensor-torch saved, in float64: the model, its input, and where to save.
void drop_in(const Strings& arguments) {
    compat::install();
    compat::install();
    auto module = torch::jit::load(arguments.at(0));
    move_module(module, at::kDouble);
    const auto input = compat::to_metatensor(load(arguments.at(1))->to(at::kDouble));
    const auto outputs = compat::from_metatensor(module.forward({input}));
    save(arguments.at(2), outputs.to<c10::Dict<std::string, TensorMap>>().at("energy"));
}

// Eight threads run one module, whose attributes they share, on one input: the model and the input.
void threads(const Strings& arguments) {
    const auto expected = torch::jit::load(arguments.at(0)).forward({load(arguments.at(1))});
    for (int round = 0; round < 10; round++) {
        auto module = torch::jit::load(arguments.at(0));
        const auto input = load(arguments.at(1));
        std::vector<std::future<void>> running;
        for (int thread = 0; thread < 8; thread++) {
            running.push_back(std::async(std::launch::async, [&] {
                for (int call = 0; call < 50; call++) {
                    equal_raise(module.forward({input}).to<TensorMap>(), expected.to<TensorMap>());
                }
            }));
        }
        for (auto& thread : running) {
            thread.get();
        }
    }
}

// The arguments are metatensor's libraries.
void too_late(const Strings& arguments) {
    for (const auto& library : arguments) {
        EXPECT(dlopen(library.c_str(), RTLD_NOW) != nullptr);
    }
    EXPECT_ERROR(Error, "already loaded", compat::install());
}

int main(int count, char** arguments) {
    const std::map<std::string, void (*)(const Strings&)> tests = {
        {"labels", labels},     {"blocks", blocks},   {"maps", maps}, {"operations", operations},
        {"files", files},       {"errors", errors},   {"move", move}, {"drop_in", drop_in},
        {"too_late", too_late}, {"threads", threads},
    };
    tests.at(arguments[1])({arguments + 2, arguments + count});
}
