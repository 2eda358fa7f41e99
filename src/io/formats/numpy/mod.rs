//! NumPy's formats: npy, which holds one array, and npz, a zip archive of them.

mod header;

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tensure_kernels::host_io::ByteOrder;
use tensure_kernels::{Device, Element, Layout};
use tensure_shapes::Shape;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use self::header::Header;
use super::UNNAMED;
use super::archive::Archive;
use crate::error::Result;
use crate::io::dict::listed;
use crate::io::disk::within;
use crate::io::entry::{Entry, Stored};
use crate::io::source::{Bytes, Source};
use crate::io::{StateDict, in_file, io_error, write_atomically};
use crate::tensor::Tensor;

/// How NumPy's formats are written. The default is little-endian, row-major and not compressed.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct NpyOptions {
    compressed: bool,
    big_endian: bool,
    fortran_order: bool,
}

impl NpyOptions {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Deflates the members of an npz file, as `numpy.savez_compressed` does.
    pub fn compressed(self) -> Self {
        Self { compressed: true, ..self }
    }

    /// Writes the most significant byte of each number first.
    pub fn big_endian(self) -> Self {
        Self { big_endian: true, ..self }
    }

    /// Writes the elements with the first axis running fastest.
    pub fn fortran_order(self) -> Self {
        Self { fortran_order: true, ..self }
    }
}

/// Writes one tensor as an npy file, atomically.
///
/// ```
/// # use tensure::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("x.npy");
/// let dev = Cpu::default();
/// save_npy(&path, &dev.tensor([[1f32, 2.], [3., 4.]]))?;
/// let x: Tensor<(usize, Const<2>)> = load_npy(&dev, &path)?;
/// assert_eq!(x.to_vec(), [1., 2., 3., 4.]);
/// # Ok::<(), tensure::Error>(())
/// ```
pub fn save_npy<S: Shape, E: Element, D: Device>(
    path: impl AsRef<Path>,
    tensor: &Tensor<S, E, D>,
) -> Result<()> {
    let mut state = StateDict::new();
    state.insert(UNNAMED, tensor);
    state.save_npy(path, NpyOptions::new())
}

/// Reads an npy file onto a device. Its shape and element type must be those of the result.
///
/// To convert, or to look before reading, use [`StateDict::open`]. See [`save_npy`] for an example.
///
/// # Errors
///
/// If the file cannot be read, is no npy file, or has another shape or element type.
pub fn load_npy<S: Shape, E: Element, D: Device>(
    device: &D,
    path: impl AsRef<Path>,
) -> Result<Tensor<S, E, D>> {
    let path = path.as_ref();
    in_file(path, || read_npy(&Source::open(path)?))?.get(device, UNNAMED)
}

impl StateDict {
    /// Writes an npz file, atomically. The values go in the archive's comment, which NumPy ignores.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("masks.npz");
    /// let mut state = StateDict::new();
    /// state.insert("mask", &Cpu::default().ones::<Rank2<100, 100>, bool>());
    /// state.save_npz(&path, NpyOptions::new().compressed())?;
    /// assert!(path.metadata().unwrap().len() < 1000);
    /// assert_eq!(StateDict::open(&path)?.sizes("mask")?, [100, 100]);
    /// # Ok::<(), tensure::Error>(())
    /// ```
    pub fn save_npz(&self, path: impl AsRef<Path>, options: NpyOptions) -> Result<()> {
        write_atomically(path.as_ref(), |file| write_npz(self, options, file))
    }

    /// Writes the only tensor as an npy file, atomically. The format has no room for its name, nor
    /// for the values.
    pub fn save_npy(&self, path: impl AsRef<Path>, options: NpyOptions) -> Result<()> {
        write_atomically(path.as_ref(), |file| write_npy(self, options, file))
    }
}

pub(super) fn read_npy(source: &Arc<Source>) -> Result<StateDict> {
    let mut state = StateDict::new();
    state.entries.insert(UNNAMED.into(), read_entry(source.clone(), &mut source.at(0))?);
    Ok(state)
}

pub(super) fn read_npz(archive: &Archive) -> Result<StateDict> {
    let mut state = StateDict::new();
    // Any other comment is somebody else's.
    state.values = serde_json::from_slice(&archive.comment).unwrap_or_default();
    for (file, member) in archive.members.iter().filter(|(file, _)| !file.ends_with('/')) {
        let Some(name) = file.strip_suffix(".npy") else {
            let entry = Entry::unreadable(member.path(), error!(Format, "it is no npy file"));
            state.entries.insert(file.clone(), entry);
            continue;
        };
        let entry = read_entry(member.clone(), &mut member.reader())
            .map_err(|error| within(format_args!("`{name}`"), &error))?;
        state.entries.insert(name.into(), entry);
    }
    Ok(state)
}

/// The array in `bytes`, which `reader` reads from the start.
fn read_entry(bytes: Arc<dyn Bytes>, reader: &mut dyn Read) -> Result<Entry> {
    let (mut header, start) = Header::read(reader)?;
    let Some(encoding) = header.encoding() else {
        return Ok(Entry::unsupported(bytes.path(), format_args!("{:.100}", header.descr)));
    };
    Entry::unless_too_deep(bytes.path(), header.sizes.len(), || {
        if header.fortran_order {
            header.sizes.reverse();
        }
        let dense = Layout::dense(&header.sizes).map_err(|error| error!(Format, "{error}"))?;
        let layout = if header.fortran_order { reversed(&dense)? } else { dense };
        let stored = Stored::new(bytes.clone(), start, encoding, layout)?;
        let extra = bytes.len().saturating_sub(start) - stored.stored_len();
        ensure!(extra == 0, Format, "{extra} bytes follow the array of shape {}", layout.sizes());
        Ok(stored)
    })
}

/// The view with its axes in the opposite order.
fn reversed(layout: &Layout) -> Result<Layout> {
    layout.permute(&(0..layout.rank()).rev().collect::<Vec<_>>())
}

pub(super) fn write_npy(
    state: &StateDict,
    options: NpyOptions,
    file: &mut dyn Write,
) -> Result<()> {
    ensure!(!options.compressed, Argument, "an npy file cannot be compressed; an npz file can");
    match state.entries.first_key_value() {
        Some((name, entry)) if state.entries.len() == 1 => write_entry(name, entry, options, file),
        _ => bail!(Argument, "an npy file holds one tensor, not {}", listed(state.names())),
    }
}

pub(super) fn write_npz(
    state: &StateDict,
    options: NpyOptions,
    file: &mut BufWriter<&File>,
) -> Result<()> {
    let failed = |error| io_error(std::io::Error::from(error));
    let method =
        if options.compressed { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let mut zip = ZipWriter::new(file);
    if !state.values.is_empty() {
        let comment = json!(state.values).to_string();
        let (len, most) = (comment.len(), usize::from(u16::MAX));
        ensure!(len <= most, Argument, "the values take {len} bytes; npz has room for {most}");
        zip.set_comment(comment).map_err(failed)?;
    }
    for (name, entry) in &state.entries {
        let (layout, dtype) = entry.named(name, |entry| Ok((entry.layout()?, entry.dtype()?)))?;
        // Well short of 4 GiB, since deflating can make data longer.
        let is_large = layout.len().saturating_mul(dtype.size()) >= 1 << 31;
        let settings = SimpleFileOptions::default().compression_method(method).large_file(is_large);
        zip.start_file(format!("{name}.npy"), settings).map_err(failed)?;
        write_entry(name, entry, options, &mut zip)?;
    }
    zip.finish().map(drop).map_err(failed)
}

fn write_entry(name: &str, entry: &Entry, options: NpyOptions, file: &mut dyn Write) -> Result<()> {
    let order = if options.big_endian { ByteOrder::Big } else { ByteOrder::Little };
    let header = entry.named(name, |entry| {
        Header::new(entry.dtype()?, order, options.fortran_order, entry.sizes()?)
    })?;
    file.write_all(&header.to_bytes()).map_err(io_error)?;
    let mut entry = entry.clone();
    if options.fortran_order {
        entry.set_layout(reversed(entry.layout()?)?);
    }
    entry.write(name, order, file)
}
