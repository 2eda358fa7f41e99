//! Tensors and deep learning for stable Rust, where a shape mistake is a compile error.
//!
//! ```
//! use tensure::prelude::*;
//!
//! let dev = Cpu::default();
//! let x: Tensor<Rank2<2, 3>> = dev.tensor([[1., 2., 3.], [4., 5., 6.]]).trace();
//! let corner: Tensor<Rank2<2, 2>> = x.slice(s![.., 1..]);
//! let gradients = corner.square().sum().backward();
//! assert_eq!(gradients.get(&x).array(), [[0., 4., 6.], [0., 10., 12.]]);
//! ```
//!
//! | To | See |
//! |---|---|
//! | Make a tensor | [`ops::Create`], [`ops::Sample`], [`ops::Sequences`] |
//! | Compute with one | [`Tensor`], [`s!`], [`rearrange!`], [`reduce!`], [`repeat!`], [`einsum!`] |
//! | Build and train a model | [`nn`], [`optim`], [`data`] |
//! | Save and load | [`io`] |
//! | See where time and memory go | [`profile`] |
//!
//! Whatever can fail on run-time sizes, indices, memory or a device has a `try_` form that returns
//! an [`Error`]. The plain form panics with the same text, at the caller's line. What has only one
//! form and returns a [`Result`] is what programs expect to fail: files, the network, opening a
//! device and an optimizer's step.
//!
//! # Names
//!
//! | Form | Means |
//! |---|---|
//! | `sum_along` | Along some axes, where `sum` takes everything |
//! | `zeros_like` | With a shape as a value, or a tensor's, where `zeros` takes it from the type |
//! | `slice_as` | With the result's shape stated, where `slice` computes it |
//! | `cross_entropy_with` | With more settings |
//! | `mse_loss_each` | The terms, where `mse_loss` gives their mean |
//! | `LinearOf`, `with_sizes` | For any dimensions, where `Linear` and `new` take `const` sizes |
//!
//! A call that makes something on a device takes the device first, and a call along an axis takes
//! the axis first. Settings start from `new()` and are changed by methods.
//!
//! # Stability
//!
//! What these pages show is stable, apart from the methods of the [`kernels`] traits. Hidden items,
//! and traits that a signature names but no page shows, are not. These traits are for you to
//! implement: [`nn::Module`](trait@nn::Module),
//! [`nn::Forward`], [`nn::BuildModule`](trait@nn::BuildModule),
//! [`nn::FromModule`], [`nn::WithDevice`], [`nn::WithDtype`], [`nn::ParamFn`],
//! [`optim::UpdateRule`], [`optim::Optimizer`], [`io::State`], [`data::Dataset`], and
//! those of `models`. They gain only methods that have a default. The others can gain anything.
//!
//! The types of other crates that appear here are half's floats, num-complex's numbers, rayon's
//! parallel iterators and, with its feature, ndarray's arrays.
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// So that this crate's macros can name it from inside.
extern crate self as tensure;

#[macro_use(bail, ensure, error)]
extern crate tensure_kernels;

#[macro_use]
mod indirect;

mod sorting;

mod context;

mod profile;

mod error;

mod raw;

mod autograd;

mod tensor;

pub mod ops;

pub mod shapes;

mod module;

pub mod nn;

mod update;

pub mod optim;

pub mod io;

pub mod data;

pub mod distributed;

#[cfg(feature = "models")]
pub mod models;

pub use autograd::Gradients;
pub use context::{OperationCost, no_grad, with_precision, with_random_stream};
pub use error::{Error, ErrorKind, Result};
pub use ops::{
    pattern::{
        einsum, rearrange, reduce, repeat, try_einsum, try_rearrange, try_reduce, try_repeat,
    },
    shape::s,
};
pub use profile::{Profile, profile};
pub use raw::fusion::{fused, try_fused};
pub use tensor::{GhostTensor, HasGhost, Iter, Tensor, TensorData};
pub use tensure_kernels::cpu::Cpu;
#[cfg(feature = "opencl")]
pub use tensure_kernels::opencl::OpenCl;
pub use tensure_kernels::traits::Precision;
pub use tensure_kernels::{
    Complex, Complex32, Complex64, DType, Device, Differentiable, Element, Float, Integer, Launch,
    Number, Real, bf16, f16,
};
/// Makes both forms of a layer's method, or of any function, from the one that returns a [`Result`].
///
/// Write `try_name`. The attribute adds `name`, which panics at its caller's line, and puts the name
/// on the errors of both and in a [`profile`]. `#[operation("Label")]` gives another name. With
/// `opaque`, a profile counts the operations inside as this one's work, forward and backward.
///
/// ```
/// use tensure::prelude::*;
/// use tensure::{Error, ErrorKind, Result, operation};
///
/// #[operation("SoftCap", opaque)]
/// fn try_soft_cap<S: Shape>(x: &Tensor<S>, limit: f64) -> Result<Tensor<S>> {
///     if limit <= 0.0 {
///         return Err(Error::new(ErrorKind::Argument, "the limit must be above 0"));
///     }
///     x.try_div(limit)?.try_tanh()?.try_mul(limit)
/// }
///
/// let x = Cpu::default().tensor([0., 1000.]);
/// let (y, report) = tensure::profile(x.device(), || soft_cap(&x, 30.0));
/// assert_eq!((y.array(), report.costs().len()), ([0., 30.], 1));
/// let error = try_soft_cap(&x, 0.0).unwrap_err();
/// assert_eq!(error.to_string(), "SoftCap: the limit must be above 0");
/// ```
pub use tensure_macros::operation;
// At the root too, so that the compiler's messages call them by short paths.
pub use tensure_shapes::{Axes2, Axes3, Axes4, Axes5, Axes6, Axis, Const, DynShape, Prod, dim};

/// What [`operation`] expands to.
#[doc(hidden)]
pub mod __private {
    pub use crate::error::{named, opaque, or_panic};
}

/// The traits that a [`Device`] gathers, one to a family of kernels.
///
/// They are sealed, and their methods are no part of the stable interface.
pub mod kernels {
    pub use tensure_kernels::Backend;
    pub use tensure_kernels::traits::{
        AttentionKernel, ConcatAlongKernel, ConvKernel, ElementwiseKernel, IndexKernel,
        MatMulKernel, MemoryKernel, OptimizerKernel, PoolKernel, RandomKernel, ReduceKernel,
        SequenceKernel, SliceKernel,
    };
}

/// Choosing an [`OpenCl`] device, and its settings.
#[cfg(feature = "opencl")]
pub mod opencl {
    pub use tensure_kernels::opencl::{
        Cache, DeviceChoice, DeviceInfo, DeviceKind, KernelFamily, Options, Peak, Tuning,
    };
}

/// What most programs need: `use tensure::prelude::*;`.
pub mod prelude {
    #[cfg(feature = "opencl")]
    pub use crate::OpenCl;
    pub use crate::data::prelude::*;
    pub use crate::io::prelude::*;
    pub use crate::nn::prelude::*;
    pub use crate::ops::prelude::*;
    pub use crate::optim::prelude::*;
    pub use crate::shapes::{
        Axes2, Axes3, Axes4, Axes5, Axes6, Axis, Const, ConstDim, ConstShape, Dim, DynShape,
        NewAxis, Prod, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6, Shape, dim,
    };
    pub use crate::{
        Complex, Complex32, Complex64, Cpu, Device, Differentiable, Element, Float, GhostTensor,
        Gradients, HasGhost, Integer, Number, Real, Tensor, bf16, f16, fused, no_grad, s,
    };
}

#[cfg(doctest)]
mod manual;
