"""Seeds and runs the fuzz targets: `python run.py [target ...] [-libfuzzer_option=value ...]`.

The corpus, and any input that fails, go to `fuzz` in cargo's target directory.
"""

import io
import os
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "build_support"))

import native  # noqa: E402


def seeds() -> dict[str, list[bytes]]:
    """For each target, inputs made from the stored fixtures."""
    stored = ROOT / "tests" / "stored" / "1"
    files = [(stored / f"{name}.mts").read_bytes() for name in ["labels", "block", "map"]]
    members, deflated = [], io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(files[1])) as old, zipfile.ZipFile(deflated, "w") as new:
        for name in old.namelist():
            members.append(old.read(name))
            new.writestr(zipfile.ZipInfo(name), members[-1], zipfile.ZIP_DEFLATED)
    states = [
        content + bytes([kind, backend, 2, 0])
        for kind, content in enumerate(files)
        for backend in range(3)
    ]
    return {"npy": members, "archive": [*files, deflated.getvalue()], "state": states, "dlpack": []}


def main(arguments: list[str]) -> int:
    """Stops at the first target that fails."""
    options = [argument for argument in arguments if argument.startswith("-")]
    # The address sanitizer is not yet stable, but its runtime ships with the stable toolchain.
    os.environ["RUSTC_BOOTSTRAP"] = "1"
    for target, inputs in seeds().items():
        if target not in arguments and len(options) < len(arguments):
            continue
        corpus = native.target_directory() / "fuzz" / target
        corpus.mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(inputs):
            (corpus / f"seed-{index}").write_bytes(content)
        own = [f"-artifact_prefix={corpus}-", "-timeout=20", "-rss_limit_mb=4096"]
        if status := native.cargo("fuzz", "run", target, str(corpus), "--", *own, *options):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
