//! Choosing the next token from its logits.

use crate::Result;
use crate::prelude::*;

dim!(
    /// The tokens that can still be chosen.
    Choices
);

/// How the next token is chosen: the temperature applies first, then top-k, top-p and min-p.
///
/// Draws come from the device's random stream, so `dev.seed(n)` repeats them.
///
/// ```
/// # use tensure::prelude::*;
/// let logits = Cpu::default().tensor([0f32, 9., 1.]);
/// assert_eq!(tensure::models::Sampling::new().temperature(0.8).top_p(0.9).choose(&logits)?, 1);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self::new()
    }
}

impl Sampling {
    /// Draws each token with the model's own probability.
    pub fn new() -> Self {
        Self { temperature: 1.0, top_k: usize::MAX, top_p: 1.0, min_p: 0.0 }
    }

    /// Takes the likeliest token.
    pub fn greedy() -> Self {
        Self::new().temperature(0.0)
    }

    /// Divides the logits by this. At 0 the choice is greedy.
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Draws from only the `k` likeliest tokens.
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: k, ..self }
    }

    /// Draws from only the fewest tokens whose probabilities reach `p`.
    pub fn top_p(self, p: f64) -> Self {
        Self { top_p: p, ..self }
    }

    /// Draws from only the tokens that are at least `p` times as likely as the likeliest.
    pub fn min_p(self, p: f64) -> Self {
        Self { min_p: p, ..self }
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature < f64::from(f32::MIN_POSITIVE)
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { temperature, top_k, top_p, min_p } = *self;
        let finite = (0.0..f64::from(f32::MAX)).contains(&temperature);
        ensure!(
            finite,
            Argument,
            "the temperature must be finite and at least 0, not {temperature}"
        );
        ensure!(top_k > 0, Argument, "top-k must be at least 1");
        ensure!(top_p > 0.0 && top_p <= 1.0, Argument, "top-p must be in (0, 1], not {top_p}");
        ensure!((0.0..=1.0).contains(&min_p), Argument, "min-p must be in [0, 1], not {min_p}");
        Ok(())
    }

    /// Chooses a token by its logit.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, there are no logits, or one is NaN. So it is if all are minus
    /// infinity, or if one is infinite and the choice is not greedy.
    pub fn choose<V: Dim, E: Float, D: Device>(&self, logits: &Tensor<(V,), E, D>) -> Result<i64> {
        self.check()?;
        self.choose_from(&try_rearrange!("v -> (v)", logits.try_to_dtype::<f32>()?, (v) = Choices)?)
    }

    fn choose_from<D: Device>(&self, logits: &Tensor<(Choices,), f32, D>) -> Result<i64> {
        let (choices, least) = (logits.axis(Choices), f64::from(f32::MIN_POSITIVE));
        // A NaN counts as the greatest.
        let best = logits.try_argmax()?.try_item()?;
        let (top, is_greedy) = (logits.try_select(choices, best)?.try_item()?, self.is_greedy());
        ensure!(top != f32::NEG_INFINITY, Argument, "no token can be chosen: all logits are -inf");
        let is_usable = top.is_finite() || is_greedy && top == f32::INFINITY;
        ensure!(is_usable, Argument, "no token can be chosen: the logit of token {best} is {top}");
        if is_greedy {
            return Ok(best);
        }
        let probabilities = |logits: &Tensor<(Choices,), f32, D>| {
            // With the greatest at 0, no temperature makes them overflow.
            logits.try_sub(top)?.try_div(self.temperature)?.try_softmax(choices)
        };
        let draw = |mut weights: Tensor<(Choices,), f32, D>| {
            if self.min_p > 0.0 {
                let floor = f64::from(weights.try_max()?.try_item()?) * self.min_p;
                weights = weights.try_masked_fill(&weights.try_lt(floor)?, 0.0)?;
            }
            weights.try_multinomial(1usize, true)
        };
        if self.top_k >= logits.numel() && self.top_p == 1.0 {
            return draw(probabilities(logits)?)?.try_item();
        }
        let (best, tokens) = logits.try_topk(choices, Choices(self.top_k.min(logits.numel())))?;
        let mut weights = probabilities(&best)?;
        if self.top_p < 1.0 {
            let before = weights.try_cumsum(choices)?.try_sub(&weights)?;
            weights = weights.try_masked_fill(&before.try_ge(self.top_p.max(least))?, 0.0)?;
        }
        tokens.try_index_select(choices, &draw(weights)?)?.try_item()
    }
}
