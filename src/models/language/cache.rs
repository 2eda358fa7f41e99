//! The keys and values of all of a model's layers, and which of their tokens are padding.

use super::{Positions, check_context};
use crate::models::{Batch, HeadWidth, Mask, Seq};
use crate::nn::CacheSizes;
use crate::prelude::*;
use crate::{Result, operation};

/// The keys and values of every layer of a [`LanguageModel`](super::LanguageModel), for the tokens
/// that it has seen. A clone is a fork: the two share their tokens until either is written.
#[derive(Clone, Debug)]
pub struct LanguageCache<E = f32, D = Cpu, Sizes = DynShape> {
    layers: Vec<KvCache<E, D, Sizes>>,
    /// What each layer starts with.
    empty: KvCache<E, D, Sizes>,
    len: usize,
    /// For each row, which tokens are real, with those that are being added. `None` if all are.
    real: Option<Vec<Vec<bool>>>,
    /// Whether the layers have asked where the tokens that are being added stand.
    was_asked: bool,
}

/// A [`LanguageCache`] whose type has its sizes, from [`DecoderOnly::cache`](super::DecoderOnly::cache).
pub type LanguageCacheOf<Heads, E = f32, D = Cpu> = LanguageCache<E, D, (Batch, Heads, HeadWidth)>;

impl<E: Float, D: Device> LanguageCache<E, D> {
    /// An empty cache.
    pub fn new() -> Self {
        Self { layers: Vec::new(), empty: KvCache::new(), len: 0, real: None, was_asked: false }
    }

    /// An empty cache whose layers are held [in `f16`](KvCache::in_f16).
    pub fn in_f16() -> Self {
        Self { empty: KvCache::in_f16(), ..Self::new() }
    }

    /// Fills an empty cache with the rows of others, each given with its number of rows. The
    /// shorter are padded on the left.
    pub(super) fn stack(&mut self, mut parts: Vec<(Self, usize)>) -> Result<()> {
        let len = parts.iter().map(|(part, _)| part.len).max().unwrap_or(0);
        for layer in 0..parts.iter().map(|(part, _)| part.layers.len()).max().unwrap_or(0) {
            let (mut keys, mut values) = (Vec::new(), Vec::new());
            for (part, _) in &mut parts {
                let held = std::mem::take(part.layer(layer));
                if held.is_empty() {
                    continue;
                }
                let (widths, read) = ((len - part.len, 0usize), held.try_read()?);
                for (all, own) in [(&mut keys, read.0), (&mut values, read.1)] {
                    let own = own.try_realize::<(usize, usize, usize, usize)>()?;
                    all.push(own.try_pad(Axis::<2>, widths, E::default())?);
                }
            }
            if !keys.is_empty() {
                let keys = keys.try_concat_along(Axis::<0>)?;
                _ = self.layer(layer).try_append(&keys, &values.try_concat_along(Axis::<0>)?)?;
            }
        }
        let rows = parts.iter().flat_map(|(part, rows)| {
            part.real_tokens(*rows)
                .into_iter()
                .map(|row| [vec![false; len - part.len], row].concat())
        });
        self.real = Some(rows.collect());
        self.len = len;
        self.forget_needless_mask();
        Ok(())
    }
}

impl<E: Float, D: Device, Sizes: CacheSizes> LanguageCache<E, D, Sizes> {
    /// The same cache with other sizes in its type. It is an error if it holds tokens of others.
    #[operation("LanguageCache::realize")]
    pub fn try_realize<To: CacheSizes>(self) -> Result<LanguageCache<E, D, To>> {
        let Self { layers, empty, len, real, was_asked } = self;
        let layers = layers.into_iter().map(KvCache::try_realize).collect::<Result<_>>()?;
        Ok(LanguageCache { layers, empty: empty.try_realize()?, len, real, was_asked })
    }

    /// The number of tokens in each row, with any padding.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no tokens.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.layers.iter_mut().for_each(|layer| layer.truncate(len));
        self.real.iter_mut().flatten().for_each(|row| row.truncate(len));
        self.forget_needless_mask();
    }

    /// [Reorders](KvCache::reorder) the rows of each layer, with their padding.
    #[operation("LanguageCache::reorder")]
    pub fn try_reorder(&mut self, rows: &[usize]) -> Result<()> {
        let moved = |real: &Vec<Vec<bool>>| {
            let outside =
                |row| error!(Index, "row {row} is outside the cache's batch of {}", real.len());
            Result::from_iter(
                rows.iter().map(|&row| real.get(row).cloned().ok_or_else(|| outside(row))),
            )
        };
        let real = self.real.as_ref().map(moved).transpose()?;
        self.layers.iter_mut().try_for_each(|layer| layer.try_reorder(rows))?;
        self.real = real;
        self.forget_needless_mask();
        Ok(())
    }

    /// [Reserves](KvCache::reserve) room for this many tokens in each layer.
    pub fn reserve(&mut self, tokens: usize) {
        self.layers.iter_mut().chain([&mut self.empty]).for_each(|layer| layer.reserve(tokens));
    }

    /// The cache of layer number `layer`.
    pub fn layer(&mut self, layer: usize) -> &mut KvCache<E, D, Sizes> {
        if self.layers.len() <= layer {
            self.layers.resize(layer + 1, self.empty.clone());
        }
        &mut self.layers[layer]
    }

    /// The caches of the layers so far, to [read](KvCache::read).
    pub fn layers(&self) -> &[KvCache<E, D, Sizes>] {
        &self.layers
    }

    /// Where the tokens that are being added stand, and what they may see. A model calls this once,
    /// before its first layer.
    #[operation("LanguageCache::positions")]
    pub fn try_positions(&mut self, dev: &D, shape: (Batch, Seq)) -> Result<Positions<D>> {
        self.was_asked = true;
        Positions::new(dev, shape, self.len, self.real.as_deref())
    }

    /// Adds tokens, whose keys and values `run` appends to each layer. `mask` is false for those
    /// that are padding, which stay hidden from all later ones. After an error the cache is as it was.
    ///
    /// # Errors
    ///
    /// Those of `run`, or if a row outgrows the `context`. So it is if there is padding and `run`
    /// does not ask for the [`positions`](Self::positions), since it would then attend to it.
    pub fn extend<T>(
        &mut self,
        (batch, seq): (Batch, Seq),
        mask: Option<&Mask<D>>,
        context: usize,
        run: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.was_asked = false;
        let result = self.admit((batch, seq), mask, context).and_then(|()| run(self)).and_then(|value| {
            ensure!(
                self.was_asked || self.real.is_none(),
                Argument,
                "the batch has padding, but the model does not ask for `LanguageCache::positions`"
            );
            Ok(value)
        });
        self.len += if result.is_ok() { seq.0 } else { 0 };
        self.truncate(self.len);
        result
    }

    /// Notes which of the new tokens are real.
    fn admit(&mut self, shape: (Batch, Seq), mask: Option<&Mask<D>>, context: usize) -> Result<()> {
        let (Batch(batch), Seq(seq)) = shape;
        let held = self.real.as_ref().map_or(batch, Vec::len);
        ensure!(
            held == batch,
            Shape,
            "the cache holds a batch of {held}, and cannot take one of {batch}"
        );
        if let Some(found) = mask.map(Tensor::shape).filter(|&found| found != shape) {
            bail!(Shape, "a mask of shape {found:?} does not fit tokens of shape {shape:?}");
        }
        let flags =
            mask.map(Tensor::try_to_vec).transpose()?.filter(|flags| flags.contains(&false));
        if flags.is_none() && self.real.is_none() {
            return check_context(self.len.saturating_add(seq), context);
        }
        let mut rows = self.real_tokens(batch);
        for (number, row) in rows.iter_mut().enumerate() {
            let count = |row: &[bool]| row.iter().filter(|&&is_real| is_real).count();
            let new = flags.as_ref().map(|flags| &flags[number * seq..][..seq]);
            check_context(count(row).saturating_add(new.map_or(seq, count)), context)?;
            row.extend((0..seq).map(|token| new.is_none_or(|new| new[token])));
        }
        self.real = Some(rows);
        Ok(())
    }

    fn real_tokens(&self, rows: usize) -> Vec<Vec<bool>> {
        self.real.clone().unwrap_or_else(|| vec![vec![true; self.len]; rows])
    }

    fn forget_needless_mask(&mut self) {
        self.real.take_if(|rows| rows.iter().all(|row| !row.contains(&false)));
    }
}

impl<E: Float, D: Device> Default for LanguageCache<E, D> {
    fn default() -> Self {
        Self::new()
    }
}
