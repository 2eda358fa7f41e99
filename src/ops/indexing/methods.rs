//! The typed indexing operations.

use tensure_kernels::{Device, Element, Float, Number};
use tensure_macros::operation;
use tensure_shapes::{Axis, Dim, HasAxis, InsertAxis, OneAxis, ResizeAxis, Shape, UnflattenShape};

use super::{gather, index_add, index_select, multinomial, one_hot, scatter, scatter_add};
use crate::autograd::Var;
use crate::error::Result;
use crate::tensor::Tensor;

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// Picks elements along an axis: for axis 1, `result[i][j]` is `self[i][index[i][j]]`.
    ///
    /// The index has this tensor's shape apart from that axis. A value that is negative or too large
    /// is an error, which OpenCL reports at the next read, as for every operation that takes indices.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let x = dev.tensor([[1f32, 2., 3.], [4., 5., 6.]]);
    /// assert_eq!(x.gather(Axis::<1>, &dev.tensor([[2, 2], [0, 1]])).array(), [[3., 3.], [4., 5.]]);
    /// ```
    #[operation]
    pub fn try_gather<Ax: OneAxis, I: HasAxis<Ax>>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
    ) -> Result<Tensor<I, E, D>>
    where
        S: ResizeAxis<Ax, I::Dim, Out = I>,
    {
        gather(&self.var, axis.index(), &index.var)?.with_splits_of(&index.var).map(Tensor::wrap)
    }

    /// A copy with `values` written where [`gather`](Self::gather) would read. Of several values for
    /// one place the last wins, and only it gets a gradient.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, values) = (dev.tensor([1f32, 2., 3.]), dev.tensor([7., 8., 9.]));
    /// assert_eq!(x.scatter(Axis::<0>, &dev.tensor([2, 0, 2]), &values).array(), [8., 2., 9.]);
    /// ```
    #[operation]
    pub fn try_scatter<Ax: OneAxis, I: HasAxis<Ax>>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
        values: &Tensor<I, E, D>,
    ) -> Result<Self>
    where
        S: ResizeAxis<Ax, I::Dim, Out = I>,
    {
        scatter(&self.var, axis.index(), &index.var, &values.var)?
            .with_splits_of(&index.var)
            .map(Tensor::wrap)
    }

    /// Picks whole entries of an axis. The index can have any rank, and its shape takes the place of
    /// the axis, so with axis 0 this looks tokens up in an embedding.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let table = dev.tensor([[0f32, 1.], [10., 11.], [20., 21.]]);
    /// assert_eq!(table.index_select(Axis::<1>, &dev.tensor([1])).array(), [[1.], [11.], [21.]]);
    /// let rows: Tensor<Rank3<1, 2, 2>> = table.index_select(Axis::<0>, &dev.tensor([[2, 0]]));
    /// assert_eq!(rows.array(), [[[20., 21.], [0., 1.]]]);
    /// ```
    #[operation]
    pub fn try_index_select<Ax: OneAxis, I: Shape>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
    ) -> Result<Tensor<<S as UnflattenShape<Ax, I>>::Out, E, D>>
    where
        S: UnflattenShape<Ax, I>,
    {
        index_select(&self.var, axis.index(), &index.var)?
            .with_splits_of(&index.var)
            .map(Tensor::wrap)
    }
}

impl<S: Shape, E: Number, D: Device> Tensor<S, E, D> {
    /// A copy with `values` added where [`gather`](Self::gather) would read. They are added in
    /// order, so the result is the same on every run.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, values) = (dev.tensor([1f32, 2., 3.]), dev.tensor([10., 20., 30.]));
    /// assert_eq!(x.scatter_add(Axis::<0>, &dev.tensor([2, 0, 2]), &values).array(), [21., 2., 43.]);
    /// ```
    #[operation]
    pub fn try_scatter_add<Ax: OneAxis, I: HasAxis<Ax>>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
        values: &Tensor<I, E, D>,
    ) -> Result<Self>
    where
        S: ResizeAxis<Ax, I::Dim, Out = I>,
    {
        scatter_add(&self.var, axis.index(), &index.var, &values.var)?
            .with_splits_of(&index.var)
            .map(Tensor::wrap)
    }

    /// A copy with `values` added where [`index_select`](Self::index_select) would read, in order.
    /// On OpenCL, more than 1,024 values for one place are added in blocks, alike in each run.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (x, values) = (dev.tensor([[0f32, 0.], [1., 1.]]), dev.tensor([[1., 2.], [10., 20.]]));
    /// assert_eq!(x.index_add(Axis::<0>, &dev.tensor([1, 1]), &values).array(), [[0., 0.], [12., 23.]]);
    /// ```
    #[operation]
    pub fn try_index_add<Ax: OneAxis, I: Shape>(
        &self,
        axis: Ax,
        index: &Tensor<I, i64, D>,
        values: &Tensor<<S as UnflattenShape<Ax, I>>::Out, E, D>,
    ) -> Result<Self>
    where
        S: UnflattenShape<Ax, I>,
    {
        index_add(&self.var, axis.index(), &index.var, &values.var)?
            .with_splits_of(&index.var)
            .map(Tensor::wrap)
    }
}

impl<S: Shape, D: Device> Tensor<S, i64, D> {
    /// Adds a last axis of `classes` entries, which holds 1 at each label and 0 elsewhere.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let labels = Cpu::default().tensor([2i64, 0]);
    /// assert_eq!(labels.one_hot(Const::<3>).array(), [[0, 0, 1], [1, 0, 0]]);
    /// ```
    #[operation]
    pub fn try_one_hot<Classes: Dim>(
        &self,
        classes: Classes,
    ) -> Result<Tensor<<S as InsertAxis<Axis<-1>>>::Out<Classes>, i64, D>>
    where
        S: InsertAxis<Axis<-1>>,
    {
        let rows = Var::from(one_hot(&self.var, classes.size())?);
        Tensor::with_dims(rows.with_splits_of(&self.var)?, (classes,))
    }
}

impl<S: Shape, E: Float, D: Device> Tensor<S, E, D> {
    /// Draws `count` positions along the last axis, with chances in proportion to the elements.
    ///
    /// The elements must be finite and not negative, and need not sum to 1. Without `replacement` no
    /// position is drawn twice, so `count` of them must be positive. One seed gives the same positions
    /// on every device.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let weights = Cpu::default().tensor([0f32, 5., 0., 1e-20]);
    /// assert_eq!(weights.multinomial(Const::<3>, true).array(), [1, 1, 1]);
    /// assert_eq!(weights.multinomial(Const::<2>, false).array(), [1, 3]);
    /// ```
    #[operation]
    pub fn try_multinomial<Count: Dim>(
        &self,
        count: Count,
        replacement: bool,
    ) -> Result<Tensor<<S as ResizeAxis<Axis<-1>, Count>>::Out, i64, D>>
    where
        S: ResizeAxis<Axis<-1>, Count>,
    {
        let drawn = Var::from(multinomial(&self.var, count.size(), replacement)?);
        Tensor::with_dims(drawn.with_splits_of(&self.var)?, (count,))
    }
}
