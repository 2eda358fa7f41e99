//! The header of an npy file: a Python dict of the element type, the order and the shape.

use std::io::Read;

use tensure_kernels::host_io::{ByteOrder, Encoding};
use tensure_kernels::{DType, Tuple};

use crate::error::Result;
use crate::io::formats::NPY_MAGIC;
use crate::io::source::{read_array, read_bytes};

/// NumPy's own limit.
const MAX_HEADER: u32 = 10_000;

const TYPES: [(&str, Encoding); 14] = [
    ("f4", Encoding::Plain(DType::F32)),
    ("f8", Encoding::Plain(DType::F64)),
    ("f2", Encoding::Plain(DType::F16)),
    ("i4", Encoding::Plain(DType::I32)),
    ("i8", Encoding::Plain(DType::I64)),
    ("u1", Encoding::Plain(DType::U8)),
    ("b1", Encoding::Plain(DType::Bool)),
    ("c8", Encoding::Plain(DType::Complex32)),
    ("c16", Encoding::Plain(DType::Complex64)),
    ("i1", Encoding::I8),
    ("i2", Encoding::I16),
    ("u2", Encoding::U16),
    ("u4", Encoding::U32),
    ("u8", Encoding::U64),
];

pub(super) struct Header {
    /// NumPy's name of the element type, such as `<f4`.
    pub descr: String,
    pub fortran_order: bool,
    pub sizes: Vec<usize>,
}

impl Header {
    pub fn new(
        dtype: DType,
        order: ByteOrder,
        fortran_order: bool,
        sizes: &[usize],
    ) -> Result<Self> {
        let Some((code, _)) = TYPES.iter().find(|(_, known)| *known == Encoding::Plain(dtype))
        else {
            bail!(DType, "NumPy has no {dtype}; convert the tensor with `to_dtype`")
        };
        let mark = match order {
            _ if dtype.size() == 1 => '|',
            ByteOrder::Little => '<',
            ByteOrder::Big => '>',
        };
        Ok(Self { descr: format!("{mark}{code}"), fortran_order, sizes: sizes.to_vec() })
    }

    /// The header, and the bytes that it takes.
    pub fn read(reader: &mut dyn Read) -> Result<(Self, u64)> {
        let [magic @ .., major, minor] = read_array::<8>(reader)?;
        ensure!(magic == NPY_MAGIC, Format, "it does not start as an npy file does");
        let (len, before) = match major {
            1 => (u16::from_le_bytes(read_array(reader)?).into(), 10),
            2 | 3 => (u32::from_le_bytes(read_array(reader)?), 12),
            _ => bail!(Format, "it has npy version {major}.{minor}; versions 1 to 3 are read"),
        };
        ensure!(
            len <= MAX_HEADER,
            Format,
            "its header claims {len} bytes; the limit is {MAX_HEADER}"
        );
        let bytes = read_bytes(reader, len.into())?;
        let text = String::from_utf8_lossy(&bytes);
        match Parser(&text).header() {
            Some(header) => Ok((header, before + u64::from(len))),
            None => bail!(Format, "its header is malformed: {:.200}", text.trim_end()),
        }
    }

    /// Version 1, padded so that the elements are aligned.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (descr, shape) = (&self.descr, Tuple(&self.sizes));
        let order = if self.fortran_order { "True" } else { "False" };
        let text = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}");
        let len = (text.len() + 11).next_multiple_of(64) - 10;
        let padded = format!("{text:0$}\n", len - 1);
        [NPY_MAGIC, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
    }

    /// How the numbers are stored, if a tensor can hold them.
    pub fn encoding(&self) -> Option<(Encoding, ByteOrder)> {
        let (order, code) = match self.descr.split_at_checked(1)? {
            ("<", code) => (ByteOrder::Little, code),
            (">", code) => (ByteOrder::Big, code),
            ("|" | "=", code) => (ByteOrder::NATIVE, code),
            _ => (ByteOrder::NATIVE, self.descr.as_str()),
        };
        TYPES.iter().find(|(known, _)| *known == code).map(|&(_, encoding)| (encoding, order))
    }
}

/// The text that is still to be read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn header(&mut self) -> Option<Header> {
        let (mut descr, mut fortran_order, mut sizes) = (None, None, None);
        self.list("{", "}", |parser| {
            let key = parser.quoted()?;
            parser.take(":")?;
            let is_first = match key {
                "descr" => descr.replace(parser.quoted().or_else(|| parser.record())?).is_none(),
                "fortran_order" => fortran_order.replace(parser.flag()?).is_none(),
                "shape" => sizes.replace(parser.sizes()?).is_none(),
                _ => false,
            };
            is_first.then_some(())
        })?;
        let header = Header { descr: descr?.into(), fortran_order: fortran_order?, sizes: sizes? };
        self.0.trim().is_empty().then_some(header)
    }

    fn take(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }

    /// Items between brackets, with commas between them and perhaps after.
    fn list(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.take(open)?;
        while self.take(close).is_none() {
            item(self)?;
            if self.take(",").is_none() {
                return self.take(close);
            }
        }
        Some(())
    }

    fn quoted(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.take(quote).is_some())?;
        let (text, rest) = self.0.split_once(quote)?;
        self.0 = rest;
        Some(text)
    }

    /// The fields of a structured type. No other part of a header has a square bracket.
    fn record(&mut self) -> Option<&'a str> {
        let (fields, rest) = self.0.split_at(self.0.rfind(']')? + 1);
        self.0 = rest;
        Some(fields.trim_start()).filter(|fields| fields.starts_with('['))
    }

    fn flag(&mut self) -> Option<bool> {
        self.take("True").map(|()| true).or_else(|| self.take("False").map(|()| false))
    }

    fn sizes(&mut self) -> Option<Vec<usize>> {
        let mut sizes = Vec::new();
        self.list("(", ")", |parser| {
            let text = parser.0.trim_start();
            let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            sizes.push(digits.parse().ok()?);
            // Python 2 marks its long integers.
            parser.0 = rest.strip_prefix('L').unwrap_or(rest);
            Some(())
        })?;
        Some(sizes)
    }
}
