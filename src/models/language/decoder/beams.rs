//! Beam search, which finds the texts and the scores that transformers finds.

use super::draft::{self, Draft, Scores, greatest, of_request};
use super::{Completion, Decoder, Request};
use crate::Result;
use crate::prelude::*;

/// More beams than serve any purpose. Each is a row of the batch.
const MAX_BEAMS: usize = 1024;

/// The settings of a beam search, which follows the few likeliest texts at once.
///
/// A search ends when it has a finished text for each beam, and the best unfinished one would score
/// no better than any of them if it ended now.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Beams {
    count: usize,
    length_penalty: f64,
    patience: Until,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Until {
    Full,
    Unlikely,
    Impossible,
}

impl Beams {
    /// A search with this many beams, from 1 to 1,024: transformers' `num_beams`.
    pub fn new(count: usize) -> Self {
        Self { count, length_penalty: 1.0, patience: Until::Unlikely }
    }

    /// A text's score is its log probability divided by its length to this power, which is 1 at
    /// first. A greater one favours longer texts.
    pub fn length_penalty(self, length_penalty: f64) -> Self {
        Self { length_penalty, ..self }
    }

    /// Ends as soon as each beam has a finished text: transformers' `early_stopping=True`.
    pub fn early_stopping(self) -> Self {
        Self { patience: Until::Full, ..self }
    }

    /// Ends only when no beam could do better at any length: transformers' `early_stopping="never"`.
    pub fn exhaustive(self) -> Self {
        Self { patience: Until::Impossible, ..self }
    }

    fn score(&self, sum: f32, length: usize) -> f32 {
        sum / (length as f64).powf(self.length_penalty) as f32
    }
}

/// An unfinished text, with the sum of its log probabilities after penalties and hooks.
struct Beam<'a> {
    draft: Draft<'a>,
    sum: f32,
    /// The row of the batch that it continues.
    row: usize,
}

/// The search for one request. Both lists have their best first.
struct Search<'a> {
    live: Vec<Beam<'a>>,
    finished: Vec<Completion>,
}

pub(super) fn search<D: Device>(
    mut decoder: impl Decoder<D>,
    mut requests: Vec<Request<'_>>,
    beams: Beams,
) -> Result<Vec<Vec<Completion>>> {
    let Beams { count, length_penalty, .. } = beams;
    ensure!(
        (1..=MAX_BEAMS).contains(&count),
        Argument,
        "there must be 1 to {MAX_BEAMS} beams, not {count}"
    );
    ensure!(
        length_penalty.is_finite(),
        Argument,
        "the length penalty must be finite, not {length_penalty}"
    );
    let drafts = draft::begin(&decoder, &mut requests)?;
    let is_greedy = requests.iter().all(|request| request.sampling.is_greedy());
    ensure!(is_greedy, Argument, "beams are not sampled, so a request must be greedy");

    let mut searches = Vec::from_iter(drafts.into_iter().enumerate().map(|(row, draft)| {
        match requests[row].max_tokens {
            0 => Search { live: Vec::new(), finished: vec![draft.completion] },
            _ => Search { live: vec![Beam { draft, sum: 0.0, row }], finished: Vec::new() },
        }
    }));
    let mut scores = None;
    if searches.iter().any(|search| !search.live.is_empty()) {
        scores = Some(Scores::read(&draft::start(&mut decoder, &requests)?, requests.len())?);
    }
    while let Some(current) = scores.take() {
        let (mut rows, mut tokens, total) = (Vec::new(), Vec::new(), requests.len());
        for (number, (search, request)) in searches.iter_mut().zip(&mut requests).enumerate() {
            search
                .step(&decoder, (number, request), &current, beams)
                .map_err(of_request(number, total))?;
            for beam in &mut search.live {
                rows.push(std::mem::replace(&mut beam.row, tokens.len()));
                tokens.extend(beam.draft.completion.tokens.last());
            }
        }
        if !rows.is_empty() {
            decoder.reorder(&rows)?;
            scores = Some(Scores::read(&decoder.advance(&tokens)?, rows.len())?);
        }
    }
    Ok(searches.into_iter().map(|search| search.finished).collect())
}

impl<'a> Search<'a> {
    /// Gives the beams one more token. None is left once the search has ended.
    fn step<D: Device>(
        &mut self,
        decoder: &impl Decoder<D>,
        (number, request): (usize, &mut Request<'_>),
        scores: &Scores,
        beams: Beams,
    ) -> Result<()> {
        let parents = std::mem::take(&mut self.live);
        let Some(first) = parents.first() else { return Ok(()) };
        let length = first.draft.completion.tokens.len() + 1;
        let log_probs =
            |beam: &Beam<'_>| &scores.log_probs[beam.row * scores.vocab..][..scores.vocab];
        // Enough that every beam can go on, even if each end token is among the best of each.
        let wanted = beams.count * (1 + request.ends.as_ref().map_or(0, Vec::len)).max(2);
        let mut candidates = Vec::new();
        for parent in &parents {
            let mut adjusted = log_probs(parent).to_vec();
            parent.draft.adjust(decoder, request, &mut adjusted);
            if let Some(score) =
                adjusted.iter().find(|score| score.is_nan() || **score == f32::INFINITY)
            {
                bail!(Argument, "no token can be chosen: a log probability is {score}");
            }
            let best = greatest(&adjusted, wanted).into_iter();
            candidates.extend(best.map(|(token, score)| (parent.sum + score, parent, token)));
        }
        let is_stuck = candidates.is_empty() && self.finished.is_empty();
        ensure!(!is_stuck, Argument, "no token can be chosen: all logits are -inf");
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));

        for (rank, (sum, parent, token)) in candidates.into_iter().take(wanted).enumerate() {
            if self.live.len() == beams.count {
                break;
            }
            let mut draft = parent.draft.clone();
            match draft.push((number, request), token, log_probs(parent))?.finish {
                None => self.live.push(Beam { draft, sum, row: parent.row }),
                Some(_) if rank < beams.count => {
                    self.finished
                        .push(Completion { score: beams.score(sum, length), ..draft.completion });
                }
                Some(_) => {}
            }
        }
        self.finished.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.finished.truncate(beams.count);

        if let Some((best, worst)) = self.live.first().zip(self.finished.get(beams.count - 1)) {
            let can_grow = beams.patience == Until::Impossible && beams.length_penalty > 0.0;
            let hope = beams.score(best.sum, if can_grow { request.max_tokens } else { length });
            if beams.patience == Until::Full || hope <= worst.score {
                self.live.clear();
            }
        }
        Ok(())
    }
}
