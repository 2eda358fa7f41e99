//! Changing the element type, and taking complex numbers apart.

use tensure_kernels::traits::Function;
use tensure_kernels::{Complex, Device, Element, Float, Number};
use tensure_macros::operation;
use tensure_shapes::{JoinShape, Shape};

use super::operand::{Joined, Operand};
use crate::error::Result;
use crate::tensor::Tensor;

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// Converts the elements, and their gradient back.
    ///
    /// Floats become integers as with Rust's `as`: towards zero, saturating, and NaN as 0. Integers
    /// wrap. Anything but zero is `true`. A complex number gives its real part to a real type.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x = Cpu::default().tensor([-1.5f32, 0., 300.]);
    /// assert_eq!(x.to_dtype::<i64>().array(), [-1, 0, 300]);
    /// assert_eq!(x.to_dtype::<u8>().array(), [0, 0, 255]);
    /// assert_eq!(x.to_dtype::<bool>().array(), [true, false, true]);
    /// ```
    #[doc(alias("astype", "cast"))]
    #[operation]
    pub fn try_to_dtype<To: Element>(&self) -> Result<Tensor<S, To, D>> {
        super::cast(&self.var, To::DTYPE).map(Tensor::wrap)
    }
}

impl<S: Shape, E: Number, D: Device> Tensor<S, E, D> {
    /// The complex conjugate. A real tensor is its own.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let z = Cpu::default().tensor([Complex32::new(3., 4.)]);
    /// assert_eq!(z.conj().array(), [Complex::new(3., -4.)]);
    /// ```
    #[operation]
    pub fn try_conj(&self) -> Result<Self> {
        if E::DTYPE.is_complex() { self.unary(Function::Conj) } else { Ok(self.clone()) }
    }
}

impl<S: Shape, E: Float, D: Device> Tensor<S, E, D> {
    /// The complex tensor with these real parts and the imaginary parts `imag`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let z = dev.tensor([1f32, 2.]).complex(dev.tensor([3., 4.]));
    /// assert_eq!(z.array(), [Complex::new(1., 3.), Complex::new(2., 4.)]);
    /// ```
    #[operation]
    pub fn try_complex<R>(&self, imag: R) -> Result<Paired<Joined<S, R, E, D>, E, D>>
    where
        Complex<E>: Element,
        R: Operand<E, D>,
        S: JoinShape<R::Shape>,
    {
        self.binary(Function::Complex, imag)
    }
}

/// A tensor of complex numbers whose parts are `E`.
type Paired<S, E, D> = Tensor<S, Complex<E>, D>;

impl<S: Shape, E: Float, D: Device> Tensor<S, Complex<E>, D>
where
    Complex<E>: Element,
{
    /// The real parts.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let z = Cpu::default().tensor([Complex32::new(3., 4.)]);
    /// assert_eq!(z.real().array(), [3.]);
    /// ```
    #[operation]
    pub fn try_real(&self) -> Result<Tensor<S, E, D>> {
        self.try_to_dtype()
    }

    /// The imaginary parts.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let z = Cpu::default().tensor([Complex32::new(3., 4.)]);
    /// assert_eq!(z.imag().array(), [4.]);
    /// ```
    #[operation]
    pub fn try_imag(&self) -> Result<Tensor<S, E, D>> {
        self.unary(Function::Imag)
    }

    /// The angle from the positive real axis, from -π to π. Its gradient at zero is zero.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let z = Cpu::default().tensor([Complex32::new(3., 4.)]);
    /// assert!((z.angle().array()[0] - 0.927295).abs() < 1e-6);
    /// ```
    #[operation]
    pub fn try_angle(&self) -> Result<Tensor<S, E, D>> {
        self.unary(Function::Angle)
    }
}
