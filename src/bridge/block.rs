//! The rows of `TensorBlock`.

use smallvec::SmallVec;

use super::arguments::{Backend, Each, Kept, List, target};
use super::ffi::Element;
use super::object::{Block, BlockObject, Parts};
use super::results::{IntoValue, New, list};
use super::table::{Row, row};
use super::value::Value;
use crate::device::{DType, Device, Tensor};
use crate::error::{Kind, Result};
use crate::model::{Labels, TensorBlock};

type Axis<'a> = Kept<'a, &'a Labels>;

fn axis(this: &TensorBlock, index: usize) -> Value {
    Parts::of(this.memo(), this.axes().len()).get(index, || this.axes()[index].clone())
}

fn refuse_assignment() -> Result<()> {
    Err(Kind::Value.error(
        "the values of a block cannot be replaced: write into them with `block.values[:] = ...`, \
         or make a new block",
    ))
}

pub const METHODS: &[Row] = &[
    Row {
        is_quick: true,
        ..row!(
            Constructor,
            "__init__(Tensor values, Labels samples, Labels[] components, Labels properties) \
             -> NoneType",
            |values: Tensor, samples: Axis, components: Each<&Labels>, properties: Axis| {
                let mut axes = SmallVec::new();
                axes.push(samples.0.clone());
                components.read(|labels| axes.push(labels.clone()))?;
                axes.push(properties.0.clone());
                let objects =
                    [samples.1].into_iter().chain(components.values).chain([properties.1]);
                New(TensorBlock::with_memo(values, axes, Parts::memo(objects))?.into())
            }
        )
    },
    row!(Getter, "values() -> Tensor", |this: Block| this.values()),
    row!(Setter, "values(Tensor values) -> NoneType", |_: &Value| refuse_assignment()?),
    row!(Getter, "samples() -> Labels", |this: Block| axis(&this, 0)),
    row!(Getter, "components() -> Labels[]", |this: Block| {
        list(Element::Labels, (1..this.axes().len() - 1).map(|index| axis(&this, index)))
    }),
    row!(Getter, "properties() -> Labels", |this: Block| axis(&this, this.axes().len() - 1)),
    row!(Getter, "shape() -> int[]", |this: Block| list(Element::Int, this.shape())),
    row!(Getter, "device() -> Device", |this: Block| this.device()),
    row!(Getter, "dtype() -> ScalarType", |this: Block| this.dtype()?),
    row!(Getter, "is_view() -> bool", |this: &BlockObject| this.is_view()),
    row!(Quick, "__len__() -> int", |this: Block| this.samples().len()),
    row!(Quick, "__str__() -> str", |this: &BlockObject| this.block.get().print(this.path())?),
    row!(Quick, "__repr__() -> str", |this: &BlockObject| this.block.get().print(this.path())?),
    row!(Method, "copy(bool deep=True) -> TensorBlock", |this: Block, deep: bool| {
        if deep { this.copy()? } else { this.into_owned() }
    }),
    row!(
        Method,
        "add_gradient(str parameter, TensorBlock gradient) -> NoneType",
        |this: &BlockObject, name: &str, gradient: TensorBlock| this
            .add_gradient(name, &gradient)?
    ),
    row!(Quick, "gradients_list() -> str[]", |this: Block| {
        list(Element::Text, this.parameters())
    }),
    row!(Quick, "has_gradient(str parameter) -> bool", |this: Block, name: &str| {
        this.find_gradient(name).is_some()
    }),
    row!(Quick, "gradient(str parameter) -> TensorBlock", |this: &BlockObject, name: &str| {
        this.child(name, this.block.get().gradient(name)?)
    }),
    row!(Quick, "gradients() -> ((str, TensorBlock)[])", |this: &BlockObject| {
        let block = this.block.get();
        let pairs =
            block.gradients().iter().map(|(name, block)| (&**name, this.child(name, block)));
        list(Element::NamedBlock, pairs)
    }),
    row!(
        Method,
        "to(Any? _0=None, Any? _1=None, ScalarType? dtype=None, Device? device=None, \
         str? array_backend=None, bool non_blocking=False, str? arrays=None) -> TensorBlock",
        |this: Block,
         first: &Value,
         second: &Value,
         dtype: Option<DType>,
         device: Option<Device>,
         _: Backend,
         non_blocking: bool,
         _: Backend| { this.to(target([first, second], dtype, device, non_blocking)?)? }
    ),
    row!(Quick, "_arrays() -> Tensor[]", |this: Block| arrays(std::slice::from_ref(&this))),
    row!(
        Method,
        "_with_arrays(Tensor[] arrays) -> TensorBlock",
        |this: Block, arrays: List<Tensor>| this.with_arrays(arrays.into_vec())?
    ),
];

/// The values of `blocks` and their gradients, in the order that `_with_arrays` takes.
pub fn arrays(blocks: &[TensorBlock]) -> Value {
    let mut arrays = Vec::new();
    blocks
        .iter()
        .for_each(|block| block.walk(&mut |block| arrays.push(block.values().into_value())));
    list(Element::Tensor, arrays)
}
