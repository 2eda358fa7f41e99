//! Where new tokens stand in their texts, and which tokens they may see.

use std::sync::OnceLock;

use crate::models::{Batch, Seq};
use crate::nn::RotaryTable;
use crate::prelude::*;
use crate::{Result, operation};

/// Where new tokens stand, from [`LanguageCache::positions`](super::LanguageCache::positions).
/// Padding takes no position and is seen by no token, so each row gives what it gives alone.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::models::{Batch, LanguageCache, Seq};
///
/// let (dev, shape) = (Cpu::default(), (Batch(1), Seq(4)));
/// let mask = dev.tensor_from_vec([false, false, true, true], shape);
/// let mut cache = LanguageCache::<f32>::new();
/// let positions = cache.extend(shape, Some(&mask), 100, |cache| cache.try_positions(&dev, shape))?;
/// assert_eq!(positions.numbers().to_vec(), [0, 0, 0, 1]);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Debug)]
pub struct Positions<D: Device = Cpu> {
    dev: D,
    shape: (Batch, Seq),
    /// The number of tokens before the new ones.
    start: usize,
    padding: Option<Padded<D>>,
    /// The first window that was asked for, so that the layers share its mask.
    window: OnceLock<(usize, Option<Window<D>>)>,
}

#[derive(Debug)]
struct Padded<D: Device> {
    /// For each token, old or new, the real tokens before it. Padding repeats its neighbour's.
    numbers: Vec<Vec<usize>>,
    real: Tensor<(Batch, Cached), bool, D>,
}

/// Which tokens are near enough to each new one, in every row alike or row by row.
type Window<D> = Tensor<(usize, usize, Seq, Cached), bool, D>;

impl<D: Device> Positions<D> {
    pub(super) fn new(
        dev: &D,
        shape @ (batch, seq): (Batch, Seq),
        start: usize,
        real: Option<&[Vec<bool>]>,
    ) -> Result<Self> {
        let padded = |rows: &[Vec<bool>]| {
            let total = start.saturating_add(seq.0);
            ensure!(
                rows.len() == batch.0 && rows.iter().all(|row| row.len() == total),
                Shape,
                "the cache has padding, and `extend` is not adding tokens of shape {shape:?} to it"
            );
            let count = |row: &Vec<bool>| {
                let mut seen = 0;
                Vec::from_iter(row.iter().map(|&is_real| {
                    seen += usize::from(is_real);
                    seen.saturating_sub(1)
                }))
            };
            let real = dev.try_tensor_from_vec(rows.concat(), (batch, Cached(total)))?;
            Ok(Padded { numbers: rows.iter().map(count).collect(), real })
        };
        let padding = real.map(padded).transpose()?;
        Ok(Self { dev: dev.clone(), shape, start, padding, window: OnceLock::new() })
    }

    /// The position of each new token, counted from 0, as for a table of learned positions.
    #[operation("Positions::numbers")]
    pub fn try_numbers(&self) -> Result<Tensor<(Batch, Seq), i64, D>> {
        self.numbers_on(&self.dev)
    }

    fn numbers_on<To: Device>(&self, dev: &To) -> Result<Tensor<(Batch, Seq), i64, To>> {
        let new = self.start..self.start + self.shape.1.0;
        let all = (0..self.shape.0.0).flat_map(|row| new.clone().map(move |token| (row, token)));
        let numbers = Vec::from_iter(all.map(|(row, token)| self.number(row, token) as i64));
        dev.try_tensor_from_vec(numbers, self.shape)
    }

    fn number(&self, row: usize, token: usize) -> usize {
        self.padding.as_ref().map_or(token, |padding| padding.numbers[row][token])
    }

    /// The angles that turn the new tokens' queries and keys, `(Batch, heads, Seq, Width)`.
    #[operation("Positions::angles")]
    pub fn try_angles<Width: Dim, E: Float>(
        &self,
        rotary: &Rotary,
        width: Width,
    ) -> Result<RotaryTable<Seq, Width, E, D>> {
        match self.padding {
            None => rotary.try_table(&self.dev, self.start, (self.shape.1, width)),
            Some(_) => {
                rotary.try_table_at(&self.dev, &self.numbers_on(&Cpu::try_default()?)?, width)
            }
        }
    }

    /// The masks of causal attention from the new tokens to all so far. With a sliding `window`, a
    /// token sees only that many, itself among them.
    #[operation("Positions::attention")]
    pub fn try_attention<Heads: Dim, E: Float>(
        &self,
        heads: Heads,
        window: Option<usize>,
    ) -> Result<Attention<(Batch, Heads, Seq, Cached), E, D>> {
        let mut settings = Attention::new().causal();
        if let Some(padding) = &self.padding {
            settings = settings.key_mask(&padding.real);
        }
        let Some(near) = window.map(|size| self.shared_window(size)).transpose()?.flatten() else {
            return Ok(settings);
        };
        let (batch, (_, _, seq, all)) = (self.shape.0, near.shape());
        if seq.0 == 1 {
            // Attention does not read the keys that a key mask hides at either end.
            return Ok(settings.key_mask(
                &near.try_reshape_like((near.shape().0, all))?.try_expand((batch, all))?,
            ));
        }
        Ok(settings.mask(&near.try_expand((batch, heads, seq, all))?))
    }

    fn shared_window(&self, size: usize) -> Result<Option<Window<D>>> {
        if let Some((_, mask)) = self.window.get().filter(|(made_for, _)| *made_for == size) {
            return Ok(mask.clone());
        }
        let mask = self.window_mask(size)?;
        _ = self.window.set((size, mask.clone()));
        Ok(mask)
    }

    /// The real tokens within the window, unless it hides none.
    fn window_mask(&self, size: usize) -> Result<Option<Window<D>>> {
        ensure!(size > 0, Argument, "a sliding window must hold at least 1 token");
        let (Batch(batch), Seq(seq)) = self.shape;
        let (rows, total) = (if self.padding.is_some() { batch } else { 1 }, self.start + seq);
        if total <= size || (0..rows).all(|row| self.number(row, total - 1) < size) {
            return Ok(None);
        }
        let all =
            (0..rows).flat_map(|row| (0..total).map(move |token| self.number(row, token) as i64));
        let numbers = self.dev.try_tensor_from_vec(Vec::from_iter(all), (rows, 1, 1, total))?;
        let shape = (rows, 1usize, Seq(seq), Cached(total));
        let own =
            numbers.try_narrow(Axis::<3>, self.start, seq)?.try_permute(Axes4::<0, 1, 3, 2>)?;
        let too_early = own.try_sub(size as i64)?.try_expand(shape)?;
        let near = numbers.try_expand(shape)?.try_gt(too_early)?;
        let Some(padding) = &self.padding else { return Ok(Some(near)) };
        let real = padding.real.try_reshape_like((rows, 1, 1, total))?.try_expand(shape)?;
        near.try_bitand(real).map(Some)
    }
}
