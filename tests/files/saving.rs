//! A save is all or nothing, whatever the format.

use std::fs::File;
use std::path::Path;

use tensure::ErrorKind;
use tensure::prelude::*;

use crate::common::assert_error;
use crate::process::listing;
use crate::support::scratch;

fn filled(value: f32, len: usize) -> StateDict {
    let mut state = StateDict::new();
    state.insert("tensor", &Cpu::default().full_like((len,), value));
    state
}

fn contents(state: &StateDict) -> Vec<f32> {
    state.get::<(usize,), f32, _>(&Cpu::default(), "tensor").unwrap().to_vec()
}

fn read(path: &Path) -> Vec<f32> {
    contents(&StateDict::open(path).unwrap())
}

#[test]
fn an_open_file_keeps_its_contents_when_it_is_replaced() {
    let (folder, path) = scratch("x.safetensors");
    filled(1., 2).save(&path).unwrap();
    let opened = StateDict::open(&path).unwrap();
    filled(2., 3).save(&path).unwrap();
    assert_eq!((contents(&opened), read(&path)), (vec![1.; 2], vec![2.; 3]));
    assert_eq!(listing(folder.path()), ["x.safetensors"]);
}

#[test]
fn a_place_that_cannot_be_written_is_named() {
    let (folder, path) = scratch("absent/x.safetensors");
    assert_error(filled(1., 1).save(path), ErrorKind::Io, &["x.safetensors"]);
    assert_error(filled(1., 1).save(folder.path()), ErrorKind::Io, &["not a regular file"]);
    assert!(listing(folder.path()).is_empty());
}

#[test]
fn only_the_leftovers_of_dead_saves_are_removed() {
    let (folder, path) = scratch("x.safetensors");
    let [_, live, _] = [".tensure-dead.partial", ".tensure-live.partial", "notes.partial"]
        .map(|name| File::create(folder.path().join(name)).unwrap());
    live.lock().unwrap();
    filled(1., 1).save(path).unwrap();
    assert_eq!(listing(folder.path()), [".tensure-live.partial", "notes.partial", "x.safetensors"]);
}

#[test]
fn saves_from_many_threads_never_mix() {
    let (folder, path) = scratch("x.safetensors");
    std::thread::scope(|scope| {
        for value in [1., 2., 3., 4.] {
            let path = &path;
            scope.spawn(move || {
                for _ in 0..10 {
                    filled(value, 50_000).save(path).unwrap();
                    let found = read(path);
                    assert_eq!(found, [found[0]; 50_000]);
                }
            });
        }
    });
    assert_eq!(listing(folder.path()), ["x.safetensors"]);
}

#[test]
#[cfg(unix)]
fn a_link_is_followed_and_permissions_stay() {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, link) = scratch("latest");
    let target = folder.path().join("target");
    symlink("target", &link).unwrap();
    filled(1., 1).save(&link).unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
    filled(2., 1).save(&link).unwrap();
    assert!(link.is_symlink());
    assert_eq!(
        (read(&target), target.metadata().unwrap().permissions().mode() & 0o777),
        (vec![2.], 0o600)
    );
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_the_old_file_and_nothing_else() {
    use crate::process::{assert_passes, child_folder, child_on_small_disk};
    let names: &[_] = if cfg!(feature = "npy") {
        &["x.npy", "x.npz", "x.safetensors"]
    } else {
        &["x.safetensors"]
    };
    if let Some(folder) = child_folder() {
        for name in names {
            assert_error(filled(2., 3 << 20).save(folder.join(name)), ErrorKind::Io, &[name]);
            assert_eq!(listing(&folder), names);
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    names.iter().for_each(|name| filled(1., 2).save(folder.path().join(name)).unwrap());
    assert_passes(child_on_small_disk(folder.path(), true));
    names.iter().for_each(|name| assert_eq!(read(&folder.path().join(name)), [1.; 2]));
}
