//! Blocks whose arrays are yet to be made.
//!
//! An operation describes all its results first, so that their arrays can be allocated together
//! and filled by one parallel loop.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Labels, Origin, TensorBlock, Values};
use crate::device::Tensor;
use crate::error::Result;

/// The labels of a block, and a recipe of type `R` for its array.
pub struct Draft<R> {
    /// How to make the array.
    pub values: R,
    /// The origin to give it.
    pub origin: Origin,
    /// The samples, the components, and the properties.
    pub axes: SmallVec<[Labels; 4]>,
    /// The gradients, with their parameters.
    pub gradients: Vec<(Arc<str>, Draft<R>)>,
}

impl<R> Draft<R> {
    /// A draft with the labels and gradients of `block`, and the recipe that `values` gives for
    /// each array.
    pub fn like<'a>(
        block: &'a TensorBlock,
        values: &mut impl FnMut(&'a TensorBlock) -> Result<R>,
    ) -> Result<Draft<R>> {
        let (recipe, axes) = (values(block)?, block.axes().into());
        let gradients = block.gradients().iter();
        let gradients =
            gradients.map(|(name, block)| Ok((name.clone(), Draft::like(block, values)?)));
        Ok(Draft {
            values: recipe,
            origin: block.origin(),
            axes,
            gradients: gradients.collect::<Result<_>>()?,
        })
    }

    /// A draft with the labels of `block`, and none of its gradients.
    pub fn bare(block: &TensorBlock, values: R) -> Draft<R> {
        Draft { values, origin: block.origin(), axes: block.axes().into(), gradients: Vec::new() }
    }

    /// Calls `change` on this draft, then on each gradient and its own gradients.
    pub fn visit(&mut self, change: &mut impl FnMut(&mut Draft<R>) -> Result<()>) -> Result<()> {
        change(self)?;
        self.gradients.iter_mut().try_for_each(|(_, gradient)| gradient.visit(change))
    }

    fn recipes<'a>(&'a self, recipes: &mut Vec<&'a R>) {
        recipes.push(&self.values);
        self.gradients.iter().for_each(|(_, gradient)| gradient.recipes(recipes));
    }

    /// The block, with the array that `make` gives for each recipe.
    pub fn finish(self, make: &mut impl FnMut(R, Origin) -> Values) -> TensorBlock {
        let values = make(self.values, self.origin);
        let gradients = self.gradients.into_iter().map(|(name, draft)| (name, draft.finish(make)));
        let block = TensorBlock::from_parts(values, self.axes, gradients.collect());
        debug_assert!(block.check_values().is_ok());
        block
    }

    /// The blocks, with the arrays that one call of `make` gives for all the recipes.
    pub fn finish_all(
        drafts: Vec<Draft<R>>,
        make: impl FnOnce(&[&R]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<TensorBlock>> {
        let mut recipes = Vec::with_capacity(drafts.len());
        drafts.iter().for_each(|draft| draft.recipes(&mut recipes));
        let mut arrays = make(&recipes)?.into_iter();
        let mut next =
            |_, origin| Values::new(arrays.next().expect("each recipe has an array"), origin);
        Ok(drafts.into_iter().map(|draft| draft.finish(&mut next)).collect())
    }
}

impl Draft<Values> {
    /// The block, whose arrays exist already.
    pub fn done(self) -> TensorBlock {
        self.finish(&mut |values, _| values)
    }
}
