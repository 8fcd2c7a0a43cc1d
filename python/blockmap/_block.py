"""`TensorBlock`."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from . import _files
from ._arrays import ArrayHolder
from ._labels import Labels
from ._library import native

_block = native.TensorBlock


class TensorBlock(ArrayHolder):
    """An array of shape `[samples, *components, properties]`, with labels for each of those axes.

    The block shares `values`, with its autograd history. Each component has one dimension, of its
    own name, and at least one entry. The labels must be on the device of the values.
    """

    _rows = _block

    def __init__(
        self,
        values: torch.Tensor,
        samples: Labels,
        components: Sequence[Labels],
        properties: Labels,
    ) -> None:
        _block.init(self, values, samples, components, properties)

    load = staticmethod(_files.load_block)
    load_buffer = staticmethod(_files.load_block_buffer)

    @property
    def values(self) -> torch.Tensor:
        """The array. It can be written to, but not replaced."""
        return _block.values(self)

    @values.setter
    def values(self, values: torch.Tensor) -> None:
        _block.set_values(self, values)

    @property
    def samples(self) -> Labels:
        """The labels of the first axis."""
        return _block.samples(self)

    @property
    def components(self) -> list[Labels]:
        """The labels of each axis between the first and the last."""
        return _block.components(self)

    @property
    def properties(self) -> Labels:
        """The labels of the last axis."""
        return _block.properties(self)

    @property
    def shape(self) -> list[int]:
        """The number of entries along each axis."""
        return _block.shape(self)

    def add_gradient(self, parameter: str, gradient: TensorBlock) -> None:
        """Stores the gradient of the values with respect to `parameter`.

        Its first sample dimension, `sample`, gives the row of this block that each of its rows
        differentiates. It has the dtype and the properties of this block, and its components end
        with those of this block. Maps already built from this block do not change.
        """
        _block.add_gradient(self, parameter, gradient)

    def gradient(self, parameter: str) -> TensorBlock:
        """The gradient with respect to `parameter`."""
        return _block.gradient(self, parameter)

    def has_gradient(self, parameter: str) -> bool:
        """Whether there is a gradient with respect to `parameter`."""
        return _block.has_gradient(self, parameter)

    def gradients_list(self) -> list[str]:
        """The parameters of the gradients, in the order in which they were added."""
        return _block.gradients_list(self)

    def gradients(self) -> list[tuple[str, TensorBlock]]:
        """Each parameter with its gradient."""
        return _block.gradients(self)
