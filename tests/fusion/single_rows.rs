//! Norms and linear layers of one row, which on a GPU run inside the kernels that read them.

use tensure::ops::{Weight, linear};
use tensure::prelude::*;

use crate::common::{Arrangement, noise};
use crate::{assert_near, gpu, numbers};

type Matrix<D> = Tensor<(usize, usize), f32, D>;

/// A row, and two layers that are laid out in one way.
struct Layers<D: Device> {
    x: Matrix<D>,
    affine: [Tensor<(usize,), f32, D>; 2],
    weights: [Weight<usize, usize, f32, D>; 2],
    bias: Tensor<(usize,), f32, D>,
}

impl<D: Device> Layers<D> {
    fn new(dev: &D, arrangement: Arrangement, [results, len]: [usize; 2]) -> Self {
        let vector = |seed, len| arrangement.tensor(dev, &noise::<f32>(seed, len), &[len]);
        let weight = |seed| {
            Weight::new(&arrangement.tensor(dev, &noise(seed, results * len), &[results, len]))
        };
        Self {
            x: arrangement.tensor(dev, &noise(0, len), &[1, len]),
            affine: [vector(1, len), vector(2, len)],
            weights: [weight(3), weight(4)],
            bias: vector(5, results),
        }
    }

    fn first(&self, x: &Matrix<D>) -> Matrix<D> {
        linear(x, &self.weights[0], Some(&self.bias))
    }

    fn second(&self, x: &Matrix<D>) -> Matrix<D> {
        linear(x, &self.weights[1], None)
    }

    fn normed(&self) -> Matrix<D> {
        self.x.layer_norm(Some(&self.affine[0]), Some(&self.affine[1]), 1e-5)
    }

    /// Each way in which a layer's result can be used.
    fn uses(&self) -> Vec<Matrix<D>> {
        let (x, normed) = (&self.x, self.normed());
        let mut all = vec![self.first(&normed) + self.second(&normed).flip(Axis::<1>)];
        // Two rows; a product that two kernels read; a part of one; a reduction of one.
        all.push(self.first(x) + self.second(&normed).flip(Axis::<1>));
        let twice = self.second(x);
        all.push((&twice * 2.0).softmax(Axis::<1>) * 2.0 + &twice * 2.0);
        all.push(self.first(x).narrow(Axis::<1>, 1, 2) * 2.0);
        all.push(self.first(x).sum_along(Axis::<0>).max().broadcast_like((1, 1)));
        // Each of them outlives the scope, and a norm is read by something else.
        all.push(self.first(&x.rms_norm(None, None, 1e-5)));
        all.extend([&normed * 2.0, normed]);
        all
    }
}

#[test]
fn every_use_of_a_layer_gives_the_cpus_values() {
    let Some(dev) = gpu() else { return };
    let sizes = Arrangement::ALL.map(|arrangement| (arrangement, [5, 36]));
    let others = [[300, 17], [9000, 16], [3, 5000]].map(|sizes| (Arrangement::Dense, sizes));
    for (arrangement, sizes) in sizes.into_iter().chain(others) {
        let layers = Layers::new(&dev, arrangement, sizes);
        let expected = Layers::new(&Cpu::default(), arrangement, sizes).uses();
        for (at, (found, expected)) in fused(|| layers.uses()).iter().zip(&expected).enumerate() {
            let what = format!("use {at} of {arrangement:?} {sizes:?}");
            assert_near(&numbers(found), &numbers(expected), 2e-5, &what);
        }
    }
}

#[test]
fn a_layer_that_waits_sees_no_later_write_and_keeps_its_bits() {
    let Some(dev) = gpu() else { return };
    let layers = Layers::new(&dev, Arrangement::Dense, [40, 36]);
    let found = fused(|| {
        let mut x = &layers.x * 1.0;
        let y = layers.first(&x);
        x.slice_assign((.., 0..36), &dev.zeros_like(&layers.x));
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| y.to_vec()).join().unwrap());
        [elsewhere, (layers.first(&layers.x) * 1.0).to_vec()]
    });
    assert_eq!(found, [(); 2].map(|()| layers.first(&layers.x).to_vec()));
}

#[test]
fn a_norm_inside_a_product_keeps_its_range() {
    let Some(dev) = gpu() else { return };
    let layers = Layers::new(&dev, Arrangement::Dense, [40, 36]);
    let run = |scale: f64| {
        let x = &layers.x * scale;
        numbers(&fused(|| layers.first(&x.rms_norm(None, None, 0.0))))
    };
    for scale in [1e30, 1e-30] {
        assert_near(&run(scale), &run(1.0), 1e-5, "the product");
    }
}
