//! Taking an object apart into its structure and its leaves, and putting it back together.
//!
//! The arrays come block by block, each before its gradients. The labels follow the same order:
//! samples, components, properties, where a gradient lists only its samples and its own components.
//! Keys are a leaf, before all the others, only if the structure does not have their entries.

use serde_json::{Value as Json, json};

use crate::device::{Device, Tensor};
use crate::error::{Context, Kind, Result, fail, require};
use crate::labels::{Names, Rows, Table};
use crate::model::{Home, Labels, Origin, TensorBlock, TensorMap, Values};
use crate::script::{BlockObject, Object, Place};

/// The leaves of some objects.
#[derive(Default)]
pub struct Leaves {
    /// The block or gradient of each array.
    pub arrays: Vec<TensorBlock>,
    pub labels: Vec<Labels>,
}

/// Where the leaves of an object that is being built come from.
pub trait Supply {
    /// The next labels. The structure may call for `len` entries.
    fn labels(&mut self, names: Names, len: Option<usize>, origin: Origin) -> Result<Labels>;
    /// The next keys, of which there are `len`.
    fn keys(&mut self, names: Names, len: usize, origin: Origin) -> Result<Labels> {
        self.labels(names, Some(len), origin)
    }
    /// The next array, for these `axes`.
    fn array(&mut self, axes: &[Labels], origin: Origin) -> Result<Values>;
    /// Sees each block or gradient in its final place, in the order of the arrays.
    fn place(&mut self, _block: &TensorBlock) {}
    fn device(&self) -> Device;
}

fn names_of(labels: &Labels) -> Json {
    labels.names().iter().collect()
}

fn layout(block: &TensorBlock, parent: Option<&TensorBlock>) -> Json {
    let gradients = block.gradients().iter();
    let gradients: Json =
        gradients.map(|(name, one)| json!([**name, layout(one, Some(block))])).collect();
    let components: Json = own_components(block, parent).iter().map(names_of).collect();
    let mut layout = json!({"samples": names_of(block.samples()), "components": components, "gradients": gradients});
    if parent.is_none() {
        layout["properties"] = names_of(block.properties());
    }
    layout
}

/// The components that a gradient does not inherit.
pub fn own_components<'a>(block: &'a TensorBlock, parent: Option<&TensorBlock>) -> &'a [Labels] {
    &block.components()[..block.components().len() - parent.map_or(0, |it| it.components().len())]
}

/// Calls `visit` on `block` and its gradients, with the parent of each, in the order of `first`.
pub fn walk<'a>(
    block: &'a TensorBlock,
    parent: Option<&'a TensorBlock>,
    first: &TensorBlock,
    visit: &mut impl FnMut(&'a TensorBlock, Option<&'a TensorBlock>) -> Result<()>,
) -> Result<()> {
    visit(block, parent)?;
    let mut gradients = first.gradients().iter();
    gradients.try_for_each(|(name, first)| walk(block.gradient(name)?, Some(block), first, visit))
}

impl Leaves {
    fn add_blocks(&mut self, blocks: &[TensorBlock]) -> Result<()> {
        let mut add = |block: &TensorBlock, parent: Option<&TensorBlock>| {
            self.arrays.push(block.clone());
            self.labels.push(block.samples().clone());
            self.labels.extend_from_slice(own_components(block, parent));
            self.labels.extend(parent.is_none().then(|| block.properties().clone()));
            Ok(())
        };
        blocks.iter().try_for_each(|block| walk(block, None, &blocks[0], &mut add))
    }

    fn add_labels(&mut self, labels: &Labels, is_leaf: bool) -> Result<Json> {
        if is_leaf {
            self.labels.push(labels.clone());
            return Ok(json!({"names": names_of(labels)}));
        }
        Ok(
            json!({"names": names_of(labels), "entries": labels.table()?.rows().data(), "len": labels.len()}),
        )
    }

    /// Adds the leaves of `object`, and returns its structure. `is_leaf` decides for keys, and for
    /// labels that stand alone.
    pub fn add(&mut self, object: &Object, is_leaf: impl Fn(&Labels) -> bool) -> Result<Json> {
        let before = self.arrays.len();
        let (mut structure, origin) = match object {
            Object::Labels(labels) => {
                (json!({"Labels": self.add_labels(labels, is_leaf(labels))?}), labels.origin())
            }
            Object::Entry(entry) => {
                let labels = entry.to_labels()?;
                (json!({"LabelsEntry": self.add_labels(&labels, false)?}), labels.origin())
            }
            Object::Block(this) => {
                let block = this.block.get();
                self.add_blocks(std::slice::from_ref(&block))?;
                (
                    json!({"TensorBlock": layout(&block, None), "is_view": this.is_view()}),
                    block.origin(),
                )
            }
            Object::Map(this) => {
                let map = this.get();
                let (keys, first) =
                    (self.add_labels(map.keys(), is_leaf(map.keys()))?, map.blocks().first());
                self.add_blocks(map.blocks())?;
                let map = json!({
                    "keys": keys,
                    "len": map.blocks().len(),
                    "blocks": first.map(|block| layout(block, None)),
                    "info": map.info(),
                });
                (json!({"TensorMap": map}), first.map_or(Origin::TORCH, TensorBlock::origin))
            }
            _ => fail!(Type, "expected Labels, a TensorBlock or a TensorMap"),
        };
        structure["arrays"] = (self.arrays.len() - before).into();
        if origin != Origin::TORCH {
            structure["origin"] = origin.name().to_string_lossy().into();
        }
        Ok(structure)
    }
}

/// The structure of `object`, its arrays and its labels. The entries of labels that stand alone
/// are a leaf, unless `is_constant`.
///
/// Labels stay on the host. Only where there is no array to tell the device are they put on it.
pub fn flatten(object: &Object, is_constant: bool) -> Result<(String, Vec<Tensor>, Vec<Tensor>)> {
    let is_alone = matches!(object, Object::Labels(_));
    let mut leaves = Leaves::default();
    let structure = leaves.add(object, |labels| {
        !is_constant && (is_alone || labels.is_empty() || !matches!(labels.known(), Ok(Some(_))))
    })?;
    let tensor = |labels: &Labels| match labels.known()? {
        Some(table) if !leaves.arrays.is_empty() => Tensor::from_table(table),
        _ => labels.values(),
    };
    let arrays = leaves.arrays.iter();
    let arrays = arrays.map(|block| block.check_values().and_then(|_| block.array().to_tensor()));
    let labels = leaves.labels.iter().map(tensor);
    Ok((structure.to_string(), arrays.collect::<Result<_>>()?, labels.collect::<Result<_>>()?))
}

pub fn parse(text: &str) -> Result<Json> {
    serde_json::from_str(text)
        .map_err(|error| Kind::Value.error(error))
        .context("invalid structure")
}

fn malformed(expected: &str, found: &Json) -> anyhow::Error {
    Kind::Value.error(format_args!("invalid structure: expected {expected}, got {found}"))
}

pub fn items(json: &Json) -> Result<&[Json]> {
    json.as_array().map(Vec::as_slice).ok_or_else(|| malformed("a list", json))
}

pub fn text(json: &Json) -> Result<&str> {
    json.as_str().ok_or_else(|| malformed("text", json))
}

pub fn integer<T: TryFrom<i64>>(json: &Json) -> Result<T> {
    json.as_i64().and_then(|number| number.try_into().ok()).ok_or_else(|| malformed("an int", json))
}

fn names(json: &Json) -> Result<Names> {
    Names::from_slice(&items(json)?.iter().map(text).collect::<Result<Vec<_>>>()?)
}

/// The labels whose entries `json` has, if it does.
fn constant(json: &Json, home: Home) -> Result<Option<Labels>> {
    let Some(entries) = json.get("entries") else { return Ok(None) };
    let data = items(entries)?.iter().map(integer).collect::<Result<Vec<i32>>>()?;
    let (names, len) = (names(&json["names"])?, integer::<usize>(&json["len"])?);
    let width = names.len();
    require!(
        len.checked_mul(width) == Some(data.len()),
        Value,
        "invalid structure: expected {len} entries"
    );
    Ok(Some(Labels::on(Table::from_rows(names, Rows::new(&data, width, len))?, home)))
}

fn build_block(
    layout: &Json,
    inherited: &[Labels],
    origin: Origin,
    supply: &mut impl Supply,
) -> Result<TensorBlock> {
    let mut axes = vec![supply.labels(names(&layout["samples"])?, None, origin)?];
    for component in items(&layout["components"])? {
        axes.push(supply.labels(names(component)?, Some(1), origin)?);
    }
    match inherited {
        [] => axes.push(supply.labels(names(&layout["properties"])?, None, origin)?),
        _ => axes.extend_from_slice(inherited),
    }
    let values = supply.array(&axes, origin)?;
    let mut block = TensorBlock::with_memo(values, axes[..].into(), Default::default())?;
    for pair in items(&layout["gradients"])? {
        block.add_gradient(text(&pair[0])?, build_block(&pair[1], &axes[1..], origin, supply)?)?;
    }
    if inherited.is_empty() {
        block.walk(&mut |block| supply.place(block));
    }
    Ok(block)
}

/// The object that `structure` describes, with every check of the constructors.
pub fn build(structure: &Json, supply: &mut impl Supply) -> Result<Object> {
    let origin = structure.get("origin").map(|name| Origin::register(text(name)?)).transpose()?;
    let origin = origin.unwrap_or_default();
    let home = Home::new(supply.device(), origin)?;
    if let Some(json) = structure.get("Labels").or(structure.get("LabelsEntry")) {
        let labels = match constant(json, home)? {
            Some(labels) => labels,
            None => supply.labels(names(&json["names"])?, None, origin)?,
        };
        let is_entry = structure.get("LabelsEntry").is_some();
        return Ok(if is_entry { labels.entry(0)?.into() } else { labels.into() });
    }
    if let Some(layout) = structure.get("TensorBlock") {
        let place = if structure["is_view"] == true { Place::InMap } else { Place::Alone };
        return Ok(BlockObject::new(build_block(layout, &[], origin, supply)?, place).into());
    }
    let json = &structure["TensorMap"];
    let len = integer(&json["len"])?;
    let keys = match constant(&json["keys"], home)? {
        Some(keys) => keys,
        None => supply.keys(names(&json["keys"]["names"])?, len, origin)?,
    };
    let blocks = (0..len).map(|_| build_block(&json["blocks"], &[], origin, supply));
    let mut map = TensorMap::new(keys, blocks.collect::<Result<_>>()?)?;
    for pair in items(&json["info"])? {
        map.set_info(text(&pair[0])?, text(&pair[1])?);
    }
    Ok(map.into())
}

/// The next of some leaves.
pub fn next<'a>(leaves: &mut std::slice::Iter<'a, Tensor>) -> Result<&'a Tensor> {
    leaves.next().ok_or_else(|| Kind::Value.error("there are too few tensors for this structure"))
}

struct Given<'a> {
    arrays: std::slice::Iter<'a, Tensor>,
    labels: std::slice::Iter<'a, Tensor>,
    device: Device,
}

impl Supply for Given<'_> {
    fn labels(&mut self, names: Names, _: Option<usize>, origin: Origin) -> Result<Labels> {
        let labels = Labels::from_tensor(names, next(&mut self.labels)?, false)?;
        labels.to(self.device, (origin != Origin::TORCH).then_some(origin))
    }

    fn array(&mut self, _: &[Labels], origin: Origin) -> Result<Values> {
        Values::from(next(&mut self.arrays)?.clone()).with_origin(origin)
    }

    fn device(&self) -> Device {
        self.device
    }
}

/// The object with this `structure`, made of the first of `leaves`, which are removed. It is on
/// `device`, or else on that of the first leaf.
pub fn take_object(
    structure: &str,
    leaves: &mut &[Tensor],
    device: Option<Device>,
) -> Result<Object> {
    let structure = parse(structure)?;
    let (arrays, labels) =
        leaves.split_at(integer::<usize>(&structure["arrays"])?.min(leaves.len()));
    let first = leaves.first().map(|leaf| leaf.inspect(|_, _, device| Ok(device))).transpose()?;
    let device = device.or(first).unwrap_or(Device::CPU);
    let mut given = Given { arrays: arrays.iter(), labels: labels.iter(), device };
    let object = build(&structure, &mut given)?;
    *leaves = given.labels.as_slice();
    Ok(object)
}

/// The inverse of [`flatten`]; see [`take_object`].
pub fn unflatten(structure: &str, mut leaves: &[Tensor], device: Option<Device>) -> Result<Object> {
    let object = take_object(structure, &mut leaves, device)?;
    require!(
        leaves.is_empty(),
        Value,
        "there are {} tensors too many for this structure",
        leaves.len()
    );
    Ok(object)
}
