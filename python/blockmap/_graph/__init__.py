"""Labels, blocks and maps inside `torch.compile`, `torch.export` and `make_fx`.

While torch traces, an object is plain fields, and a stand-in takes the place of each native
function. `src/graph/mod.rs` says how a call then finds its result.

Importing this must not import dynamo, which takes seconds.
"""

from .._library import native
from .._torchscript import CLASSES
from . import dynamo, fields, modes, planning, pytree


def install() -> None:
    """Makes the public classes known to torch's tracers."""
    native.connect_graph(fields.restore, fields.read, fields.read_constant, modes.intercept)
    planning.register()
    pytree.register(CLASSES["Labels"], CLASSES["TensorBlock"], CLASSES["TensorMap"])
    dynamo.substitute_once_imported()
