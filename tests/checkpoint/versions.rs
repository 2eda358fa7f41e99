//! Old, new and damaged checkpoints.

use std::path::Path;

use tensure::ErrorKind;
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::on_every_device;
use crate::run::Run;

on_every_device!(version_1_opens_whole);

/// `Run::new(dev, 1)` after six steps, with a `String` as the extra part. It is never written again.
const VERSION_1: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/files/version1.checkpoint");

fn version_1_opens_whole<D: Device>(dev: &D) {
    let (mut run, mut note) = (Run::new(dev, 2), String::new());
    assert!(run.resume(Path::new(VERSION_1), &mut note).unwrap());
    let position = run.loader.position();
    assert_eq!((note.as_str(), position.epoch, position.batch), ("six steps", 1, 2));
    assert_eq!((run.optimizer.steps(), run.model.calls.tensor().item()), (6, 6));
    assert_eq!(run.optimizer.learning_rate(), 0.05 * Schedule::cosine(50, 0.1).factor(3));

    // Whatever was not restored would be missing or different when it is saved again.
    let folder = tempfile::tempdir().unwrap();
    run.save(&folder.path().join("again"), &note).unwrap();
    assert!(
        std::fs::read(folder.path().join("again")).unwrap() == std::fs::read(VERSION_1).unwrap()
    );

    // The run that wrote the file went on with these losses.
    run.train(9, |_| {});
    assert_close(&run.losses[5..], &[1.44378f32, 2.02783, 0.91544, 1.02844], 1e-4, "the losses");
}

fn open_bytes(bytes: &[u8]) -> tensure::Result<Checkpoint> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("run.checkpoint"), bytes).unwrap();
    Checkpoint::open(folder.path().join("run.checkpoint"))
}

#[test]
fn a_newer_version_says_so() {
    let (mut bytes, key) = (std::fs::read(VERSION_1).unwrap(), br#""tensure.checkpoint":""#);
    let version = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len();
    bytes[version] = b'2';
    let parts = ["run.checkpoint", "version 2", "up to version 1", "upgrade"];
    assert_error(open_bytes(&bytes), ErrorKind::Format, &parts);
}

#[test]
fn any_truncation_or_flipped_bit_is_caught() {
    let bytes = std::fs::read(VERSION_1).unwrap();
    for at in 0..bytes.len() {
        assert_error(open_bytes(&bytes[..at]), ErrorKind::Format, &["run.checkpoint"]);
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        let cause = if at > bytes.len() - 100 { "checksum" } else { "" };
        assert_error(open_bytes(&flipped), ErrorKind::Format, &["run.checkpoint", cause]);
    }
}

#[test]
fn a_file_of_weights_is_not_taken_for_a_checkpoint_nor_for_none() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (path, mut layer) = (folder.path().join("weights"), Linear::<1, 1>::new(&dev));
    layer.save(&path).unwrap();
    let resumed = Checkpoint::resume(&path, &dev, &mut layer, &mut []);
    assert_error(resumed, ErrorKind::Format, &["weights", "no checkpoint"]);
}
