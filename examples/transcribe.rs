//! Writes down what is said: `cargo run --release --features models --example transcribe -- talk.wav`.

mod support;

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use support::{Backend, Outcome, Program};
use tensure::models::whisper::Transcription;
use tensure::models::{
    AnySize, Audio, Decoder, Finish, LogMel, Request, Source, Tokenizer, Whisper,
};
use tensure::prelude::*;

/// Prints the speech in a recording of any length, with a line for each piece of up to 30 seconds.
#[derive(Parser)]
struct Options {
    /// A WAV file, at any sample rate
    sound: PathBuf,
    /// A Whisper such as openai/whisper-small, by its name on the hub or its folder
    #[arg(long, default_value = "openai/whisper-tiny")]
    model: String,
    /// The spoken language, as `de` or `German` [default: detected in each piece]
    #[arg(long)]
    language: Option<String>,
    /// Translates into English
    #[arg(long)]
    translate: bool,
    /// Starts each line with the seconds at which its piece starts and ends
    #[arg(long)]
    times: bool,
    /// The pieces that are worked on at once
    #[arg(long, default_value = "4")]
    batch: NonZero<usize>,
    #[arg(long, value_enum, default_value = "cpu")]
    device: Backend,
}

fn main() -> ExitCode {
    let options = Options::parse();
    options.main(options.device)
}

impl Program for Options {
    fn run<D: Device>(&self, dev: &D) -> Outcome {
        let (audio, source) = (Audio::open(&self.sound)?, Source::from(&self.model));
        let (mel, tokenizer) =
            (LogMel::from_pretrained(&source)?, Tokenizer::from_pretrained(&source)?);
        let model = Whisper::<AnySize, f32, D>::pretrained(dev, &source)?;
        let task = self.language.iter().fold(Transcription::new(), Transcription::language);
        let task = if self.translate { task.translate() } else { task };

        let mut end = 0.0;
        for pieces in mel.split(&audio)?.chunks(self.batch.get()) {
            let decoding = model.decoding(&mel.spectrogram(dev, pieces)?)?;
            let prompts = decoding.prompts(&task)?;
            let room = |prompt: &[i64]| model.decoder.context().saturating_sub(prompt.len());
            let requests = prompts.iter().map(|prompt| Request::new(prompt, room(prompt)));
            for (piece, said) in pieces.iter().zip(decoding.generate(requests)?.finish()?) {
                let start = end;
                end += piece.seconds();
                // Whisper makes up words for a recording of nothing.
                if piece.samples().iter().all(|sample| sample.abs() < 1e-4) {
                    continue;
                }
                if self.times {
                    write!(stdout(), "{start:.2}\t{end:.2}\t")?;
                }
                writeln!(stdout(), "{}", tokenizer.decode(&said.tokens)?.trim())?;
                if said.finish == Finish::Length {
                    eprintln!(
                        "warning: the text from {start:.0} s to {end:.0} s filled the model's context, so its end may be missing"
                    );
                }
            }
        }
        Ok(())
    }
}
