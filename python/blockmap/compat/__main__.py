"""Runs a script or a module in the drop-in mode."""

import os
import runpy
import sys

from . import install

USAGE = "usage: python -m blockmap.compat (script.py | -m module) [argument ...]"


def main(arguments: list[str]) -> None:
    """Does what `python` does with `arguments`, after installing the mode."""
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(USAGE)
    if not is_module and not os.path.exists(sys.argv[0]):
        sys.exit(f"there is no script {sys.argv[0]!r}\n{USAGE}")
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        # `python -m` has put the working directory first, where a script has its own.
        was_added = not getattr(sys.flags, "safe_path", sys.flags.isolated)
        sys.path[:was_added] = [os.path.dirname(os.path.realpath(sys.argv[0]))]
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
