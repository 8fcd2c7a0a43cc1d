"""Calls the operator of normalize.cpp: `python use.py build/libnormalize.so`."""

import sys

import torch

import blockmap
from blockmap import Labels, TensorMap

torch.ops.load_library(sys.argv[1])

values = torch.tensor([[3.0, 4.0], [0.0, 2.0]], requires_grad=True)
tensor = TensorMap(Labels.single(), [blockmap.block_from_array(values)])

normalized = blockmap.wrap(torch.ops.example.normalize(tensor)).block().values
normalized[0, 0].backward()
print(f"normalized: {normalized[0, 0]:.3f} {normalized[0, 1]:.3f}")
print(f"derivative: {values.grad[0, 0]:.3f} {values.grad[0, 1]:.3f}")
