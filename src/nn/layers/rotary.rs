//! Rotary position embedding.

use tensure_kernels::{DType, Device, Elements, Float};
use tensure_macros::operation;
use tensure_shapes::TransposeShape;

use crate::autograd::Var;
use crate::error::Result;
use crate::nn::{Forward, Module};
use crate::ops::elementwise::{Function, binary, raw};
use crate::ops::view;
use crate::raw::RawTensor;
use crate::tensor::Tensor;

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
    #[operation("Rotary")]
    pub fn try_forward_at<S: TransposeShape, E: Float, D: Device>(
        &self,
        x: &Tensor<S, E, D>,
        start: usize,
    ) -> Result<Tensor<S, E, D>> {
        self.apply(&x.var, start, &mut None).map(Tensor::wrap)
    }

    /// Turns `x`. The first call fills `tables`, and later ones with the same layer, positions,
    /// width and type use them again, as queries and keys do, or the blocks of a model.
    pub(crate) fn apply(
        &self,
        x: &Var,
        start: usize,
        tables: &mut Option<[Var; 2]>,
    ) -> Result<Var> {
        ensure!(self.base > 0.0, Argument, "the base must be above 0, not {}", self.base);
        ensure!(self.stretch > 0.0, Argument, "the stretch must be above 0, not {}", self.stretch);
        let fades = self.fade.is_none_or(|(slow, fast)| slow < fast);
        ensure!(fades, Argument, "a stretch fades from few turns to more, in a context above 0");
        let (tokens, half) = match **x.sizes() {
            [.., tokens, width] if width % 2 == 0 => (tokens, width / 2),
            _ => bail!(Shape, "shape {} is not (.., tokens, width) with an even width", x.sizes()),
        };
        // The last axis becomes two, one of which counts within a pair.
        let (pair, within) =
            if self.interleaved { ([half, 2], x.rank()) } else { ([2, half], x.rank() - 1) };
        let mut sizes = x.sizes().with(x.rank() - 1, pair[0]);
        sizes.push(pair[1])?;
        let pairs = view::reshape(x, &sizes)?;
        let partners = view::region(&pairs, |layout| layout.stepped(within, 1, 2, -1))?;
        let [cos, sin] = match tables {
            Some(tables) => &*tables,
            None => {
                tables.insert(self.tables(x, start, [tokens, pair[0], pair[1]])?.map(Var::from))
            }
        };
        let turned = binary(
            Function::Add,
            binary(Function::Mul, pairs, cos)?,
            binary(Function::Mul, partners, sin)?,
        )?;
        view::reshape(&turned, x.sizes())
    }

    /// The factors of each feature and of its partner. The angles are computed in `f64`, since in
    /// `f32` a position in the thousands has lost three digits.
    fn tables(&self, x: &RawTensor, start: usize, sizes: [usize; 3]) -> Result<[RawTensor; 2]> {
        let width = sizes[1] * sizes[2];
        let speeds: Vec<_> = (0..width / 2)
            .map(|pair| self.base.powf(-2.0 * pair as f64 / width as f64))
            .map(|speed| self.stretch_speed(speed))
            .collect();
        let (mut cosines, mut sines) = (vec![0.0; sizes[0] * width], vec![0.0; sizes[0] * width]);
        for (token, pair) in
            (0..sizes[0]).flat_map(|token| (0..width / 2).map(move |pair| (token, pair)))
        {
            let (sin, cos) = ((start as f64 + token as f64) * speeds[pair]).sin_cos();
            let [first, second] =
                if self.interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + width / 2] }
                    .map(|i| token * width + i);
            (cosines[first], cosines[second], sines[first], sines[second]) = (cos, cos, -sin, sin);
        }
        let upload = |table: Vec<f64>| match x.dtype() {
            DType::F64 => RawTensor::upload(x.device(), Elements::new(&table), &sizes),
            dtype => {
                let narrow: Vec<_> = table.into_iter().map(|value| value as f32).collect();
                raw::cast(&RawTensor::upload(x.device(), Elements::new(&narrow), &sizes)?, dtype)
            }
        };
        Ok([upload(cosines)?, upload(sines)?])
    }
}

impl<S: TransposeShape, E: Float, D: Device> Forward<Tensor<S, E, D>> for Rotary {
    type Output = Tensor<S, E, D>;

    #[operation("Rotary")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        self.try_forward_at(input, 0)
    }
}
