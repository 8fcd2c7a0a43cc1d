"""What needs NumPy to be defined."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._dlpack import Array
from .data import _kept


class ExternalCpuArray(np.ndarray[Any, Any]):
    """A NumPy array over foreign host memory.

    It and its views keep the memory and `parent` alive; copies and results of arithmetic do not.
    """

    def __new__(cls, array: Array, parent: Any) -> ExternalCpuArray:
        return np.from_dlpack(_kept(array, parent, "cpu")).view(cls)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array
