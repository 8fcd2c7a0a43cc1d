//! Element-wise arithmetic. Each operation gives its values and their derivatives; one chain rule
//! turns those into the stored gradients.

use super::combination::{Combination, Factor, chain_rule};
use super::metadata::{self, DifferentKeys};
use super::{Parts, pointwise, staging, transfer};
use crate::device::{WithNumber, Aten, Tensor};
use crate::error::{Result, require};
use crate::model::{Draft, TensorBlock, TensorMap};
use crate::script::{FromValue, Object, Value, View, operations, readable, typed};

/// The right side of a binary operation.
#[derive(Clone)]
pub enum Operand {
    /// The same number for every element.
    Number(f64),
    /// A map with the same metadata.
    Map(TensorMap),
}

readable!(Operand, "a TensorMap or a real number", |value| {
    View::Object(Object::Map(_)) => Operand::Map(value.get()?),
    View::Number(_) | View::Bool(_) => Operand::Number(value.get()?),
});

typed! { Operand => "Any", "float | int | TensorMap"; }

pub(super) type Recipe<'a> = Result<Draft<Combination<'a>>>;

/// A function that is not linear. `derivative` is called only if there are gradients to carry.
pub(super) fn curved<'a>(
    block: &'a TensorBlock,
    values: Tensor,
    derivative: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Recipe<'a> {
    let factor = match block.gradients().is_empty() {
        true => Factor::Number(0.0),
        false => Factor::Array(derivative(&values)?),
    };
    chain_rule(Combination::ready(values), &[(block, factor)])
}

/// `factor * block + offset`.
fn affine(block: &TensorBlock, factor: Factor, offset: Option<f64>) -> Recipe<'_> {
    chain_rule(Combination::new([(block.values(), factor.clone())], offset), &[(block, factor)])
}

/// `block + offset`. The gradients do not change, so they are shared.
fn shifted(block: &TensorBlock, offset: f64) -> Recipe<'_> {
    if !block.dtype()?.is_inexact() {
        return affine(block, Factor::Number(1.0), Some(offset));
    }
    let mut draft = Draft::like(block, &mut |block| block.array().to_tensor().map(Combination::ready))?;
    draft.values = Combination::new([(block.values(), Factor::Number(1.0))], Some(offset));
    Ok(draft)
}

impl TensorMap {
    fn each(&self, recipe: impl Fn(&TensorBlock) -> Recipe<'_>) -> Result<TensorMap> {
        self.with_blocks(|blocks| {
            let drafts = metadata::for_each_key(self.keys(), |index| recipe(&blocks[index]))?;
            Draft::finish_all(drafts, Combination::run)
        })
    }

    fn zipped(
        &self,
        other: &TensorMap,
        recipe: impl for<'a> Fn(&'a TensorBlock, &'a TensorBlock) -> Recipe<'a>,
    ) -> Result<TensorMap> {
        self.check()?;
        other.check()?;
        let others = metadata::paired(self, other)?;
        let drafts = metadata::for_each_key(self.keys(), |index| {
            let (left, right) = (&self.blocks()[index], others[index]);
            metadata::same_place(left, right)?;
            metadata::pairwise(left, right, &|left, right| metadata::same_axes(left, right, &Parts::All))?;
            recipe(left, right)
        })?;
        Ok(TensorMap::from_parts(self.keys().clone(), Draft::finish_all(drafts, Combination::run)?))
    }

    /// `number - self`.
    pub fn subtracted_from(&self, number: f64) -> Result<TensorMap> {
        self.each(|block| affine(block, Factor::Number(-1.0), Some(number)))
    }

    /// `number / self`.
    pub fn divided_into(&self, number: f64) -> Result<TensorMap> {
        self.each(|block| {
            let values = block.values().f_reciprocal().aten()?.times(number)?;
            curved(block, values, |values| values.f_div(block.values()).aten()?.f_neg().aten())
        })
    }

    /// `base ** self`.
    pub fn as_power_of(&self, base: f64) -> Result<TensorMap> {
        self.each(|block| {
            let values = block.values().with_number(WithNumber::PowerOf, base)?;
            let slope = if base == 0.0 { 0.0 } else { base.ln() };
            curved(block, values, |values| values.times(slope))
        })
    }
}

/// `left + sign * right`.
fn signed_sum(left: &TensorMap, right: Operand, sign: f64, rule: DifferentKeys) -> Result<TensorMap> {
    require!(
        rule != DifferentKeys::Intersection,
        Value,
        "expected \"error\" or \"union\" for `different_keys`, got \"{rule}\""
    );
    let right = match right {
        Operand::Number(number) => return left.each(|block| shifted(block, sign * number)),
        Operand::Map(right) => right,
    };
    let sum = |left: &TensorMap, right: &TensorMap| {
        left.zipped(right, |a, b| {
            let inputs = [(a, Factor::Number(1.0)), (b, Factor::Number(sign))];
            chain_rule(Combination::new(inputs.clone().map(|(block, f)| (block.values(), f)), None), &inputs)
        })
    };
    if rule == DifferentKeys::Error {
        return sum(left, &right);
    }

    let keys = metadata::joint_keys(&[left, &right], rule)?;
    let part = |map: &TensorMap, keys| super::filter_blocks(map.clone(), keys, false);
    let shared = sum(&part(left, right.keys())?, &part(&right, left.keys())?)?;
    let alone = |map: &TensorMap, other: &TensorMap| super::drop_blocks(map.clone(), other.keys(), false);
    let (only_left, only_right) = (alone(left, &right)?.copy()?, alone(&right, left)?);
    let only_right = only_right.with_blocks(|blocks| match sign {
        1.0 => transfer::copies(blocks),
        _ => {
            let mut negate = |block: &TensorBlock| block.values().f_neg().aten().map(Combination::ready);
            let drafts = blocks.iter().map(|block| Draft::like(block, &mut negate));
            Draft::finish_all(drafts.collect::<Result<_>>()?, Combination::run)
        }
    })?;
    let sources = [&shared, &only_left, &only_right].map(|map| metadata::blocks_under(&keys, map));
    let sources = sources.into_iter().collect::<Result<Vec<_>>>()?;
    let block = |index: usize| sources.iter().find_map(|all| all[index]).expect("one has it").clone();
    TensorMap::new(keys.clone(), (0..keys.len()).map(block).collect())
}

operations! {
    section: "Arithmetic";

    /// `A + B`, where `B` is a number or a map with the same metadata.
    ///
    /// With `different_keys="union"`, a block that one map lacks counts as zero. After adding a
    /// number, the gradients are shared with `A`.
    pub fn add(A: TensorMap, B: Operand, different_keys: DifferentKeys = "error") -> Result<TensorMap> {
        signed_sum(&A, B, 1.0, different_keys)
    }

    /// `A - B`; see `add`.
    pub fn subtract(A: TensorMap, B: Operand, different_keys: DifferentKeys = "error") -> Result<TensorMap> {
        signed_sum(&A, B, -1.0, different_keys)
    }

    /// `A * B`, element by element, where `B` is a number or a map with the same metadata.
    pub fn multiply(A: TensorMap, B: Operand) -> Result<TensorMap> {
        match B {
            Operand::Number(number) => A.each(|block| affine(block, Factor::Number(number), None)),
            Operand::Map(other) => A.zipped(&other, |a, b| {
                let by = |block: &TensorBlock| Factor::Array(block.values().clone());
                chain_rule(Combination::new([(a.values(), by(b))], None), &[(a, by(b)), (b, by(a))])
            }),
        }
    }

    /// `A / B`, element by element, where `B` is a number or a map with the same metadata.
    pub fn divide(A: TensorMap, B: Operand) -> Result<TensorMap> {
        match B {
            Operand::Number(number) => A.each(|block| affine(block, Factor::Inverse(number), None)),
            Operand::Map(other) => A.zipped(&other, |a, b| {
                let values = pointwise::quotient(a.values(), b.values())?;
                if a.gradients().is_empty() {
                    return chain_rule(Combination::ready(values), &[(a, Factor::Number(0.0))]);
                }
                let over = b.values().convert(values.dtype()?, b.device(), false)?.f_reciprocal().aten()?;
                let under = values.f_mul(&over).aten()?.f_neg().aten()?;
                chain_rule(Combination::ready(values), &[(a, Factor::Array(over)), (b, Factor::Array(under))])
            }),
        }
    }

    /// `A ** B`, element by element, where `B` is a number.
    pub fn pow(A: TensorMap, B: f64) -> Result<TensorMap> {
        A.each(|block| {
            let power = |exponent: f64| pointwise::power(block.values(), exponent);
            // The derivative of a constant is zero, also where the base is.
            let lower = if B == 0.0 { 0.0 } else { B - 1.0 };
            curved(block, power(B)?, |_| power(lower)?.times(B))
        })
    }

    /// The absolute value of each element. For complex values, the result is real.
    pub fn abs(A: TensorMap) -> Result<TensorMap> {
        let is_complex = A.dtype()?.is_complex();
        let list = |pool: &mut _| A.blocks().iter().try_for_each(|block| staging::add_gradients(pool, block));
        let _staged = if is_complex { staging::stage(A.blocks()[0].values(), list)? } else { None };
        A.each(|block| {
            // The backward pass of `sgn` would fix the sizes in a compiled graph.
            let sign = |_: &Tensor| match is_complex {
                true => block.values().f_sgn().aten()?.f_conj_physical().aten(),
                false => block.values().f_sign().aten(),
            };
            let mut draft = curved(block, pointwise::absolute(block.values())?, sign)?;
            for (_, gradient) in draft.gradients.iter_mut().filter(|_| is_complex) {
                let product = Combination::run(&[&gradient.values])?.remove(0);
                gradient.values = Combination::ready(product.f_real().aten()?.f_contiguous().aten()?);
            }
            Ok(draft)
        })
    }
}
