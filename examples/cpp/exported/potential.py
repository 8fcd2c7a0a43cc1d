"""Compiles a potential for main.cpp: `python potential.py potential.pt2 positions.mts`."""

import sys

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import blockmap
from blockmap import Labels, TensorBlock, TensorMap


class Springs(torch.nn.Module):
    """Ties each atom to the centre of its system, with a spring whose energy is a network's."""

    def __init__(self) -> None:
        super().__init__()
        layers = torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
        self.network = torch.nn.Sequential(*layers).double()

    def energies(self, positions: torch.Tensor, atoms: TensorBlock) -> TensorBlock:
        """The energy of each system. Systems must be numbered from zero."""
        moved = TensorBlock(positions, atoms.samples, atoms.components, atoms.properties)
        centres = blockmap.mean_over_samples_block(moved, "atom").values
        squares = (positions - centres[atoms.samples["system"]]).square().sum(1)
        per_atom = TensorBlock(self.network(squares), atoms.samples, [], Labels.range("energy", 1))
        return blockmap.sum_over_samples_block(per_atom, "atom")

    def forward(self, positions: TensorMap) -> TensorMap:
        """From one block of shape `[atoms, xyz, 1]`, energies with their gradient: minus forces."""
        atoms = positions.block()

        def total(values: torch.Tensor) -> torch.Tensor:
            return self.energies(values, atoms).values.sum()

        gradient = torch.func.grad(total)(atoms.values)
        result, rows = self.energies(atoms.values, atoms), atoms.samples.rename("system", "sample")
        result = TensorBlock(result.values, result.samples, [], result.properties)
        result.add_gradient(
            "positions", TensorBlock(gradient, rows, atoms.components, result.properties)
        )
        return TensorMap(positions.keys, [result])


def random_positions(counts: list[int]) -> TensorMap:
    """Systems with these numbers of atoms."""
    rows = [[system, atom] for system, count in enumerate(counts) for atom in range(count)]
    axes = Labels(["system", "atom"], torch.tensor(rows)), [Labels.range("xyz", 3)], Labels.single()
    block = TensorBlock(torch.randn(len(rows), 3, 1, dtype=torch.float64), *axes)
    return TensorMap(Labels.single(), [block])


def model() -> Springs:
    """The potential, with the same weights each time."""
    torch.manual_seed(0)
    return Springs().requires_grad_(False)


if __name__ == "__main__":
    example = random_positions([3, 4])
    shapes = (blockmap.dynamic_shapes(example),)
    # Export cannot follow a derivative itself, so this first writes it out as plain operators.
    graph = make_fx(model(), tracing_mode="symbolic", _allow_non_fake_inputs=True)(example)
    program = torch.export.export(graph, (example,), dynamic_shapes=shapes)
    torch._inductor.aoti_compile_and_package(program, package_path=sys.argv[1])
    random_positions([2, 5, 3]).save(sys.argv[2])
