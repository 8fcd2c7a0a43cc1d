//! The rows that compiled and exported graphs use.

use super::block::target;
use super::table::run_named;
use crate::device::{DType, Device, Tensor};
use crate::graph;
use crate::script::*;

pub const FUNCTIONS: &[Row] = &[
    row!(
        Kernel,
        "plan(str call, Tensor[] labels) -> Tensor[]",
        |call: &str, labels: Vec<Tensor>| {
            list(Element::Tensor, graph::plan(call, &labels, &run_named)?)
        }
    ),
    row!(
        Operator,
        "flatten_inputs(str tree, Any inputs) -> Tensor[]",
        |tree: &str, inputs: Each<&Value>| list(
            Element::Tensor,
            graph::flatten_inputs(tree, inputs.values)?
        )
    ),
    row!(
        Operator,
        "rebuild_outputs(str tree, Tensor[] outputs) -> Any",
        |tree: &str, outputs: Vec<Tensor>| graph::rebuild_outputs(tree, &outputs)?
    ),
    row!(Python, "graph_trace(str call, Any given)", |call: &str, given: Each<&Value>| {
        let (result, wiring, arrays) = graph::trace(call, given.values, &run_named)?;
        (result, wiring, list(Element::Tensor, arrays))
    }),
    row!(
        Python,
        "graph_flatten(Any object, bool is_constant)",
        |this: &Value, is_constant: bool| {
            let object = this.object().ok_or_else(|| this.mismatch("Labels, a block or a map"))?;
            let (structure, arrays, labels) = graph::flatten(object, is_constant)?;
            let device = match object {
                Object::Labels(labels) => labels.device(),
                Object::Entry(entry) => entry.labels().device(),
                Object::Block(this) => this.block.get().device(),
                _ => this.get::<Map>()?.device(),
            };
            tuple(vec![
                structure.into_value(),
                device.into_value(),
                tuple(arrays.into_iter().map(Tensor::into_value).collect()),
                tuple(labels.into_iter().map(Tensor::into_value).collect()),
            ])
        }
    ),
    row!(
        Python,
        "graph_unflatten(str structure, Tensor[] leaves, Device? device)",
        |structure: &str, leaves: Vec<Tensor>, device: Option<Device>| {
            graph::unflatten(structure, &leaves, device)?
        }
    ),
    Row {
        is_quick: true,
        ..row!(Python, "graph_version(Any object)", |this: &Value| match this.object() {
            Some(Object::Block(this)) => this.block.version(),
            Some(Object::Map(this)) => this.version(),
            _ => 0,
        })
    },
    row!(
        Python,
        "graph_target(Any? _0, Any? _1, ScalarType? dtype, Device? device)",
        |first: &Value, second: &Value, dtype: Option<DType>, device: Option<Device>| {
            let target = target([first, second], dtype, device, false, [Backend(None); 2])?;
            (target.dtype, target.device.map(Device::resolved).transpose()?)
        }
    ),
];
