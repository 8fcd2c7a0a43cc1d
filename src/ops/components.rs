//! Moving components to the properties.

use std::borrow::Cow;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::assembly::Assembly;
use crate::device::{Aten, Shape, Tensor};
use crate::error::{Context, Result, fail, require};
use crate::labels::{Names, Table};
use crate::model::{Draft, Labels, TensorBlock, TensorMap};
use crate::plan;

/// A copy of an array with its axes reordered, and the shape to give that copy.
type Recipe<'a> = (Assembly<'a>, Shape);

/// `moved` counts axes back from the properties, which is the same in a block and its gradients.
/// It lists them from the slowest in the new properties to the fastest.
fn draft<'a>(
    block: &'a TensorBlock,
    moved: &[usize],
    properties: &Labels,
) -> Result<Draft<Recipe<'a>>> {
    let (old, last) = (block.axes(), block.axes().len() - 1);
    let kept: Shape = (0..last).filter(|axis| !moved.contains(&(last - axis))).collect();
    let order = kept.iter().copied().chain(moved.iter().map(|back| last - back)).chain([last]);
    let order: SmallVec<[i64; 6]> = order.map(|axis| axis as i64).collect();
    let source = match order.is_sorted() {
        true => Cow::Borrowed(block.values()),
        false => Cow::Owned(block.values().f_permute(&order[..]).aten()?),
    };
    let copy =
        Assembly::copy(source, order.iter().map(|&axis| old[axis as usize].len()).collect())?;

    let axes = kept.iter().map(|&axis| &old[axis]).chain([properties]);
    let axes: SmallVec<[Labels; 4]> = axes.cloned().collect();
    let gradients = block.gradients().iter();
    let gradients =
        gradients.map(|(name, block)| Ok((name.clone(), draft(block, moved, properties)?)));
    let gradients = gradients.collect::<Result<_>>()?;
    let values = (copy, axes.iter().map(Labels::len).collect());
    Ok(Draft { values, origin: block.origin(), axes, gradients })
}

fn run(recipes: &[&Recipe<'_>]) -> Result<Vec<Tensor>> {
    let copies = Assembly::run(&recipes.iter().map(|(copy, _)| copy).collect::<Vec<_>>())?;
    copies.into_iter().zip(recipes).map(|(copy, (_, shape))| copy.into_shape(shape)).collect()
}

impl TensorMap {
    /// Moves components to the properties, one after another. Each becomes the first dimension of
    /// the properties, and the one that varies slowest.
    pub fn components_to_properties(&self, dimensions: &Names) -> Result<TensorMap> {
        let context = || format!("cannot move the components {dimensions} to the properties");
        self.move_components(dimensions).with_context(context)
    }

    fn move_components(&self, dimensions: &Names) -> Result<TensorMap> {
        require!(!dimensions.is_empty(), Value, "expected at least one name");
        let Some(first) = self.blocks().first() else { return Ok(self.clone()) };
        self.check()?;
        let names: Vec<&str> = first.components().iter().flat_map(|c| c.names().iter()).collect();
        let mut moved = Shape::new();
        for name in dimensions.iter() {
            let Some(index) = names.iter().position(|&other| other == name) else {
                fail!(Value, "there is no component '{name}' in [{}]", names.join(", "))
            };
            moved.insert(0, names.len() - index);
        }

        let mut products =
            HashMap::<(Table, Table), Labels, foldhash::fast::RandomState>::default();
        let mut drafts = Vec::with_capacity(self.blocks().len());
        for block in self.blocks() {
            let mut properties = block.properties().clone();
            for back in moved.iter().rev() {
                let component = block.axes()[block.axes().len() - 1 - back].table()?;
                let key = (component.clone(), properties.table()?.clone());
                if !products.contains_key(&key) {
                    let product = properties.with_table(plan::product(&key.0, &key.1)?);
                    products.insert(key.clone(), product);
                }
                properties = products[&key].clone();
            }
            drafts.push(draft(block, &moved, &properties)?);
        }
        Ok(self.derive(self.keys().clone(), Draft::finish_all(drafts, run)?))
    }
}
