//! Ties, singular points, and the limits of each type.

use tensure::prelude::*;

use crate::common::assert_close;

on_every_device!(
    a_tie_splits_the_gradient,
    a_filled_infinity_leaves_no_trace,
    singular_points_have_finite_gradients,
    activations_survive_large_inputs,
    gradients_square_nothing_out_of_range,
    integer_division_never_traps,
    integers_wrap,
    halves_meet_scalars_as_in_pytorch,
    complex_division_does_not_overflow_early,
    an_element_does_not_depend_on_its_neighbours,
);

fn a_tie_splits_the_gradient<D: Device>(dev: &D) {
    let (a, b) = (dev.tensor(2f32).trace(), dev.tensor(2f32).trace());
    let gradients = a.maximum(&b).backward();
    assert_eq!([gradients.get(&a).item(), gradients.get(&b).item()], [0.5, 0.5]);
    assert_eq!(a.minimum(&a).backward().get(&a).item(), 1.0);
}

fn a_filled_infinity_leaves_no_trace<D: Device>(dev: &D) {
    let x = dev.tensor([f32::NEG_INFINITY, 1.]).trace();
    let filled = x.masked_fill(&dev.tensor([true, false]), 0.0);
    assert_eq!(filled.array(), [0., 1.]);
    assert_eq!(filled.backward_with(&dev.tensor([f32::NAN, 3.])).get(&x).array(), [0., 3.]);
}

fn singular_points_have_finite_gradients<D: Device>(dev: &D) {
    let (a, b) = (dev.tensor([0f32, 2.]).trace(), dev.tensor([1f32, 1.]).trace());
    let gradients = a.pow(&b).sum().backward();
    assert_close(&gradients.get(&b).array(), &[0., 2. * 2f32.ln()], 1e-6, "db");
    assert_close(&gradients.get(&a).array(), &[1., 1.], 1e-6, "da");

    let x = dev.tensor(100f32).trace();
    assert_eq!(x.elu(1.0).backward().get(&x).item(), 1.0);
}

fn activations_survive_large_inputs<D: Device>(dev: &D) {
    let x = dev.tensor([-1e9f32, -200., 200., 1e9]).trace();
    for (name, y) in [
        ("gelu", x.gelu()),
        ("fast_gelu", x.fast_gelu()),
        ("silu", x.silu()),
        ("softplus", x.softplus()),
        ("mish", x.mish()),
    ] {
        assert_close(&y.array(), &[0., 0., 200., 1e9], 1e-7, name);
        assert_close(&y.sum().backward().get(&x).array(), &[0., 0., 1., 1.], 1e-7, name);
    }
}

fn gradients_square_nothing_out_of_range<D: Device>(dev: &D) {
    let sizes = dev.tensor([1e25f32, 1e-25]);
    let (a, b) = ((&sizes * 3.0).trace(), (&sizes * 4.0).trace());
    let gradients = a.atan2(&b).backward_with(&sizes);
    assert_close(&gradients.get(&a).array(), &[0.16; 2], 1e-6, "atan2");
    assert_close(&gradients.get(&b).array(), &[-0.12; 2], 1e-6, "atan2");

    let (x, upstream) = (dev.tensor(1e-30f32).trace(), dev.tensor(1e-30));
    assert_close(&[x.recip().backward_with(&upstream).get(&x).item()], &[-1e30], 1e-6, "recip");
    assert_close(&[x.rsqrt().backward_with(&upstream).get(&x).item()], &[-5e14], 1e-6, "rsqrt");
    let x = dev.tensor([-1e25f32, 1e25]).trace();
    assert_eq!(x.fast_gelu().sum().backward().get(&x).array(), [0., 1.]);
}

fn integer_division_never_traps<D: Device>(dev: &D) {
    let (a, b) = (dev.tensor([7, -7, i64::MIN, i64::MIN, 5]), dev.tensor([0, 0, -1, 3i64, -1]));
    assert_eq!((&a / &b).array(), [0, 0, i64::MIN, i64::MIN / 3 - 1, -5]);
    assert_eq!((&a % &b).array(), [0, 0, 0, 1, 0]);
    let (a, b) = (dev.tensor([7, i32::MIN]), dev.tensor([0, -1i32]));
    assert_eq!(((&a / &b).array(), (&a % &b).array()), ([0, i32::MIN], [0, 0]));
    let (a, b) = (dev.tensor([7u8, 254, 255]), dev.tensor([0u8, 255, 255]));
    assert_eq!(((&a / &b).array(), (&a % &b).array()), ([0, 0, 1], [0, 254, 0]));
}

fn integers_wrap<D: Device>(dev: &D) {
    let x = dev.tensor([i64::MAX, i64::MIN]);
    assert_eq!((&x + 1).array(), [i64::MIN, i64::MIN + 1]);
    assert_eq!(((-&x).array()[1], x.abs().array()[1]), (i64::MIN, i64::MIN));
    assert_eq!(x.eq(i64::MAX - 1).array(), [false, false]);
    let bytes = dev.tensor([0u8, 200]);
    assert_eq!(
        [(&bytes * 2).array(), (&bytes - 1).array(), (-&bytes).array()],
        [[0, 144], [255, 199], [0, 56]]
    );
    assert_eq!(
        [bytes.abs().array(), bytes.sign().array(), bytes.clamp_min(9).array()],
        [[0, 200], [0, 1], [9, 200]]
    );
    assert_eq!(bytes.gt(100).array(), [false, true]);
}

fn halves_meet_scalars_as_in_pytorch<D: Device>(dev: &D) {
    let x = dev.tensor([f16::from_f32(0.1), f16::INFINITY]);
    assert_eq!(x.eq(0.1).array(), [true, false]);
    // The scalar alone is out of range.
    assert_eq!((&x * 1e5).array()[0], f16::from_f32(f32::from(f16::from_f32(0.1)) * 1e5));
    assert_eq!(x.nan_to_num().array()[1], f16::MAX);
    assert_eq!(dev.tensor(bf16::NEG_INFINITY).nan_to_num().item(), bf16::MIN);
}

fn complex_division_does_not_overflow_early<D: Device>(dev: &D) {
    let z = dev.tensor([Complex32::new(3e30, 4e30), Complex32::new(4e-30, 3e-30)]);
    assert_close(&(&z / z.clone()).array(), &[1., 1.], 1e-6, "z / z");
    assert_close(&(z.abs() * dev.tensor([1e-30, 1e30])).array(), &[5., 5.], 1e-6, "|z|");
}

fn an_element_does_not_depend_on_its_neighbours<D: Device>(dev: &D) {
    for far in [3e9, f32::INFINITY, f32::NAN] {
        let angles: [f32; 64] =
            std::array::from_fn(|at| if at % 9 == 4 { far } else { (-0.6f32).powi(at as i32) });
        let x = dev.tensor(angles);
        assert_close(&x.sin().array(), &angles.map(f32::sin), 1e-5, "sin");
        assert_close(&x.cos().array(), &angles.map(f32::cos), 1e-5, "cos");
        assert_close(&x.tan().array(), &angles.map(f32::tan), 1e-5, "tan");
    }

    let bases: [f64; 512] = std::array::from_fn(|at| (at * 7 % 33) as f64 / 4.0 - 4.0);
    let exponents: [f64; 512] = std::array::from_fn(|at| (at * 5 % 17) as f64 - 8.0);
    let expected = Vec::from_iter(bases.iter().zip(exponents).map(|(base, y)| base.powf(y)));
    assert_close(&dev.tensor(bases).pow(&dev.tensor(exponents)).to_vec(), &expected, 1e-12, "pow");
}
