//! One text in the making, and the rules of a request that apply to it.

use std::cmp::Ordering;

use super::{Completion, Decoder, Delta, Finish, LogProbs, NextLogits, Request, Text};
use crate::prelude::*;
use crate::{Error, Result};

/// A continuation so far. Beam search has several for a request.
#[derive(Clone)]
pub(super) struct Draft<'a> {
    /// The tokens that the model was given, and then the new ones.
    history: Vec<i64>,
    text: Text<'a>,
    pub completion: Completion,
}

/// Checks the requests and settles their end tokens, and gives an empty draft for each.
pub(super) fn begin<'a, D: Device>(
    decoder: &impl Decoder<D>,
    requests: &mut [Request<'a>],
) -> Result<Vec<Draft<'a>>> {
    let count = requests.len();
    let begin = |request: &mut Request<'a>| {
        check_settings(request)?;
        decoder.check(&request.prompt, request.max_tokens)?;
        if request.ends.is_none() {
            request.ends = Some(decoder.end_tokens().map_err(|cause| {
                let text = format_args!("{cause}; name the end tokens with `Request::until`");
                Error::new(cause.kind(), text)
            })?);
        }
        Ok(Draft::new(decoder.history(&request.prompt), request.text.clone()))
    };
    let numbered = requests.iter_mut().enumerate();
    numbered.map(|(number, request)| begin(request).map_err(of_request(number, count))).collect()
}

/// Runs the prompts.
pub(super) fn start<D: Device>(
    decoder: &mut impl Decoder<D>,
    requests: &[Request<'_>],
) -> Result<NextLogits<D>> {
    let prompts = Vec::from_iter(requests.iter().map(|request| &*request.prompt));
    decoder.start(&prompts, requests.iter().map(|request| request.max_tokens).max().unwrap_or(0))
}

/// Says which request an error is about, if there are several.
pub(super) fn of_request(number: usize, count: usize) -> impl Fn(Error) -> Error {
    move |error| match count {
        1 => error,
        _ => Error::new(error.kind(), format_args!("request {number}: {error}")),
    }
}

fn check_settings(request: &Request<'_>) -> Result<()> {
    request.sampling.check()?;
    let penalty = request.penalty;
    ensure!(
        (penalty as f32).is_normal() && penalty > 0.0,
        Argument,
        "the repetition penalty must be finite and above 0, not {penalty}"
    );
    ensure!(!request.stops.contains(&String::new()), Argument, "a stop string is empty");
    ensure!(
        request.stops.is_empty() || request.text.detokenizer.is_some(),
        Argument,
        "stop strings need the text of the tokens: give the request a tokenizer's stream with `text`"
    );
    Ok(())
}

/// One step's logits and log probabilities on the host, row after row.
pub(super) struct Scores {
    pub logits: Vec<f32>,
    pub log_probs: Vec<f32>,
    pub vocab: usize,
}

impl Scores {
    pub fn read<D: Device>(logits: &NextLogits<D>, rows: usize) -> Result<Self> {
        let (batch, vocab) = logits.shape();
        ensure!(
            batch.0 == rows && vocab > 0,
            Shape,
            "the decoder gave logits of shape ({}, {vocab}) for a batch of {rows}",
            batch.0
        );
        let logits = logits.try_to_device(&Cpu::try_default()?)?;
        let log_probs = logits.try_log_softmax(Axis::<1>)?.try_to_vec()?;
        Ok(Self { logits: logits.try_to_vec()?, log_probs, vocab })
    }
}

impl<'a> Draft<'a> {
    fn new(history: Vec<i64>, text: Text<'a>) -> Self {
        let (tokens, log_probs, finish) = (Vec::new(), Vec::new(), Finish::Length);
        let completion = Completion { tokens, log_probs, text: String::new(), finish, score: 0.0 };
        Self { history, text, completion }
    }

    /// Applies the repetition penalty, the decoder's own rules and the hooks.
    pub fn adjust<D: Device>(
        &self,
        decoder: &impl Decoder<D>,
        request: &mut Request<'_>,
        scores: &mut [f32],
    ) {
        if request.penalty != 1.0 {
            let (mut seen, penalty) = (self.history.clone(), request.penalty as f32);
            seen.sort_unstable();
            seen.dedup();
            for token in seen {
                if let Some(score) = usize::try_from(token).ok().and_then(|at| scores.get_mut(at)) {
                    *score = if *score < 0.0 { *score * penalty } else { *score / penalty };
                }
            }
        }
        decoder.adjust(&self.completion.tokens, scores);
        request.hooks.iter_mut().for_each(|hook| hook(&self.history, scores));
    }

    /// Takes the token that was chosen from these log probabilities, for request `number`.
    pub fn push(
        &mut self,
        (number, request): (usize, &Request<'_>),
        token: i64,
        log_probs: &[f32],
    ) -> Result<Delta> {
        let top = greatest(log_probs, request.alternatives);
        let log_probs = LogProbs { chosen: log_probs[token as usize], top };
        self.completion.score += log_probs.chosen;
        let is_end = request.ends.iter().flatten().any(|&end| end == token);
        let mut finish = Some(Finish::EndToken(token));
        if !is_end {
            self.history.push(token);
            self.completion.tokens.push(token);
            self.completion.log_probs.push(log_probs.clone());
            finish = (self.completion.tokens.len() == request.max_tokens).then_some(Finish::Length);
        }
        let token = (!is_end).then_some(token);
        let (text, stop) = self.text.push(token, finish.is_some(), &request.stops)?;
        let finish = stop.map(Finish::Stop).or(finish);
        self.completion.text += &text;
        self.completion.finish = finish.clone().unwrap_or(Finish::Length);
        Ok(Delta { request: number, token, log_probs: Some(log_probs), text, finish })
    }
}

/// The `count` greatest scores with their tokens, from the first down. Of equal ones the earlier wins.
pub(super) fn greatest(scores: &[f32], count: usize) -> Vec<(i64, f32)> {
    let (mut best, mut least) = (Vec::new(), f32::NEG_INFINITY);
    let trim = |best: &mut Vec<(i64, f32)>| {
        best.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap_or(Ordering::Equal));
        best.truncate(count);
    };
    for (token, &score) in (0..).zip(if count == 0 { &[] } else { scores }) {
        if score > least {
            best.push((token, score));
            if best.len() / 2 >= count {
                trim(&mut best);
                least = best[count - 1].1;
            }
        }
    }
    trim(&mut best);
    best
}
