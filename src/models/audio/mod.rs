//! Sound in: from a WAV file to a speech model's spectrogram.

mod log_mel;
mod sound;
mod wav;

pub use log_mel::LogMel;
pub use sound::Audio;
