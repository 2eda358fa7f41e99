//! Fused scaled dot-product attention.

mod primitive;
mod settings;

use tensure_kernels::{Device, Float};
use tensure_macros::operation;
use tensure_shapes::{Axis, Dim, stated};

pub(crate) use self::primitive::attention;
use self::settings::Attention;
pub(crate) use self::settings::Settings;
use crate::autograd::Var;
use crate::error::Result;
use crate::tensor::Tensor;

pub use self::settings::MaskShape;

pub(crate) mod public {
    pub use super::settings::Attention;
}

pub(crate) mod prelude {
    pub use super::settings::Attention;
}

impl<Batch: Dim, Heads: Dim, Queries: Dim, Width: Dim, E: Float, D: Device>
    Tensor<(Batch, Heads, Queries, Width), E, D>
{
    /// `softmax(q kᵀ / sqrt(width)) v` for each head, with this tensor as the queries. [`Attention`]
    /// sets masks and another scale.
    ///
    /// The scores are never stored, so memory is linear in the lengths, for the gradient too. The
    /// result's axes lie in memory as the queries' do: heads that were split from a projection are
    /// joined again without a copy.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let x = dev.tensor([[[[0f32, 0.], [0., 0.]]]]);
    /// let values = dev.tensor([[[[2.], [4.]]]]);
    /// let all = x.scaled_dot_product_attention(&x, &values, Attention::new());
    /// assert_eq!(all.array(), [[[[3.], [3.]]]]);
    /// let causal = x.scaled_dot_product_attention(&x, &values, Attention::new().causal());
    /// assert_eq!(causal.array(), [[[[2.], [3.]]]]);
    /// ```
    #[operation]
    pub fn try_scaled_dot_product_attention<Keys: Dim, ValueWidth: Dim>(
        &self,
        keys: &Tensor<(Batch, Heads, Keys, Width), E, D>,
        values: &Tensor<(Batch, Heads, Keys, ValueWidth), E, D>,
        settings: Attention<(Batch, Heads, Queries, Keys), E, D>,
    ) -> Result<Tensor<(Batch, Heads, Queries, ValueWidth), E, D>> {
        expect_same_heads(&self.var, &keys.var)?;
        attention(&[&self.var, &keys.var, &values.var], settings.erased).map(Tensor::wrap)
    }

    /// [`scaled_dot_product_attention`](Self::scaled_dot_product_attention) where each head of the
    /// keys and values serves a group of neighbouring query heads, and is not copied for them.
    ///
    /// `KeyHeads` must divide `Heads`. If both are `Const`, `cargo build` checks it.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let dev = Cpu::default();
    /// let queries: Tensor<Rank4<1, 4, 1, 8>> = dev.ones();
    /// let keys: Tensor<Rank4<1, 2, 1, 8>> = dev.ones();
    /// let values = dev.tensor([[[[5.]], [[7.]]]]);
    /// let mixed = queries.grouped_query_attention(&keys, &values, Attention::new());
    /// assert_eq!(mixed.to_vec(), [5., 5., 7., 7.]);
    /// ```
    ///
    /// ```compile_fail,E0080
    /// # use tensure::prelude::*;
    /// # let dev = Cpu::default();
    /// let queries: Tensor<Rank4<1, 4, 1, 8>> = dev.ones();
    /// let keys: Tensor<Rank4<1, 3, 1, 8>> = dev.ones();
    /// let _ = queries.grouped_query_attention(&keys, &keys, Attention::new());
    /// ```
    #[operation]
    pub fn try_grouped_query_attention<KeyHeads: Dim, Keys: Dim, ValueWidth: Dim>(
        &self,
        keys: &Tensor<(Batch, KeyHeads, Keys, Width), E, D>,
        values: &Tensor<(Batch, KeyHeads, Keys, ValueWidth), E, D>,
        settings: Attention<(Batch, Heads, Queries, Keys), E, D>,
    ) -> Result<Tensor<(Batch, Heads, Queries, ValueWidth), E, D>> {
        const {
            if let Some(count) = KeyHeads::STATIC {
                let rule = "grouped_query_attention: the key heads must divide the query heads";
                stated::chunk::<(Heads,), Axis<0>, (usize,)>(rule, count);
            }
        };
        attention(&[&self.var, &keys.var, &values.var], settings.erased).map(Tensor::wrap)
    }

    /// The weights that attention gives to each key: `softmax(q kᵀ / sqrt(width))` under the masks.
    /// Heads may be [grouped](Self::grouped_query_attention). A query that sees no key gives zeros.
    ///
    /// They take memory for every pair of a query and a key, which attention itself does not.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// let x: Tensor<Rank4<1, 1, 2, 8>> = Cpu::default().ones();
    /// assert_eq!(x.attention_weights(&x, Attention::new().causal()).array(), [[[[1., 0.], [0.5, 0.5]]]]);
    /// ```
    #[operation]
    pub fn try_attention_weights<KeyHeads: Dim, Keys: Dim>(
        &self,
        keys: &Tensor<(Batch, KeyHeads, Keys, Width), E, D>,
        settings: Attention<(Batch, Heads, Queries, Keys), E, D>,
    ) -> Result<Tensor<(Batch, Heads, Queries, Keys), E, D>> {
        const {
            if let Some(count) = KeyHeads::STATIC {
                let rule = "attention_weights: the key heads must divide the query heads";
                stated::chunk::<(Heads,), Axis<0>, (usize,)>(rule, count);
            }
        };
        primitive::weights(&self.var, &keys.var, settings.erased).map(Tensor::wrap)
    }
}

fn expect_same_heads(queries: &Var, keys: &Var) -> Result<()> {
    let (heads, key_heads) = (queries.sizes()[1], keys.sizes()[1]);
    ensure!(
        heads == key_heads,
        Shape,
        "the queries have {heads} heads and the keys {key_heads}; \
         `grouped_query_attention` lets query heads share a key head"
    );
    Ok(())
}
