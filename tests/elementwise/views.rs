//! Every way of walking operands against a plain loop, at sizes that reach vectors and threads.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRng, TestRunner};
use tensure::prelude::*;

use crate::common::{Arrangement, assert_close, noise, tolerance};

on_every_device!(
    random_views_match_a_loop,
    large_views_match_a_loop,
    permuted_operands_keep_their_values
);

/// An operand's arrangement, and how many leading axes it lacks.
type Form = (Arrangement, usize);

fn operand<E: Element, D: Device>(
    dev: &D,
    seed: u64,
    sizes: &[usize],
    (arrangement, lacks): Form,
) -> (Tensor<DynShape, E, D>, Vec<E>) {
    let own = &sizes[lacks.min(sizes.len())..];
    let mut values = noise::<E>(seed, own.iter().product());
    if let (Arrangement::Broadcast, Some(&run)) = (arrangement, own.last()) {
        values = (0..values.len()).map(|at| values[at - at % run]).collect();
    }
    let repeated = values.iter().copied().cycle().take(sizes.iter().product()).collect();
    (arrangement.tensor(dev, &values, own), repeated)
}

/// Shared and owned operands, a scalar, a mask, and a result of another type.
fn compare<E: Float, D: Device>(dev: &D, sizes: &[usize], [first, second]: [Form; 2]) {
    let (a, xs) = operand::<E, D>(dev, 1, sizes, (first.0, 0));
    let (b, ys) = operand::<E, D>(dev, 2, sizes, second);
    let what = (E::DTYPE, sizes, first, second);
    let real = |x: &E| x.to_scalar().real();
    let expected = |function: fn(f64, f64) -> f64| -> Vec<f64> {
        xs.iter().zip(&ys).map(|(x, y)| function(real(x), real(y))).collect()
    };
    let tolerance = tolerance(E::DTYPE);
    assert_close(&(&b - &a).to_vec(), &expected(|x, y| y - x), tolerance, what);
    let chosen = a.lt(&b).choose(&a * 0.5, &b).to_dtype::<f32>();
    assert_close(&chosen.to_vec(), &expected(|x, y| if x < y { x * 0.5 } else { y }), 0.0, what);
    assert_close(&(a * b + 1.0).to_vec(), &expected(|x, y| x * y + 1.0), tolerance, what);
}

fn random_views_match_a_loop<D: Device>(dev: &D) {
    let size = prop_oneof![4 => 1..6usize, 1 => Just(0)];
    let last = prop_oneof![1..20usize, 60..140usize, 500..700usize];
    let form = || (prop::sample::select(&Arrangement::ALL[..]), 0..4usize);
    let cases = (prop::collection::vec(size, 0..3), last, [form(), form()]);
    let config = Config { cases: 96, failure_persistence: None, ..Config::default() };
    let rng = TestRng::deterministic_rng(config.rng_algorithm);
    let outcome = TestRunner::new_with_rng(config, rng).run(&cases, |(mut sizes, last, forms)| {
        sizes.push(last);
        compare::<f32, D>(dev, &sizes, forms);
        compare::<f64, D>(dev, &sizes, forms);
        compare::<f16, D>(dev, &sizes, forms);
        Ok(())
    });
    outcome.unwrap();
}

fn large_views_match_a_loop<D: Device>(dev: &D) {
    for arrangement in Arrangement::ALL {
        let dense = (Arrangement::Dense, 0);
        compare::<f32, D>(dev, &[3, 67, 171], [dense, (arrangement, 0)]);
        compare::<bf16, D>(dev, &[3, 67, 171], [(arrangement, 0), (arrangement, 1)]);
    }
}

fn permuted_operands_keep_their_values<D: Device>(dev: &D) {
    let sizes = [5, 70, 3];
    let form = (Arrangement::Transposed, 0);
    let (a, xs) = operand::<f32, D>(dev, 3, &sizes, form);
    let (b, ys) = operand::<f32, D>(dev, 4, &sizes, form);
    let (a, b) = (a.trace(), b.trace());
    let gradients = (a.square() * &b).backward_with(&b.detach());

    let expected: Vec<_> = xs.iter().zip(&ys).map(|(x, y)| 2.0 * x * y * y).collect();
    assert_close(&gradients.get(&a).to_vec(), &expected, 1e-6, "the gradient");
}
