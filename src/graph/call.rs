//! Running a call whose arguments are structures: on a skeleton, or on labels with no values.
//!
//! A call is JSON: `row`, `arguments`, and the `dtypes` of the arrays. An argument is a plain value,
//! a list, or one of `{"object": structure}`, `{"array": axes}` for the values of a new block,
//! `{"tensor": [dtype, *later axes]}` for integers, and `{"given": position}` for a constant that
//! JSON lacks and no plan depends on.

use std::cell::RefCell;
use std::rc::Rc;
use std::slice::Iter;

use hashbrown::HashMap;
use serde_json::Value as Json;

use super::structure::{Leaves, Supply, build, integer, items, next, parse, text};
use super::wiring::Wiring;
use crate::device::{Aten, DType, Device, Tensor};
use crate::error::{Result, fail, require};
use crate::labels::{Names, Rows, Table};
use crate::model::{Labels, Origin, TensorBlock, Values};
use crate::ops::record::{Record, stand_in};
use crate::script::{IntoValue, Object, Value, View, tuple};

/// Runs the row with this name.
type Run<'a> = &'a dyn Fn(&str, &[Value]) -> Result<Value>;

struct Inputs<'a> {
    /// The real labels, or `None` for a skeleton.
    tensors: Option<Iter<'a, Tensor>>,
    /// How many entries the skeleton's labels have, if they stand alone.
    len: usize,
    is_alone: bool,
    dtypes: Iter<'a, Json>,
    given: &'a [Value],
    leaves: Leaves,
    /// The values of a new block.
    values: Option<Tensor>,
    has_traced_keys: bool,
}

impl Supply for Inputs<'_> {
    fn labels(&mut self, names: Names, len: Option<usize>, _: Origin) -> Result<Labels> {
        let labels = match &mut self.tensors {
            // They were checked when they were made, or else will be if a plan relies on it.
            Some(tensors) => {
                Labels::from_tensor(names, next(tensors)?, true)?.to(Device::CPU, None)?
            }
            None if self.is_alone && self.len > 0 => Labels::unknown(names, self.len)?,
            None => {
                let (width, len) = (names.len(), len.unwrap_or(0));
                Table::from_rows(names, Rows::new(&vec![0; width * len], width, len))?.into()
            }
        };
        self.leaves.labels.push(labels.clone());
        Ok(labels)
    }

    fn keys(&mut self, names: Names, len: usize, origin: Origin) -> Result<Labels> {
        self.has_traced_keys |= len > 0;
        if self.tensors.is_some() || len == 0 {
            return self.labels(names, None, origin);
        }
        self.leaves.labels.push(Labels::unknown(names, len)?);
        Ok(self.leaves.labels[self.leaves.labels.len() - 1].clone())
    }

    fn array(&mut self, axes: &[Labels], origin: Origin) -> Result<Values> {
        require!(
            origin == Origin::TORCH,
            Value,
            "a graph cannot hold arrays of the origin {origin}"
        );
        Ok(stand_in(&axes.iter().map(Labels::len).collect::<Vec<_>>(), self.dtype()?)?.into())
    }

    fn place(&mut self, block: &TensorBlock) {
        self.leaves.arrays.push(block.clone());
    }

    fn device(&self) -> Device {
        Device::CPU
    }
}

impl<'a> Inputs<'a> {
    fn new(
        call: &'a Json,
        tensors: Option<&'a [Tensor]>,
        given: &'a [Value],
    ) -> Result<Inputs<'a>> {
        Ok(Inputs {
            tensors: tensors.map(<[Tensor]>::iter),
            len: integer(&call["len"])?,
            is_alone: false,
            dtypes: items(&call["dtypes"])?.iter(),
            given,
            leaves: Leaves::default(),
            values: None,
            has_traced_keys: false,
        })
    }

    fn dtype(&mut self) -> Result<DType> {
        dtype(self.dtypes.next().unwrap_or(&Json::Null))
    }

    fn all(&mut self, json: &Json) -> Result<Vec<Value>> {
        items(json)?.iter().map(|item| self.value(item)).collect()
    }

    fn integers(&mut self, description: &[Json]) -> Result<Tensor> {
        // It takes its place among the labels, which are known by their position.
        self.leaves.labels.push(Table::single().into());
        if let Some(tensors) = &mut self.tensors {
            return next(tensors).cloned();
        }
        let later = description.iter().skip(1).map(integer);
        let shape = [Ok(0)].into_iter().chain(later).collect::<Result<Vec<_>>>()?;
        stand_in(&shape, dtype(description.first().unwrap_or(&Json::Null))?)?.f_lift_fresh().aten()
    }

    fn value(&mut self, json: &Json) -> Result<Value> {
        let Json::Object(fields) = json else {
            return Ok(match json {
                Json::Null => ().into_value(),
                Json::Bool(flag) => flag.into_value(),
                Json::String(text) => text.as_str().into_value(),
                Json::Number(_) => integer::<i64>(json)?.into_value(),
                _ => tuple(self.all(json)?),
            });
        };
        Ok(match fields.iter().next().map(|(name, json)| (name.as_str(), json)) {
            Some(("object", structure)) => {
                self.is_alone = structure.get("Labels").is_some();
                build(structure, self)?.into_value()
            }
            Some(("array", axes)) => {
                let values = stand_in(&vec![self.len; integer::<u8>(axes)?.into()], self.dtype()?)?;
                (&*self.values.insert(values)).into_value()
            }
            Some(("tensor", description)) => self.integers(items(description)?)?.into_value(),
            Some(("given", at)) => {
                self.given.get(integer::<usize>(at)?).cloned().unwrap_or_else(|| 0_i64.into_value())
            }
            _ => fail!(Value, "invalid call: {json} is not an argument"),
        })
    }
}

fn dtype(name: &Json) -> Result<DType> {
    let Some(dtype) = DType::from_name(text(name)?) else { fail!(Value, "{name} is not a dtype") };
    Ok(dtype)
}

/// Adds the objects in `value` to `found`, from left to right.
fn objects<'a>(value: &'a Value, found: &mut Vec<&'a Object>) {
    match value.view() {
        View::Sequence(items) => items.iter().for_each(|item| objects(item, found)),
        View::Object(object) => found.push(object),
        _ => {}
    }
}

/// Blocks were paired in order while their keys were unknown, so those must be the same.
fn check_traced_keys(arguments: &[Value]) -> Result<()> {
    let mut all = Vec::new();
    arguments.iter().for_each(|argument| objects(argument, &mut all));
    let maps = all
        .iter()
        .filter_map(|one| if let Object::Map(map) = one { Some(map.get()) } else { None });
    for pair in maps.collect::<Vec<_>>().windows(2) {
        require!(
            pair[0].keys().may_equal(pair[1].keys())?,
            NotEqual,
            "keys that are made from a tensor inside a graph must be the same as those of the \
             other maps, and in the same order"
        );
    }
    Ok(())
}

/// The result of `call`, and how it follows from the inputs.
fn wire(call: &Json, inputs: &mut Inputs<'_>, run: Run<'_>) -> Result<(Value, Wiring)> {
    let (arguments, is_real) = (inputs.all(&call["arguments"])?, inputs.tensors.is_some());
    if inputs.has_traced_keys {
        check_traced_keys(&arguments)?;
    }
    let (result, record) = Record::of(is_real, || run(text(&call["row"])?, &arguments))?;
    // A method that changes its object has that as its result.
    let result = if call["changes"] == true { arguments[0].clone() } else { result };
    let mut outputs = Vec::new();
    objects(&result, &mut outputs);
    let wiring = Wiring::new(&inputs.leaves, &record, &outputs, is_real)?;
    Ok((result, wiring))
}

/// Runs `call` on a skeleton. Returns its result; its wiring, as JSON; and the arrays of its
/// arguments followed by those of its results.
pub fn trace(call: &str, given: &[Value], run: Run<'_>) -> Result<(Value, String, Vec<Tensor>)> {
    let call = parse(call)?;
    let mut inputs = Inputs::new(&call, None, given)?;
    let (result, wiring) = wire(&call, &mut inputs, run)?;
    let arrays = inputs.leaves.arrays.iter().chain(&wiring.arrays).map(|it| it.values().clone());
    Ok((result, wiring.to_json().to_string(), inputs.values.into_iter().chain(arrays).collect()))
}

/// A graph makes the same few calls at every step.
fn parsed(call: &str) -> Result<Rc<Json>> {
    const KEPT: usize = 1024;
    thread_local! {
        static CALLS: RefCell<HashMap<String, Rc<Json>, foldhash::fast::RandomState>> = RefCell::default();
    }
    CALLS.with_borrow_mut(|calls| {
        if let Some(json) = calls.get(call) {
            return Ok(Rc::clone(json));
        }
        if calls.len() == KEPT {
            calls.clear();
        }
        Ok(Rc::clone(calls.entry(call.into()).or_insert(Rc::new(parse(call)?))))
    })
}

/// Runs `call` on real `labels`. Returns the tensors that its wiring lists as `planned`, on the
/// host, and then a true value for the graph to assert, which keeps it from dropping the checks.
pub fn plan(call: &str, labels: &[Tensor], run: Run<'_>) -> Result<Vec<Tensor>> {
    let call = parsed(call)?;
    let mut tensors = wire(&call, &mut Inputs::new(&call, Some(labels), &[])?, run)?.1.tensors;
    let (expected, found) = (items(&call["planned"])?.len(), tensors.len());
    require!(
        expected == found,
        Runtime,
        "a graph expected {expected} tensors of a plan, got {found}"
    );
    tensors.push(Tensor::from_i32(&[1], &[])?);
    Ok(tensors)
}
