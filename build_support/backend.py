"""The setuptools backend, asking for torch only where the target environment has none.

With torch in `build-system.requires`, pip would build against the newest release instead of the
one that the result has to run with.
"""

from typing import Any

import torch_probe
from setuptools.build_meta import *  # noqa: F403


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """What pip must install before it builds."""
    return [] if torch_probe.find() else [torch_probe.DEFAULT_REQUIREMENT]


get_requires_for_build_editable = get_requires_for_build_wheel
