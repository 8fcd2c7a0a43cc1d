"""Times one metatensor-learn training loop on metatensor-torch, then in the drop-in mode."""

import math
import statistics
import subprocess
import sys
import time
import warnings

import torch

MAPS, BLOCKS, ATOMS, FEATURES, BATCH, EPOCHS = 256, 20, 8, 32, 16, 6


def train() -> None:
    """Prints the median time of an epoch after the first, and the last loss."""
    warnings.simplefilter("ignore", FutureWarning)
    import metatensor.torch as mts
    from metatensor.torch import Labels, TensorBlock, TensorMap
    from metatensor.torch.learn import data, nn

    keys = Labels.range("type", BLOCKS)

    def random_map(system: int, width: int) -> TensorMap:
        atoms = Labels(["system", "atom"], torch.tensor([[system, i] for i in range(ATOMS)]))
        arrays = [torch.randn(ATOMS, width) for _ in range(BLOCKS)]
        return TensorMap(
            keys, [TensorBlock(a, atoms, [], Labels.range("n", width)) for a in arrays]
        )

    torch.manual_seed(0)
    dataset = data.Dataset(
        x=[random_map(system, FEATURES) for system in range(MAPS)],
        y=[random_map(system, 1) for system in range(MAPS)],
    )
    loader = data.DataLoader(dataset, data.group_and_join, batch_size=BATCH, shuffle=True)
    model = nn.Linear(keys, FEATURES, out_properties=[Labels.range("n", 1)] * BLOCKS)
    optimizer = torch.optim.Adam(model.parameters())

    seconds = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for batch in loader:
            optimizer.zero_grad()
            errors = mts.subtract(model(batch.x), batch.y)
            loss = sum(block.values.square().mean() for block in errors.blocks())
            loss.backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds[1:]), loss.item())


def measured(*launcher: str) -> list[float]:
    """What `train` prints in a new process."""
    output = subprocess.check_output([sys.executable, *launcher, __file__, "train"], text=True)
    return [float(word) for word in output.split()]


if __name__ == "__main__" and sys.argv[1:] == ["train"]:
    train()
elif __name__ == "__main__":
    (theirs, their_loss), (ours, our_loss) = measured(), measured("-m", "blockmap.compat")
    assert math.isclose(our_loss, their_loss, rel_tol=1e-4), (our_loss, their_loss)
    print(f"epoch: ours {ours * 1e3:.0f} ms, peer {theirs * 1e3:.0f} ms, {theirs / ours:.1f}x")
