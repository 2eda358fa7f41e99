//! Putting a module's frozen weights into blocks of small integers.

use tensure_kernels::quantized::Quantization::{self, *};

use super::lora::own_parameters;
use super::{Module, NamedParam, Role};
use crate::error::{Error, Result};
use crate::ops::quantized::{Quantized, matrix_sizes};

/// Holds a module's frozen weights in a few bits for each element. It takes the feature `quantized`.
///
/// It covers each frozen parameter of two or more axes, so the weights of linear layers, embeddings
/// and convolutions, and no bias, norm or adapter. A linear layer and an embedding then read the
/// blocks where they lie. Anything else, a convolution included, widens them at each use.
///
/// A row is all that follows the first axis. Where the 256 elements of a `_K` block do not divide it,
/// the weight gets a format of 32 that is at least as exact: `Q4_0` for `Q2_K` and `Q3_K`, `Q5_0` for
/// `Q4_K`, `Q5_1` for `Q5_K` and `Q8_0` for `Q6_K`. Where 32 does not divide it either, the weight
/// stays as it is. [`NamedParam::quantization`] tells what each got.
///
/// Gradients still reach a layer's input. A weight that is trained again is widened for good.
///
/// ```
/// # use tensure::prelude::*;
/// use tensure::nn::{Quantization, quantize};
///
/// let dev = Cpu::default();
/// let (mut model, x) = (Linear::<64, 8>::new(&dev), dev.sample_normal::<Rank1<64>, f32>());
/// let before = model.forward(&x);
/// model.freeze();
/// quantize(&mut model, Quantization::Q8_0)?;
/// assert!((model.forward(&x) - before).abs().max().item() < 0.03);
/// # Ok::<(), tensure::Error>(())
/// ```
///
/// # Errors
///
/// If the module has weights and none is frozen, or one holds a number that the format cannot. The
/// module is then as it was.
#[doc(alias("quantise", "int8"))]
pub fn quantize(module: &mut dyn Module, format: Quantization) -> Result<()> {
    let mut weights = own_parameters(module);
    weights.retain(|named| named.sizes().len() > 1);
    ensure!(
        weights.is_empty() || weights.iter().any(|named| !named.is_trainable()),
        Argument,
        "only frozen weights are quantised, and the module has none; `freeze` it first"
    );
    let mut staged = Vec::new();
    for named in weights.iter().filter(|named| !named.is_trainable() && named.numel() > 0) {
        let [_, columns] = matrix_sizes(named.sizes())?;
        let fits = |format: &Quantization| columns.is_multiple_of(format.block_len());
        if let Some(format) = [format, in_short_blocks(format)].into_iter().find(fits) {
            staged.push((named, named.encode(format)?));
        }
    }
    staged.into_iter().for_each(|(named, blocks)| named.slot.hold(blocks));
    Ok(())
}

fn in_short_blocks(format: Quantization) -> Quantization {
    match format {
        Q2_K | Q3_K => Q4_0,
        Q4_K => Q5_0,
        Q5_K => Q5_1,
        Q6_K => Q8_0,
        other => other,
    }
}

impl NamedParam {
    /// [`quantize`] for one frozen weight, so that a model can mix formats.
    ///
    /// ```
    /// # use tensure::prelude::*;
    /// use tensure::nn::Quantization;
    ///
    /// let mut layer = Linear::<256, 8>::new(&Cpu::default());
    /// layer.freeze();
    /// let weight = &mut layer.named_parameters()[0];
    /// weight.quantize(Quantization::Q6_K)?;
    /// assert_eq!(weight.quantization(), Some(Quantization::Q6_K));
    /// # Ok::<(), tensure::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If it is no frozen parameter of two or more axes, the format's blocks do not divide its rows,
    /// or it holds a number that the format cannot.
    pub fn quantize(&mut self, format: Quantization) -> Result<()> {
        let is_frozen = self.slot.role == Role::Parameter && !self.is_trainable();
        ensure!(is_frozen, Argument, "cannot quantise `{}`: it is no frozen parameter", self.name);
        self.encode(format).map(|blocks| self.slot.hold(blocks))
    }

    fn encode(&self, format: Quantization) -> Result<Quantized> {
        if let Some(blocks) = self.slot.quantized().filter(|blocks| blocks.format() == format) {
            return Ok(blocks);
        }
        Quantized::encode(&self.slot.try_values()?, format).map_err(|error| {
            Error::new(error.kind(), format_args!("cannot quantise `{}`: {error}", self.name))
        })
    }
}
