//! Names what an image shows: `cargo run --release --features models --example classify -- cat.jpg`.

mod support;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use support::{Backend, Outcome, Program};
use tensure::models::{AnySize, ImageProcessor, Pretrained, ResNet18, ResNet50, Source, Vit};
use tensure::prelude::*;

/// timm's checkpoints do not name their classes.
const CLASSES: &str = include_str!("data/imagenet_classes.txt");

/// Prints the five likeliest classes of an image: probability, number and name.
#[derive(Parser)]
struct Options {
    /// A JPEG or PNG file
    image: PathBuf,
    /// A ViT such as google/vit-base-patch16-224, or a ResNet-18 or ResNet-50 such as
    /// timm/resnet50.a1_in1k, by its name on the hub or its folder
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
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
        let config = source.config()?;
        let image = ImageProcessor::from_pretrained(&source)?.load(dev, &[&self.image])?;

        let (logits, names) = if config.text("model_type")? == Some("vit") {
            let model = Vit::<AnySize, f32, D>::from_pretrained(dev, source)?;
            (model.try_forward(&image)?, model.labels)
        } else {
            let logits = match config.text("architecture")? {
                Some("resnet50") => ResNet50::from_pretrained(dev, source)?.try_forward(&image)?,
                _ => ResNet18::from_pretrained(dev, source)?.try_forward(&image)?,
            };
            (logits.try_realize()?, CLASSES.lines().map(String::from).collect())
        };
        let (best, classes) = logits.softmax(Axis::<1>).topk(Axis::<1>, names.len().min(5));
        for (probability, class) in best.to_vec().into_iter().zip(classes.to_vec()) {
            writeln!(stdout(), "{probability:.4}\t{class}\t{}", names[class as usize])?;
        }
        Ok(())
    }
}
