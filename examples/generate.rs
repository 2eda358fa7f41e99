//! Continues texts:
//! `cargo run --release --features models --example generate -- --prompt "Once upon a time"`.

mod support;

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use support::{Backend, Outcome, Program};
use tensure::models::{
    AnyLlama, AnySize, Batch, Beams, CachedDecoder, Completion, Decoder, Finish, Gpt2,
    LanguageCache, LanguageModel, Message, Pretrained, Request, Sampling, Seq, Source, T5,
    Tokenizer, load_adapter,
};
use tensure::prelude::*;

/// The options that only sampling has.
const SAMPLING: [&str; 4] = ["temperature", "top_k", "top_p", "min_p"];

/// Prints each prompt and its continuation. That of a lone prompt is printed as it comes.
#[derive(Parser)]
struct Options {
    /// A GPT-2, Llama, Mistral, Qwen2, Qwen3 or T5, such as HuggingFaceTB/SmolLM2-135M-Instruct, by its
    /// name on the hub or its folder; or a Llama in FILE.gguf or hf://OWNER/MODEL/FILE.gguf
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    /// A LoRA adapter in PEFT's format, by its folder or its name on the hub
    #[arg(long, value_name = "FOLDER")]
    adapter: Option<String>,
    /// Give it several times for a batch
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, required = true)]
    prompt: Vec<String>,
    /// Puts each prompt in the model's chat template, as the user's message
    #[arg(long)]
    chat: bool,
    /// The most tokens to add; the model can end the text before that
    #[arg(long, value_name = "N", default_value_t = 32)]
    tokens: usize,
    /// Ends a text before this string; give it several times for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Takes the likeliest token each time
    #[arg(long, conflicts_with_all = SAMPLING)]
    greedy: bool,
    /// Searches with this many beams, and prints the best text
    #[arg(long, value_name = "N", conflicts_with_all = SAMPLING)]
    beams: Option<usize>,
    /// A greater one makes the beams favour longer texts
    #[arg(long, default_value_t = 1.0, requires = "beams", allow_negative_numbers = true)]
    length_penalty: f64,
    #[arg(long, default_value_t = 1.0)]
    temperature: f64,
    #[arg(long, default_value_t = 50)]
    top_k: usize,
    #[arg(long, default_value_t = 1.0)]
    top_p: f64,
    #[arg(long, default_value_t = 0.0)]
    min_p: f64,
    #[arg(long, default_value_t = 1.0)]
    repetition_penalty: f64,
    /// The seed of each prompt's draws
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Prints a line of JSON for each prompt, with the tokens and their log probabilities
    #[arg(long)]
    json: bool,
    /// Adds to that the likeliest tokens at each step
    #[arg(long, value_name = "N", default_value_t = 0, requires = "json")]
    top_log_probs: usize,
    /// Keeps half-precision weights in that type, in half of the memory
    #[arg(long)]
    keep_half: bool,
    /// Keeps the keys and values of earlier tokens in f16, in half of the memory
    #[arg(long)]
    f16_cache: bool,
    /// Prints the model's perplexity on each prompt, and adds nothing
    #[arg(long, conflicts_with = "json")]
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
        let source = Source::from(&self.model);
        let config =
            source.config()?.family(&["gpt2", "llama", "mistral", "qwen2", "qwen3", "t5"])?;
        // Before the weights, which can then take the memory that building it leaves.
        let tokenizer = Tokenizer::from_pretrained(&source)?.keep_special();
        let encode = |prompt: &String| match self.chat {
            true => tokenizer.encode_chat(&[Message::user(prompt)]),
            false => tokenizer.encode(prompt),
        };
        let prompts = self.prompt.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
        match config.text("model_type")? {
            Some("t5") if self.perplexity || self.f16_cache => {
                Err("--perplexity and --f16-cache are not for a T5".into())
            }
            Some("t5") => {
                let model: T5<AnySize, f32, D> = self.load(dev, &source)?;
                self.write(model.decoding(), &tokenizer, &prompts, false)
            }
            Some("gpt2") => self.run_model(
                &self.load::<Gpt2<AnySize, f32, D>, D>(dev, &source)?,
                &tokenizer,
                &prompts,
            ),
            _ => self.run_model(
                &self.load::<AnyLlama<f32, D>, D>(dev, &source)?,
                &tokenizer,
                &prompts,
            ),
        }
    }
}

impl Options {
    fn load<M: Pretrained<D>, D: Device>(&self, dev: &D, source: &Source) -> Outcome<M> {
        let options =
            if self.keep_half { LoadOptions::new().keep_half() } else { LoadOptions::new() };
        let mut model = M::from_pretrained_with(dev, source, options)?;
        if let Some(adapter) = &self.adapter {
            load_adapter(&mut model, adapter)?;
            model.freeze();
        }
        Ok(model)
    }

    fn run_model<D: Device>(
        &self,
        model: &impl LanguageModel<f32, D>,
        tokenizer: &Tokenizer,
        prompts: &[Vec<i64>],
    ) -> Outcome {
        if self.perplexity {
            return prompts.iter().try_for_each(|prompt| self.score(model, prompt));
        }
        let decoder = CachedDecoder::new(model);
        let decoder = if self.f16_cache { decoder.cache_in_f16() } else { decoder };
        self.write(decoder, tokenizer, prompts, !self.chat)
    }

    /// A text that `continues` its prompt follows it directly, and an answer starts a line.
    fn write<D: Device>(
        &self,
        decoder: impl Decoder<D>,
        tokenizer: &Tokenizer,
        prompts: &[Vec<i64>],
        continues: bool,
    ) -> Outcome {
        let temperature = if self.greedy || self.beams.is_some() { 0.0 } else { self.temperature };
        let sampling = Sampling::new()
            .temperature(temperature)
            .top_k(self.top_k)
            .top_p(self.top_p)
            .min_p(self.min_p);
        let request = |prompt: &Vec<i64>| -> Outcome<_> {
            Ok(Request::new(prompt, self.tokens)
                .sampling(sampling)
                .seed(self.seed)
                .repetition_penalty(self.repetition_penalty)
                .top_log_probs(self.top_log_probs)
                .text(tokenizer.stream(if continues { prompt } else { &[] })?)
                .stop(&self.stop))
        };
        let requests = prompts.iter().map(request).collect::<Outcome<Vec<_>>>()?;
        let (mut out, gap) = (stdout().lock(), if continues { "" } else { "\n" });

        let completions = if let Some(count) = self.beams {
            let beams = Beams::new(count).length_penalty(self.length_penalty);
            decoder
                .beam_search(requests, beams)?
                .into_iter()
                .map(|mut best| best.remove(0))
                .collect()
        } else if self.json || prompts.len() > 1 {
            decoder.generate(requests)?.finish()?
        } else {
            let steps = decoder.generate(requests)?;
            write!(out, "{}{gap}", self.prompt[0])?;
            out.flush()?;
            for step in steps {
                write!(out, "{}", step?.text)?;
                out.flush()?;
            }
            return Ok(writeln!(out)?);
        };
        for (number, (prompt, completion)) in self.prompt.iter().zip(&completions).enumerate() {
            match (self.json, number) {
                (true, _) => writeln!(out, "{}", as_json(prompt, completion))?,
                (false, 0) => writeln!(out, "{prompt}{gap}{}", completion.text)?,
                (false, _) => writeln!(out, "\n{prompt}{gap}{}", completion.text)?,
            }
        }
        Ok(())
    }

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
}

fn as_json(prompt: &str, completion: &Completion) -> serde_json::Value {
    let steps = || completion.log_probs.iter();
    json!({
        "prompt": prompt,
        "text": completion.text,
        "tokens": completion.tokens,
        "log_probs": Vec::from_iter(steps().map(|step| step.chosen)),
        "top_log_probs": Vec::from_iter(steps().map(|step| &step.top)),
        "finish": match completion.finish {
            Finish::EndToken(_) => "end token",
            Finish::Stop(_) => "stop string",
            _ => "length",
        },
    })
}
