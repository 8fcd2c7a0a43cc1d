"""Code that was written for metatensor-torch, and knows nothing of blockmap.

`PYTHONPATH=.. python existing.py saved/0.10` makes the files that the tests load.
Those in saved/0.9 are from
metatensor-torch 0.9.1, metatensor-operations 0.5.0, metatensor-learn 0.5.0 and torch 2.11; those in
saved/0.10 from 0.10.9, 0.5.1, 0.6.3 and torch 2.15.
"""

import pickle
import sys
from pathlib import Path

import metatensor.torch as mts
import torch
from archives import save_without_sources
from metatensor.torch import Labels, TensorBlock, TensorMap
from metatensor.torch.learn import nn


def numbers(*shape):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).sin()


def features():
    blocks = []
    for atoms in [[0, 2], [0, 0], [1, 1]], [[1, 0], [0, 1]]:
        samples = Labels(["system", "atom"], torch.tensor(atoms))
        blocks.append(TensorBlock(numbers(len(atoms), 4), samples, [], Labels.range("n", 4)))
    tensor = TensorMap(Labels("type", torch.tensor([[8], [1]])), blocks)
    tensor.set_info("unit", "eV")
    return tensor


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        outputs = [Labels.range("energy", 2)] * 2
        self.linear = nn.Linear(features().keys, 4, out_properties=outputs)
        for parameter in self.parameters():
            parameter.data = numbers(*parameter.shape)
        scales = {"all": [features()]}
        if hasattr(self, "_mts_buffer_names"):
            self.register_buffer("scales", scales)
        else:
            self.scales = scales

    def forward(self, tensor: TensorMap) -> dict[str, TensorMap]:
        scales = self.scales["all"][0]
        assert scales.dtype == tensor.dtype
        atoms = self.linear(mts.multiply(tensor, scales.to(device=tensor.device)))
        energy = mts.sum_over_samples(atoms.keys_to_samples("type"), ["atom", "type"])
        return {"energy": mts.add(energy, 0.5)}


def data():
    block = features().block(1).to(torch.float64)  # 0.9 saves a block in no other dtype.
    return {"map": features(), "block": block, "labels": features().keys}


def schemas():
    found = [*torch._C._jit_get_custom_class_schemas(), *torch._C._jit_get_all_schemas()]
    ours = sorted(str(schema) for schema in found if "metatensor" in str(schema))
    return [schema.replace("__torch__.torch.classes.metatensor.", "") for schema in ours]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    save_without_sources(Model(), folder / "model.pt")
    mts.save(folder / "input.mts", features())
    mts.save(folder / "energy.mts", Model()(features())["energy"])
    (folder / "data.pickle").write_bytes(pickle.dumps(data()))
    torch.save(data() | {"linear": Model().linear}, folder / "data.pt")
    (folder / "schemas.txt").write_text("\n".join(schemas()) + "\n")
