//! Labels that belong to a device. Their entries stay on the host.

use std::sync::{Arc, OnceLock};

use super::Origin;
use super::transit::Transit;
use crate::device::{Access, Aten, DType, Device, Tensor, isolated};
use crate::dlpack::Array;
use crate::error::{Result, fail, position, require};
use crate::labels::{Names, Rows, Table};

/// Where labels belong: their device, and the form in which their entries are handed back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Home {
    device: Device,
    origin: Origin,
}

impl Home {
    /// Tensors on the CPU.
    pub const CPU: Home = Home { device: Device::CPU, origin: Origin::TORCH };

    /// The home of labels for arrays of `origin` on `device`. Labels have no foreign origins.
    pub fn new(device: Device, origin: Origin) -> Result<Home> {
        origin.check_device(device)?;
        Ok(Home { device, origin: if origin == Origin::NUMPY { origin } else { Origin::TORCH } })
    }
}

struct Inner {
    names: Names,
    len: usize,
    home: Home,
    /// Unset only while the entries have not been read from `tensor`.
    table: OnceLock<Table>,
    /// The entries on a device other than the CPU. It is never handed out.
    tensor: OnceLock<Tensor>,
    transit: Transit,
}

/// Named, unique rows of 32-bit integers that describe an axis of a block, or the keys of a map.
#[derive(Clone)]
pub struct Labels(Arc<Inner>);

impl From<Table> for Labels {
    fn from(table: Table) -> Labels {
        Labels::on(table, Home::CPU)
    }
}

impl Labels {
    /// Labels on the CPU.
    pub fn new<const N: usize>(names: [&str; N], entries: &[[i32; N]]) -> Result<Labels> {
        let rows = Rows::new(entries.as_flattened(), N, entries.len());
        Ok(Table::from_rows(Names::new(names)?, rows)?.into())
    }

    /// The entries of `table`, at `home`.
    pub fn on(table: Table, home: Home) -> Labels {
        Labels::in_transit(table, home, Transit::default())
    }

    #[inline]
    fn in_transit(table: Table, home: Home, transit: Transit) -> Labels {
        let (names, len, tensor) = (table.names().clone(), table.len(), OnceLock::new());
        Labels(Arc::new(Inner { names, len, home, table: table.into(), tensor, transit }))
    }

    /// Labels with a copy of the rows of `values`, on its device. With `assume_unique`, the rows
    /// are checked only when something first relies on their being unique.
    pub fn from_tensor(names: Names, values: &Tensor, assume_unique: bool) -> Result<Labels> {
        Labels::from_array(names, values, Origin::TORCH, assume_unique)
    }

    /// Like [`Labels::from_tensor`], for a tensor over an array of `origin`.
    pub fn from_array(
        names: Names,
        values: &Tensor,
        origin: Origin,
        assume_unique: bool,
    ) -> Result<Labels> {
        let layout = values.layout()?;
        let (shape, dtype, device) = (&layout.shape, layout.dtype, layout.device);
        require!(dtype.is_integer(), Type, "label values must be integers, got {dtype}");
        require!(
            shape.len() == 2 && shape[1] == names.len(),
            Value,
            "expected label values of shape [entries, {}] for {names}, got {shape:?}",
            names.len()
        );
        let (len, home) = (shape[0], Home::new(device, origin)?);
        Table::check_len(len)?;

        let unread = match layout.access {
            // Reading would stall the device, and may never be needed.
            Access::Indirect => assume_unique && dtype == DType::I32,
            Access::Watched => values.unwrapped()?.is_none(),
            _ => false,
        };
        if unread {
            let copy = private_copy(&values.convert(DType::I32, device, false)?)?;
            let (table, tensor) = (OnceLock::new(), copy.into());
            let transit = Transit::written(&layout)?;
            return Ok(Labels(Arc::new(Inner { names, len, home, table, tensor, transit })));
        }
        let build = if assume_unique { Table::promised } else { Table::new };
        Ok(Labels::on(build(names, values.host_with(layout)?.to_i32()?, len)?, home))
    }

    /// Labels on the CPU whose `len` entries are not known.
    pub(crate) fn unknown(names: Names, len: usize) -> Result<Labels> {
        let tensor = Tensor::empty(&[len, names.len()], DType::I32, Device::META)?.into();
        let (table, transit) = Default::default();
        Ok(Labels(Arc::new(Inner { names, len, home: Home::CPU, table, tensor, transit })))
    }

    /// The names of the dimensions.
    pub fn names(&self) -> &Names {
        &self.0.names
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The device of the arrays that these labels can describe.
    pub fn device(&self) -> Device {
        self.0.home.device
    }

    /// Whether the entries are handed back as tensors or as NumPy arrays.
    pub fn origin(&self) -> Origin {
        self.0.home.origin
    }

    /// The device and the origin.
    pub fn home(&self) -> Home {
        self.0.home
    }

    /// The same number for clones of one handle, and another for all other live labels.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The entries; `None` for labels that were made from a tensor with no data.
    pub fn known(&self) -> Result<Option<&Table>> {
        if self.0.table.get().is_none() {
            let tensor = self.0.tensor.get().expect("labels have a table or a tensor");
            if tensor.unwrapped()?.is_some() {
                let entries = self.0.transit.ordered(|| tensor.host()?.to_i32())?;
                let table = Table::promised(self.names().clone(), entries, self.len())?;
                self.0.table.get_or_init(|| table);
            }
        }
        Ok(self.0.table.get())
    }

    /// The entries.
    #[inline]
    pub fn table(&self) -> Result<&Table> {
        if let Some(table) = self.0.table.get() {
            return Ok(table);
        }
        let Some(table) = self.known()? else {
            fail!(
                Value,
                "the entries of the labels {} are unknown: they were made from a meta or fake \
                 tensor, or inside a graph; make them beforehand on the CPU, and move them with `to`",
                self.names()
            )
        };
        Ok(table)
    }

    /// Other entries at the same home.
    pub fn with_table(&self, table: Table) -> Labels {
        Labels::on(table, self.home())
    }

    /// The entries as an int32 tensor on the device. Writing to it does not change the labels.
    pub fn values(&self) -> Result<Tensor> {
        if let Some(table) = self.0.table.get()
            && let Some(values) = self.0.transit.values(table, self.device())?
        {
            return Ok(values);
        }
        if self.0.tensor.get().is_none() {
            let values = Tensor::from_table(self.table()?)?.uploaded(self.device())?;
            if self.device() == Device::CPU {
                return Ok(values);
            }
            self.0.tensor.get_or_init(|| values);
        }
        self.0.transit.ordered(|| private_copy(self.0.tensor.get().expect("it was just set")))
    }

    /// The values of one dimension.
    pub fn column(&self, name: &str) -> Result<Tensor> {
        let column = self.names().position(name)?;
        self.values()?.f_select(1, column as i64).aten()
    }

    /// The entries as a read-only int32 array over the labels' own host memory.
    pub fn to_dlpack(&self) -> Result<Array> {
        Array::of_table(self.table()?, None)
    }

    /// The entry at `index`, which may count from the end.
    pub fn entry(&self, index: i64) -> Result<LabelsEntry> {
        Ok(LabelsEntry { labels: self.clone(), index: position(index, self.len(), "entries")? })
    }

    /// The same labels on `device`, and of `origin` if that is given.
    pub fn to(&self, device: Device, origin: Option<Origin>) -> Result<Labels> {
        let device = if device == self.device() { device } else { device.resolved()? };
        // NumPy labels follow torch values to a device.
        let kept = if device == Device::CPU { self.origin() } else { Origin::TORCH };
        let home = Home::new(device, origin.unwrap_or(kept))?;
        if home == self.home() {
            return Ok(self.clone());
        }
        Ok(Labels::in_transit(self.table()?.clone(), home, self.0.transit.moved(device)))
    }

    /// The same labels with their entries in pinned memory, from which a device will take them.
    pub fn pin_memory(&self) -> Result<Labels> {
        self.device().check_pinnable()?;
        if self.0.transit.is_pinned() {
            return Ok(self.clone());
        }
        let table = self.table()?;
        Ok(Labels::in_transit(table.clone(), self.home(), Transit::pinning(table)?))
    }

    /// Whether both have the same names and entries, in the same order, on whatever device.
    pub fn equals(&self, other: &Labels) -> Result<bool> {
        Ok(Arc::ptr_eq(&self.0, &other.0)
            || (self.len() == other.len()
                && self.names() == other.names()
                && self.table()? == other.table()?))
    }

    /// Like [`Labels::equals`], but gives unknown entries the benefit of the doubt.
    pub(crate) fn may_equal(&self, other: &Labels) -> Result<bool> {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ok(true);
        }
        match (self.known()?, other.known()?) {
            (Some(left), Some(right)) => Ok(left == right),
            _ => Ok(self.len() == other.len() && self.names() == other.names()),
        }
    }

    /// The entries of both, which must be on one device.
    pub fn tables_with<'a>(&'a self, other: &'a Labels) -> Result<(&'a Table, &'a Table)> {
        let (left, right) = (self.device(), other.device());
        require!(left == right, Value, "expected labels on one device, got {left} and {right}");
        Ok((self.table()?, other.table()?))
    }

    /// Positions in or of these labels, as an int64 tensor on their device.
    pub fn positions(&self, positions: &[u32]) -> Result<Tensor> {
        Tensor::from_positions(positions.len(), |index| positions[index], self.device())
    }
}

fn private_copy(tensor: &Tensor) -> Result<Tensor> {
    let copy = || tensor.f_alias_copy().aten();
    if tensor.unwrapped()?.is_some() { isolated(copy) } else { copy() }
}

/// One entry of some labels.
#[derive(Clone)]
pub struct LabelsEntry {
    labels: Labels,
    index: usize,
}

impl LabelsEntry {
    /// The labels that this is an entry of.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The value of each dimension.
    pub fn row(&self) -> Result<&[i32]> {
        Ok(self.labels.table()?.rows().row(self.index))
    }

    /// The values as an int32 tensor on the labels' device.
    pub fn values(&self) -> Result<Tensor> {
        if self.labels.0.table.get().is_none() {
            return self.labels.values()?.f_select(0, self.index as i64).aten();
        }
        Tensor::from_i32(self.row()?, &[self.labels.names().len()])?.uploaded(self.labels.device())
    }

    /// Labels with only this entry.
    pub fn to_labels(&self) -> Result<Labels> {
        Ok(self.labels.with_table(self.labels.table()?.subset(&[self.index as u32])?))
    }

    /// Whether both have the same names and values.
    pub fn equals(&self, other: &LabelsEntry) -> Result<bool> {
        Ok(self.labels.names() == other.labels.names() && self.row()? == other.row()?)
    }
}
