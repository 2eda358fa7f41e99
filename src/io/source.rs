//! An open file that tensors are read from, long after its header was.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::disk::{io_error, open_file};
use crate::error::Result;

/// What takes the bytes of a range.
pub(super) type Consumer<'a> = &'a mut dyn FnMut(&mut dyn Read) -> Result<()>;

/// A run of bytes: a file, or a member of an archive.
pub(super) trait Bytes: Send + Sync {
    /// The file that holds them.
    fn path(&self) -> &Path;

    fn len(&self) -> u64;

    /// Lets `consume` read a range, which lies inside. It is called only once there is good reason
    /// to think that the bytes exist, so it may allocate for them.
    fn read(&self, start: u64, len: u64, consume: Consumer<'_>) -> Result<()>;

    /// How many bytes have to be produced to read a range of this length.
    fn cost(&self, len: u64) -> u64 {
        len
    }
}

/// It stays open, so a save that replaces the file does not change what is read.
pub(super) struct Source {
    path: PathBuf,
    file: Mutex<File>,
    len: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let (file, len) = open_file(path)?;
        Ok(Arc::new(Self { path: path.to_owned(), file: Mutex::new(file), len }))
    }

    /// A reader with a position of its own.
    pub fn at(&self, position: u64) -> Cursor<'_> {
        Cursor { source: self, position }
    }

    /// The first bytes, as many as there are up to `most`.
    pub fn head(&self, most: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.at(0).take(most).read_to_end(&mut bytes).map_err(io_error)?;
        Ok(bytes)
    }
}

impl Bytes for Source {
    fn path(&self) -> &Path {
        &self.path
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn read(&self, start: u64, len: u64, consume: Consumer<'_>) -> Result<()> {
        consume(&mut self.at(start).take(len))
    }
}

pub(super) struct Cursor<'a> {
    source: &'a Source,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.source.len {
            return Ok(0);
        }
        let mut file = self.source.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.position))?;
        let count = file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.source.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        let outside = || io::Error::new(io::ErrorKind::InvalidData, "an offset is out of range");
        self.position = position.ok_or_else(outside)?;
        Ok(self.position)
    }
}

/// The next `len` bytes. The list grows as they come, so a false length allocates nothing.
pub(super) fn read_bytes(reader: &mut dyn Read, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let found = reader.take(len).read_to_end(&mut bytes).map_err(io_error)?;
    ensure!(found as u64 == len, Format, "it is truncated: {len} bytes should follow, not {found}");
    Ok(bytes)
}

/// The next `N` bytes.
pub(super) fn read_array<const N: usize>(reader: &mut dyn Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map_err(io_error)?;
    Ok(bytes)
}
