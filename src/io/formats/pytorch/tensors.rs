//! Reading a pickle's calls to PyTorch as descriptions of tensors.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use tensure_kernels::host_io::{ByteOrder, Encoding};
use tensure_kernels::{DType, Layout};

use super::pickle::{Id, Object, Pickle};
use crate::error::{Error, Result};
use crate::io::entry::{Entry, Stored, span};
use crate::io::source::Bytes;

/// Each element type's storage class, if it has one, and its `torch.dtype`.
const TYPES: [(Option<&str>, &str, Encoding); 15] = [
    (Some("FloatStorage"), "float32", Encoding::Plain(DType::F32)),
    (Some("DoubleStorage"), "float64", Encoding::Plain(DType::F64)),
    (Some("HalfStorage"), "float16", Encoding::Plain(DType::F16)),
    (Some("BFloat16Storage"), "bfloat16", Encoding::Plain(DType::BF16)),
    (Some("IntStorage"), "int32", Encoding::Plain(DType::I32)),
    (Some("LongStorage"), "int64", Encoding::Plain(DType::I64)),
    (Some("ByteStorage"), "uint8", Encoding::Plain(DType::U8)),
    (Some("BoolStorage"), "bool", Encoding::Plain(DType::Bool)),
    (Some("ComplexFloatStorage"), "complex64", Encoding::Plain(DType::Complex32)),
    (Some("ComplexDoubleStorage"), "complex128", Encoding::Plain(DType::Complex64)),
    (Some("CharStorage"), "int8", Encoding::I8),
    (Some("ShortStorage"), "int16", Encoding::I16),
    (None, "uint16", Encoding::U16),
    (None, "uint32", Encoding::U32),
    (None, "uint64", Encoding::U64),
];

/// A range of a file that views look into.
pub(super) struct Storage {
    pub bytes: Arc<dyn Bytes>,
    pub start: u64,
    pub len: u64,
}

/// All the storages of a file.
pub(super) struct Storages<'a> {
    pub path: &'a Path,
    pub order: ByteOrder,
    pub by_key: HashMap<&'a str, Storage>,
}

/// How a pickle refers to a storage.
pub(super) struct Reference<'a> {
    pub class: &'a str,
    pub key: &'a str,
    /// The first element, which is not 0 only in the views of storages that very old files have.
    offset: usize,
}

impl<'a> Reference<'a> {
    /// From `("storage", class, key, device, count)`, to which the legacy format adds a view.
    pub fn parse(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let &[tag, class, key, _, _, ref view @ ..] = pickle.sequence(id)? else { return None };
        let offset = match view.first().and_then(|&view| pickle.sequence(view)) {
            Some(&[_, offset, _]) => pickle.count(offset)?,
            _ => 0,
        };
        // A key is hashed at each use, so a long one could make a small file slow.
        let key = pickle.text(key).filter(|key| key.len() <= 100)?;
        let class = pickle.global(class)?.1;
        (pickle.text(tag)? == "storage").then_some(Self { class, key, offset })
    }

    fn encoding(&self) -> Option<Encoding> {
        TYPES.iter().find(|known| known.0 == Some(self.class)).map(|known| known.2)
    }

    pub fn element_size(&self) -> Option<usize> {
        match self.class {
            "UntypedStorage" | "QInt8Storage" | "QUInt8Storage" => Some(1),
            "QInt32Storage" => Some(4),
            _ => self.encoding().map(Encoding::size),
        }
    }
}

impl Storages<'_> {
    /// The tensor of `torch._utils._rebuild_tensor` or a later version, of which the third also
    /// names the element type.
    pub fn tensor(&self, pickle: &Pickle, arguments: &[Id], names_type: bool) -> Result<Entry> {
        let &[storage, offset, sizes, strides, ref rest @ ..] = arguments else {
            return Err(malformed("arguments"));
        };
        let reference = match pickle.objects[storage] {
            Object::Persistent(id) => Reference::parse(pickle, id),
            _ => None,
        };
        let reference = reference.ok_or_else(|| malformed("storage"))?;
        // The rest are `requires_grad`, the hooks, perhaps the type, and perhaps a dict of flags.
        let (type_name, encoding) = if names_type {
            let dtype = rest.get(2).and_then(|&dtype| pickle.global(dtype));
            let (_, name) = dtype.ok_or_else(|| malformed("element type"))?;
            (name, TYPES.iter().find(|known| known.1 == name).map(|known| known.2))
        } else {
            (reference.class, reference.encoding())
        };
        let Some(encoding) = encoding else {
            return Ok(Entry::unsupported(self.path, format_args!("{type_name:.100}")));
        };
        if let Some(&flags) = rest.get(2 + usize::from(names_type))
            && matches!(&pickle.objects[flags], Object::Dict(items) if !items.is_empty())
        {
            let advice = "call `resolve_conj()` and `resolve_neg()` on it before saving";
            let error = error!(Format, "it is a conjugated or negated view; {advice}");
            return Ok(Entry::unreadable(self.path, error));
        }

        let key = reference.key;
        let storage =
            self.by_key.get(key).ok_or_else(|| error!(Format, "storage {key} is missing"))?;
        let offset = pickle.count(offset).ok_or_else(|| malformed("offset"))?;
        let rank = pickle.sequence(sizes).ok_or_else(|| malformed("shape"))?.len();
        Entry::unless_too_deep(self.path, rank, || {
            let layout = layout(pickle, sizes, strides)?;
            // An empty view may have any offset.
            let first =
                if layout.is_empty() { 0 } else { offset as u128 + reference.offset as u128 };
            let (size, end) = (encoding.size() as u64, first + span(&layout));
            let count = storage.len / size;
            ensure!(
                end <= count.into(),
                Format,
                "shape {} reaches to element {end} of storage {key}, which has {count}",
                layout.sizes()
            );
            let start = storage.start + first as u64 * size;
            Stored::new(storage.bytes.clone(), start, (encoding, self.order), layout)
        })
    }
}

fn layout(pickle: &Pickle, sizes: Id, strides: Id) -> Result<Layout> {
    let sizes = pickle.sequence(sizes).unwrap_or_default();
    let strides = pickle.sequence(strides).filter(|strides| strides.len() == sizes.len());
    let sizes: Option<Vec<usize>> = sizes.iter().map(|&size| pickle.count(size)).collect();
    let strides: Option<Vec<isize>> = strides.and_then(|strides| {
        strides.iter().map(|&stride| pickle.count(stride)?.try_into().ok()).collect()
    });
    let (sizes, strides) = sizes.zip(strides).ok_or_else(|| malformed("shape or strides"))?;
    Layout::strided(&sizes, &strides, 0).map_err(|error| error!(Format, "{error}"))
}

pub(super) fn malformed(part: &str) -> Error {
    error!(Format, "the tensor has malformed {part}")
}
