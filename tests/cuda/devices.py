"""What the CUDA tests share."""

import contextlib
import os
import time
import warnings

import pytest
import torch

# About a fifth of a second, which is far longer than the host takes to queue the rest of a test.
DELAY = 400_000_000


def lacking(what):
    """Skips the test, or fails it on a machine that is meant to have everything."""
    if os.environ.get("BLOCKMAP_REQUIRE_GPU"):
        pytest.fail(f"BLOCKMAP_REQUIRE_GPU is set, but this needs {what}")
    pytest.skip(f"this needs {what}")


@contextlib.contextmanager
def no_synchronisation():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


def delay():
    """Keeps the current stream busy."""
    torch.cuda._sleep(DELAY)


def warm_up(device):
    """Loads the kernels that the tests of ordering use, since loading one waits for the device."""
    values = torch.zeros(1 << 16, device=device)
    values.fill_(1).copy_(values.clone())
    torch.cuda._sleep(1)
    torch.cuda.synchronize(device)


def eventually(condition):
    """Waits for the thread that releases memory."""
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
