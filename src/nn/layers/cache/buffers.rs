//! The buffers of a cache, which have room to spare along the tokens.

use crate::ops::{Create, TensorList};
use crate::shapes::Axis;
use crate::{Device, Float, Result, Tensor};

/// `(batch, heads, tokens, width)`.
pub type KvBuffer<E, D> = Tensor<(usize, usize, usize, usize), E, D>;

/// The keys and the values, each with room for at least the cache's tokens.
pub type Held<E, D> = Option<[KvBuffer<E, D>; 2]>;

const ROWS: Axis<0> = Axis;
/// The axis along which a cache grows.
const TOKENS: Axis<2> = Axis;

pub fn converted<From: Float, To: Float, D: Device>(
    [keys, values]: &[KvBuffer<From, D>; 2],
) -> Result<[KvBuffer<To, D>; 2]> {
    Ok([keys.try_to_dtype()?, values.try_to_dtype()?])
}

pub fn filled<E: Float, D: Device>(held: &Held<E, D>, len: usize) -> Result<[KvBuffer<E, D>; 2]> {
    let [keys, values] = held.as_ref().expect("something was added");
    Ok([first(keys, len)?, first(values, len)?])
}

pub fn extend<E: Float, D: Device>(
    held: &mut Held<E, D>,
    [len, reserved]: [usize; 2],
    new: [KvBuffer<E, D>; 2],
) -> Result<()> {
    match held {
        Some(buffers) if len > 0 => {
            buffers
                .iter_mut()
                .zip(&new)
                .try_for_each(|(buffer, new)| write(buffer, [len, reserved], new))?;
        }
        _ => {
            let [keys, values] = new.map(|new| match new.shape().2 {
                count if count < reserved && !new.is_tracked() => grown(&new, count, reserved),
                _ => Ok(new),
            });
            *held = Some([keys?, values?]);
        }
    }
    Ok(())
}

fn first<E: Float, D: Device>(buffer: &KvBuffer<E, D>, len: usize) -> Result<KvBuffer<E, D>> {
    buffer.try_narrow(TOKENS, 0, len)
}

/// The first `len` tokens of `buffer`, with room for `capacity`.
fn grown<E: Float, D: Device>(
    buffer: &KvBuffer<E, D>,
    len: usize,
    capacity: usize,
) -> Result<KvBuffer<E, D>> {
    let (batch, heads, _, width) = buffer.shape();
    let mut larger: KvBuffer<E, D> =
        buffer.device().try_zeros_like((batch, heads, capacity, width))?;
    larger.try_slice_assign((.., .., 0..len, ..), &first(buffer, len)?)?;
    Ok(larger)
}

/// Puts `new` after the first `len` tokens of `buffer`.
fn write<E: Float, D: Device>(
    buffer: &mut KvBuffer<E, D>,
    [len, reserved]: [usize; 2],
    new: &KvBuffer<E, D>,
) -> Result<()> {
    let ((batch, heads, capacity, width), count) = (buffer.shape(), new.shape().2);
    ensure!(
        new.shape() == (batch, heads, count, width),
        Shape,
        "the cache holds shape {:?}, and cannot take shape {:?}",
        (batch, heads, len, width),
        new.shape()
    );
    if buffer.is_tracked() || new.is_tracked() {
        *buffer = [&first(buffer, len)?, new].try_concat_along(TOKENS)?;
        return Ok(());
    }
    if capacity < len + count {
        let room = if len + count <= reserved { reserved } else { (len + count).max(2 * len) };
        *buffer = grown(buffer, len, room)?;
    }
    buffer.try_slice_assign((.., .., len..len + count, ..), new)
}

/// Makes row `i` of the first `len` tokens what row `rows[i]` was.
pub fn reorder<E: Float, D: Device>(
    held: &mut Held<E, D>,
    len: usize,
    rows: &[usize],
) -> Result<()> {
    for buffer in held.iter_mut().flatten() {
        let batch = buffer.shape().0;
        if let Some(row) = rows.iter().find(|&&row| row >= batch) {
            bail!(Index, "row {row} is outside the cache's batch of {batch}");
        }
        let gathered = |rows: &[usize]| -> Result<KvBuffer<E, D>> {
            let index = Vec::from_iter(rows.iter().map(|&row| row as i64));
            let index: Tensor<_, i64, D> =
                buffer.device().try_tensor_from_vec(index, (rows.len(),))?;
            first(buffer, len)?.try_index_select(ROWS, &index)
        };
        if rows.len() > batch || buffer.is_tracked() {
            *buffer = gathered(rows)?;
            continue;
        }
        // In place, which keeps the spare room and leaves alone the rows at either end that stay.
        let moves = |&place: &usize| rows[place] != place;
        if let Some((start, last)) = (0..rows.len()).find(moves).zip((0..rows.len()).rfind(moves)) {
            let moved = gathered(&rows[start..=last])?;
            buffer.try_slice_assign((start..last + 1, .., 0..len, ..), &moved)?;
        }
        *buffer = buffer.try_narrow(ROWS, 0, rows.len())?;
    }
    Ok(())
}
