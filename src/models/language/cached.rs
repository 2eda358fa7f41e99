//! A language model as a decoder of batches.

use std::fmt;

use super::{Decoder, LanguageCache, LanguageModel, NextLogits};
use crate::Result;
use crate::models::transformer::check_prompt;
use crate::models::{Batch, Mask, Seq, Tokens};
use crate::prelude::*;

/// The most tokens of prompts that are run at once, which bounds the memory of their activations.
const PROMPT_PIECE: usize = 512;
/// The most tokens after the prompts that get room before they come, since a text may end early.
const RESERVED_AHEAD: usize = 1024;
/// The most padding that is computed so that one more prompt is run with the shorter ones. A pass
/// of its own would cost as much, since it reads all the weights.
const WORTHWHILE_PADDING: usize = 16;

/// The [`Decoder`] of a [`LanguageModel`], which holds its key-value cache.
///
/// If the model [takes padding](LanguageModel::takes_padding), all rows advance in one pass.
/// Otherwise those whose prompts have one length do.
pub struct CachedDecoder<'a, M, E = f32, D = Cpu> {
    model: &'a M,
    /// What each cache starts as.
    empty: LanguageCache<E, D>,
    groups: Vec<Group<E, D>>,
}

/// Rows that share a cache.
struct Group<E, D> {
    cache: LanguageCache<E, D>,
    /// The place in the whole batch of each of the cache's rows.
    rows: Vec<usize>,
}

impl<'a, M: LanguageModel<E, D>, E: Float, D: Device> CachedDecoder<'a, M, E, D> {
    /// A decoder that has seen no prompt.
    pub fn new(model: &'a M) -> Self {
        Self { model, empty: LanguageCache::new(), groups: Vec::new() }
    }

    /// Holds the keys and values [in `f16`](KvCache::in_f16).
    #[must_use]
    pub fn cache_in_f16(self) -> Self {
        Self { empty: LanguageCache::in_f16(), ..self }
    }

    /// The rows that are run together, from the shortest prompt to the longest.
    fn alike(&self, prompts: &[&[i64]]) -> Vec<Vec<usize>> {
        let allowed = if self.model.takes_padding() { WORTHWHILE_PADDING } else { 0 };
        let mut order = Vec::from_iter(0..prompts.len());
        order.sort_by_key(|&row| prompts[row].len());
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for row in order {
            let padding = |group: &[usize]| {
                group.len() * (prompts[row].len() - prompts[group[group.len() - 1]].len())
            };
            match groups.last_mut().filter(|group| padding(group) <= allowed) {
                Some(group) => group.push(row),
                None => groups.push(vec![row]),
            }
        }
        groups
    }

    /// Runs some tokens for each row, padded on the left, and gives the state of each row's last.
    fn last_states(
        model: &M,
        cache: &mut LanguageCache<E, D>,
        rows: &[&[i64]],
    ) -> Result<Tensor<(usize, M::Width), E, D>> {
        let (dev, len) = (model.device(), rows.iter().map(|row| row.len()).max().unwrap_or(0));
        let (piece, mut last) = ((PROMPT_PIECE / rows.len()).max(1), None);
        for start in (0..len).step_by(piece) {
            let columns = start..len.min(start + piece);
            let shape = (Batch(rows.len()), Seq(columns.len()));
            let padded = Vec::from_iter(rows.iter().flat_map(|row| {
                columns.clone().map(|column| Some(row[column.checked_sub(len - row.len())?]))
            }));
            let tokens = Vec::from_iter(padded.iter().map(|token| token.unwrap_or(0)));
            let tokens: Tokens<D> = dev.try_tensor_from_vec(tokens, shape)?;
            last = Some(if padded.contains(&None) {
                let real = Vec::from_iter(padded.iter().map(Option::is_some));
                let mask: Mask<D> = dev.try_tensor_from_vec(real, shape)?;
                let run = |cache: &mut _| model.run_layers(&tokens, cache);
                cache.extend(shape, Some(&mask), model.context(), run)?
            } else {
                model.try_states(&tokens, cache)?
            });
        }
        let states = last.ok_or_else(|| error!(Argument, "the prompt has no tokens"))?;
        states.try_select(states.axis(Seq), -1)?.try_realize_from(&states)
    }

    /// The logits in the order of the batch, from states in the order of the groups.
    fn logits(&self, states: Vec<Tensor<(usize, M::Width), E, D>>) -> Result<NextLogits<D>> {
        let rows = Vec::from_iter(self.groups.iter().flat_map(|group| &group.rows));
        let mut states = match &*states {
            [only] => only.clone(),
            _ => states.try_concat_along(Axis::<0>)?,
        };
        if !rows.is_sorted() {
            let mut index = Vec::from_iter(0..rows.len() as i64);
            index.sort_by_key(|&place| rows[place as usize]);
            let index = states.device().try_tensor_from_vec(index, (rows.len(),))?;
            states = states.try_index_select(Axis::<0>, &index)?;
        }
        self.model.head().try_forward(&states)?.try_to_dtype()?.try_realize()
    }
}

impl<M: LanguageModel<E, D>, E: Float, D: Device> Decoder<D> for CachedDecoder<'_, M, E, D> {
    fn check(&self, prompt: &[i64], count: usize) -> Result<()> {
        check_prompt(prompt, count, self.model.head().weight.shape().0.size(), self.model.context())
    }

    fn start(&mut self, prompts: &[&[i64]], count: usize) -> Result<NextLogits<D>> {
        let (alike, mut states) = (self.alike(prompts), Vec::new());
        let will_join = self.model.takes_padding() && alike.len() > 1;
        let ahead = count.min((RESERVED_AHEAD / prompts.len().max(1)).max(64));
        self.groups.clear();
        for rows in alike {
            let (own, mut cache) =
                (Vec::from_iter(rows.iter().map(|&row| prompts[row])), self.empty.clone());
            cache.reserve(own[own.len() - 1].len() + if will_join { 0 } else { ahead });
            states.push(Self::last_states(self.model, &mut cache, &own)?);
            self.groups.push(Group { cache, rows });
        }
        if will_join {
            let rows = Vec::from_iter(self.groups.iter().flat_map(|group| group.rows.clone()));
            let mut cache = self.empty.clone();
            cache.reserve(prompts[rows[rows.len() - 1]].len() + ahead);
            cache.stack(
                self.groups.drain(..).map(|group| (group.cache, group.rows.len())).collect(),
            )?;
            self.groups.push(Group { cache, rows });
        }
        self.logits(states)
    }

    fn advance(&mut self, tokens: &[i64]) -> Result<NextLogits<D>> {
        let (count, batch) = (tokens.len(), self.batch());
        ensure!(count == batch, Shape, "a batch of {batch} cannot take {count} tokens");
        let states = self.groups.iter_mut().map(|Group { cache, rows }| {
            let own = Vec::from_iter(rows.iter().map(|&row| &tokens[row..=row]));
            Self::last_states(self.model, cache, &own)
        });
        let states = states.collect::<Result<_>>()?;
        self.logits(states)
    }

    fn reorder(&mut self, rows: &[usize]) -> Result<()> {
        let batch = self.batch();
        if let Some(row) = rows.iter().find(|&&row| row >= batch) {
            bail!(Index, "row {row} is outside the batch of {batch}");
        }
        for group in &mut self.groups {
            // A row keeps its place in the cache if it can, so that few keys move.
            let source = |(new, old)| Some((new, group.rows.iter().position(|row| row == old)?));
            let wanted = Vec::from_iter(rows.iter().enumerate().filter_map(source));
            let (mut places, mut others) = (vec![None; wanted.len()], Vec::new());
            for (new, source) in wanted {
                match places.get_mut(source).filter(|place| place.is_none()) {
                    Some(place) => *place = Some((new, source)),
                    None => others.push((new, source)),
                }
            }
            let sources: Vec<_>;
            (group.rows, sources) =
                places.into_iter().filter_map(|place| place.or_else(|| others.pop())).unzip();
            group.cache.try_reorder(&sources)?;
        }
        self.groups.retain(|group| !group.rows.is_empty());
        Ok(())
    }

    fn end_tokens(&self) -> Result<Vec<i64>> {
        self.model.end_tokens()
    }
}

impl<M, E, D> CachedDecoder<'_, M, E, D> {
    pub(super) fn batch(&self) -> usize {
        self.groups.iter().map(|group| group.rows.len()).sum()
    }
}

impl<M, E, D> fmt::Debug for CachedDecoder<'_, M, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CachedDecoder(batch={})", self.batch())
    }
}
