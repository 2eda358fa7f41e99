//! Whisper's encoder of sound.

use super::{Settings, Spectrograms, WhisperConfig};
use crate::models::layers::{AttentionLayer, FeedForward, each_state, ending_with};
use crate::models::{ConfigFile, PerToken, Seq};
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// The encoder. Its `forward` gives a state for each two frames of a spectrogram.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Encoder<C: WhisperConfig, E: Float = f32, D: Device = Cpu> {
    /// The convolution over the frames.
    pub conv1: Conv1dOf<C::Mels, C::Width, Const<3>, Conv<Const<1>, Const<1>>, E, D>,
    /// The convolution that halves their number.
    pub conv2: Conv1dOf<C::Width, C::Width, Const<3>, Conv<Const<2>, Const<1>>, E, D>,
    /// The positions' vectors, which are sinusoids and are not trained.
    #[module(rename = "embed_positions.weight")]
    pub positions: Buffer<(C::AudioContext, C::Width), E, D>,
    /// The dropout of the first states.
    pub dropout: Dropout,
    /// The blocks, from first to last.
    pub layers: Vec<EncoderBlock<C, E, D>>,
    /// The last norm.
    #[module(rename = "layer_norm")]
    pub norm: LayerNormOf<C::Width, E, D>,
}

/// Attention and a feed-forward network, each after a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct EncoderBlock<C: WhisperConfig, E: Float = f32, D: Device = Cpu> {
    /// The norm before attention.
    #[module(rename = "self_attn_layer_norm")]
    pub attention_norm: LayerNormOf<C::Width, E, D>,
    /// Self attention.
    #[module(rename = "self_attn")]
    pub attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The norm before the feed-forward network.
    #[module(rename = "final_layer_norm")]
    pub feed_forward_norm: LayerNormOf<C::Width, E, D>,
    /// The feed-forward network.
    #[module(rename = "")]
    pub feed_forward: FeedForward<C::Width, C::Hidden, E, D>,
    /// The dropout of the results of both.
    pub dropout: Dropout,
}

impl<C: WhisperConfig, E: Float, D: Device> Forward<PerToken<C::Width, E, D>>
    for EncoderBlock<C, E, D>
{
    type Output = PerToken<C::Width, E, D>;

    #[operation("Whisper")]
    fn try_forward(&self, x: &PerToken<C::Width, E, D>) -> Result<Self::Output> {
        let normed = self.attention_norm.try_forward(x)?;
        let attended = self.attention.try_attend(&normed, &normed, Attention::new())?;
        let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
        let mixed = self.feed_forward.try_forward(&self.feed_forward_norm.try_forward(&x)?)?;
        self.dropout.try_forward(&{ mixed })?.try_add(x)
    }
}

impl<C: WhisperConfig, E: Float, D: Device> Encoder<C, E, D> {
    pub(super) fn new(dev: &D, config: &ConfigFile, settings: &Settings<C>) -> Result<Self> {
        let (block, width, mels) =
            (&settings.block, settings.block.width, config.size("num_mel_bins")?);
        let layers = config.layers::<C::EncoderLayers, _>("encoder_layers", || {
            Ok(EncoderBlock {
                attention_norm: block.layer_norm(dev)?,
                attention: settings.attention(dev)?,
                feed_forward_norm: block.layer_norm(dev)?,
                feed_forward: settings.feed_forward(dev)?,
                dropout: block.dropout.clone(),
            })
        })?;
        let shape = (config.size("max_source_positions")?, width);
        // As a parameter would, it takes no memory if it is about to be loaded.
        let waves = Param::try_init(dev, shape, |shape| sinusoids(dev, shape))?;
        Ok(Self {
            conv1: Conv1dOf::try_with_sizes(dev, mels, width, Const, Conv::default())?,
            conv2: Conv1dOf::try_with_sizes(dev, width, width, Const, Conv::default())?,
            positions: Buffer::new(&waves.try_tensor()?),
            dropout: block.dropout.clone(),
            layers,
            norm: block.layer_norm(dev)?,
        })
    }

    /// The first states: the convolutions' result, with the positions' vectors added.
    #[operation("Whisper")]
    pub fn try_embed<Frames: Dim>(
        &self,
        sound: &Spectrograms<C::Mels, Frames, E, D>,
    ) -> Result<PerToken<C::Width, E, D>> {
        let (frames, seq) = (sound.shape().2.size(), Seq(self.positions.shape().0.size()));
        ensure!(
            frames == 2 * seq.0,
            Shape,
            "the spectrograms have {frames} frames, but the model takes {}; pad or cut the sound",
            2 * seq.0
        );
        try_fused(|| {
            let x = try_rearrange!("b c t -> b c (t)", sound, (t) = frames)?;
            let x = self.conv1.try_forward(&x)?.try_gelu()?;
            let x = self.conv2.try_forward(&{ x })?.try_gelu()?;
            let x = try_rearrange!("b c t -> b (t) c", x, (t) = seq)?.try_contiguous()?;
            let places = try_rearrange!("t c -> (t) c", self.positions.try_tensor()?, (t) = seq)?;
            self.dropout.try_forward(&x.try_add(places)?)
        })
    }

    /// The states that [`embed`](Self::embed) gave, and then those after each block. The last are
    /// `forward`'s.
    #[operation("Whisper")]
    pub fn try_hidden_states(
        &self,
        embeddings: &PerToken<C::Width, E, D>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        let states = each_state(embeddings.clone(), &self.layers, EncoderBlock::try_forward)?;
        ending_with(states, |x| self.norm.try_forward(x))
    }
}

impl<C: WhisperConfig, Frames: Dim, E: Float, D: Device>
    Forward<Spectrograms<C::Mels, Frames, E, D>> for Encoder<C, E, D>
{
    type Output = PerToken<C::Width, E, D>;

    #[operation("Whisper")]
    fn try_forward(&self, sound: &Spectrograms<C::Mels, Frames, E, D>) -> Result<Self::Output> {
        let first = self.try_embed(sound)?;
        let last =
            self.layers.iter().try_fold(first, |x, block| try_fused(|| block.try_forward(&x)));
        self.norm.try_forward(&last?)
    }
}

/// Sines and then cosines of each position, at speeds that fall from 1 to 1/10,000.
fn sinusoids<Places: Dim, Width: Dim, E: Float, D: Device>(
    dev: &D,
    shape: (Places, Width),
) -> Result<Tensor<(Places, Width), E, D>> {
    let (width, half) = (shape.1.size(), shape.1.size().div_ceil(2));
    let wave = |at: usize| {
        let (place, feature) = (at / width, at % width);
        let angle = place as f64 * 1e-4f64.powf((feature % half) as f64 / (half.max(2) - 1) as f64);
        (if feature < half { angle.sin() } else { angle.cos() }) as f32
    };
    let values = Vec::from_iter((0..shape.0.size() * width).map(wave));
    dev.try_tensor_from_vec(values, shape)?.try_to_dtype()
}
