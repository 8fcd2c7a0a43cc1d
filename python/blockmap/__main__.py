"""Looks at .mts files."""

import argparse
import json
import math
import os
import signal
import sys
import time
from typing import Any

from . import __version__
from ._library import native

PATIENCE = 0.2
"""The seconds before progress is shown, and between two updates of it."""


class _Progress:
    """One line on a terminal, which is erased at the end."""

    def __init__(self, path: str) -> None:
        self.name = repr(os.path.basename(path)[:40])
        self.due = time.monotonic() + PATIENCE
        self.is_shown = False

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() >= self.due and sys.stderr.isatty():
            self.due, self.is_shown = time.monotonic() + PATIENCE, True
            line = f"checking {self.name}: {done / total:.0%} of {total / 1e6:,.0f} MB"
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self.is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _verified(path: str, with_values: bool) -> Any:
    progress = _Progress(path)
    try:
        return native.ops.load_any(os.fsencode(path), with_values, native.hold(progress))
    finally:
        progress.erase()


def _complain(error: Exception) -> None:
    print(f"blockmap: {getattr(error, 'strerror', None) or error}", file=sys.stderr)


def _info(options: argparse.Namespace) -> int:
    data = native.ops.load_any(os.fsencode(options.file), False, None)
    if options.json:
        # Written again, so that every character that is not ASCII is escaped.
        print(json.dumps(json.loads(native.ops.view_json(data))))
    else:
        print(native.ops.view_text(data))
    return 0


def _check(options: argparse.Namespace) -> int:
    status = 0
    for path in options.files:
        try:
            _verified(path, with_values=False)
        except (ValueError, OSError, MemoryError) as error:
            _complain(error)
            status = max(status, 1 if isinstance(error, ValueError) else 2)
        else:
            print(f"{path if path.isprintable() else repr(path)}: OK")
    return status


def _diff(options: argparse.Namespace) -> int:
    first, second = (_verified(path, with_values=True) for path in (options.first, options.second))
    lines = native.ops.view_differences(first, second, options.rtol, options.atol)
    for line in lines:
        print(line)
    return int(bool(lines))


def tolerance(text: str) -> float:
    """A finite number that is not negative."""
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("blockmap", description=__doc__)
    parser.add_argument("--version", action="version", version=f"blockmap {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, about: str, status: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=about, description=about, epilog=f"Exits with {status}."
        )
        added.set_defaults(run=run)
        return added

    about = "List the keys, shapes, dtype, gradients and sizes, without reading the values."
    info = command("info", _info, about, "0, or 2 if the file cannot be read")
    info.add_argument("file", metavar="FILE")
    info.add_argument("--json", action="store_true", help="write JSON")

    about = "Verify the structure, the labels and every checksum."
    check = command("check", _check, about, "0 if all are sound, 1 if one is not, 2 on trouble")
    check.add_argument("files", metavar="FILE", nargs="+")

    about = "List how two files differ in labels, values, dtype and info."
    diff = command("diff", _diff, about, "0 if they are the same, 1 if they differ, 2 on trouble")
    diff.add_argument("first", metavar="A")
    diff.add_argument("second", metavar="B")
    for name, kind in [("--rtol", "relative to B's values"), ("--atol", "absolute")]:
        diff.add_argument(name, type=tolerance, default=0.0, help=f"tolerance, {kind} (default 0)")
    return parser


def main() -> int:
    """Runs the command line, and returns its exit code."""
    # As for any other command, Ctrl-C and a closed pipe end it at once and in silence.
    for number in [signal.SIGINT, signal.SIGPIPE]:
        signal.signal(number, signal.SIG_DFL)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    options = _parser().parse_args()
    try:
        return options.run(options)
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        _complain(error)
        return 2


if __name__ == "__main__":
    sys.exit(main())
