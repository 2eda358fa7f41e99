//! What a scope promises: its kernels, its memory, its errors, and that it may hold any code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensure::prelude::*;
use tensure::{ErrorKind, profile, try_fused};

use crate::common::assert_error;
use crate::{assert_near, kernels, numbers, on_every_device};

on_every_device!(
    a_norm_and_its_gradients_agree,
    a_broadcast_that_is_reduced_takes_no_memory,
    extremes_keep_nan_and_a_mean_its_range,
    a_slices_gradient_is_computed_in_its_place,
    a_mistake_is_reported_at_its_call,
    a_training_step_takes_no_more_memory,
);

fn a_norm_and_its_gradients_agree<D: Device>(dev: &D) {
    let x: Tensor<Rank2<300, 1000>, f32, D> = dev.sample_normal().trace();
    let (weight, upstream) = (dev.sample_normal::<Rank1<1000>, f32>().trace(), dev.sample_normal());
    let step = || {
        let centred = &x - x.mean_along(Keep(Axis::<1>)).broadcast_like(&x);
        let scale = (centred.square().mean_along(Keep(Axis::<1>)) + 1e-5).rsqrt();
        let y = &centred * scale.broadcast_like(&x) * &weight;
        let gradients = y.clone().backward_with(&upstream);
        [
            numbers(&centred),
            numbers(&y),
            numbers(&gradients.get(&x)),
            numbers(&gradients.get(&weight)),
        ]
    };
    let (found, expected) = (fused(step), step());
    assert!(found[0] == expected[0]);
    found
        .iter()
        .zip(&expected)
        .for_each(|(found, expected)| assert_near(found, expected, 1e-5, "a result"));
}

fn a_broadcast_that_is_reduced_takes_no_memory<D: Device>(dev: &D) {
    let a: Tensor<Rank3<200, 1, 48>, f32, D> = dev.sample_normal().trace();
    let b: Tensor<Rank2<150, 48>, f32, D> = dev.sample_normal().trace();
    let step = || {
        let distances =
            (a.broadcast::<Rank3<200, 150, 48>, _>() - &b).square().sum_along(Axis::<2>).sqrt();
        let gradients = distances.sum().backward();
        (gradients.get(&a), gradients.get(&b))
    };
    let ((found, report), expected) = (profile(dev, || fused(step)), step());
    assert!(report.peak_bytes() < 200 * 150 * 48, "{report}");
    assert_near(&numbers(&found.0), &numbers(&expected.0), 1e-5, "a");
    assert_near(&numbers(&found.1), &numbers(&expected.1), 1e-5, "b");
}

fn extremes_keep_nan_and_a_mean_its_range<D: Device>(dev: &D) {
    let mut x: Tensor<Rank2<300, 200>, f32, D> = dev.full(1.5e38);
    x.slice_assign(s![7, 9], &dev.tensor(f32::NAN));
    let run = || {
        let y = || &x * 2.0;
        let rows = [y().mean_along(Axis::<1>), y().max_along(Axis::<1>), y().min_along(Axis::<1>)];
        let rows = numbers(&rows.stack());
        let columns = numbers(&[y().mean_along(Axis::<0>), y().max_along(Axis::<0>)].stack());
        [rows, columns, numbers(&(y().max(), (x.slice(s![8.., ..]) * 2.0).mean()).stack())]
    };
    for (found, expected) in fused(run).iter().zip(run()) {
        assert!(expected.iter().any(|x| x.is_nan()) && !expected.iter().any(|x| x.is_infinite()));
        assert_near(found, &expected, 1e-5, "a reduction");
    }
}

fn a_slices_gradient_is_computed_in_its_place<D: Device>(dev: &D) {
    let x: Tensor<Rank3<8, 128, 128>, f32, D> = dev.sample_normal().trace();
    let step = || x.slice(s![.., 8..120, 3..100]).square().sum().backward().get(&x);
    let (found, report) = profile(dev, || fused(step));
    assert_eq!(found.to_vec(), step().to_vec());
    assert!(report.peak_bytes() < 8 * 128 * 128 * 6, "{report}");
}

fn a_mistake_is_reported_at_its_call<D: Device>(dev: &D) {
    let [a, b] = [(300, 200), (200, 300)].map(|shape| dev.ones_like::<_, f32>(shape));
    fused(|| {
        assert_error(a.exp().try_add(b.exp()), ErrorKind::Shape, &["add", "(300, 200)"]);
        assert_error(a.exp().try_matmul(&a), ErrorKind::Shape, &["matmul", "(300, 200)"]);
    });
    let vast =
        try_fused(|| dev.tensor(1f32).try_broadcast_like((1usize << 25, 1usize << 25))?.try_exp());
    assert_error(vast, ErrorKind::Memory, &["exp"]);
}

fn a_training_step_takes_no_more_memory<D: Device>(dev: &D) {
    let layers: Vec<_> =
        (0..3).map(|_| [(); 2].map(|()| Linear::<64, 64, f32, D>::new(dev))).collect();
    let x: Tensor<Rank2<1024, 64>, f32, D> = dev.sample_normal();
    let step = || {
        let y = layers.iter().fold(x.clone(), |x, [gate, up]| {
            let normed =
                &x * (x.square().mean_along(Keep(Axis::<1>)) + 1e-6).rsqrt().broadcast_like(&x);
            gate.forward(&normed).silu() * up.forward(&normed) + x
        });
        y.square().mean().backward().get(&layers[0][0].weight)
    };
    let [(expected, plain), (found, together)] = [profile(dev, step), profile(dev, || fused(step))];
    assert_near(&numbers(&found), &numbers(&expected), 1e-5, "a gradient");
    assert!(together.peak_bytes() <= plain.peak_bytes(), "{together}\n{plain}");
}

#[test]
fn rows_and_what_follows_them_are_one_kernel() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<100, 700>> = dev.sample_normal();
    let softmax = || {
        let powers = (&x - x.max_along(Keep(Axis::<1>)).broadcast_like(&x)).exp();
        &powers / powers.sum_along(Keep(Axis::<1>)).broadcast_like(&x)
    };
    let (y, names) = kernels(&dev, || fused(softmax));
    assert_eq!(names, ["fused(max_along, sub, exp, sum_along, div)"]);
    assert_eq!(y.to_vec(), softmax().to_vec());
}

#[test]
fn a_concatenation_and_a_short_reduction_of_broadcasts_take_no_memory() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<512, 512>> = dev.sample_normal();
    let points: Tensor<Rank2<512, 3>> = dev.sample_normal();
    let work = || {
        let apart = points.unsqueeze(Axis::<1>).expand(Rank3::<512, 512, 3>::default()) - &points;
        let rolled = x.roll(Axis::<0>, 1) + x.roll(Axis::<1>, -3);
        (apart.square().sum_along(Axis::<2>) * rolled).sum_along(Axis::<1>)
    };
    let (sums, report) = tensure::profile(&dev, || fused(work));
    assert!(report.peak_bytes() < 512 * 512 * 4, "{report}");
    assert_near(&numbers(&sums), &numbers(&work()), 1e-5, "the sums");
}

/// Long rows are read in place between their margins, and short ones are gathered.
#[test]
fn rolls_and_shifts_keep_their_bits_beside_any_other_operand() {
    fn check<E: Float>(rows: usize, columns: usize, shifts: [isize; 2]) {
        let dev = Cpu::default();
        let sample = |rows: usize, columns: usize| dev.sample_normal_like::<_, E>((rows, columns));
        let (x, wide, bias, scales) =
            (sample(rows, columns), sample(rows, columns + 5), sample(1, columns), sample(rows, 1));
        let work = || {
            let [left, right] = shifts.map(|shift| x.roll(Axis::<1>, shift));
            let parts = (&scales, &wide.narrow(Axis::<1>, 3, columns - 1));
            let shifted = parts.concat_along(Axis::<1>).realize::<(usize, usize)>();
            let mut y = (&left - right).tanh() * bias.expand(&x) + x.roll(Axis::<0>, 2);
            y += left * scales.expand(&x) + shifted.exp() * wide.narrow(Axis::<1>, 5, columns);
            let z = y.roll(Axis::<1>, 1) - &x;
            y *= &z;
            [y, z]
        };
        let is_same = fused(work).map(|x| numbers(&x)) == work().map(|x| numbers(&x));
        assert!(is_same, "{rows} by {columns}, rolled by {shifts:?}");
    }
    for (rows, columns) in [(300, 768), (129, 1001), (700, 512), (70, 3000), (600, 70)] {
        for shifts in [[1, -1], [3, 17], [-16, -2], [columns as isize / 2, 1]] {
            check::<f32>(rows, columns, shifts);
        }
        check::<f64>(rows, columns, [-1, 2]);
    }
}

#[test]
fn a_long_sum_of_new_tensors_keeps_few_of_them() {
    let dev = Cpu::default();
    let sum = || {
        (0..300).fold(dev.zeros(), |sum: Tensor<Rank1<40_000>>, _| {
            sum + dev.ones::<Rank1<40_000>, f32>()
        })
    };
    let (sum, report) = profile(&dev, || fused(sum));
    assert_eq!(sum.to_vec(), [300.0; 40_000]);
    assert!(report.peak_bytes() < 8 * 160_000, "{report}");
}

#[test]
fn other_threads_can_read_what_waits() {
    let x: Tensor<Rank1<50_000>> = Cpu::default().arange();
    fused(|| {
        let y = (&x + 1.0) * 2.0;
        std::thread::scope(|scope| {
            for offset in [1.0, 2.0, 3.0] {
                let y = &y;
                scope.spawn(move || {
                    assert_eq!(
                        fused(|| y + offset).select(Axis::<0>, 9).item(),
                        20.0 + offset as f32
                    )
                });
            }
        });
    });
}

#[test]
fn a_panic_ends_the_scope_and_loses_nothing() {
    let dev = Cpu::default();
    let (x, mut kept) = (dev.ones::<Rank1<50_000>, f32>(), None);
    let body = AssertUnwindSafe(|| {
        fused(|| {
            kept = Some(&x * 3.0);
            panic!("on purpose")
        })
    });
    assert!(catch_unwind(body).is_err());
    assert!(kernels(&dev, || (&x * 2.0).exp()).1.is_empty());
    assert_eq!(kept.unwrap().to_vec(), [3.0; 50_000]);
}

#[test]
fn an_optimizer_can_step_inside() {
    let run = |scope: fn(&mut dyn FnMut())| {
        let dev = Cpu::default();
        let mut model = Linear::<200, 200>::new(&dev);
        let (x, mut optimizer) = (dev.sample_normal::<Rank2<200, 200>, f32>(), Adam::new(1e-2));
        scope(&mut || {
            for _ in 0..3 {
                let gradients = (model.forward(&x) - &x).square().mean().backward();
                optimizer.step(&mut model, &gradients).unwrap();
            }
        });
        numbers(&model.weight.tensor())
    };
    assert_near(&run(|body| fused(body)), &run(|body| body()), 1e-5, "the weight");
}
