"""Tests that run inside the drop-in mode. test_compat.py starts their process."""

import collections
import copy
import importlib
import io
import pickle
from pathlib import Path

import existing
import metatensor.torch as mts
import pytest
import torch
from metatensor.torch import Labels, LabelsEntry, TensorBlock, TensorMap
from metatensor.torch.learn import data as learn_data
from metatensor.torch.learn import nn
from support import assert_same, build, jit_load, jit_save, random_map, script

import blockmap

SAVED = Path(__file__).parent / "saved"
CLOSE = {"rtol": 1e-5, "atol": 1e-6}
releases = pytest.mark.parametrize("saved", [SAVED / "0.9", SAVED / "0.10"], ids=lambda p: p.name)


def assert_is_raw(value, name):
    assert type(value) is torch.ScriptObject
    assert value._type().qualified_name() == f"__torch__.torch.classes.metatensor.{name}"


def reloaded(scripted):
    buffer = io.BytesIO()
    jit_save(scripted, buffer)
    return jit_load(io.BytesIO(buffer.getvalue()))


def test_the_schemas_are_those_of_metatensor_without_its_pointers():
    theirs = (SAVED / "0.10" / "schemas.txt").read_text().splitlines()
    missing = {schema.split("(")[0] for schema in set(theirs) - set(existing.schemas())}
    pointers = {f"as_mts_{name}_t" for name in ("labels", "block", "tensormap")}
    assert missing == pointers | {"release", "unsafe_from_ptr", "unsafe_view_from_ptr"}


def test_objects_are_raw():
    tensor = existing.features()
    ((key, block), _) = tensor.items()
    for value, cls in [
        (tensor, TensorMap),
        (block, TensorBlock),
        (key, LabelsEntry),
        (block.samples, Labels),
        (tensor.keys[0], LabelsEntry),
        (tensor.keys.union_and_mapping(tensor.keys)[0], Labels),
        (mts.split(tensor, "samples", [[0]])[0], TensorMap),
        (torch.classes.metatensor.Labels.range("a", end=2), Labels),
    ]:
        assert_is_raw(value, cls.__name__)
        assert [
            c for c in (Labels, LabelsEntry, TensorBlock, TensorMap) if isinstance(value, c)
        ] == [cls]
    assert mts.dtype_name(tensor.to(torch.float64).dtype) == "torch.float64"
    assert mts.version() == mts.__version__ == "0.10.9"


def test_each_namespace_keeps_its_own_classes():
    keys = Labels.single()
    for make in [TensorBlock, torch.classes.metatensor.TensorBlock, blockmap.TensorBlock]:
        block = blockmap.from_metatensor(make(torch.ones(1, 1), keys, [], keys))
        assert block.samples._c._type().qualified_name().endswith("blockmap.Labels")
        assert_is_raw(blockmap.to_metatensor(block).samples, "Labels")


def test_arrays_are_always_tensors():
    tensor = existing.features()
    assert tensor.to(arrays="torch").block(0).values is tensor.block(0).values
    for call in [
        lambda: tensor.to(arrays="numpy"),
        lambda: tensor.keys.to("cpu", array_backend="numpy"),
        lambda: Labels.range("a", 1, "numpy"),
        lambda: mts.load_buffer(tensor.save_buffer(), array_backend="numpy"),
    ]:
        with pytest.raises(ValueError, match='expected the array backend "torch", got "numpy"'):
            call()


def test_files(tmp_path):
    for value, cls, load in zip(
        existing.data().values(),
        [TensorMap, TensorBlock, Labels],
        [mts.load, mts.load_block, mts.io.load_labels],
        strict=True,
    ):
        mts.save(tmp_path / "file", value)
        file, buffer = io.BytesIO((tmp_path / "file").read_bytes()), mts.save_buffer(value)
        for loaded in [load(file), cls.load(str(tmp_path / "file")), cls.load_buffer(buffer)]:
            assert_is_raw(loaded, cls.__name__)
            assert_same(loaded, value)


def test_files_have_the_bytes_that_metatensor_writes(tmp_path):
    expected = (SAVED / "0.10" / "input.mts").read_bytes()
    tensor, file = mts.load(SAVED / "0.10" / "input.mts"), io.BytesIO()
    mts.save(file, tensor)
    mts.save(tmp_path / "function", tensor)
    tensor.save(str(tmp_path / "method"))
    buffers = [bytes(buffer.numpy()) for buffer in [mts.save_buffer(tensor), tensor.save_buffer()]]
    assert {file.getvalue(), *buffers, *(path.read_bytes() for path in tmp_path.iterdir())} == {
        expected
    }


def test_a_notebook_shows_raw_objects():
    assert "<b>TensorMap</b> of 2 blocks" in existing.features()._repr_html_()
    assert existing.features().keys[0]._repr_html_() is None


def test_static_methods_and_files_can_be_scripted_and_saved(tmp_path):
    def function(path: str) -> list[Labels]:
        mts.save(path, Labels.range("a", 3))
        again = Labels.load_buffer(buffer=mts.save_buffer(Labels.single()))
        return [mts.load_labels(path), Labels.load(path), again, Labels.empty(["x", "y"])]

    results = reloaded(script(function))(str(tmp_path / "file"))
    assert [(len(labels), *labels.names) for labels in results] == [
        (3, "a"),
        (3, "a"),
        (1, "_"),
        (0, "x", "y"),
    ]
    assert_is_raw(results[0], "Labels")


class Wrapper:
    def __init__(self, names: list[str], entries: torch.Tensor):
        self._c = Labels(names=names, values=entries, assume_unique=False)

    def block(self, values: torch.Tensor) -> TensorBlock:
        columns = Labels.range(name="n", end=1)
        block = TensorBlock(values=values, samples=self._c, components=[], properties=columns)
        return block.to(dtype=None, device=None, arrays=None)

    def save(self, file: str, data: Labels | TensorBlock | TensorMap):
        return mts.save(file=file, data=data)

    def load(self, file: str) -> TensorMap:
        return mts.load(file=file)


def test_a_scripted_class_can_wrap_the_classes_and_name_every_argument():
    def function(entries: torch.Tensor) -> TensorBlock:
        return Wrapper(["a"], entries).block(entries * 0.5)

    assert script(function)(torch.tensor([[3]])).values.tolist() == [[1.5]]


def test_every_operation_can_be_scripted_and_saved():
    loaded = {name: reloaded(getattr(mts, name)) for name in blockmap._operations.__all__}
    tensor = existing.features()
    assert_same(loaded["sort"](tensor, "all", False), mts.sort(tensor))
    assert_same(script(mts.add)(tensor, B=tensor), mts.multiply(tensor, 2))

    def powers(tensor: TensorMap, exponent: int | float) -> TensorMap:
        return mts.pow(mts.pow(tensor, 2), exponent)

    assert_same(script(powers)(tensor, 2), mts.pow(tensor, 4), **CLOSE)
    with pytest.raises(mts.NotEqualError):
        mts.equal_raise(tensor, mts.abs(tensor))


def test_private_modules_of_the_operations():
    from metatensor.torch.operations._add import _add_block_block

    block = build(mts, random_map(3, gradients={"positions": {}})).block(0)
    expected = mts.multiply(TensorMap(Labels.single(), [block]), 2).block()
    for add in [_add_block_block, script(_add_block_block)]:
        assert_same(add(block, block), expected)
    assert mts.operations._dispatch.all(torch.tensor([True]))
    assert mts.operations._backend.isinstance_metatensor(block, "TensorBlock")
    assert not hasattr(mts.operations, "_nothing")


def test_the_switch_for_checks():
    with mts.unsafe_disable_checks():
        assert not mts.checks_enabled()
        with pytest.raises(ValueError, match="samples"):
            mts.add(existing.features(), mts.sort(existing.features()))
    assert mts.checks_enabled()


@pytest.mark.parametrize("form", [lambda model: model, script, lambda m: reloaded(script(m))])
def test_existing_code_gives_the_same_numbers(form):
    model, expected = form(existing.Model()), mts.load(SAVED / "0.10" / "energy.mts")
    assert_same(model(existing.features())["energy"], expected, **CLOSE)
    energy = model.double()(existing.features().to(torch.float64))["energy"]
    assert_same(energy, expected.to(torch.float64), **CLOSE)


@releases
def test_archives(saved):
    model = blockmap.compat.load_model(saved / "model.pt")
    tensor, expected = mts.load(saved / "input.mts"), mts.load(saved / "energy.mts")
    assert_same(model(tensor)["energy"], expected, **CLOSE)
    energy = model.to(torch.float64)(tensor.to(torch.float64))["energy"]
    assert_same(energy, expected.to(torch.float64), **CLOSE)


@releases
def test_pickles(saved):
    with_module = torch.load(saved / "data.pt", weights_only=False)
    tensor = existing.features()
    assert_same(with_module.pop("linear")(tensor), existing.Model().linear(tensor), **CLOSE)
    for loaded in [with_module, pickle.loads((saved / "data.pickle").read_bytes())]:
        assert_same(list(loaded.values()), list(existing.data().values()), **CLOSE)
        assert loaded["map"].info() == {"unit": "eV"}
        assert_is_raw(loaded["block"], "TensorBlock")


def through_torch(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()))


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, through_torch, lambda value: pickle.loads(pickle.dumps(value, 0))]
)
def test_copies_keep_the_namespace_the_device_and_requires_grad(copied):
    tensor = mts.requires_grad(existing.features().to(torch.bfloat16))
    again, entry, meta = copied([tensor, tensor.keys[1], tensor.keys.to("meta")])
    assert_is_raw(again, "TensorMap")
    assert_is_raw(entry, "LabelsEntry")
    assert_same(again, tensor)
    assert again.block(0).values.requires_grad
    assert again.block(0).values.data_ptr() != tensor.block(0).values.data_ptr()
    assert meta.device.type == "meta"


Sample = collections.namedtuple("Sample", "x")


def join_inputs(items):
    """The class of the batch that `group_and_join` makes cannot be pickled, so it stays here."""
    return learn_data.group_and_join(items).x


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_training_with_metatensor_learn(context):
    inputs = [mts.append_dimension(existing.features(), "samples", "copy", i) for i in range(4)]
    loader = learn_data.DataLoader(
        # Its own `Dataset` cannot be pickled either, which spawning needs.
        [Sample(x) for x in inputs] if context == "spawn" else learn_data.Dataset(x=inputs),
        batch_size=4,
        collate_fn=join_inputs,
        timeout=120 if context else 0,
        num_workers=int(context is not None),
        multiprocessing_context=context,
    )
    (batch,) = loader
    assert_is_raw(batch, "TensorMap")
    assert_same(batch, mts.join(inputs, "samples"))

    keys, properties = batch.keys, [block.properties for block in batch]
    model = nn.Sequential(
        keys, nn.Linear(keys, 4, 4), nn.Linear(keys, 4, out_properties=properties)
    )
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.02), []
    for _ in range(20):
        optimizer.zero_grad()
        loss = sum(block.values.square().mean() for block in mts.subtract(model(batch), batch))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses == sorted(set(losses), reverse=True)


def test_both_names_give_the_same_modules():
    assert importlib.import_module("metatensor_torch") is mts
    assert importlib.import_module("metatensor.torch.learn.nn") is nn
    assert "libmetatensor_torch" not in Path("/proc/self/maps").read_text()
