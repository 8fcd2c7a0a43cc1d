"""The results of either library as plain data, to compare them and to count their bytes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch


@dataclass
class Content:
    """All that is in some objects, in order."""

    outline: list[Any] = field(default_factory=list)
    labels: list[torch.Tensor] = field(default_factory=list)
    arrays: list[torch.Tensor] = field(default_factory=list)

    def add(self, value: Any) -> "Content":
        """Adds labels, a block, a map, an array, a plain value, or a list of any of those."""
        if isinstance(value, list | tuple):
            for item in value:
                self.add(item)
        elif isinstance(value, torch.Tensor | np.ndarray):
            self.arrays.append(as_tensor(value))
            self.outline.append(tuple(value.shape))
        elif hasattr(value, "keys_to_samples"):
            self.add([value.keys, value.blocks()])
        elif hasattr(value, "add_gradient"):
            gradients = sorted(value.gradients(), key=lambda pair: pair[0])
            self.add([value.values, value.samples, value.components, value.properties, gradients])
        elif hasattr(value, "names"):
            self.labels.append(as_tensor(value.values))
            self.outline.append(list(value.names))
        elif value is not None:
            self.outline.append(str(value))
        return self

    def joined(self) -> tuple[list[Any], np.ndarray, np.ndarray]:
        """The outline, all the entries of labels, and all the elements of arrays."""
        parts = (
            [np.zeros(0, np.int8), *(a.cpu().numpy().ravel() for a in arrays)]
            for arrays in (self.labels, self.arrays)
        )
        return self.outline, *map(np.concatenate, parts)


def as_tensor(array: Any) -> torch.Tensor:
    """The elements of a tensor or a NumPy array."""
    return array.detach() if isinstance(array, torch.Tensor) else torch.tensor(np.asarray(array))


def content(value: Any) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """What `assert_agree` compares."""
    return Content().add(value).joined()


def assert_agree(ours: Any, theirs: Any, tolerance: float = 1e-3) -> None:
    """Compares the results of `content`. Labels and integers must be equal."""
    assert ours[0] == theirs[0], f"the outlines differ: {ours[0][:9]} and {theirs[0][:9]}"
    assert np.array_equal(ours[1], theirs[1]), "the labels differ"
    if not np.array_equal(ours[2], theirs[2]):
        tolerance = tolerance if theirs[2].dtype.kind == "f" else 0
        np.testing.assert_allclose(ours[2], theirs[2], rtol=tolerance, atol=tolerance)
