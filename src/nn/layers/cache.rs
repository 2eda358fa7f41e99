//! The keys and values of the tokens seen so far.

use std::fmt;
use std::marker::PhantomData;

use tensure_kernels::cpu::Cpu;
use tensure_kernels::{Device, Float, Scalar};
use tensure_macros::operation;
use tensure_shapes::{Dim, dim};

use crate::autograd::Var;
use crate::error::Result;
use crate::ops::view;
use crate::raw::RawTensor;
use crate::tensor::{Tensor, Types};

dim!(
    /// The number of tokens in a [`KvCache`].
    pub Cached
);

/// The axis of `(batch, heads, tokens, width)` along which a cache grows.
const TOKENS: usize = 2;

/// One attention layer's keys and values, kept from one call to the next.
///
/// It has room to spare, which doubles when it runs out, so a token is written once and not copied
/// at each step. Tracked keys are joined by copying, so that their gradients flow.
///
/// ```
/// # use tensure::prelude::*;
/// let token: Tensor<Rank4<1, 2, 1, 8>> = Cpu::default().ones();
/// let mut cache = KvCache::new();
/// let _ = cache.append(&token, &token);
/// let (keys, _values) = cache.append(&token, &token);
/// assert_eq!(keys.shape(), (Const::<1>, Const::<2>, Cached(2), Const::<8>));
/// ```
pub struct KvCache<E = f32, D = Cpu> {
    pub(super) store: Store,
    types: Types<(), E, D>,
}

/// Keys and values with room for more than `len` tokens.
#[derive(Clone, Default)]
pub(super) struct Store {
    rooms: Option<[Var; 2]>,
    pub len: usize,
}

impl<E: Float, D: Device> KvCache<E, D> {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of tokens in it.
    pub fn len(&self) -> usize {
        self.store.len
    }

    /// Whether it has no tokens.
    pub fn is_empty(&self) -> bool {
        self.store.len == 0
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.store.len = self.store.len.min(len);
    }

    /// Adds tokens, and returns the keys and values of all so far. Drop those before the next call,
    /// or it has to copy them.
    #[operation("KvCache::append")]
    pub fn try_append<B: Dim, Heads: Dim, New: Dim, Key: Dim, Value: Dim>(
        &mut self,
        keys: &Tensor<(B, Heads, New, Key), E, D>,
        values: &Tensor<(B, Heads, New, Value), E, D>,
    ) -> Result<(Tensor<(B, Heads, Cached, Key), E, D>, Tensor<(B, Heads, Cached, Value), E, D>)>
    {
        let [keys, values] = self.store.append([&keys.var, &values.var])?;
        Ok((Tensor::wrap(keys), Tensor::wrap(values)))
    }
}

impl Store {
    /// On an error the tokens so far stay as they were.
    pub fn append(&mut self, new: [&Var; 2]) -> Result<[Var; 2]> {
        let (keys, values) = (new[0].sizes(), new[1].sizes());
        ensure!(
            keys[..=TOKENS] == values[..=TOKENS],
            Shape,
            "keys of shape {keys} do not go with values of shape {values}"
        );
        if self.len == 0 {
            self.rooms = Some(new.map(Var::clone));
        } else if let Some(rooms) = &mut self.rooms {
            for (room, new) in rooms.iter_mut().zip(new) {
                let (held, added) = (room.sizes().with(TOKENS, self.len), new.sizes());
                ensure!(
                    held == added.with(TOKENS, self.len),
                    Shape,
                    "the cache holds shape {held}, and cannot take shape {added}"
                );
                write(room, self.len, new)?;
            }
        }
        self.len += keys[TOKENS];
        self.contents().map(|contents| contents.expect("something was just added"))
    }

    /// The keys and values, unless nothing was ever added.
    pub fn contents(&self) -> Result<Option<[Var; 2]>> {
        let Some([keys, values]) = &self.rooms else { return Ok(None) };
        Ok(Some([
            view::narrow(keys, TOKENS, 0, self.len)?,
            view::narrow(values, TOKENS, 0, self.len)?,
        ]))
    }
}

/// Puts `new` after the first `len` tokens of `room`.
fn write(room: &mut Var, len: usize, new: &Var) -> Result<()> {
    if room.needs_grad() || new.needs_grad() {
        *room = view::concat(&[&view::narrow(room, TOKENS, 0, len)?, new], TOKENS as isize)?;
        return Ok(());
    }
    let count = new.sizes()[TOKENS];
    if room.is_tracked() || room.sizes()[TOKENS] < len + count {
        let sizes = room.sizes().with(TOKENS, (len + count).max(2 * len));
        let mut larger = RawTensor::full(room.device(), room.dtype(), &sizes, Scalar::ZERO)?;
        larger.write_region(
            &larger.layout().narrow(TOKENS, 0, len)?,
            view::narrow(room, TOKENS, 0, len)?.raw(),
        )?;
        *room = larger.into();
    }
    let region = room.layout().densified().narrow(TOKENS, len, count)?;
    room.raw_mut()?.write_region(&region, new)
}

impl<E, D> Default for KvCache<E, D> {
    fn default() -> Self {
        Self { store: Store::default(), types: PhantomData }
    }
}

impl<E, D> Clone for KvCache<E, D> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), types: PhantomData }
    }
}

impl<E, D> fmt::Debug for KvCache<E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KvCache(len={})", self.store.len)
    }
}
