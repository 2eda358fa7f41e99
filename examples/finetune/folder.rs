//! A folder of images, with a subfolder for each class.

use std::path::{Path, PathBuf};

use tensure::models::{Image, ImageProcessor};
use tensure::prelude::*;

use crate::support::Outcome;

/// One in this many of a class's images is kept for the test, starting with the second.
const TEST_EVERY: usize = 5;

pub struct Subfolder {
    pub name: String,
    files: Vec<PathBuf>,
}

/// Each image's bytes, and its class.
type Labelled<D> = (Tensor<(usize, usize, usize, Const<3>), u8, D>, Tensor<(usize,), i64, D>);

/// The subfolders that have images, by name.
pub fn classes(folder: &Path) -> Outcome<Vec<Subfolder>> {
    let mut classes = Vec::new();
    for path in entries(folder)?.into_iter().filter(|path| path.is_dir()) {
        let mut files = entries(&path)?;
        files.retain(|file| {
            let ending = file.extension().unwrap_or_default();
            ["jpg", "jpeg", "jfif", "png", "apng"]
                .iter()
                .any(|known| ending.eq_ignore_ascii_case(known))
        });
        if !files.is_empty() {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            classes.push(Subfolder { name, files });
        }
    }
    if classes.len() < 2 || classes.iter().all(|class| class.files.len() < 2) {
        let needs = "two or more subfolders of JPEG or PNG files, and images to spare for the test";
        return Err(format!("{} needs {needs}", folder.display()).into());
    }
    Ok(classes)
}

/// What a folder holds, sorted and without the hidden files.
fn entries(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let listing = folder.read_dir().map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut entries = listing.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    entries.sort_by_key(|entry| entry.file_name());
    Ok(entries.iter().map(|entry| entry.path()).collect())
}

/// The images to train on, and those to test with.
pub fn read<D: Device>(
    dev: &D,
    classes: &[Subfolder],
    processor: &ImageProcessor,
    side: usize,
) -> Outcome<[Labelled<D>; 2]> {
    let set = |testing: bool| -> Outcome<Labelled<D>> {
        let (mut bytes, mut labels) = (Vec::<u8>::new(), Vec::new());
        for (label, class) in (0..).zip(classes) {
            for (number, file) in class.files.iter().enumerate() {
                if (number % TEST_EVERY == 1) == testing {
                    bytes.extend(processor.fit(&Image::open(file)?)?.pixels());
                    labels.push(label);
                }
            }
        }
        let count = labels.len();
        let images = dev.try_tensor_from_vec(&bytes, (count, side, side, Const))?;
        Ok((images, dev.try_tensor_from_vec(labels, (count,))?))
    };
    Ok([set(false)?, set(true)?])
}
