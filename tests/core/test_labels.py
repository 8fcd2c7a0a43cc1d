import random

import numpy as np
import pytest
import torch
from support import POOLS, assert_same, build, labels, random_rows

import blockmap
from blockmap import Labels, LabelsEntry

SET_OPERATIONS = ["union", "intersection", "difference"]


def random_pair(seed):
    rng = random.Random(seed)
    names, pool = list("abcdefgh"[: rng.randint(1, 8)]), rng.choice(POOLS)
    return rng, [random_rows(rng, names, rng.choice([0, 1, 8, 60, 900]), pool) for _ in range(2)]


@pytest.mark.parametrize("seed", range(60))
def test_set_operations_match_python_lists(seed):
    _, (left, right) = random_pair(seed)
    a, b = left.entries, right.entries
    short, long = (b, a) if len(b) < len(a) else (a, b)
    expected = {
        "union": list(dict.fromkeys(a + b)),
        "intersection": [row for row in short if row in set(long)],
        "difference": [row for row in a if row not in set(b)],
    }
    for name, rows in expected.items():
        first, second = build(blockmap, left), build(blockmap, right)
        result, *mappings = getattr(first, f"{name}_and_mapping")(second)
        assert [tuple(entry) for entry in result] == rows
        assert getattr(first, name)(second) == result
        position = {row: i for i, row in enumerate(rows)}
        assert len(mappings) == (1 if name == "difference" else 2)
        for mapping, inputs in zip(mappings, (a, b), strict=False):
            assert mapping.dtype == torch.int64
            assert mapping.tolist() == [position.get(row, -1) for row in inputs]


@pytest.mark.parametrize("seed", range(60))
def test_labels_match_the_peer(seed, peer):
    rng, (left, right) = random_pair(seed)
    subset = rng.sample(left.names, rng.randint(1, len(left.names)))
    selection = random_rows(rng, subset, rng.choice([1, 5]), [r[0] for r in left.entries] or [0])
    order = rng.sample(range(-1, len(left.names) - 1), len(left.names))
    column = torch.arange(len(left.entries), dtype=torch.int32)
    index, most, indent = rng.randint(0, len(order)), rng.randint(-1, 9) or 1, rng.randint(0, 4)

    def results(lib):
        a, b = build(lib, left), build(lib, right)
        return [
            [getattr(a, f"{name}_and_mapping")(b) for name in SET_OPERATIONS],
            [a.select(b), a.select(build(lib, selection))],
            [a.position(list(row)) for row in right.entries[:20]],
            [a.permute(order), a.rename("a", "new"), a.append("new", column)],
            [a.insert(index, "new", column), a.append("new", column).remove("a")],
            [a.column("a"), a["a"], a == b, a != b, len(a)],
            [str(a), repr(a), a.print(most, indent)],
            [[str(a[i]), a[i].print(), a[i].values, a[i][-1]] for i in range(min(len(a), 3))],
        ]

    assert_same(results(blockmap), results(peer))


@pytest.mark.parametrize("pool", [50, 2**31 - 1])
def test_large_labels_match_numpy(pool):
    rng = np.random.default_rng(0)
    a, b = (np.unique(rng.integers(-pool, pool, (200_000, 3)), axis=0) for _ in range(2))
    b = rng.permutation(np.unique(np.concatenate([a[::3], b]), axis=0))
    first, second = (Labels(["i", "j", "k"], torch.from_numpy(rows)) for rows in (a, b))
    union, left, right = first.union_and_mapping(second)
    assert len(union) == len(np.unique(np.concatenate([a, b]), axis=0))
    assert np.array_equal(union.values[left], a)
    assert np.array_equal(union.values[right], b)
    assert len(second.intersection(first)) == len(a) + len(b) - len(union)
    chosen = second.select(labels("j", np.unique(b[:3, 1]).tolist()))
    assert np.array_equal(chosen, np.flatnonzero(np.isin(b[:, 1], b[:3, 1])))


def test_constructors():
    assert Labels.single() == labels("_", [0])
    assert Labels.range("a", 3) == labels(("a",), [0, 1, 2])
    assert Labels.range("b", 3).names == ["b"]
    assert Labels.empty(["a", "b"]).values.shape == (0, 2)
    assert len(Labels((), torch.zeros(1, 0, dtype=torch.int32))) == 1


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.int8, torch.int16, torch.int64, torch.uint8, torch.uint16, torch.uint64],
)
def test_any_integer_dtype_and_layout_is_converted(dtype):
    values = torch.tensor([[0, 1, 1], [0, 0, 1]]).to(dtype).T
    assert Labels(["a", "b"], values).values.tolist() == [[0, 0], [1, 0], [1, 1]]
    assert Labels(["a", "b"], values).values.dtype == torch.int32


@pytest.mark.parametrize("value", [2**32 + 5, 2**31, -(2**31) - 1])
def test_values_beyond_32_bits_are_refused(value):
    with pytest.raises(ValueError, match=f"32 bits, got {value}"):
        labels("a", [0, value], assume_unique=True)
    with pytest.raises(ValueError, match="32 bits"):
        labels("a", [0]).append("b", torch.tensor([value]))
    with pytest.raises(ValueError, match="32 bits"):
        Labels("a", torch.tensor([[2**31]], dtype=torch.uint32))


@pytest.mark.parametrize("value", [2**32 + 1, 1 - 2**32, 2**64 + 1, 10**400])
def test_values_beyond_32_bits_are_not_found(value):
    assert labels("a", [0, 1]).position([value]) is None
    assert [value] not in labels("a", [0, 1])


@pytest.mark.parametrize("count", [3, 5000])
def test_writing_to_tensors_does_not_change_labels(count):
    source = torch.arange(count, dtype=torch.int32).reshape(-1, 1)
    original = source.clone()
    subject = Labels("a", source)
    source += 1
    subject.values.add_(1)
    subject.values.data[:] = 5
    subject.values.numpy()[:] = 6
    np.from_dlpack(subject.values)[:] = 7
    subject.column("a").zero_()
    subject.values.resize_(2, 1).fill_(8)
    subject[1].values.fill_(9)
    assert torch.equal(subject.values, original)
    assert subject.position([2]) == 2
    assert blockmap.load_labels_buffer(subject.save_buffer()) == Labels("a", original)


def test_values_outlive_their_labels_and_each_other():
    subject = Labels.range("a", 5000)
    renamed, first, second = subject.rename("a", "b"), subject.values, subject.values
    del subject
    first += 1
    assert renamed.values[-1] == 4999
    del renamed
    second += 2
    assert (first[0], second[0], second[-1]) == (1, 2, 5001)


def test_values_first_read_in_inference_mode_can_be_used_in_training():
    subject = Labels.range("a", 5000)
    with torch.inference_mode():
        assert subject.values[3] == 3
    weights = torch.ones(5000, requires_grad=True)
    (weights * subject.column("a")).sum().backward()
    assert weights.grad[7] == 7


@pytest.mark.parametrize(
    "use",
    [
        lambda bad: bad.position([1]),
        lambda bad: bad.union(labels("a", [5])),
        lambda bad: labels("a", [5]).union(bad),
        lambda bad: labels("a", [5, 6, 7, 8]).intersection(bad),
        lambda bad: bad.difference(labels("a", [5])),
        lambda bad: bad.select(labels("a", [0])),
        lambda bad: bad.rename("a", "b").permute([0]).save_buffer(),
        lambda bad: bad[:2].position([0]),
    ],
)
def test_a_false_promise_of_uniqueness_is_an_error_when_relied_on(use):
    bad = labels("a", [0, 0, 1], assume_unique=True)
    with pytest.raises(ValueError, match=r"unique, but \(.=0\) appears again at position 1"):
        use(bad)


def test_a_selection_may_repeat_entries():
    selection = labels("a", [7, 7, 7, 7, 5], assume_unique=True)
    assert labels("a", [5, 7]).select(selection).tolist() == [1, 1, 1, 1, 0]


def test_indexing_follows_python_and_numpy():
    subject = labels(["a", "b"], [[i, -i] for i in range(6)])
    rows = subject.values.tolist()
    assert list(subject[-1]) == list(subject[np.int16(5)]) == list(subject[torch.tensor(5)])
    assert subject[2]["b"] == subject[2][-1] == subject[2][np.int64(1)] == -2
    for part in [slice(1, 4), slice(None, None, -2), slice(4, 2), slice(-99, 99, 10**30)]:
        assert subject[part].values.tolist() == rows[part]
    for positions in [[4, 0, -1], np.array([4, 0, 5]), torch.tensor([4, 0, 5])]:
        assert subject[positions].values.tolist() == [rows[4], rows[0], rows[5]]
    for mask in [subject["a"] < 2, subject["a"].numpy() < 2]:
        assert subject[mask] == subject[:2]
    for entry in [(2, -2), np.array([2, -2]), torch.tensor([2, -2]), subject[2]]:
        assert subject.position(entry) == 2


def test_python_habits():
    subject = labels(["a", "b"], [[1, 2], [3, 4]])
    assert isinstance(subject, Labels | None)
    assert [isinstance(entry, LabelsEntry) for entry in subject] == [True, True]
    assert [(a, b) for a, b in subject] == [(1, 2), (3, 4)]
    assert {subject[1]: "x"}[labels(["a", "b"], [[3, 4]])[0]] == "x"
    assert subject[0] != subject.rename("a", "c")[0]
    assert len({subject, subject[:], subject[::-1]}) == 2
    assert (subject == None) is False  # noqa: E711
    assert subject != 3
    assert 4 in subject[1]
    assert subject
    assert not subject[:0]
    assert not hasattr(subject, "missing")
    for misuse in [lambda: subject + subject, lambda: subject < subject, lambda: int(subject)]:
        with pytest.raises(TypeError, match="Labels"):
            misuse()


def test_the_meta_device_keeps_the_entries():
    subject = labels("a", [4, 2]).to("meta")
    assert subject.values.device == subject[0].values.device == subject.device
    assert subject.device == torch.device("meta")
    assert subject.position([2]) == 1
    assert subject.union_and_mapping(subject)[1].is_meta
    assert subject.to("cpu").values.tolist() == [[4], [2]]


def test_labels_made_from_a_meta_tensor_have_only_a_shape():
    subject = Labels("a", torch.empty(3, 1, dtype=torch.int64, device="meta"))
    assert (len(subject), subject.values.shape, subject.values.dtype) == (3, (3, 1), torch.int32)
    assert "3 entries with no data" in str(subject)
    assert subject[0].print() == "(a=?)"
    with pytest.raises(ValueError, match="meta"):
        subject.position([0])


PAIR = labels(["a", "b"], [[0, 1], [0, 2]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: labels("a b", [0]), ValueError, '"a b" is not a valid dimension name'),
        (lambda: labels("a\0", [0]), ValueError, "not a valid dimension name"),
        (lambda: labels(["a", "a"], [[0, 1]]), ValueError, "'a' more than once"),
        (lambda: labels("a", [3, 1, 3]), ValueError, r"\(a=3\) appears again at position 2"),
        (lambda: Labels(3, torch.zeros(1, 1)), TypeError, "`names`: expected a name.*the int 3"),
        (lambda: Labels(["a", 1], torch.zeros(1, 2)), TypeError, "position 1: expected a str"),
        (lambda: Labels("a", {0}), TypeError, "`values`: expected a tensor, got .* set"),
        (lambda: Labels("a", torch.zeros(1, 1)), TypeError, "integers, got torch.float32"),
        (lambda: Labels("a", torch.arange(2)), ValueError, r"\[entries, 1\] .* got \[2\]"),
        (lambda: Labels.range("a", -1), ValueError, "zero or more, got -1"),
        (lambda: Labels.range("a", 2**31), ValueError, "at most 2147483647 entries"),
        (lambda: Labels.single("jax"), ValueError, 'got "jax"'),
        (lambda: PAIR[2], IndexError, "index 2 is out of range for 2 entries"),
        (lambda: PAIR[1.5], TypeError, "expected an int, got the number 1.5"),
        (lambda: PAIR[[0, 0]], ValueError, "unique"),
        (lambda: PAIR[[True]], IndexError, "mask of 2 values, got 1"),
        (lambda: PAIR["c"], ValueError, r"no dimension 'c' in \[a, b\]"),
        (lambda: PAIR[0][2], IndexError, "2 dimensions"),
        (lambda: PAIR.position([0]), ValueError, "expected 2 values"),
        (lambda: PAIR.position(torch.zeros(2)), TypeError, "integers, got torch.float32"),
        (lambda: PAIR.remove("b"), ValueError, "cannot remove the dimension 'b'.*unique"),
        (lambda: PAIR.rename("a", "b"), ValueError, "'b' more than once"),
        (lambda: PAIR.permute([0, 0]), ValueError, "'a' more than once"),
        (lambda: PAIR.permute([0]), ValueError, "expected 2 indices"),
        (lambda: PAIR.insert(-1, "c", torch.arange(2)), IndexError, "from 0 to 2, got -1"),
        (lambda: PAIR.append("c", torch.arange(3)), ValueError, "expected 2 values .* got 3"),
        (lambda: PAIR.union(PAIR.permute([1, 0])), ValueError, r"\[a, b\] and \[b, a\]"),
        (lambda: PAIR.union(PAIR.to("meta")), ValueError, "got cpu and meta"),
        (lambda: PAIR.union(None), TypeError, "`other`: expected Labels, got None"),
        (lambda: PAIR.select(labels("c", [0])), ValueError, "no dimension 'c'"),
        (lambda: PAIR.to("nowhere"), ValueError, "nowhere"),
        (lambda: PAIR.print(2, -1), ValueError, "`indent`"),
        (lambda: PAIR.__init__("a", torch.tensor([[0]])), TypeError, "already initialised"),
        (lambda: len(Labels.__new__(Labels)), TypeError, "expected Labels, got None"),
        (LabelsEntry, TypeError, "cannot be made directly"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_list_that_contains_itself_is_refused():
    names = []
    names.append(names)
    with pytest.raises(TypeError, match="expected a str"):
        Labels.empty(names)


@pytest.mark.parametrize("count", [2, 7, 8, 9])
def test_selecting_a_few_values_from_many_entries(count):
    entries = torch.stack([torch.arange(300_000), torch.arange(300_000) * 7919 % 1000], 1)
    wanted = torch.arange(count) * 111
    found = Labels(["a", "b"], entries).select(Labels("b", wanted[:, None]))
    assert found.equal(torch.isin(entries[:, 1], wanted).nonzero().flatten())


@pytest.mark.parametrize("position", [0, 123_456, -1])
def test_large_labels_that_differ_in_one_value(position):
    entries = torch.arange(400_000)[:, None]
    first = Labels("a", entries)
    assert first == Labels("a", entries)
    entries[position] = -5
    assert first != Labels("a", entries)
