"""Running the steps of a program with ATen calls, which torch differentiates and fuses."""

from typing import Any

import torch

Tensor = torch.Tensor


def _along(source: Tensor, axis: int, shape: list[int]) -> list[int]:
    sizes = list(source.shape)
    sizes[axis] = shape[axis]
    return sizes


def _sum(
    shape: list[int], axis: int, source: Tensor, groups: Tensor, divisors: Tensor | None
) -> Tensor:
    wide = source.dtype
    if wide.is_floating_point and wide.itemsize < 8:
        # As accurate as outside a graph.
        wide = torch.float64 if (wide, source.is_cpu) == (torch.float32, True) else torch.float32
    zeros = source.new_zeros(_along(source, axis, shape), dtype=wide)
    index = [*[None] * (axis % source.ndim), groups]
    sums = torch.ops.aten.index_put(zeros, index, source.to(wide), True)
    if divisors is not None:
        sums = sums / (divisors if axis else divisors[(..., *[None] * (source.ndim - 1))])
    return sums if wide == source.dtype else sums.to(source.dtype)


def _operand(
    operand: Any, arrays: list[Tensor], labels: list[Tensor], number: Any, device: torch.device
) -> Any:
    kind, content = operand
    if kind == "array":
        return arrays[content]
    if kind == "index":
        return labels[content].to(device)
    if kind == "parents":
        return labels[content][:, 0].to(device, torch.int64)
    if kind == "shape":
        return [labels[index].shape[0] for index in content]
    if kind == "number":
        return number if content > 0 else -number
    return content


def run(
    steps: tuple[Any, ...],
    arrays: list[Tensor],
    labels: list[Tensor],
    number: Any,
    device: torch.device,
) -> None:
    """Adds the result of each step to `arrays`. `number` is the call's operand, or its fill."""
    for name, *operands in steps:
        values = [_operand(operand, arrays, labels, number, device) for operand in operands]
        if name == "copy":
            result = values[0].clone(memory_format=torch.contiguous_format)
        elif name == "take":
            result = values[2].index_select(values[1], values[3])
        elif name == "spread":
            shape, axis, source, index = values
            filled = source.new_full(_along(source, axis, shape), number)
            result = torch.ops.aten.index_copy(filled, axis % source.ndim, index, source)
        elif name == "stack":
            shape, axis, *pieces = values
            result = torch.cat(pieces, axis) if pieces else arrays[0].new_full(shape, number)
        elif name == "sum":
            result = _sum(*values)
        else:
            _, packet, overload = name.split(".")
            result = getattr(getattr(torch.ops.aten, packet), overload)(*values)
        arrays.append(result)
