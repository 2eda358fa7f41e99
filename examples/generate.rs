//! Continues a text:
//! `cargo run --release --features models --example generate -- --prompt "Once upon a time"`.

mod support;

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use support::{Backend, Outcome, Program};
use tensure::models::{
    AnySize, Batch, Gpt2, LanguageCache, LanguageModel, Llama, Message, Pretrained, Sampling, Seq,
    Source, Tokenizer,
};
use tensure::prelude::*;

/// Prints a prompt, and its continuation as it comes.
#[derive(Parser)]
struct Options {
    /// A GPT-2 or a Llama such as HuggingFaceTB/SmolLM2-135M-Instruct, by its name on the hub or its
    /// folder, or a Llama in FILE.gguf or hf://OWNER/MODEL/FILE.gguf
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add; the model can end the text before that
    #[arg(long, value_name = "N", default_value_t = 32)]
    tokens: usize,
    /// Takes the likeliest token each time
    #[arg(long, conflicts_with_all = ["temperature", "top_k", "top_p"])]
    greedy: bool,
    #[arg(long, default_value_t = 1.0)]
    temperature: f64,
    #[arg(long, default_value_t = 50)]
    top_k: usize,
    #[arg(long, default_value_t = 1.0)]
    top_p: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Puts the prompt in the model's chat template, as the user's message
    #[arg(long)]
    chat: bool,
    /// Keeps half-precision weights in that type, in half of the memory
    #[arg(long)]
    keep_half: bool,
    /// Keeps the keys and values of earlier tokens in f16, in half of the memory
    #[arg(long)]
    f16_cache: bool,
    /// Prints the model's perplexity on the prompt, and adds nothing
    #[arg(long)]
    perplexity: bool,
    #[arg(long, value_enum, default_value = "cpu")]
    device: Backend,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.main(options.device)
}

impl Program for Options {
    fn run<D: Device>(&self, dev: &D) -> Outcome {
        dev.seed(self.seed);
        let source = Source::from(&self.model);
        let is_gpt2 = source.config()?.text("model_type")? == Some("gpt2");
        // Before the weights, which can then take the memory that building it leaves.
        let tokenizer = Tokenizer::from_pretrained(&source)?.keep_special();
        let options =
            if self.keep_half { LoadOptions::new().keep_half() } else { LoadOptions::new() };
        if is_gpt2 {
            self.write(
                &Gpt2::<AnySize, f32, D>::from_pretrained_with(dev, &source, options)?,
                &source,
                &tokenizer,
            )
        } else {
            self.write(
                &Llama::<AnySize, f32, D>::from_pretrained_with(dev, &source, options)?,
                &source,
                &tokenizer,
            )
        }
    }
}

impl Options {
    /// Scores each token but the first, a few at a time, since the logits of all would be large.
    fn score<D: Device>(&self, model: &impl LanguageModel<f32, D>, tokens: &[i64]) -> Outcome {
        let Some((_, targets @ [_, ..])) = tokens.split_first() else {
            return Err("a perplexity takes a prompt of two tokens or more".into());
        };
        let mut cache = if self.f16_cache { LanguageCache::in_f16() } else { LanguageCache::new() };
        let (dev, count, mut total) = (model.device(), targets.len(), 0.0);
        for (seen, next) in tokens[..count].chunks(64).zip(targets.chunks(64)) {
            let seen = dev.tensor_from_vec(seen, (Batch(1), Seq(seen.len())));
            let logits = model.try_forward_cached(&seen, &mut cache)?.select(Axis::<0>, 0);
            let loss = cross_entropy(&logits, &dev.tensor_from_vec(next, (Seq(next.len()),)));
            total += f64::from(loss.item()) * next.len() as f64;
        }
        Ok(writeln!(
            stdout(),
            "perplexity {:.4} over {count} tokens",
            (total / count as f64).exp()
        )?)
    }

    fn write<D: Device>(
        &self,
        model: &impl LanguageModel<f32, D>,
        source: &Source,
        tokenizer: &Tokenizer,
    ) -> Outcome {
        let prompt = if self.chat {
            tokenizer.encode_chat(&[Message::user(&self.prompt)])?
        } else {
            tokenizer.encode(&self.prompt)?
        };
        if self.perplexity {
            return self.score(model, &prompt);
        }
        let temperature = if self.greedy { 0.0 } else { self.temperature };
        let sampling = Sampling::new().temperature(temperature).top_k(self.top_k).top_p(self.top_p);
        let ends = source.config()?.numbers("eos_token_id")?.unwrap_or_default();
        let tokens = model.generate(&prompt, self.tokens, sampling)?;
        let tokens = if self.f16_cache { tokens.cache_in_f16() } else { tokens };

        let mut out = stdout().lock();
        write!(out, "{}{}", self.prompt, if self.chat { "\n" } else { "" })?;
        out.flush()?;
        let mut text = tokenizer.stream(&prompt)?;
        for token in tokens.until(ends.into_iter().map(|end| end as i64)) {
            write!(out, "{}", text.push(token?)?)?;
            out.flush()?;
        }
        Ok(writeln!(out, "{}", text.finish()?)?)
    }
}
