//! Running sums and sorting.

use num_traits::Bounded;

use super::axes::try_for_each_chunk;
use super::rows::{Cut, Reader, Spare, for_each_block};
use super::source::Wide;
use crate::cpu::Cpu;
use crate::cpu::parallel::GRAIN;
use crate::traits::{MemoryKernel, Reduction, check_sort, row_sizes};
use crate::{Buffer, Complex64, DType, Result, View};

pub fn cumsum(cpu: &Cpu, source: View<'_>) -> Result<Buffer> {
    let ((rows, len), dtype) = (row_sizes(source)?, Reduction::Sum.result_dtype(source.dtype())?);
    let mut out = cpu.allocate(dtype, rows * len)?;
    let (source, cut) = (&Reader::new(cpu, source)?, Cut::new(rows, len));
    match dtype {
        DType::I64 => scan(source, cut, &mut out, i64::wrapping_add, |total| total),
        DType::F64 => scan(source, cut, &mut out, |total: f64, x: f64| total + x, |total| total),
        DType::Complex32 | DType::Complex64 => {
            scan(source, cut, &mut out, |total: Complex64, x: Complex64| total + x, |total| total)
        }
        _ => scan(
            source,
            cut,
            &mut out,
            |total: f64, x: f32| total + f64::from(x),
            |total| total as f32,
        ),
    }?;
    Ok(out)
}

fn scan<T: Wide, A: Copy + Default>(
    source: &Reader<'_>,
    cut: Cut,
    out: &mut Buffer,
    add: impl Fn(A, T) -> A + Sync,
    round: impl Fn(A) -> T + Sync,
) -> Result<()> {
    for_each_block::<T>(cut, Some(out), (&mut [], 0), &|block| {
        let xs = source.read(block.positions, &mut block.spares[0])?;
        for (out, row) in block.out.chunks_exact_mut(cut.len).zip(xs.chunks_exact(cut.len)) {
            let mut total = A::default();
            for (out, &x) in out.iter_mut().zip(row) {
                total = add(total, x);
                *out = round(total);
            }
        }
        Ok(())
    })
}

pub fn argsort(cpu: &Cpu, source: View<'_>, descending: bool, count: usize) -> Result<Buffer> {
    let ((rows, len), dtype) = (check_sort(source, count)?, source.dtype());
    let mut out = cpu.allocate(DType::I64, rows * count)?;
    let job = Sorting { source: Reader::new(cpu, source)?, len, count };
    let (positions, flip) = (out.host_mut()?, -i64::from(descending));
    let short = u32::try_from(len).is_ok();
    match dtype {
        DType::F64 => job.run::<f64, i128>(positions, |x| key_of_f64(x) ^ flip),
        _ if dtype.is_float() && short => job.run::<f32, i64>(positions, |x| key_of_f32(x) ^ flip),
        _ if dtype.is_float() => job.run::<f32, i128>(positions, |x| key_of_f32(x) ^ flip),
        _ if dtype != DType::I64 && short => job.run::<i64, i64>(positions, |x| x ^ flip),
        _ => job.run::<i64, i128>(positions, |x| x ^ flip),
    }?;
    Ok(out)
}

/// An integer that is ordered as the floats are, with both zeros equal and every NaN last.
fn key_of_f64(x: f64) -> i64 {
    let size = x.abs().to_bits() as i64;
    if x.is_nan() {
        i64::MAX
    } else if x < 0.0 {
        -size
    } else {
        size
    }
}

/// [`key_of_f64`] in the range of an `i32`.
fn key_of_f32(x: f32) -> i64 {
    let size = i64::from(x.abs().to_bits());
    if x.is_nan() {
        i32::MAX.into()
    } else if x < 0.0 {
        -size
    } else {
        size
    }
}

/// A key in the upper half of an integer and a position in the lower. Entries are distinct, so any
/// way to sort them is stable.
trait Entry: Ord + Copy + Bounded {
    fn new(key: i64, position: usize) -> Self;
    fn position(self) -> i64;
}

impl Entry for i64 {
    fn new(key: i64, position: usize) -> Self {
        key << 32 | position as i64
    }

    fn position(self) -> i64 {
        (self as u32).into()
    }
}

impl Entry for i128 {
    fn new(key: i64, position: usize) -> Self {
        i128::from(key) << 64 | position as i128
    }

    fn position(self) -> i64 {
        self as i64
    }
}

struct Sorting<'a> {
    source: Reader<'a>,
    len: usize,
    count: usize,
}

impl Sorting<'_> {
    fn run<T: Wide, E: Entry>(&self, out: &mut [i64], key: impl Fn(T) -> i64 + Sync) -> Result<()> {
        let &Self { len, count, .. } = self;
        if out.is_empty() {
            return Ok(());
        }
        try_for_each_chunk(out, (GRAIN / 8).div_ceil(len) * count, |start, out| {
            let (mut spare, mut entries) = (Spare::default(), Vec::new());
            entries
                .try_reserve_exact(len)
                .map_err(|_| error!(Memory, "cannot allocate the room to sort {len} elements"))?;
            for (row, out) in (start / count..).zip(out.chunks_exact_mut(count)) {
                let xs = self.source.read(row * len..(row + 1) * len, &mut spare)?;
                let all = xs.iter().enumerate().map(|(position, &x)| E::new(key(x), position));
                shortlist(all, count, &mut entries);
                write_least(&mut entries, out);
            }
            Ok(())
        })
    }
}

/// Sets `entries` to some of `all` that include the `count` least. Whenever there are too many it
/// keeps only the least, and then turns away whatever those beat, which is soon nearly everything.
fn shortlist<E: Entry>(all: impl Iterator<Item = E>, count: usize, entries: &mut Vec<E>) {
    let (most, mut limit) = (count.saturating_mul(2).max(32), E::max_value());
    entries.clear();
    for entry in all {
        if entry < limit {
            entries.push(entry);
            if entries.len() == most {
                limit = *entries.select_nth_unstable(count).1;
                entries.truncate(count);
            }
        }
    }
}

/// Fills `out` with the positions of the least entries, in order.
fn write_least<E: Entry>(entries: &mut [E], out: &mut [i64]) {
    if out.len() < entries.len() {
        entries.select_nth_unstable(out.len());
    }
    entries[..out.len()].sort_unstable();
    out.iter_mut().zip(entries).for_each(|(out, entry)| *out = entry.position());
}
