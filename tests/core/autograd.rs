//! The graph: what is tracked, what adds up, and what is freed.

use tensure::ErrorKind;
use tensure::ops::gradcheck;
use tensure::prelude::*;

use crate::common::{Arrangement, assert_error, noise};
use crate::on_every_device;

on_every_device!(
    gradients_add_up,
    a_network_agrees_with_finite_differences,
    tracking_starts_and_stops,
    missing_gradients_are_errors,
    a_shared_subgraph_serves_two_losses,
    gradients_cross_devices_and_types,
    the_upstream_gradient_is_never_written,
);

fn gradients_add_up<D: Device>(dev: &D) {
    let x = dev.tensor([1f32, 2., 3.]).trace();
    assert_eq!(
        (x.slice(s![0..2]).sum() + x.slice(s![1..3]).sum()).backward().get(&x).array(),
        [1., 2., 1.]
    );
    let x = dev.tensor([1f32, 2.]).trace();
    let rows = x.broadcast::<Rank2<3, 2>, _>().slice(s![..2, ..]);
    assert_eq!(rows.sum().backward().get(&x).array(), [2., 2.]);
    let x = dev.tensor([[1f32, 2.], [3., 4.]]).trace();
    assert_eq!(x.matmul(&x.transpose()).sum().backward().get(&x).array(), [[8., 12.], [8., 12.]]);
    // A whole gradient that is a broadcast, and a region, in either order.
    for loss in [x.sum() + x.slice(s![0, 1]), x.slice(s![0, 1]) + x.sum()] {
        assert_eq!(loss.backward().get(&x).array(), [[1., 2.], [1., 1.]]);
    }
}

fn a_network_agrees_with_finite_differences<D: Device>(dev: &D) {
    let labels = dev.tensor([2i64, 0, 1, 2, 3]);
    for arrangement in Arrangement::ALL {
        let x: Tensor<Rank2<3, 4>, f64, D> = arrangement.tensor(dev, &noise(1, 12), &[3, 4]);
        let w: Tensor<Rank2<4, 4>, f64, D> = arrangement.tensor(dev, &noise(2, 16), &[4, 4]);
        let b: Tensor<Rank1<4>, f64, D> = arrangement.tensor(dev, &noise(3, 4), &[4]);
        let check = gradcheck((&x, &w, &b), |(x, w, b)| {
            let hidden = (x.matmul(w) + b).tanh() * x.sigmoid() / (b.square() + 1.0);
            let logits = (&hidden, &w.transpose().slice(s![1..;2, ..;-1])).concat_along(Axis::<0>);
            logits.softmax(Axis::<0>).reshape::<Rank2<2, 10>>().mean_along(Axis::<0>)
                * cross_entropy(&logits, &labels)
                - hidden.exp().max()
        });
        check.unwrap();
    }
}

fn tracking_starts_and_stops<D: Device>(dev: &D) {
    let plain = dev.tensor([1f32, 2.]);
    let x = plain.trace();
    assert!(!plain.square().is_tracked() && !x.detach().is_tracked() && !x.argmax().is_tracked());
    assert!(no_grad(|| !no_grad(|| x.exp()).is_tracked() && !x.exp().is_tracked()));
    assert!(no_grad(|| std::thread::scope(|scope| scope
        .spawn(|| x.exp().is_tracked())
        .join()
        .unwrap())));
    assert!(
        std::panic::catch_unwind(|| no_grad(|| std::panic::resume_unwind(Box::new(())))).is_err()
    );
    let gradients = (x.square() * x.detach() * &plain).sum().backward();
    assert_eq!((gradients.len(), gradients.get(&plain).array()), (1, [2., 16.]));
    assert!(!gradients.contains(&x.detach()));
}

fn missing_gradients_are_errors<D: Device>(dev: &D) {
    let x = dev.tensor(vec![1f32, 2.]).trace();
    assert_error(
        x.detach().sum().try_backward(),
        ErrorKind::Gradient,
        &["backward", "not tracked"],
    );
    assert_error(
        x.exp().try_backward_with(&dev.tensor(vec![1.])),
        ErrorKind::Shape,
        &["(1,)", "(2,)"],
    );
    let (dropped, kept) = (&x * 2.0, &x * 3.0);
    kept.retain_grad();
    let gradients = ((&dropped * &kept).sum() + kept.slice((1..,)).sum()).backward();
    assert_error(gradients.try_get(&dropped), ErrorKind::Gradient, &["retain_grad"]);
    assert_eq!(
        (gradients.get(&kept).to_vec(), gradients.get(&x).to_vec()),
        (vec![2., 5.], vec![12., 27.])
    );
}

fn a_shared_subgraph_serves_two_losses<D: Device>(dev: &D) {
    let x = dev.tensor([1f32, -2.]).trace();
    let shared = (&x * 3.0).relu() * &x;
    let losses = [shared.sum(), shared.square().sum(), shared.sum()];
    assert_eq!(losses.map(|loss| loss.backward().get(&x).array()), [[6., 0.], [36., 0.], [6., 0.]]);
}

fn gradients_cross_devices_and_types<D: Device>(dev: &D) {
    let cpu = Cpu::default();
    let (here, there) =
        (cpu.tensor([[1f64, 2.], [3., 4.]]).trace(), dev.tensor([5f32, 6.]).trace());
    let product = here.transpose().to_dtype::<f32>().to_device(dev) * &there;
    let gradients = product.to_device(&cpu).backward_with(&cpu.tensor([[1., 10.], [100., 1000.]]));
    assert_eq!(gradients.get(&here).array(), [[5., 500.], [60., 6000.]]);
    assert_eq!(gradients.get(&there).array(), [201., 4030.]);
}

fn the_upstream_gradient_is_never_written<D: Device>(dev: &D) {
    let (x, upstream) = (dev.tensor([1f32, -1.]).trace(), dev.tensor([2f32, 3.]));
    let gradients = (x.relu() + &x + &x).backward_with(&upstream);
    assert_eq!((gradients.get(&x).array(), upstream.array()), ([6., 6.], [2., 3.]));
}

#[test]
fn a_long_chain_and_a_large_layer_need_little_stack() {
    let work = || {
        let dev = Cpu::default();
        let x = dev.tensor(1f32).trace();
        let chain = || (0..100_000).fold(x.clone(), |sum, _| sum + &x);
        drop(chain());
        let kept = chain();
        assert_eq!(kept.clone().backward().get(&x).item(), 100_001.);
        drop(kept);
        assert_eq!(chain().backward().get(&x).item(), 100_001.);
        let doubled = (0..50_000).fold(x.clone(), |sum, _| (&sum + &sum) * 0.5);
        assert_eq!(doubled.item(), 1.);
        drop(doubled);
        assert_eq!(Linear::<4096, 4096>::new(&dev).parameter_count(), 4097 * 4096);
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(work).unwrap().join().unwrap();
}
