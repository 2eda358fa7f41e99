//! Texts to tokens, and back.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use tokenizers::{EncodeInput, Encoding, PostProcessor, TruncationDirection, TruncationParams};

use super::files;
use crate::models::Source;
use crate::{Error, Result};

/// A checkpoint's way from text to the numbers of tokens, and back. It takes the feature `text`.
///
/// A clone is cheap, and has its own settings.
///
/// ```
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/inputs/bytes");
/// let tokenizer = tensure::models::Tokenizer::from_pretrained(folder)?;
/// let tokens = tokenizer.encode("Grüße aus 東京")?;
/// assert_eq!(tokenizer.decode(&tokens)?, "Grüße aus 東京");
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    steps: Arc<tokenizers::Tokenizer>,
    pub(super) files: Arc<Files>,
    pub(super) pads_left: bool,
    keeps_special: bool,
}

pub(super) struct Files {
    pub source: Source,
    /// Those of `tokenizer_config.json`.
    pub settings: Value,
    /// A chat template that had to be fetched, which only a chat does.
    pub template: OnceLock<String>,
}

fn refused(cause: tokenizers::Error) -> Error {
    error!(Argument, "the tokenizer failed: {cause}")
}

pub(super) fn ids(encoding: &Encoding) -> Vec<i64> {
    encoding.get_ids().iter().map(|&id| id.into()).collect()
}

impl Tokenizer {
    /// The tokenizer in a checkpoint's `tokenizer.json`, in a BERT's `vocab.txt`, or in a GGUF file.
    /// It cuts no text short, whatever those say: see [`truncate`](Self::truncate).
    ///
    /// # Errors
    ///
    /// If the checkpoint has none of those, or a file cannot be had or read.
    pub fn from_pretrained(source: impl Into<Source>) -> Result<Self> {
        let source = source.into();
        let (steps, settings) = files::read(&source)?;
        let pads_left = settings["padding_side"] == "left";
        let files = Arc::new(Files { source, settings, template: OnceLock::new() });
        Ok(Self { steps: Arc::new(steps), files, pads_left, keeps_special: false })
    }

    /// Cuts a longer text to this many tokens, special ones included. Of a pair, the longer text
    /// loses tokens first. It loses its end, unless the checkpoint's `truncation_side` is `left`.
    #[must_use]
    pub fn truncate(mut self, tokens: usize) -> Self {
        let is_left = self.files.settings["truncation_side"] == "left";
        let direction =
            if is_left { TruncationDirection::Left } else { TruncationDirection::Right };
        let steps = Arc::make_mut(&mut self.steps);
        // Set in two steps, so that a limit that is too small is an error where it is used.
        let cut = TruncationParams { max_length: usize::MAX, direction, ..Default::default() };
        steps.with_truncation(Some(cut)).expect("it has no stride");
        steps.get_truncation_mut().expect("it was just set").max_length = tokens;
        self
    }

    /// Writes special tokens such as `<|im_end|>` when it decodes, where it would leave them out.
    #[must_use]
    pub fn keep_special(self) -> Self {
        Self { keeps_special: true, ..self }
    }

    /// A text's tokens, with the special ones that the model expects around it, such as `[CLS]`.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        self.encoding(text, None, true).map(|encoding| ids(&encoding))
    }

    /// A text's tokens, with none added.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<i64>> {
        self.encoding(text, None, false).map(|encoding| ids(&encoding))
    }

    /// The bytes of the text that each token of [`encode`](Self::encode) stands for, as a labeller
    /// of tokens needs. The range of an added token is empty.
    pub fn spans(&self, text: &str) -> Result<Vec<Range<usize>>> {
        let encoding = self.encoding(text, None, true)?;
        Ok(encoding.get_offsets().iter().map(|&(start, end)| start..end).collect())
    }

    pub(super) fn encoding(
        &self,
        text: &str,
        second: Option<&str>,
        is_framed: bool,
    ) -> Result<Encoding> {
        let frame = self.steps.get_post_processor().filter(|_| is_framed);
        let added = frame.map_or(0, |frame| frame.added_tokens(second.is_some()));
        let limit = self.steps.get_truncation().map_or(usize::MAX, |cut| cut.max_length);
        ensure!(limit > added, Argument, "a limit of {limit} tokens leaves no room for a text");
        let input: EncodeInput<'_> = second.map_or(text.into(), |second| (text, second).into());
        self.steps.encode(input, is_framed).map_err(refused)
    }

    /// The text of some tokens, without the special ones. A number past the vocabulary has no text,
    /// since many models score more tokens than their tokenizer has.
    ///
    /// # Errors
    ///
    /// If a number is negative.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let id =
            |&token: &i64| u32::try_from(token).map_err(|_| error!(Index, "{token} is no token"));
        let ids = tokens.iter().map(id).collect::<Result<Vec<_>>>()?;
        self.steps.decode(&ids, !self.keeps_special).map_err(refused)
    }

    /// The number of a token as the vocabulary spells it, such as `<|im_end|>`.
    pub fn token(&self, spelling: &str) -> Option<i64> {
        self.steps.token_to_id(spelling).map(i64::from)
    }

    /// The token that ends a text, if there is one: the checkpoint's `eos_token`, or else
    /// GPT-2's or RoBERTa's, whose files name none.
    pub fn end_token(&self) -> Option<i64> {
        match files::special(&self.files.settings, "eos_token") {
            Some(named) => self.token(named),
            None => self.token("<|endoftext|>").or_else(|| self.token("</s>")),
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer(of {})", self.files.source)
    }
}
