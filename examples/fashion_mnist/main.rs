//! Trains a classifier of clothes on Fashion-MNIST:
//! `cargo run --release --example fashion_mnist -- --model mlp --epochs 5`.

mod data;
mod models;
mod plot;
#[path = "../support/mod.rs"]
mod support;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use data::{Batch, Images, Labels};
use models::Scores;
use support::{Backend, Outcome, Program};
use tensure::prelude::*;

/// Trains a classifier on Fashion-MNIST and prints its accuracy on the test images.
#[derive(Parser)]
struct Options {
    #[arg(long, value_enum, default_value = "mlp")]
    model: Model,
    #[arg(long, default_value_t = 5)]
    epochs: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, value_enum, default_value = "cpu")]
    device: Backend,
    /// A folder with the four IDX files, gzipped or not [default: Debian's copy, or else a download]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Saves the run here as it goes, and resumes from here if the file exists
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// The steps between checkpoints; the end of an epoch has one too
    #[arg(long, value_name = "STEPS", default_value = "100")]
    checkpoint_every: NonZero<u64>,
    /// Writes the final weights here, as safetensors
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Draws the loss curve here, as SVG
    #[arg(long, value_name = "FILE", default_value = "loss.svg")]
    plot: PathBuf,
    /// Prints the loss of each of the first steps
    #[arg(long, value_name = "STEPS", default_value_t = 0)]
    print_losses: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Model {
    Mlp,
    Cnn,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.main(options.device)
}

impl Program for Options {
    fn run<D: Device>(&self, dev: &D) -> Outcome {
        // A mistyped folder should show now, not after the training.
        for path in [&self.checkpoint, &self.save].into_iter().flatten().chain([&self.plot]) {
            if let Some(folder) =
                path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir())
            {
                return Err(format!(
                    "cannot write {}: there is no folder {}",
                    path.display(),
                    folder.display()
                )
                .into());
            }
        }
        dev.seed(self.seed);
        match self.model {
            Model::Mlp => self.train(dev, models::mlp(dev)),
            Model::Cnn => self.train(dev, models::cnn(dev)),
        }
    }
}

impl Options {
    fn train<D: Device>(
        &self,
        dev: &D,
        mut model: impl Module + Forward<Images<D>, Output = Scores<D>>,
    ) -> Outcome {
        let [training, test] = data::load(dev, self.data.as_deref())?;
        let mut loader = Loader::new(training, Batch(128)).shuffled(self.seed);
        let steps = self.epochs.saturating_mul(loader.len()) as u64;
        let mut optimizer = AdamW::new(3e-3)
            .schedule(Schedule::cosine(steps - steps / 20, 0.0).warm_up(steps / 20));
        let mut losses = Vec::<f32>::new();
        if let Some(path) = &self.checkpoint
            && Checkpoint::resume(
                path,
                dev,
                &mut model,
                &mut [
                    ("optimizer", &mut optimizer),
                    ("loader", &mut loader),
                    ("losses", &mut losses),
                ],
            )?
        {
            println!("resumed from {} after {} steps", path.display(), optimizer.steps());
        }
        println!("{} parameters on {dev:?}", model.parameter_count());

        for epoch in loader.position().epoch..self.epochs {
            let bar = support::progress(format!("epoch {}", epoch + 1), loader.len());
            bar.set_position(loader.position().batch as u64);
            for (images, labels) in loader.epoch() {
                let loss = cross_entropy(&model.forward(&images), &labels);
                let value = loss.item();
                optimizer.step(&mut model, &loss.backward())?;
                losses.push(value);
                if optimizer.steps() <= self.print_losses {
                    bar.suspend(|| println!("step {}: loss {value:.6}", optimizer.steps()));
                }
                bar.set_message(format!("loss {value:.4}"));
                bar.inc(1);
                let due = optimizer.steps() % self.checkpoint_every == 0
                    || loader.position().epoch > epoch;
                if let Some(path) = self.checkpoint.as_ref().filter(|_| due) {
                    Checkpoint::save(
                        path,
                        dev,
                        &model,
                        &[("optimizer", &optimizer), ("loader", &loader), ("losses", &losses)],
                    )?;
                }
            }
            bar.finish_and_clear();
            let mean = losses.iter().rev().take(loader.len()).sum::<f32>() / loader.len() as f32;
            println!("epoch {}: loss {mean:.4} in {:.1} s", epoch + 1, bar.elapsed().as_secs_f32());
        }

        if let Some(path) = &self.save {
            model.save(path)?;
        }
        match plot::losses(&self.plot, &losses) {
            Ok(()) => println!("loss curve: {}", self.plot.display()),
            Err(error) => eprintln!("cannot draw {}: {error}", self.plot.display()),
        }
        model.eval();
        println!("test accuracy: {:.4}", no_grad(|| accuracy(&model, test)));
        Ok(())
    }
}

fn accuracy<D: Device>(
    model: &impl Forward<Images<D>, Output = Scores<D>>,
    test: (Images<D>, Labels<D>),
) -> f64 {
    let (count, mut loader) = (test.1.numel(), Loader::new(test, Batch(250)));
    let right = loader.epoch().map(|(images, labels)| {
        model.forward(&images).argmax_along(Axis::<1>).eq(&labels).sum().item()
    });
    right.sum::<i64>() as f64 / count as f64
}
