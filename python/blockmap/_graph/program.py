"""Turning a call into a program, at trace time. Dynamo runs these functions and keeps the results.

A program is constants in tuples. Its steps each add an array to those of the arguments, by calling
an ATen operator or a function of `executor` on operands:

    ("array", i)   ("index", i)   ("parents", i)   ("shape", [i])   ("number", sign)   ("as is", x)
"""

import json
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._library import native
from .._object import Handle
from . import fields
from .private import at_trace_time, untraced

NUMBER = 0.7390851332151607
"""Stands for the number in `map * number` and its kin, which can change from call to call."""


class _Tape(TorchDispatchMode):
    """The ATen calls that Rust makes, by the tensor that each returned."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[int, tuple[Any, ...]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls[id(result)] = result, func, args, kwargs or {}
        return result


class _Writer:
    """Writes the steps of one program."""

    def __init__(self, tape: _Tape, arrays: list[torch.Tensor]) -> None:
        self.calls, self.count = tape.calls, len(arrays)
        self.known = {id(array): ("array", index) for index, array in enumerate(arrays)}
        self.steps: list[tuple[Any, ...]] = []

    def step(self, *step: Any) -> tuple[str, int]:
        self.steps.append(step)
        return "array", self.count + len(self.steps) - 1

    def expression(self, expression: list[Any], axes: tuple[int, ...]) -> Any:
        """An expression of `src/graph/wiring.rs`, for a result with the labels `axes`."""
        name, *rest = expression
        if name == "array":
            return "array", rest[0]
        if name == "stack":
            pieces = (self.expression(piece, axes) for piece in rest[1:])
            return self.step(name, ("shape", axes), ("as is", rest[0]), *pieces)
        source, axis, *indices = rest
        indices = [("as is", None) if index is None else ("index", index) for index in indices]
        source = self.expression(source, axes)
        return self.step(name, ("shape", axes), ("as is", axis), source, *indices)

    def taped(self, value: Any, axes: tuple[int, ...]) -> Any:
        """An argument or the result of a call on the tape."""
        if not isinstance(value, torch.Tensor):
            if type(value) is float and abs(value) == NUMBER:
                return "number", value / NUMBER
            return "as is", tuple(value) if isinstance(value, list) else value
        if id(value) not in self.known:
            _, function, arguments, options = self.calls[id(value)]
            name = str(function)
            if name == "aten.lift_fresh.default":
                # The one index that arithmetic needs: the sample of each row of a gradient.
                return "parents", axes[0]
            operands = [self.taped(argument, axes) for argument in arguments]
            if name == "aten.alias.default":
                name = "copy"
            elif name == "aten._unsafe_view.default":
                name, operands[1] = "aten.reshape.default", ("shape", axes)
            elif name == "aten._to_copy.default":
                name, operands = "aten.to.dtype", [operands[0], ("as is", options["dtype"])]
            self.known[id(value)] = self.step(name, *operands)
        return self.known[id(value)]


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _to_json(argument: Any, dtypes: list[str], given: list[Any]) -> Any:
    if type(argument) is not tuple:
        return argument
    kind, content, *rest = argument
    if kind == "list":
        return [_to_json(item, dtypes, given) for item in content]
    if kind == "object":
        content = json.loads(content)
        dtypes += [_name(rest[0])] * content["arrays"]
    elif kind == "array":
        dtypes.append(_name(rest[0]))
    elif kind == "tensor":
        content = [_name(content), *rest]
    else:
        given.append(NUMBER if kind == "number" else dict(content) if kind == "dict" else content)
        kind, content = "given", len(given) - 1
    return {kind: content}


def _outline(value: Any, objects: Iterator[Any], arrays: Iterator[Any], writer: _Writer) -> Any:
    """What `rows._build` makes the result from."""
    if isinstance(value, list | tuple):
        items = tuple(_outline(item, objects, arrays, writer) for item in value)
        return type(value).__name__, items
    if isinstance(value, Handle):
        structure, labels = next(objects)
        own = tuple(next(arrays)[1] for _ in range(json.loads(structure)["arrays"]))
        return "object", fields.class_of(structure).__name__, structure, own, tuple(labels)
    if isinstance(value, torch.Tensor):
        constant = "tensor", tuple(value.flatten().tolist()), value.dtype, tuple(value.shape)
        return writer.known.get(id(value), constant)
    return ("dict", tuple(value.items())) if isinstance(value, dict) else ("as is", value)


def write(row: str, arguments: tuple[Any, ...], entries: int, changes: bool) -> tuple[Any, ...]:
    """The call for the operator `plan`, whether that gives tensors, the steps, and the result.

    `entries` is how many the labels among the arguments must have for the call to be valid, and
    `changes` says that the result is the first argument.
    """
    dtypes: list[str] = []
    given: list[Any] = []
    call = {"row": row, "len": entries, "changes": changes, "dtypes": dtypes}
    call["arguments"] = [_to_json(argument, dtypes, given) for argument in arguments]
    with untraced():
        with _Tape() as tape:
            result, text, arrays = native.ops.graph_trace(json.dumps(call), given)
        wiring = json.loads(text)
        writer = _Writer(tape, arrays[: len(dtypes)])
        made = [
            writer.expression(expression, tuple(axes))
            if expression
            else writer.taped(array, tuple(axes))
            for (expression, axes), array in zip(
                wiring["arrays"], arrays[len(dtypes) :], strict=True
            )
        ]
        outline = _outline(result, iter(wiring["objects"]), iter(made), writer)
    call["planned"] = wiring["planned"]
    compact = json.dumps(call, separators=(",", ":"))
    return compact, bool(wiring["planned"]), tuple(writer.steps), outline


@at_trace_time
def write_or_explain(row: str, arguments: tuple[Any, ...], entries: int, changes: bool) -> Any:
    """As `write`, but an error comes back as its message."""
    try:
        return write(row, arguments, entries, changes)
    except (ValueError, TypeError, IndexError) as error:
        return str(error)


@at_trace_time
def describe_labels(structure: str) -> tuple[Any, ...]:
    """The structure without any entries, the names, and the entries with their number, if any."""
    parsed = json.loads(structure)
    labels = parsed["Labels"]
    entries, count = labels.pop("entries", ()), labels.pop("len", None)
    compact = json.dumps(parsed, separators=(",", ":"), ensure_ascii=False)
    return compact, tuple(labels["names"]), tuple(entries), count
