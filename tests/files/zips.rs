//! Making zip archives, honest and otherwise.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

pub fn archive(members: &[(&str, &[u8])], method: CompressionMethod) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in members {
        zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(contents).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Makes the directory say that the last member expands to `len` bytes.
pub fn claiming(mut archive: Vec<u8>, len: u32) -> Vec<u8> {
    let entry = archive.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    archive[entry + 24..][..4].copy_from_slice(&len.to_le_bytes());
    archive
}

/// Bytes that deflate cannot shorten.
pub fn incompressible(len: usize) -> Vec<u8> {
    let draw = tensure_kernels::Draw::default();
    (0..len as u64 / 16).flat_map(|block| draw.block(block)).flat_map(u32::to_le_bytes).collect()
}
