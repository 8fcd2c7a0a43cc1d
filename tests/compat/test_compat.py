"""Starting the drop-in mode, which needs a process of its own, and living beside metatensor."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cmake_support import run
from support import assert_same, block_of, build, jit_load, map_of, random_map, run_python

import blockmap

HERE = Path(__file__).parent
DROP_IN = [sys.executable, "-m", "blockmap.compat"]


def test_inside_the_mode():
    run(*DROP_IN, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "drop_in.py")


def test_a_script_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "beside.py").write_text("import metatensor.torch as mts")
    (tmp_path / "script.py").write_text(
        "import sys, multiprocessing, blockmap\n"
        "from beside import mts\n"
        "def is_ours(): return isinstance(mts.Labels.single(), blockmap.Labels)\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(is_ours(), pool.apply(is_ours), *sys.argv[1:])\n"
        "    sys.exit(7)\n"
    )
    command = [*DROP_IN, tmp_path / "script.py", "-m", "x"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (7, "True True -m x\n"), result.stderr


def test_saved_models_need_no_package_of_metatensor():
    source = """
        import pickle, sys, blockmap, support
        for name in ["", "_torch", "_operations", "_learn"]:
            sys.modules["metatensor" + name] = None
        for saved in sys.argv[1:]:
            model = blockmap.compat.load_model(f"{saved}/model.pt")
            import metatensor.torch as mts
            tensor = pickle.load(open(f"{saved}/data.pickle", "rb"))["map"]
            expected = mts.load(f"{saved}/energy.mts")
            mts.allclose_raise(model(tensor)["energy"], expected, atol=1e-6)
    """
    run_python(source, HERE / "saved" / "0.9", HERE / "saved" / "0.10")


def test_compiled_extensions_are_refused_at_import(tmp_path):
    for name in ["metatomic", "featomic"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "torch.py").write_text("raise SystemExit('this would abort')")
    (tmp_path / "metatensor_torch.py").write_text("raise SystemExit('this would abort')")
    source = """
        import sys, blockmap, pytest
        sys.path.append(sys.argv[1])
        blockmap.compat.install()
        del sys.modules["metatensor_torch"]
        for name in ["metatomic.torch", "featomic.torch", "metatensor_torch"]:
            with pytest.raises(ImportError, match=f"{name} is compiled against metatensor"):
                __import__(name)
        with pytest.raises(ModuleNotFoundError):
            import featomic_torch
    """
    run_python(source, tmp_path)


def test_installing_after_metatensor_is_refused(peer):
    for _ in range(2):
        with pytest.raises(RuntimeError, match="metatensor-torch is already loaded"):
            blockmap.compat.install()
    assert sys.modules["metatensor.torch"] is peer


def test_an_archive_loads_in_metatensor_if_it_uses_only_the_classes(peer, tmp_path):
    source = """
        import sys, blockmap, support
        blockmap.compat.install()
        sys.path.append(sys.argv[1])
        import existing
        support.jit_save(support.script(existing.Model().linear), sys.argv[2] + "/classes.pt")
        support.jit_save(support.script(existing.Model()), sys.argv[2] + "/operations.pt")
    """
    run_python(source, HERE, tmp_path)
    saved = torch.load(HERE / "saved" / "0.10" / "data.pt", weights_only=False)
    assert_same(jit_load(tmp_path / "classes.pt")(saved["map"]), saved["linear"](saved["map"]))
    with pytest.raises(RuntimeError, match="Unknown builtin op: metatensor::"):
        jit_load(tmp_path / "operations.pt")


def test_any_map_is_saved_as_metatensor_saves_it(peer, tmp_path):
    for seed in range(10):
        spec = random_map(seed, nested=seed % 2 == 1)
        for block in spec.blocks if seed % 2 else []:
            block.gradients["é"] = block.gradients.pop("scale")
        peer.save(str(tmp_path / f"{seed}.mts"), build(peer, spec))
    source = """
        import pathlib, sys, blockmap
        blockmap.compat.install()
        import metatensor.torch as mts
        for path in pathlib.Path(sys.argv[1]).iterdir():
            print(bytes(mts.load(path).save_buffer().numpy()) == path.read_bytes())
    """
    assert run_python(source, tmp_path).split() == ["True"] * 10


@pytest.mark.parametrize("seed", range(4))
def test_converting_both_ways(peer, seed):
    spec = random_map(seed, nested=True)
    ours = build(blockmap, spec)
    ours.set_info("unit", "eV")
    theirs, (entry, other) = blockmap.to_metatensor([ours, (ours.keys[0], 3)])
    assert peer.equal(theirs, build(peer, spec))
    assert (entry, other) == (theirs.keys[0], 3)
    back = blockmap.from_metatensor({"map": theirs, "entry": entry})
    assert type(back["map"]) is blockmap.TensorMap
    assert_same(back["map"], spec)
    assert (back["entry"], back["map"].info()) == (ours.keys[0], {"unit": "eV"})


def test_converting_shares_values_and_keeps_autograd(peer):
    values = torch.ones(2, 3, requires_grad=True)
    theirs = blockmap.to_metatensor(map_of(block_of(values)))
    assert theirs.block().values is values
    blockmap.from_metatensor(peer.multiply(theirs, 3)).block().values.sum().backward()
    assert values.grad.tolist() == [[3.0] * 3] * 2
    meta = blockmap.from_metatensor(blockmap.to_metatensor(block_of(values).to("meta")))
    assert meta.samples.device.type == "meta"
    with pytest.raises(TypeError, match="got Tensor"):
        blockmap.from_metatensor(values)


def test_converting_numpy_arrays(peer):
    import metatensor

    theirs = metatensor.load(HERE / "saved" / "0.10" / "input.mts")
    ours = blockmap.from_metatensor(theirs)
    assert ours.block(0).values is theirs.block(0).values
    again = blockmap.to_metatensor(ours)
    assert again.block(0).values.data_ptr() == theirs.block(0).values.ctypes.data
