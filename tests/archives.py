"""Saving TorchScript archives that are fit to be committed."""

import io
import zipfile

from torch.jit._script import script
from torch.jit._serialization import save


def save_without_sources(module, path):
    """Leaves out the debugging information, which has the paths and the text of Python files."""
    buffer = io.BytesIO()
    save(script(module), buffer)
    with zipfile.ZipFile(buffer) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in [name for name in old.namelist() if not name.endswith(".debug_pkl")]:
            new.writestr(name, old.read(name))
