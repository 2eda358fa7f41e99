//! Operations with rules of their own, `gradcheck`, and activation checkpointing.

use std::sync::Arc;

use tensure::ErrorKind;
use tensure::ops::{checkpointed, custom_op, gradcheck};
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::on_every_device;

on_every_device!(
    a_custom_rule_is_used_and_checked,
    gradcheck_finds_faults,
    checkpointing_changes_no_result
);

fn a_custom_rule_is_used_and_checked<D: Device>(dev: &D) {
    type Vector<D> = Tensor<(usize,), f64, D>;
    let hypot = |a: &Vector<D>, b: &Vector<D>| {
        let on_host = |(a, b): &(Vector<D>, Vector<D>)| {
            dev.tensor(Vec::from_iter(a.to_vec().iter().zip(b.to_vec()).map(|(a, b)| a.hypot(b))))
        };
        custom_op((a, b), on_host, |gradient, (a, b), length| {
            (gradient * a / length, gradient * b / length)
        })
    };
    let (a, b) = (dev.tensor(vec![3., -1.]), dev.tensor(vec![4., 2.]));
    gradcheck((&a, &b), |(a, b)| hypot(a, b) * hypot(a, a)).unwrap();
    assert!(!hypot(&a, &b).is_tracked() && !hypot(&a.trace(), &b).sum().backward().contains(&b));
    let short = custom_op(&a.trace(), |a| a.clone(), |gradient, _, _| gradient.slice((..1,)));
    assert_error(short.sum().try_backward(), ErrorKind::Shape, &["input 0", "(2,)", "(1,)"]);
}

fn gradcheck_finds_faults<D: Device>(dev: &D) {
    let x = dev.tensor([[0.5f32, -1.], [2., 1.5]]);
    gradcheck(&x, |x| Dropout::new(0.5).forward(&x.sin())).unwrap();
    // Right under a uniform upstream gradient, and wrong under any other.
    let forgets =
        |x: &Tensor<_, f32, D>| custom_op(x, |x| x.transpose(), |gradient, _, _| gradient.clone());
    assert_error(gradcheck(&x, forgets), ErrorKind::Gradient, &["gradcheck", "(0, 1)"]);
    assert_error(gradcheck(&x, |x| x.detach()), ErrorKind::Gradient, &["gradient 0"]);
    let z = dev.tensor([Complex64::new(0.5, -1.)]);
    gradcheck(&z, |z| (z * z.conj().exp()).abs()).unwrap();
    let unconjugated =
        |z: &Tensor<_, Complex64, D>| custom_op(z, |z| z * z, |gradient, z, _| gradient * z * 2.0);
    assert_error(gradcheck(&z, unconjugated), ErrorKind::Gradient, &["input 0"]);
}

fn checkpointing_changes_no_result<D: Device>(dev: &D) {
    let run = |lean: bool| {
        dev.seed(9);
        let block = Arc::new((
            Linear::<6, 6, f32, D>::new(dev),
            BatchNorm::<6, f32, D>::new(dev),
            Dropout::new(0.3),
            Tanh,
        ));
        let (x, gain): (Tensor<Rank2<5, 6>, f32, D>, _) =
            (dev.sample_normal(), dev.tensor(0.5f32).trace());
        let (shared, captured) = (block.clone(), gain.exp());
        let part = move |x: &Tensor<Rank2<5, 6>, f32, D>| shared.forward(x) * &captured + x;
        let twice = {
            let part = part.clone();
            move |x: &Tensor<_, f32, D>| {
                if lean { part(&checkpointed(x, part.clone())) } else { part(&part(x)) }
            }
        };
        let y = if lean { checkpointed(&checkpointed(&x, part), twice) } else { twice(&part(&x)) };
        let gradients = y.square().sum().backward();
        let after = dev.sample_uniform::<Rank1<2>, f32>().to_vec();
        let batches = vec![block.1.num_batches_tracked.tensor().item() as f32];
        [
            y.to_vec(),
            gradients.get(&block.0.weight).to_vec(),
            gradients.get(&gain).to_vec(),
            block.1.running_var.tensor().to_vec(),
            batches,
            after,
        ]
        .concat()
    };
    assert_close(
        &run(true),
        &run(false),
        1e-5,
        "outputs, gradients, statistics and the random stream",
    );
    let x = dev.tensor(1f32).trace();
    assert!(
        !no_grad(|| checkpointed(&x, |x| x.exp())).is_tracked()
            && !checkpointed(&x.detach(), |x| x.exp()).is_tracked()
    );
}
