import inspect
import io
import os
import shutil
from pathlib import Path

import pytest
import torch
from support import (
    assert_same,
    block_of,
    build,
    jit_load,
    jit_save,
    map_of,
    random_map,
    run_python,
    script,
)

import blockmap
from blockmap import Labels, LabelsEntry, TensorBlock, TensorMap

CLASSES = [Labels, LabelsEntry, TensorBlock, TensorMap]


class Model(torch.nn.Module):
    optional: Labels | None

    def __init__(self, weights: TensorMap):
        super().__init__()
        self.weights = weights
        self.parts = {"keys": [weights.keys]}
        self.entry = weights.keys[0]
        self.optional = None
        self.scale = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))

    def forward(self, tensor: TensorMap) -> dict[str, TensorMap]:
        merged = tensor.keys_to_properties(["a"], fill_value=0.5).keys_to_samples("b")
        blocks: list[TensorBlock] = []
        for key, block in merged.items():
            values = (
                block.values.sum() * self.scale + key["l"] + self.weights.block(self.entry).values
            )
            blocks.append(TensorBlock(values, Labels.single(), [], Labels.range("energy", 1)))
        result = TensorMap(Labels(merged.keys.names, merged.keys.values), blocks)
        result.set_info("keys", self.parts["keys"][0].print(-1))
        if self.optional is None and len(Labels.empty(["a", "b"])) == 0:
            result = blockmap.load_buffer(blockmap.save_buffer(result)).to(torch.float32)
        return {"saved": result, "live": TensorMap(merged.keys, blocks)}


def reloaded(module):
    buffer = io.BytesIO()
    jit_save(module, buffer)
    return jit_load(io.BytesIO(buffer.getvalue()))


def test_a_model_gives_the_same_results_eagerly_scripted_and_reloaded():
    model = Model(map_of(block_of(torch.full((1, 1), 3.0, dtype=torch.float64))))
    tensor = build(blockmap, random_map(4))
    expected = model(tensor)
    gradient = torch.autograd.grad(expected["live"][0].values, model.scale)
    for module in [script(model), reloaded(script(model))]:
        for _ in range(4):  # The JIT optimises after a few runs.
            result = module(tensor)
            assert_same(list(result.values()), list(expected.values()))
        assert result["saved"].info() == expected["saved"].info()
        assert torch.autograd.grad(result["live"][0].values, module.scale) == gradient


def use_labels(a: Labels, b: Labels) -> tuple[list[Labels], list[torch.Tensor], list[int | None]]:
    union, left, right = a.union_and_mapping(b)
    rest, mapping = a.difference_and_mapping(b)
    entry, column = a[0], a["a"]
    assert isinstance(entry, LabelsEntry)
    assert isinstance(column, torch.Tensor)
    edited = a.append("z", column).permute([-1, 0]).rename("z", "y").remove("a").to("cpu")
    positions = [a.position(entry), a.position([99]), a.position(torch.tensor([1])), entry[0]]
    positions.append(int(a == b) + 2 * int([1] in a))
    return [union, rest, a.intersection(b), edited], [left, right, mapping, a.select(b)], positions


def test_scripted_labels():
    arguments = Labels.range("a", 4), Labels("a", torch.tensor([[7], [2]]))
    assert_same(script(use_labels)(*arguments), use_labels(*arguments))


def test_scripted_code_and_python_share_objects(tmp_path):
    @script
    def annotate(block: TensorBlock, tensor: TensorMap, path: str) -> TensorBlock:
        samples = Labels.range("sample", len(block))
        block.add_gradient("g", TensorBlock(block.values, samples, [], block.properties))
        tensor.set_info("seen", "yes")
        blockmap.save(path, tensor)
        block.to(device=block.device, dtype=block.dtype).save(path + ".block")
        return TensorBlock.load(path + ".block")

    block = block_of(torch.ones(2, 2))
    tensor = map_of(block)
    loaded = annotate(block, tensor, str(tmp_path / "map"))
    assert block.gradients_list() == loaded.gradients_list() == ["g"]
    assert tensor.info() == blockmap.load(tmp_path / "map").info() == {"seen": "yes"}


def test_raw_objects_are_accepted_everywhere():
    @script
    def identity(tensor: TensorMap) -> TensorMap:
        return tensor

    tensor = map_of(block_of(torch.ones(2, 2)))
    raw = identity(tensor)
    assert type(raw) is torch.ScriptObject
    assert isinstance(raw, TensorMap)
    assert not isinstance(raw, TensorBlock)
    assert tensor.keys == raw.keys
    assert_same(TensorMap(raw.keys, raw.blocks()), tensor)
    assert blockmap.wrap({"a": [raw, 1]})["a"][0].dtype == torch.float32
    blockmap.wrap(raw).set_info("a", "b")
    assert tensor.get_info("a") == "b"


def test_an_object_of_the_wrong_class_is_an_error(peer):
    ours = Labels.single()
    for wrong in [block_of(torch.ones(1, 1)), peer.Labels.single()]:
        with pytest.raises(TypeError, match="expected Labels, got"):
            ours.union(wrong)
        with pytest.raises(
            (TypeError, RuntimeError), match=r"expected Labels, got|Expected a value"
        ):
            ours._c.union(wrong)
    assert not isinstance(peer.Labels.single(), Labels)


def test_real_files_in_scripted_code(real_files, peer, tmp_path):
    @script
    def reshape(source: str, target: str, name: str) -> None:
        blockmap.save(target, blockmap.load(source).keys_to_properties(name))

    for path in [path for path in real_files if path.stem not in ("block", "keys")]:
        expected = peer.load(str(path))
        reshape(str(path), str(tmp_path / "out"), expected.keys.names[-1])
        expected = expected.keys_to_properties(expected.keys.names[-1])
        assert_same(peer.load(str(tmp_path / "out")), expected)


def schemas(namespace):
    found = {}
    for schema in torch._C._jit_get_custom_class_schemas():
        owner = str(schema.arguments[0].type) if schema.arguments else ""
        if f".{namespace}." in owner:
            arguments = [(a.name, a.default_value) for a in schema.arguments[1:]]
            found[owner.rsplit(".", 1)[-1], schema.name] = arguments
    return found


def test_every_method_of_the_peer_has_the_same_arguments(peer):
    ours = schemas("blockmap")
    for (owner, name), arguments in schemas("metatensor").items():
        if name == "release" or name.startswith("as_mts_"):
            continue
        assert len(ours[owner, name]) == len(arguments)
        if name not in ("__setstate__", "values_setter"):
            assert ours[owner, name] == arguments


@pytest.mark.parametrize("cls", CLASSES)
def test_the_python_classes_mirror_the_scripted_ones(cls):
    for (owner, name), arguments in schemas("blockmap").items():
        if owner != cls.__name__ or (name.startswith("_") and name != "__init__"):
            continue
        member = getattr(cls, name.removesuffix("_getter").removesuffix("_setter"))
        assert (cls if name == "__init__" else member).__doc__, name
        if callable(member):
            parameters = list(inspect.signature(member).parameters.values())[1:]
            named = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
            defaults = [(p.name, None if p.default is p.empty else p.default) for p in named]
            assert defaults == [pair for pair in arguments if not pair[0].startswith("_")]


def test_the_library_alone_registers_everything(tmp_path):
    model = Model(map_of(block_of(torch.ones(1, 1, dtype=torch.float64))))
    jit_save(script(model), str(tmp_path / "model.pt"))
    tensor = build(blockmap, random_map(4))
    tensor.save(tmp_path / "input")
    source = """
        import sys, torch
        torch.ops.load_library(sys.argv[1])
        labels = torch.classes.blockmap.Labels(["a"], torch.tensor([[4], [2]]))
        assert labels.union(torch.ops.blockmap.labels_range("a", 3)).position([1]) == 3
        model = torch.jit._serialization.load("model.pt")
        model(torch.ops.blockmap.load("input"))["saved"].save("output")
        assert "blockmap" not in sys.modules
    """
    run_python(source, blockmap.utils.library_path, cwd=tmp_path)
    assert_same(blockmap.load(tmp_path / "output"), model(tensor)["saved"])


def test_the_library_needs_neither_python_nor_cuda():
    content = Path(blockmap.utils.library_path).read_bytes()
    assert b"libtorch_cpu.so" in content
    assert not any(name in content for name in [b"libtorch_python", b"libpython", b"libtorch_cuda"])


def test_a_mismatched_torch_is_an_import_error(tmp_path):
    shutil.copytree(os.path.dirname(blockmap.__file__), tmp_path / "blockmap")
    (tmp_path / "blockmap" / "lib" / "torch-version").write_text("2.1")
    source = """
        try:
            import blockmap
        except ImportError as error:
            print(error)
    """
    message = run_python(source, cwd=tmp_path)
    assert f"built for torch 2.1, but this is torch {torch.__version__}" in message
    assert "pip install" in message
