//! Reading and resampling sound, against its formula, and spectrograms against transformers.

use std::f64::consts::TAU;

use tensure::ErrorKind;
use tensure::models::{Audio, ConfigFile, LogMel};
use tensure::prelude::*;

use crate::common::assert_error;
use crate::text::input;
use crate::{assert_within, on_every_device, values};

on_every_device!(spectrograms_are_those_of_transformers);

fn sound(rate: u32, seconds: f64, at: impl Fn(f64) -> f64) -> Audio {
    let times = (0..(seconds * f64::from(rate)) as u32).map(|at| f64::from(at) / f64::from(rate));
    Audio::new(times.map(|time| at(time) as f32).collect(), rate).unwrap()
}

fn wav(name: &str) -> Vec<u8> {
    std::fs::read(input("wav").join(name)).unwrap()
}

fn mel(settings: &str) -> tensure::Result<LogMel> {
    LogMel::from_config(&ConfigFile::parse(settings)?)
}

#[test]
fn each_format_of_samples_is_read() {
    let files = Vec::from_iter(input("wav").read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert_eq!(files.len(), 10);
    for file in files {
        let (audio, name) = (Audio::open(&file).unwrap(), file.display().to_string());
        let tones =
            sound(audio.rate(), 0.04, |t| 0.4 * ((440. * TAU * t).sin() + (1000. * TAU * t).sin()));
        // ADPCM fills up its last block.
        assert!((0.0399..0.07).contains(&audio.seconds()), "{name}: {audio:?}");
        let middle = tones.samples().len() / 4..tones.samples().len() * 3 / 4;
        assert_within(&audio.samples()[middle.clone()], &tones.samples()[middle], 0.03, &name);
    }
}

#[test]
fn channels_are_averaged() {
    let mut file = wav("s16_stereo.wav");
    let both = Audio::decode(&file).unwrap();
    file[44..].chunks_mut(4).for_each(|frame| frame[..2].fill(0));
    let halves = Vec::from_iter(both.samples().iter().map(|sample| sample / 2.0));
    assert_eq!(Audio::decode(&file).unwrap().samples(), halves);
}

#[test]
fn there_can_be_any_number_of_channels() {
    let mut file = wav("s16_stereo.wav");
    let stereo = Audio::decode(&file).unwrap();
    (file[22], file[32]) = (98, 196);
    let means = stereo.samples().chunks_exact(49).map(|all| all.iter().sum::<f32>() / 49.0);
    assert_within(Audio::decode(&file).unwrap().samples(), &Vec::from_iter(means), 1e-6, "98");
}

#[test]
fn unknown_lengths_and_other_chunks_change_nothing() {
    let file = wav("s16_stereo.wav");
    let whole = Audio::decode(&file).unwrap();
    for length in [0, 0x7fff_f000, u32::MAX].map(u32::to_le_bytes) {
        let piped = [&file[..4], &length, &file[8..40], &length, &file[44..]].concat();
        assert_eq!(Audio::decode(&piped).unwrap(), whole);
    }
    let odd = b"LIST\x05\0\0\0INFO?\0";
    let tagged = [&file[..12], odd, &file[12..36], odd, &file[36..], odd].concat();
    assert_eq!(Audio::decode(&tagged).unwrap(), whole);
}

#[test]
fn a_damaged_file_is_an_error_and_never_a_panic() {
    let file = wav("s16_stereo.wav");
    assert_error(Audio::decode(&file[..1000]), ErrorKind::Format, &["cut short", "956 of"]);
    assert_error(Audio::open(input("wide.png")), ErrorKind::Format, &["wide.png", "not a WAV"]);
    assert_error(Audio::new(vec![0.0, f32::NAN], 8000), ErrorKind::Argument, &["sample 1 is NaN"]);
    assert_error(Audio::new(vec![0.0], 1), ErrorKind::Argument, &["1 Hz"]);
    for file in
        ["u8.wav", "s24_six_channels.wav", "ms_adpcm.wav", "ima_adpcm.wav", "mu_law.wav"].map(wav)
    {
        for (at, byte) in (0..64).flat_map(|at| [(at, 0), (at, 1), (at, 255)]) {
            let mut changed = file.clone();
            changed[at] = byte;
            _ = Audio::decode(&changed);
        }
        assert!((0..64).all(|len| Audio::decode(&file[..len]).is_err()));
    }
}

#[test]
fn resampling_keeps_low_pitches_and_drops_high_ones() {
    let level = |rate: u32, pitch: f64| {
        let audio = sound(rate, 0.1, |time| (pitch * TAU * time).sin()).resampled(16_000).unwrap();
        assert_eq!(audio.samples().len(), 1600);
        let middle = &audio.samples()[400..1200];
        let along = |wave: fn(f64) -> f64| {
            let terms = middle
                .iter()
                .zip(400..)
                .map(|(&x, at)| f64::from(x) * wave(pitch * TAU * f64::from(at) / 16e3));
            terms.sum::<f64>() / 400.0
        };
        // Within two samples of its place.
        assert!(pitch > 1e3 || along(f64::cos).atan2(along(f64::sin)).abs() < pitch * TAU / 8e3);
        (middle.iter().map(|x| x * x).sum::<f32>() / 400.0).sqrt()
    };
    for (rate, pitch) in
        [(8000, 3000.), (11_020, 440.), (44_100, 440.), (44_100, 6500.), (192_000, 6500.)]
    {
        assert!(
            (level(rate, pitch) - 1.0).abs() < 2e-3,
            "{pitch} Hz at {rate}: {}",
            level(rate, pitch)
        );
    }
    for rate in [22_050, 48_000, 192_000] {
        assert!(level(rate, 8200.) < 1e-4, "at {rate}: {}", level(rate, 8200.));
    }
}

fn spectrograms_are_those_of_transformers<D: Device>(dev: &D) {
    let expected = StateDict::open(input("media.safetensors")).unwrap();
    let chirp = |count: u32, scale: f64| {
        let sample = |at: f64| ((at * at * 1e-4).sin() * (1.0 + at % 7.0) / 10.0 * scale) as f32;
        Audio::new((0..count).map(f64::from).map(sample).collect(), 16_000).unwrap()
    };
    let small = mel(r#"{"feature_size": 20, "chunk_length": 1}"#).unwrap();
    let found =
        small.spectrogram(dev, &[chirp(16_000, 1.0), chirp(5000, 0.01), chirp(0, 1.0)]).unwrap();
    assert_within(&found.to_vec(), &values(&expected, "mel.small"), 2e-4, "short windows");
    let found = mel("{}").unwrap().spectrogram(dev, &[chirp(16_000, 1.0)]).unwrap();
    assert_eq!(found.sizes(), [1, 80, 3000]);
    let found = Vec::from_iter(
        found.to_vec().chunks(3000).flat_map(|band| band[..120].iter().step_by(7)).copied(),
    );
    assert_within(&found, &values(&expected, "mel.whole"), 2e-4, "Whisper's own");

    assert_eq!(small.spectrogram(dev, &[]).unwrap().sizes(), [0, 20, 100]);
    assert_error(small.spectrogram(dev, &[chirp(16_001, 1.0)]), ErrorKind::Shape, &["`split`"]);
    assert_error(mel(r#"{"dither": 0.1}"#), ErrorKind::Argument, &["`dither`"]);
    let other = r#"{"feature_extractor_type": "Wav2Vec2FeatureExtractor"}"#;
    assert_error(mel(other), ErrorKind::Argument, &["Wav2Vec2"]);
}

#[test]
fn a_long_recording_is_split_in_its_pauses_and_loses_nothing() {
    let is_pause =
        |time: f64| [1.0, 2.3, 4.9].iter().any(|start| (0.0..0.2).contains(&(time - start)));
    let audio =
        sound(16_000, 7.0, |time| (time * 2000.0).sin() * if is_pause(time) { 0.01 } else { 0.5 });
    let mel = mel(r#"{"chunk_length": 3}"#).unwrap();
    let pieces = mel.split(&audio).unwrap();
    assert_eq!(Vec::from_iter(pieces.iter().map(Audio::seconds)), [2.4, 2.6, 2.0]);
    assert_eq!(Vec::from_iter(pieces.iter().map(Audio::samples)).concat(), audio.samples());
    assert_eq!(mel.split(&sound(44_100, 3.0, f64::sin)).unwrap().len(), 1);
}
