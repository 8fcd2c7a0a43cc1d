"""Every reshape and operation, as a function of a library and a map."""

import copy

import torch
from support import arrays_of, build
from test_operations import DIFFERENTIABLE, OTHERS

import blockmap


def placed(spec, device, requires_grad=False):
    """The map of `spec` on `device`, and its arrays. They keep their strides."""
    spec = copy.deepcopy(spec)
    for block in arrays_of(spec):
        old = block.values
        new = torch.empty_strided(old.shape, old.stride(), dtype=old.dtype, device=device)
        block.values = new.copy_(old.to(device)).requires_grad_(requires_grad)
    return build(OnDevice(device), spec), [block.values for block in arrays_of(spec)]


class OnDevice:
    """The library, with labels that are made on a device."""

    TensorBlock, TensorMap = blockmap.TensorBlock, blockmap.TensorMap

    def __init__(self, device):
        self.Labels = lambda names, values: blockmap.Labels(names, values.to(device))


RESHAPES = {
    "keys_to_properties": lambda m, t: t.keys_to_properties(["a", "b"], 1.5),
    "keys_to_properties unsorted": lambda m, t: t.keys_to_properties("b", sort_samples=False),
    "keys_to_samples": lambda m, t: t.keys_to_samples(["b", "a"], -3),
    "keys_to_samples unsorted": lambda m, t: t.keys_to_samples("a", sort_samples=False),
    "components_to_properties": lambda m, t: (
        t.components_to_properties(t.component_names[:1]) if t.component_names else t
    ),
    "copy": lambda m, t: t.copy(),
    "positions": lambda m, t: m.slice(m.drop_empty_blocks(t), "samples", [-1]),
}
MAPS = RESHAPES | DIFFERENTIABLE | {name: OTHERS[name] for name in ["zeros", "ones", "detach"]}
