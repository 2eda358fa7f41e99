//! Random numbers on an OpenCL device.

use super::OpenCl;
use super::launch::{Source, real};
use crate::traits::{Distribution, MemoryKernel, RandomKernel};
use crate::{Buffer, DType, Draw, Result};

static RANDOM: Source = source!("philox.cl", "random.cl");

impl RandomKernel for OpenCl {
    fn draw_samples(
        &self,
        distribution: Distribution,
        draw: Draw,
        dtype: DType,
        len: usize,
    ) -> Result<Buffer> {
        let (out, draw) = (self.allocate(dtype, len)?, [draw.seed, draw.number]);
        let (name, parameters) = match distribution {
            Distribution::Uniform { low, high } => ("sample_uniform", [low, high]),
            Distribution::Normal { mean, std } => ("sample_normal", [mean, std]),
            Distribution::Integer { low, span } => {
                out.expect_dtype(DType::I64)?;
                let kernel = self.kernel(&RANDOM, "sample_integers", &[dtype], &[])?;
                kernel.run(len, &[&len, &draw, &low, &span, &out])?;
                return Ok(out);
            }
        };
        if dtype != DType::F64 {
            out.expect_dtype(DType::F32)?;
        }
        let blocks = len.div_ceil(16 / dtype.size());
        let parameters = parameters.map(|number| real(number, dtype));
        self.kernel(&RANDOM, name, &[dtype], &[])?
            .run(blocks, &[&len, &draw, &parameters, &out])?;
        Ok(out)
    }
}
