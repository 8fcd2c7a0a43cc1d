import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session")
def peer():
    """metatensor-torch, the oracle. Wherever it can run, it must be installed."""
    from support import TORCH, import_peer

    if TORCH >= (2, 16):
        pytest.skip("metatensor-torch does not run on this torch")
    return import_peer()


@pytest.fixture(scope="session")
def real_files():
    """The `.mts` files in the folder that BLOCKMAP_TEST_DATA names."""
    if "BLOCKMAP_TEST_DATA" not in os.environ:
        pytest.skip("BLOCKMAP_TEST_DATA is not set")
    files = sorted(Path(os.environ["BLOCKMAP_TEST_DATA"]).glob("*.mts"))
    assert files
    return files
