//! Batch norm on shape-erased tensors, and its gradients. Halves are normalised in `f32`.

use tensure_kernels::traits::ChannelNorm;
use tensure_kernels::{DType, Scalar};

use crate::autograd::{Inputs, Var};
use crate::error::Result;
use crate::ops::elementwise::{cast, raw};
use crate::raw::RawTensor;

/// The numbers of a batch norm, with an element for each channel.
pub struct Norm {
    /// The running mean and variance.
    pub running: [Var; 2],
    /// The weight and the bias.
    pub affine: [Var; 2],
    pub eps: f64,
}

/// The operands of the kernels: the mean, the variance, the weight and the bias.
pub struct Vectors([RawTensor; 4], f64);

impl Vectors {
    pub fn view(&self) -> Result<ChannelNorm<'_>> {
        let [a, b, c, d] = &self.0;
        Ok(ChannelNorm { vectors: [a.view()?, b.view()?, c.view()?, d.view()?], eps: self.1 })
    }

    fn apply(&self, x: &RawTensor) -> Result<RawTensor> {
        let (buffer, layout) = x.device().norm_channels(&self.view()?, x.view()?)?;
        Ok(RawTensor::new(buffer, layout))
    }

    /// Gives the weight and the bias their gradients, and returns those as two rows.
    fn add_affine_gradients(
        &self,
        x: &RawTensor,
        gradient: &RawTensor,
        inputs: &mut Inputs<'_>,
    ) -> Result<RawTensor> {
        let sums =
            x.device().norm_channels_affine_gradient(&self.view()?, x.view()?, gradient.view()?)?;
        let sums = RawTensor::dense(sums, &[2, x.sizes()[1]])?;
        inputs.add(1, |_| row(&sums, 0))?;
        inputs.add(2, |_| row(&sums, 1))?;
        Ok(sums)
    }
}

fn row(rows: &RawTensor, index: usize) -> Result<RawTensor> {
    Ok(rows.with_layout(rows.layout().select(0, index)?))
}

impl Norm {
    pub fn channels(&self) -> usize {
        self.affine[0].sizes()[0]
    }

    pub fn needs_grad(&self) -> bool {
        self.affine.iter().any(Var::needs_grad)
    }

    /// The operands for the running statistics, in this type.
    pub fn vectors(&self, dtype: DType) -> Result<Vectors> {
        let ([a, b], [c, d]) = (&self.running, &self.affine);
        let wide = |vector: &Var| raw::cast(vector, dtype);
        Ok(Vectors([wide(a)?, wide(b)?, wide(c)?, wide(d)?], self.eps))
    }

    /// The input, the weight and the bias, in the type that the kernels compute in.
    fn inputs(&self, x: &Var) -> Result<[Var; 3]> {
        let (channels, sizes, wide) = (self.channels(), x.sizes(), x.dtype().widened());
        ensure!(
            sizes.get(1) == Some(&channels),
            Shape,
            "the layer takes (batch, {channels}, ..), not shape {sizes}"
        );
        Ok([cast(x, wide)?, cast(&self.affine[0], wide)?, cast(&self.affine[1], wide)?])
    }

    /// Normalises with the running statistics.
    pub fn by_running(&self, input: &Var) -> Result<Var> {
        let [x, weight, bias] = &self.inputs(input)?;
        let vectors = self.vectors(x.dtype())?;
        let result = Var::record(vectors.apply(x)?, &[x, weight, bias], |_| {
            let x = self.needs_grad().then(|| x.raw().clone());
            move |gradient, inputs| {
                if let Some(x) = &x {
                    vectors.add_affine_gradients(x, &gradient, inputs)?;
                }
                inputs.add(0, |_| {
                    let Vectors([_, variance, weight, _], eps) = &vectors;
                    let zeros = RawTensor::full(
                        weight.device(),
                        weight.dtype(),
                        weight.sizes(),
                        Scalar::ZERO,
                    )?;
                    Vectors([zeros.clone(), variance.clone(), weight.clone(), zeros], *eps)
                        .apply(&gradient)
                })
            }
        });
        narrowed(result, input.dtype())
    }

    /// Normalises with the batch's own statistics. Also gives its mean and its biased variance.
    pub fn by_batch(&self, input: &Var) -> Result<(Var, [RawTensor; 2])> {
        let [x, weight, bias] = &self.inputs(input)?;
        let (sizes, channels) = (x.sizes(), self.channels());
        ensure!(
            x.layout().len() > channels,
            Shape,
            "shape {sizes} has one value for each channel, and training needs more; use `eval` or a larger batch"
        );
        let moments = RawTensor::dense(x.device().channel_moments(x.view()?)?, &[2, channels])?;
        let [mean, variance] = [row(&moments, 0)?, row(&moments, 1)?];
        let vectors = Vectors(
            [mean.clone(), variance.clone(), weight.raw().clone(), bias.raw().clone()],
            self.eps,
        );
        let result = Var::record(vectors.apply(x)?, &[x, weight, bias], |_| {
            let x = x.raw().clone();
            move |gradient, inputs| {
                let sums = vectors.add_affine_gradients(&x, &gradient, inputs)?;
                inputs.add(0, |_| {
                    let (buffer, layout) = x.device().norm_channels_backward(
                        &vectors.view()?,
                        x.view()?,
                        gradient.view()?,
                        sums.view()?,
                    )?;
                    Ok(RawTensor::new(buffer, layout))
                })
            }
        });
        Ok((narrowed(result, input.dtype())?, [mean, variance]))
    }
}

fn narrowed(x: Var, dtype: DType) -> Result<Var> {
    if x.dtype() == dtype { Ok(x) } else { cast(&x, dtype) }
}
