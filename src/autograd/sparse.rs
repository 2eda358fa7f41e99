//! The gradient of a large table of which few rows were looked up, held as those rows.

use tensure_kernels::traits::{Function, Map, Operand};
use tensure_kernels::{DType, Distinct, Elements, Layout, Scalar, ViewMut};

use super::Ghost;
use crate::error::Result;
use crate::raw::RawTensor;

/// A table with fewer elements is filled and stepped sooner than its rows are sorted out.
const LEAST_LEN: usize = 16 * 1024;
/// How many times as many rows as lookups a table must have.
const LEAST_RATIO: usize = 4;

/// Some rows of a matrix.
#[derive(Clone)]
pub(crate) struct Rows {
    /// A vector of `i64`.
    pub index: RawTensor,
    /// A row for each index.
    pub values: RawTensor,
}

impl Rows {
    /// A copy of the entries of a tensor's first axis that `index` names.
    pub fn of(table: &RawTensor, index: &RawTensor) -> Result<Self> {
        let places = spread(index, table)?;
        let values = table.device().gather_along(table.view()?, places.view()?, 0)?;
        Ok(Self { index: index.clone(), values: RawTensor::dense(values, places.sizes())? })
    }

    /// Writes the rows into a table of their type, or adds them to it in order.
    pub fn scatter(&self, table: &mut RawTensor, adds: bool) -> Result<()> {
        let (places, layout) = (spread(&self.index, table)?, table.layout().densified());
        let target = ViewMut::new(table.compact_mut()?, &layout)?;
        self.values.device().scatter_along(target, places.view()?, self.values.view()?, 0, adds)
    }

    /// The same index. The last row for each entry is the sum of all for it, and the others are zeros.
    fn summed_into_last(self, entries: usize) -> Result<Self> {
        let (Self { index, values }, dtype) = (&self, self.values.dtype());
        let (device, places) = (values.device(), Vec::from_iter(0..index.layout().len() as i64));
        // Only the entries that are written are read.
        let mut last = RawTensor::dense(device.allocate(DType::I64, entries)?, &[entries])?;
        Self { index: index.clone(), values: index_of(&places, values)? }
            .scatter(&mut last, false)?;
        let mut sums = RawTensor::full(device, dtype.widened(), values.sizes(), Scalar::ZERO)?;
        let terms = converted(values.clone(), dtype.widened())?;
        Self { index: Self::of(&last, index)?.values, values: terms }.scatter(&mut sums, true)?;
        Ok(Self { index: self.index, values: converted(sums, dtype)? })
    }
}

/// A vector, broadcast over the later axes of a table.
pub(crate) fn spread(index: &RawTensor, table: &RawTensor) -> Result<RawTensor> {
    let (count, mut alone) = (index.layout().len(), *table.sizes());
    alone.fill(1);
    index.reshape(&alone.with(0, count))?.expand(&table.sizes().with(0, count))
}

/// These indices, on the device of `beside`.
pub(crate) fn index_of(indices: &[i64], beside: &RawTensor) -> Result<RawTensor> {
    RawTensor::upload(beside.device(), Elements::new(indices), &[indices.len()])
}

/// A matrix that is the sum of some [`Rows`], and otherwise zero.
#[derive(Clone)]
pub(crate) struct Sparse {
    pub(super) table: Ghost,
    parts: Vec<Rows>,
    /// The rows of all parts.
    count: usize,
    /// Whether there is one part, which is as [`merged`](Self::merged) leaves it.
    is_merged: bool,
}

impl Sparse {
    pub(super) fn new(table: Ghost) -> Self {
        Self { table, parts: Vec::new(), count: 0, is_merged: false }
    }

    /// Whether a table's gradient is worth holding as so many rows.
    pub(super) fn suits(table: &Ghost, count: usize) -> bool {
        let layout = &table.layout;
        layout.len() >= LEAST_LEN && count <= layout.sizes()[0] / LEAST_RATIO
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn push(&mut self, rows: Rows) {
        (self.count, self.is_merged) = (self.count + rows.index.layout().len(), false);
        self.parts.push(rows);
    }

    /// The gradient of the same table that has only these rows, which are merged.
    pub fn with(&self, rows: Rows) -> Self {
        let (table, count) = (self.table.clone(), rows.index.layout().len());
        Self { table, parts: vec![rows], count, is_merged: true }
    }

    /// The whole matrix. Halves are added in `f32`.
    pub fn dense(&self) -> Result<RawTensor> {
        let Ghost { layout, dtype, device, .. } = &self.table;
        let mut sum = RawTensor::full(device, dtype.widened(), layout.sizes(), Scalar::ZERO)?;
        for Rows { index, values } in &self.parts {
            let values = converted(values.clone(), sum.dtype())?;
            Rows { index: index.clone(), values }.scatter(&mut sum, true)?;
        }
        converted(sum, *dtype)
    }

    /// Each of its rows once, with the values that [`dense`](Self::dense) has there. On a GPU a row
    /// may also come earlier as zeros, since leaving those out would wait for the index.
    pub fn merged(&self) -> Result<Rows> {
        let index = joined(self.parts.iter().map(|part| &part.index))?;
        let values = joined(self.parts.iter().map(|part| &part.values))?;
        if self.is_merged || index.layout().is_empty() {
            return Ok(Rows { index, values });
        } else if index.device().has_costly_launches() {
            return Rows { index, values }.summed_into_last(self.table.layout.sizes()[0]);
        }
        let found = Distinct::of(index.to_host()?.as_slice()?);
        if found.repeats.is_empty() {
            return Ok(Rows { index, values });
        }
        let at = |places: &[i64]| {
            converted(
                Rows::of(&values, &index_of(places, &values)?)?.values,
                values.dtype().widened(),
            )
        };
        let mut sums = at(&found.firsts)?;
        let repeats =
            Rows { index: index_of(&found.originals, &sums)?, values: at(&found.repeats)? };
        repeats.scatter(&mut sums, true)?;
        Ok(Rows {
            index: index_of(&found.indices, &sums)?,
            values: converted(sums, values.dtype())?,
        })
    }
}

/// One or more tensors, joined along the first axis.
fn joined<'a>(parts: impl Iterator<Item = &'a RawTensor>) -> Result<RawTensor> {
    let parts = Vec::from_iter(parts);
    if let [only] = parts[..] {
        return Ok(only.clone());
    }
    let views = parts.iter().map(|part| part.view()).collect::<Result<Vec<_>>>()?;
    let (buffer, layout) = parts[0].device().concat_regions(&views, 0)?;
    Ok(RawTensor::new(buffer, layout))
}

/// The operations come after this module, and so does their `cast`.
fn converted(x: RawTensor, dtype: DType) -> Result<RawTensor> {
    if x.dtype() == dtype {
        return Ok(x);
    }
    let layout = Layout::dense(x.sizes())?;
    let mut buffer = x.device().allocate(dtype, layout.len())?;
    let (operands, target) = ([Operand::View(x.view()?)], ViewMut::new(&mut buffer, &layout)?);
    x.device().map_elements(Map::Value(Function::Convert), &operands, target)?;
    Ok(RawTensor::new(buffer, layout))
}
