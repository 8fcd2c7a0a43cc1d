"""The shapes of what `torch.ops.blockmap.plan` returns."""

import json
import math

import torch


def _fake_plan(call: str, labels: list[torch.Tensor]) -> list[torch.Tensor]:
    tensors = list(labels)
    for terms, width in json.loads(call)["planned"]:
        if terms is None:
            size: int | torch.SymInt = torch.library.get_ctx().new_dynamic_size()
        else:
            size = torch.sym_sum([math.prod(tensors[i].shape[0] for i in term) for term in terms])
        shape, dtype = ([size], torch.int64) if width is None else ([size, width], torch.int32)
        tensors.append(torch.empty(shape, dtype=dtype, device="cpu"))
    return [*tensors[len(labels) :], torch.empty([], dtype=torch.int32, device="cpu")]


def register() -> None:
    """Lets the operator run on fake tensors."""
    torch.library.register_fake("blockmap::plan", _fake_plan)
