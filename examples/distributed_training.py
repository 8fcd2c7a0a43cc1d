"""Trains a model whose input and output are maps, on 1, 2, 4, 8 or 16 processes.

    torchrun --nproc-per-node 2 examples/distributed_training.py

Each process loads its share of every batch from files. Up to rounding, the result does not depend
on how many processes there are.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import blockmap
from blockmap import Labels, TensorBlock, TensorMap

TYPES = [1, 6, 8, 16]
ABUNDANCE = torch.tensor([8.0, 4.0, 3.0, 0.3])  # Some batches have no sulphur.
SYSTEMS, FEATURES, BATCH = 64, 6, 16


def molecule(system: int) -> tuple[TensorMap, TensorMap]:
    """Made-up features of each atom, and charges that depend on them. Blocks hold one atom type."""
    generator = torch.Generator().manual_seed(system)
    types = torch.tensor(TYPES)[
        torch.multinomial(ABUNDANCE, 4 + system % 5, True, generator=generator)
    ]
    features, charges = [], []
    for atom_type in types.unique().tolist():
        atoms = torch.nonzero(types == atom_type)
        samples = Labels(["system", "atom"], torch.cat([torch.full_like(atoms, system), atoms], 1))
        values = 5 + 3 * torch.randn(len(atoms), FEATURES, generator=generator)
        charge = (values - 5) @ torch.cos(atom_type * torch.arange(FEATURES))[:, None] / 10
        features.append(TensorBlock(values, samples, [], Labels.range("feature", FEATURES)))
        charges.append(TensorBlock(charge, samples, [], Labels.range("charge", 1)))
    keys = Labels("type", types.unique()[:, None])
    return TensorMap(keys, features), TensorMap(keys, charges)


class Molecules(Dataset):
    """Some molecules, each in two files."""

    def __init__(self, folder: Path, systems: range) -> None:
        self.folder, self.systems = folder, systems

    def __len__(self) -> int:
        return len(self.systems)

    def __getitem__(self, index: int) -> dict[str, TensorMap]:
        stem = self.folder / str(self.systems[index])
        return {name: blockmap.load(f"{stem}-{name}.mts") for name in ["features", "charges"]}


class Model(torch.nn.Module):
    """One linear layer for each atom type, on centred features."""

    def __init__(self, mean: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.layers = torch.nn.ModuleDict({str(t): torch.nn.Linear(FEATURES, 1) for t in TYPES})

    def forward(self, features: TensorMap) -> TensorMap:
        properties = Labels.range("charge", 1).to(features.device)
        blocks = []
        for key, block in features.items():
            charges = self.layers[str(key["type"])](block.values - self.mean)
            blocks.append(TensorBlock(charges, block.samples, [], properties))
        return TensorMap(features.keys, blocks)


def squared_error(predicted: TensorMap, expected: TensorMap) -> torch.Tensor:
    """Summed over all the atoms."""
    return sum(block.values.square().sum() for block in predicted - expected)


def mean_feature(features: TensorMap) -> torch.Tensor:
    """The mean over the atoms of all processes."""
    atoms = features.keys_to_samples("type")
    total, count = (
        blockmap.distributed.all_reduce(blockmap.sum_over_samples(part, atoms.sample_names))
        for part in [atoms, blockmap.ones_like(atoms)]
    )
    return (total / count).block().values


def train(folder: Path, device: torch.device) -> TensorMap:
    """Fits the model, and returns its predictions for all the molecules."""
    rank, size = dist.get_rank(), dist.get_world_size()
    share = blockmap.collate(list(Molecules(folder, range(rank, SYSTEMS, size))))
    features = share["features"].to(device)

    torch.manual_seed(0)
    model = Model(mean_feature(features)).to(device)
    # A layer is unused when the batch has no atom of its type.
    parallel = DistributedDataParallel(model, find_unused_parameters=True)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.7)

    dataset = Molecules(folder, range(SYSTEMS))
    sampler = DistributedSampler(dataset)
    loader = DataLoader(
        dataset, BATCH // size, sampler=sampler, num_workers=1, persistent_workers=True
    )
    for epoch in range(30):
        sampler.set_epoch(epoch)
        for batch in loader:
            predicted = parallel(batch["features"].to(device))
            loss = squared_error(predicted, batch["charges"].to(device)) / loader.batch_size
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    with torch.no_grad():
        return blockmap.distributed.all_gather(model(features)).to("cpu")


def main() -> None:
    """Gives each process the same files, trains, and reports from one process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="use one GPU for each process")
    parser.add_argument("--output", help="a file to save the predictions to")
    options = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    device = torch.device("cpu")
    if options.cuda:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if options.cuda else "gloo")

    with tempfile.TemporaryDirectory() as folder:
        molecules = [molecule(system) for system in range(SYSTEMS)]
        for system, (features, charges) in enumerate(molecules):
            features.save(f"{folder}/{system}-features.mts")
            charges.save(f"{folder}/{system}-charges.mts")
        predicted = blockmap.sort(train(Path(folder), device))

    if dist.get_rank() == 0:
        _, expected = blockmap.collate(molecules)
        error = squared_error(predicted, expected) / sum(map(len, expected))
        print(f"root mean square error: {error.sqrt():.6f}")
        if options.output:
            predicted.save(options.output)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
