//! The rows of `TensorBlock`.

use smallvec::SmallVec;

use crate::device::{DType, Device};
use crate::error::{Kind, Result, require};
use crate::model::{Labels, Memo, Origin, TensorBlock, Values};
use crate::ops::Target;
use crate::script::*;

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
            call,
            |values: Values, samples: Axis, components: Each<&Labels>, properties: Axis| {
                let mut axes = SmallVec::new();
                axes.push(samples.0.clone());
                components.read(|labels| axes.push(labels.clone()))?;
                axes.push(properties.0.clone());
                if axes.iter().any(|labels: &Labels| labels.origin() == Origin::NUMPY) {
                    let device = values.read().inspect(|_, _, device| Ok(device))?;
                    let axes = axes.iter().map(|labels| call.follow(labels, device));
                    let block = TensorBlock::with_memo(
                        values,
                        axes.collect::<Result<_>>()?,
                        Memo::default(),
                    );
                    return Ok(New(block?.into()).into_value());
                }
                let objects =
                    [samples.1].into_iter().chain(components.values).chain([properties.1]);
                New(TensorBlock::with_memo(values, axes, Parts::memo(objects))?.into())
            }
        )
    },
    row!(Getter, "values() -> Tensor", call, |this: Block| call.present(this.array())?),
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
         backend: Backend,
         non_blocking: bool,
         alias: Backend| {
            this.to(target([first, second], dtype, device, non_blocking, [backend, alias])?)?
        }
    ),
    row!(Method, "pin_memory() -> TensorBlock", |this: Block| this.pin_memory()?),
    row!(Quick, "_arrays() -> Tensor[]", |this: Block| arrays(std::slice::from_ref(&this))?),
    row!(
        Method,
        "_with_arrays(Tensor[] arrays) -> TensorBlock",
        |this: Block, arrays: List<Values>| this.with_arrays(arrays.into_vec())?
    ),
];

/// The values of `blocks` and their gradients, in the order that `_with_arrays` takes.
pub fn arrays(blocks: &[TensorBlock]) -> Result<Value> {
    let mut arrays = Vec::new();
    blocks.iter().for_each(|block| block.walk(&mut |block| arrays.push(block.array().to_tensor())));
    Ok(list(Element::Tensor, arrays.into_iter().collect::<Result<Vec<_>>>()?))
}

/// Sorts out the arguments of `to`, whose first two can each be a dtype or a device.
pub fn target(
    positional: [&Value; 2],
    mut dtype: Option<DType>,
    mut device: Option<Device>,
    non_blocking: bool,
    [backend, alias]: [Backend; 2],
) -> Result<Target> {
    require!(backend.0.and(alias.0).is_none(), Value, "`to` takes one array backend, got two");
    for value in positional {
        let (what, was_given) = match value.view() {
            View::None => continue,
            View::Number(_) => ("dtype", dtype.replace(value.get()?).is_some()),
            View::Text(_) | View::Device(_) => ("device", device.replace(value.get()?).is_some()),
            _ => return Err(value.mismatch("a dtype or a device")),
        };
        require!(!was_given, Value, "`to` takes one {what}, got two");
    }
    Ok(Target { dtype, device, origin: backend.0.or(alias.0), non_blocking })
}
