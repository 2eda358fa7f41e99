//! Batch norm against the definition, at sizes that reach each way of laying its channels out.

use tensure::prelude::*;

use crate::common::{Arrangement, assert_close, noise, tolerance};
use crate::naive::arranged;

crate::on_every_device!(
    both_modes_match_the_definition,
    a_large_mean_leaves_the_variance_accurate,
    a_frozen_norm_passes_the_gradient_on,
    empty_inputs_have_empty_results,
);

const SHAPES: [&[usize]; 7] = [
    &[600, 3],
    &[5, 300],
    &[3, 2, 9000],
    &[4, 37, 9, 9],
    &[17, 5, 5, 5],
    &[2, 9, 2, 3, 4],
    &[6, 1, 3],
];

/// The result, the gradients of the input, the weight and the bias, and the running statistics.
type Outcome<E> = [Vec<E>; 6];

/// The input, the upstream gradient, the weight, the bias, and the running mean and variance.
fn operands<E: Float>(sizes: &[usize]) -> [Vec<E>; 6] {
    let mut all: [Vec<f64>; 6] = std::array::from_fn(|i| {
        noise(i as u64, if i < 2 { sizes.iter().product() } else { sizes[1] })
    });
    all[5].iter_mut().for_each(|variance| *variance += 2.5);
    all.map(|values| values.into_iter().map(|value| E::from_scalar(value.to_scalar())).collect())
}

fn by_definition(sizes: &[usize], training: bool) -> Outcome<f64> {
    let [x, g, weight, bias, mut means, mut variances] = operands::<f64>(sizes);
    let (inner, mut y, mut dx) = (sizes[2..].iter().product::<usize>(), x.clone(), x.clone());
    let (mut dw, mut db) = (Vec::new(), Vec::new());
    for c in 0..sizes[1] {
        let starts = (0..sizes[0]).map(|image| (image * sizes[1] + c) * inner);
        let places = Vec::from_iter(starts.flat_map(|start| start..start + inner));
        let (count, sum) = (places.len() as f64, |of: &dyn Fn(usize) -> f64| {
            places.iter().map(|&i| of(i)).sum::<f64>()
        });
        let (mut mean, mut variance) = (means[c], variances[c]);
        if training {
            mean = sum(&|i| x[i]) / count;
            variance = sum(&|i| (x[i] - mean).powi(2)) / count;
            means[c] += 0.1 * (mean - means[c]);
            variances[c] += 0.1 * (variance * count / (count - 1.0) - variances[c]);
        }
        let deviation = (variance + 1e-5).sqrt();
        let standard = |i: usize| (x[i] - mean) / deviation;
        dw.push(sum(&|i| g[i] * standard(i)));
        db.push(sum(&|i| g[i]));
        for &i in &places {
            let through_moments =
                if training { (db[c] + standard(i) * dw[c]) / count } else { 0.0 };
            y[i] = standard(i) * weight[c] + bias[c];
            dx[i] = (g[i] - through_moments) * weight[c] / deviation;
        }
    }
    [y, dx, dw, db, means, variances]
}

fn run<E: Float, D: Device>(
    dev: &D,
    sizes: &[usize],
    training: bool,
    arrangements: [Option<Arrangement>; 2],
) -> Outcome<E> {
    let values = operands::<E>(sizes);
    let vector = |i: usize| Arrangement::Reversed.tensor(dev, &values[i], &sizes[1..2]);
    let mut layer = BatchNormOf::<usize, E, D>::with_sizes(dev, sizes[1]);
    layer.weight.set(&vector(2));
    layer.bias.set(&vector(3));
    layer.running_mean.set(&vector(4));
    layer.running_var.set(&vector(5));
    if !training {
        layer.eval();
    }
    let x = arranged(dev, &values[0], sizes, arrangements[0]).trace();
    let y = layer.forward(&x);
    let (result, gradients) =
        (y.to_vec(), y.backward_with(&arranged(dev, &values[1], sizes, arrangements[1])));
    [
        result,
        gradients.get(&x).to_vec(),
        gradients.get(&layer.weight).to_vec(),
        gradients.get(&layer.bias).to_vec(),
        layer.running_mean.tensor().to_vec(),
        layer.running_var.tensor().to_vec(),
    ]
}

fn both_modes_match_the_definition<D: Device>(dev: &D) {
    let (dense, offset) = (Some(Arrangement::Dense), Some(Arrangement::Offset));
    for (sizes, training) in SHAPES.into_iter().flat_map(|sizes| [(sizes, true), (sizes, false)]) {
        let expected = by_definition(sizes, training);
        for arrangements in [[dense, None], [None, offset]] {
            let (narrow, wide) = (
                run::<f32, D>(dev, sizes, training, arrangements),
                run::<f64, D>(dev, sizes, training, arrangements),
            );
            for part in 0..6 {
                let what = (sizes, training, arrangements, part);
                assert_close(&narrow[part], &expected[part], 10.0 * tolerance(f32::DTYPE), what);
                assert_close(&wide[part], &expected[part], tolerance(f64::DTYPE), what);
            }
        }
    }
}

fn a_large_mean_leaves_the_variance_accurate<D: Device>(dev: &D) {
    let values = Vec::from_iter((0..2 * 6000).map(|i| [9999f32, 10001.][i % 2]));
    for arrangement in [Some(Arrangement::Dense), None] {
        let layer = BatchNormOf::with_sizes(dev, 2usize).momentum(1.0);
        let y = layer.forward(&arranged(dev, &values, &[3, 2, 2000], arrangement));
        assert_close(&y.to_vec(), &[-1., 1.].repeat(6000), 1e-3, "the result");
        assert_close(
            &layer.running_var.tensor().to_vec(),
            &[6000. / 5999.; 2],
            1e-5,
            "the variance",
        );
    }
}

fn a_frozen_norm_passes_the_gradient_on<D: Device>(dev: &D) {
    let mut layer = BatchNorm::<2, f32, D>::new(dev).eps(0.0);
    layer.running_var.set(&dev.tensor([4., 16.]));
    layer.eval();
    layer.freeze();
    let x = dev.tensor([[f32::INFINITY, 8.]]).trace();
    assert_eq!(
        layer.forward(&x).backward_with(&dev.tensor([[1., 3.]])).get(&x).to_vec(),
        [0.5, 0.75]
    );
}

fn empty_inputs_have_empty_results<D: Device>(dev: &D) {
    for sizes in [[0, 3, 100], [2, 3, 0], [2, 0, 100]] {
        let [y, dx, dw, db, ..] = run::<f32, D>(dev, &sizes, true, [Some(Arrangement::Dense); 2]);
        assert_eq!([y, dx, dw, db], [vec![], vec![], vec![0.; sizes[1]], vec![0.; sizes[1]]]);
    }
}

#[test]
fn bits_do_not_depend_on_the_number_of_threads() {
    for arrangement in [Some(Arrangement::Dense), None] {
        let [one, five] = [1, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| run::<f32, _>(&Cpu::default(), &[5, 7, 41, 41], true, [arrangement; 2]))
        });
        assert!(one == five);
    }
}
