//! The activation functions of neural networks.

use tensure_kernels::traits::Function;
use tensure_kernels::{Device, Float, Real};
use tensure_macros::operation;
use tensure_shapes::{JoinShape, Shape};

use super::operand::{Joined, Operand};
use crate::error::Result;
use crate::tensor::Tensor;

impl<S: Shape, E: Real, D: Device> Tensor<S, E, D> {
    /// max(x, 0). Its gradient at zero is zero, and NaN stays NaN.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// assert_eq!(Cpu::default().tensor([-1f32, 2.]).relu().array(), [0., 2.]);
    /// ```
    #[operation]
    pub fn try_relu(&self) -> Result<Self> {
        self.unary(Function::Relu)
    }
}

impl<S: Shape, E: Float, D: Device> Tensor<S, E, D> {
    /// x above zero, else `slope` x. PyTorch's default slope is 0.01.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// assert_eq!(Cpu::default().tensor([-2f32, 2.]).leaky_relu(0.25).array(), [-0.5, 2.]);
    /// ```
    #[operation]
    pub fn try_leaky_relu(&self, slope: f64) -> Result<Self> {
        self.binary(Function::Prelu, slope)
    }

    /// [`leaky_relu`](Self::leaky_relu) with slopes that can be learned.
    ///
    /// They join the last axes, as in any elementwise operation. For one slope to each channel of
    /// an image, give them its shape with `broadcast_like`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let x = dev.tensor([[-4f32, -4.], [1., -8.]]);
    /// assert_eq!(x.prelu(dev.tensor([0.5, 0.25])).array(), [[-2., -1.], [1., -2.]]);
    /// ```
    #[operation]
    pub fn try_prelu<R>(&self, slopes: R) -> Result<Tensor<Joined<S, R, E, D>, E, D>>
    where
        R: Operand<E, D>,
        S: JoinShape<R::Shape>,
    {
        self.binary(Function::Prelu, slopes)
    }

    /// x above zero, else `alpha` (eˣ - 1). PyTorch's default is 1.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let y = Cpu::default().tensor(-1f32).elu(1.0);
    /// assert!((y.item() + 0.632121).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_elu(&self, alpha: f64) -> Result<Self> {
        self.binary(Function::Elu, alpha)
    }

    /// x times the standard normal distribution function: the exact GELU, as in BERT.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let y = Cpu::default().tensor(1f32).gelu();
    /// assert!((y.item() - 0.841345).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_gelu(&self) -> Result<Self> {
        self.unary(Function::Gelu)
    }

    /// The approximation of [`gelu`](Self::gelu) by `tanh`, as in GPT-2.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let y = Cpu::default().tensor(1f32).fast_gelu();
    /// assert!((y.item() - 0.841192).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_fast_gelu(&self) -> Result<Self> {
        self.unary(Function::FastGelu)
    }

    /// x times its sigmoid, also called swish.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let y = Cpu::default().tensor(2f32).silu();
    /// assert!((y.item() - 1.761594).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_silu(&self) -> Result<Self> {
        self.unary(Function::Silu)
    }

    /// The logistic function, 1 / (1 + e⁻ˣ).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// assert_eq!(Cpu::default().tensor([-200f32, 0., 200.]).sigmoid().array(), [0., 0.5, 1.]);
    /// ```
    #[operation]
    pub fn try_sigmoid(&self) -> Result<Self> {
        self.unary(Function::Sigmoid)
    }

    /// ln(1 + eˣ), a smooth [`relu`](Self::relu). Above 20 it is x.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let y = Cpu::default().tensor(1f32).softplus();
    /// assert!((y.item() - 1.313262).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_softplus(&self) -> Result<Self> {
        self.unary(Function::Softplus)
    }

    /// x tanh(softplus(x)).
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let y = Cpu::default().tensor(1f32).mish();
    /// assert!((y.item() - 0.865098).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_mish(&self) -> Result<Self> {
        self.unary(Function::Mish)
    }
}
