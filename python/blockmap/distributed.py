"""Collectives for maps. Each returns a new map, outside autograd, and leaves its argument alone.

Every rank of the group must make the same call. They first compare what they were given, so that a
mistake on one rank raises on all of them, and the group stays usable.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ._files import as_bytes
from ._library import native
from ._map import TensorMap
from ._object import NotEqualError, wrap
from .data import data_origin, data_origin_name

__all__ = ["all_gather", "all_reduce", "broadcast"]

_map = native.TensorMap
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Offer(NamedTuple):
    """What a rank tells the others about its map."""

    device: str
    dtype: str
    backend: str
    digest: bytes


class _Parcel:
    """A map as its labels, and all its values in one vector, which takes one collective."""

    def __init__(self, tensor: Any) -> None:
        if not isinstance(tensor, TensorMap):
            raise TypeError(f"expected a TensorMap, got {type(tensor).__name__}")
        self.tensor = tensor = wrap(tensor)
        if tensor.device.type == "meta":
            raise ValueError("expected a map with values, got one on the meta device")
        self.data = _flattened(tensor)
        self.outline = native.ops.detach(tensor).to(device="meta", array_backend="torch")
        # A foreign origin means nothing to another process.
        backend = "numpy" if data_origin_name(data_origin(tensor)) == "numpy" else "torch"
        digest = hashlib.sha256(as_bytes(_map.getstate(self.outline)[1])).digest()
        self.offer = _Offer(tensor.device.type, str(tensor.dtype), backend, digest)


def _flattened(tensor: TensorMap) -> torch.Tensor:
    """The bytes of one array after another."""
    # Torch cannot copy every dtype, but it can copy integers of the same size.
    bits = _INTEGERS.get(tensor.dtype.itemsize, tensor.dtype)
    arrays = [array.detach().resolve_conj().resolve_neg() for array in _map.arrays(tensor)]
    parts = [array.view(bits).reshape(-1) for array in arrays]
    return torch.cat([torch.empty(0, dtype=bits, device=tensor.device), *parts]).view(torch.uint8)


def _size(outline: TensorMap) -> int:
    return sum(array.nbytes for array in _map.arrays(outline))


def _filled(outline: TensorMap, data: torch.Tensor) -> TensorMap:
    """`outline` with views of the bytes at the start of `data` as its arrays."""
    hollow = _map.arrays(outline)
    values = data[: _size(outline)].view(outline.dtype).split([array.numel() for array in hollow])
    arrays = [part.view(array.shape) for part, array in zip(values, hollow, strict=True)]
    return _map.with_arrays(outline, arrays).to(data.device)


def _gathered(item: Any, group: dist.ProcessGroup | None) -> dict[int, Any]:
    """The `item` of each process, by its global rank, in the order of the group."""
    ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
    items = [None] * len(ranks)
    dist.all_gather_object(items, item, group)
    return dict(zip(ranks, items, strict=True))


def _require_same(what: str, by_rank: dict[int, str]) -> None:
    (first, expected), *others = by_rank.items()
    for rank, found in others:
        if found != expected:
            raise NotEqualError(
                f"the {what} differ: {expected} on rank {first}, {found} on rank {rank}"
            )


def _begin(
    call: str, prepare: Callable[[], _Parcel | None], group: dist.ProcessGroup | None
) -> tuple[Any, dict[int, Any]]:
    """This rank's parcel and the offer of each, once all are ready for the same call."""
    if dist.get_rank(group) < 0:
        raise ValueError(f"rank {dist.get_rank()} is not in the group that it gave to {call}")
    parcel, cause, failure = None, None, None
    try:
        parcel = prepare()
    except Exception as error:
        kinds = (kind for kind in [TypeError, ValueError] if isinstance(error, kind))
        cause, failure = error, (next(kinds, RuntimeError), str(error))
    reports = _gathered((call, failure, parcel.offer if parcel else None), group)
    _require_same("calls", {rank: report[0] for rank, report in reports.items()})
    for rank, (_, failure, _) in reports.items():
        if failure is not None:
            raise failure[0](f"{call} failed on rank {rank}: {failure[1]}") from cause
    offers = {rank: offer for rank, (_, _, offer) in reports.items() if offer is not None}
    _require_same("devices", {rank: offer.device for rank, offer in offers.items()})
    return parcel, offers


def broadcast(
    tensor: TensorMap | None, src: int = 0, group: dist.ProcessGroup | None = None
) -> TensorMap:
    """A copy of the map that the process with the global rank `src` gave.

    The others can give `None`; their argument is ignored. A map on an accelerator arrives on the
    current one of each process.
    """

    def prepare() -> _Parcel | None:
        ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
        if src not in ranks:
            raise ValueError(f"expected one of the ranks {ranks} as `src`, got {src!r}")
        return _Parcel(tensor) if dist.get_rank() == src else None

    parcel, offers = _begin(f"broadcast(src={src})", prepare, group)
    outlines: list[Any] = [parcel.outline if parcel else None]
    dist.broadcast_object_list(outlines, src, group)
    if parcel:
        data = parcel.data
    else:
        data = torch.empty(_size(outlines[0]), dtype=torch.uint8, device=offers[src].device)
    dist.broadcast(data, src, group)
    return _filled(outlines[0], data).copy().to(array_backend=offers[src].backend)


def all_reduce(
    tensor: TensorMap,
    op: dist.ReduceOp | dist.ReduceOp.RedOpType | None = None,
    group: dist.ProcessGroup | None = None,
) -> TensorMap:
    """The sum of the maps of all ranks, element by element, or their reduction by another `op`.

    They must have one dtype and equal metadata, but blocks and gradients can be in any order. The
    result has the order and the `info` of `tensor`. Only a sum or an average can have gradients.
    """
    op = dist.ReduceOp.SUM if op is None else op
    name = getattr(getattr(op, "op", op), "name", repr(op))

    def prepare() -> _Parcel:
        if not isinstance(op, dist.ReduceOp):
            raise TypeError(f"expected a torch.distributed.ReduceOp, got {op!r}")
        parcel = _Parcel(tensor)
        if name not in ("SUM", "AVG", "PREMUL_SUM") and len(_map.arrays(tensor)) > len(tensor):
            raise ValueError(f"the {name} of gradients is not a gradient: use `remove_gradients`")
        return parcel

    parcel, offers = _begin(f"all_reduce(op={name})", prepare, group)
    common, data = parcel.outline, parcel.data
    if len({offer.digest for offer in offers.values()}) > 1:
        (first, common), *others = _gathered(parcel.outline, group).items()
        for rank, outline in others:
            try:
                native.ops.ordered_like(outline, common)
            except ValueError as error:
                raise NotEqualError(
                    f"the maps of ranks {first} and {rank} differ: {error}"
                ) from None
        _require_same("dtypes", {rank: offer.dtype for rank, offer in offers.items()})
        data = _flattened(native.ops.ordered_like(parcel.tensor, common))
    dist.all_reduce(data.view(common.dtype), op, group)
    reduced = native.ops.ordered_like(_filled(common, data), parcel.outline)
    result = _map.with_arrays(parcel.outline, _map.arrays(reduced)).to(data.device)
    return result.copy().to(array_backend=parcel.offer.backend)


def all_gather(
    tensor: TensorMap,
    different_keys: str = "union",
    add_dimension: str | None = None,
    group: dist.ProcessGroup | None = None,
) -> TensorMap:
    """The maps of all ranks, joined along their samples as the items of `collate` are.

    Samples must not repeat, unless `add_dimension` names a new last dimension, which holds the rank
    in the group. A rank with nothing to add gives a map with no blocks.
    """
    call = f"all_gather(different_keys={different_keys!r}, add_dimension={add_dimension!r})"
    parcel, _ = _begin(call, lambda: _Parcel(tensor), group)
    outlines = list(_gathered(parcel.outline, group).values())
    # Gloo gathers only vectors of one length.
    own = torch.nn.functional.pad(parcel.data, (0, max(map(_size, outlines)) - len(parcel.data)))
    parts = [torch.empty_like(own) for _ in outlines]
    dist.all_gather(parts, own, group)
    # Every rank now has the same maps, and so the same result or the same error.
    joined = native.ops.collate(list(map(_filled, outlines, parts)), different_keys, add_dimension)
    return joined.to(array_backend=parcel.offer.backend)
