//! Rotary position embedding.

use std::marker::PhantomData;

use super::input::{Erased, RotaryTokens, RotaryWidth, erased};
use crate::nn::{Forward, Module};
use crate::ops::Create;
use crate::shapes::{Dim, DynShape, TransposeShape};
use crate::{Cpu, DType, Device, Float, Result, Tensor, operation};

/// Turns pairs of features of `(.., tokens, width)` by angles that grow with the token's position,
/// so that the product of a query and a key depends on how far apart they are.
///
/// Pair `i` turns by `position / base^(2i / width)`. It is features `i` and `i + width / 2`, as in
/// Hugging Face's Llama, unless the layer is [`interleaved`](Self::interleaved).
///
/// ```
/// # use tensure::prelude::*;
/// let x = Cpu::default().tensor([[1f32, 0.], [1., 0.]]);
/// assert_eq!(Rotary::default().forward(&x).array(), [[1., 0.], [1f64.cos() as f32, 1f64.sin() as f32]]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Module)]
#[module(stateless)]
#[must_use]
pub struct Rotary {
    base: f64,
    interleaved: bool,
    stretch: f64,
    /// The speeds, in radians a token, from which the stretch fades and at which it is gone.
    fade: Option<(f64, f64)>,
}

/// A base of 10,000.
impl Default for Rotary {
    fn default() -> Self {
        Self::new(1e4)
    }
}

impl Rotary {
    /// A layer with this base, which is also called theta.
    pub fn new(base: f64) -> Self {
        Self { base, interleaved: false, stretch: 1.0, fade: None }
    }

    /// Makes pair `i` the neighbours `2i` and `2i + 1`.
    pub fn interleaved(self) -> Self {
        Self { interleaved: true, ..self }
    }

    /// Turns `factor` times more slowly, to reach over a longer context.
    pub fn stretched(self, factor: f64) -> Self {
        Self { stretch: factor, ..self }
    }

    /// Makes the [stretch](Self::stretched) fade, as in Llama 3: it is whole for pairs that turn up to
    /// `few` times in `context` tokens, and gone for those that turn `many` times or more.
    pub fn fading(self, context: usize, few: f64, many: f64) -> Self {
        let speed = |turns: f64| turns * std::f64::consts::TAU / context as f64;
        Self { fade: Some((speed(few), speed(many))), ..self }
    }

    fn stretch_speed(&self, speed: f64) -> f64 {
        let kept = self.fade.map_or(0.0, |(slow, fast)| (speed - slow) / (fast - slow));
        speed / self.stretch + kept.clamp(0.0, 1.0) * (speed - speed / self.stretch)
    }

    /// [`forward`](Forward::forward) where the first token has position `start`, as after a cache.
    #[operation("Rotary", opaque)]
    pub fn try_forward_at<S: TransposeShape, E: Float, D: Device>(
        &self,
        x: &Tensor<S, E, D>,
        start: usize,
    ) -> Result<Tensor<S, E, D>> {
        let [.., tokens, width] = *x.sizes() else {
            bail!(Shape, "shape {} is not (.., tokens, width)", x.shape().to_dyn())
        };
        self.try_table(x.device(), start, (tokens, width))?.rotate(&erased(x))?.try_realize_from(x)
    }

    /// The angles for `(tokens, width)` from position `start`, computed once for several tensors:
    /// the queries and the keys, or those of every block of a model.
    #[operation("Rotary", opaque)]
    pub fn try_table<Seq: Dim, Width: Dim, E: Float, D: Device>(
        &self,
        dev: &D,
        start: usize,
        (tokens, width): (Seq, Width),
    ) -> Result<RotaryTable<Seq, Width, E, D>> {
        let positions = (0..tokens.size()).map(|token| start as f64 + token as f64);
        self.angles(dev, &[tokens.size()], positions, width)
    }

    /// [`table`](Self::table) with a position for each token of each row, as in a padded batch. It
    /// turns tensors of `(batch, heads, tokens, width)`.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let (dev, rotary) = (Cpu::default(), Rotary::default());
    /// let x: Tensor<Rank4<2, 1, 2, 8>> = dev.ones();
    /// let turned = rotary.table_at(&dev, &dev.tensor([[0, 1], [5, 6]]), Const::<8>).forward(&x);
    /// assert_eq!(turned.array()[1], rotary.forward_at(&x, 5).array()[1]);
    /// ```
    #[operation("Rotary", opaque)]
    pub fn try_table_at<B: Dim, Seq: Dim, Width: Dim, E: Float, D: Device>(
        &self,
        dev: &D,
        positions: &Tensor<(B, Seq), i64, Cpu>,
        width: Width,
    ) -> Result<RotaryTable<Seq, Width, E, D>> {
        let ((batch, tokens), positions) = (positions.shape(), positions.try_to_vec()?);
        let positions = positions.into_iter().map(|position| position as f64);
        self.angles(dev, &[batch.size(), 1, tokens.size()], positions, width)
    }

    /// The table for positions that fill the `leading` sizes. In it the width becomes two axes.
    fn angles<Seq: Dim, Width: Dim, E: Float, D: Device>(
        &self,
        dev: &D,
        leading: &[usize],
        mut positions: impl ExactSizeIterator<Item = f64>,
        width: Width,
    ) -> Result<RotaryTable<Seq, Width, E, D>> {
        let ([cos, sin], half) = (self.factors(&mut positions, width.size())?, width.size() / 2);
        let pairs = if self.interleaved { [half, 2] } else { [2, half] };
        let sizes = DynShape::new(&[leading, &pairs].concat());
        let (cos, sin) = (upload(dev, cos, sizes)?, upload(dev, sin, sizes)?);
        Ok(RotaryTable { cos, sin, interleaved: self.interleaved, shape: PhantomData })
    }

    /// The factors of each feature and of its partner. The angles are computed in `f64`, since in
    /// `f32` a position in the thousands has lost three digits.
    fn factors(
        &self,
        positions: &mut dyn ExactSizeIterator<Item = f64>,
        width: usize,
    ) -> Result<[Vec<f64>; 2]> {
        let tokens = positions.len();
        ensure!(self.base > 0.0, Argument, "the base must be above 0, not {}", self.base);
        ensure!(self.stretch > 0.0, Argument, "the stretch must be above 0, not {}", self.stretch);
        let fades = self.fade.is_none_or(|(slow, fast)| slow < fast);
        ensure!(fades, Argument, "a stretch fades from few turns to more, in a context above 0");
        ensure!(
            width.is_multiple_of(2),
            Shape,
            "pairs of features need an even width, not {width}"
        );
        let (mut cosines, mut sines) = (zeros(tokens, width)?, zeros(tokens, width)?);
        let speeds: Vec<_> = (0..width / 2)
            .map(|pair| self.base.powf(-2.0 * pair as f64 / width as f64))
            .map(|speed| self.stretch_speed(speed))
            .collect();
        for (token, position) in positions.enumerate() {
            for (pair, speed) in speeds.iter().enumerate() {
                let (sin, cos) = (position * speed).sin_cos();
                let [first, second] = if self.interleaved {
                    [2 * pair, 2 * pair + 1]
                } else {
                    [pair, pair + width / 2]
                }
                .map(|i| token * width + i);
                (cosines[first], cosines[second], sines[first], sines[second]) =
                    (cos, cos, -sin, sin);
            }
        }
        Ok([cosines, sines])
    }
}

fn zeros(tokens: usize, width: usize) -> Result<Vec<f64>> {
    let (mut table, len) = (Vec::new(), tokens.saturating_mul(width));
    let fits = table.try_reserve_exact(len).is_ok();
    ensure!(fits, Memory, "cannot allocate the angles of {tokens} tokens of width {width}");
    table.resize(len, 0.0);
    Ok(table)
}

/// Only a table of `f64` needs a device that has that type.
fn upload<E: Float, D: Device>(dev: &D, table: Vec<f64>, sizes: DynShape) -> Result<Erased<E, D>> {
    if const { matches!(E::DTYPE, DType::F64) } {
        return dev.try_tensor_from_vec(table, sizes)?.try_to_dtype();
    }
    let narrow = Vec::from_iter(table.into_iter().map(|value| value as f32));
    dev.try_tensor_from_vec(narrow, sizes)?.try_to_dtype()
}

impl<S: TransposeShape, E: Float, D: Device> Forward<Tensor<S, E, D>> for Rotary {
    type Output = Tensor<S, E, D>;

    #[operation("Rotary")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        self.try_forward_at(input, 0)
    }
}

/// A [`Rotary`]'s angles for some positions. Its `forward` turns any tensor of `(.., Seq, Width)`.
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let queries: Tensor<Rank3<4, 3, 8>> = dev.sample_normal();
/// let table = Rotary::default().table(&dev, 100, (Const::<3>, Const::<8>));
/// assert_eq!(table.forward(&queries).array(), Rotary::default().forward_at(&queries, 100).array());
/// ```
#[derive(Clone, Debug)]
pub struct RotaryTable<Seq: Dim, Width: Dim, E: Float = f32, D: Device = Cpu> {
    cos: Erased<E, D>,
    sin: Erased<E, D>,
    interleaved: bool,
    shape: PhantomData<(Seq, Width)>,
}

impl<Seq: Dim, Width: Dim, E: Float, D: Device> RotaryTable<Seq, Width, E, D> {
    fn rotate(&self, x: &Erased<E, D>) -> Result<Erased<E, D>> {
        let (shape, table) = (x.shape(), self.cos.sizes());
        let &[ref rows @ .., tokens, outer, inner] = table else {
            unreachable!("it has three axes")
        };
        let width = outer * inner;
        let fits = shape.ends_with(&[tokens, width]);
        ensure!(fits, Shape, "the angles are for (.., {tokens}, {width}), not shape {shape}");
        let pairs = x.try_unflatten(-1, (outer, inner))?;
        let [mut cos, mut sin] = [self.cos.clone(), self.sin.clone()];
        if let [batch, _] = *rows {
            ensure!(
                shape.len() == 4 && shape[0] == batch,
                Shape,
                "the angles are for ({batch}, heads, {tokens}, {width}), not shape {shape}"
            );
            [cos, sin] = [cos.try_expand(&pairs)?, sin.try_expand(&pairs)?];
        }
        let partners = pairs.try_flip(if self.interleaved { -1 } else { -2 })?;
        let mut rotated = pairs.try_mul(&cos)?;
        rotated.try_add_assign(partners.try_mul(&sin)?)?;
        rotated.try_reshape_like(shape)
    }
}

impl<S, Seq: Dim, Width: Dim, E: Float, D: Device> Forward<Tensor<S, E, D>>
    for RotaryTable<Seq, Width, E, D>
where
    S: RotaryTokens<Seq> + RotaryWidth<Width>,
{
    type Output = Tensor<S, E, D>;

    #[operation("Rotary", opaque)]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        self.rotate(&erased(input))?.try_realize_from(input)
    }
}
