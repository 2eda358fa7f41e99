//! The Vision Transformer, a classifier of images that reads them as a row of patches.

use std::fmt::Debug;

use super::layers::{AttentionLayer, FeedForward, each_state};
use super::resnet::Images;
use super::{AnySize, Batch, BlockSettings, ConfigFile, PerToken, Pretrained, Seq};
use crate::nn::Init;
use crate::prelude::*;
use crate::{Result, operation, try_fused};

/// The sizes of a [`Vit`]. A `Const` is checked against `config.json`, and a `usize` read from it.
pub trait VitConfig: Clone + Debug + Send + Sync + 'static {
    /// The height and the width of an image: `image_size`.
    type Side: Dim;
    /// Those of a patch: `patch_size`.
    type Patch: Dim;
    /// The width of a patch's state: `hidden_size`.
    type Width: Dim;
    /// The width inside a feed-forward layer: `intermediate_size`.
    type Hidden: Dim;
    /// The number of attention heads: `num_attention_heads`.
    type Heads: Dim;
    /// The number of blocks: `num_hidden_layers`.
    type Layers: Dim;
    /// The number of classes, as in `id2label`.
    type Classes: Dim;
}

/// The sizes of [`VitBase`].
#[derive(Clone, Copy, Debug)]
pub struct VitBaseConfig;

impl VitConfig for VitBaseConfig {
    type Side = Const<224>;
    type Patch = Const<16>;
    type Width = Const<768>;
    type Hidden = Const<3072>;
    type Heads = Const<12>;
    type Layers = Const<12>;
    type Classes = Const<1000>;
}

impl VitConfig for AnySize {
    type Side = usize;
    type Patch = usize;
    type Width = usize;
    type Hidden = usize;
    type Heads = usize;
    type Layers = usize;
    type Classes = usize;
}

/// `google/vit-base-patch16-224`.
pub type VitBase<E = f32, D = Cpu> = Vit<VitBaseConfig, E, D>;

/// ViT. Its `forward` takes images of the size that it was made for, and gives the logits of the classes.
///
/// Where both sizes are in the types, `cargo build` compares them:
///
/// ```compile_fail,E0080
/// # use tensure::models::{Batch, VitBase};
/// # use tensure::prelude::*;
/// # let dev = Cpu::default();
/// let model = VitBase::pretrained(&dev, "google/vit-base-patch16-224").unwrap();
/// let _ = model.forward(&dev.zeros_like((Batch(1), Const::<3>, Const::<256>, Const::<256>)));
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Vit<C: VitConfig, E: Float = f32, D: Device = Cpu> {
    /// All but the head.
    #[module(rename = "vit")]
    pub body: Body<C, E, D>,
    /// The head, which reads the class token's state.
    pub classifier: LinearOf<C::Width, C::Classes, E, D>,
    /// The name of each class.
    pub labels: Vec<String>,
}

/// A [`Vit`] without its head, which also loads from a checkpoint that has none. Its `forward` gives
/// the last state of the class token, and then of each patch.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Body<C: VitConfig, E: Float = f32, D: Device = Cpu> {
    /// What turns images into the first states.
    pub embeddings: Embeddings<C, E, D>,
    /// The blocks, from first to last.
    #[module(rename = "encoder.layer")]
    pub layers: Vec<Block<C, E, D>>,
    /// The last norm.
    #[module(rename = "layernorm")]
    pub norm: LayerNormOf<C::Width, E, D>,
}

/// A class token and a vector for each patch, with their positions' vectors added.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Embeddings<C: VitConfig, E: Float = f32, D: Device = Cpu> {
    /// The class token's vector.
    pub cls_token: Param<(Const<1>, Const<1>, C::Width), E, D>,
    /// The positions' vectors.
    pub position_embeddings: Param<(Const<1>, Seq, C::Width), E, D>,
    /// What turns a patch into a vector. Its stride is the size of a patch.
    #[module(rename = "patch_embeddings.projection")]
    pub projection: Conv2dOf<Const<3>, C::Width, usize, Conv<usize>, E, D>,
    /// The dropout of the result.
    pub dropout: Dropout,
    #[module(skip)]
    side: C::Side,
}

/// Attention and a feed-forward network, each after a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Block<C: VitConfig, E: Float = f32, D: Device = Cpu> {
    /// The norm before attention.
    #[module(rename = "layernorm_before")]
    pub attention_norm: LayerNormOf<C::Width, E, D>,
    /// Self attention.
    pub attention: AttentionLayer<C::Width, C::Heads, E, D>,
    /// The norm before the feed-forward network.
    #[module(rename = "layernorm_after")]
    pub feed_forward_norm: LayerNormOf<C::Width, E, D>,
    /// The feed-forward network.
    #[module(rename = "")]
    pub feed_forward: FeedForward<C::Width, C::Hidden, E, D>,
    /// The dropout of the results of both.
    pub dropout: Dropout,
}

impl<C: VitConfig, H: Dim, W: Dim, E: Float, D: Device> Forward<Images<H, W, E, D>>
    for Embeddings<C, E, D>
{
    type Output = PerToken<C::Width, E, D>;

    #[operation("Vit")]
    fn try_forward(&self, images: &Images<H, W, E, D>) -> Result<Self::Output> {
        const { check_sides(C::Side::STATIC, [H::STATIC, W::STATIC]) };
        let ((batch, _, rows, columns), side) = (images.shape(), self.side.size());
        let (rows, columns) = (rows.size(), columns.size());
        ensure!(
            [rows, columns] == [side; 2],
            Shape,
            "the images are {rows}×{columns}, but the model takes {side}×{side}"
        );
        let images = try_rearrange!("b c y x -> b c (y) (x)", images, (y) = side, (x) = side)?;
        let (_, seq, width) = self.position_embeddings.shape();
        let maps = self.projection.try_forward(&images)?;
        let patches = try_rearrange!("b c y x -> b (y x) c", maps, (y x) = seq.0 - 1)?;
        let class = self.cls_token.try_tensor()?.try_expand((batch, 1, width))?;
        let tokens = (class, patches).try_concat_as(Axis::<1>, (batch, seq, width))?;
        let places = self.position_embeddings.try_tensor()?.try_select(Axis::<0>, 0)?;
        self.dropout.try_forward(&tokens.try_add(places)?)
    }
}

const fn check_sides(side: Option<usize>, images: [Option<usize>; 2]) {
    if let (Some(side), [Some(rows), Some(columns)]) = (side, images) {
        assert!(rows == side && columns == side, "Vit: the images are not of the model's size");
    }
}

impl<C: VitConfig, E: Float, D: Device> Forward<PerToken<C::Width, E, D>> for Block<C, E, D> {
    type Output = PerToken<C::Width, E, D>;

    #[operation("Vit")]
    fn try_forward(&self, x: &PerToken<C::Width, E, D>) -> Result<Self::Output> {
        let normed = self.attention_norm.try_forward(x)?;
        let attended = self.attention.try_attend(&normed, &normed, Attention::new())?;
        let x = self.dropout.try_forward(&{ attended })?.try_add(x)?;
        let mixed = self.feed_forward.try_forward(&self.feed_forward_norm.try_forward(&x)?)?;
        self.dropout.try_forward(&{ mixed })?.try_add(x)
    }
}

impl<C: VitConfig, E: Float, D: Device> Body<C, E, D> {
    /// The states that `embeddings` gave, and then those after each block. None has had the last norm.
    #[operation("Vit")]
    pub fn try_hidden_states(
        &self,
        embeddings: &PerToken<C::Width, E, D>,
    ) -> Result<Vec<PerToken<C::Width, E, D>>> {
        each_state(embeddings.clone(), &self.layers, Block::try_forward)
    }
}

impl<C: VitConfig, H: Dim, W: Dim, E: Float, D: Device> Forward<Images<H, W, E, D>>
    for Body<C, E, D>
{
    type Output = PerToken<C::Width, E, D>;

    #[operation("Vit")]
    fn try_forward(&self, images: &Images<H, W, E, D>) -> Result<Self::Output> {
        let first = self.embeddings.try_forward(images)?;
        let last =
            self.layers.iter().try_fold(first, |x, block| try_fused(|| block.try_forward(&x)));
        self.norm.try_forward(&last?)
    }
}

impl<C: VitConfig, H: Dim, W: Dim, E: Float, D: Device> Forward<Images<H, W, E, D>>
    for Vit<C, E, D>
{
    type Output = Tensor<(Batch, C::Classes), E, D>;

    #[operation("Vit")]
    fn try_forward(&self, images: &Images<H, W, E, D>) -> Result<Self::Output> {
        let states = self.body.try_forward(images)?;
        self.classifier.try_forward(&states.try_select(states.axis(Seq), 0)?)
    }
}

impl<C: VitConfig, E: Float, D: Device> Pretrained<D> for Body<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let config = &config.family(&["vit"])?.with_default("layer_norm_eps", 1e-12);
        config.expect("is_causal", false)?;
        config.expect("num_channels", 3)?;
        let block = BlockSettings::<C::Width, C::Hidden, C::Heads>::read(config)?;
        let side: C::Side = config.size("image_size")?;
        let (width, patch) = (block.width, config.size::<C::Patch>("patch_size")?.size());
        let tokens = Seq((side.size() / patch).saturating_pow(2).saturating_add(1));
        let (small, stride) = (Init::Normal(0.0, 0.02), Conv::new().stride(patch));
        let embeddings = Embeddings {
            cls_token: small.try_param(dev, (Const, Const, width))?,
            position_embeddings: small.try_param(dev, (Const, tokens, width))?,
            projection: Conv2dOf::try_with_sizes(dev, Const, width, patch, stride)?,
            dropout: block.dropout.clone(),
            side,
        };
        let layers = config.layers::<C::Layers, _>("num_hidden_layers", || {
            let names = ["attention.query", "attention.key", "attention.value", "output.dense"];
            let mut attention = AttentionLayer::try_new(dev, &block, names)?;
            if config.flag("qkv_bias")? == Some(false) {
                (attention.query.bias, attention.key.bias, attention.value.bias) =
                    (None, None, None);
            }
            Ok(Block {
                attention_norm: block.layer_norm(dev)?,
                attention,
                feed_forward_norm: block.layer_norm(dev)?,
                feed_forward: FeedForward::try_new(
                    dev,
                    &block,
                    "intermediate.dense",
                    "output.dense",
                )?,
                dropout: block.dropout.clone(),
            })
        })?;
        Ok(Self { embeddings, layers, norm: block.layer_norm(dev)? })
    }

    fn peft_path(&self, path: &str) -> String {
        in_transformers(path)
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        weights.rename(|name| name.strip_prefix("vit.").unwrap_or(name).into())?;
        let unused = ["pooler.", "classifier.", "embeddings.mask_token"];
        weights.retain(|name| !unused.iter().any(|start| name.starts_with(start)));
        Ok(())
    }
}

impl<C: VitConfig, E: Float, D: Device> Pretrained<D> for Vit<C, E, D> {
    fn from_config(dev: &D, config: &ConfigFile) -> Result<Self> {
        let (body, (classes, labels)) =
            (Body::<C, E, D>::from_config(dev, config)?, config.labels()?);
        let classifier = LinearOf::try_with_sizes(dev, body.norm.weight.shape().0, classes)?;
        Ok(Self { body, classifier, labels })
    }

    fn peft_path(&self, path: &str) -> String {
        in_transformers(path)
    }

    fn adapt(&self, weights: &mut StateDict) -> Result<()> {
        weights.retain(|name| !name.starts_with("vit.pooler."));
        Ok(())
    }
}

/// transformers renames a block's layers as it loads them.
fn in_transformers(path: &str) -> String {
    let names = [
        ("encoder.layer.", "layers."),
        ("attention.query", "q_proj"),
        ("attention.key", "k_proj"),
        ("attention.value", "v_proj"),
        ("attention.output.dense", "attention.o_proj"),
        ("intermediate.dense", "mlp.fc1"),
        ("output.dense", "mlp.fc2"),
    ];
    names.iter().fold(path.into(), |path, (old, new)| path.replace(old, new))
}
