//! Teaches a language model a text, with LoRA:
//! `cargo run --release --features models --example lora -- examples/data/lighthouse.txt --save adapter`.

mod support;

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use support::{Backend, Outcome, Program};
use tensure::models::{AnySize, Batch, Llama, Pretrained, Seq, Source, Tokenizer};
use tensure::models::{load_adapter, save_adapter};
use tensure::nn::{Lora, Quantization, quantize};
use tensure::prelude::*;

/// Trains an adapter to predict each next token of a text, and prints the loss of each step.
#[derive(Parser)]
struct Options {
    /// A text in UTF-8. It is read in order, and from the start again when it ends
    text: PathBuf,
    /// Where the adapter goes, for PEFT or for `generate --adapter FOLDER`
    #[arg(long, value_name = "FOLDER")]
    save: PathBuf,
    /// A Llama, by its name on the hub, its folder or its GGUF file
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Goes on from this adapter, and not from a new one
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["rank", "alpha", "targets"])]
    adapter: Option<String>,
    #[arg(long, default_value_t = 8)]
    rank: usize,
    #[arg(long, default_value_t = 16.0)]
    alpha: f64,
    /// The ends of the layers' paths, such as q_proj,v_proj [default: all but the last layer]
    #[arg(long, value_delimiter = ',')]
    targets: Option<Vec<String>>,
    #[arg(long, default_value_t = 30)]
    steps: usize,
    /// The pieces of the text in each step
    #[arg(long, default_value = "4")]
    batch: NonZero<u16>,
    /// The tokens in each piece
    #[arg(long, default_value = "128")]
    length: NonZero<u16>,
    #[arg(long, default_value_t = 1e-3)]
    learning_rate: f64,
    /// Keeps half-precision weights in that type, in half of the memory
    #[arg(long)]
    keep_half: bool,
    /// Holds the model's weights in blocks, such as Q8_0 or Q4_K
    #[arg(long, value_name = "FORMAT")]
    quantize: Option<Quantization>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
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
        let tokens = self.tokens(&source)?;
        let mut model = self.adapted(dev, &source)?;
        // Made now, so that a mistake in its name costs no training.
        std::fs::create_dir_all(&self.save).map_err(|e| format!("{}: {e}", self.save.display()))?;

        let shape = (Batch(self.batch.get().into()), Seq(self.length.get().into()));
        let count = shape.0.size() * shape.1.size();
        let batch_from = |start: usize| {
            let run = (start..start + count).map(|at| tokens[at % tokens.len()]);
            dev.try_tensor_from_vec(Vec::from_iter(run), shape)
        };
        let mut optimizer = AdamW::new(self.learning_rate).weight_decay(0.0);
        for step in 0..self.steps {
            let (seen, next) = (batch_from(step * count)?, batch_from(step * count + 1)?);
            let loss = cross_entropy(&model.try_forward(&seen)?, &next);
            writeln!(stdout(), "step {}: loss {:.5}", step + 1, loss.item())?;
            if !loss.item().is_finite() {
                return Err("training diverged, so nothing is saved; lower --learning-rate".into());
            }
            optimizer.step(&mut model, &loss.try_backward()?)?;
        }
        Ok(save_adapter(&model, &self.save, &self.model)?)
    }
}

impl Options {
    /// The text's tokens, and the one that ends a text.
    fn tokens(&self, source: &Source) -> Outcome<Vec<i64>> {
        let name = self.text.display();
        let text =
            std::fs::read_to_string(&self.text).map_err(|error| format!("{name}: {error}"))?;
        // As Windows saves it, a text would teach the model other tokens for the ends of its lines.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if text.trim().is_empty() || text.contains('\0') {
            return Err(format!("{name} holds no text in UTF-8").into());
        }
        let tokenizer = Tokenizer::from_pretrained(source)?;
        Ok(tokenizer.encode(&text)?.into_iter().chain(tokenizer.end_token()).collect())
    }

    fn adapted<D: Device>(&self, dev: &D, source: &Source) -> Outcome<Llama<AnySize, f32, D>> {
        let is_narrow = self.keep_half || self.quantize.is_some();
        let options = if is_narrow { LoadOptions::new().keep_half() } else { LoadOptions::new() };
        let mut model = Llama::from_pretrained_with(dev, source, options)?;
        if let Some(format) = self.quantize {
            quantize(&mut model, format)?;
        }
        let lora = Lora::new(self.rank).alpha(self.alpha);
        match (&self.adapter, &self.targets) {
            (Some(adapter), _) => load_adapter(&mut model, adapter)?,
            (None, Some(targets)) => lora.targets(targets).attach(&mut model)?,
            (None, None) => lora.attach(&mut model)?,
        }
        model.train();
        Ok(model)
    }
}
