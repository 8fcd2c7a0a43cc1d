"""What is timed: an expression of the library `mts`, and of the names in variables.py."""

from dataclasses import dataclass
from enum import Enum


class Work(Enum):
    """The least that a call must do, which sets its floor."""

    NONE = "takes constant time, and is timed in a loop"
    LABELS = "reads and writes labels, and shares any arrays"
    FILL = "writes its result"
    MOVE = "copies its result from its inputs"
    SCAN = "reads its inputs, and writes its result"


@dataclass(frozen=True)
class Case:
    """One expression."""

    group: str
    work: Work
    expression: str
    differentiable: bool = False

    @property
    def is_of_labels(self) -> bool:
        """Whether its variables are made from labels, and not from a map."""
        return "labels" in self.group


def cases(group: str, work: Work, *expressions: str, differentiable: bool = False) -> list[Case]:
    """Several cases of one kind."""
    return [Case(group, work, expression, differentiable) for expression in expressions]


def both(*calls: str, tensor: str = "x") -> list[str]:
    """Each operation, written as `name(other arguments)`, on a map and on a block."""
    block = {"x": "block", "flat": "flat_block"}[tensor]
    return [
        "mts." + call.replace("(", f"{suffix}({data}, ", 1).replace(", )", ")")
        for call in calls
        for suffix, data in [("", tensor), ("_block", block)]
    ]


def comparisons(name: str) -> list[str]:
    """The four forms of a comparison, of objects that pass it."""
    forms = {"": "x, same", "_block": "block, same_block"}
    return [f"mts.{name}{form}{end}({on})" for form, on in forms.items() for end in ["", "_raise"]]


REDUCTIONS = ["sum", "mean", "var", "std"]

# fmt: off
CASES = [
    *cases(
        "labels accessors", Work.NONE,
        "a.names", "a.values", "a.device", "len(a)", "a.entry(1)", "a.column('d0')", "a.to('cpu')",
        "a.position(entry)", "a.position(e)", "entry in a", "a.print(4)", "Labels.single()",
        "Labels.empty(names)", "e.names", "e.values", "e.device", "len(e)", "e['d0']", "e == e",
        "e.print()",
    ),
    *cases(
        "labels", Work.SCAN,
        "Labels(names, rows)", "Labels(names, longs)", "Labels(names, rows, assume_unique=True)",
        "Labels.range('n', count)", "a == same", "a.select(few)", "a.select(b)",
        "a.union(b)", "a.union_and_mapping(b)", "a.intersection(b)",
        "a.intersection_and_mapping(b)", "a.difference(b)", "a.difference_and_mapping(b)",
        "a.append('new', column)", "a.insert(0, 'new', column)", "wider.remove('new')",
        "a.permute(order)", "a.rename('d0', 'new')", "mts.one_hot(classes, four)",
    ),
    *cases(
        "files of labels", Work.SCAN,
        "a.save(path)", "a.save_buffer()", "mts.load_labels(file)",
        "mts.load_labels_buffer(buffer)", "pickle.loads(pickle.dumps(a))",
    ),
    *cases(
        "accessors", Work.NONE,
        "block.values", "block.samples", "block.components", "block.properties", "block.shape",
        "block.device", "block.is_view", "len(block)", "block.copy(deep=False)",
        "parent.gradient('positions')", "parent.has_gradient('positions')", "parent.gradients()",
        "parent.gradients_list()", "TensorBlock(values, samples, components, properties)",
        "x.keys", "len(x)", "x.device", "x.sample_names", "x.component_names", "x.property_names",
        "x.block(1)", "x.block(key)", "x.block({'group': 0, 'type': 1})", "x[key]",
        "x.block_by_id(1)", "x.blocks_by_id([1, 0])", "x.blocks()", "x.blocks({'type': 1})",
        "x.items()", "x.print(4)", "x.set_info('unit', 'eV')", "noted.get_info('unit')",
        "noted.info()",
    ),
    *cases("reshapes", Work.LABELS, "TensorMap(keys, blocks)", "block.add_gradient('g', gradient)"),
    *cases(
        "reshapes", Work.MOVE,
        "x.keys_to_properties('type')", "x.keys_to_samples('type')",
        "x.keys_to_samples('type', sort_samples=False)", "x.components_to_properties('m')",
        "x.copy()", "block.copy()", differentiable=True,
    ),
    *cases("reshapes", Work.SCAN, "x.to(torch.float64)", "x.to(torch.float32)"),
    *cases(
        "structure", Work.MOVE,
        "mts.join([x, later], 'samples')", "mts.join([x, y], 'properties', add_dimension='input')",
        "mts.join_blocks([block, later_block], 'samples')",
        *both("slice('samples', even)", "slice('properties', radial)"),
        *both("split('samples', [even, odd])", "sort(descending=True)"), differentiable=True,
    ),
    *cases("structure", Work.MOVE, *both("make_contiguous()")),
    *cases(
        "structure", Work.LABELS,
        "mts.filter_blocks(x, one_type)", "mts.drop_blocks(x, one_type)",
        "mts.drop_empty_blocks(x)", "mts.append_dimension(x, 'samples', 'new', 1)",
        "mts.insert_dimension(x, 'properties', 0, 'new', 1)",
        "mts.remove_dimension(mts.append_dimension(x, 'samples', 'new', 1), 'samples', 'new')",
        "mts.permute_dimensions(x, 'samples', [1, 0])",
        "mts.rename_dimension(x, 'samples', 'atom', 'new')", "mts.block_from_array(values)",
        *both("unique_metadata('samples', 'system')", "detach()", "requires_grad()"),
        *both("remove_gradients()", "is_contiguous()"), *comparisons("equal_metadata"),
    ),
    *cases(
        "reductions", Work.SCAN,
        *both(*(f"{name}_over_samples('atom')" for name in REDUCTIONS)),
        # With components the peer's results are wrong, and with gradients it fails.
        *both(*(f"{name}_over_properties('n')" for name in REDUCTIONS), tensor="flat"),
        differentiable=True,
    ),
    *cases(
        "arithmetic", Work.SCAN,
        *(f"mts.{name}(x, {other})" for name in ["add", "subtract", "multiply", "divide"]
          for other in ["y", "1.5"]),
        "mts.pow(x, 2)", "mts.pow(x, 1.7)", "mts.abs(x)", "mts.dot(x, weights)",
        "mts.solve(square, square)", "mts.lstsq(square, square, 1e-5)", differentiable=True,
    ),
    *cases("arithmetic", Work.SCAN, *comparisons("equal"), *comparisons("allclose")),
    *cases("arithmetic", Work.FILL, *both("zeros_like()", "ones_like()", "random_uniform_like()")),
    *cases("arithmetic", Work.LABELS, *both("empty_like()")),
    *cases(
        "files", Work.SCAN,
        "x.save(path)", "x.save_buffer()", "mts.load(file)", "mts.load_buffer(buffer)",
        "block.save(path)", "block.save_buffer()", "mts.load_block(block_file)",
        "mts.load_block_buffer(block_buffer)", "pickle.loads(pickle.dumps(x))", "copy.deepcopy(x)",
    ),
]
# fmt: on
