//! The IDX format of MNIST: two zero bytes, a type, a rank, the sizes, then big-endian elements.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use tensure_kernels::{AnyDevice, DType, Device, Element, Elements, Layout, Scalar, with_element};
use tensure_shapes::Shape;

use super::convert::{fit, room_for_elements};
use crate::error::{Error, Result, named};
use crate::io::{in_file, open_file};
use crate::ops::elementwise::raw::cast;
use crate::raw::RawTensor;
use crate::tensor::Tensor;

/// A gzipped file may always unpack to this many bytes.
const ALWAYS_UNPACKED: u64 = 64 << 20;

/// Beyond that it may unpack to this many times its size. MNIST takes 5, and only zeros take 1000.
const MAX_EXPANSION: u64 = 100;

/// Reads an IDX file, the format of MNIST and Fashion-MNIST, whether or not it is gzipped.
///
/// The file's sizes must fit `S`. Its elements are converted to `E`, which may round them if `E` is
/// a float; a value that `E` has no room for is an error.
///
/// ```
/// # use tensure::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("images-idx2-ubyte");
/// # std::fs::write(&path, [0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 6])?;
/// let images: Tensor<(usize, Const<3>)> = tensure::data::load_idx(&Cpu::default(), path)?;
/// assert_eq!(images.to_vec(), [1., 2., 3., 4., 5., 6.]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// If the file cannot be read, is damaged, or does not fit `S` and `E`.
pub fn load_idx<S: Shape, E: Element, D: Device>(
    device: &D,
    path: impl AsRef<Path>,
) -> Result<Tensor<S, E, D>> {
    let path = path.as_ref();
    named("load_idx", || in_file(path, || Tensor::checked(read(&device.erase(), path, E::DTYPE)?)))
}

fn read(device: &AnyDevice, path: &Path, dtype: DType) -> Result<RawTensor> {
    let (file, len) = open_file(path)?;
    let mut file = BufReader::new(file);
    let (header, bytes) = if file.fill_buf().map_err(unreadable)?.starts_with(&[0x1f, 0x8b]) {
        let mut unpacked = MultiGzDecoder::new(file);
        let header = Header::read(&mut unpacked)?;
        let claimed = header.bytes as u64;
        let limit = len.saturating_mul(MAX_EXPANSION).max(ALWAYS_UNPACKED);
        ensure!(
            claimed <= limit,
            Format,
            "the header claims {claimed} bytes for shape {}, but {len} bytes of gzip may unpack \
             to at most {limit}; if the file is whole and you trust it, gunzip it first",
            header.layout.sizes()
        );
        let bytes = header.read_elements(&mut unpacked)?;
        (header, bytes)
    } else {
        let header = Header::read(&mut file)?;
        header.check_present(len.saturating_sub(4 + 4 * header.layout.rank() as u64))?;
        let bytes = header.read_elements(&mut file)?;
        (header, bytes)
    };
    let sizes = header.layout.sizes();
    // Every type of number holds a byte, so the device can convert with no check.
    if header.stored == Stored::U8 && dtype != DType::Bool {
        return cast(&RawTensor::upload(device, Elements::new(&bytes), sizes)?, dtype);
    }
    with_element!(dtype, E => {
        RawTensor::upload(device, Elements::new(&header.stored.convert::<E>(&bytes)?), sizes)
    })
}

struct Header {
    stored: Stored,
    layout: Layout,
    /// How many bytes of elements it promises.
    bytes: usize,
}

impl Header {
    fn read(reader: &mut dyn Read) -> Result<Self> {
        let mut word = || {
            let mut word = [0; 4];
            match reader.read_exact(&mut word) {
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                    bail!(Format, "the file is truncated: it ends inside its header")
                }
                result => result.map(|()| word).map_err(unreadable),
            }
        };
        let magic = word()?;
        let [0, 0, code, rank] = magic else {
            bail!(
                Format,
                "this is not an IDX file: it starts with \"{}\", not with two zero bytes",
                magic.escape_ascii()
            );
        };
        let stored = Stored::from_code(code)?;
        let most = tensure_kernels::MAX_RANK;
        ensure!(usize::from(rank) <= most, Format, "the header claims {rank} axes, over {most}");
        let sizes = (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let too_many = || {
            let shape = tensure_kernels::Tuple(&sizes);
            error!(Format, "the header claims shape {shape}, which no memory can hold")
        };
        let layout = Layout::dense(&sizes).map_err(|_| too_many())?;
        let bytes = layout.len().checked_mul(stored.size()).ok_or_else(too_many)?;
        Ok(Self { stored, layout, bytes })
    }

    fn check_present(&self, present: u64) -> Result<()> {
        let (claimed, shape) = (self.bytes as u64, self.layout.sizes());
        ensure!(
            present >= claimed,
            Format,
            "the file is truncated: the header claims {claimed} bytes for shape {shape}, \
             and {present} follow"
        );
        ensure!(
            present == claimed,
            Format,
            "the file goes on after the {claimed} bytes that its header claims for shape {shape}"
        );
        Ok(())
    }

    /// The buffer grows as bytes arrive. Asking for one too many makes gzip check its checksum.
    fn read_elements(&self, reader: &mut dyn Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let most = (self.bytes as u64).saturating_add(1);
        reader.take(most).read_to_end(&mut bytes).map_err(unreadable)?;
        self.check_present(bytes.len() as u64)?;
        Ok(bytes)
    }
}

/// The element types of the format.
#[derive(Clone, Copy, PartialEq)]
enum Stored {
    U8,
    I8,
    I16,
    I32,
    F32,
    F64,
}

impl Stored {
    fn from_code(code: u8) -> Result<Self> {
        Ok(match code {
            0x08 => Self::U8,
            0x09 => Self::I8,
            0x0b => Self::I16,
            0x0c => Self::I32,
            0x0d => Self::F32,
            0x0e => Self::F64,
            _ => bail!(Format, "this is not an IDX file: {code:#04x} is none of its element types"),
        })
    }

    fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::I16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    fn convert<E: Element>(self, bytes: &[u8]) -> Result<Vec<E>> {
        match self {
            Self::U8 => convert(bytes, |b| Scalar::Int(u8::from_be_bytes(b).into())),
            Self::I8 => convert(bytes, |b| Scalar::Int(i8::from_be_bytes(b).into())),
            Self::I16 => convert(bytes, |b| Scalar::Int(i16::from_be_bytes(b).into())),
            Self::I32 => convert(bytes, |b| Scalar::Int(i32::from_be_bytes(b).into())),
            Self::F32 => convert(bytes, |b| Scalar::Float(f32::from_be_bytes(b).into())),
            Self::F64 => convert(bytes, |b| Scalar::Float(f64::from_be_bytes(b))),
        }
    }
}

fn convert<E: Element, const N: usize>(
    bytes: &[u8],
    decode: fn([u8; N]) -> Scalar,
) -> Result<Vec<E>> {
    let (stored, _) = bytes.as_chunks::<N>();
    let mut elements = room_for_elements(stored.len())?;
    for &bytes in stored {
        match fit(decode(bytes)) {
            Some(element) => elements.push(element),
            None => {
                let (at, value) = (elements.len(), decode(bytes).real());
                bail!(DType, "element {at} is {value:?}, which {} cannot hold", E::DTYPE);
            }
        }
    }
    Ok(elements)
}

fn unreadable(cause: io::Error) -> Error {
    use io::ErrorKind::{InvalidData, InvalidInput, OutOfMemory, UnexpectedEof};
    match cause.kind() {
        OutOfMemory => error!(Memory, "there is not enough memory for the elements"),
        _ if cause.raw_os_error().is_some() => error!(Io, "{cause}"),
        UnexpectedEof => error!(Format, "the file is truncated: its gzip stream ends early"),
        InvalidData | InvalidInput => error!(Format, "the gzip stream is corrupt: {cause}"),
        _ => error!(Io, "{cause}"),
    }
}
