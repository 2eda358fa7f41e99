//! The pretrained families: tiny checkpoints against PyTorch, real ones, the hub and the examples.

mod audio;
mod batches;
#[path = "../common/mod.rs"]
mod common;
mod decoders;
mod examples;
mod families;
mod family_settings;
mod generation;
mod gguf;
mod hub;
mod images;
mod loading;
mod lora;
mod memory;
mod real;
mod real_families;
mod settings;
mod text;
mod tiny;

use std::path::{Path, PathBuf};

use tensure::models::Source;
use tensure::prelude::*;

/// A file or a checkpoint that the scripts in `tests/fixtures/models` wrote.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/models").join(name)
}

/// A model of the hub with these files in the cache. If they cannot be had, the test is skipped.
fn fetched(name: &str, files: &[&str]) -> Option<Source> {
    let source = Source::from(name);
    let found = ["config.json", "model.safetensors"]
        .iter()
        .chain(files)
        .try_for_each(|file| source.file(file).map(drop));
    if let Err(error) = &found {
        assert!(std::env::var_os("TENSURE_REQUIRE_HUB").is_none(), "{error}");
        common::skip(error);
    }
    found.ok().map(|()| source)
}

/// A tensor's values, in row-major order.
fn values<E: Element>(state: &StateDict, name: &str) -> Vec<E> {
    state.get::<DynShape, E, _>(&Cpu::default(), name).unwrap().to_vec()
}

/// Asserts that no value is further than `limit` from the expected one.
#[track_caller]
fn assert_within(actual: &[f32], expected: &[f32], limit: f32, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let errors = actual.iter().zip(expected).map(|(a, b)| (a - b).abs());
    let worst = errors.max_by(f32::total_cmp).unwrap();
    println!("{what}: the greatest error is {worst:.1e}");
    assert!(worst <= limit, "{what}: an error of {worst}");
}
