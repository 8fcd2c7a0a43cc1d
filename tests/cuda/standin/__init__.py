"""Running on CUDA tensors without a GPU.

`cuda.cpp` stands in for the runtime and the driver. It cannot run torch's kernels, so `install`
replaces each of those with the CPU's kernel, over the same memory.
"""

import contextlib
import ctypes
import os
import subprocess
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

HERE = Path(__file__).parent
PATH = os.environ.get("BLOCKMAP_STANDIN")
library = ctypes.CDLL(PATH) if PATH else None

# These launch no kernel.
KEPT = {
    *("empty", "empty_strided", "resize_", "set_", "is_set_to", "record_stream"),
    *("_local_scalar_dense", "_efficientzerotensor"),
}
# The real ones wait for the device, to learn the size or the value of their result.
WAITING = {"nonzero", "masked_select", "equal", "_unique2", "unique_dim"}


def environment(folder, *flags):
    """Compiles the stand-in, and returns the variables that make a process use it."""
    path, kernels = folder / "libcuda.so.1", HERE.parents[2] / "src/device/cuda"
    options = ["-std=c++20", "-O1", "-ffp-contract=off", "-shared", "-fPIC", f"-I{kernels}"]
    link = ["-Wl,-soname,libcuda.so.1", "-o", path]
    subprocess.run(["c++", *options, *flags, HERE / "cuda.cpp", *link], check=True)
    # Where a real driver is installed, this name must not find it.
    (folder / "libcuda.so").symlink_to(path)
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {"BLOCKMAP_STANDIN": str(path), "LD_PRELOAD": str(path), "LD_LIBRARY_PATH": search}


def _on_host(tensor):
    if not tensor.is_cuda:
        return tensor
    storage = tensor.untyped_storage()
    memory = storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    host = torch.empty(0, dtype=tensor.dtype)
    host.set_(
        torch._C._construct_storage_from_data_pointer(*memory),
        *(tensor.storage_offset(), tensor.shape, tensor.stride()),
    )
    torch._C._set_conj(host, tensor.is_conj())
    torch._C._set_neg(host, tensor.is_neg())
    return host


def _kernel(operator):
    name = operator.overloadpacket.__name__

    def run(*args, **kwargs):
        aliases, devices = {}, set()

        def alias(tensor):
            # As on a GPU, a number may stay on the host.
            devices.update([tensor.device] if tensor.is_cuda or tensor.ndim else [])
            host = _on_host(tensor)
            aliases[id(host)] = host, tensor
            return host

        def restore(host):
            if id(host) not in aliases:
                result = torch.empty_strided(
                    host.shape, host.stride(), dtype=host.dtype, device=device
                )
            elif (result := aliases[id(host)][1]).shape == host.shape:
                return result
            _on_host(result.resize_(host.shape) if id(host) in aliases else result).copy_(host)
            return result

        args, kwargs = tree_map_only(torch.Tensor, alias, (args, kwargs))
        for key, value in kwargs.items():
            if isinstance(value, torch.device):
                devices.add(torch.empty(0, device=value).device)
                kwargs[key] = torch.device("cpu")
            elif isinstance(value, torch.Tensor) and value.numel() == 0 and id(value) in aliases:
                kwargs[key] = torch.empty_like(value)  # An output, which may have to grow.
                aliases[id(kwargs[key])] = kwargs[key], aliases[id(value)][1]
        assert len(devices) == 1, f"{operator} got tensors on {devices}"
        (device,) = devices
        library.standin_note(b"aten")
        if name in WAITING:
            torch.empty(1, device=device).item()
        return tree_map_only(torch.Tensor, restore, operator(*args, **kwargs))

    return run


def _copy(target, source, non_blocking=False):
    if target.device != source.device:
        key = torch._C.DispatchKey.CompositeExplicitAutograd
        return torch.ops.aten.copy_.default._op_dk(key, target, source, non_blocking)
    library.standin_note(b"aten")
    _on_host(target).copy_(_on_host(source))
    return target


def install():
    """Makes CUDA tensors work in this process, which has the stand-in preloaded."""
    global _kernels
    _kernels = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for full_name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
            namespace, _, name = full_name.partition("::")
            base, _, overload = name.partition(".")
            if namespace == "aten" and base not in KEPT:
                operator = getattr(getattr(torch.ops.aten, base), overload or "default")
                if not operator.is_view:
                    _kernels.impl(name, _kernel(operator), "CUDA", allow_override=True)
        _kernels.impl("copy_", _copy, "CUDA")
        # Torch would warn that its kernels were not built for this device.
        torch.cuda._queued_calls.clear()
        torch.cuda.init()
    torch.cuda._sleep = lambda cycles: None


@contextlib.contextmanager
def recording():
    """A list that gets the calls made meanwhile, each as a name and numbers."""
    calls = []
    library.standin_log.restype = ctypes.c_char_p
    library.standin_log(True)
    try:
        yield calls
    finally:
        lines = [line.split() for line in library.standin_log(False).decode().splitlines()]
        calls.extend((name, *map(int, numbers)) for name, *numbers in lines)
