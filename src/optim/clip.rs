//! Keeping gradients within bounds.

use tensure_kernels::traits::Reduction;
use tensure_macros::operation;

use crate::autograd::{Gradients, Id};
use crate::error::Result;
use crate::nn::Module;
use crate::ops::elementwise::{Function, raw};
use crate::raw::RawTensor;

/// Scales the gradients of a module's parameters so that their joint L2 norm is at most `limit`.
/// Returns the norm that they had, and leaves them alone if that is not finite.
///
/// ```
/// # use tensure::prelude::*;
/// let weight = Param::new(&Cpu::default().tensor([1.5f32, 2.]));
/// let mut gradients = weight.tensor().square().sum().backward();
/// assert_eq!(clip_grad_norm(&weight, &mut gradients, 1.0), 5.0);
/// assert!((gradients.get(&weight).array()[1] - 0.8).abs() < 1e-6);
/// ```
#[operation]
pub fn try_clip_grad_norm(
    module: &dyn Module,
    gradients: &mut Gradients,
    limit: f64,
) -> Result<f64> {
    let found = found(gradients, module, limit)?;
    let norm_of = |(_, gradient): &(Id, RawTensor)| {
        let wide = raw::cast(gradient, gradient.dtype().widened())?;
        let axes: Vec<_> = (0..wide.rank()).collect();
        RawTensor::dense(wide.device().reduce_axes(Reduction::Norm(2.0), wide.view()?, &axes)?, &[])
    };
    // All are queued before the first is read.
    let norms = found.iter().map(norm_of).collect::<Result<Vec<_>>>()?;
    let norm =
        norms.iter().try_fold(0f64, |total, norm| Ok(total.hypot(norm.to_scalars()?[0].real())))?;
    let factor = limit / (norm + 1e-6);
    if norm.is_finite() && factor < 1.0 {
        change(gradients, found, |gradient| raw::binary(Function::Mul, gradient, factor))?;
    }
    Ok(norm)
}

/// Clamps each element of the gradients of a module's parameters to ±`limit`.
///
/// ```
/// # use tensure::prelude::*;
/// let weight = Param::new(&Cpu::default().tensor([-3f32, 0.25]));
/// let mut gradients = weight.tensor().square().sum().backward();
/// clip_grad_value(&weight, &mut gradients, 1.0);
/// assert_eq!(gradients.get(&weight).array(), [-1., 0.5]);
/// ```
#[operation]
pub fn try_clip_grad_value(
    module: &dyn Module,
    gradients: &mut Gradients,
    limit: f64,
) -> Result<()> {
    let found = found(gradients, module, limit)?;
    change(gradients, found, |gradient| {
        raw::binary(Function::Minimum, raw::binary(Function::Maximum, gradient, -limit)?, limit)
    })
}

fn found(gradients: &Gradients, module: &dyn Module, limit: f64) -> Result<Vec<(Id, RawTensor)>> {
    ensure!(limit >= 0.0, Argument, "the limit must be at least 0, not {limit}");
    let ids = module.named_parameters().into_iter().map(|parameter| parameter.slot.id);
    Ok(ids.filter_map(|id| Some((id, gradients.find(id)?.clone()))).collect())
}

fn change(
    gradients: &mut Gradients,
    found: Vec<(Id, RawTensor)>,
    function: impl Fn(&RawTensor) -> Result<RawTensor>,
) -> Result<()> {
    for (id, gradient) in found {
        gradients.replace(id, function(&gradient)?);
    }
    Ok(())
}
