"""Calling a case in one library, through one of the interfaces that users have."""

import ast
import copy
import functools
import gc
import importlib
import linecache
import pickle
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from cases import Case, Work
from content import content
from floors import floor
from inputs import Descriptor, Maker, Rows
from variables import OF_LABELS, OF_MAPS, Variables

INTERFACES = ["eager", "one thread", "script", "drop-in", "numpy", "backward"]
LOOPS = 200
"""How many times a case of constant time is repeated."""

# What an interface does not have, in one library or in both.
LACKING = {
    "script": ["pickle", "copy.deepcopy", "Labels(names, longs)", "split"],
    "numpy": [
        "torch.",
        "requires_grad",
        "buffer",
        "assume_unique",
        ".device",
        ".to(",
        "print",
        "items()",
        ".gradients()",
    ],
}

SOURCE = """
def call({parameters}):
    for _ in range({loops} - 1):
        result = {expression}
    return {expression}
"""


def applies(case: Case, interface: str) -> bool:
    """Whether the case can be written in the interface."""
    if interface == "backward":
        return case.differentiable
    return not any(word in case.expression for word in LACKING.get(interface, []))


def compiled(source: str, lib: Any, is_scripted: bool) -> Callable[..., Any]:
    """The function `call` of `source`, in which the classes are those of `lib`."""
    scope = {"mts": lib, "torch": torch, "Tensor": torch.Tensor, "pickle": pickle, "copy": copy}
    scope |= {n: getattr(lib, n) for n in ["Labels", "LabelsEntry", "TensorBlock", "TensorMap"]}
    name = f"<case {len(linecache.cache)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope | {"__name__": "__main__"}, found := {})
    return torch.jit.script(found["call"]) if is_scripted else found["call"]


def with_backward(function: Callable[..., Any], leaves: list[torch.Tensor], *arguments: Any) -> Any:
    """The gradient of half the sum of the squares of the result's values."""
    result = function(*arguments)
    outputs = [
        block.values for block in blocks_in(result if isinstance(result, list) else [result])
    ]
    return torch.autograd.grad(outputs, leaves, [values.detach() for values in outputs])


def blocks_in(values: Any) -> list[Any]:
    """The blocks among `values`, and those of the maps among them."""
    groups = (v.blocks() if hasattr(v, "blocks") else [v] * hasattr(v, "samples") for v in values)
    return [block for group in groups for block in group]


@dataclass(frozen=True)
class Trial:
    """A case on one input, in one library. It can be sent to another process."""

    case: Case
    spec: Rows | Descriptor
    interface: str
    is_ours: bool

    @property
    def loops(self) -> int:
        """How many calls of the library one call of the function makes."""
        return LOOPS if self.case.work == Work.NONE else 1

    @property
    def maker(self) -> Maker:
        """What makes its objects."""
        name = "metatensor" if self.interface == "numpy" else "metatensor.torch"
        lib = importlib.import_module(
            "blockmap" if self.is_ours and self.interface != "drop-in" else name
        )
        return Maker(lib, self.interface == "numpy", self.interface == "backward")

    def variables(self) -> Variables:
        """Those that the expression names."""
        known = OF_LABELS if self.case.is_of_labels else OF_MAPS
        nodes = ast.walk(ast.parse(self.case.expression))
        return {n.id: known[n.id] for n in nodes if isinstance(n, ast.Name) and n.id in known}

    def prepared(self) -> tuple[Callable[[], Any], list[Any]]:
        """The call to time, and its fresh arguments."""
        function = function_of(self, self.case.expression)
        arguments = [make(self.spec, self.maker) for _, make in self.variables().values()]
        if self.interface == "backward":
            leaves = [block.values for block in blocks_in(arguments)]
            function = functools.partial(with_backward, function, leaves)
        return functools.partial(function, *arguments), arguments

    def result(self) -> tuple[float, Any, float]:
        """The time of one call, the content of its result, and its floor."""
        call, arguments = self.prepared()
        seconds, (result,) = timed([call])
        least = self.floor(arguments, result)
        if "save" in self.case.expression:  # The bytes differ in their padding.
            path = dict(zip(self.variables(), arguments, strict=True)).get("path")
            result = self.reloaded(result, path)
        outline, labels, arrays = content(result)
        is_unspecified = "empty_like" in self.case.expression or "random" in self.case.expression
        return (
            seconds / self.loops,
            (outline, labels, arrays[:0] if is_unspecified else arrays),
            least,
        )

    def reloaded(self, buffer: Any, path: Any) -> Any:
        """What a case has saved."""
        kind = {"a": "_labels", "b": "_block", "x": ""}[self.case.expression[0]]
        if buffer is None:
            return getattr(self.maker.lib, f"load{kind}")(path)
        return getattr(self.maker.lib, f"load{kind}_buffer")(buffer)

    def seconds(self) -> float:
        """The time of one call. Small inputs are made several times, for the clock to see them."""
        is_small = self.spec.size < 50_000 and self.loops == 1 and "path" not in self.variables()
        calls = [self.prepared()[0] for _ in range(8 if is_small else 1)]
        return timed(calls)[0] / len(calls) / self.loops

    def floor(self, arguments: list[Any], result: Any) -> float:
        """The time of the same function with no call of the library, and of the memory traffic."""
        if not self.is_ours:
            return 0
        empty = functools.partial(function_of(self, "0"), *arguments)
        least = min(timed([empty])[0] for _ in range(5)) / self.loops
        if self.case.work == Work.NONE:
            return least
        return least + (1 + (self.interface == "backward")) * floor(
            self.case.work, arguments, result
        )


@functools.lru_cache(8)
def function_of(trial: Trial, expression: str) -> Callable[..., Any]:
    """`expression` as a function of the variables of `trial`."""
    parameters = ", ".join(f"{name}: {kind}" for name, (kind, _) in trial.variables().items())
    source = SOURCE.format(parameters=parameters, loops=trial.loops, expression=expression)
    if trial.loops == 1:
        source = f"def call({parameters}):\n    return {expression}\n"
    return compiled(source, trial.maker.lib, trial.interface == "script")


def timed(calls: list[Callable[[], Any]]) -> tuple[float, list[Any]]:
    """The time of all the calls, and their results, which are freed after the clock stops."""
    gc.disable()
    start = time.perf_counter()
    results = [call() for call in calls]
    elapsed = time.perf_counter() - start
    gc.enable()
    return elapsed, results


def quiet() -> None:
    """Hides the notices that TorchScript is deprecated, and metatensor's about its speed."""
    warnings.simplefilter("ignore")
