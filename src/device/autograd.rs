//! Giving a tensor that was computed outside autograd its place in the graph.

use std::pin::Pin;

use super::Tensor;
use super::ffi::{self, RawTensor, TensorList};
use crate::error::{Result, guard};

type Backward = dyn Fn(&Tensor, &[bool]) -> Result<Vec<Tensor>> + Send + Sync;

/// The backward pass of one array.
pub struct Adjoint(Box<Backward>);

/// Whether autograd is recording on this thread.
pub fn is_recording() -> bool {
    ffi::is_grad_enabled()
}

/// Runs `work` as under `torch.no_grad()`.
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            ffi::set_grad_enabled(self.0);
        }
    }
    let _restore = Restore(is_recording());
    ffi::set_grad_enabled(false);
    work()
}

/// Makes `output` a function of `inputs`, with one node of its own.
///
/// `backward` gets the gradient of the output and which inputs need theirs, and returns one
/// gradient for each of those. If it is differentiable too, so is the output to second order.
pub fn attach<'a>(
    output: &Tensor,
    inputs: impl Iterator<Item = &'a Tensor>,
    backward: impl Fn(&Tensor, &[bool]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<()> {
    let mut list = ffi::new_tensor_list();
    inputs.for_each(|input| ffi::push_tensor(list.pin_mut(), input.raw()));
    Ok(ffi::attach(output.raw(), &list, Box::new(Adjoint(Box::new(backward))))?)
}

pub(super) fn backward(
    adjoint: &Adjoint,
    gradient: &RawTensor,
    needed: &[bool],
    mut outputs: Pin<&mut TensorList>,
) -> Result<(), String> {
    let run = || adjoint.0(&Tensor::share(gradient), needed);
    let mut gradients = guard(run).map_err(|error| format!("{error:#}"))?.into_iter();
    for &needed in needed {
        match needed.then(|| gradients.next()).flatten() {
            Some(gradient) => ffi::push_tensor(outputs.as_mut(), gradient.raw()),
            None => ffi::push_undefined(outputs.as_mut()),
        }
    }
    Ok(())
}
