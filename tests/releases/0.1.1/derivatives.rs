//! Gradients of gradients, fused scopes, solving and transforms, on both backends.

mod support;

use support::close;
use tensure::ops::{hessian, jacobian, jvp};
use tensure::prelude::*;

fn higher<D: Device>(dev: &D) {
    let x = dev.tensor([1f32, 3.]).trace();
    let slope = (x.square() * &x).sum().backward_tracked().get(&x);
    close(&slope, &[3., 27.]);
    close(&slope.sum().backward().get(&x), &[6., 18.]);
    close(&jacobian(&x, |x| x.square()), &[2., 0., 0., 6.]);
    close(&hessian(&x, |x| x.square().prod()), &[18., 12., 12., 2.]);
    close(&jvp(&x, &dev.tensor([1., -1.]), |x| x.square()).1, &[2., -6.]);
}

fn fusion<D: Device>(dev: &D) -> tensure::Result<()> {
    let x = dev.sample_normal::<Rank2<128, 512>, f32>().trace();
    let gradient = || {
        let scale = (x.square().mean_along(Keep(Axis::<1>)) + 1e-6).rsqrt();
        (&x * scale.broadcast_like(&x)).tanh().sum().backward().get(&x)
    };
    close(&fused(gradient), &gradient().to_vec());
    assert!(tensure::try_fused(|| x.try_slice((..129, ..))).is_err());
    let (_, report) = tensure::profile(dev, || fused(gradient));
    assert!(report.costs().iter().any(|cost| cost.operation.starts_with("fused(")));
    Ok(())
}

fn science<D: Device>(dev: &D) {
    let a = dev.tensor([[4f32, 2.], [2., 5.]]).trace();
    close(&a.cholesky(), &[2., 0., 1., 2.]);
    close(&a.solve(&dev.tensor([8., 12.])), &[1., 2.]);
    close(&a.det().backward().get(&a), &[5., -2., -2., 4.]);
    assert!(dev.tensor([[1f32, 2.], [2., 1.]]).try_cholesky().is_err());

    let wave = dev.tensor([3f32, 2., 1., 2.]);
    let spectrum: Tensor<Rank1<3>, Complex32, D> = wave.rfft(Axis::<0>);
    close(&spectrum.abs(), &[8., 2., 0.]);
    close(&spectrum.irfft(Axis::<0>, Const::<4>), &wave.to_vec());
}

fn all<D: Device>(dev: &D) -> tensure::Result<()> {
    higher(dev);
    science(dev);
    fusion(dev)
}

fn main() -> tensure::Result<()> {
    all(&Cpu::default())?;
    match OpenCl::try_default() {
        Err(error) if std::env::var_os("TENSURE_REQUIRE_OPENCL").is_none() => {
            println!("SKIPPED: OpenCL, since {error}");
            Ok(())
        }
        opened => all(&opened?),
    }
}
