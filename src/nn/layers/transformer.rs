//! The blocks of a transformer.

use super::activation::Activation;
use super::attention::{MultiHeadAttentionOf, Tokens, check_heads};
use super::cache::KvCache;
use super::dropout::Dropout;
use super::input::EncoderInput;
use super::linear::LinearOf;
use super::norm::LayerNormOf;
use super::rotary::Rotary;
use crate::nn::{Forward, Module};
use crate::ops::Attention;
use crate::shapes::{Const, ConstDim, Dim};
use crate::{Cpu, Device, Float, Result, Tensor, operation, try_fused};

/// Self attention and then a two-layer network of `HIDDEN` units, each with a residual connection
/// and a layer norm, over `(batch, tokens, WIDTH)`. A [`causal`](EncoderBlockOf::causal) one is
/// the block of a language model.
///
/// It is PyTorch's `TransformerEncoderLayer` with `batch_first`, but drops attention weights only
/// with [`attention_dropout`](EncoderBlockOf::attention_dropout).
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let block = || EncoderBlock::<16, 4, 64>::new(&dev).pre_norm().causal().activation(Activation::Gelu);
/// let x: Tensor<Rank3<2, 10, 16>> = dev.sample_normal();
/// assert_eq!([block(), block()].forward(&x).sizes(), [2, 10, 16]);
/// ```
pub type EncoderBlock<
    const WIDTH: usize,
    const HEADS: usize,
    const HIDDEN: usize,
    E = f32,
    D = Cpu,
> = EncoderBlockOf<Const<WIDTH>, Const<HEADS>, Const<HIDDEN>, E, D>;

/// An [`EncoderBlock`] whose self attention is causal, with attention to an encoder's output after it.
///
/// It is PyTorch's `TransformerDecoderLayer` with `batch_first`, but drops attention weights only
/// with [`attention_dropout`](DecoderBlockOf::attention_dropout).
///
/// ```
/// # use tensure::prelude::*;
/// let dev = Cpu::default();
/// let (x, memory): (Tensor<Rank3<2, 3, 16>>, Tensor<Rank3<2, 7, 16>>) = (dev.sample_normal(), dev.sample_normal());
/// let y = DecoderBlock::<16, 4, 64>::new(&dev).forward(&x, &memory, Attention::new());
/// assert_eq!(y.sizes(), [2, 3, 16]);
/// ```
pub type DecoderBlock<
    const WIDTH: usize,
    const HEADS: usize,
    const HIDDEN: usize,
    E = f32,
    D = Cpu,
> = DecoderBlockOf<Const<WIDTH>, Const<HEADS>, Const<HIDDEN>, E, D>;

/// [`EncoderBlock`] for any dimensions.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct EncoderBlockOf<Width: Dim, Heads: Dim, Hidden: Dim, E: Float = f32, D: Device = Cpu> {
    /// The self attention.
    pub self_attn: MultiHeadAttentionOf<Width, Heads, E, D>,
    /// The network's first layer.
    pub linear1: LinearOf<Width, Hidden, E, D>,
    /// The network's second layer.
    pub linear2: LinearOf<Hidden, Width, E, D>,
    /// The self attention's norm.
    pub norm1: LayerNormOf<Width, E, D>,
    /// The network's norm.
    pub norm2: LayerNormOf<Width, E, D>,
    wiring: Wiring,
}

/// [`DecoderBlock`] for any dimensions.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct DecoderBlockOf<Width: Dim, Heads: Dim, Hidden: Dim, E: Float = f32, D: Device = Cpu> {
    /// The causal self attention.
    pub self_attn: MultiHeadAttentionOf<Width, Heads, E, D>,
    /// The attention to the encoder's output.
    pub multihead_attn: MultiHeadAttentionOf<Width, Heads, E, D>,
    /// The network's first layer.
    pub linear1: LinearOf<Width, Hidden, E, D>,
    /// The network's second layer.
    pub linear2: LinearOf<Hidden, Width, E, D>,
    /// The self attention's norm.
    pub norm1: LayerNormOf<Width, E, D>,
    /// The norm of the attention to the encoder's output.
    pub norm2: LayerNormOf<Width, E, D>,
    /// The network's norm.
    pub norm3: LayerNormOf<Width, E, D>,
    wiring: Wiring,
}

/// How a block joins its parts.
#[derive(Clone, Debug, Module)]
struct Wiring {
    dropout: Dropout,
    pre_norm: bool,
    activation: Activation,
}

impl Wiring {
    fn new() -> Result<Self> {
        Ok(Self { dropout: Dropout::try_new(0.1)?, pre_norm: false, activation: Activation::Relu })
    }

    /// One part with its norm. Its output is added to `x`.
    fn residual<B: Dim, Seq: Dim, Width: Dim, E: Float, D: Device>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        norm: &LayerNormOf<Width, E, D>,
        part: Part<'_, Tokens<B, Seq, Width, E, D>>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        let mut sum = |input: &_| try_fused(|| self.dropout.try_forward(&part(input)?)?.try_add(x));
        if self.pre_norm { sum(&norm.try_forward(x)?) } else { norm.try_forward(&sum(x)?) }
    }

    /// An attention, whose joined `heads` are computed from its input.
    fn attention<B: Dim, Seq: Dim, Width: Dim, Heads: Dim, E: Float, D: Device>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        norm: &LayerNormOf<Width, E, D>,
        layer: &MultiHeadAttentionOf<Width, Heads, E, D>,
        heads: Part<'_, Tokens<B, Seq, Width, E, D>>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        self.residual(x, norm, &mut |input| layer.out_proj.try_forward(&heads(input)?))
    }

    fn network<B: Dim, Seq: Dim, Width: Dim, Hidden: Dim, E: Float, D: Device>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        norm: &LayerNormOf<Width, E, D>,
        (first, second): (&LinearOf<Width, Hidden, E, D>, &LinearOf<Hidden, Width, E, D>),
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        self.residual(x, norm, &mut |input| {
            let hidden = self.activation.try_forward(&first.try_forward(input)?)?;
            second.try_forward(&self.dropout.try_forward(&{ hidden })?)
        })
    }
}

type Part<'a, X> = &'a mut dyn FnMut(&X) -> Result<X>;

macro_rules! shared_methods {
    ($($block:ident $label:literal $($attention:ident)*;)*) => {$(
        impl<Width: Dim, Heads: Dim, Hidden: Dim, E: Float, D: Device> $block<Width, Heads, Hidden, E, D> {
            /// A block with PyTorch's defaults: each norm after its sum, ReLU, and a dropout of 0.1.
            #[operation($label)]
            pub fn try_new(dev: &D) -> Result<Self>
            where
                Width: ConstDim,
                Heads: ConstDim,
                Hidden: ConstDim,
            {
                const { check_heads(Width::SIZE, Heads::SIZE) };
                Self::try_with_sizes(dev, Width::default(), Heads::default(), Hidden::default())
            }

            /// Puts each norm before its part, and leaves the sums alone.
            pub fn pre_norm(mut self) -> Self {
                self.wiring.pre_norm = true;
                self
            }

            /// Sets the activation between the network's layers.
            pub fn activation(mut self, activation: Activation) -> Self {
                self.wiring.activation = activation;
                self
            }

            /// Sets the probability of dropout after each part and inside the network.
            #[operation]
            pub fn try_dropout(self, probability: f64) -> Result<Self> {
                let wiring = Wiring { dropout: Dropout::try_new(probability)?, ..self.wiring };
                Ok(Self { wiring, ..self })
            }

            /// Sets the probability of dropout on the attention weights, which is 0 at first.
            #[operation]
            pub fn try_attention_dropout(self, probability: f64) -> Result<Self> {
                Ok(Self { $($attention: self.$attention.try_dropout(probability)?,)* ..self })
            }

            /// Turns the self attention's queries and keys by their positions.
            pub fn rotary(self, rotary: Rotary) -> Self {
                Self { self_attn: self.self_attn.rotary(rotary), ..self }
            }
        }
    )*};
}

shared_methods! {
    EncoderBlockOf "EncoderBlock::new" self_attn;
    DecoderBlockOf "DecoderBlock::new" self_attn multihead_attn;
}

impl<Width: Dim, Heads: Dim, Hidden: Dim, E: Float, D: Device>
    EncoderBlockOf<Width, Heads, Hidden, E, D>
{
    /// [`new`](Self::new) with the sizes as values.
    #[operation("EncoderBlock::with_sizes")]
    pub fn try_with_sizes(dev: &D, width: Width, heads: Heads, hidden: Hidden) -> Result<Self> {
        Ok(Self {
            self_attn: MultiHeadAttentionOf::try_with_sizes(dev, width, heads)?,
            linear1: LinearOf::try_with_sizes(dev, width, hidden)?,
            linear2: LinearOf::try_with_sizes(dev, hidden, width)?,
            norm1: LayerNormOf::try_with_sizes(dev, width)?,
            norm2: LayerNormOf::try_with_sizes(dev, width)?,
            wiring: Wiring::new()?,
        })
    }

    /// Hides later tokens from each token.
    pub fn causal(self) -> Self {
        Self { self_attn: self.self_attn.causal(), ..self }
    }

    /// [`forward`](Forward::forward) with masks, as for a padded batch.
    #[operation("EncoderBlock")]
    pub fn try_forward_with<B: Dim, Seq: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        settings: Attention<(B, Heads, Seq, Seq), E, D>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        let heads = &mut |x: &_| self.self_attn.try_heads(x, x, settings.clone());
        let x = self.wiring.attention(x, &self.norm1, &self.self_attn, heads)?;
        self.wiring.network(&x, &self.norm2, (&self.linear1, &self.linear2))
    }

    /// [`forward`](Forward::forward) on new tokens, which follow those in the cache and join them.
    #[operation("EncoderBlock")]
    pub fn try_forward_cached<B: Dim, Seq: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        cache: &mut KvCache<E, D>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        let heads = &mut |x: &_| self.self_attn.try_heads_cached(x, cache);
        let x = self.wiring.attention(x, &self.norm1, &self.self_attn, heads)?;
        self.wiring.network(&x, &self.norm2, (&self.linear1, &self.linear2))
    }
}

impl<S: EncoderInput<Width>, Width: Dim, Heads: Dim, Hidden: Dim, E: Float, D: Device>
    Forward<Tensor<S, E, D>> for EncoderBlockOf<Width, Heads, Hidden, E, D>
{
    type Output = Tensor<S, E, D>;

    #[operation("EncoderBlock")]
    fn try_forward(&self, input: &Tensor<S, E, D>) -> Result<Self::Output> {
        let x = input.try_realize::<(S::Batch, S::Length, Width)>()?;
        self.try_forward_with(&x, Attention::new())?.try_realize()
    }
}

impl<Width: Dim, Heads: Dim, Hidden: Dim, E: Float, D: Device>
    DecoderBlockOf<Width, Heads, Hidden, E, D>
{
    /// [`new`](Self::new) with the sizes as values.
    #[operation("DecoderBlock::with_sizes")]
    pub fn try_with_sizes(dev: &D, width: Width, heads: Heads, hidden: Hidden) -> Result<Self> {
        let EncoderBlockOf { self_attn, linear1, linear2, norm1, norm2, wiring } =
            EncoderBlockOf::try_with_sizes(dev, width, heads, hidden)?.causal();
        let (multihead_attn, norm3) = (
            MultiHeadAttentionOf::try_with_sizes(dev, width, heads)?,
            LayerNormOf::try_with_sizes(dev, width)?,
        );
        Ok(Self { self_attn, multihead_attn, linear1, linear2, norm1, norm2, norm3, wiring })
    }

    /// Applies the block to `x`, given an encoder's output and the masks for attending to it.
    #[operation("DecoderBlock")]
    pub fn try_forward<B: Dim, Seq: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Seq, Keys), E, D>,
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        self.try_forward_cached(x, memory, settings, &mut Default::default())
    }

    /// [`forward`](Self::forward) on new tokens. The first cache is for the tokens so far, and the
    /// second for the memory, which must stay the same.
    #[operation("DecoderBlock")]
    pub fn try_forward_cached<B: Dim, Seq: Dim, Keys: Dim>(
        &self,
        x: &Tokens<B, Seq, Width, E, D>,
        memory: &Tokens<B, Keys, Width, E, D>,
        settings: Attention<(B, Heads, Seq, Keys), E, D>,
        caches: &mut [KvCache<E, D>; 2],
    ) -> Result<Tokens<B, Seq, Width, E, D>> {
        let heads = &mut |x: &_| self.self_attn.try_heads_cached(x, &mut caches[0]);
        let x = self.wiring.attention(x, &self.norm1, &self.self_attn, heads)?;
        let layer = &self.multihead_attn;
        let heads =
            &mut |x: &_| layer.try_heads_from_memory(x, memory, settings.clone(), &mut caches[1]);
        let x = self.wiring.attention(&x, &self.norm2, layer, heads)?;
        self.wiring.network(&x, &self.norm3, (&self.linear1, &self.linear2))
    }
}
