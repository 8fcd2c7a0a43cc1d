"""The private interfaces of torch's tracers that this package uses."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

Function = TypeVar("Function", bound=Callable[..., Any])


def at_trace_time(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, which would import dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def proxy_mode() -> Any:
    """The mode that records a graph, if `make_fx` or `torch.export` is running."""
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return None if module is None else module.get_proxy_mode()


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether a tensor stands for others, so that what it holds must not be read."""
    from torch._subclasses.fake_tensor import is_fake
    from torch.fx.experimental.proxy_tensor import has_proxy_slot

    mode = proxy_mode()
    return is_fake(tensor) or (mode is not None and has_proxy_slot(tensor, mode.tracer))


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Hides what runs inside from every tracer and transform."""
    from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

    with (
        _disable_current_modes(),
        temporarily_clear_interpreter_stack(),
        torch._C.DisableTorchFunction(),
        torch._C._DisablePythonDispatcher(),
        torch._C._DisableAutocast(),
        torch.inference_mode(False),
    ):
        yield


def is_tracing_dynamic_shapes() -> bool:
    """Whether dynamo is tracing with `dynamic=True`."""
    config = sys.modules.get("torch._dynamo.config")
    is_tracing = config is not None and torch._guards.TracingContext.try_get() is not None
    return is_tracing and not config.assume_static_by_default  # type: ignore[union-attr]


def never_compile_alone(function: Callable[..., Any]) -> None:
    """Keeps dynamo from starting a graph at `function`. Other graphs can still include it."""
    torch._dynamo.eval_frame.skip_code(function.__code__)
