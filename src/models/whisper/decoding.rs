//! Generating with Whisper: its prompts, and the tokens that it must not say.

use std::fmt;

use super::{Spectrograms, Whisper, WhisperConfig, languages};
use crate::Result;
use crate::models::layers::DecoderCache;
use crate::models::transformer::{check_prompt, check_tokens};
use crate::models::{Batch, ConfigFile, Decoder, NextLogits, Request, Seq};
use crate::prelude::*;

/// What to make of speech. By default it is written down in its own language, unless the
/// checkpoint's `generation_config.json` names a language or a task.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transcription {
    language: Option<String>,
    translates: bool,
    max_tokens: Option<usize>,
}

impl Transcription {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the spoken language, as `de` or `German`, so that it is not detected.
    pub fn language(self, language: impl Into<String>) -> Self {
        Self { language: Some(language.into()), ..self }
    }

    /// Translates into English.
    pub fn translate(self) -> Self {
        Self { translates: true, ..self }
    }

    /// Ends each text after this many tokens. The default is as many as the context holds.
    pub fn max_tokens(self, count: usize) -> Self {
        Self { max_tokens: Some(count), ..self }
    }
}

/// A [`Whisper`] that has heard some sounds, as a [`Decoder`]. Give it one request for each, with
/// its [prompt](Self::prompts). It never chooses the checkpoint's `suppress_tokens`, nor
/// `begin_suppress_tokens` first.
pub struct Decoding<'a, C: WhisperConfig, E: Float = f32, D: Device = Cpu> {
    model: &'a Whisper<C, E, D>,
    settings: &'a ConfigFile,
    cache: DecoderCache<C::Heads, E, D>,
    suppressed: Vec<i64>,
    suppressed_first: Vec<i64>,
}

impl<C: WhisperConfig, E: Float, D: Device> Whisper<C, E, D> {
    /// The greedy tokens of each sound's text, with no prompt, timestamps or end token.
    ///
    /// ```
    /// use tensure::models::whisper::Transcription;
    /// use tensure::models::{AnySize, Batch, Whisper};
    /// use tensure::prelude::*;
    ///
    /// # let (folder, frames) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models/families/whisper"), 12);
    /// let dev = Cpu::default();
    /// let model = Whisper::<AnySize>::pretrained(&dev, folder)?;
    /// let sound = dev.zeros_like((Batch(2), model.mels(), frames));
    /// let texts = model.transcribe(&sound, &Transcription::new().language("German"))?;
    /// assert_eq!(texts.len(), 2);
    /// # Ok::<(), tensure::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`decoding`](Self::decoding) and [`Decoding::prompts`], or if the tokens that were
    /// asked for outgrow the context.
    pub fn transcribe<Frames: Dim>(
        &self,
        sound: &Spectrograms<C::Mels, Frames, E, D>,
        options: &Transcription,
    ) -> Result<Vec<Vec<i64>>> {
        let decoding = self.decoding(sound)?;
        let prompts = decoding.prompts(options)?;
        let requests = prompts.iter().map(|prompt| {
            let room = self.decoder.context().saturating_sub(prompt.len());
            Request::new(prompt, options.max_tokens.unwrap_or(room))
        });
        Ok(decoding.generate(requests)?.finish()?.into_iter().map(|text| text.tokens).collect())
    }

    /// Encodes the sounds, to [generate](Decoder::generate) from or to [search](Decoder::beam_search).
    ///
    /// # Errors
    ///
    /// If the spectrograms have other sizes than the model takes, or the checkpoint's settings for
    /// generation could not be read.
    pub fn decoding<Frames: Dim>(
        &self,
        sound: &Spectrograms<C::Mels, Frames, E, D>,
    ) -> Result<Decoding<'_, C, E, D>> {
        let settings = self.generation.settings()?;
        Ok(Decoding {
            model: self,
            settings,
            suppressed: settings.integers("suppress_tokens")?,
            suppressed_first: settings.integers("begin_suppress_tokens")?,
            cache: no_grad(|| self.decoder.try_cache(&self.encoder.try_forward(sound)?))?,
        })
    }
}

impl<C: WhisperConfig, E: Float, D: Device> Decoding<'_, C, E, D> {
    /// The code of the likeliest language of each sound, such as `de`.
    ///
    /// # Errors
    ///
    /// If the checkpoint lists no languages, as one for English alone does not.
    pub fn languages(&self) -> Result<Vec<String>> {
        let names = self.settings.keys("lang_to_id")?;
        ensure!(!names.is_empty(), Argument, "the checkpoint has no `lang_to_id` to choose from");
        let tokens = names.iter().map(|name| self.token(&format!("lang_to_id.{name}")));
        let tokens: Vec<_> = tokens.collect::<Result<_>>()?;
        let starts = vec![self.token("decoder_start_token_id")?; self.cache.batch().0];
        let logits = no_grad(|| next_logits(self.model, &starts, &mut self.cache.clone()))?;
        let tokens = logits.device().try_tensor_from_vec(tokens, (names.len(),))?;
        let best = logits.try_index_select(Axis::<1>, &tokens)?.try_argmax_along(Axis::<1>)?;
        Ok(best.try_to_vec()?.iter().map(|&best| languages::code(names[best as usize])).collect())
    }

    /// The tokens that each sound's text follows: the start, the language, the task and "no
    /// timestamps". A model for English alone has no language and no task.
    ///
    /// # Errors
    ///
    /// If the checkpoint does not know the language or the task.
    pub fn prompts(&self, options: &Transcription) -> Result<Vec<Vec<i64>>> {
        let (settings, rows) = (self.settings, self.cache.batch().0);
        let language = options.language.as_deref().or(settings.text("language")?);
        let language = language.map(languages::code);
        let task = options.translates.then_some("translate").or(settings.text("task")?);
        // Older checkpoints state their prompt as pairs of a place and a token.
        let forced = |place: usize| settings.integer(&format!("forced_decoder_ids.{place}.1"));
        let mut prompts = vec![vec![self.token("decoder_start_token_id")?]; rows];

        let mut rest = Vec::new();
        if settings.contains("lang_to_id") {
            let is_free = language.is_none() && task.is_none();
            let forced = |place| Ok::<_, crate::Error>(forced(place)?.filter(|_| is_free));
            let tokens = match (language, forced(0)?) {
                (_, Some(token)) => vec![token; rows],
                (Some(code), _) => vec![self.language_token(&code)?; rows],
                _ => (self.languages()?.iter().map(|code| self.language_token(code)))
                    .collect::<Result<_>>()?,
            };
            prompts.iter_mut().zip(tokens).for_each(|(prompt, token)| prompt.push(token));
            let task = format!("task_to_id.{}", task.unwrap_or("transcribe"));
            rest.push(forced(1)?.map_or_else(|| self.token(&task), Ok)?);
        } else {
            let is_english = settings.flag("is_multilingual")? == Some(false);
            ensure!(
                language.is_none_or(|code| is_english && code == "en") && !options.translates,
                Argument,
                "the checkpoint has no `lang_to_id`, so it takes no language and does not translate"
            );
            while let Some(token) = forced(rest.len())? {
                rest.push(token);
            }
        }
        let last = settings.integer("no_timestamps_token_id")?;
        rest.extend(last.filter(|token| !rest.contains(token)));
        prompts.iter_mut().for_each(|prompt| prompt.extend(&rest));
        Ok(prompts)
    }

    fn language_token(&self, code: &str) -> Result<i64> {
        let token = self.settings.integer(&format!("lang_to_id.<|{code}|>"))?;
        token.ok_or_else(|| error!(Argument, "`{code}` is not among the checkpoint's languages"))
    }

    fn token(&self, key: &str) -> Result<i64> {
        let token = self.settings.integer(key)?;
        let token = token.ok_or_else(|| error!(Format, "the checkpoint has no `{key}`"))?;
        check_tokens(&[token], self.vocab()).map(|()| token)
    }

    fn vocab(&self) -> usize {
        self.model.proj_out.weight.shape().0.size()
    }
}

/// The logits after the last of each row's new tokens, which lie one row after the other.
fn next_logits<C: WhisperConfig, E: Float, D: Device>(
    model: &Whisper<C, E, D>,
    tokens: &[i64],
    cache: &mut DecoderCache<C::Heads, E, D>,
) -> Result<NextLogits<D>> {
    let (decoder, batch) = (&model.decoder, cache.batch());
    let shape = (batch, Seq(tokens.len().checked_div(batch.0).unwrap_or(1)));
    let tokens = decoder.norm.weight.tensor().device().try_tensor_from_vec(tokens, shape)?;
    let states = decoder.try_forward(&decoder.embed_tokens.try_forward(&tokens)?, cache)?;
    let last = states.try_select(states.axis(Seq), -1)?;
    model.proj_out.try_forward(&last)?.try_to_dtype()?.try_realize()
}

impl<C: WhisperConfig, E: Float, D: Device> Decoder<D> for Decoding<'_, C, E, D> {
    fn check(&self, prompt: &[i64], count: usize) -> Result<()> {
        check_prompt(prompt, count, self.vocab(), self.model.decoder.context())
    }

    fn start(&mut self, prompts: &[&[i64]], _count: usize) -> Result<NextLogits<D>> {
        let (Batch(sounds), count) = (self.cache.batch(), prompts.len());
        ensure!(count == sounds, Shape, "there are {sounds} sounds, but {count} requests");
        let are_alike = prompts.windows(2).all(|pair| pair[0].len() == pair[1].len());
        ensure!(are_alike, Shape, "Whisper's prompts in one batch must have one length");
        next_logits(self.model, &prompts.concat(), &mut self.cache)
    }

    fn advance(&mut self, tokens: &[i64]) -> Result<NextLogits<D>> {
        next_logits(self.model, tokens, &mut self.cache)
    }

    fn reorder(&mut self, rows: &[usize]) -> Result<()> {
        self.cache.try_reorder(rows)
    }

    fn end_tokens(&self) -> Result<Vec<i64>> {
        self.model.generation.end_tokens()
    }

    fn adjust(&self, generated: &[i64], logits: &mut [f32]) {
        let first = self.suppressed_first.iter().filter(|_| generated.is_empty());
        for &token in self.suppressed.iter().chain(first) {
            if let Some(logit) = usize::try_from(token).ok().and_then(|at| logits.get_mut(at)) {
                *logit = f32::NEG_INFINITY;
            }
        }
    }
}

impl<C: WhisperConfig, E: Float, D: Device> fmt::Debug for Decoding<'_, C, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Decoding(sounds={}, len={})", self.cache.batch().0, self.cache.len())
    }
}
