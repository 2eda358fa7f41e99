//! Losses with one term for each distribution over the classes on the last axis.

use tensure_kernels::traits::Reduction;
use tensure_kernels::{Device, Float, Scalar};
use tensure_macros::operation;
use tensure_shapes::{Axis, HasAxis};

use super::{check_alike, keep_where, mean};
use crate::autograd::Var;
use crate::error::Result;
use crate::ops::elementwise::Function::{Add, Div, Eq, Ln, Mul, Ne, Neg, Sub};
use crate::ops::elementwise::{binary, raw, unary};
use crate::ops::indexing::{gather, index_select};
use crate::ops::reduce::entropy::{CrossEntropyOptions, Settings};
use crate::ops::reduce::softmax::softmax;
use crate::ops::reduce::{reduce, reduce_all};
use crate::ops::view;
use crate::raw::RawTensor;
use crate::tensor::Tensor;

type Classes<S> = <S as HasAxis<Axis<-1>>>::Dim;
type Rows<S> = <S as HasAxis<Axis<-1>>>::Without;

/// Cross entropy between logits and probabilities of the classes.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let loss = soft_cross_entropy(&dev.tensor([[0f32, 0.]]), &dev.tensor([[0.3, 0.7]]));
/// assert!((loss.item() - 2f32.ln()).abs() < 1e-6);
/// ```
#[operation]
pub fn try_soft_cross_entropy<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    logits: &Tensor<S, E, D>,
    probabilities: &Tensor<S, E, D>,
) -> Result<Tensor<(), E, D>> {
    try_soft_cross_entropy_with(logits, probabilities, &CrossEntropyOptions::new())
}

/// [`soft_cross_entropy`] with class weights or label smoothing.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let (logits, target) = (dev.tensor([[0f32, -50.]]), dev.tensor([[0.5, 0.5]]));
/// let options = CrossEntropyOptions::new().class_weights(&dev.tensor([1., 2.]));
/// assert_eq!(soft_cross_entropy_with(&logits, &target, &options).item(), 50.);
/// ```
#[operation]
pub fn try_soft_cross_entropy_with<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    logits: &Tensor<S, E, D>,
    probabilities: &Tensor<S, E, D>,
    options: &CrossEntropyOptions<Classes<S>, E, D>,
) -> Result<Tensor<(), E, D>> {
    mean(soft(&logits.var, &probabilities.var, options.settings())?).map(Tensor::wrap)
}

/// The terms of [`soft_cross_entropy_with`], to weight, mask or sum.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let (logits, target) = (dev.tensor([[0f32, -50.]; 2]), dev.tensor([[1., 0.], [0.5, 0.5]]));
/// assert_eq!(soft_cross_entropy_each(&logits, &target, &Default::default()).array(), [0., 25.]);
/// ```
#[operation]
pub fn try_soft_cross_entropy_each<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    logits: &Tensor<S, E, D>,
    probabilities: &Tensor<S, E, D>,
    options: &CrossEntropyOptions<Classes<S>, E, D>,
) -> Result<Tensor<Rows<S>, E, D>> {
    soft(&logits.var, &probabilities.var, options.settings()).map(Tensor::wrap)
}

/// Minus the log probability of each label.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let log_probabilities = dev.tensor([[-1f32, -2.], [-3., -4.]]);
/// assert_eq!(nll_loss(&log_probabilities, &dev.tensor([1, 0])).item(), 2.5);
/// ```
#[operation]
pub fn try_nll_loss<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    log_probabilities: &Tensor<S, E, D>,
    labels: &Tensor<Rows<S>, i64, D>,
) -> Result<Tensor<(), E, D>> {
    try_nll_loss_with(log_probabilities, labels, &CrossEntropyOptions::new())
}

/// [`nll_loss`] with class weights or an ignored label. The mean is over the weights of the labels
/// that count.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let (scores, options) = (dev.tensor([[-1f32, -2.]; 2]), CrossEntropyOptions::new().ignore_index(9));
/// assert_eq!(nll_loss_with(&scores, &dev.tensor([1, 9]), &options).item(), 2.);
/// ```
#[operation]
pub fn try_nll_loss_with<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    log_probabilities: &Tensor<S, E, D>,
    labels: &Tensor<Rows<S>, i64, D>,
    options: &CrossEntropyOptions<Classes<S>, E, D>,
) -> Result<Tensor<(), E, D>> {
    let (terms, weights) = nll(&log_probabilities.var, &labels.var, options.settings())?;
    // Means, since a sum of many halves overflows.
    binary(Div, mean(terms)?, reduce_all(&weights, Reduction::Mean)?).map(Tensor::wrap)
}

/// The weighted terms of [`nll_loss_with`], with zero for an ignored label.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let (scores, options) = (dev.tensor([[-1f32, -2.]; 2]), CrossEntropyOptions::new().ignore_index(9));
/// assert_eq!(nll_loss_each(&scores, &dev.tensor([1, 9]), &options).array(), [2., 0.]);
/// ```
#[operation]
pub fn try_nll_loss_each<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    log_probabilities: &Tensor<S, E, D>,
    labels: &Tensor<Rows<S>, i64, D>,
    options: &CrossEntropyOptions<Classes<S>, E, D>,
) -> Result<Tensor<Rows<S>, E, D>> {
    Ok(Tensor::wrap(nll(&log_probabilities.var, &labels.var, options.settings())?.0))
}

/// The Kullback-Leibler divergence of a prediction, given as log probabilities, from target
/// probabilities: summed over the classes and averaged over the rest, as PyTorch's `batchmean`.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// assert_eq!(kl_div(&dev.tensor([[-0.5f32, -1.]]), &dev.tensor([[1., 0.]])).item(), 0.5);
/// ```
#[operation]
pub fn try_kl_div<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    log_probabilities: &Tensor<S, E, D>,
    target: &Tensor<S, E, D>,
) -> Result<Tensor<(), E, D>> {
    mean(divergence(&log_probabilities.var, &target.var)?).map(Tensor::wrap)
}

/// The terms of [`kl_div`], to weight, mask or sum.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let target = dev.tensor([[1f32, 0.], [0., 1.]]);
/// assert_eq!(kl_div_each(&dev.tensor([[-0.5, -1.]; 2]), &target).array(), [0.5, 1.]);
/// ```
#[operation]
pub fn try_kl_div_each<S: HasAxis<Axis<-1>>, E: Float, D: Device>(
    log_probabilities: &Tensor<S, E, D>,
    target: &Tensor<S, E, D>,
) -> Result<Tensor<Rows<S>, E, D>> {
    divergence(&log_probabilities.var, &target.var).map(Tensor::wrap)
}

/// The number of classes, which class weights must match.
fn classes(scores: &Var, settings: &Settings<'_>) -> Result<usize> {
    let classes = scores.sizes()[scores.layout().axis(-1)?];
    let weights = settings.weights.map_or(classes, |weights| weights.sizes()[0]);
    ensure!(weights == classes, Shape, "there are {weights} class weights for {classes} classes");
    Ok(classes)
}

fn soft(logits: &Var, probabilities: &Var, settings: Settings<'_>) -> Result<Var> {
    check_alike(logits, probabilities)?;
    let (classes, smoothing) = (classes(logits, &settings)?, settings.smoothing);
    ensure!(settings.ignored.is_none(), Argument, "probabilities have no label to ignore");
    ensure!(
        (0.0..=1.0).contains(&smoothing),
        Argument,
        "label smoothing must be between 0 and 1, not {smoothing}"
    );
    let mut factors =
        binary(Sub, binary(Mul, probabilities, smoothing - 1.0)?, smoothing / classes as f64)?;
    if let Some(weights) = settings.weights {
        factors = binary(Mul, factors, weights)?;
    }
    reduce(&binary(Mul, factors, softmax(logits, -1, true)?)?, Reduction::Sum, &[-1], false)
}

/// The weighted terms, and their weights.
fn nll(scores: &Var, labels: &RawTensor, settings: Settings<'_>) -> Result<(Var, Var)> {
    classes(scores, &settings)?;
    ensure!(settings.smoothing == 0.0, Argument, "label smoothing belongs to `cross_entropy_with`");
    let (sizes, rows) = (scores.sizes(), labels.sizes());
    ensure!(
        sizes.without(sizes.len() - 1) == *rows,
        Shape,
        "shape {sizes} does not go with labels of shape {rows}"
    );
    let counts = match settings.ignored {
        Some(ignored) => raw::binary(Ne, labels, Scalar::Int(ignored))?,
        None => RawTensor::full(labels.device(), tensure_kernels::DType::Bool, rows, Scalar::ONE)?,
    };
    let labels = raw::choose(&counts, labels, Scalar::ZERO)?;
    let picked = view::reshape(
        &gather(scores, -1, &labels.reshape(&sizes.with(sizes.len() - 1, 1))?)?,
        rows,
    )?;
    let weights = match settings.weights {
        Some(weights) => keep_where(&counts, &index_select(weights, 0, &labels)?)?,
        None => raw::cast(&counts, scores.dtype())?.into(),
    };
    Ok((unary(Neg, binary(Mul, keep_where(&counts, &picked)?, &weights)?)?, weights))
}

fn divergence(log_probabilities: &Var, target: &Var) -> Result<Var> {
    check_alike(log_probabilities, target)?;
    // A class of probability 0 adds nothing, and must not bring the logarithm of 0 into it.
    let absent = Var::from(raw::cast(&raw::binary(Eq, target.raw(), 0.0)?, target.dtype())?);
    let ratios = binary(Sub, unary(Ln, binary(Add, absent, target)?)?, log_probabilities)?;
    let present = raw::binary(Ne, target.raw(), 0.0)?;
    reduce(&binary(Mul, keep_where(&present, &ratios)?, target)?, Reduction::Sum, &[-1], false)
}
