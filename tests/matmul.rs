//! Matrix products against PyTorch and a naive loop.

mod common;

use common::fixtures::{check, check_values};
use common::{Arrangement, Scalar, assert_close, assert_error, noise, tolerance};
use tensure::ErrorKind;
use tensure::prelude::*;
use tensure_kernels::traits::Product;
use tensure_kernels::{Elements, Layout, View};

on_every_device!(
    floats_match_pytorch,
    complex_numbers_match_pytorch,
    integers_match_pytorch,
    every_method_matches_a_naive_loop,
    every_type_matches_a_naive_loop,
    a_bias_is_added_to_every_row,
    one_tensor_can_be_both_operands,
    integers_wrap,
    halves_accumulate_in_f32,
    long_sums_stay_accurate,
    wrong_sizes_are_errors,
    a_tuple_gives_what_its_members_give,
    a_frozen_layer_sees_every_write,
);

fn gradients_match<E: Differentiable, D: Device>(dev: &D, operation: &str) {
    check(dev, "matmul", operation, |case| {
        case.input::<DynShape, E>(0).matmul(&case.input::<DynShape, E>(1))
    });
}

fn floats_match_pytorch<D: Device>(dev: &D) {
    gradients_match::<f32, D>(dev, "matmul");
    gradients_match::<f64, D>(dev, "matmul");
    gradients_match::<f16, D>(dev, "matmul");
    gradients_match::<bf16, D>(dev, "matmul");
}

fn complex_numbers_match_pytorch<D: Device>(dev: &D) {
    gradients_match::<Complex32, D>(dev, "matmul:complex");
    gradients_match::<Complex64, D>(dev, "matmul:complex");
}

fn integers_match_pytorch<D: Device>(dev: &D) {
    fn values_match<E: Number, D: Device>(dev: &D) {
        check_values(dev, "matmul", "matmul:integer", |case| {
            case.constant::<DynShape, E>(0).matmul(&case.constant::<DynShape, E>(1))
        });
    }
    values_match::<i32, D>(dev);
    values_match::<i64, D>(dev);
    values_match::<u8, D>(dev);
}

/// The products of `[batch, m, k, n]`. A right side with one matrix is shared.
fn naive<E: Element>(left: &[E], right: &[E], [batch, m, k, n]: [usize; 4]) -> Vec<E> {
    let exact =
        |x: &[E]| x.iter().map(|x| x.to_scalar()).map(|x| (x.real(), x.imag())).collect::<Vec<_>>();
    let (left, right) = (exact(left), exact(right));
    let element = |at: usize| {
        let (row, start) = (at / n, at / (m * n) * k * n % right.len() + at % n);
        let (mut real, mut imag) = (0.0, 0.0);
        for term in 0..k {
            let (a, b) = (left[row * k + term], right[start + term * n]);
            (real, imag) = (real + a.0 * b.0 - a.1 * b.1, imag + a.0 * b.1 + a.1 * b.0);
        }
        E::from_scalar(Scalar::Complex(real, imag))
    };
    (0..batch * m * n).map(element).collect()
}

/// Lays matrices out as `arrangement` says. `Transposed` makes each one column-major.
fn matrices<E: Element, D: Device>(
    dev: &D,
    arrangement: Arrangement,
    values: &[E],
    [batch, rows, columns]: [usize; 3],
) -> Tensor<DynShape, E, D> {
    let (shape, size) = (DynShape::new(&[batch, rows, columns]), rows * columns);
    let apart = if values.len() == size { 0 } else { size as isize };
    match arrangement {
        Arrangement::Dense => {
            dev.tensor_from_strided(values, shape, &[apart, columns as isize, 1], 0)
        }
        Arrangement::Transposed => {
            let source =
                |at: usize| values[at / size * size + at % rows * columns + at % size / rows];
            let flipped: Vec<_> = (0..values.len()).map(source).collect();
            dev.tensor_from_strided(&flipped, shape, &[apart, 1, rows as isize], 0)
        }
        _ => {
            let all: Vec<_> = values.iter().copied().cycle().take(batch * size).collect();
            arrangement.tensor(dev, &all, &[batch, rows, columns])
        }
    }
}

fn matches_a_naive_loop<E: Number, D: Device>(dev: &D, sizes: [usize; 4], shared: bool) {
    use Arrangement::*;
    let [batch, m, k, n] = sizes;
    let (left, right) =
        (noise::<E>(1, batch * m * k), noise::<E>(2, if shared { 1 } else { batch } * k * n));
    let expected = naive(&left, &right, sizes);
    for pair in [
        (Dense, Dense),
        (Dense, Transposed),
        (Transposed, Dense),
        (Transposed, Transposed),
        (Reversed, Offset),
        (Offset, Stepped),
    ] {
        let product = matrices(dev, pair.0, &left, [batch, m, k]).matmul(&matrices(
            dev,
            pair.1,
            &right,
            [batch, k, n],
        ));
        assert_close(&product.to_vec(), &expected, tolerance(E::DTYPE), (E::DTYPE, sizes, pair));
    }
}

/// `[batch, m, k, n]` that reach the tiny, thin, tiled and split methods, on several threads.
const SIZES: [[usize; 4]; 18] = [
    [20, 9, 17, 18],
    [1, 130, 1100, 140],
    [3, 50, 530, 40],
    [1, 2, 900, 500],
    [1, 4, 4, 4],
    [500, 3, 5, 7],
    [2100, 3, 3, 1],
    [700, 1, 45, 1],
    [1, 31, 17, 29],
    [1, 67, 330, 131],
    [1, 200, 20, 300],
    [5, 37, 41, 43],
    [1, 1, 130, 2100],
    [1, 2100, 130, 1],
    [1, 5, 100, 1100],
    [2, 700, 70, 3],
    [1, 19, 3000, 21],
    [1, 1, 100_000, 1],
];

fn every_method_matches_a_naive_loop<D: Device>(dev: &D) {
    SIZES.into_iter().for_each(|sizes| matches_a_naive_loop::<f32, D>(dev, sizes, false));
    matches_a_naive_loop::<f32, D>(dev, [5, 37, 41, 43], true);
}

fn every_type_matches_a_naive_loop<D: Device>(dev: &D) {
    for sizes in [[2, 35, 300, 70], [1, 1, 70, 600]] {
        matches_a_naive_loop::<f64, D>(dev, sizes, false);
        matches_a_naive_loop::<f16, D>(dev, sizes, false);
        matches_a_naive_loop::<bf16, D>(dev, sizes, false);
        matches_a_naive_loop::<i64, D>(dev, sizes, false);
        matches_a_naive_loop::<Complex32, D>(dev, sizes, false);
    }
    for sizes in [[1, 450, 19, 23], [1, 300, 40, 1], [3, 9, 1, 40]] {
        matches_a_naive_loop::<Complex64, D>(dev, sizes, false);
    }
}

fn a_bias_is_added_to_every_row<D: Device>(dev: &D) {
    fn check<E: Float>(dev: &impl Device, [m, k, n]: [usize; 3]) {
        let values = [noise::<E>(1, m * k), noise(2, k * n), noise(3, n)];
        let buffers = values.each_ref().map(|values| dev.upload(Elements::new(values)).unwrap());
        let reversed = Layout::strided(&[n], &[-1], n - 1);
        let layouts =
            [Layout::dense(&[m, k]), Layout::dense(&[k, n]), reversed].map(Result::unwrap);
        let [left, right, bias] = [0, 1, 2].map(|i| View::new(&buffers[i], &layouts[i]).unwrap());
        let product = Product::new(left, right, Some(bias)).unwrap();
        let result = dev.multiply_matrices(&product).unwrap();
        let result = dev.download(View::new(&result, product.result()).unwrap()).unwrap();

        let [left, right, bias] =
            values.map(|x| x.iter().map(|x| x.to_scalar().real()).collect::<Vec<_>>());
        let sums = if k == 0 { vec![0.0; m * n] } else { naive(&left, &right, [1, m, k, n]) };
        let expected: Vec<_> =
            sums.iter().zip(bias.iter().rev().cycle()).map(|(sum, bias)| sum + bias).collect();
        assert_close(
            result.host::<E>().unwrap(),
            &expected,
            tolerance(E::DTYPE),
            (E::DTYPE, m, k, n),
        );
    }
    for sizes in [[3, 2, 5], [3, 0, 5], [40, 350, 70], [1, 64, 2100], [300, 40, 2], [19, 3000, 21]]
    {
        check::<f32>(dev, sizes);
        check::<f64>(dev, sizes);
        check::<f16>(dev, sizes);
    }
}

fn one_tensor_can_be_both_operands<D: Device>(dev: &D) {
    let x = dev.tensor([[1f32, 2.], [3., 4.]]).trace();
    let gradients = x.matmul(&x.transpose()).backward_with(&dev.tensor([[1.; 2]; 2]));
    assert_eq!(gradients.get(&x).array(), [[8., 12.], [8., 12.]]);
}

fn integers_wrap<D: Device>(dev: &D) {
    assert_eq!(dev.tensor([200u8, 3]).matmul(&dev.tensor([2, 1])).item(), 147);
    assert_eq!(dev.tensor([i32::MAX, 1]).matmul(&dev.tensor([1, 1])).item(), i32::MIN);
    let exact = (1i64 << 53) + 1;
    assert_eq!(dev.tensor([exact, i64::MAX]).matmul(&dev.tensor([1, 2])).item(), exact - 2);
}

fn repeated<E: Element, D: Device>(
    dev: &D,
    value: E,
    sizes: [usize; 2],
) -> Tensor<(usize, usize), E, D> {
    dev.tensor_from_vec(vec![value; sizes[0] * sizes[1]], (sizes[0], sizes[1]))
}

fn halves_accumulate_in_f32<D: Device>(dev: &D) {
    let product = repeated(dev, f16::ONE, [9, 4096]).matmul(&repeated(dev, f16::ONE, [4096, 20]));
    assert_eq!(product.to_vec(), [f16::from_f32(4096.); 180]);
    let product =
        repeated(dev, bf16::ONE, [1, 1 << 17]).matmul(&repeated(dev, bf16::ONE, [1 << 17, 1]));
    assert_eq!(product.to_vec(), [bf16::from_f32(131_072.)]);
}

fn long_sums_stay_accurate<D: Device>(dev: &D) {
    let product = repeated(dev, 0.1f32, [1, 1 << 20]).matmul(&repeated(dev, 1., [1 << 20, 1]));
    assert_close(&product.to_vec(), &[104_857.6], 1e-4, "a million tenths");
}

fn wrong_sizes_are_errors<D: Device>(dev: &D) {
    let (a, b) = (repeated(dev, 1f32, [2, 3]), repeated(dev, 1., [4, 5]));
    assert_error(a.try_matmul(&b), ErrorKind::Shape, &["matmul", "(2, 3)", "(4, 5)"]);
    let repeat =
        |rows: usize, columns: usize| dev.tensor_from_strided([1f32], (rows, columns), &[0, 0], 0);
    assert_error(
        repeat(1 << 25, 1).try_matmul(&repeat(1, 1 << 25)),
        ErrorKind::Memory,
        &["matmul"],
    );
}

fn a_tuple_gives_what_its_members_give<D: Device>(dev: &D) {
    let model = (
        Linear::<40, 70, f32, D>::new(dev),
        Gelu,
        Tanh,
        Linear::<70, 33, f32, D>::new(dev),
        Activation::Relu,
    );
    let x = dev.tensor_from_vec(noise(1, 50 * 40), (50, Const::<40>)).trace();
    let upstream = dev.tensor_from_vec(noise(2, 50 * 33), (50, Const::<33>));
    let apart = model.3.forward(&model.0.forward(&x).gelu().tanh()).relu();
    let [apart, together] = [apart, model.forward(&x)].map(|y| {
        let (values, gradients) = (y.to_vec(), y.backward_with(&upstream));
        [values, gradients.get(&x).to_vec(), gradients.get(&model.0.weight).to_vec()]
    });
    assert_eq!(together, apart);
}

/// A frozen weight is packed from its second use on, here by several threads at once.
fn a_frozen_layer_sees_every_write<D: Device>(dev: &D) {
    let mut layer = Linear::<600, 90, f32, D>::new(dev);
    let x = dev.tensor_from_vec(noise(1, 40 * 600), (40, Const::<600>));
    for _ in 0..2 {
        let expected = layer.forward(&x).to_vec();
        layer.freeze();
        std::thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| {
                    (0..3).for_each(|_| assert_eq!(layer.forward(&x).to_vec(), expected))
                });
            }
        });
        layer.unfreeze();
        let gradients = layer.forward(&x).square().sum().backward();
        Sgd::new(0.01).step(&mut layer, &gradients).unwrap();
        assert_ne!(layer.forward(&x).to_vec(), expected);
    }
}

#[test]
fn bits_do_not_depend_on_the_number_of_threads() {
    let dev = Cpu::default();
    let rough = |len: usize| (0..len).map(|i| (i as f32).sin()).collect::<Vec<_>>();
    for [batch, m, k, n] in SIZES {
        for arrangement in [Arrangement::Dense, Arrangement::Transposed] {
            let left = matrices(&dev, arrangement, &rough(batch * m * k), [batch, m, k]);
            let right = matrices(&dev, arrangement, &rough(batch * k * n), [batch, k, n]);
            let [one, three, seven] = [1, 3, 7].map(|threads| {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
                pool.install(|| left.matmul(&right).to_vec())
            });
            assert!(one == three && one == seven, "{batch} x {m} x {k} x {n}, {arrangement:?}");
        }
    }
}
