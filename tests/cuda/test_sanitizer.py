import os
import shutil
import subprocess
import sys
from pathlib import Path

from devices import lacking

CHOSEN = "(fused and (keys_ or mean or multiply or slice or every_dtype or long_groups))"


def test_compute_sanitizer_finds_nothing(gpu):
    if shutil.which("compute-sanitizer") is None:
        lacking("compute-sanitizer")
    tests = [Path(__file__).with_name(f"test_cuda_{name}.py") for name in ("results", "exchange")]
    chosen = f"({CHOSEN} or cannot_view or special) and not derivatives and not runs_ahead"
    # Torch probes the driver with calls that are meant to fail.
    tool = ["compute-sanitizer", "--error-exitcode", "9", "--report-api-errors", "no"]
    result = subprocess.run(
        [*tool, sys.executable, "-m", "pytest", "-q", *tests, "-k", f"{chosen} and not side"],
        # Each array is then an allocation of its own, whose bounds the tool knows.
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    assert "ERROR SUMMARY: 0 errors" in result.stdout + result.stderr
