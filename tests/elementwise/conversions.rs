//! `to_dtype` between all the element types.

use tensure::prelude::*;

use crate::common::{Arrangement, Scalar, assert_close};

on_every_device!(
    every_pair_of_types_converts,
    floats_saturate_and_integers_wrap,
    halves_round_to_even,
    a_complex_gradient_narrows
);

fn every_pair_of_types_converts<D: Device>(dev: &D) {
    fn pair<A: Element, B: Element, D: Device>(dev: &D) {
        let value = |at: i32| Scalar::Complex(f64::from(at % 11) * 1.5, f64::from(at % 3));
        let values: Vec<A> = (0..70).map(|at| A::from_scalar(value(at))).collect();
        let expected: Vec<B> = values.iter().map(|x| B::from_scalar(x.to_scalar())).collect();
        for arrangement in [Arrangement::Dense, Arrangement::Reversed] {
            let x: Tensor<(usize, usize), A, D> = arrangement.tensor(dev, &values, &[2, 35]);
            assert_eq!(x.to_dtype::<B>().to_vec(), expected, "{} to {}", A::DTYPE, B::DTYPE);
        }
    }
    macro_rules! pairs {
        ($($from:ty),*) => { pairs!(@each [$($from),*] $($from),*) };
        (@each $all:tt $($from:ty),*) => { $(pairs!(@from $from, $all);)* };
        (@from $from:ty, [$($to:ty),*]) => { $(pair::<$from, $to, D>(dev);)* };
    }
    pairs!(f32, f64, f16, bf16, i32, i64, u8, bool, Complex32, Complex64);
}

fn floats_saturate_and_integers_wrap<D: Device>(dev: &D) {
    let x = dev.tensor([f32::NAN, f32::INFINITY, -1e30, -1.9, 255.9, -0.0]);
    assert_eq!(x.to_dtype::<i64>().array(), [0, i64::MAX, i64::MIN, -1, 255, 0]);
    assert_eq!(x.to_dtype::<i32>().array(), [0, i32::MAX, i32::MIN, -1, 255, 0]);
    assert_eq!(x.to_dtype::<u8>().array(), [0, 255, 0, 0, 255, 0]);
    assert_eq!(x.to_dtype::<bool>().array(), [true, true, true, true, true, false]);

    let wide = dev.tensor([-1, 256, (1i64 << 32) + 5, (1 << 53) + 1]);
    assert_eq!(wide.to_dtype::<u8>().array(), [255, 0, 5, 1]);
    assert_eq!(wide.to_dtype::<i32>().array(), [-1, 256, 5, 1]);
    assert_eq!(wide.to_dtype::<bool>().array(), [true; 4]);
    assert_eq!(dev.tensor([Complex32::new(0.0, 1.0)]).to_dtype::<bool>().array(), [true]);
}

/// Every half, and the floats on and around the middle between each two neighbours.
fn halves_round_to_even<D: Device>(dev: &D) {
    fn sweep<H: Float, D: Device>(dev: &D, from_bits: fn(u16) -> H, round: fn(f32) -> H) {
        let halves: Vec<H> = (0..=u16::MAX).map(from_bits).collect();
        let floats = dev.tensor(halves.clone()).to_dtype::<f32>().to_vec();
        assert_close(&floats, &halves, 0.0, "widening");
        let middles = floats.windows(2).map(|pair| pair[0] / 2.0 + pair[1] / 2.0);
        let near: Vec<f32> = middles.flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
        let expected: Vec<H> = near.iter().copied().map(round).collect();
        assert_close(&dev.tensor(near).to_dtype::<H>().to_vec(), &expected, 0.0, "narrowing");
    }
    sweep(dev, f16::from_bits, f16::from_f32);
    sweep(dev, bf16::from_bits, bf16::from_f32);
}

fn a_complex_gradient_narrows<D: Device>(dev: &D) {
    let r = dev.tensor([1f32, 2.]).trace();
    let z = dev.tensor([Complex32::new(3., 4.)]).trace();
    let joined = (&r.to_dtype::<Complex32>(), &z).concat_along(Axis::<0>);
    let gradients = (Complex32::new(1., 2.) * joined).abs().square().sum().backward();
    assert_close(&gradients.get(&r).array(), &[10., 20.], 1e-5, "dr");
    assert_close(&gradients.get(&z).array(), &[Complex32::new(30., 40.)], 1e-5, "dz");

    let gradients = (z.to_dtype::<f64>() * 2.0).sum().backward();
    assert_eq!(gradients.get(&z).array(), [Complex32::new(2., 0.)]);
}
