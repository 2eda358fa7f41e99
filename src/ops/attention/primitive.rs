//! Attention on shape-erased tensors, and its gradient rule.

use tensure_kernels::Buffer;
use tensure_kernels::traits::{
    self, AttentionMasks, AttentionSaved, Causality, Function, Reduction,
};

use super::settings::Settings;
use crate::autograd::{Call, Inputs, Primitive, Saves, Var, apply};
use crate::context::precision;
use crate::error::Result;
use crate::ops::elementwise::Term;
use crate::ops::matmul::matmul;
use crate::ops::reduce::softmax::softmax;
use crate::ops::reduce::{over_rows, reduce};
use crate::ops::view;
use crate::raw::RawTensor;

/// Attention of queries, keys and values, whose heads may be grouped. They are three inputs, or one
/// of `(batch, length, 3, heads, width)`, whose gradient is then written in one piece.
pub fn attention(operands: &[&Var], settings: Settings) -> Result<Var> {
    let Settings { scale, causality, key_mask, mask, bias } = settings;
    let is_joined = operands.len() == 1;
    let [queries, keys, values] = [0, 1, 2].map(|part| operands.get(part).copied());
    apply(
        Attend { scale, causality, key_mask, mask, is_joined, statistics: None },
        &mut [queries, keys, values, bias.as_ref()].map(Into::into),
    )
}

/// The share of each key in each query's result, as `(batch, heads, queries, keys)`.
pub fn weights(queries: &Var, keys: &Var, settings: Settings) -> Result<Var> {
    let Settings { scale, causality, key_mask, mask, bias } = settings;
    let attend = Attend { scale, causality, key_mask, mask, is_joined: false, statistics: None };
    // The keys stand in for the values, so that the sizes are checked as an attention's are.
    attend.describe(&[queries, keys, keys].map(Var::clone), bias.as_ref().map(Var::raw))?;
    let (weights, _) = attend.weights(queries, keys, bias)?;
    Term::from(weights).cast(queries.dtype()).var()
}

/// Keys or values with a copy for each query head, and zeros where none of them is seen.
fn for_each_head(x: &Var, heads: usize, is_seen: &Term) -> Result<Var> {
    let &[batch, key_heads, keys, width] = &**x.sizes() else { unreachable!("it was checked") };
    let group = heads / key_heads.max(1);
    let x = view::expand(&view::unsqueeze(x, 2)?, &[batch, key_heads, group, keys, width])?;
    let x = Term::from(view::reshape(&x, &[batch, heads, keys, width]));
    is_seen.choose(x.widened(), 0.0).var()
}

/// The position of the bias among the inputs.
const BIAS: usize = 3;

struct Attend {
    scale: Option<f64>,
    causality: Causality,
    key_mask: Option<RawTensor>,
    mask: Option<RawTensor>,
    is_joined: bool,
    /// What the forward kernel leaves for the backward one.
    statistics: Option<Buffer>,
}

impl Primitive for Attend {
    fn forward(&mut self, call: &mut Call<'_, '_>) -> Result<RawTensor> {
        let parts = self.parts(|input| call.raw(input).clone().into())?;
        let problem = self.describe(&parts, call.optional(BIAS))?;
        let (buffer, statistics) = call.device().attend(&problem, call.is_recorded)?;
        let result = RawTensor::new(buffer, *problem.result());
        self.statistics = statistics;
        Ok(result)
    }

    fn saves(&self, _: &Call<'_, '_>) -> Saves {
        Saves::ALL
    }

    fn vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let result =
            self.composed(self.parts(|input| inputs.var(input))?, inputs.optional(BIAS))?;
        inputs.add_through(&result, gradient)
    }

    fn fused_vjp(&self, gradient: Var, inputs: &mut Inputs<'_>) -> Result<()> {
        let parts = self.parts(|input| inputs.raw(input).clone().into())?;
        let problem = self.describe(&parts, inputs.saved(BIAS))?;
        let statistics = self.statistics.as_ref().expect("a recorded call keeps them");
        let saved = AttentionSaved { result: inputs.raw_result().view()?, statistics };
        let (device, of_bias) = (inputs.raw_result().device(), inputs.wanted(BIAS).is_some());
        let found = device.attention_gradients(&problem, &saved, gradient.view()?, of_bias)?;
        if self.is_joined {
            inputs.add(0, |sizes| RawTensor::dense(found.operands, sizes))?;
        } else {
            let (layouts, len) = problem.gradient_layouts()?;
            let all = RawTensor::dense(found.operands, &[len])?;
            for (input, layout) in layouts.into_iter().enumerate() {
                inputs.add(input, |_| Ok(all.with_layout(layout)))?;
            }
        }
        let Some(scores) = found.scores else { return Ok(()) };
        inputs.add(BIAS, |_| Ok(RawTensor::new(scores, problem.score_layout()?)))
    }
}

impl Attend {
    /// The queries, the keys and the values.
    fn parts(&self, input: impl Fn(usize) -> Var) -> Result<[Var; 3]> {
        let part = |part: usize| match self.is_joined {
            true => view::region(&input(0), |all| Ok(all.select(2, part)?.swap_axes(1, 2))),
            false => Ok(input(part)),
        };
        Ok([part(0)?, part(1)?, part(2)?])
    }

    fn describe<'a>(
        &'a self,
        [queries, keys, values]: &'a [Var; 3],
        bias: Option<&'a RawTensor>,
    ) -> Result<traits::Attention<'a>> {
        let [key_mask, pairs, bias] = [self.key_mask.as_ref(), self.mask.as_ref(), bias]
            .map(|mask| mask.map(RawTensor::view).transpose());
        let causality = self.causality;
        let masks = AttentionMasks { causality, keys: key_mask?, pairs: pairs?, bias: bias? };
        let views = [queries.view()?, keys.view()?, values.view()?];
        let attention =
            traits::Attention::new(views, self.scale, masks)?.with_precision(precision());
        if self.is_joined { attention.joined() } else { Ok(attention) }
    }

    /// The same attention in plain operations, which hold all the scores.
    fn composed(&self, [q, k, v]: [Var; 3], bias: Option<Var>) -> Result<Var> {
        let (weights, is_seen) = self.weights(&q, &k, bias)?;
        let values = for_each_head(&v, q.sizes()[1], &is_seen)?;
        Term::from(matmul(&weights, &values, None)).cast(q.dtype()).var()
    }

    /// The softmax of the scores, in `f32` or wider, and which keys any query of a head sees.
    fn weights(&self, q: &Var, k: &Var, bias: Option<Var>) -> Result<(Var, Term)> {
        let (heads, width, keys) = (q.sizes()[1], q.sizes()[3], k.sizes()[2]);
        let bias = bias.map(|bias| Term::from(bias).widened());
        let visible = self.visible(q, keys, bias.as_ref())?;

        // What no score uses may hold anything, and must not turn a zero weight into NaN.
        let sees = over_rows(&visible, Reduction::Any);
        let is_seen =
            visible.then(|all| view::transpose(&reduce(all, Reduction::Any, &[2], true)?));
        let scale = self.scale.unwrap_or(1.0 / (width.max(1) as f64).sqrt());
        let scaled = (sees.choose(Term::from(q).widened(), 0.0) * scale).var()?;
        let keys = view::transpose(&for_each_head(k, heads, &is_seen)?)?;
        let mut scores = Term::from(matmul(&scaled, &keys, None));
        if let Some(bias) = bias {
            scores = scores + bias;
        }
        let scores = sees.choose(visible.choose(scores, f64::NEG_INFINITY), 0.0);
        let weights = sees.choose(scores.then(|scores| softmax(scores, -1, false)), 0.0).var()?;
        Ok((weights, is_seen))
    }

    /// Which keys each query may see, as `(batch, heads, queries, keys)`.
    fn visible(&self, q: &Var, keys: usize, bias: Option<&Term>) -> Result<Term> {
        let (device, batch, queries) = (q.device(), q.sizes()[0], q.sizes()[2]);
        let constant = |raw: RawTensor| Term::from(Var::from(raw));
        let counting = |start: i64, sizes: &[usize]| -> Result<Term> {
            Ok(constant(RawTensor::dense(device.count_up(start, 1, sizes[0])?, sizes)?))
        };
        let last_of_first = match self.causality {
            Causality::None => keys as i64,
            Causality::FromStart => 0,
            Causality::FromEnd => keys as i64 - queries as i64,
        };
        let mut visible =
            counting(0, &[keys])?.with(Function::Le, counting(last_of_first, &[queries, 1])?);
        if let Some(mask) = &self.key_mask {
            visible = visible & constant(mask.reshape(&[batch, 1, 1, keys])?);
        }
        if let Some(mask) = &self.mask {
            visible = visible & constant(mask.clone());
        }
        if let Some(bias) = bias {
            visible = visible & bias.with(Function::Ne, f64::NEG_INFINITY);
        }
        Ok(visible.then(|visible| view::expand(visible, &q.sizes().with(3, keys))))
    }
}
