//! The losses against PyTorch's.

use tensure::ErrorKind;
use tensure::prelude::*;

use crate::common::assert_error;
use crate::common::fixtures::{Case, check};
use crate::on_every_device;

on_every_device!(losses_match_pytorch, what_does_not_count_does_no_harm, misfits_are_errors);

fn losses_match_pytorch<D: Device>(dev: &D) {
    all_losses::<f32, D>(dev);
    all_losses::<f64, D>(dev);
}

fn all_losses<E: Float, D: Device>(dev: &D) {
    macro_rules! both {
        ($mean:ident $each:ident |$case:ident| ($($rest:expr),*)) => {
            check(dev, "losses", stringify!($mean).trim_end_matches("_with"), |$case| $mean(&$case.input::<DynShape, E>(0), $($rest),*));
            check(dev, "losses", stringify!($each), |$case| $each(&$case.input::<DynShape, E>(0), $($rest),*));
        };
    }
    let weighted = |case: &mut Case<D>| {
        CrossEntropyOptions::new().class_weights(&case.constant::<(usize,), E>(2))
    };
    both!(mse_loss mse_loss_each |c| (&c.input(1)));
    both!(l1_loss l1_loss_each |c| (&c.input(1)));
    both!(huber_loss huber_loss_each |c| (&c.input(1), c.float("delta")));
    both!(binary_cross_entropy_with_logits binary_cross_entropy_with_logits_each |c| (&c.input(1)));
    both!(soft_cross_entropy_with soft_cross_entropy_each |c| (&c.input(1), &weighted(c).label_smoothing(c.float("label_smoothing"))));
    both!(nll_loss_with nll_loss_each |c| (&c.constant(1), &weighted(c).ignore_index(-100)));
    both!(kl_div kl_div_each |c| (&c.input(1)));
}

fn what_does_not_count_does_no_harm<D: Device>(dev: &D) {
    let x = dev.tensor([[f32::NEG_INFINITY, -1.], [-2., -3.]]).trace();
    let loss = nll_loss_with(&x, &dev.tensor([7, 1]), &CrossEntropyOptions::new().ignore_index(7));
    assert_eq!((loss.item(), loss.backward().get(&x).array()), (3., [[0., 0.], [0., -1.]]));
    let labels = dev.tensor([1, 0]);
    assert_eq!(nll_loss(&x, &labels).item(), 1.5);
    let logits = dev.tensor([[0f32, -50.]; 2]);
    assert_eq!(soft_cross_entropy(&logits, &labels.one_hot(Const::<2>).to_dtype()).item(), 25.);
    let loss = kl_div(&x, &dev.tensor([[0., 1.], [1., 0.]]));
    assert_eq!((loss.item(), loss.backward().get(&x).array()), (1.5, [[0., -0.5], [-0.5, 0.]]));
}

fn misfits_are_errors<D: Device>(dev: &D) {
    let [column, row]: [Tensor<_, f32, D>; 2] = [(3, 1), (1, 3)].map(|shape| dev.zeros_like(shape));
    assert_error(try_mse_loss(&column, &row), ErrorKind::Shape, &["mse_loss", "(3, 1)", "(1, 3)"]);
    assert_error(try_huber_loss(&row, &row, 0.0), ErrorKind::Argument, &["delta"]);
    let out_of_range = try_nll_loss(&row, &dev.tensor(vec![3]));
    assert_error(out_of_range.and_then(|loss| loss.try_item()), ErrorKind::Index, &["3"]);
    let options = CrossEntropyOptions::new().class_weights(&dev.tensor(vec![1.]));
    assert_error(
        try_soft_cross_entropy_with(&row, &row, &options),
        ErrorKind::Shape,
        &["1 class weights for 3"],
    );
}
