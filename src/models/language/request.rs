//! What is asked of a model, and what comes back.

use std::fmt;

use super::Sampling;
use super::text::{Detokenizer, Text};

type Hook<'a> = Box<dyn FnMut(&[i64], &mut [f32]) + Send + 'a>;

/// A prompt, and how to continue it. Its settings are its own, whatever else is in the batch.
///
/// The logits pass the repetition penalty, then the hooks, and then the [`Sampling`].
///
/// ```
/// use tensure::models::{Request, Sampling};
///
/// let request = Request::new(&[1, 5, 9], 100)
///     .sampling(Sampling::new().temperature(0.7).min_p(0.05))
///     .seed(7)
///     .repetition_penalty(1.1)
///     .hook(|_tokens, logits| logits[13] = f32::NEG_INFINITY);
/// ```
#[must_use]
pub struct Request<'a> {
    pub(super) prompt: Vec<i64>,
    pub(super) max_tokens: usize,
    pub(super) sampling: Sampling,
    pub(super) seed: Option<u64>,
    pub(super) ends: Option<Vec<i64>>,
    pub(super) penalty: f64,
    pub(super) alternatives: usize,
    pub(super) hooks: Vec<Hook<'a>>,
    pub(super) text: Text<'a>,
    pub(super) stops: Vec<String>,
}

impl<'a> Request<'a> {
    /// Up to `max_tokens` greedy tokens after the prompt, until one of the model's end tokens.
    pub fn new(prompt: &[i64], max_tokens: usize) -> Self {
        Self {
            prompt: prompt.to_vec(),
            max_tokens,
            sampling: Sampling::greedy(),
            seed: None,
            ends: None,
            penalty: 1.0,
            alternatives: 0,
            hooks: Vec::new(),
            text: Text::default(),
            stops: Vec::new(),
        }
    }

    /// Chooses each token in this way.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// Draws from a random stream of its own with this seed. Without one, a request that samples
    /// takes its seed from the device's stream.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Ends the text at any of these tokens, in place of the model's. With none it never ends early.
    pub fn until(self, ends: impl IntoIterator<Item = i64>) -> Self {
        Self { ends: Some(ends.into_iter().collect()), ..self }
    }

    /// Makes each token that is in the prompt or the text less likely, as transformers does: a
    /// positive logit is divided by this, and a negative one multiplied.
    pub fn repetition_penalty(self, penalty: f64) -> Self {
        Self { penalty, ..self }
    }

    /// Also reports the `count` likeliest tokens at each step, with their log probabilities.
    pub fn top_log_probs(self, count: usize) -> Self {
        Self { alternatives: count, ..self }
    }

    /// Lets `hook` change the logits before each choice, given the tokens so far, with the prompt.
    /// Minus infinity forbids a token. Hooks run in the order in which they were added.
    pub fn hook(mut self, hook: impl FnMut(&[i64], &mut [f32]) + Send + 'a) -> Self {
        self.hooks.push(Box::new(hook));
        self
    }

    /// Turns the new tokens into text with this, such as a tokenizer's stream.
    pub fn text(mut self, detokenizer: impl Detokenizer + Clone + Send + 'a) -> Self {
        self.text.detokenizer = Some(Box::new(detokenizer));
        self
    }

    /// Ends the [`text`](Self::text) before the first of these strings, however tokens divide it.
    pub fn stop(self, strings: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { stops: strings.into_iter().map(Into::into).collect(), ..self }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("prompt", &self.prompt)
            .field("max_tokens", &self.max_tokens)
            .field("sampling", &self.sampling)
            .finish_non_exhaustive()
    }
}

/// Why a text ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// It has as many tokens as were allowed.
    Length,
    /// The model chose this end token, which is left out.
    EndToken(i64),
    /// It came to this stop string. The text ends before it, and the tokens with its last.
    Stop(String),
}

/// A chosen token's log probability, and its rivals'. They are the model's own: no penalty, hook or
/// temperature changes them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogProbs {
    /// That of the token.
    pub chosen: f32,
    /// The [likeliest tokens](Request::top_log_probs) with theirs, from the first down.
    pub top: Vec<(i64, f32)>,
}

/// What one request gained in one step of a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Delta {
    /// The request's place in the batch.
    pub request: usize,
    /// The new token. There is none if the model chose an end token.
    pub token: Option<i64>,
    /// Those of the choice, even of an end token. There are none if no token was allowed.
    pub log_probs: Option<LogProbs>,
    /// New [text](Request::text) that is safe to show: whole characters, and no part of a stop string.
    pub text: String,
    /// Why the text ended, in the request's last step.
    pub finish: Option<Finish>,
}

/// The whole continuation of a prompt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// The new tokens, without an end token.
    pub tokens: Vec<i64>,
    /// Those of each token.
    pub log_probs: Vec<LogProbs>,
    /// The text, if the request had a way to [make it](Request::text).
    pub text: String,
    /// Why it ended.
    pub finish: Finish,
    /// The sum of the log probabilities, with an end token's. A beam has the score that ranked it.
    pub score: f32,
}
