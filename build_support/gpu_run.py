"""Tests and times blockmap on this machine, in less than eight minutes and with no network.

This is the run.py of the GPU bundle. Its Python must have pip, NumPy, JAX and the torch that the
bundle was made for; on a GPU, the tests also need CuPy and compute-sanitizer.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Seconds from the start. A step that is still running then is stopped, and counts as failed.
TESTS_END, END = 270, 460
START = time.monotonic()


@dataclass
class Step:
    """One call of Python."""

    name: str
    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)

    def run(self, folder: Path, end: float) -> bool:
        """Runs until `end` at the latest, writes a log to `folder`, and says whether it passed."""
        path, began = folder / f"{self.name}.log", time.monotonic()
        with path.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-u", *self.arguments],
                cwd=HERE,
                env=os.environ | self.variables,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            outcome = "failed" if process.wait(START + end - began) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        tail = path.read_text(errors="replace").splitlines()[-2 if outcome == "passed" else -15 :]
        heading = f"{self.name} {outcome} after {time.monotonic() - began:.0f} s"
        print("\n    ".join([heading, *tail]), flush=True)
        return outcome == "passed"


def tests(has_gpu: bool) -> list[Step]:
    """The tests, in parts that run side by side."""
    pytest = ["-m", "pytest", "-q", "-rfEs", "-p", "no:cacheprovider"]
    # These expect JAX to make its arrays on the host.
    on_host = [*pytest, "tests/core", "tests/exchange", "tests/operations"]
    steps = [Step("cpu-tests", on_host, {"JAX_PLATFORMS": "cpu"})]
    if not has_gpu:
        return [*steps, Step("stand-in", [*pytest, "tests/cuda", "-k", "against_the_stand_in"])]
    required = {"BLOCKMAP_REQUIRE_GPU": "1"}
    files = sorted(map(str, HERE.glob("tests/cuda/test_cuda_*.py")))
    steps.append(Step("cuda-tests", [*pytest, *files], required))
    return [*steps, Step("sanitizer", [*pytest, "tests/cuda/test_sanitizer.py"], required)]


def benchmarks(device: str) -> list[Step]:
    """The benchmarks, which run one at a time."""
    steps = []
    for executor in ["aten"] if device == "cpu" else ["fused", "aten"]:
        variables = {"BLOCKMAP_CUDA_EXECUTOR": executor}
        if (HERE / "yardstick").exists():
            arguments = ["yardstick/run.py", "reshape/", "ops/", "--device", device, "--runs", "3"]
            steps.append(Step(f"yardstick-{executor}", arguments, variables))
    return [*steps, Step("benchmarks", ["benches/on_device.py", "--device", device])]


def main() -> int:
    """Installs the wheels into a folder of the bundle, and runs every step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--logs", type=Path, default=HERE / "logs")
    options = parser.parse_args()
    logs, site, torch = options.logs.resolve(), HERE / "site", importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        raise SystemExit(f"{sys.executable} has no torch")
    logs.mkdir(parents=True, exist_ok=True)

    pip = ["-m", "pip", "install", "--no-index", "--no-deps", "--upgrade", "--target", str(site)]
    if not Step("install", [*pip, *map(str, HERE.glob("wheels/*.whl"))]).run(logs, TESTS_END):
        return 1
    # The library looks for torch beside itself, where it is not.
    folders = {"PYTHONPATH": site, "LD_LIBRARY_PATH": Path(torch.origin).with_name("lib")}
    for name, folder in folders.items():
        os.environ[name] = os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if (HERE / "data").exists():
        os.environ["BLOCKMAP_TEST_DATA"] = str(HERE / "data")

    with ThreadPoolExecutor() as pool:
        steps = tests(options.device == "cuda")
        passed = list(pool.map(lambda step: step.run(logs, TESTS_END), steps))
    passed += [step.run(logs, END) for step in benchmarks(options.device)]
    print(f"{sum(passed)} of {len(passed)} steps passed in {time.monotonic() - START:.0f} s")
    print(f"The logs are in {logs}")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
