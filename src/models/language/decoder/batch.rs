//! Continuing several requests at once, a token at a time.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;

use super::draft::{self, Draft, Scores, of_request};
use super::{Completion, Decoder, Delta, Finish, Request};
use crate::Result;
use crate::prelude::*;

/// The [`Delta`]s of a batch as they come: a round for all unfinished requests, then the next. It
/// ends after an error.
#[must_use = "a token is computed only when it is asked for"]
pub struct Completions<'a, M, D = Cpu> {
    decoder: M,
    requests: Vec<Request<'a>>,
    drafts: Vec<Draft<'a>>,
    /// For each request, a handle with its random stream. There are none before the first round.
    streams: Vec<Cpu>,
    /// The request of each of the decoder's rows, and its latest token unless it has finished.
    rows: Vec<(usize, Option<i64>)>,
    ready: VecDeque<Delta>,
    has_failed: bool,
    device: PhantomData<D>,
}

impl<'a, M: Decoder<D>, D: Device> Completions<'a, M, D> {
    pub(super) fn new(decoder: M, mut requests: Vec<Request<'a>>) -> Result<Self> {
        let drafts = draft::begin(&decoder, &mut requests)?;
        let rows = Vec::from_iter((0..requests.len()).map(|request| (request, None)));
        let empty = requests.iter().enumerate().filter(|(_, request)| request.max_tokens == 0);
        let ready = VecDeque::from_iter(empty.map(|(request, _)| Delta {
            request,
            token: None,
            log_probs: None,
            text: String::new(),
            finish: Some(Finish::Length),
        }));
        let rows = if ready.len() == rows.len() { Vec::new() } else { rows };
        let (streams, device) = (Vec::new(), PhantomData);
        Ok(Self { decoder, requests, drafts, streams, rows, ready, has_failed: false, device })
    }

    /// Runs to the end, and gives the whole of each request's continuation, in their order.
    pub fn finish(mut self) -> Result<Vec<Completion>> {
        ensure!(!self.has_failed, Argument, "generate: an earlier step failed");
        self.try_for_each(|step| step.map(drop))?;
        Ok(self.drafts.into_iter().map(|draft| draft.completion).collect())
    }

    /// The scores for the rows that go on, if any do.
    fn run(&mut self) -> Result<Option<Scores>> {
        if self.streams.is_empty() && !self.rows.is_empty() {
            let logits = draft::start(&mut self.decoder, &self.requests)?;
            let streams = self.requests.iter().map(|request| stream(request, logits.device()));
            self.streams = streams.collect::<Result<_>>()?;
            return Scores::read(&logits, self.rows.len()).map(Some);
        }
        // The last row takes the place of one that has finished, so that few keys move.
        let (before, mut kept) = (self.rows.len(), Vec::from_iter(0..self.rows.len()));
        for row in (0..before).rev() {
            if self.rows[row].1.is_none() {
                kept.swap_remove(row);
                self.rows.swap_remove(row);
            }
        }
        if kept.is_empty() {
            return Ok(None);
        }
        if kept.len() < before {
            self.decoder.reorder(&kept)?;
        }
        let tokens = Vec::from_iter(self.rows.iter().filter_map(|&(_, token)| token));
        Scores::read(&self.decoder.advance(&tokens)?, tokens.len()).map(Some)
    }

    fn round(&mut self) -> Result<()> {
        let Some(Scores { mut logits, log_probs, vocab }) = self.run()? else { return Ok(()) };
        let (count, mut steps) = (self.requests.len(), Vec::new());
        let scores = logits.chunks_mut(vocab).zip(log_probs.chunks(vocab));
        for ((number, latest), (logits, log_probs)) in self.rows.iter_mut().zip(scores) {
            let (request, draft) = (&mut self.requests[*number], &mut self.drafts[*number]);
            if request.max_tokens == 0 {
                continue;
            }
            draft.adjust(&self.decoder, request, logits);
            let logits = self.streams[*number].try_tensor_from_vec(&*logits, (vocab,))?;
            let step = (request.sampling.choose::<_, f32, _>(&logits))
                .and_then(|token| draft.push((*number, request), token, log_probs))
                .map_err(of_request(*number, count))?;
            *latest = step.token.filter(|_| step.finish.is_none());
            steps.push(step);
        }
        steps.sort_by_key(|step| step.request);
        self.ready.extend(steps);
        Ok(())
    }
}

fn stream(request: &Request<'_>, dev: &impl Device) -> Result<Cpu> {
    let stream = Cpu::try_default()?;
    match request.seed {
        Some(seed) => stream.seed(seed),
        None if request.sampling.is_greedy() => {}
        None => stream.seed(dev.try_sample_like::<_, i64>((), 0..i64::MAX)?.try_item()? as u64),
    }
    Ok(stream)
}

impl<M: Decoder<D>, D: Device> Iterator for Completions<'_, M, D> {
    type Item = Result<Delta>;

    fn next(&mut self) -> Option<Result<Delta>> {
        if self.ready.is_empty()
            && !self.has_failed
            && let Err(error) = no_grad(|| self.round())
        {
            self.has_failed = true;
            return Some(Err(error.during("generate")));
        }
        self.ready.pop_front().map(Ok)
    }
}

impl<M, D> fmt::Debug for Completions<'_, M, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completions").field("requests", &self.requests).finish_non_exhaustive()
    }
}
