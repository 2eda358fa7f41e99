//! Turns texts into vectors: `cargo run --release --features models --example embed -- "A cat" "A dog"`.

mod support;

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Parser;
use support::{Backend, Outcome, Program};
use tensure::models::{AnySize, Batch, Bert, Pretrained, Source, Tokenizer};
use tensure::prelude::*;

/// Prints a JSON array for each text: the normalised mean of its tokens' states.
#[derive(Parser)]
struct Options {
    #[arg(required = true, value_name = "TEXT")]
    texts: Vec<String>,
    /// A BERT, by its name on the hub or its folder
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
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
        let model = Bert::<AnySize, f32, D>::from_pretrained(dev, &source)?;
        let batch = Tokenizer::from_pretrained(&source)?.pad_right().batch(dev, &self.texts)?;
        let vectors = model.try_embed(&batch.tokens, &batch.mask)?;
        for vector in vectors.unbind(vectors.axis(Batch)) {
            writeln!(stdout(), "{}", serde_json::to_string(&vector.try_to_vec()?)?)?;
        }
        Ok(())
    }
}
