"""metatensor's switch for checks. blockmap always checks; only metatensor's own code reads this."""

import os
from typing import ClassVar

_VARIABLE = os.environ.get("METATENSOR_UNSAFE_DISABLE_CHECKS", "")


class _Switch:
    """Takes effect when it is made. At the end of a `with` block, it is undone."""

    current = _VARIABLE.lower() not in ("1", "on", "true", "yes")
    wanted: ClassVar[bool]

    def __init__(self) -> None:
        self._before = _Switch.current
        self.__enter__()

    def __enter__(self) -> "_Switch":
        _Switch.current = self.wanted
        return self

    def __exit__(self, *exception: object) -> None:
        _Switch.current = self._before

    def __repr__(self) -> str:
        return "checks enabled" if self.wanted else "checks disabled"


class unsafe_enable_checks(_Switch):
    """Turns the switch on."""

    wanted = True


class unsafe_disable_checks(_Switch):
    """Turns the switch off."""

    wanted = False


def checks_enabled() -> bool:
    """Whether the switch is on."""
    return _Switch.current
