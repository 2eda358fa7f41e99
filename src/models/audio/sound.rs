//! A recording, at any sample rate.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{
    Async, FixedAsync, Resampler, SincInterpolationParameters, SincInterpolationType,
    WindowFunction,
};

use super::wav;
use crate::{Error, Result};

/// The sample rates that recordings have. Resampling from a far lower one would exhaust the memory.
const RATES: RangeInclusive<u32> = 1000..=1_000_000;
/// The length of the resampling filter, in samples at the lower of the two rates.
const FILTER_LENGTH: f64 = 128.0;

/// One channel of sound, with samples from -1 to 1. It takes the feature `audio`.
///
/// ```
/// let second = tensure::models::Audio::new(vec![0.0; 44_100], 44_100)?.resampled(16_000)?;
/// assert_eq!((second.samples().len(), second.seconds()), (16_000, 1.0));
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Audio {
    samples: Vec<f32>,
    rate: u32,
}

fn check_rate(rate: u32) -> Result<()> {
    ensure!(RATES.contains(&rate), Argument, "a sample rate of {rate} Hz is not in {RATES:?}");
    Ok(())
}

impl Audio {
    /// Reads a file, as [`decode`](Self::decode) does. An error names it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|cause| error!(Io, "{cause}"));
        let audio = bytes.and_then(|bytes| Self::decode(&bytes));
        audio.map_err(|error| Error::new(error.kind(), format_args!("{}: {error}", path.display())))
    }

    /// The mean of the channels in the bytes of a WAV file. Its samples can be integers of 8 to 32
    /// bits, floats, A-law, μ-law or ADPCM.
    ///
    /// # Errors
    ///
    /// If it is in another format, is cut short or damaged, and those of [`new`](Self::new).
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (samples, rate) = wav::decode(bytes)?;
        Self::new(samples, rate)
    }

    /// Sound from its samples, of which there are `rate` in a second.
    ///
    /// # Errors
    ///
    /// If a sample is not finite, or the rate is not from 1 kHz to 1 MHz.
    pub fn new(samples: Vec<f32>, rate: u32) -> Result<Self> {
        check_rate(rate)?;
        if let Some(at) = samples.iter().position(|sample| !sample.is_finite()) {
            bail!(Argument, "sample {at} is {}", samples[at]);
        }
        Ok(Self { samples, rate })
    }

    /// The samples.
    pub fn samples(&self) -> &[f32] {
        &self.samples
    }

    /// The number of samples in a second.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// How long it lasts.
    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(self.rate)
    }

    /// The sound at another rate, without the pitches that are too high for that.
    ///
    /// # Errors
    ///
    /// Those of [`new`](Self::new).
    pub fn resampled(&self, rate: u32) -> Result<Self> {
        check_rate(rate)?;
        if rate == self.rate || self.samples.is_empty() {
            return Ok(Self { rate, ..self.clone() });
        }
        let (ratio, count) = (f64::from(rate) / f64::from(self.rate), self.samples.len());
        let resample = || -> std::result::Result<Vec<f32>, Box<dyn std::error::Error>> {
            let length = (FILTER_LENGTH / ratio.min(1.0)) as usize;
            let cutoff =
                rubato::calculate_cutoff(FILTER_LENGTH as usize, WindowFunction::BlackmanHarris2);
            let filter = SincInterpolationParameters::new(length, WindowFunction::BlackmanHarris2)
                .f_cutoff(cutoff)
                .interpolation(SincInterpolationType::Linear);
            let mut resampler = Async::new_sinc(ratio, 1.0, &filter, 4096, 1, FixedAsync::Input)?;
            let input = InterleavedSlice::new(&self.samples, 1, count)?;
            Ok(resampler.process_all(&input, count, None)?.take_data())
        };
        let mut samples =
            resample().map_err(|cause| error!(Argument, "cannot resample: {cause}"))?;
        // In integers, so that a whole number of seconds stays one.
        samples.truncate((count as u64 * u64::from(rate)).div_ceil(self.rate.into()) as usize);
        Self::new(samples, rate)
    }
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Audio({:.2} s at {} Hz)", self.seconds(), self.rate)
    }
}
