//! The layers. One with weights is generic over its dimensions, and has an alias for `const` sizes.

mod activation;
mod attention;
mod batch_norm;
mod build;
mod cache;
mod conv;
mod dropout;
mod embedding;
mod init;
mod initializer;
mod input;
mod instance_norm;
mod linear;
mod norm;
mod pool;
mod recurrent;
mod rotary;
mod transformer;
mod volume;

pub use cache::{CacheSizes, HoldsKeys, KvCacheOf};
pub use initializer::{Fan, Gain, Init, initialize, initialize_with};
pub use prelude::*;
pub use recurrent::{
    BiGru, BiGruOf, BiLstm, BiLstmOf, Bidirectional, Gates, GruGates, LstmGates, Recurrent,
};
pub use rotary::RotaryTable;

pub(super) mod prelude {
    pub use super::activation::{Activation, Flatten, Gelu, Relu, Sigmoid, Silu, Tanh};
    pub use super::attention::{MultiHeadAttention, MultiHeadAttentionOf};
    pub use super::batch_norm::{BatchNorm, BatchNormOf};
    pub use super::cache::{Cached, KvCache};
    pub use super::conv::{
        Conv1d, Conv1dOf, Conv1dSame, Conv2d, Conv2dOf, Conv2dSame, ConvTranspose1d,
        ConvTranspose1dOf, ConvTranspose2d, ConvTranspose2dOf,
    };
    pub use super::dropout::Dropout;
    pub use super::embedding::{Embedding, EmbeddingOf};
    pub use super::instance_norm::{InstanceNorm, InstanceNormOf};
    pub use super::linear::{Linear, LinearOf};
    pub use super::norm::{GroupNorm, GroupNormOf, LayerNorm, LayerNormOf, RmsNorm, RmsNormOf};
    pub use super::pool::{
        AdaptiveAvgPool2d, AvgPool1d, AvgPool1dOf, AvgPool2d, AvgPool2dOf, GlobalAvgPool2d,
        MaxPool1d, MaxPool1dOf, MaxPool2d, MaxPool2dOf,
    };
    pub use super::recurrent::{Gru, GruOf, Lstm, LstmOf};
    pub use super::rotary::Rotary;
    pub use super::transformer::{DecoderBlock, DecoderBlockOf, EncoderBlock, EncoderBlockOf};
    pub use super::volume::{
        AvgPool3d, AvgPool3dOf, Conv3d, Conv3dOf, ConvTranspose3d, ConvTranspose3dOf,
        GlobalAvgPool3d, MaxPool3d, MaxPool3dOf,
    };
}
