//! Teaches ResNet-18 new classes:
//! `cargo run --release --features models --example finetune -- FOLDER`.

mod folder;
#[path = "../support/mod.rs"]
mod support;

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use support::{Backend, Outcome, Program};
use tensure::models::resnet::{Body, Images, ResNet18Config};
use tensure::models::{Batch, ImageProcessor, Pretrained, ResNet18, Source};
use tensure::prelude::*;

dim!(Class);

/// Trains a new head and the last block of ResNet-18, and prints its accuracy on every fifth image
/// of each class, which it does not train on.
#[derive(Parser)]
struct Options {
    /// Has a subfolder of JPEG and PNG files for each class
    folder: PathBuf,
    #[arg(long, default_value_t = 3)]
    epochs: usize,
    #[arg(long, default_value = "32")]
    batch: NonZero<usize>,
    #[arg(long, default_value_t = 1e-3)]
    learning_rate: f64,
    /// The side, in pixels, that images are scaled to
    #[arg(long, default_value_t = 224, value_parser = clap::value_parser!(u32).range(1..=4096))]
    size: u32,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Writes the final weights here, as safetensors, with the classes' names as the value `classes`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// A ResNet-18, by its name on the hub or its folder
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    #[arg(long, value_enum, default_value = "cpu")]
    device: Backend,
}

#[derive(Module)]
struct Classifier<D: Device> {
    #[module(rename = "")]
    body: Body<ResNet18Config, f32, D>,
    fc: LinearOf<Const<512>, Class, f32, D>,
}

impl<D: Device> Classifier<D> {
    fn forward(&self, images: &Images<usize, usize, f32, D>) -> Tensor<(Batch, Class), f32, D> {
        self.fc.forward(&self.body.forward(images))
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.main(options.device)
}

impl Program for Options {
    fn run<D: Device>(&self, dev: &D) -> Outcome {
        dev.seed(self.seed);
        let classes = folder::classes(&self.folder)?;
        let source = Source::from(&self.model);
        let side = self.size as usize;
        let processor = ImageProcessor::from_pretrained(&source)?.square(side);
        let [train, test] = folder::read(dev, &classes, &processor, side)?;
        let batch = Batch(self.batch.get());
        let (mut train, mut test) =
            (Loader::new(train, batch).shuffled(self.seed), Loader::new(test, batch));

        // The norms stay in eval mode, since a few images would spoil their statistics.
        let mut body = ResNet18::from_pretrained(dev, source)?.body;
        body.layer4.last_block().unfreeze();
        let mut model =
            Classifier { body, fc: LinearOf::with_sizes(dev, Const, Class(classes.len())) };
        let steps = self.epochs.saturating_mul(train.len()).max(1);
        let mut optimizer =
            AdamW::new(self.learning_rate).schedule(Schedule::cosine(steps as u64, 0.0));

        for epoch in 1..=self.epochs {
            let (bar, mut total) = (support::progress(format!("epoch {epoch}"), train.len()), 0.0);
            for (bytes, labels) in bar.wrap_iter(train.epoch()) {
                let loss = cross_entropy(&model.forward(&processor.normalize(&bytes)?), &labels);
                total += loss.item() * labels.numel() as f32;
                optimizer.step(&mut model, &loss.backward())?;
            }
            bar.finish_and_clear();
            eprintln!("epoch {epoch}: loss {:.4}", total / train.dataset().len() as f32);
        }

        let mut correct = 0;
        for (bytes, labels) in test.epoch() {
            let images = processor.normalize(&bytes)?;
            let logits = no_grad(|| model.forward(&images));
            correct += logits.argmax_along(logits.axis(Class)).eq(&labels).sum().item();
        }
        writeln!(stdout(), "test accuracy: {:.4}", correct as f64 / test.dataset().len() as f64)?;
        if let Some(path) = &self.save {
            let mut state = model.state_dict()?;
            let names: Vec<_> = classes.iter().map(|class| &class.name).collect();
            state.set_value("classes", serde_json::to_string(&names)?);
            state.save(path)?;
        }
        Ok(())
    }
}
