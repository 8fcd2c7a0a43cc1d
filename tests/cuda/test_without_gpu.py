"""What can be checked of CUDA on any machine."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import kernels
import pytest
import standin
import torch
from producers import Producer
from support import run_python

import blockmap.cuda
from blockmap import from_dlpack

HERE = Path(__file__).parent
PATHS = os.pathsep.join(map(str, [HERE, HERE.parent, HERE.parent / "exchange"]))
with_cuda_build = pytest.mark.skipif(torch.version.cuda is None, reason="torch has no CUDA")


def test_the_shipped_ptx_is_that_of_the_source():
    is_current = kernels.compiled(kernels.SOURCE.read_text()) == kernels.PTX.read_text()
    assert is_current, "run `make generate`"
    with pytest.raises(RuntimeError, match="undefined"):
        kernels.compiled("__global__ void f() { g(); }")


@with_cuda_build
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_ptx_assembles(architecture, tmp_path):
    files = importlib.metadata.files("triton")
    assembler = next(file.locate() for file in files if file.name == "ptxas")
    command = [assembler, f"-arch={architecture}", "--warning-as-error", "--warn-on-spills"]
    subprocess.run([*command, kernels.PTX, "-o", tmp_path / "kernels.cubin"], check=True)


@with_cuda_build
def test_this_folder_against_the_stand_in(tmp_path):
    others = [path for path in sorted(HERE.glob("test_*.py")) if path.name != Path(__file__).name]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *others],
        env=os.environ | standin.environment(tmp_path) | {"BLOCKMAP_REQUIRE_GPU": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr[-5000:]


@with_cuda_build
def test_an_old_driver_and_the_end_of_the_process(tmp_path):
    source = """
        import atexit, threading
        atexit.register(lambda: print(producer.deletions))
        import torch, standin, blockmap
        from producers import Producer
        standin.install()
        producer = Producer(device_type=2)
        with standin.recording() as calls:
            tensor = blockmap.from_dlpack(producer).to_torch()
        print([name for name, *_ in calls])
        standin.library.standin_set_busy(True)
        del tensor
        timer = threading.Timer(0.3, standin.library.standin_set_busy, [False])
        timer.daemon = True
        timer.start()
        print(producer.deletions)
    """
    environment = standin.environment(tmp_path, "-DBEFORE_CUDA_12_5") | {"PYTHONPATH": PATHS}
    assert run_python(source, env=environment).splitlines() == ["['synchronize', 'wait']", "0", "1"]


def test_a_missing_driver_gives_a_clear_error():
    if torch.cuda.is_available():
        pytest.skip("this machine has a driver")
    producer = Producer(device_type=2)
    array, message = from_dlpack(producer), "CUDA memory needs the NVIDIA driver"
    for use in [array.to_torch, array.__dlpack__]:
        with pytest.raises(RuntimeError, match=message):
            use()
    producer.__dlpack_device__ = lambda: (2, 0)
    with pytest.raises(RuntimeError, match=message):
        from_dlpack(producer)
    del array, use
    assert producer.deletions == 1


def test_the_aten_executor_is_the_default():
    source = """
        import blockmap.cuda
        try:
            print(blockmap.cuda.get_executor())
        except ValueError as error:
            print(error)
    """
    for name, expected in [("", "aten"), ("fused", "fused"), ("x", "invalid BLOCKMAP_CUDA_EXEC")]:
        assert run_python(source, env={"BLOCKMAP_CUDA_EXECUTOR": name}).startswith(expected)
    with pytest.raises(ValueError, match='"aten" or "fused", got "fast"'):
        blockmap.cuda.set_executor("fast")


def test_a_variable_turns_skipping_into_failure():
    command = [sys.executable, "-m", "pytest", "-q", HERE / "test_sanitizer.py"]
    environment = os.environ | {"BLOCKMAP_REQUIRE_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "BLOCKMAP_REQUIRE_GPU is set, but this needs a GPU" in result.stdout
