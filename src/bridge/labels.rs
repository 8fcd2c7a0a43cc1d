//! The rows of `Labels` and `LabelsEntry`.

use std::cell::RefCell;

use super::io;
use crate::device::{Device, Tensor};
use crate::dlpack::Array;
use crate::error::{Result, position, require};
use crate::io::{Content, Data, State};
use crate::labels::{Names, Rows, Table};
use crate::model::{Home, Labels, LabelsEntry, Origin, Values};
use crate::script::*;

fn find(this: &Labels, entry: &Value) -> Result<Option<usize>> {
    let table = this.table()?;
    let (mut row, mut fits) = (List::new(), true);
    let mut push = |value: i64| {
        row.push(value as i32);
        fits &= i32::try_from(value).is_ok();
    };
    match entry.view() {
        View::Object(Object::Entry(entry)) => return table.position(entry.row()?),
        View::Sequence(items) => items.iter().try_for_each(|item| item.get().map(&mut push))?,
        _ => entry.get::<Integers>()?.values.into_iter().for_each(push),
    }
    Ok(table.position(&row)?.filter(|_| fits))
}

/// An array that was made from `labels`, in the form that the caller gets their entries.
fn shown(call: &Arguments<'_>, labels: &Labels, tensor: Tensor) -> Result<Value> {
    call.present(&Values::new(tensor, labels.origin()))
}

fn positions(call: &Arguments<'_>, labels: &Labels, positions: &[u32]) -> Result<Value> {
    shown(call, labels, labels.positions(positions)?)
}

/// All the entries, or one column of them.
fn entries(call: &Arguments<'_>, this: &Labels, name: Option<&str>) -> Result<Value> {
    if call.wants_numpy(this) {
        let column = name.map(|name| this.names().position(name)).transpose()?;
        return Ok(present(Array::of_table(this.table()?, column)?, Origin::NUMPY));
    }
    Ok(name.map_or_else(|| this.values(), |name| this.column(name))?.into_value())
}

fn on_host(table: Table, backend: Backend) -> Result<Labels> {
    Ok(Labels::on(table, Home::new(Device::CPU, backend.or_torch())?))
}

fn item(call: &Arguments<'_>, this: &Labels, index: &Value) -> Result<Value> {
    Ok(match index.view() {
        View::Text(_) => entries(call, this, Some(index.get()?))?,
        _ if is_index(index) => this.entry(index.get()?)?.into_value(),
        _ if is_vector(index) => {
            let indices = index.get::<Integers>()?.indices(this.len())?;
            this.with_table(this.table()?.take(indices.into_iter())?.0).into_value()
        }
        _ => return Err(index.mismatch("a position, positions or the name of a dimension")),
    })
}

fn insert(this: &Labels, index: i64, name: &str, values: &Tensor) -> Result<Labels> {
    let shape = values.layout()?.shape;
    require!(shape.len() == 1, Value, "expected values with one axis, got the shape {shape:?}");
    Ok(this.with_table(this.table()?.insert(index, name, &values.host()?.to_i32()?)?))
}

fn hash(names: &Names, rows: &[i32]) -> i64 {
    std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), (names, rows)) as i64
}

fn titled(this: &Labels, max_entries: Option<usize>) -> Result<String> {
    Ok(format!("Labels\n   {}", this.print(max_entries, 3)?))
}

pub const LABELS: &[Row] = &[
    row!(
        Constructor,
        "__init__(Any names, Tensor values, bool assume_unique=False) -> NoneType",
        |names: Names, values: Kept<Tensor>, assume_unique: bool| {
            let origin = match values.1.object() {
                Some(Object::Array(array)) => array.origin,
                _ => Origin::TORCH,
            };
            New(Labels::from_array(names, &values.0, origin, assume_unique)?.into())
        }
    ),
    row!(Getter, "names() -> str[]", |this: &Labels| this.names()),
    row!(Getter, "values() -> Tensor", call, |this: &Labels| entries(call, this, None)?),
    row!(Getter, "device() -> Device", |this: &Labels| this.device()),
    row!(Quick, "__len__() -> int", |this: &Labels| this.len()),
    row!(Method, "__str__() -> str", |this: &Labels| titled(this, Some(4))?),
    row!(Method, "__repr__() -> str", |this: &Labels| titled(this, None)?),
    row!(
        Method,
        "print(int max_entries, int indent=0) -> str",
        |this: &Labels, most: Limit, indent: usize| {
            require!(indent <= 4096, Value, "the indent is limited to 4096, got {indent}");
            this.print(most.0, indent)?
        }
    ),
    row!(Method, "__eq__(Labels other) -> bool", |this: &Labels, other: &Labels| this
        .equals(other)?),
    row!(Method, "__ne__(Labels other) -> bool", |this: &Labels, other: &Labels| !this
        .equals(other)?),
    row!(Method, "_hash() -> int", |this: &Labels| {
        hash(this.names(), bytemuck::cast_slice(&[this.table()?.fingerprint()]))
    }),
    row!(Method, "__contains__(Any entry) -> bool", |this: &Labels, entry: &Value| {
        find(this, entry)?.is_some()
    }),
    row!(Method, "position(Any entry) -> int?", |this: &Labels, entry: &Value| find(this, entry)?),
    row!(Method, "__getitem__(Any index) -> Any", call, |this: &Labels, index: &Value| item(
        call, this, index
    )?),
    row!(Quick, "entry(int index) -> LabelsEntry", |this: &Labels, index: i64| this
        .entry(index)?),
    row!(Quick, "column(str dimension) -> Tensor", call, |this: &Labels, name: &str| {
        entries(call, this, Some(name))?
    }),
    row!(
        Method,
        "_slice(int start, int step, int count) -> Labels",
        |this: &Labels, start: i64, step: i64, count: usize| {
            Table::check_len(count)?;
            let indices = (0..count).map(|i| start.saturating_add(step.saturating_mul(i as i64)));
            this.with_table(this.table()?.take(indices)?.0)
        }
    ),
    row!(
        Method,
        "append(str name, Tensor values) -> Labels",
        |this: &Labels, name: &str, values: Tensor| {
            insert(this, this.names().len() as i64, name, &values)?
        }
    ),
    row!(
        Method,
        "insert(int index, str name, Tensor values) -> Labels",
        |this: &Labels, index: i64, name: &str, values: Tensor| insert(this, index, name, &values)?
    ),
    row!(
        Method,
        "permute(int[] dimensions_indexes) -> Labels",
        |this: &Labels, order: Integers| { this.with_table(this.table()?.permute(&order.values)?) }
    ),
    row!(Method, "remove(str name) -> Labels", |this: &Labels, name: &str| {
        this.with_table(this.table()?.remove(name)?)
    }),
    row!(Quick, "rename(str old, str new) -> Labels", |this: &Labels, old: &str, new: &str| {
        this.with_table(this.table()?.rename(old, new)?)
    }),
    row!(
        Method,
        "to(Any device, bool non_blocking=False, str? array_backend=None) -> Labels",
        |this: &Labels, device: Option<Device>, _: bool, backend: Backend| {
            this.to(device.unwrap_or(this.device()), backend.0)?
        }
    ),
    row!(Method, "pin_memory() -> Labels", |this: &Labels| this.pin_memory()?),
    row!(Method, "union(Labels other) -> Labels", |this: &Labels, other: &Labels| {
        let (left, right) = this.tables_with(other)?;
        this.with_table(left.union(right)?.0)
    }),
    row!(
        Method,
        "union_and_mapping(Labels other) -> ((Labels, Tensor, Tensor))",
        call,
        |this: &Labels, other: &Labels| {
            let (left, right) = this.tables_with(other)?;
            let (union, mapping) = left.union(right)?;
            let identity = Tensor::from_positions(left.len(), |row| row as u32, this.device())?;
            (this.with_table(union), shown(call, this, identity)?, positions(call, this, &mapping)?)
        }
    ),
    row!(Method, "intersection(Labels other) -> Labels", |this: &Labels, other: &Labels| {
        let (left, right) = this.tables_with(other)?;
        this.with_table(left.intersection(right, false)?.0)
    }),
    row!(
        Method,
        "intersection_and_mapping(Labels other) -> ((Labels, Tensor, Tensor))",
        call,
        |this: &Labels, other: &Labels| {
            let (left, right) = this.tables_with(other)?;
            let (both, [first, second]) = left.intersection(right, true)?;
            (this.with_table(both), positions(call, this, &first)?, positions(call, this, &second)?)
        }
    ),
    row!(Method, "difference(Labels other) -> Labels", |this: &Labels, other: &Labels| {
        let (left, right) = this.tables_with(other)?;
        this.with_table(left.difference(right, false)?.0)
    }),
    row!(
        Method,
        "difference_and_mapping(Labels other) -> ((Labels, Tensor))",
        call,
        |this: &Labels, other: &Labels| {
            let (left, right) = this.tables_with(other)?;
            let (rest, mapping) = left.difference(right, true)?;
            (this.with_table(rest), positions(call, this, &mapping)?)
        }
    ),
    row!(
        Method,
        "select(Labels selection) -> Tensor",
        call,
        |this: &Labels, selection: &Labels| {
            let (table, selection) = this.tables_with(selection)?;
            positions(call, this, &table.select(selection)?)?
        }
    ),
];

fn component(this: &LabelsEntry, index: &Value) -> Result<i64> {
    let names = this.labels().names();
    let column = match index.view() {
        View::Text(_) => names.position(index.get()?)?,
        _ if is_index(index) => position(index.get()?, names.len(), "dimensions")?,
        _ => return Err(index.mismatch("the position or the name of a dimension")),
    };
    Ok(this.row()?[column].into())
}

pub const ENTRY: &[Row] = &[
    row!(Getter, "names() -> str[]", |this: &LabelsEntry| this.labels().names()),
    row!(Getter, "values() -> Tensor", call, |this: &LabelsEntry| {
        shown(call, this.labels(), this.values()?)?
    }),
    row!(Getter, "device() -> Device", |this: &LabelsEntry| this.labels().device()),
    row!(Quick, "__len__() -> int", |this: &LabelsEntry| this.labels().names().len()),
    row!(Quick, "print() -> str", |this: &LabelsEntry| this.print()?),
    row!(Quick, "__str__() -> str", |this: &LabelsEntry| format!("LabelsEntry{}", this.print()?)),
    row!(Quick, "__repr__() -> str", |this: &LabelsEntry| format!("LabelsEntry{}", this.print()?)),
    row!(Quick, "__getitem__(Any index) -> int", |this: &LabelsEntry, index: &Value| {
        component(this, index)?
    }),
    row!(Quick, "__eq__(LabelsEntry other) -> bool", |this: &LabelsEntry, other: &LabelsEntry| {
        this.equals(other)?
    }),
    row!(Quick, "__ne__(LabelsEntry other) -> bool", |this: &LabelsEntry, other: &LabelsEntry| {
        !this.equals(other)?
    }),
    row!(Quick, "_hash() -> int", |this: &LabelsEntry| hash(this.labels().names(), this.row()?)),
    row!(Method, io::GET_STATE, |this: &LabelsEntry| State::of(&Data::Labels(this.to_labels()?))?),
    row!(Constructor, io::SET_STATE, |state: State| {
        let Data::Labels(labels) = state.restore(Content::Labels)? else { unreachable!() };
        New(labels.entry(0)?.into())
    }),
];

/// Models make the same few short ranges at every step. Labels never change, so those are shared.
fn range(name: &str, end: usize, backend: Backend) -> Result<Value> {
    const KEPT: usize = 8;
    thread_local! {
        static RECENT: RefCell<Vec<(usize, Box<str>, Value)>> = const { RefCell::new(Vec::new()) };
    }
    let make = || Ok(on_host(Table::range(name, end)?, backend)?.into_value());
    if end > 64 || backend.or_torch() != Origin::TORCH {
        return make();
    }
    RECENT.with_borrow_mut(|recent| {
        if let Some((.., labels)) = recent.iter().find(|known| known.0 == end && *known.1 == *name)
        {
            return Ok(labels.clone());
        }
        let labels = make()?;
        recent.truncate(KEPT - 1);
        recent.insert(0, (end, name.into(), labels.clone()));
        Ok(labels)
    })
}

// Static methods of a TorchScript class break `torch.jit.save`, so these are operators.
pub const OPERATORS: &[Row] = &[
    row!(Operator, r#"labels_single(str array_backend="torch") -> Labels"#, |backend: Backend| {
        range("_", 1, backend)?
    }),
    row!(
        Operator,
        r#"labels_empty(Any names, str array_backend="torch") -> Labels"#,
        |names: Names, backend: Backend| {
            on_host(Table::from_rows(names.clone(), Rows::new(&[], names.len(), 0))?, backend)?
        }
    ),
    row!(
        Operator,
        r#"labels_range(str name, int end, str array_backend="torch") -> Labels"#,
        |name: &str, end: usize, backend: Backend| range(name, end, backend)?
    ),
];
