"""Saves a scripted potential for main.cpp: `python potential.py potential.pt`."""

import sys

import torch

# These are `torch.jit.script` and `torch.jit.save` up to torch 2.15.
from torch.jit._script import script
from torch.jit._serialization import save

import blockmap
from blockmap import Labels, TensorBlock, TensorMap


class LennardJones(blockmap.nn.Module):
    """From the positions of the atoms of one system, the energy of each atom."""

    def __init__(self, epsilon: float = 1.0, sigma: float = 1.0) -> None:
        super().__init__()
        self.constants = blockmap.block_from_array(torch.tensor([[epsilon, sigma]]))
        self.properties = Labels.range("energy", 1)

    def forward(self, positions: TensorMap) -> TensorMap:
        """Takes one block of shape `[atoms, xyz, 1]`."""
        atoms = positions.block()
        epsilon, sigma = self.constants.values[0].unbind()
        separations = atoms.values[:, None] - atoms.values
        # An infinite distance keeps an atom from acting on itself.
        own = torch.full([len(atoms)], torch.inf, device=atoms.device).diag()
        powers = (sigma * sigma / (separations.square().sum([2, 3]) + own)) ** 3
        energies = 2 * epsilon * (powers * (powers - 1)).sum(1, keepdim=True)
        return TensorMap(
            positions.keys, [TensorBlock(energies, atoms.samples, [], self.properties)]
        )


if __name__ == "__main__":
    save(script(LennardJones()), sys.argv[1])
