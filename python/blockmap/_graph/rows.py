"""The stand-ins for the native functions. Dynamo traces all of this, so it is plain Python.

A row is named as in `src/bridge`, after its class if it has one. Most go through `_call`, which
knows nothing of what they do; the others read sizes and devices, which a skeleton does not have.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true, guard_scalar

from .._library import native
from .._object import Handle
from .._torchscript import CLASSES
from . import executor, fields, program
from .fields import Fields
from .private import at_trace_time, untraced


def _rows(owner: str, names: str) -> frozenset[str]:
    return frozenset(f"{owner}{name}" for name in names.split())


_CPU = torch.device("cpu")

# Labels among their arguments decide which blocks there are, so their entries must be known.
_ON_KEYS = (
    _rows("TensorMap.", "block blocks __getitem__ keys_to_samples keys_to_properties")
    | _rows("", "filter_blocks drop_blocks labels_single labels_empty")
    | _rows("Labels.", "__contains__ position __getitem__ entry _slice select")
    | _rows("Labels.", "union intersection difference")
    | _rows("Labels.", "union_and_mapping intersection_and_mapping difference_and_mapping")
    | _rows("LabelsEntry.", "names values __len__ print __str__ __repr__ __getitem__")
    | _rows("LabelsEntry.", "__eq__ __ne__ _hash")
)
_EDITS = _rows("Labels.", "append insert permute remove rename")
_SELECTIONS = _rows("", "slice slice_block split split_block")
_CHANGES = frozenset({"TensorBlock.add_gradient", "TensorMap.set_info"})
# Their second argument is a map or a number. Given two maps, all make the same checks.
_BINARY = _rows("", "add subtract multiply divide") | _rows(
    "TensorMap.", "__add__ __sub__ __mul__ __truediv__ __rsub__ __rtruediv__"
)
_OTHERS = (
    _rows("Labels.", "__init__ names")
    | _rows("TensorBlock.", "__init__ values samples components properties dtype is_view copy")
    | _rows("TensorBlock.", "gradients_list has_gradient gradient gradients")
    | _rows("TensorMap.", "__init__ keys sample_names component_names property_names dtype is_view")
    | _rows("TensorMap.", "__len__ copy items block_by_id blocks_by_id get_info info")
    | _rows("TensorMap.", "components_to_properties __pow__ __rpow__ __neg__ __abs__")
    | _rows("", "pow abs join join_blocks remove_gradients remove_gradients_block")
    | _rows("sum_over_", "samples samples_block properties properties_block")
    | _rows("mean_over_", "samples samples_block properties properties_block")
)


Untraceable = NotImplementedError
"""A call that cannot be part of a graph. Torch 2.11 cannot trace an `except` of our own class."""


def _as_leaf(found: Fields) -> Fields:
    """Labels with their entries in a tensor."""
    if found[3]:
        return found
    structure, names, entries, count = program.describe_labels(found[0])
    values = torch.tensor(entries, dtype=torch.int32, device=_CPU).reshape(count, len(names))
    return structure, found[1], (), (values,)


def _as_constant(labels: Any) -> Fields:
    """Labels with their entries in the structure."""
    structure, device, _, leaves = fields.of(labels)
    if not leaves:
        return structure, device, (), ()
    if labels._is_range:
        name = program.describe_labels(structure)[1][0]
        known = fields.of(_call("labels_range", (name, leaves[0].shape[0], "torch"), True))[0]
    else:
        known = labels._constant
    if known is None:
        raise Untraceable(
            "a graph knows the entries of keys, of `Labels.range`, and of labels from outside it "
            f"with up to {fields.MAX_CONSTANT} entries; this needs those of other labels"
        )
    return known, device, (), ()


class _Arguments:
    """Describes arguments for `program.write`, and collects their leaves."""

    def __init__(self, is_constant: bool) -> None:
        self.is_constant = is_constant
        self.arrays: list[torch.Tensor] = []
        self.labels: list[torch.Tensor] = []
        self.devices: list[torch.device] = []

    def add(self, value: Any) -> Any:
        if isinstance(value, Handle):
            found = fields.of(value)
            if type(value) is not CLASSES["LabelsEntry"] and found[0].startswith('{"Labels"'):
                found = _as_constant(value) if self.is_constant else _as_leaf(found)
            self.arrays.extend(found[2])
            self.labels.extend(found[3])
            self.devices.append(found[1])
            return "object", found[0], found[2][0].dtype if found[2] else torch.float32
        if isinstance(value, torch.Tensor):
            if self.is_constant or value.ndim == 0:
                raise Untraceable("a graph does not know what this tensor holds")
            self.labels.append(value.detach())
            self.devices.append(value.device)
            return "tensor", value.dtype, *[guard_scalar(size) for size in value.shape[1:]]
        if isinstance(value, (list, tuple, range)):
            return "list", tuple([self.add(item) for item in value])
        if isinstance(value, dict):
            return "dict", tuple([(name, self.add(item)) for name, item in value.items()])
        if value is None or isinstance(value, (str, bool)):
            return value
        if isinstance(value, (int, torch.SymInt)):
            return guard_scalar(value)
        if isinstance(value, (float, torch.SymFloat)):
            return "given", guard_scalar(value)
        if value is ...:
            return "number", None
        if isinstance(value, complex):
            return "given", value
        raise Untraceable(f"a graph cannot take a {type(value).__name__} here")

    def build(self, outline: Any, device: torch.device) -> Any:
        """The result that `outline` describes."""
        kind, content, *rest = outline
        if kind in ("list", "tuple"):
            items = [self.build(item, device) for item in content]
            return items if kind == "list" else tuple(items)
        if kind == "object":
            arrays = tuple([self.arrays[index] for index in rest[1]])
            labels = tuple([self.labels[index] for index in rest[2]])
            return fields.new(CLASSES[content], (rest[0], device, arrays, labels))
        if kind == "array":
            return self.arrays[content]
        if kind == "tensor":
            return torch.tensor(content, dtype=rest[0], device=device).reshape(rest[1])
        return dict(content) if kind == "dict" else content


def _write(row: str, described: Sequence[Any], entries: int = 0) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        return program.write(row, tuple(described), entries, row in _CHANGES)
    written = program.write_or_explain(row, tuple(described), entries, row in _CHANGES)
    if isinstance(written, str):
        raise Untraceable(written)
    return written


def _plan(call: str, labels: list[torch.Tensor]) -> list[torch.Tensor]:
    *planned, is_valid = torch.ops.blockmap.plan(call, labels)
    torch._assert_async(is_valid, "the operator raises first")
    return planned


def _call(row: str, values: Sequence[Any], is_constant: bool, number: Any = 0) -> Any:
    arguments = _Arguments(is_constant)
    described = [arguments.add(value) for value in values]
    call, has_plan, steps, outline = _write(row, described)
    if row in _BINARY and len(arguments.devices) == 2:
        left, right = fields.of(values[0]), fields.of(values[1])
        has_plan = left[0] != right[0] or not all(
            [ours is theirs for ours, theirs in zip(left[3], right[3])]  # noqa: B905
        )
        if has_plan and "div" in row:
            call = _write("multiply", described)[0]
    if has_plan or row == "TensorBlock.add_gradient":
        arguments.labels += _plan(call, arguments.labels[:])
    if row in _BINARY or row.startswith("join") or row == "TensorBlock.add_gradient":
        _check_devices(arguments.devices)
    device = arguments.devices[0] if arguments.devices else _CPU
    executor.run(steps, arguments.arrays, arguments.labels, number, device)
    return arguments.build(outline, device)


def _check_devices(devices: list[torch.device]) -> None:
    for device in devices:
        if device != devices[0]:
            raise Untraceable(f"expected everything on one device, got {devices[0]} and {device}")


def _check_size(is_right: Any, what: str) -> None:
    if not guard_or_true(is_right):
        raise Untraceable(f"expected {what}")
    torch._check(is_right)


def _check_same_size(left: Any, right: Any, what: str) -> None:
    if not guard_or_false(left == right):
        # Told that two sizes are equal, torch may replace one by the other, in the assertion too.
        _check_size(left <= right, what)
        _check_size(left >= right, what)


def _new_block(values: Any, *axes: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        raise Untraceable("a graph can only hold tensors")
    arguments = _Arguments(False)
    arguments.arrays.append(values)
    described = [("array", values.ndim, values.dtype), *[arguments.add(axis) for axis in axes]]
    outline = _write("TensorBlock.__init__", described, 1)[3]
    _check_devices([values.device, *arguments.devices])
    for axis, labels in enumerate(arguments.labels):
        _check_same_size(values.shape[axis], labels.shape[0], f"labels as long as axis {axis}")
        if 0 < axis < values.ndim - 1:
            _check_size(labels.shape[0] > 0, "an entry in each component")
    return arguments.build(outline, values.device)


def _new_map(keys: Any, blocks: Any) -> Any:
    is_labels = isinstance(keys, CLASSES["Labels"])
    leaves = fields.of(keys)[3] if is_labels else ()
    arguments = _Arguments(len(leaves) == 0 or keys._is_range or keys._constant is not None)
    described = [arguments.add(keys), arguments.add(blocks)]
    if not arguments.is_constant:
        _check_same_size(leaves[0].shape[0], len(blocks), "one block for each key")
    outline = _write("TensorMap.__init__", described, len(blocks))[3]
    _check_devices(arguments.devices)
    return arguments.build(outline, arguments.devices[0])


def _range(name: str, end: Any, backend: str) -> Any:
    if not isinstance(end, (int, torch.SymInt)) or backend != "torch":
        raise Untraceable("expected an int, and the backend of torch")
    _check_size(end >= 0, "zero entries or more")
    structure = program.describe_labels(fields.of(_call("labels_empty", (name, backend), True))[0])
    values = torch.arange(end, dtype=torch.int32, device=_CPU).unsqueeze(1)
    labels = fields.new(CLASSES["Labels"], (structure[0], _CPU, (), (values,)))
    labels._is_range = True
    return labels


def _entries(labels: Any, name: str | None = None) -> torch.Tensor:
    structure, device, _, leaves = _as_leaf(fields.of(labels))
    names = program.describe_labels(structure)[1]
    if '"origin":' in structure or (name is not None and name not in names):
        raise Untraceable(f"expected labels of tensors with the dimension {name}")
    values = leaves[0] if name is None else leaves[0][:, names.index(name)]
    return values.to(device, copy=True)


@at_trace_time
def _target(*arguments: Any) -> tuple[Any, ...]:
    with untraced():
        code, device = native.ops.graph_target(*arguments)
    return None if code is None else native.dtype(code), device


def _to(this: Any, request: Sequence[Any], non_blocking: bool, *backends: Any) -> Any:
    structure, old, arrays, labels = fields.of(this)
    if '"origin":' in structure or any([name not in (None, "torch") for name in backends]):
        raise Untraceable("a graph can only hold tensors")
    dtype, device = _target(*request)
    device = old if device is None else device
    arrays = tuple([array.to(device, dtype, non_blocking) for array in arrays])
    structure = structure.replace('"is_view":true', '"is_view":false')
    if device == old and structure.startswith('{"Labels"'):
        return this
    result = fields.new(type(this), (structure, device, arrays, labels))
    result._is_range = this._is_range
    return result


def _positions(selection: Any) -> Any:
    """A skeleton has no entries to pick, so positions reach the plan as a tensor."""
    if not isinstance(selection, (list, tuple, range)):
        return selection
    if not all([isinstance(item, (int, torch.SymInt)) for item in selection]):
        raise Untraceable("expected Labels or positions")
    return torch.tensor(list(selection), dtype=None if selection else torch.int64, device=_CPU)


def _are_equal(left: Any, right: Any) -> bool:
    ours, theirs = fields.of(left), fields.of(right)
    if ours[3] and theirs[3] and ours[3][0] is theirs[3][0]:
        return ours[0] == theirs[0]
    return _call("Labels.__eq__", (left, right), True)


def _size(row: str, this: Any) -> Any:
    structure, _, arrays, labels = fields.of(this)
    if row == "TensorBlock.shape":
        return list(arrays[0].shape)
    if row == "TensorBlock.__len__":
        return arrays[0].shape[0]
    return labels[0].shape[0] if labels else program.describe_labels(structure)[3]


_SIZES = frozenset({"Labels.__len__", "TensorBlock.__len__", "TensorBlock.shape"})
_SPECIAL = _rows("Labels.", "values column to __eq__ __ne__") | {"labels_range"}
_SPECIAL |= {f"{name}.device" for name in ("Labels", "LabelsEntry", "TensorBlock", "TensorMap")}
_SPECIAL |= {"TensorBlock.to", "TensorMap.to"}

TRACED = _ON_KEYS | _EDITS | _SELECTIONS | _CHANGES | _BINARY | _OTHERS | _SIZES | _SPECIAL
"""The rows that can be part of a graph."""


def result_of(row: str, values: Sequence[Any]) -> Any:
    """What a row returns; for a constructor or a change, the object as it is afterwards."""
    if row not in TRACED:
        raise Untraceable("this operation cannot be part of a graph")
    if row.endswith(".device"):
        return fields.of(values[0])[1]
    if row in _SIZES:
        return _size(row, values[0])
    if row in ("Labels.values", "Labels.column") or (
        row == "Labels.__getitem__" and isinstance(values[1], str)
    ):
        return _entries(*values)
    if row in ("Labels.__eq__", "Labels.__ne__"):
        return _are_equal(*values) == (row == "Labels.__eq__")
    if row == "Labels.to":
        return _to(values[0], (None, None, None, values[1]), *values[2:])
    if row.endswith(".to"):
        return _to(values[0], values[1:5], values[6], values[5], values[7])
    if row == "labels_range":
        return _range(*values)
    if row == "TensorBlock.__init__":
        return _new_block(*values[1:])
    if row == "TensorMap.__init__":
        return _new_map(*values[1:])
    if row == "Labels.__init__":
        return _call(row, values[1:], False)
    if row in _EDITS:
        is_constant = len(fields.of(values[0])[3]) == 0 and not isinstance(values[-1], torch.Tensor)
        return _call(row, values, is_constant)
    if row in _SELECTIONS:
        is_one = row.startswith("slice") or not isinstance(values[2], (list, tuple))
        chosen = _positions(values[2]) if is_one else [_positions(one) for one in values[2]]
        return _call(row, (*values[:2], chosen), False)
    if row in _BINARY and isinstance(values[1], (int, float, torch.SymInt, torch.SymFloat)):
        number = torch.sym_float(values[1])
        return _call(row, (values[0], ..., *values[2:]), False, number)
    if row.startswith("TensorMap.keys_to_"):
        return _call(row, values, True, values[2])
    return _call(row, values, row in _ON_KEYS or row == "labels_range")


def replaces_first(row: str) -> bool:
    """Whether the result of a row takes the place of what its first argument holds."""
    return row in _CHANGES or row.endswith(".__init__")
