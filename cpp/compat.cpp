// The `metatensor` namespace. Its objects hold the same capsules as those of `blockmap`, and its
// functions are the same rows: only the classes of the results are changed, on the way out.
#include "blockmap/compat.hpp"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include <atomic>

#include "containers.hpp"
#include "registration.hpp"

namespace blockmap::detail {
namespace {

constexpr std::array CLASSES = {Class::Labels, Class::LabelsEntry, Class::TensorBlock,
                                Class::TensorMap};

std::atomic<bool> is_installed = false;

std::string name_of(Class owner) { return table::CLASS_NAMES[static_cast<size_t>(owner)]; }

c10::TypePtr retyped(const c10::TypePtr& type, Namespace from, Namespace to) {
    for (const auto owner : CLASSES) {
        if (type.get() == class_type(owner, from).get()) {
            return class_type(owner, to);
        }
    }
    if (type->kind() == c10::TypeKind::ClassType || type->containedTypes().empty()) {
        return type;
    }
    const auto each = [=](const c10::TypePtr& inner) { return retyped(inner, from, to); };
    return type->withContained(c10::fmap(type->containedTypes(), each));
}

IValue retyped(const IValue& value, Namespace from, Namespace to) {
    const auto retype = [=](const c10::TypePtr& type) { return retyped(type, from, to); };
    const auto change = [=](const IValue& object) {
        const auto* ours = object_in(object);
        if (ours == nullptr || object.toObjectRef().type() == class_type(class_of(*ours), to)) {
            return object;
        }
        return object_of(class_type(class_of(*ours), to), object.toObjectRef().getSlot(0));
    };
    return map_objects(value, change, retype);
}

// `torch::class_` names by position what its caller does not name, and needs no optional `Any`.
c10::FunctionSchema as_inferred(Role role, const c10::FunctionSchema& schema) {
    std::vector<c10::Argument> arguments;
    for (const auto& old : schema.arguments()) {
        const bool is_unnamed = arguments.empty() || role == Role::Setter;
        const bool is_any = c10::AnyType::get()->isSubtypeOf(old.type());
        const c10::TypePtr any = c10::AnyType::get();
        arguments.emplace_back(is_unnamed ? c10::str("_", arguments.size()) : old.name(),
                               is_any ? any : old.type(), is_any ? any : old.real_type(), old.N(),
                               old.default_value());
    }
    const auto& result = schema.returns().at(0);
    return {schema.name(), "", arguments, {{"_0", result.type(), result.real_type()}}};
}

void adapt(Role role, c10::FunctionSchema& schema, Body& body) {
    if (role != Role::Operator) {
        schema = as_inferred(role, schema);
    }
    const auto count = schema.arguments().size();
    std::vector<int> backends;
    for (const auto* name : {"array_backend", "arrays"}) {
        if (const auto index = schema.argumentIndexWithName(name)) {
            backends.push_back(*index);
        }
    }
    body = [=, row = std::move(body), returns = !schema.returns().empty()](auto& stack) {
        const auto arguments = stack.end() - count;
        for (const auto index : backends) {
            TORCH_CHECK_VALUE(arguments[index].isNone() || arguments[index] == IValue("torch"),
                              "expected the array backend \"torch\", got \"", arguments[index],
                              '"');
        }
        // A block keeps the objects that it is made from, and returns them in either namespace.
        for (size_t index = 1; role == Role::Constructor && index < count; index++) {
            arguments[index] = compat::from_metatensor(arguments[index]);
        }
        row(stack);
        if (returns) {
            stack.back() = retyped(stack.back(), Namespace::Blockmap, Namespace::Metatensor);
        }
    };
}

// A static method is a graph that calls an operator, because `torch.jit.save` fails on a call of a
// built-in one.
void add_static(Class owner, const std::string& name, const std::string& operator_name) {
    const auto symbol = c10::Symbol::fromQualString("metatensor::" + operator_name);
    const auto schema = torch::jit::getAllOperatorsFor(symbol).at(0)->schema();
    auto graph = std::make_shared<torch::jit::Graph>();
    std::vector<c10::Argument> arguments;
    std::vector<torch::jit::NamedValue> inputs;
    for (const auto& old : schema.arguments()) {
        arguments.emplace_back(old.name(), old.type(), old.N(), old.default_value());
        inputs.emplace_back(old.name(), graph->addInput(old.name())->setType(old.type()));
    }
    graph->registerOutput(graph->insert(symbol, {}, inputs));
    auto function = std::make_unique<torch::jit::GraphFunction>(
        "__torch__.blockmap." + name_of(owner) + "." + name, graph, nullptr);
    const auto& type = class_type(owner, Namespace::Metatensor);
    function->setSchema({name, "", arguments, {{"_0", type}}});
    type->addStaticMethod(function.get());
    torch::registerCustomClassMethod(std::move(function));
}

void register_namespace() {
    const std::string prefix = "__torch__.torch.classes.metatensor.";
    TORCH_CHECK(torch::getCustomClass(prefix + "Labels") == nullptr,
                "cannot start blockmap's drop-in mode, because metatensor-torch is already loaded: "
                "install the mode before anything loads or imports metatensor.torch");
    for (const auto owner : CLASSES) {
        auto type = c10::ClassType::create(prefix + name_of(owner),
                                           std::weak_ptr<torch::jit::CompilationUnit>());
        type->addAttribute("capsule", c10::CapsuleType::get());
        torch::registerCustomClass(type);
        class_type(owner, Namespace::Metatensor) = std::move(type);
    }
    // Destroying it would remove the operators.
    static auto* const library =
        new torch::Library(torch::Library::FRAGMENT, "metatensor", {}, __FILE__, __LINE__);
    register_rows(*library, Namespace::Metatensor, adapt);

    for (const std::string name : {"single", "empty", "range"}) {
        add_static(Class::Labels, name, "labels_" + name);
    }
    for (const auto& [owner, loader] : {std::pair<Class, std::string>{Class::Labels, "load_labels"},
                                        {Class::TensorBlock, "load_block"},
                                        {Class::TensorMap, "load"}}) {
        add_static(owner, "load", loader);
        add_static(owner, "load_buffer", loader + "_buffer");
    }
    is_installed = true;
}

} // namespace
} // namespace blockmap::detail

namespace blockmap::compat {

using detail::Namespace;

void install() { [[maybe_unused]] static const bool once = (detail::register_namespace(), true); }

c10::IValue to_metatensor(const c10::IValue& value) {
    TORCH_CHECK(detail::is_installed, "call `blockmap::compat::install()` before `to_metatensor`");
    return detail::retyped(value, Namespace::Blockmap, Namespace::Metatensor);
}

c10::IValue from_metatensor(const c10::IValue& value) {
    return detail::is_installed ? detail::retyped(value, Namespace::Metatensor, Namespace::Blockmap)
                                : value;
}

} // namespace blockmap::compat
