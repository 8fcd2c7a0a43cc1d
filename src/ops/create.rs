//! New arrays under existing labels.

use super::assembly::Assembly;
use crate::device::{Aten, DType, Device, Fill, Scalar, Tensor, WithNumber};
use crate::error::{Result, require};
use crate::model::{Draft, Origin, TensorBlock, TensorMap};
use crate::script::{FromValue, Value, View, operations, typed};

/// The parameters of some gradients.
#[derive(Clone, Debug)]
pub struct Parameters<'a>(pub Vec<&'a str>);

impl<'a> FromValue<'a> for Parameters<'a> {
    fn from_value(value: &'a Value) -> Result<Parameters<'a>> {
        Ok(Parameters(if let View::Text(_) = value.view() { vec![value.get()?] } else { value.get()? }))
    }
}

typed! { Parameters<'_> => "Any", "str | list[str]"; }

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Unspecified,
    Zeros,
    Ones,
    Uniform,
}

impl Content {
    fn with_aten(self, like: &TensorBlock) -> Result<Tensor> {
        let array = like.values().new_empty(&like.shape())?;
        match self {
            Content::Unspecified => Ok(array),
            Content::Zeros => array.shallow_clone().f_zero_().aten(),
            Content::Ones => array.with_number(WithNumber::Fill, 1.0),
            Content::Uniform => array.shallow_clone().f_uniform_(0.0, 1.0).aten(),
        }
    }

    /// An array for each of `likes`. A constant on the host is an assembly that has no pieces.
    fn arrays(self, likes: &[&TensorBlock], dtype: DType) -> Result<Vec<Tensor>> {
        let mut is_direct = matches!(self, Content::Zeros | Content::Ones);
        for like in likes {
            is_direct = is_direct && like.values().layout()?.is_real_on_host();
        }
        if !is_direct {
            return likes.iter().map(|like| self.with_aten(like)).collect();
        }
        let fill = Fill::new(Scalar::Int((self == Content::Ones).into()), dtype)?;
        let constant = |like: &&TensorBlock| Assembly { shape: like.shape(), dtype, device: Device::CPU, pieces: Default::default(), fill };
        Assembly::run(&likes.iter().map(constant).collect::<Vec<_>>().iter().collect::<Vec<_>>())
    }
}

/// Checks that the arrays of `block` can require grad.
pub(crate) fn check_differentiable(block: &TensorBlock) -> Result<()> {
    let (origin, dtype) = (block.origin(), block.dtype()?);
    require!(origin == Origin::TORCH, Value, "only tensors can require grad, not values of the origin {origin}");
    require!(dtype.is_inexact(), Value, "only floating-point values can require grad, got {dtype}");
    Ok(())
}

fn created<'a>(
    blocks: &'a [TensorBlock],
    content: Content,
    gradients: Option<Parameters<'_>>,
    requires_grad: bool,
) -> Result<Vec<TensorBlock>> {
    let dtype = blocks[0].dtype()?;
    require!(content != Content::Uniform || dtype.is_inexact(), Value, "expected floating-point values, got {dtype}");
    if requires_grad {
        check_differentiable(&blocks[0])?;
    }
    let draft = |block: &'a TensorBlock| {
        let mut draft = Draft::bare(block, (block, requires_grad));
        for name in gradients.as_ref().map_or_else(|| block.parameters(), |names| names.0.clone()) {
            require!(draft.gradients.iter().all(|known| *known.0 != *name), Value, "the gradient {name:?} is named twice");
            let mut recipe = |like| Ok((like, requires_grad && content == Content::Uniform));
            draft.gradients.push((name.into(), Draft::like(block.gradient(name)?, &mut recipe)?));
        }
        Ok(draft)
    };
    Draft::finish_all(blocks.iter().map(draft).collect::<Result<_>>()?, |recipes| {
        let likes: Vec<_> = recipes.iter().map(|recipe| recipe.0).collect();
        let arrays = content.arrays(&likes, dtype)?.into_iter().zip(recipes);
        let flagged = |(array, &&(_, requires_grad)): (Tensor, &&(_, bool))| match requires_grad {
            true => array.shallow_clone().f_requires_grad_(true).aten(),
            false => Ok(array),
        };
        arrays.map(flagged).collect()
    })
}

macro_rules! creations {
    ($($map:ident, $block:ident: $content:ident, $doc:literal;)*) => {
        operations! {
            section: "Creating";
            $(
                #[doc = $doc]
                pub fn $map(
                    tensor: TensorMap,
                    gradients: Option<Parameters<'_>> = None,
                    requires_grad: bool = False,
                ) -> Result<TensorMap> {
                    tensor.with_blocks(|blocks| created(blocks, Content::$content, gradients, requires_grad))
                }

                #[doc = concat!("Like `", stringify!($map), "`, for a block.")]
                pub fn $block(
                    block: TensorBlock,
                    gradients: Option<Parameters<'_>> = None,
                    requires_grad: bool = False,
                ) -> Result<TensorBlock> {
                    block.changed(|blocks| created(blocks, Content::$content, gradients, requires_grad))
                }
            )*
        }
    };
}

creations! {
    zeros_like, zeros_like_block: Zeros,
    "A map with the same labels, dtype and device, full of zeros.\n\n\
     It has all the gradients, or those named in `gradients`. `requires_grad` applies to the\n\
     values, and not to the gradients.";
    ones_like, ones_like_block: Ones, "Like `zeros_like`, with ones in the values and the gradients.";
    empty_like, empty_like_block: Unspecified, "Like `zeros_like`, with arrays that are not initialised.";
    random_uniform_like, random_uniform_like_block: Uniform,
    "Like `zeros_like`, with numbers in [0, 1) from torch's generator.\n\n\
     `requires_grad` applies to the gradients too.";
}
