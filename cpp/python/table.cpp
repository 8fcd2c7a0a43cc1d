// The extension's side of `table::Interface`.
#include "table.hpp"

#include <ATen/core/dispatch/Dispatcher.h>

namespace blockmap::table {
namespace {

// The library is loaded, and has registered the operator, before the extension is initialised.
const Interface& library = *[] {
    torch::jit::Stack stack;
    c10::Dispatcher::singleton().findSchemaOrThrow(INTERFACE, "").callBoxed(stack);
    return reinterpret_cast<const Interface*>(stack.at(0).toInt());
}();

} // namespace

const std::vector<Function>& functions() { return library.functions(); }

std::optional<Error> invoke(size_t index, c10::ArrayRef<c10::IValue> arguments,
                            c10::IValue& result) noexcept {
    return library.invoke(index, arguments, result);
}

std::optional<size_t> class_index(const c10::IValue& value) { return library.class_index(value); }

c10::IValue foreign_value(const std::string& type_name) { return library.foreign_value(type_name); }

void move_attributes(const c10::IValue& module, const c10::IValue& names,
                     std::optional<c10::Device> device, std::optional<c10::ScalarType> dtype) {
    library.move_attributes(module, names, device, dtype);
}

} // namespace blockmap::table
