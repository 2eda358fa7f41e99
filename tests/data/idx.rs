//! IDX files, whole and damaged.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use tensure::data::load_idx;
use tensure::prelude::*;
use tensure::{ErrorKind, Result};

use crate::common::assert_error;
use crate::common::fuzz::fuzz;
use crate::file;

crate::on_every_device!(every_element_type_plain_and_gzipped);

fn idx(code: u8, sizes: &[u32], elements: &[u8]) -> Vec<u8> {
    let sizes: Vec<u8> = sizes.iter().flat_map(|size| size.to_be_bytes()).collect();
    [&[0, 0, code, sizes.len() as u8 / 4], &sizes[..], elements].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn read<E: Element>(bytes: &[u8]) -> Result<Tensor<DynShape, E>> {
    load_idx(&Cpu::default(), file(bytes))
}

fn samples() -> [(Vec<u8>, [f64; 2]); 6] {
    [
        (idx(0x08, &[1, 2], &[1, 0xff]), [1., 255.]),
        (idx(0x09, &[1, 2], &[1, 0xff]), [1., -1.]),
        (idx(0x0b, &[1, 2], &[1, 2, 0xff, 0xfe]), [258., -2.]),
        (idx(0x0c, &[1, 2], &[0, 1, 0, 2, 0xff, 0xff, 0xff, 0xfd]), [65538., -3.]),
        (idx(0x0d, &[1, 2], &[0x3f, 0xc0, 0, 0, 0xc1, 0x20, 0, 0]), [1.5, -10.]),
        (idx(0x0e, &[1, 2], &[0.25, -7.].map(f64::to_be_bytes).concat()), [0.25, -7.]),
    ]
}

fn every_element_type_plain_and_gzipped<D: Device>(dev: &D) {
    for (plain, expected) in samples() {
        let two_members = [gzip(&plain[..5]), gzip(&plain[5..])].concat();
        for bytes in [gzip(&plain), two_members, plain] {
            let x: Tensor<(usize, Const<2>), f32, D> = load_idx(dev, file(bytes)).unwrap();
            assert_eq!((x.sizes(), x.to_vec()), (&[1, 2][..], expected.map(|v| v as f32).into()));
        }
    }
    let labels = file(idx(8, &[3], &[9, 0, 200]));
    assert_eq!(load_idx::<Rank1<3>, u8, D>(dev, &labels).unwrap().array(), [9, 0, 200]);
    assert_eq!(load_idx::<Rank1<3>, i64, D>(dev, &labels).unwrap().array(), [9, 0, 200]);
    assert_eq!(load_idx::<(), i64, D>(dev, file(idx(8, &[], &[4]))).unwrap().item(), 4);
    let empty = load_idx::<DynShape, f32, D>(dev, file(idx(8, &[0, 28], &[])));
    assert_eq!(empty.unwrap().sizes(), [0, 28]);
}

#[test]
fn a_type_that_does_not_fit_is_an_error() {
    let labels = file(idx(8, &[3], &[1, 0, 2]));
    let as_images = load_idx::<(usize, Const<28>), f32, _>(&Cpu::default(), &labels);
    let name = labels.path().to_str().unwrap();
    assert_error(as_images, ErrorKind::Shape, &["load_idx", name, "(3,)", "(usize, 28)"]);
    assert_error(read::<bool>(&idx(8, &[2], &[1, 2])), ErrorKind::DType, &["element 1", "2"]);
    let [_, (signed, _), _, (large, _), (fractional, _), _] = samples();
    assert_error(read::<u8>(&signed), ErrorKind::DType, &["element 1", "-1", "u8"]);
    assert_error(read::<f16>(&large), ErrorKind::DType, &["65538", "f16"]);
    assert_error(read::<i64>(&fractional), ErrorKind::DType, &["1.5", "i64"]);
    let edge = idx(0x0e, &[1], &2f64.powi(63).to_be_bytes());
    assert_error(read::<i64>(&edge), ErrorKind::DType, &["element 0"]);
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    let plain = idx(0x0b, &[3, 2], &[7; 12]);
    for (whole, shortest) in [(gzip(&plain), 2), (plain, 0)] {
        for len in shortest..whole.len() {
            assert_error(read::<f32>(&whole[..len]), ErrorKind::Format, &["truncated"]);
        }
    }
}

#[test]
fn a_lying_header_is_refused() {
    let refused = |bytes: &[u8], parts: &[&str]| {
        assert_error(read::<f64>(bytes), ErrorKind::Format, parts);
        assert_error(read::<f64>(&gzip(bytes)), ErrorKind::Format, parts);
    };
    refused(&idx(8, &[1 << 20, 1 << 10], &[1]), &["claims 1073741824 bytes"]);
    refused(&idx(8, &[1000], &[1]), &["truncated", "1000 bytes", "1 follow"]);
    refused(&idx(0x0e, &[u32::MAX; 4], &[]), &["4294967295", "no memory"]);
    refused(&idx(8, &[1; 9], &[1]), &["9 axes"]);
    refused(&idx(8, &[2], &[1, 2, 3]), &["goes on after the 2 bytes"]);
    refused(&idx(0x0a, &[1], &[1]), &["0x0a", "element types"]);
    refused(b"<html>Not Found</html>", &["not an IDX file", "<htm"]);
}

#[test]
fn a_gzip_bomb_is_not_unpacked() {
    let gigabyte_of_zeros = gzip(&[0; 1 << 20]).repeat(1024);
    let bomb = |size| [gzip(&idx(8, &[size], &[])), gigabyte_of_zeros.clone()].concat();
    assert_error(read::<u8>(&bomb(1 << 30)), ErrorKind::Format, &["at most", "gunzip"]);
    assert_error(read::<u8>(&bomb(10)), ErrorKind::Format, &["goes on after the 10 bytes"]);
}

#[test]
fn a_wrong_checksum_and_a_missing_file_are_named() {
    let mut packed = gzip(&idx(8, &[2], &[1, 2]));
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert_error(read::<u8>(&packed), ErrorKind::Format, &["corrupt", "checksum"]);
    let folder = tempfile::tempdir().unwrap();
    for path in [&folder.path().join("absent"), folder.path()] {
        let result = load_idx::<DynShape, u8, _>(&Cpu::default(), path);
        assert_error(result, ErrorKind::Io, &[path.to_str().unwrap()]);
    }
}

#[test]
fn fuzzed_files_are_read_rightly_or_refused() {
    let plain: Vec<_> = samples().into_iter().map(|sample| sample.0).collect();
    let both: Vec<_> = plain.iter().flat_map(|bytes| [gzip(bytes), bytes.clone()]).collect();
    let tokens: [&[u8]; 6] = [&[0], &[0xff; 4], &[0; 4], &[0x7f, 0xff], &[8], &[0x1f, 0x8b]];
    fuzz(3000, &both, &tokens, |bytes| {
        match load_idx::<DynShape, f64, _>(&Cpu::default(), file(bytes)) {
            // The checksum lets only harmless changes through.
            Ok(x) if bytes[0] == 0x1f => {
                assert!(samples().iter().any(|sample| x.to_vec() == sample.1));
                true
            }
            Ok(x) => {
                let size = [1, 1, 0, 2, 4, 4, 8][usize::from(bytes[2] - 8)];
                assert_eq!(bytes.len(), 4 + 4 * x.rank() + size * x.numel());
                true
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Format, "{error}");
                false
            }
        }
    });
}
