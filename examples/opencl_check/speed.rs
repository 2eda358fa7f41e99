//! The device's rate of arithmetic and of copying.

use std::time::{Duration, Instant};

use tensure::Result;
use tensure::prelude::*;

/// The floats in a copy: 64 MiB, which is past most caches and within every device's limit.
const COPIED: usize = 16 << 20;

pub fn report<D: Device>(dev: &D) -> Result<()> {
    for side in [1024usize, 2048, 4096] {
        let values: Vec<f32> = (0..side * side).map(|i| (i % 251) as f32 / 251.0 - 0.5).collect();
        let x = dev.try_tensor_from_vec(values, (side, side))?;
        let time = seconds(dev, || x.try_matmul(&x))?;
        let rate = 2e-9 * (side as f64).powi(3) / time;
        println!("matmul of {side}x{side} f32: {rate:.0} GFLOP/s ({:.2} ms)", time * 1e3);
        if time > 0.05 {
            break;
        }
    }
    let (values, gigabytes) = (vec![1f32; COPIED], 4e-9 * COPIED as f64);
    let upload = || dev.try_tensor_from_vec(&values, (COPIED,));
    let x = upload()?;
    let part = dev.try_tensor_from_strided(&values, (COPIED - 64,), &[1], 64)?;
    let copy = || part.try_contiguous();
    println!(
        "copy on the device: {:.1} GB/s, read plus write",
        2.0 * gigabytes / seconds(dev, copy)?
    );
    println!("copy to the device: {:.1} GB/s", gigabytes / seconds(dev, upload)?);
    let host = Cpu::try_default()?;
    println!(
        "copy from the device: {:.1} GB/s",
        gigabytes / seconds(dev, || x.try_to_device(&host))?
    );
    Ok(())
}

/// The median time of `work`, after a first run that builds its programs.
fn seconds<D: Device, T>(dev: &D, work: impl Fn() -> Result<T>) -> Result<f64> {
    let once = || -> Result<Duration> {
        let start = Instant::now();
        work()?;
        dev.synchronize()?;
        Ok(start.elapsed())
    };
    once()?;
    let mut times = (0..7).map(|_| once()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
