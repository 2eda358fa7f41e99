//! The forms that operators take, their reuse of memory, and their errors.

use tensure::ErrorKind;
use tensure::prelude::*;

use crate::common::assert_error;

on_every_device!(
    scalars_work_in_generic_code,
    a_write_never_shows_through_another_tensor,
    assignments_are_recorded,
    a_reused_buffer_spoils_no_gradient,
    an_update_without_recording_stays_tracked,
    run_time_sizes_are_checked,
    integer_scalars_must_fit,
    a_result_too_large_to_hold_is_an_error,
);

fn scalars_work_in_generic_code<D: Device>(dev: &D) {
    fn blend<S: Shape, E: Float, D: Device>(x: &Tensor<S, E, D>, weight: E) -> Tensor<S, E, D> {
        let mut y = (2.0 * x + x * 0.5f32 - 1.0).abs() / weight;
        y -= x;
        y.gt(0.0).choose(&y, 1.0 / x)
    }
    assert_eq!(blend(&dev.tensor([2f32, -2.]), 2.0).array(), [0.5, 5.]);
    let (matrix, row) = (dev.tensor([[1f32, 2.], [3., 4.]]), dev.tensor([10f32, 20.]));
    assert_eq!((&matrix * 2.0 + &row).sum_along(Axis::<1>).array(), [36., 44.]);
    assert_eq!((&row - &matrix * row.sum()).array(), [[-20., -40.], [-80., -100.]]);
    assert_eq!((7 - dev.tensor([1i32, 2]) * 2).array(), [5, 3]);
    let signs: Tensor<_, f32, D> = dev.tensor([true, false]).choose(1.0, -1.0);
    assert_eq!(signs.array(), [1., -1.]);
}

fn a_write_never_shows_through_another_tensor<D: Device>(dev: &D) {
    let mut x = dev.tensor([[1f32, 2.], [3., 4.]]);
    let (clone, view) = (x.clone(), x.transpose());
    x += &view;
    x *= 2.0;
    assert_eq!(x.array(), [[4., 10.], [10., 16.]]);
    assert_eq!((clone.clone() + clone.clone()).array(), [[2., 4.], [6., 8.]]);
    assert_eq!((clone.array(), view.array()), ([[1., 2.], [3., 4.]], [[1., 3.], [2., 4.]]));

    let mut repeated = dev.tensor([1f32, 2.]).broadcast::<Rank2<3, 2>, _>();
    repeated -= dev.tensor([[0., 0.], [1., 1.], [2., 2.]]);
    assert_eq!(repeated.array(), [[1., 2.], [0., 1.], [-1., 0.]]);

    let mut mask = dev.tensor([true, true, false]);
    mask &= dev.tensor([true, false, true]);
    mask |= dev.tensor([false, false, true]);
    mask ^= true;
    assert_eq!(mask.array(), [false, true, false]);
}

fn assignments_are_recorded<D: Device>(dev: &D) {
    let w = dev.tensor([2f32, 4.]).trace();
    let mut y = dev.tensor([1f32, 3.]);
    y *= &w;
    y += &w;
    y /= 2.0;
    y %= 5.0;
    assert_eq!(y.array(), [2., 3.]);
    assert_eq!(y.backward_with(&dev.tensor([1., 10.])).get(&w).array(), [1., 20.]);
}

fn a_reused_buffer_spoils_no_gradient<D: Device>(dev: &D) {
    let x = dev.tensor([1f32, 2.]).trace();
    // Each operand is a temporary that a rule still needs.
    let y = -((&x + 1.0) * (&x - 3.0) / x.recip() + x.relu() * 2.0 - &x);
    let upstream = dev.tensor([1f32, 3.]);
    for _ in 0..2 {
        assert_eq!(y.clone().backward_with(&upstream).get(&x).array(), [3., -6.]);
    }
    assert_eq!((x.array(), y.array(), upstream.array()), ([1., 2.], [3., 4.], [1., 3.]));
}

fn an_update_without_recording_stays_tracked<D: Device>(dev: &D) {
    let mut w = dev.tensor([4f32]).trace();
    for _ in 0..2 {
        let gradient = w.square().sum().backward().get(&w);
        no_grad(|| w -= gradient * 0.25);
    }
    assert_eq!(w.array(), [1.]);
}

fn run_time_sizes_are_checked<D: Device>(dev: &D) {
    let (one, three) = (dev.tensor(vec![1f32]), dev.tensor(vec![1f32, 2., 3.]));
    assert_error(one.try_add(&three), ErrorKind::Shape, &["add", "(1,)", "(3,)"]);
    assert_error(three.try_gt(&one), ErrorKind::Shape, &["gt", "(1,)", "(3,)"]);
    assert_error(one.gt(0.0).try_choose(&one, &three), ErrorKind::Shape, &["choose", "(3,)"]);

    let mut row = three.into_dyn();
    let matrix = dev.tensor([[1f32; 3]; 2]).into_dyn();
    assert_eq!((&row + &matrix).sizes(), [2, 3]);
    assert_error(row.try_add_assign(&matrix), ErrorKind::Shape, &["add_assign", "(2, 3)", "(3,)"]);
    assert_error(
        row.try_masked_fill(&matrix.gt(0.0), 0.0),
        ErrorKind::Shape,
        &["masked_fill", "(2, 3)"],
    );
    assert_eq!(row.to_vec(), [1., 2., 3.]);
}

fn integer_scalars_must_fit<D: Device>(dev: &D) {
    let bytes = dev.tensor([1u8]);
    assert_error(bytes.try_lt(256), ErrorKind::Argument, &["lt", "256", "u8"]);
    assert_error(bytes.try_add(-1), ErrorKind::Argument, &["add", "-1", "u8"]);
}

fn a_result_too_large_to_hold_is_an_error<D: Device>(dev: &D) {
    let huge = dev.tensor_from_strided([1f32], (1usize << 30, 1usize << 30), &[0, 0], 0);
    assert_error(huge.try_exp(), ErrorKind::Memory, &["exp"]);
    assert_error(huge.try_add(1.0), ErrorKind::Memory, &["add"]);
}
