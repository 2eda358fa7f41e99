//! Scattering that keeps the greatest, the least or the mean of the values for each place.

use tensure_kernels::traits::Function::{Eq, Maximum};
use tensure_kernels::traits::working_type;
use tensure_kernels::{DType, Device, Real, Scalar, Sizes, ViewMut};
use tensure_macros::operation;
use tensure_shapes::{HasAxis, OneAxis, ResizeAxis, Shape};

use super::{Places, uniform, write};
use crate::autograd::{Call, Input, Inputs, Primitive, Saves, Var, apply};
use crate::error::Result;
use crate::ops::elementwise::{Term, cast};
use crate::raw::RawTensor;
use crate::tensor::Tensor;

impl<S: Shape, E: Real, D: Device> Tensor<S, E, D> {
    /// A copy in which each place that [`gather`](Self::gather) would read holds the greatest of the
    /// `values` for it. With `include_self` its own element is among them. NaN wins, and equal
    /// elements share the gradient.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, index, values) = (dev.tensor([9f32, 2., 3.]), dev.tensor([2, 0, 2]), dev.tensor([7., 8., 5.]));
    /// assert_eq!(x.scatter_max(Axis::<0>, &index, &values, true).array(), [9., 2., 7.]);
    /// assert_eq!(x.scatter_max(Axis::<0>, &index, &values, false).array(), [8., 2., 7.]);
    /// ```
    #[doc(alias("scatter_reduce", "segment_max"))]
    #[operation]
    pub fn try_scatter_max<Ax: OneAxis, I: HasAxis<Ax>>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
        values: &Tensor<I, E, D>,
        include_self: bool,
    ) -> Result<Self>
    where
        S: ResizeAxis<Ax, I::Dim, Out = I>,
    {
        combine(Combination::Max, [&self.var, &index.var, &values.var], axis.index(), include_self)
            .map(Tensor::wrap)
    }

    /// [`scatter_max`](Self::scatter_max) with the least of the values.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let least = dev.tensor([0, 0]).scatter_min(Axis::<0>, &dev.tensor([1, 1]), &dev.tensor([7, 5]), false);
    /// assert_eq!(least.array(), [0, 5]);
    /// ```
    #[operation]
    pub fn try_scatter_min<Ax: OneAxis, I: HasAxis<Ax>>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
        values: &Tensor<I, E, D>,
        include_self: bool,
    ) -> Result<Self>
    where
        S: ResizeAxis<Ax, I::Dim, Out = I>,
    {
        combine(Combination::Min, [&self.var, &index.var, &values.var], axis.index(), include_self)
            .map(Tensor::wrap)
    }

    /// [`scatter_max`](Self::scatter_max) with the mean of the values. Integers round down.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, index) = (dev.tensor([1f32, 1.]), dev.tensor([1, 1]));
    /// assert_eq!(x.scatter_mean(Axis::<0>, &index, &dev.tensor([7., 4.]), false).array(), [1., 5.5]);
    /// ```
    #[operation]
    pub fn try_scatter_mean<Ax: OneAxis, I: HasAxis<Ax>>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
        values: &Tensor<I, E, D>,
        include_self: bool,
    ) -> Result<Self>
    where
        S: ResizeAxis<Ax, I::Dim, Out = I>,
    {
        combine(Combination::Mean, [&self.var, &index.var, &values.var], axis.index(), include_self)
            .map(Tensor::wrap)
    }
}

#[derive(PartialEq)]
enum Combination {
    Max,
    Min,
    Mean,
}

fn combine(
    how: Combination,
    [x, index, values]: [&Var; 3],
    axis: isize,
    include_self: bool,
) -> Result<Var> {
    let (places, wide) = (Places::new(x, axis, index)?, working_type(x.dtype())?);
    let (from, to) = (index.sizes(), x.sizes());
    ensure!(
        from.len() == to.len() && from.with(places.axis, 0) == to.with(places.axis, 0),
        Shape,
        "an index of shape {from} does not fit shape {to} outside axis {}",
        places.axis
    );
    let (start, values) = (cast(x, wide)?, cast(values, wide)?);
    let result = match how {
        Combination::Max | Combination::Min => apply(
            Extremes { places, greatest: how == Combination::Max, include_self },
            &mut [(&start).into(), (&values).into()],
        ),
        Combination::Mean => means(&places, &start, &values, include_self),
    };
    cast(&result?, x.dtype())?.with_splits_of(index)
}

/// How many values each place of a tensor of these sizes gets. Along an axis over which the index is
/// broadcast, as it is where whole rows move, the counts are found once and have size 1.
fn arrivals(Places { axis, index }: &Places, sizes: &Sizes) -> Result<Term> {
    let (mut layout, mut sizes) = (*index.layout(), *sizes);
    for (other, (size, stride)) in index.layout().axes().enumerate() {
        if other != *axis && stride == 0 && size > 1 {
            (layout, sizes[other]) = (layout.narrow(other, 0, 1)?, 1);
        }
    }
    let (index, mut counts) = (
        index.with_layout(layout),
        RawTensor::full(index.device(), DType::I64, &sizes, Scalar::ZERO)?,
    );
    write(&mut counts, *axis, &index, &uniform(&index, DType::I64, Scalar::ONE)?, true)?;
    Ok(Var::from(counts).into())
}

fn means(places: &Places, x: &Var, values: &Var, include_self: bool) -> Result<Var> {
    let counts = arrivals(places, x.sizes())?;
    let (start, counts) = match include_self {
        true => (Term::from(x), counts + Scalar::ONE),
        false => (
            counts.with(Eq, Scalar::ZERO).choose(x, Scalar::ZERO),
            counts.with(Maximum, Scalar::ONE),
        ),
    };
    let sums = places.scatter(Input::Spare(&mut start.var()?), values, true);
    (Term::from(sums) / counts.cast(x.dtype())).var()
}

/// Its inputs are the tensor and the values.
struct Extremes {
    places: Places,
    greatest: bool,
    include_self: bool,
}

impl Extremes {
    /// `own` at the places whose own element takes part, and `other` at the rest.
    fn where_own(&self, sizes: &Sizes, own: Term, other: Scalar) -> Result<Term> {
        if self.include_self {
            return Ok(own);
        }
        Ok(arrivals(&self.places, sizes)?.with(Eq, Scalar::ZERO).choose(own, other))
    }
}

impl Primitive for Extremes {
    fn forward(&mut self, call: &mut Call<'_, '_>) -> Result<RawTensor> {
        let (x, Places { axis, index }) = (call.raw(0), &self.places);
        // An integer type saturates.
        let loser = Scalar::Float(if self.greatest { f64::NEG_INFINITY } else { f64::INFINITY })
            .rounded_to(x.dtype());
        let mut result =
            self.where_own(x.sizes(), Var::from(x.clone()).into(), loser)?.var()?.into_raw();
        let layout = x.layout().densified();
        let target = ViewMut::new(result.compact_mut()?, &layout)?;
        x.device().scatter_extremes(
            target,
            index.view()?,
            call.raw(1).view()?,
            *axis,
            self.greatest,
        )?;
        Ok(result)
    }

    fn saves(&self, _: &Call<'_, '_>) -> Saves {
        Saves::ALL
    }

    fn vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let (places, result) = (&self.places, inputs.result().detached());
        let ties = |input, best: Term| best.with(Eq, inputs.var(input)).cast(result.dtype());
        let own = self.where_own(result.sizes(), ties(0, (&result).into()), Scalar::ZERO)?.var()?;
        let others = ties(1, places.gather(&result).into()).var()?;
        let counts = Term::from(places.scatter((&own).into(), &others, true));
        let shares = Term::from(gradient) / counts.with(Maximum, 1.0);
        inputs.add(1, |_| (shares.then(|shares| places.gather(shares)) * others).var())?;
        inputs.add(0, |_| (shares * own).var())
    }
}
