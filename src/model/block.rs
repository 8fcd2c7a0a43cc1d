//! One array with labels for each axis, and its gradients.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Labels, Memo, Origin, Values};
use crate::device::{DType, Device, Shape, Tensor};
use crate::error::{Context, Result, fail, require};
use crate::format::layout::MAX_NESTING;

#[derive(Clone)]
struct Inner {
    values: Values,
    /// The samples, the components, and the properties.
    axes: SmallVec<[Labels; 4]>,
    gradients: Vec<(Arc<str>, TensorBlock)>,
    memo: Memo,
}

/// An array of shape [samples, components..., properties], with labels for each of those axes.
#[derive(Clone)]
pub struct TensorBlock(Arc<Inner>);

impl TensorBlock {
    /// A block that shares `values`, with its autograd history.
    pub fn new(
        values: impl Into<Values>,
        samples: Labels,
        components: impl IntoIterator<Item = Labels>,
        properties: Labels,
    ) -> Result<TensorBlock> {
        let axes = [samples].into_iter().chain(components).chain([properties]).collect();
        TensorBlock::with_memo(values.into(), axes, Memo::default())
    }

    /// Like [`TensorBlock::new`], from at least two `axes`.
    #[inline]
    pub(crate) fn with_memo(
        values: Values,
        axes: SmallVec<[Labels; 4]>,
        memo: Memo,
    ) -> Result<TensorBlock> {
        let block = TensorBlock(Arc::new(Inner { values, axes, gradients: Vec::new(), memo }));
        for (index, component) in block.components().iter().enumerate() {
            let names = component.names();
            require!(names.len() == 1, Value, "a component must have one dimension, got {names}");
            require!(!component.is_empty(), Value, "the component {names} must have an entry");
            let is_new = block.components()[..index].iter().all(|other| other.names() != names);
            require!(is_new, Value, "components must have distinct names, got {names} twice");
        }
        block.check_values()?;
        Ok(block)
    }

    /// A block from parts that fit together by construction.
    pub(super) fn from_parts(
        values: Values,
        axes: SmallVec<[Labels; 4]>,
        gradients: Vec<(Arc<str>, TensorBlock)>,
    ) -> TensorBlock {
        TensorBlock(Arc::new(Inner { values, axes, gradients, memo: Memo::default() }))
    }

    /// The array, with its origin.
    pub fn array(&self) -> &Values {
        &self.0.values
    }

    /// The array, for reading only.
    pub(crate) fn values(&self) -> &Tensor {
        self.0.values.read()
    }

    /// The origin of the values and the gradients.
    pub fn origin(&self) -> Origin {
        self.0.values.origin()
    }

    /// The labels of every axis, in order.
    pub fn axes(&self) -> &[Labels] {
        &self.0.axes
    }

    /// The labels of the first axis.
    pub fn samples(&self) -> &Labels {
        &self.0.axes[0]
    }

    /// The labels of the axes between the first and the last.
    pub fn components(&self) -> &[Labels] {
        &self.0.axes[1..self.0.axes.len() - 1]
    }

    /// The labels of the last axis.
    pub fn properties(&self) -> &Labels {
        &self.0.axes[self.0.axes.len() - 1]
    }

    /// The number of entries along each axis.
    pub fn shape(&self) -> Shape {
        self.axes().iter().map(Labels::len).collect()
    }

    /// The dtype that the values have now.
    pub fn dtype(&self) -> Result<DType> {
        self.values().dtype()
    }

    /// The device of the labels and the values.
    pub fn device(&self) -> Device {
        self.samples().device()
    }

    /// The gradients with their parameters, in the order in which they were added.
    pub fn gradients(&self) -> &[(Arc<str>, TensorBlock)] {
        &self.0.gradients
    }

    /// The gradient with respect to `parameter`, if there is one.
    pub fn find_gradient(&self, parameter: &str) -> Option<&TensorBlock> {
        self.gradients().iter().find(|(name, _)| **name == *parameter).map(|(_, block)| block)
    }

    /// The gradient with respect to `parameter`.
    pub fn gradient(&self, parameter: &str) -> Result<&TensorBlock> {
        let Some(gradient) = self.find_gradient(parameter) else {
            let known = self.parameters();
            fail!(Value, "there is no gradient {parameter:?} in this block, which has {known:?}")
        };
        Ok(gradient)
    }

    pub(crate) fn parameters(&self) -> Vec<&str> {
        self.gradients().iter().map(|(name, _)| &**name).collect()
    }

    /// Where the bindings keep their objects for the labels.
    pub(crate) fn memo(&self) -> &Memo {
        &self.0.memo
    }

    /// Calls `visit` on this block, then on each gradient and its own gradients.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a TensorBlock)) {
        visit(self);
        self.gradients().iter().for_each(|(_, gradient)| gradient.walk(visit));
    }

    /// Checks that the values fit the labels, and returns their dtype. The caller shares the
    /// tensor, and can have changed it in place since the block was made.
    pub fn check_values(&self) -> Result<DType> {
        self.values().inspect(|shape, dtype, device| {
            require!(
                shape.iter().copied().eq(self.axes().iter().map(Labels::len)),
                Value,
                "expected values of shape {:?} to match the samples, components and properties, \
                 got {shape:?}",
                self.shape()
            );
            if let Some(labels) = self.axes().iter().find(|labels| labels.device() != device) {
                fail!(
                    Value,
                    "values and labels must be on one device, got values on {device} and {} on {}",
                    labels.names(),
                    labels.device()
                );
            }
            Ok(dtype)
        })
    }

    /// Checks that the values and all gradients still fit their labels, and have `dtype`.
    pub fn check(&self, dtype: DType) -> Result<()> {
        let found = self.check_values()?;
        require!(found == dtype, Value, "expected values of dtype {dtype}, got {found}");
        self.gradients().iter().try_for_each(|(name, gradient)| {
            gradient.check(dtype).with_context(|| format!("in the gradient {name:?}"))
        })
    }

    fn nesting(&self) -> usize {
        self.gradients().iter().map(|(_, gradient)| gradient.nesting() + 1).max().unwrap_or(0)
    }

    /// Adds the gradient of the values with respect to `parameter`. Other handles on this block,
    /// and maps built from it, do not change.
    pub fn add_gradient(&mut self, parameter: &str, mut gradient: TensorBlock) -> Result<()> {
        let context = || format!("cannot add the gradient {parameter:?}");
        require!(self.find_gradient(parameter).is_none(), Value, "{}: it exists", context());
        self.check_gradient(&gradient).with_context(context)?;
        gradient.share_properties(self.properties());
        Arc::make_mut(&mut self.0).gradients.push((parameter.into(), gradient));
        Ok(())
    }

    fn share_properties(&mut self, properties: &Labels) {
        if self.properties().identity() != properties.identity() {
            let inner = Arc::make_mut(&mut self.0);
            inner.memo = Memo::default();
            *inner.axes.last_mut().expect("there are two axes or more") = properties.clone();
            inner.gradients.iter_mut().for_each(|(_, block)| block.share_properties(properties));
        }
    }

    fn check_gradient(&self, gradient: &TensorBlock) -> Result<()> {
        let nesting = gradient.nesting() + 1;
        require!(
            nesting <= MAX_NESTING,
            Value,
            "gradients can be nested {MAX_NESTING} deep at most"
        );
        let (expected, found) = (self.device(), gradient.device());
        require!(expected == found, Value, "expected a gradient on {expected}, got {found}");
        gradient.check_origin(self)?;
        gradient.check(self.dtype()?)?;
        require!(
            self.properties().may_equal(gradient.properties())?,
            Value,
            "it must have the same properties as its block"
        );

        let (inherited, all) = (self.components(), gradient.components());
        let mut inherits = all.len() >= inherited.len();
        for (ours, theirs) in inherited.iter().rev().zip(all.iter().rev()) {
            inherits &= ours.may_equal(theirs)?;
        }
        require!(
            inherits,
            Value,
            "its last components must be those of its block, with the same entries"
        );

        let names = gradient.samples().names();
        let first = names.iter().next();
        require!(
            first == Some("sample"),
            Value,
            "its samples must start with 'sample', got {names}"
        );
        let len = self.samples().len();
        if let Some(table) = gradient.samples().known()?
            && let Some(sample) = table.rows().column(0).find(|&row| row as usize >= len)
        {
            fail!(Value, "it refers to sample {sample}, but its block has {len} samples");
        }
        Ok(())
    }

    /// Checks that both blocks have arrays of one origin.
    pub fn check_origin(&self, first: &TensorBlock) -> Result<()> {
        let (expected, found) = (first.origin(), self.origin());
        require!(
            expected == found,
            Value,
            "expected values of the origin {expected}, got {found}: convert one side with \
             `to(array_backend=...)`"
        );
        Ok(())
    }

    /// Checks that this block can be in one map with `first`: the same dimensions along each axis,
    /// and the same gradients.
    pub fn check_like(&self, first: &TensorBlock) -> Result<()> {
        let names =
            |labels: &[Labels]| labels.iter().map(|l| l.names().to_string()).collect::<String>();
        let same = |(ours, theirs): (&Labels, &Labels)| ours.names() == theirs.names();
        let last = self.axes().len() - 1;
        for (what, ours, theirs) in [
            ("sample", &self.axes()[..1], &first.axes()[..1]),
            ("component", self.components(), first.components()),
            ("property", &self.axes()[last..], std::slice::from_ref(first.properties())),
        ] {
            require!(
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(same),
                Value,
                "expected the {what} dimensions {}, got {}",
                if theirs.is_empty() { "[]".into() } else { names(theirs) },
                if ours.is_empty() { "[]".into() } else { names(ours) }
            );
        }
        let has = |(name, _): &(Arc<str>, TensorBlock)| first.find_gradient(name).is_some();
        require!(
            self.gradients().len() == first.gradients().len() && self.gradients().iter().all(has),
            Value,
            "expected the gradients {:?}, got {:?}",
            first.parameters(),
            self.parameters()
        );
        self.gradients().iter().try_for_each(|(name, gradient)| {
            let context = || format!("in the gradient {name:?}");
            gradient.check_like(first.gradient(name)?).with_context(context)
        })
    }
}
