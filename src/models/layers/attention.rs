//! Multi-head attention with a linear layer for each projection.

use super::Renamed;
use crate::models::{Batch, BlockSettings, HeadWidth, Mask, PerToken, Seq};
use crate::nn::{Cached, KvCacheOf};
use crate::prelude::*;
use crate::{Result, operation};

/// Queries, keys or values, head by head.
pub type PerHead<Heads, Len, E = f32, D = Cpu> = Tensor<(Batch, Heads, Len, HeadWidth), E, D>;

/// The keys and values of the tokens that a decoder's block has seen.
pub type SelfCache<Heads, E = f32, D = Cpu> = KvCacheOf<Batch, Heads, HeadWidth, E, D>;

/// Multi-head attention with a linear layer for each projection, as transformers' checkpoints have.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::models::layers::AttentionLayer;
/// use tensure::models::{Batch, BlockSettings, ConfigFile, Seq};
///
/// let dev = Cpu::default();
/// let block = BlockSettings::<Const<8>, Const<32>, Const<2>>::read(&ConfigFile::default())?;
/// let layer = AttentionLayer::<_, _>::new(&dev, &block, ["q", "k", "v", "o"]);
/// let x = dev.sample_normal_like((Batch(1), Seq(5), Const::<8>));
/// assert_eq!(layer.attend(&x, &x, Attention::new()).shape(), x.shape());
/// assert_eq!(layer.weights(&x, &x, Attention::new()).sizes(), [1, 2, 5, 5]);
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct AttentionLayer<Width: Dim, Heads: Dim, E: Float = f32, D: Device = Cpu> {
    /// The projection to all heads' queries, side by side.
    #[module(rename = "")]
    pub query: Renamed<LinearOf<Width, usize, E, D>>,
    /// The projection to their keys.
    #[module(rename = "")]
    pub key: Renamed<LinearOf<Width, usize, E, D>>,
    /// The projection to their values.
    #[module(rename = "")]
    pub value: Renamed<LinearOf<Width, usize, E, D>>,
    /// The projection of the joined heads.
    #[module(rename = "")]
    pub output: Renamed<LinearOf<usize, Width, E, D>>,
    /// The dropout of the weights.
    pub dropout: Dropout,
    /// What multiplies the dot products, if not one over the root of a head's width.
    pub scale: Option<f64>,
    heads: Heads,
    head_width: HeadWidth,
}

/// An encoder's states as one layer's cross attention needs them, from [`AttentionLayer::remember`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Memory<Heads: Dim, E: Float = f32, D: Device = Cpu> {
    /// The keys.
    pub keys: PerHead<Heads, Cached, E, D>,
    /// The values.
    pub values: PerHead<Heads, Cached, E, D>,
    /// False at padding, if there is any.
    pub mask: Option<Tensor<(Batch, Cached), bool, D>>,
}

impl<Width: Dim, Heads: Dim, E: Float, D: Device> AttentionLayer<Width, Heads, E, D> {
    /// A layer with biases. `names` are those of the query, key, value and output projections.
    #[operation("AttentionLayer::new")]
    pub fn try_new<Hidden: Dim>(
        dev: &D,
        block: &BlockSettings<Width, Hidden, Heads>,
        names: [&str; 4],
    ) -> Result<Self> {
        let (width, inner) = (block.width, block.heads.size().saturating_mul(block.head_width));
        let projection =
            |name| LinearOf::try_with_sizes(dev, width, inner).map(|it| Renamed::new(name, it));
        Ok(Self {
            query: projection(names[0])?,
            key: projection(names[1])?,
            value: projection(names[2])?,
            output: Renamed::new(names[3], LinearOf::try_with_sizes(dev, inner, width)?),
            dropout: block.attention_dropout.clone(),
            scale: None,
            heads: block.heads,
            head_width: HeadWidth(block.head_width),
        })
    }

    /// Attention from the tokens of `x` to those of `memory`, which may be `x` itself.
    #[operation("AttentionLayer")]
    pub fn try_attend<Keys: Dim>(
        &self,
        x: &PerToken<Width, E, D>,
        memory: &Tensor<(Batch, Keys, Width), E, D>,
        settings: Attention<(Batch, Heads, Seq, Keys), E, D>,
    ) -> Result<PerToken<Width, E, D>> {
        let queries = self.split(&self.query, x)?;
        let (keys, values) = (self.split(&self.key, memory)?, self.split(&self.value, memory)?);
        self.join(&self.dropout.try_attend(&queries, &keys, &values, self.scaled(settings))?)
    }

    /// How much each token of `x` attends to each of `memory` in [`attend`](Self::attend), before
    /// any dropout.
    #[operation("AttentionLayer")]
    pub fn try_weights<Keys: Dim>(
        &self,
        x: &PerToken<Width, E, D>,
        memory: &Tensor<(Batch, Keys, Width), E, D>,
        settings: Attention<(Batch, Heads, Seq, Keys), E, D>,
    ) -> Result<Tensor<(Batch, Heads, Seq, Keys), E, D>> {
        let (queries, keys) = (self.split(&self.query, x)?, self.split(&self.key, memory)?);
        queries.try_attention_weights(&keys, self.scaled(settings))
    }

    /// Self attention from new tokens to those in the cache and to themselves. They join the cache.
    #[operation("AttentionLayer")]
    pub fn try_attend_cached(
        &self,
        x: &PerToken<Width, E, D>,
        cache: &mut SelfCache<Heads, E, D>,
        settings: Attention<(Batch, Heads, Seq, Cached), E, D>,
    ) -> Result<PerToken<Width, E, D>> {
        let (queries, settings) = (self.split(&self.query, x)?, self.scaled(settings));
        let (keys, values) = (self.split(&self.key, x)?, self.split(&self.value, x)?);
        self.join(&cache.try_attend_with(&self.dropout, &queries, &keys, &values, settings)?)
    }

    /// Projects an encoder's states once, for every step of a decoder.
    #[operation("AttentionLayer")]
    pub fn try_remember(
        &self,
        states: &PerToken<Width, E, D>,
        mask: Option<&Mask<D>>,
    ) -> Result<Memory<Heads, E, D>> {
        let len = Cached(states.shape().1.0);
        let states = try_rearrange!("b t c -> b (t) c", states, (t) = len)?;
        // Each step reads a head's keys in one sweep.
        Ok(Memory {
            keys: self.split(&self.key, &states)?.try_contiguous()?,
            values: self.split(&self.value, &states)?.try_contiguous()?,
            mask: mask.map(|mask| try_rearrange!("b t -> b (t)", mask, (t) = len)).transpose()?,
        })
    }

    /// Cross attention to what [`remember`](Self::remember) gave.
    #[operation("AttentionLayer")]
    pub fn try_attend_to(
        &self,
        x: &PerToken<Width, E, D>,
        memory: &Memory<Heads, E, D>,
    ) -> Result<PerToken<Width, E, D>> {
        let (queries, settings) = (self.split(&self.query, x)?, hiding(memory.mask.as_ref()));
        let Memory { keys, values, .. } = memory;
        self.join(&self.dropout.try_attend(&queries, keys, values, self.scaled(settings))?)
    }

    fn split<Len: Dim>(
        &self,
        projection: &LinearOf<Width, usize, E, D>,
        x: &Tensor<(Batch, Len, Width), E, D>,
    ) -> Result<PerHead<Heads, Len, E, D>> {
        let projected = projection.try_forward(x)?;
        try_rearrange!("b t (h d) -> b h t d", projected, h = self.heads, d = self.head_width)
    }

    fn join(&self, heads: &PerHead<Heads, Seq, E, D>) -> Result<PerToken<Width, E, D>> {
        let inner = self.heads.size() * self.head_width.0;
        self.output.try_forward(&try_rearrange!("b h t d -> b t (h d)", heads, (h d) = inner)?)
    }

    fn scaled<Keys: Dim>(
        &self,
        settings: Attention<(Batch, Heads, Seq, Keys), E, D>,
    ) -> Attention<(Batch, Heads, Seq, Keys), E, D> {
        self.scale.into_iter().fold(settings, Attention::scale)
    }
}

/// The settings that hide padding, if there is a mask.
pub(in crate::models) fn hiding<Heads: Dim, Keys: Dim, E: Float, D: Device>(
    mask: Option<&Tensor<(Batch, Keys), bool, D>>,
) -> Attention<(Batch, Heads, Seq, Keys), E, D> {
    mask.into_iter().fold(Attention::new(), Attention::key_mask)
}
