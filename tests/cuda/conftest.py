"""These tests need a GPU. `test_without_gpu.py` also runs them against the stand-in for one."""

import importlib
import os
import sys
from pathlib import Path

import pytest
import standin
import torch
from devices import lacking

import blockmap.cuda

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ["exchange", "operations"]]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if standin.library:
    standin.install()


@pytest.fixture
def cuda():
    """A device, which may be that of the stand-in."""
    if not torch.cuda.is_available():
        lacking("a GPU")
    yield torch.device("cuda:0")
    for index in range(min(2, torch.cuda.device_count())):
        torch.cuda.synchronize(index)


@pytest.fixture
def gpu(cuda):
    """A real device."""
    if standin.library:
        pytest.skip("the stand-in cannot show this")
    return cuda


@pytest.fixture
def second(cuda):
    """A device that is not the current one."""
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    return torch.device("cuda:1")


@pytest.fixture
def driver():
    """The controls of the stand-in."""
    if not standin.library:
        pytest.skip("test_without_gpu.py runs this against the stand-in")
    yield standin.library
    standin.library.standin_set_busy(False)
    assert standin.library.standin_context_depth() == 0


@pytest.fixture(params=["aten", "fused"])
def executor(request, cuda):
    before = blockmap.cuda.get_executor()
    blockmap.cuda.set_executor(request.param)
    yield request.param
    blockmap.cuda.set_executor(before)


@pytest.fixture
def cupy(gpu):
    if importlib.util.find_spec("cupy") is None:
        lacking("CuPy")
    return importlib.import_module("cupy")


@pytest.fixture
def jax(gpu):
    module = importlib.import_module("jax")
    if module.default_backend() == "cpu":
        lacking("JAX with CUDA")
    return module
