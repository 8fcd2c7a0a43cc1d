import io

import pytest
import torch
from modules import Outer, assert_is_moved
from support import assert_same, block_of, gradient_of, jit_load, jit_save, map_of, script

import blockmap
from blockmap import Labels
from blockmap.nn import Module, move_module


def reloaded(module):
    buffer = io.BytesIO()
    jit_save(script(module), buffer)
    return jit_load(io.BytesIO(buffer.getvalue()))


def test_torch_moves_the_data_of_a_module():
    module = Outer(3).double()
    assert_is_moved(module)
    assert module.inner.pair.name == "name"
    assert module()[4].tolist() == [[3.0] * 3] * 2
    assert_is_moved(module.to("meta"), "meta")
    assert_is_moved(module.half(), "meta", torch.float16)


@pytest.mark.parametrize("form", [script, reloaded])
def test_move_module_moves_a_scripted_module(form):
    module = form(Outer())
    assert move_module(module, dtype=torch.float64) is module
    assert_is_moved(module)
    if form is script:  # Torch cannot move the parameters of a loaded module to `meta`.
        assert_is_moved(move_module(module, "meta"), "meta")


def test_move_module_moves_a_plain_module_and_raw_objects():
    module = torch.nn.Sequential(torch.nn.Linear(1, 1))
    names = module[0].names = ["a"]
    module[0].data = {"raw": block_of(torch.ones(1, 1))._c, "other": 3}
    move_module(module, "meta", torch.float64)
    raw = module[0].data["raw"]
    assert type(raw) is torch.ScriptObject
    assert (raw.values.dtype, raw.samples.device.type) == (torch.float64, "meta")
    assert module[0].data["other"] == 3
    assert module[0].names is names


def test_a_state_dict_restores_the_data_in_the_dtype_of_the_module(tmp_path):
    state = Outer(5).state_dict()
    assert {"inner.labels", "inner.maps.0", "inner.nested.full.0", "inner.pair.block"} < set(state)
    torch.save(state, tmp_path / "state")
    state = torch.load(tmp_path / "state")

    module = Outer(1).double()
    module.load_state_dict(state)
    assert_same(module(), Outer(5).double()())
    assert module.inner.entry["a"] == 5
    assert "inner.labels" in state

    module = Outer(1).double().to("meta")
    assert set(module.state_dict()) == set(state)
    module.load_state_dict(state, assign=True)
    assert_same(module(), Outer(5)())


def test_a_state_dict_that_does_not_fit_is_reported():
    state = Outer().state_dict()
    state["inner.maps.1"] = state.pop("inner.maps.0")
    result = Outer().load_state_dict(state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["inner.maps.0"], ["inner.maps.1"])
    state["inner.maps.0"] = state["inner.labels"]
    with pytest.raises(RuntimeError, match=r'While loading "inner\.maps\.0"'):
        Outer().load_state_dict(state, strict=False)


def test_keys_that_print_alike_do_not_share_an_entry():
    module = Module()
    module.data = {"a.b": Labels.range("a", 1), "a": {"b": Labels.range("a", 2)}}
    with pytest.raises(ValueError, match=r"data\.a\.b"):
        module.state_dict()


class Trained(Module):
    def __init__(self, value, wrapped):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((2, 2), value))
        block = block_of(self.weight)
        block.add_gradient("g", gradient_of(block))
        block.gradient("g").values.mul_(value)
        self.data = wrapped(block)


@pytest.mark.parametrize("wrapped", [map_of, lambda block: block])
def test_a_parameter_stays_the_values_of_its_block(wrapped):
    module = Trained(1.0, wrapped).double()
    module.load_state_dict(Trained(2.0, wrapped).state_dict())
    block = module.data.block() if isinstance(module.data, blockmap.TensorMap) else module.data
    assert block.values is module.weight
    assert_same(block.gradient("g").values, torch.full((1, 2), 2.0, dtype=torch.float64))
    assert module.weight.tolist() == [[2.0, 2.0]] * 2
