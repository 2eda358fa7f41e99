//! The keys and values of the tokens seen so far.

mod buffers;

use std::fmt;
use std::marker::PhantomData;

use self::buffers::{Held, KvBuffer, converted, extend, filled, reorder};
use super::dropout::Dropout;
use crate::ops::{Attention, try_mixed_attention};
use crate::shapes::{Dim, Shape, dim};
use crate::{Cpu, Device, DynShape, Float, Result, Tensor, f16, operation};

dim!(
    /// The number of tokens in a [`KvCache`].
    pub Cached
);

/// One attention layer's keys and values, kept from one call to the next.
///
/// It has room to spare, which doubles when it runs out, so a token is written once and not copied
/// at each step. Tracked keys are joined by copying, so that their gradients flow.
///
/// A clone is a fork: the two share their tokens until either is written. [`KvCacheOf`] has its
/// sizes in its type.
///
/// ```
/// # use tensure::prelude::*;
/// let token: Tensor<Rank4<1, 2, 1, 8>> = Cpu::default().ones();
/// let mut cache = KvCache::new();
/// let _ = cache.append(&token, &token);
/// let (keys, _values) = cache.append(&token, &token);
/// assert_eq!(keys.shape(), (Const::<1>, Const::<2>, Cached(2), Const::<8>));
/// ```
pub struct KvCache<E = f32, D = Cpu, Sizes = DynShape> {
    store: Store<E, D>,
    len: usize,
    /// The least number of tokens to make room for.
    reserved: usize,
    sizes: PhantomData<fn() -> Sizes>,
}

/// A [`KvCache`] whose type has its batch, its heads and their width. Keys of other sizes are then a
/// compile error, and what is [read](KvCache::read) has its shape.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::nn::KvCacheOf;
///
/// let mut cache: KvCacheOf<usize, Const<2>, Const<8>> = KvCache::new().realize();
/// let token = Cpu::default().ones_like((1, Const::<2>, Const::<1>, Const::<8>));
/// let _ = cache.append(&token, &token);
/// let mut fork = cache.clone();
/// fork.reorder(&[0, 0, 0]);
/// assert_eq!(fork.read().0.shape(), (3, Const::<2>, Cached(1), Const::<8>));
/// ```
///
/// ```compile_fail,E0277
/// # use tensure::prelude::*;
/// let mut cache: tensure::nn::KvCacheOf<usize, Const<2>, Const<8>> = KvCache::new().realize();
/// let token = Cpu::default().ones_like((1, Const::<4>, Const::<1>, Const::<4>));
/// let _ = cache.append(&token, &token);
/// ```
pub type KvCacheOf<B, Heads, Width, E = f32, D = Cpu> = KvCache<E, D, (B, Heads, Width)>;

/// The sizes in a cache's type: `(Batch, Heads, Width)`, or [`DynShape`] for any.
pub trait CacheSizes: Shape {
    /// The number of rows.
    type Batch: Dim;
    /// The number of heads of keys and values.
    type Heads: Dim;
    /// The width of each head.
    type Width: Dim;
}

impl CacheSizes for DynShape {
    type Batch = usize;
    type Heads = usize;
    type Width = usize;
}

impl<B: Dim, Heads: Dim, Width: Dim> CacheSizes for (B, Heads, Width) {
    type Batch = B;
    type Heads = Heads;
    type Width = Width;
}

/// The sizes of a cache that takes keys of `(B, Heads, tokens, Key)`, and values of width `Value`.
#[diagnostic::on_unimplemented(
    message = "the cache's batch, heads and width are `{Self}`, but the keys' are `({B}, {Heads}, {Key})` and the values' width is `{Value}`",
    label = "the sizes differ"
)]
pub trait HoldsKeys<B, Heads, Key, Value = Key>: CacheSizes {}

#[diagnostic::do_not_recommend]
impl<B, Heads, Key, Value> HoldsKeys<B, Heads, Key, Value> for DynShape {}

#[diagnostic::do_not_recommend]
impl<B: Dim, Heads: Dim, Width: Dim> HoldsKeys<B, Heads, Width> for (B, Heads, Width) {}

enum Store<E, D> {
    Own(Held<E, D>),
    F16(Held<f16, D>),
}

impl<E: Float, D: Device> KvCache<E, D> {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty cache that rounds what it holds to `f16`, for half of the memory of `f32`. Numbers
    /// beyond 65,504 become infinite.
    pub fn in_f16() -> Self {
        Self { store: Store::F16(None), ..Self::default() }
    }
}

impl<E: Float, D: Device, Sizes: CacheSizes> KvCache<E, D, Sizes> {
    /// The same cache with other sizes in its type. It is an error if it holds tokens of others.
    #[operation("KvCache::realize")]
    pub fn try_realize<To: CacheSizes>(self) -> Result<KvCache<E, D, To>> {
        let held = match &self.store {
            Store::Own(held) => held.as_ref().map(|both| both.each_ref().map(Tensor::shape)),
            Store::F16(held) => held.as_ref().map(|both| both.each_ref().map(Tensor::shape)),
        };
        for (batch, heads, _, width) in held.into_iter().flatten().filter(|_| self.len > 0) {
            let fixed = [To::Batch::STATIC, To::Heads::STATIC, To::Width::STATIC];
            let found = [batch, heads, width];
            let wanted = [0, 1, 2].map(|axis| fixed[axis].unwrap_or(found[axis]));
            ensure!(
                found == wanted,
                Shape,
                "the cache's batch, heads and width are {found:?}, not {wanted:?}"
            );
        }
        let Self { store, len, reserved, .. } = self;
        Ok(KvCache { store, len, reserved, sizes: PhantomData })
    }

    /// The keys and the values so far. It is an error if there are none. Drop them before the cache
    /// is next written, or it has to copy them.
    #[operation("KvCache::read", opaque)]
    pub fn try_read(
        &self,
    ) -> Result<(
        Tensor<(Sizes::Batch, Sizes::Heads, Cached, Sizes::Width), E, D>,
        Tensor<(Sizes::Batch, Sizes::Heads, Cached, Sizes::Width), E, D>,
    )> {
        ensure!(!self.is_empty(), Shape, "the cache holds no tokens");
        let [keys, values] = self.contents()?;
        Ok((keys.try_realize()?, values.try_realize()?))
    }

    /// Makes row `i` of the batch what row `rows[i]` was. So rows can be dropped when their texts
    /// end, or repeated to go on in several ways. An empty cache stays as it is.
    #[operation("KvCache::reorder", opaque)]
    pub fn try_reorder(&mut self, rows: &[usize]) -> Result<()> {
        let (count, fixed) = (rows.len(), Sizes::Batch::STATIC.unwrap_or(rows.len()));
        ensure!(count == fixed, Shape, "the cache's type has a batch of {fixed}, not {count}");
        match &mut self.store {
            _ if self.len == 0 => Ok(()),
            Store::Own(held) => reorder(held, self.len, rows),
            Store::F16(held) => reorder(held, self.len, rows),
        }
    }

    /// Says that it will come to hold this many tokens, so that it takes their room once and no more.
    pub fn reserve(&mut self, tokens: usize) {
        self.reserved = tokens;
    }

    /// The number of tokens in it.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no tokens.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Adds tokens, and returns the keys and values of all so far. Drop those before the next call,
    /// or it has to copy them. A cache [in `f16`](Self::in_f16) returns converted copies.
    #[operation("KvCache::append", opaque)]
    pub fn try_append<B: Dim, Heads: Dim, New: Dim, Key: Dim, Value: Dim>(
        &mut self,
        keys: &Tensor<(B, Heads, New, Key), E, D>,
        values: &Tensor<(B, Heads, New, Value), E, D>,
    ) -> Result<(Tensor<(B, Heads, Cached, Key), E, D>, Tensor<(B, Heads, Cached, Value), E, D>)>
    where
        Sizes: HoldsKeys<B, Heads, Key, Value>,
    {
        self.push([keys.try_realize()?, values.try_realize()?])?;
        let [all_keys, all_values] = self.contents()?;
        Ok((all_keys.try_realize_from(keys)?, all_values.try_realize_from(values)?))
    }

    /// Adds tokens, and lets their queries attend to all so far, in the type that those are held
    /// in. Several query heads may share a key head.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let (query, mut cache) = (dev.tensor([[[[0f32]]]]), KvCache::in_f16());
    /// let _ = cache.attend(&query, &query, &dev.tensor([[[[1.]]]]), Attention::new().causal());
    /// let mean = cache.attend(&query, &query, &dev.tensor([[[[2.0001]]]]), Attention::new().causal());
    /// assert_eq!(mean.item(), 1.5);
    /// ```
    #[operation("KvCache::attend")]
    pub fn try_attend<B: Dim, Heads: Dim, KeyHeads: Dim, New: Dim, Key: Dim, Value: Dim>(
        &mut self,
        queries: &Tensor<(B, Heads, New, Key), E, D>,
        keys: &Tensor<(B, KeyHeads, New, Key), E, D>,
        values: &Tensor<(B, KeyHeads, New, Value), E, D>,
        settings: Attention<(B, Heads, New, Cached), E, D>,
    ) -> Result<Tensor<(B, Heads, New, Value), E, D>>
    where
        Sizes: HoldsKeys<B, KeyHeads, Key, Value>,
    {
        let before = self.len;
        self.push([keys.try_realize()?, values.try_realize()?])?;
        macro_rules! attend {
            ($held:expr) => {
                filled($held, self.len).and_then(|[all_keys, all_values]| {
                    let keys: Tensor<(B, KeyHeads, Cached, Key), _, D> =
                        all_keys.try_realize_from(keys)?;
                    try_mixed_attention(
                        queries,
                        &keys,
                        &all_values.try_realize_from(values)?,
                        settings,
                    )
                })
            };
        }
        let attended = match &self.store {
            Store::Own(held) => attend!(held),
            Store::F16(held) => attend!(held),
        };
        attended.inspect_err(|_| self.len = before)
    }

    /// [`attend`](Self::attend) with [dropout on the weights](Dropout::attend).
    #[operation("KvCache::attend")]
    pub fn try_attend_with<B: Dim, Heads: Dim, KeyHeads: Dim, New: Dim, Key: Dim, Value: Dim>(
        &mut self,
        dropout: &Dropout,
        queries: &Tensor<(B, Heads, New, Key), E, D>,
        keys: &Tensor<(B, KeyHeads, New, Key), E, D>,
        values: &Tensor<(B, KeyHeads, New, Value), E, D>,
        settings: Attention<(B, Heads, New, Cached), E, D>,
    ) -> Result<Tensor<(B, Heads, New, Value), E, D>>
    where
        Sizes: HoldsKeys<B, KeyHeads, Key, Value>,
    {
        if !dropout.is_active() {
            return self.try_attend(queries, keys, values, settings);
        }
        let before = self.len;
        let (keys, values) = self.try_append(keys, values)?;
        dropout.try_attend(queries, &keys, &values, settings).inspect_err(|_| self.len = before)
    }

    /// The keys and values so far. Something must have been added.
    pub(super) fn contents(&self) -> Result<[KvBuffer<E, D>; 2]> {
        match &self.store {
            Store::Own(held) => filled(held, self.len),
            Store::F16(held) => converted(&filled(held, self.len)?),
        }
    }

    /// On an error the tokens so far stay as they were.
    fn push(&mut self, new: [KvBuffer<E, D>; 2]) -> Result<()> {
        let [keys, values] = new.each_ref().map(|new| new.shape().to_dyn());
        ensure!(
            keys[..3] == values[..3],
            Shape,
            "keys of shape {keys} do not go with values of shape {values}"
        );
        match &mut self.store {
            Store::Own(held) => extend(held, [self.len, self.reserved], new)?,
            Store::F16(held) => extend(held, [self.len, self.reserved], converted(&new)?)?,
        }
        self.len += keys[2];
        Ok(())
    }
}

impl<E, D> Default for KvCache<E, D> {
    fn default() -> Self {
        Self { store: Store::Own(None), len: 0, reserved: 0, sizes: PhantomData }
    }
}

impl<E, D, Sizes> Clone for KvCache<E, D, Sizes> {
    fn clone(&self) -> Self {
        let store = match &self.store {
            Store::Own(held) => Store::Own(held.clone()),
            Store::F16(held) => Store::F16(held.clone()),
        };
        Self { store, ..*self }
    }
}

impl<E, D, Sizes> fmt::Debug for KvCache<E, D, Sizes> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KvCache(len={})", self.len)
    }
}
