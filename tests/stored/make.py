"""Writes what users store, as this version writes it: `python make.py FOLDER`.

Each folder is named for the format version of pickles that it holds. Its files never change.
"""

import pickle
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from archives import save_without_sources
from support import block_of, gradient_of, labels

import blockmap
from blockmap import Labels, TensorBlock, TensorMap


def block(dtype=torch.float64, first=0):
    values = torch.arange(first, first + 12).reshape(2, 2, 3).div(4).to(dtype)
    result = block_of(values, samples=[7, -(2**31)])
    gradient = gradient_of(result, [1, 0])
    gradient.add_gradient("cell", gradient_of(gradient))
    result.add_gradient("positions", gradient)
    result.add_gradient("charge", gradient_of(result, []))
    return result


def data():
    """What goes into files."""
    keys = labels(["l", "type"], [[1, 8], [0, -1]])
    tensor = TensorMap(keys, [block(), block(first=20)])
    tensor.set_info("unit", "Å")
    return {"labels": keys, "block": block(torch.bfloat16), "map": tensor}


def objects():
    """What goes into pickles, which keep more."""
    tensor = data()["map"]
    return data() | {
        "entry": tensor.keys[1],
        "trained": blockmap.requires_grad(tensor),
        "numpy": tensor.to(array_backend="numpy"),
        "meta": tensor.to("meta"),
    }


class Model(blockmap.nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets = {"all": data()["map"]}
        self.selection = labels("s", [7])

    def forward(self, tensor: TensorMap) -> TensorMap:
        loaded = blockmap.load_buffer(tensor.save_buffer()).to(torch.float64)
        shifted = blockmap.slice(
            blockmap.add(loaded, self.offsets["all"]), "samples", self.selection
        )
        merged = blockmap.sum_over_samples(shifted.keys_to_samples("type"), "s")
        values = merged.keys_to_properties("l").components_to_properties("c0").block().values
        axes = Labels.range("row", len(values)), Labels.range("column", values.shape[1])
        return TensorMap(Labels.single(), [TensorBlock(values, axes[0], [], axes[1])])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name, value in data().items():
        value.save(folder / f"{name}.mts")
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects(), protocol=4))
    torch.save(objects() | {"state": Model().state_dict()}, folder / "objects.pt")
    save_without_sources(Model(), folder / "model.pt")
