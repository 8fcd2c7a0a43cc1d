"""Choosing what moves and sums data on CUDA devices."""

from ._library import native

__all__ = ["get_executor", "set_executor"]


def get_executor() -> str:
    """The executor for CUDA tensors: `"aten"`, unless `BLOCKMAP_CUDA_EXECUTOR` or
    `set_executor` says otherwise."""
    return native.ops.cuda_executor(None)


def set_executor(name: str) -> None:
    """Selects `"aten"` or `"fused"` for all threads. The fused one has not been run on a GPU."""
    native.ops.select_cuda_executor(name)
