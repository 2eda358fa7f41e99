//! Whisper's spectrogram.

use std::f64::consts::TAU;
use std::fmt;

use super::sound::Audio;
use crate::Result;
use crate::models::{Batch, ConfigFile, Source};
use crate::prelude::*;

const FILE: &str = "preprocessor_config.json";
/// The pitch, in Hz, at which the highest band ends, whatever the sample rate.
const HIGHEST: f64 = 8000.0;
/// The least power, and the most powers of ten below the loudest, that a spectrogram tells apart.
const FLOOR: (f32, f32) = (1e-10, 8.0);

/// Turns sound into what Whisper hears: how loud each band of pitches is in each hundredth of a
/// second. It takes the feature `audio`.
///
/// The model hears a window of 30 seconds at a time, so [`split`](Self::split) a recording first.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::models::{Audio, ConfigFile, LogMel};
///
/// let mel = LogMel::from_config(&ConfigFile::default())?;
/// let pieces = mel.split(&Audio::new(vec![0.0; 40 * 16_000], 16_000)?)?;
/// assert_eq!(mel.spectrogram(&Cpu::default(), &pieces)?.sizes(), [2, 80, 3000]);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone)]
pub struct LogMel {
    rate: u32,
    /// The samples in the model's window, in a frame, and from one frame to the next.
    window: usize,
    frame: usize,
    hop: usize,
    bands: usize,
    /// For each sample of a frame, its weight in each cosine and then in each sine, under Hann's window.
    waves: Vec<f32>,
    /// For each band, its share of each pitch.
    filters: Vec<f32>,
}

/// Slaney's scale is linear up to 1 kHz, which is 15 mels, and grows by a factor of 6.4 in each 27 after.
fn pitch_of(mel: f64) -> f64 {
    if mel < 15.0 { mel * 1000.0 / 15.0 } else { 1000.0 * 6.4f64.powf((mel - 15.0) / 27.0) }
}

/// Triangles of equal area, which are evenly spaced in mels.
fn filters(bands: usize, pitches: &[f64]) -> Vec<f32> {
    let step = (15.0 + 27.0 * (HIGHEST / 1000.0).log(6.4)) / (bands + 1) as f64;
    let band = |band: usize| {
        let [low, peak, high] = [0, 1, 2].map(|edge| pitch_of((band + edge) as f64 * step));
        pitches.iter().map(move |pitch| {
            let height = ((pitch - low) / (peak - low)).min((high - pitch) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        })
    };
    (0..bands).flat_map(band).collect()
}

impl LogMel {
    /// What a Whisper's `preprocessor_config.json` says.
    ///
    /// # Errors
    ///
    /// If the file cannot be had, and those of [`from_config`](Self::from_config).
    pub fn from_pretrained(source: impl Into<Source>) -> Result<Self> {
        let source = source.into();
        Self::from_config(
            &source.settings(FILE)?.ok_or_else(|| error!(Io, "{source} has no {FILE}"))?,
        )
    }

    /// With the settings of such a file. Those that it lacks are the first Whisper's.
    ///
    /// # Errors
    ///
    /// If it is another kind of model's, or a setting is not supported. The error names it.
    pub fn from_config(config: &ConfigFile) -> Result<Self> {
        config.expect("feature_extractor_type", "WhisperFeatureExtractor")?;
        config.expect("padding_side", "right")?;
        ["dither", "padding_value"].iter().try_for_each(|key| config.expect(key, 0))?;
        let size = |key, default, most| {
            let size: usize = config.size_or(key, default)?;
            ensure!(size <= most, Argument, "`{key}` is {size}, and the limit is {most}");
            Ok(size)
        };
        let (rate, bands) =
            (size("sampling_rate", 16_000, 192_000)?, size("feature_size", 80, 1024)?);
        let window = rate * size("chunk_length", 30, 600)?;
        let frame = size("n_fft", 400, window.min(4096))?;
        let hop = size("hop_length", 160, frame)?;
        let pitches = Vec::from_iter((0..=frame / 2).map(|at| (at * rate) as f64 / frame as f64));
        let turn = |at: usize| TAU * (at % frame) as f64 / frame as f64;
        let mut waves = Vec::new();
        for (at, wave) in (0..frame).flat_map(|at| [f64::cos, f64::sin].map(|wave| (at, wave))) {
            let hann = 0.5 - 0.5 * turn(at).cos();
            waves.extend((0..pitches.len()).map(|pitch| (hann * wave(turn(at * pitch))) as f32));
        }
        let filters = filters(bands, &pitches);
        Ok(Self { rate: rate as u32, window, frame, hop, bands, waves, filters })
    }

    /// A recording of any length and rate, as pieces that each fit a window. Nothing is left out.
    /// So that no word is cut, a piece ends in the quietest fifth of a second in the window's last third.
    pub fn split(&self, audio: &Audio) -> Result<Vec<Audio>> {
        let audio = audio.resampled(self.rate)?;
        let (mut rest, mut pieces) = (audio.samples(), Vec::new());
        while rest.len() > self.window {
            let (start, step) = (self.window / 3 * 2, self.rate as usize / 50);
            let energy = |part: &[f32]| part.iter().map(|x| x * x).sum::<f32>();
            let energies = Vec::from_iter(rest[start..self.window].chunks_exact(step).map(energy));
            let pauses = energies.windows(10).map(|pause| pause.iter().sum::<f32>()).enumerate();
            let quietest = pauses.rev().min_by(|a, b| a.1.total_cmp(&b.1));
            let (piece, after) =
                rest.split_at(quietest.map_or(self.window, |(at, _)| start + (at + 5) * step));
            pieces.push(Audio::new(piece.into(), self.rate)?);
            rest = after;
        }
        pieces.extend((!rest.is_empty()).then(|| Audio::new(rest.into(), self.rate)).transpose()?);
        Ok(pieces)
    }

    /// The model's input for some pieces of sound, at any rates: `(batch, bands, frames)`. Each is
    /// followed by silence to the end of the window.
    ///
    /// # Errors
    ///
    /// If a piece is longer than the window.
    pub fn spectrogram<D: Device>(
        &self,
        dev: &D,
        pieces: &[Audio],
    ) -> Result<Tensor<(Batch, usize, usize), f32, D>> {
        let (count, frames, pitches) =
            (Batch(pieces.len()), self.window / self.hop, self.frame / 2 + 1);
        // As one product, which for so short a frame is about as fast as an FFT and runs on any device.
        let waves = dev.try_tensor_from_vec(&self.waves, (self.frame, 2 * pitches))?;
        let all = dev.try_tensor_from_vec(self.frames(pieces)?, (count, frames, self.frame))?;
        let squares = all.try_matmul(&waves)?.try_square()?;
        let [cosines, sines] =
            [0, pitches].map(|start| squares.try_narrow(Axis::<2>, start, pitches));
        let power = cosines?.try_add(sines?)?.try_permute(Axes3::<0, 2, 1>)?;
        let filters = dev.try_tensor_from_vec(&self.filters, (self.bands, pitches))?;
        let levels = filters.try_matmul(&power)?.try_clamp_min(FLOOR.0)?.try_log10()?;
        let lowest = levels.try_max_along(Axes2::<1, 2>)?.try_sub(FLOOR.1)?;
        let lowest = lowest
            .try_unsqueeze(Axis::<1>)?
            .try_unsqueeze(Axis::<2>)?
            .try_expand(levels.shape())?;
        levels.try_maximum(lowest)?.try_add(4.0)?.try_div(4.0)
    }

    /// The samples of each frame of each piece. A frame is centred on its time, and the window is
    /// mirrored at its ends.
    fn frames(&self, pieces: &[Audio]) -> Result<Vec<f32>> {
        let (mut all, half) = (Vec::new(), self.frame / 2);
        for piece in pieces {
            let (seconds, most) = (piece.seconds(), self.window as f64 / f64::from(self.rate));
            ensure!(
                seconds <= most,
                Shape,
                "{seconds:.2} s do not fit a window of {most} s; `split` the sound"
            );
            let mut samples = vec![0.0; half];
            samples.extend(piece.resampled(self.rate)?.samples());
            samples.resize(self.window + 2 * half, 0.0);
            let last = half + self.window - 1;
            for step in 1..=half {
                (samples[half - step], samples[last + step]) =
                    (samples[half + step], samples[last - step]);
            }
            for start in (0..self.window / self.hop).map(|frame| frame * self.hop) {
                all.extend_from_slice(&samples[start..][..self.frame]);
            }
        }
        Ok(all)
    }
}

impl fmt::Debug for LogMel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LogMel({} bands, {} samples at {} Hz)", self.bands, self.window, self.rate)
    }
}
