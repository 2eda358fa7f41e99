//! The model of the `transformer` workload.

use tensure::prelude::*;

dim!(pub Batch, pub Seq);

/// From tokens of 256 kinds to the logits of each.
pub type Transformer<D> = (
    Embedding<256, 256, f32, D>,
    [EncoderBlock<256, 4, 1024, f32, D>; 4],
    LayerNorm<256, f32, D>,
    Linear<256, 256, f32, D>,
);

pub fn transformer_model<D: Device>(dev: &D) -> Transformer<D> {
    let block =
        |_| EncoderBlock::new(dev).pre_norm().causal().activation(Activation::Gelu).dropout(0.0);
    (Embedding::new(dev), std::array::from_fn(block), LayerNorm::new(dev), Linear::new(dev))
}
