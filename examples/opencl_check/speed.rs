//! The speed of common operations, as a share of the most that the device can do.

use std::time::{Duration, Instant};

use tensure::Result;
use tensure::opencl::Peak;
use tensure::prelude::*;

/// A matrix of 128 MiB, which is past most caches and within every device's limit.
const LARGE: (usize, usize) = (8192, 4096);

pub fn report(dev: &OpenCl) -> Result<()> {
    let peak = dev.measure_peak(Duration::from_millis(50))?;
    let Peak { flops, bytes_per_second, .. } = peak;
    println!(
        "measured peak: {:.0} GFLOP/s in f32, {:.1} GB/s",
        flops / 1e9,
        bytes_per_second / 1e9
    );
    arithmetic(dev, flops)?;
    memory(dev, bytes_per_second)
}

/// Prints a row, for so many operations or bytes.
fn row(name: &str, work: usize, time: f64, (peak, unit): (f64, &str)) {
    let (rate, ms) = (work as f64 / time, 1e3 * time);
    println!(
        "  {name:38} {ms:9.3} ms {:9.1} {unit:7} {:4.0}% of peak",
        rate / 1e9,
        1e2 * rate / peak
    );
}

fn arithmetic(dev: &OpenCl, peak: f64) -> Result<()> {
    let limit = (peak, "GFLOP/s");
    for side in [1024usize, 2048, 4096] {
        let x = uniform(dev, (side, side))?;
        let time = seconds(dev, || x.try_matmul(&x))?;
        row(&format!("matmul of {side}"), 2 * side.pow(3), time, limit);
        if time > 0.1 {
            break;
        }
    }
    // Enough to fill a GPU, and no more than a CPU driver does in a moment.
    let batch = if peak > 1e12 { 32 } else { 2 };
    let (images, weight) = (uniform(dev, (batch, 128, 28, 28))?, uniform(dev, (128, 128, 3, 3))?);
    let time = seconds(dev, || images.try_conv2d(&weight, None, Conv::new().padding(1)))?;
    row(
        &format!("3x3 convolution of {batch}x128x28x28"),
        2 * 9 * 128 * images.numel(),
        time,
        limit,
    );
    let x = uniform(dev, (batch, 12, 512, 64))?;
    let time = seconds(dev, || x.try_scaled_dot_product_attention(&x, &x, Attention::new()))?;
    row(&format!("attention of {batch}x12x512x64"), 4 * 512 * x.numel(), time, limit);
    Ok(())
}

fn memory(dev: &OpenCl, peak: f64) -> Result<()> {
    let (x, y, vector) = (uniform(dev, LARGE)?, uniform(dev, LARGE)?, uniform(dev, (1, LARGE.1))?);
    let bytes = 4 * x.numel();
    let passes = |name, count: usize, time| row(name, count * bytes, time, (peak, "GB/s"));
    passes("addition", 3, seconds(dev, || x.try_add(&y))?);
    passes("sum", 1, seconds(dev, || x.try_sum())?);
    passes("softmax", 2, seconds(dev, || x.try_softmax(Axis::<1>))?);
    passes("layer norm", 2, seconds(dev, || x.try_layer_norm(None, None, 1e-5))?);
    passes(
        "one row by a weight, as in decoding",
        1,
        seconds(dev, || vector.try_matmul(&x.transpose()))?,
    );

    let (host, gigabytes) = (Cpu::try_default()?, bytes as f64 / 1e9);
    let values = x.try_to_device(&host)?;
    let up = gigabytes / seconds(dev, || values.try_to_device(dev))?;
    let down = gigabytes / seconds(dev, || x.try_to_device(&host))?;
    println!("copies: {up:.1} GB/s to the device, {down:.1} GB/s from it");
    Ok(())
}

fn uniform<S: Shape>(dev: &OpenCl, shape: S) -> Result<Tensor<S, f32, OpenCl>> {
    dev.try_sample_uniform_like(shape)
}

/// The median time of `work`, after a first run that builds its programs. Short work is queued
/// several times over, as in a model, so that the wait at the end counts for little.
fn seconds<T>(dev: &OpenCl, work: impl Fn() -> Result<T>) -> Result<f64> {
    let each_of = |count: usize| -> Result<f64> {
        let start = Instant::now();
        (0..count).try_for_each(|_| work().map(drop))?;
        dev.synchronize()?;
        Ok(start.elapsed().as_secs_f64() / count as f64)
    };
    each_of(1)?;
    let count = ((0.01 / each_of(1)?) as usize).clamp(1, 100);
    let mut times = (0..5).map(|_| each_of(count)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}
