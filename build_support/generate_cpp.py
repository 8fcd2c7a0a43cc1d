"""The operations in C++, from their table. `generate.py` writes the files."""

import textwrap
from typing import Any

HEADER = """// The operations. {notice}
// clang-format off
#pragma once

#include "classes.hpp"

#pragma GCC visibility push(default)

namespace blockmap {{
{declarations}
}} // namespace blockmap

#pragma GCC visibility pop
"""

TYPES = {
    "None": "void",
    "int": "int64_t",
    "float": "double",
    "str": "std::string",
    "str | list[str]": "Names",
    "torch.Tensor": "at::Tensor",
}
LITERALS = {"None": "std::nullopt", "True": "true", "False": "false"}
KEYWORDS = {"new": "new_name", "old": "old_name"}


def cpp_type(python: str) -> str:
    """The C++ type for an annotation."""
    if python in TYPES:
        return TYPES[python]
    if python.endswith(" | None"):
        return f"std::optional<{cpp_type(python.removesuffix(' | None'))}>"
    if " | " in python:
        return f"std::variant<{', '.join(map(cpp_type, python.split(' | ')))}>"
    if python.startswith("list["):
        return f"std::vector<{cpp_type(python[5:-1])}>"
    return python


def name_of(parameter: dict[str, str]) -> str:
    """The name of a parameter in C++."""
    return KEYWORDS.get(parameter["name"], parameter["name"])


def signature(operation: dict[str, Any], with_defaults: bool) -> str:
    """The head of a function, with one parameter on each line."""
    lines = []
    for parameter in operation["parameters"]:
        kind, default = cpp_type(parameter["python"]), parameter["default"]
        kind = kind if kind in ("bool", "int64_t", "double") else f"const {kind}&"
        default = f" = {LITERALS.get(default, default)}" if default and with_defaults else ""
        lines.append(f"\n    {kind} {name_of(parameter)}{default}")
    return f"{cpp_type(operation['returns']['python'])} {operation['name']}({','.join(lines)})"


def header(operations: list[dict[str, Any]], notice: str) -> str:
    """include/blockmap/operations.hpp"""
    declarations = ""
    for operation in operations:
        doc = textwrap.indent(operation["doc"], "/// ").replace("\n\n", "\n///\n")
        declarations += f"\n{doc}\n{signature(operation, True)};\n"
    return HEADER.format(notice=notice, declarations=declarations)


def definitions(operations: list[dict[str, Any]], notice: str) -> str:
    """cpp/operations.inc"""
    text = f"// The operations, for api.cpp. {notice}\n"
    for operation in operations:
        function = f'forward<{cpp_type(operation["returns"]["python"])}, "{operation["name"]}">'
        arguments = ", ".join(map(name_of, operation["parameters"]))
        text += f"\n{signature(operation, False)} {{\n    return {function}({arguments});\n}}\n"
    return text
