import xml.etree.ElementTree as ET

import pytest
import torch
from support import block_of, build, gradient_of, labels, map_of, random_map

import blockmap
from blockmap import Labels, TensorMap

HOSTILE = "</td><script>alert(1)</script><img src=x onerror='a\"b'> & $x$ \x1b[2J\u202e\0"


def parsed(data):
    """The markup is strict enough to be XML, which refuses any element that is left open."""
    return ET.fromstring(data._repr_html_().replace("<br>", "<br/>"))


def rows(table):
    return [[cell.text for cell in row] for row in table.iter("tr")]


def test_labels_are_a_table():
    root = parsed(labels(["system", "atom"], [[0, -1], [2, 3]]))
    assert rows(root) == [["system", "atom"], ["0", "-1"], ["2", "3"]]
    assert "Labels of 2 entries on cpu" in "".join(root.itertext())


def test_the_middle_of_long_labels_is_left_out():
    shown = ["n", *"01234", "⋮", *map(str, range(995, 1000))]
    assert rows(parsed(Labels.range("n", 1000))) == [[cell] for cell in shown]


def test_a_block_shows_each_axis_and_its_gradients():
    block = block_of(torch.ones(2, 1, 3), samples=[5, 4])
    block.add_gradient("positions", gradient_of(block))
    *axes, gradients = map(rows, parsed(block).iter("table"))
    assert axes == [[["s"], ["5"], ["4"]], [["c0"], ["0"]], [["p"], ["0"], ["1"], ["2"]]]
    assert gradients[1] == ["positions", "1 × 1 × 3", "sample"]  # noqa: RUF001


def test_the_picture_has_each_block_at_its_key_and_in_proportion():
    blocks = [block_of(torch.ones(shape)) for shape in [(10, 2), (5, 2), (10, 1)]]
    root = parsed(TensorMap(labels(["l", "type"], [[1, 8], [0, 8], [0, 1]]), blocks))
    drawn = [rect for rect in root.iter("rect") if len(rect)]
    assert [rect[0].text.split(":")[0] for rect in drawn] == [
        "(l=1, type=8)",
        "(l=0, type=8)",
        "(l=0, type=1)",
    ]
    (x, y, width, height) = (
        [int(rect.get(name)) for rect in drawn] for name in ["x", "y", "width", "height"]
    )
    assert x[2] < x[0] == x[1]
    assert y[0] > max(y[1], y[2])
    assert width[2] < width[0] == width[1]
    assert height[1] < height[0] == height[2]


def test_text_from_a_file_stays_text():
    block = block_of(torch.ones(1, 1))
    block.add_gradient(HOSTILE, gradient_of(block))
    tensor = map_of(block)
    tensor.set_info(HOSTILE, HOSTILE)
    for data in [block, tensor]:
        root = parsed(data)
        assert not {"script", "img"} & {element.tag for element in root.iter()}
        assert HOSTILE[:-6] + r"\u{1b}[2J\u{202e}\0" in "".join(root.itertext())
        assert str(data).replace("\n", "").isprintable()


def test_large_objects_are_brief_in_every_form_that_a_notebook_asks_for():
    keys = Labels(["a", "b"], torch.cartesian_prod(torch.arange(200), torch.arange(200)))
    block = block_of(torch.ones(1, 1).expand(10**6, 1))
    tensor, small = TensorMap(keys, [block] * len(keys)), block_of(torch.ones(1, 1))
    for index in range(100):
        tensor.set_info(str(index) * 10**4, "x" * 10**5)
    wide = Labels([f"{'d' * 500}{i}" for i in range(1000)], torch.zeros(1, 1000, dtype=torch.int32))
    for data in [tensor, block, block.samples]:
        assert sum(map(len, data._repr_mimebundle_().values())) < 50_000
    assert len(TensorMap(wide, [small])._repr_html_()) < 10_000
    assert "Down: a (12 of 200). Across: b (24 of 200)." in tensor._repr_html_()


@pytest.mark.parametrize("seed", range(10))
def test_any_map_renders(seed):
    tensor = build(blockmap, random_map(seed, nested=True))
    for one in [tensor, tensor.to("meta"), tensor.to(array_backend="numpy")]:
        assert len(rows(parsed(one))) == 1 + len(tensor)
        assert len(list(parsed(one[0]).iter("details"))) == len(tensor[0].shape)


def test_objects_with_nothing_to_show():
    unknown = Labels("k", torch.empty(1, 1, dtype=torch.int32, device="meta"))
    assert rows(parsed(unknown)) == [["k"], ["?"]]
    assert (
        parsed(TensorMap(unknown, [block_of(torch.ones(1, 1)).to("meta")])).find(".//svg") is None
    )
    assert rows(parsed(map_of())) == [["k", "shape"]]
    assert (
        len(list(parsed(TensorMap(labels([], [[]]), [block_of(torch.ones(0, 0))])).iter("rect")))
        == 2
    )
