//! Layers, losses, optimizers and models use only what a user can.
//!
//! This crate compiles their source files against the public API, which stands here at the paths
//! that they import it by. A private item is then a compile error.
#![allow(dead_code, unused_imports, reason = "compiling the files is the test")]

use std::path::{Path, PathBuf};

use tensure::*;

// The library's shorthands for `Error::new`.
macro_rules! error {
    ($kind:ident, $($text:tt)+) => {
        tensure::Error::new(tensure::ErrorKind::$kind, format_args!($($text)+))
    };
}

macro_rules! bail {
    ($($error:tt)+) => { return Err(error!($($error)+)) };
}

macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            bail!($($error)+);
        }
    };
}

#[path = "../src/nn"]
mod nn {
    mod chain;
    mod forward;
    mod layers;
    mod loss;

    pub use forward::Forward;
    pub use tensure::nn::*;
}

#[path = "../src/optim"]
mod optim {
    mod average;
    mod clip;
    mod optimizers;

    pub use tensure::optim::*;
}

/// The families get the library's `ConfigFile`, `Pretrained` and `LanguageModel`, as a user's would.
#[cfg(feature = "models")]
#[path = "../src/models"]
mod models {
    mod adapter;
    mod any_llama;
    mod audio;
    mod bert;
    mod block;
    mod classifier;
    mod config;
    mod distilbert;
    mod gpt2;
    mod images;
    mod layers;
    mod llama;
    mod mistral;
    mod pretrained;
    mod qwen;
    mod resnet;
    mod roberta;
    mod t5;
    mod text;
    mod transformer;
    mod vit;
    mod whisper;

    pub use tensure::models::*;

    #[path = "."]
    mod generating {
        mod language;

        pub use tensure::models::*;

        use super::transformer;
    }
}

/// The folders that the rule covers, and their entries that are not compiled here: the lists of
/// exports, and what fetches files.
const FOLDERS: [(&str, &[&str]); 3] =
    [("nn", &["mod"]), ("optim", &["mod"]), ("models", &["mod", "hub", "source"])];

/// What a test can reach and a user cannot: the library's own crates, and hidden items.
const OUT_OF_REACH: [&str; 15] = [
    "tensure_kernels",
    "tensure_macros",
    "tensure_shapes",
    "__private",
    "in_messages",
    "pattern_support",
    "from_scalar",
    "to_scalar",
    "random_stream(",
    ".erase(",
    "::recover(",
    ".widened(",
    ".law(",
    "settings.values(",
    "::DIMS",
];

/// The files and folders in `src/{folder}` that the rule covers.
fn entries() -> Vec<PathBuf> {
    let within = |(folder, exempt): (&str, &'static [&str])| {
        let all = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder).read_dir();
        let paths = all.unwrap().map(|entry| entry.unwrap().path());
        paths.filter(move |path| !exempt.iter().any(|name| path.file_stem().unwrap() == *name))
    };
    FOLDERS.into_iter().flat_map(within).collect()
}

#[test]
fn every_module_is_compiled_here() {
    let mut missing = entries();
    assert!(missing.len() > 10, "{missing:?}");
    missing.retain(|path| {
        let line = format!("    mod {};", path.file_stem().unwrap().display());
        !include_str!("public_only.rs").contains(&line)
    });
    assert!(missing.is_empty(), "add these to tests/public_only.rs: {missing:?}");
}

#[test]
fn nothing_hidden_is_used() {
    let (mut waiting, mut faults) = (entries(), Vec::new());
    while let Some(path) = waiting.pop() {
        if let Ok(inner) = path.read_dir() {
            waiting.extend(inner.map(|entry| entry.unwrap().path()));
            continue;
        }
        let source = std::fs::read_to_string(&path).unwrap();
        let found = OUT_OF_REACH.iter().filter(|name| source.contains(**name));
        faults.extend(found.map(|name| format!("{} uses `{name}`", path.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
