// Registers each row of the Rust table with torch, when the library is loaded.
#include "registration.hpp"

#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include "blockmap/compat.hpp"

// The final link asks for this symbol. Nothing else refers to this file, so without it the linker
// would leave the registration out.
extern "C" void blockmap_registration_anchor() {}
// For the same reason, this file refers to each of those that define the C++ API.
[[gnu::used]] static const auto keep_compat_linked = &blockmap::compat::install;

namespace blockmap::detail {
namespace {

[[noreturn]] void raise(const Failure& failure) {
    const std::string message(failure.message);
    switch (failure.kind) {
    case ErrorKind::Index:
        C10_THROW_ERROR(IndexError, message);
    case ErrorKind::Type:
        C10_THROW_ERROR(TypeError, message);
    case ErrorKind::Memory:
        C10_THROW_ERROR(OutOfMemoryError, message);
    case ErrorKind::Buffer:
        C10_THROW_ERROR(BufferError, message);
    case ErrorKind::Runtime:
        C10_THROW_ERROR(Error, message);
    default: // Torch has no exception that becomes an OSError.
        C10_THROW_ERROR(ValueError, message);
    }
}

// Pops `count` arguments, and returns the result of calling a row on them.
[[gnu::always_inline]] inline IValue call_on(torch::jit::Stack& stack, size_t index, size_t count) {
    auto result = call_row(index, torch::jit::last(stack, count));
    for (; count > 0; count--) {
        stack.pop_back();
    }
    return result;
}

struct OperatorKernel final : c10::OperatorKernel {
    explicit OperatorKernel(Body body) : body(std::move(body)) {}

    void operator()(const c10::OperatorHandle&, c10::DispatchKeySet, torch::jit::Stack* stack) {
        body(*stack);
    }

    Body body;
};

Body body_of(size_t index, Role role, const c10::FunctionSchema& schema) {
    const auto count = schema.arguments().size();
    if (schema.returns().empty()) {
        return [=](auto& stack) { call_on(stack, index, count); };
    } else if (role != Role::Constructor) {
        return [=](auto& stack) { stack.push_back(call_on(stack, index, count)); };
    }
    return [=](torch::jit::Stack& stack) {
        auto capsule = call_on(stack, index, count - 1);
        auto& self = stack.back().toObjectRef();
        TORCH_CHECK_VALUE(self.slots().size() == 1 && self.getSlot(0).isNone(),
                          "this object is already initialised");
        self.setSlot(0, std::move(capsule));
        stack.back() = IValue();
    };
}

template <class Holder> void register_class(torch::Library& library, Class owner) {
    library.class_<Holder>(table::CLASS_NAMES[static_cast<size_t>(owner)]);
    class_type(owner) = c10::getCustomClassType<c10::intrusive_ptr<Holder>>();
}

bool is_scriptable(const Signature& row) {
    return row.is_present && row.owner != Class::Array && row.role != Role::Python &&
           row.role != Role::Extension;
}

int64_t extension_interface() {
    static constexpr table::Interface INTERFACE = {table::functions, table::invoke,
                                                   table::class_index, table::foreign_value,
                                                   table::move_attributes};
    return reinterpret_cast<int64_t>(&INTERFACE);
}

} // namespace

IValue call_row(size_t index, c10::ArrayRef<IValue> arguments) {
    auto outcome = Outcome::Done;
    auto result = call(index, {arguments.data(), arguments.size()}, Caller::Script, outcome);
    if (outcome == Outcome::Failed) {
        raise(last_failure());
    } else if (outcome == Outcome::Warned) {
        TORCH_WARN(std::string(last_failure().message));
    }
    return result;
}

void register_rows(torch::Library& library, Namespace space, Adapter* adapt) {
    const auto rows = describe_functions(space);
    for (size_t index = 0; index < rows.size(); index++) {
        const auto& row = rows[index];
        if (!is_scriptable(row)) {
            continue;
        }
        auto schema = torch::jit::parseSchema(std::string(row.schema));
        auto body = body_of(index, row.role, schema);
        if (adapt != nullptr) {
            adapt(row.role, schema, body);
        }
        const auto name = c10::toString(schema.operator_name());
        if (row.role == Role::Operator || row.role == Role::Kernel) {
            auto key = c10::DispatchKey::CompositeExplicitAutograd;
            if (row.role == Role::Operator) {
                // Files and arrays are shared state: the JIT must not merge, move or drop these.
                schema.setAliasAnalysis(c10::AliasAnalysisKind::CONSERVATIVE);
                key = c10::DispatchKey::CompositeImplicitAutograd;
            }
            library.def(std::move(schema));
            library.impl(name.c_str(), key,
                         torch::CppFunction::makeFromBoxedFunctor(
                             std::make_unique<OperatorKernel>(std::move(body))));
            continue;
        }
        const auto& type = class_type(row.owner, space);
        auto function = std::make_unique<torch::jit::BuiltinOpFunction>(
            type->name()->qualifiedName() + "." + name, std::move(schema), std::move(body));
        type->addMethod(function.get());
        torch::registerCustomClassMethod(std::move(function));
    }
    for (const auto& row : rows) {
        if (row.role == Role::Getter && is_scriptable(row)) {
            const auto& type = class_type(row.owner, space);
            const std::string name(row.name);
            type->addProperty(name, type->findMethod(name + "_getter"),
                              type->findMethod(name + "_setter"));
        }
    }
}

TORCH_LIBRARY(blockmap, library) {
    register_class<LabelsHolder>(library, Class::Labels);
    register_class<LabelsEntryHolder>(library, Class::LabelsEntry);
    register_class<TensorBlockHolder>(library, Class::TensorBlock);
    register_class<TensorMapHolder>(library, Class::TensorMap);
    register_rows(library, Namespace::Blockmap);
    library.def(table::INTERFACE, extension_interface);
}

} // namespace blockmap::detail

namespace blockmap::table {

using detail::Class;
using detail::Role;

namespace {

std::optional<size_t> index_of(Class owner) {
    return owner == Class::None ? std::nullopt : std::optional(static_cast<size_t>(owner));
}

} // namespace

const std::vector<Function>& functions() {
    static const auto* const all = [] {
        auto* all = new std::vector<Function>();
        for (const auto& row : detail::describe_functions(detail::Namespace::Blockmap)) {
            all->push_back({index_of(row.owner), std::string(row.name),
                            row.role == Role::Constructor, row.role == Role::Setter, row.is_quick,
                            row.role == Role::Extension || !row.is_present});
        }
        return all;
    }();
    return *all;
}

std::optional<Error> invoke(size_t index, c10::ArrayRef<c10::IValue> arguments,
                            c10::IValue& result) noexcept {
    auto outcome = detail::Outcome::Done;
    result =
        detail::call(index, {arguments.data(), arguments.size()}, detail::Caller::Python, outcome);
    if (outcome != detail::Outcome::Failed && functions()[index].is_constructor) {
        result = detail::with_class(Class(*functions()[index].owner), std::move(result));
    }
    if (outcome == detail::Outcome::Done) {
        return std::nullopt;
    }
    const auto failure = detail::last_failure();
    return Error{Error::Kind(failure.kind), failure.os_error, std::string(failure.message)};
}

std::optional<size_t> class_index(const c10::IValue& value) {
    const auto* object = detail::object_in(value);
    return object == nullptr ? std::nullopt : index_of(detail::class_of(*object));
}

c10::IValue foreign_value(const std::string& type_name) {
    return detail::foreign(rust::String::lossy(type_name).c_str());
}

} // namespace blockmap::table
