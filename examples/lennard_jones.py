"""Fits the energies and forces of small Lennard-Jones clusters.

Builds a pair descriptor with position gradients, saves and reloads it, merges it inside a scripted
model, trains that model, and checks that a saved copy predicts the same.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

# Torch 2.16 keeps TorchScript only under these names; earlier versions have them too.
from torch.jit._script import script
from torch.jit._serialization import load as load_script
from torch.jit._serialization import save as save_script

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

TYPES = torch.tensor([18, 18, 18, 18, 18, 36, 36, 36])  # argon and krypton
SIGMA, EPSILON = torch.tensor([1.0] * 5 + [1.07] * 3), torch.tensor([1.0] * 5 + [1.4] * 3)
CENTRES = 0.75 + 2.0 * torch.linspace(0, 1, 16) ** 1.5
WIDTHS = 1.1 * torch.gradient(CENTRES)[0]


@contextmanager
def timed(step: str) -> Iterator[None]:
    """Prints how long a step took."""
    start = time.perf_counter()
    yield
    print(f"{step:<28}{(time.perf_counter() - start) * 1e3:9.1f} ms")


def clusters(count: int) -> torch.Tensor:
    """Shaken cubes, as positions of shape [system, atom, xyz]."""
    cube = 1.25 * torch.cartesian_prod(*[torch.arange(2.0)] * 3)
    return cube + 0.24 * (torch.rand(count, 8, 3) - 0.5)


def lennard_jones(positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The reference energies and forces."""
    positions = positions.clone().requires_grad_()
    i, j = torch.triu_indices(8, 8, 1)
    ratio = (SIGMA[i] + SIGMA[j]) / 2 / (positions[:, i] - positions[:, j]).norm(dim=-1)
    energies = (4 * (EPSILON[i] * EPSILON[j]).sqrt() * (ratio**12 - ratio**6)).sum(1)
    return energies.detach(), -torch.autograd.grad(energies.sum(), positions)[0]


def pair_block(positions: torch.Tensor, center_type: int, neighbor_type: int) -> TensorBlock:
    """For each atom of one type, Gaussians of the distances to those of another."""
    centers = torch.nonzero(center_type == TYPES).flatten()
    is_self = centers[:, None] == torch.arange(8)
    is_pair = (neighbor_type == TYPES) & ~is_self
    vectors = positions[:, None] - positions[:, centers, None]  # [system, center, atom, xyz]
    distances = vectors.norm(dim=-1, keepdim=True).clamp(min=1e-9)
    scaled = (distances - CENTRES) / WIDTHS
    terms = torch.exp(-(scaled**2)) * is_pair[..., None]
    slopes = (vectors / distances)[..., None] * (-2 * scaled / WIDTHS * terms)[..., None, :]
    slopes[:, is_self] = -slopes.sum(2)

    samples = torch.cartesian_prod(torch.arange(len(positions)), centers)
    properties = Labels.range("n", len(CENTRES))
    values = terms.sum(2).flatten(0, 1)
    block = TensorBlock(values, Labels(["system", "atom"], samples), [], properties)

    # Only the centre and its neighbours of this type move the values.
    moves = (is_pair | is_self).repeat(len(positions), 1)
    sample, atom = torch.nonzero(moves).T
    rows = Labels(["sample", "system", "atom"], torch.stack([sample, samples[sample, 0], atom], 1))
    gradient = slopes.flatten(0, 1)[moves]
    block.add_gradient(
        "positions", TensorBlock(gradient, rows, [Labels.range("xyz", 3)], properties)
    )
    return block


def descriptor(positions: torch.Tensor) -> TensorMap:
    """One block for each pair of types."""
    keys = Labels(["center_type", "neighbor_type"], torch.cartesian_prod(*[TYPES.unique()] * 2))
    return TensorMap(keys, [pair_block(positions, *key) for key in keys])


class Potential(torch.nn.Module):
    """A linear model, with its own weights for each type of centre."""

    def __init__(self) -> None:
        super().__init__()
        self.neighbors = Labels("neighbor_type", TYPES.unique().reshape(-1, 1))
        self.weights = torch.nn.Parameter(torch.zeros(2, 2 * len(CENTRES), 1))

    def forward(self, features: TensorMap, systems: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The energy of each system, and the force on each atom."""
        merged = features.keys_to_properties(self.neighbors)
        energy = Labels.range("energy", 1)
        blocks: list[TensorBlock] = []
        for index, block in enumerate(merged.blocks()):
            weights, old = self.weights[index], block.gradient("positions")
            new = TensorBlock(block.values @ weights, block.samples, [], energy)
            slopes = TensorBlock(old.values @ weights, old.samples, old.components, energy)
            new.add_gradient("positions", slopes)
            blocks.append(new)

        atoms = TensorMap(merged.keys, blocks).keys_to_samples("center_type").block()
        gradient = atoms.gradient("positions")
        moved = 8 * gradient.samples.column("system") + gradient.samples.column("atom")
        energies = torch.zeros(systems).index_add(
            0, atoms.samples.column("system"), atoms.values[:, 0]
        )
        forces = torch.zeros(8 * systems, 3).index_add(0, moved, -gradient.values[:, :, 0])
        return energies, forces.reshape(systems, 8, 3)


def fit(model: torch.nn.Module, features: TensorMap, targets: tuple[torch.Tensor, ...]) -> None:
    """Minimises the squared errors of the energies and the forces."""
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=250, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        predictions = model(features, len(targets[0]))
        total = sum(map(torch.nn.functional.mse_loss, predictions, targets))
        total.backward()
        return total

    optimizer.step(loss)


def main(folder: Path) -> None:
    """Runs the whole job, with its files in `folder`."""
    torch.manual_seed(0)
    train, test = clusters(400), clusters(100)
    with timed("build the descriptor"):
        features = descriptor(train)
    with timed("save it"):
        features.save(folder / "features.mts")
    with timed("load it"):
        features = blockmap.load(folder / "features.mts")
    with timed("merge it"):
        features.keys_to_properties("neighbor_type").keys_to_samples("center_type")
    model = script(Potential())
    with timed("fit the scripted model"):
        fit(model, features, lennard_jones(train))
    with timed("save and reload the model"):
        save_script(model, folder / "potential.pt")
        reloaded = load_script(folder / "potential.pt")

    print(f"\n{features}\n")
    predictions = reloaded(descriptor(test), len(test))
    torch.testing.assert_close(predictions, model(descriptor(test), len(test)))
    for name, predicted, true in zip(
        ["energy", "force"], predictions, lennard_jones(test), strict=True
    ):
        error = (predicted - true).square().mean().sqrt()
        print(f"{name} RMSE on new clusters: {error:.4f} ({error / true.std():.1%} of the spread)")
        assert error < 0.05 * true.std()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "`torch.jit.*deprecated")
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
