"""The reshapes, one cell at a time."""

import itertools

import torch
from support import Block, Map, Rows


def _groups(spec, moved):
    columns = [spec.keys.names.index(name) for name in moved]
    kept = [i for i in range(len(spec.keys.names)) if i not in columns]
    groups = {}
    for key, block in zip(spec.keys.entries, spec.blocks, strict=True):
        tag = tuple(key[i] for i in columns)
        groups.setdefault(tuple(key[i] for i in kept), []).append((tag, block))
    keys = Rows([spec.keys.names[i] for i in kept], list(groups)) if kept else Rows(["_"], [(0,)])
    return keys, groups.values()


def _merge(parts, samples, properties, fill):
    """`parts` has a block with the new label of each of its rows and of each of its columns."""
    first = parts[0][0]
    shape = [len(samples.entries), *first.values.shape[1:-1], len(properties.entries)]
    result = Block(first.values.new_full(shape, fill), samples, first.components, properties)
    for block, rows, columns in parts:
        for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
            if column in properties.entries:
                place = samples.entries.index(row), ..., properties.entries.index(column)
                result.values[place] = block.values[i, ..., j]
    for name, gradient in first.gradients.items():
        nested = []
        for block, rows, columns in parts:
            old = block.gradients[name].samples.entries
            new = [(samples.entries.index(rows[sample]), *rest) for sample, *rest in old]
            nested.append((block.gradients[name], new, columns))
        rows = Rows(gradient.samples.names, sorted({row for _, new, _ in nested for row in new}))
        result.gradients[name] = _merge(nested, rows, properties, fill)
    return result


def _distinct(lists, sort):
    entries = list(dict.fromkeys(itertools.chain(*lists)))
    return sorted(entries) if sort else entries


def keys_to_properties(spec, moved, fill_value=0, sort_samples=True, requested=None):
    keys, groups = _groups(spec, moved)
    blocks = []
    for group in groups:
        parts = [(b, b.samples.entries, [t + p for p in b.properties.entries]) for t, b in group]
        first = group[0][1]
        samples = Rows(first.samples.names, _distinct([p[1] for p in parts], sort_samples))
        columns = _distinct([p[2] for p in parts], False)
        if requested:
            columns = [tag + old for tag in requested for old in first.properties.entries]
        properties = Rows(moved + first.properties.names, columns)
        blocks.append(_merge(parts, samples, properties, fill_value))
    return Map(keys, blocks)


def keys_to_samples(spec, moved, fill_value=0, sort_samples=True):
    keys, groups = _groups(spec, moved)
    blocks = []
    for group in groups:
        parts = [(b, [s + t for s in b.samples.entries], b.properties.entries) for t, b in group]
        first = group[0][1]
        samples = Rows(first.samples.names + moved, _distinct([p[1] for p in parts], sort_samples))
        properties = Rows(first.properties.names, _distinct([p[2] for p in parts], False))
        blocks.append(_merge(parts, samples, properties, fill_value))
    return Map(keys, blocks)


def _move_component(block, name):
    axis = [component.names for component in block.components].index([name])
    moved, old = block.components[axis], block.properties
    return Block(
        torch.cat(block.values.unbind(axis + 1), dim=-1),
        block.samples,
        block.components[:axis] + block.components[axis + 1 :],
        Rows([name, *old.names], [c + p for c in moved.entries for p in old.entries]),
        {key: _move_component(gradient, name) for key, gradient in block.gradients.items()},
    )


def components_to_properties(spec, names):
    for name in names:
        spec = Map(spec.keys, [_move_component(block, name) for block in spec.blocks])
    return spec
