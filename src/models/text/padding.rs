//! Texts of different lengths as one batch.

use rayon::prelude::*;

use super::files::special;
use super::tokenizer::{Tokenizer, ids};
use crate::Result;
use crate::models::{Batch, Seq, Tokens};
use crate::prelude::*;

/// Some texts' tokens, padded to the length of the longest.
///
/// ```
/// # use tensure::prelude::*;
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/inputs/words");
/// let tokenizer = tensure::models::Tokenizer::from_pretrained(folder)?;
/// let batch = tokenizer.batch(&Cpu::default(), &["the cat", "cat"])?;
/// assert_eq!(batch.mask.to_vec(), [true, true, true, true, true, true, true, false]);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Padded<D: Device = Cpu> {
    /// A row for each text. The padding is the checkpoint's `pad_token`, or else its end token.
    pub tokens: Tokens<D>,
    /// True for a text's own tokens, and false for the padding.
    pub mask: Tensor<(Batch, Seq), bool, D>,
    /// Which text of a pair each token belongs to, as transformers' `token_type_ids`.
    pub segments: Tokens<D>,
}

impl Tokenizer {
    /// Puts the padding before each text. The default is the checkpoint's `padding_side`.
    #[must_use]
    pub fn pad_left(mut self) -> Self {
        self.pads_left = true;
        self
    }

    /// Puts the padding after each text.
    #[must_use]
    pub fn pad_right(mut self) -> Self {
        self.pads_left = false;
        self
    }

    /// [Encodes](Self::encode) each text, and pads them to one length.
    pub fn batch<D: Device>(&self, dev: &D, texts: &[impl AsRef<str>]) -> Result<Padded<D>> {
        let texts = Vec::from_iter(texts.iter().map(|text| (text.as_ref(), None)));
        self.padded(dev, &self.rows(&texts)?)
    }

    /// [`batch`](Self::batch) with two texts in each row, such as a question and a passage.
    pub fn batch_pairs<D: Device>(
        &self,
        dev: &D,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<Padded<D>> {
        let texts = Vec::from_iter(pairs.iter().map(|(a, b)| (a.as_ref(), Some(b.as_ref()))));
        self.padded(dev, &self.rows(&texts)?)
    }

    /// Pads texts that are already tokens, such as [chats](Self::encode_chat).
    pub fn pad<D: Device>(&self, dev: &D, texts: &[impl AsRef<[i64]>]) -> Result<Padded<D>> {
        let rows = texts.iter().map(|text| [text.as_ref().into(), vec![0; text.as_ref().len()]]);
        self.padded(dev, &Vec::from_iter(rows))
    }

    /// The tokens and the segments of each text or pair.
    fn rows(&self, texts: &[(&str, Option<&str>)]) -> Result<Vec<[Vec<i64>; 2]>> {
        let row = |&(text, second): &(&str, Option<&str>)| {
            let encoding = self.encoding(text, second, true)?;
            Ok([ids(&encoding), encoding.get_type_ids().iter().map(|&id| id.into()).collect()])
        };
        texts.par_iter().map(row).collect()
    }

    /// RoBERTa counts positions by it, and its files leave the name to transformers' defaults.
    fn padding_token(&self) -> i64 {
        let names =
            special(&self.files.settings, "pad_token").into_iter().chain(["<pad>", "[PAD]"]);
        names.filter_map(|name| self.token(name)).chain(self.end_token()).next().unwrap_or(0)
    }

    fn padded<D: Device>(&self, dev: &D, rows: &[[Vec<i64>; 2]]) -> Result<Padded<D>> {
        let longest = rows.iter().map(|[tokens, _]| tokens.len()).max().unwrap_or(0);
        let count = rows.len() * longest;
        let (mut tokens, mut mask, mut segments) =
            (vec![self.padding_token(); count], vec![false; count], vec![0; count]);
        for (row, [own, parts]) in rows.iter().enumerate() {
            let start = row * longest + if self.pads_left { longest - own.len() } else { 0 };
            tokens[start..][..own.len()].copy_from_slice(own);
            segments[start..][..own.len()].copy_from_slice(parts);
            mask[start..][..own.len()].fill(true);
        }
        let shape = (Batch(rows.len()), Seq(longest));
        Ok(Padded {
            tokens: dev.try_tensor_from_vec(tokens, shape)?,
            mask: dev.try_tensor_from_vec(mask, shape)?,
            segments: dev.try_tensor_from_vec(segments, shape)?,
        })
    }
}
