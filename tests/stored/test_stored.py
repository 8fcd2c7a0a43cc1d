"""What any release has stored must open whole."""

import pickle
from pathlib import Path

import make
import numpy as np
import pytest
import torch
from support import assert_same, jit_load

import blockmap

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/map.mts"))
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def test_the_current_format_has_its_fixtures(folder):
    version = blockmap.Labels.single().__reduce_ex__(2)[1][1][0]
    assert folder.with_name(str(version)) in FOLDERS


def test_files(folder):
    for name, expected in make.data().items():
        assert_same(type(expected).load(folder / f"{name}.mts"), expected)
    assert blockmap.load(folder / "map.mts").info() == {"unit": "Å"}


@pytest.mark.parametrize("name", ["objects.pickle", "objects.pt"])
def test_pickles(folder, name):
    path, expected = folder / name, make.objects()
    loaded = torch.load(path) if path.suffix == ".pt" else pickle.loads(path.read_bytes())
    for kind in ["labels", "block", "map", "trained"]:
        assert_same(loaded[kind], expected[kind])
    assert loaded["entry"] == expected["entry"]
    assert loaded["map"].info() == {"unit": "Å"}
    assert loaded["map"][0].gradients_list() == ["positions", "charge"]
    assert [loaded[kind][0].values.requires_grad for kind in ["map", "trained"]] == [False, True]
    assert type(loaded["numpy"][0].values) is np.ndarray
    assert_same(loaded["numpy"].to(array_backend="torch"), expected["map"])
    assert loaded["meta"].device.type == "meta"
    assert blockmap.equal_metadata(loaded["meta"], expected["meta"])


def test_a_state_dict(folder):
    model = make.Model()
    model.offsets["all"] = blockmap.zeros_like(model.offsets["all"])
    model.load_state_dict(torch.load(folder / "objects.pt")["state"])
    assert_same(model.offsets["all"], make.data()["map"])


def test_an_archive(folder):
    tensor = make.data()["map"] * 3
    assert_same(jit_load(folder / "model.pt")(tensor), make.Model()(tensor))
