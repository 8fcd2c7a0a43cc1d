//! Calling an exported model with objects, by the tree of inputs and outputs that torch saved.
//!
//! A tree is `[version, node]`, where a node has a `type`, a `context` and its `children_spec`. The
//! context of one of our objects is its structure.

use serde_json::Value as Json;

use super::structure::{flatten, items, parse, take_object, text};
use crate::device::Tensor;
use crate::error::{Context, Result, fail, require};
use crate::script::{IntoValue, Value, View, tuple};

/// The structure of a node, if it is one of our objects.
fn structure(node: &Json) -> Result<Option<String>> {
    if !node["type"].as_str().is_some_and(|name| name.starts_with("blockmap.")) {
        return Ok(None);
    }
    Ok(Some(text(&parse(text(&node["context"])?)?)?.into()))
}

fn gather_all(nodes: &[Json], values: &[Value], leaves: &mut Vec<Tensor>) -> Result<()> {
    let (expected, found) = (nodes.len(), values.len());
    require!(expected == found, Value, "expected {expected} inputs, got {found}");
    nodes.iter().zip(values).enumerate().try_for_each(|(index, (node, value))| {
        gather(node, value, leaves).with_context(|| format!("in input {index}"))
    })
}

fn gather(node: &Json, value: &Value, leaves: &mut Vec<Tensor>) -> Result<()> {
    match (structure(node)?, value.view()) {
        (Some(expected), View::Object(object)) => {
            let (found, arrays, labels) = flatten(object, false)?;
            require!(
                found == expected,
                Value,
                "the model was exported for {expected}, got {found}"
            );
            leaves.extend(arrays.into_iter().chain(labels));
        }
        (Some(expected), _) => return Err(value.mismatch(&expected)),
        (None, _) if node["type"].is_null() => leaves.push(value.get()?),
        (None, View::Sequence(values)) => {
            gather_all(items(&node["children_spec"])?, values, leaves)?
        }
        (None, _) => return Err(value.mismatch("a list or a tuple")),
    }
    Ok(())
}

/// The tensors that a model whose inputs are `tree` takes for these positional and then keyword
/// arguments. Each object must have the structure that the model was exported for.
pub fn flatten_inputs(tree: &str, values: &[Value]) -> Result<Vec<Tensor>> {
    let (tree, mut leaves) = (parse(tree)?, Vec::new());
    let groups =
        items(&tree[1]["children_spec"])?.iter().map(|group| items(&group["children_spec"]));
    gather_all(&groups.collect::<Result<Vec<_>>>()?.concat(), values, &mut leaves)?;
    Ok(leaves)
}

fn rebuild(node: &Json, leaves: &mut &[Tensor]) -> Result<Value> {
    if let Some(structure) = structure(node)? {
        return Ok(take_object(&structure, leaves, None)?.into_value());
    }
    if node["type"].is_null() {
        let Some(leaf) = leaves.split_off_first() else {
            fail!(Value, "there are too few outputs")
        };
        return Ok(leaf.into_value());
    }
    let children = items(&node["children_spec"])?.iter().map(|child| rebuild(child, leaves));
    Ok(tuple(children.collect::<Result<_>>()?))
}

/// What a model whose outputs are `tree` returned as `leaves`. Every container becomes a tuple.
pub fn rebuild_outputs(tree: &str, mut leaves: &[Tensor]) -> Result<Value> {
    let result = rebuild(&parse(tree)?[1], &mut leaves)?;
    require!(leaves.is_empty(), Value, "there are {} outputs too many", leaves.len());
    Ok(result)
}
