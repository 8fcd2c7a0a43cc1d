"""Calls that are made while torch traces without dynamo, as `torch.export` and `make_fx` do."""

from typing import Any

import torch

from .._library import native
from .._object import Handle, wrap
from . import fields
from .private import is_traced, proxy_mode


def _is_symbolic(value: Any, is_array: bool) -> bool:
    """Whether native code could not tell what `value` stands for."""
    if isinstance(value, list | tuple):
        return any(_is_symbolic(item, is_array) for item in value)
    if isinstance(value, torch.Tensor):
        if is_array:
            return any(isinstance(size, torch.SymInt) for size in value.shape)
        return is_traced(value)
    if isinstance(value, Handle):
        if native.is_native(value):
            return fields.traced_fields(value) is not None
        _, _, arrays, labels = vars(value).get("_plain", (None, None, (), ()))
        return _is_symbolic(arrays, True) or _is_symbolic(labels, False)
    return isinstance(value, torch.SymInt | torch.SymFloat)


def intercept(owner: str, name: str, values: tuple[Any, ...]) -> Any:
    """The result of a row while a dispatch mode is on; `NotImplemented` to let the row run.

    Labels that are constants of the trace need no stand-ins: every operation works on them.
    """
    if name.startswith("graph_") or (proxy_mode() is None and not torch.compiler.is_compiling()):
        return NotImplemented
    row = f"{owner}.{name}" if owner else name
    if not _is_symbolic(values, is_array=not row.startswith(("Labels.", "slice", "split"))):
        return NotImplemented

    from . import rows

    try:
        result = rows.result_of(row, wrap(values))
    except rows.Untraceable as error:
        raise ValueError(f"cannot trace {row}: {error}") from None
    if not rows.replaces_first(row):
        return result
    native.release(values[0])
    vars(values[0]).clear()
    values[0]._plain = fields.of(result)
    return None
