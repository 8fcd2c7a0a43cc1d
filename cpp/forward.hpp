// Calling a row of the Rust table by its name, with the types of the C++ API.
#pragma once

#include <c10/util/SmallVector.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <algorithm>

#include "blockmap/classes.hpp"
#include "registration.hpp"

namespace blockmap::detail {

template <class Holder> constexpr auto CLASS_OF = Class::None;
template <> constexpr auto CLASS_OF<LabelsHolder> = Class::Labels;
template <> constexpr auto CLASS_OF<LabelsEntryHolder> = Class::LabelsEntry;
template <> constexpr auto CLASS_OF<TensorBlockHolder> = Class::TensorBlock;
template <> constexpr auto CLASS_OF<TensorMapHolder> = Class::TensorMap;

// Members of a class, so that each can use those that come after it.
struct Convert {
    template <class T> static IValue from(const T& value) { return value; }
    static IValue from(const Names& names) { return from(names.value); }
    static IValue from(c10::IntArrayRef values) { return values.vec(); }

    template <class Holder> static IValue from(const Holder* holder) {
        return IValue::make_capsule(c10::intrusive_ptr<torch::CustomClassHolder>::reclaim_copy(
            const_cast<Holder*>(holder)));
    }

    template <class Holder> static IValue from(const c10::intrusive_ptr<Holder>& holder) {
        return holder ? with_class(CLASS_OF<Holder>, IValue::make_capsule(holder))
                      : table::foreign_value("a null pointer");
    }

    static IValue from(const at::Tensor& tensor) {
        return tensor.defined() ? tensor : table::foreign_value("an undefined tensor");
    }

    template <class T> static IValue from(const std::optional<T>& value) {
        return value ? from(*value) : IValue();
    }

    template <class... T> static IValue from(const std::variant<T...>& value) {
        return std::visit([](const auto& inner) { return from(inner); }, value);
    }

    template <class T> static IValue from(const std::vector<T>& items) {
        return c10::ivalue::Tuple::create(
            c10::fmap(items, [](const T& item) { return from(item); }));
    }

    static IValue from(const TensorMapHolder::Key& key) {
        c10::Dict<std::string, int64_t> dict;
        for (const auto& [name, value] : key) {
            dict.insert(name, value);
        }
        return dict;
    }
};

class NamedRow {
  public:
    NamedRow(Class owner, const std::string& name) : owner_(owner) {
        const auto rows = describe_functions(Namespace::Blockmap);
        const auto row = std::find_if(rows.begin(), rows.end(), [&](const Signature& row) {
            return row.owner == owner && row.name == name;
        });
        TORCH_INTERNAL_ASSERT(row != rows.end(), "there is no row called ", name);
        index_ = row - rows.begin();
        is_constructor_ = row->role == Role::Constructor;
        const auto schema = torch::jit::parseSchema(std::string(row->schema));
        for (const auto& argument : c10::ArrayRef(schema.arguments()).slice(is_constructor_)) {
            defaults_.push_back(argument.default_value().value_or(IValue()));
        }
    }

    // The last arguments can be left to their defaults.
    IValue call(c10::SmallVector<IValue, 8> arguments) const {
        arguments.append(defaults_.begin() + arguments.size(), defaults_.end());
        auto result = call_row(index_, arguments);
        return is_constructor_ ? with_class(owner_, std::move(result)) : result;
    }

  private:
    Class owner_;
    size_t index_;
    bool is_constructor_;
    std::vector<IValue> defaults_;
};

// A string literal as the argument of a template.
template <size_t N> struct RowName {
    constexpr RowName(const char (&name)[N]) { std::copy_n(name, N, text); }
    char text[N];
};

template <class Result, RowName NAME, Class OWNER = Class::None>
Result forward(const auto&... arguments) {
    static const auto* const row = new NamedRow(OWNER, NAME.text);
    auto result = row->call({Convert::from(arguments)...});
    if constexpr (!std::is_void_v<Result>) {
        return std::move(result).template to<Result>();
    }
}

template <class Result, RowName NAME, class Holder>
Result method(const Holder* self, const auto&... arguments) {
    return forward<Result, NAME, CLASS_OF<Holder>>(self, arguments...);
}

} // namespace blockmap::detail
