//! A panic reaches only its own thread, and leaves no flag set and no lock poisoned.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rayon::prelude::*;
use tensure::nn::without_init;
use tensure::ops::{checkpointed, custom_op};
use tensure::prelude::*;

use crate::model::{Model, Request};
use crate::on_every_device;

on_every_device!(
    a_bad_index_reaches_only_its_own_thread,
    bad_indices_do_not_disturb_threads_at_work,
    a_bad_index_follows_its_result_to_another_thread,
    a_panic_inside_a_scope_ends_the_scope,
    a_panic_in_a_rule_leaves_the_graph_usable,
    a_panic_in_a_replay_restores_the_random_stream,
    a_panic_in_a_parallel_loop_leaves_the_workers_usable,
);

#[track_caller]
fn assert_panics<T>(part: &str, body: impl FnOnce() -> T) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(body)) else { panic!("expected {part:?}") };
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// Asserts that this thread initialises layers, updates statistics, records and differentiates.
fn assert_trains<D: Device>(dev: &D) {
    assert!(Linear::<3, 3, f32, D>::new(dev).weight.tensor().abs().sum().item() > 0.0);
    let (norm, x) = (BatchNorm::<1, f32, D>::new(dev), dev.tensor([[1f32], [3.]]).trace());
    drop(norm.forward(&x));
    assert!((norm.running_mean.tensor().item() - 0.2).abs() < 1e-6);
    assert_eq!(x.square().sum().backward().get(&x).array(), [[2.], [6.]]);
}

fn on_another_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    let outcome = thread::scope(|scope| scope.spawn(body).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// OpenCL finds the index later, so the others read while the error is still waiting.
fn a_bad_index_reaches_only_its_own_thread<D: Device>(dev: &D) {
    let (model, request) = (Model::frozen(dev), &Request::several()[0]);
    assert_panics("777", || {
        let spoilt = request.spoil(&model, dev);
        on_another_thread(|| request.serve(&model, dev));
        on_another_thread(|| dev.synchronize()).expect("another thread has no error");
        spoilt.to_vec()
    });
    request.serve(&model, dev);

    // This thread ends before it reads anything.
    thread::scope(|scope| drop(scope.spawn(|| drop(request.spoil(&model, dev))).join()));
    dev.synchronize().unwrap();
    request.serve(&model, dev);
    on_another_thread(|| request.serve(&model, dev));
}

fn bad_indices_do_not_disturb_threads_at_work<D: Device>(dev: &D) {
    let (model, requests) = (Model::frozen(dev), Request::several());
    thread::scope(|scope| {
        for (number, request) in requests.iter().enumerate() {
            let model = &model;
            scope.spawn(move || {
                for round in 0..6 {
                    if (number + round) % 3 == 0 {
                        assert_panics("777", || request.spoil(model, dev).to_vec());
                    }
                    request.serve(model, dev);
                }
            });
        }
    });
}

fn a_bad_index_follows_its_result_to_another_thread<D: Device>(dev: &D) {
    let (model, request) = (Model::frozen(dev), &Request::several()[0]);
    assert_panics("777", || (on_another_thread(|| request.spoil(&model, dev)) * 2.0).to_vec());

    let x = dev.tensor([1f32, 2.]);
    let written = || x.scatter(Axis::<0>, &dev.tensor([555]), &dev.tensor([0.]));
    assert_panics("555", || on_another_thread(written).to_vec());

    // What a thread made before its mistake is sound.
    let sound = on_another_thread(|| {
        let sound = x.gather(Axis::<0>, &dev.tensor([1]));
        drop(x.try_gather(Axis::<0>, &dev.tensor([333])));
        sound
    });
    assert_eq!(sound.array(), [2.]);
}

fn a_panic_inside_a_scope_ends_the_scope<D: Device>(dev: &D) {
    assert_panics("planned", || no_grad(|| without_init(|| panic!("planned"))));
    assert_trains(dev);
    no_grad(|| {
        assert_panics("planned", || no_grad(|| panic!("planned")));
        assert!(!dev.tensor([1f32]).trace().square().is_tracked());
    });
}

fn a_panic_in_a_rule_leaves_the_graph_usable<D: Device>(dev: &D) {
    let mut layer = Linear::<2, 1, f32, D>::new(dev);
    let y = layer.forward(&dev.tensor([3f32, 4.]));
    assert_panics("forward", || {
        custom_op(&y, |_| -> Tensor<Rank1<1>, f32, D> { panic!("forward") }, |up, _, _| up.clone())
    });
    let doomed = custom_op(&y, |y| y.clone(), |_, _, _| panic!("backward"));
    assert_panics("backward", || doomed.sum().backward());

    let gradients = y.sum().backward();
    assert_eq!(gradients.get(&layer.weight).array(), [[3., 4.]]);
    Sgd::new(0.1).step(&mut layer, &gradients).unwrap();
    assert_trains(dev);
}

fn a_panic_in_a_replay_restores_the_random_stream<D: Device>(dev: &D) {
    let draw = || dev.sample_normal::<Rank1<4>, f32>().array();
    dev.seed(3);
    let expected = [draw(), draw()];

    dev.seed(3);
    let has_run = AtomicBool::new(false);
    let y = checkpointed(&dev.tensor([1f32]).trace(), move |x| {
        assert!(!has_run.swap(true, Ordering::Relaxed), "the replay");
        x.square()
    });
    let first = draw();
    assert_panics("the replay", || y.sum().backward());
    assert_eq!([first, draw()], expected);
    assert_trains(dev);
}

fn a_panic_in_a_parallel_loop_leaves_the_workers_usable<D: Device>(dev: &D) {
    let (model, requests) = (Model::frozen(dev), Request::several());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let spoil = |request: &Request| drop(no_grad(|| request.spoil(&model, dev).to_vec()));
    assert_panics("777", || pool.install(|| requests.par_iter().for_each(spoil)));

    let mut elements = Cpu::default().zeros::<Rank1<1000>, f32>();
    assert_panics("planned", || {
        pool.install(|| no_grad(|| elements.par_iter_mut().for_each(|_| panic!("planned"))));
    });
    assert_eq!(elements.sum().item(), 0.);

    // The CPU finds this index inside a kernel's own parallel region.
    let mut indices = vec![0; 1 << 18];
    indices[200_000] = 555;
    let indices = dev.tensor_from_vec(indices, (1usize << 18,));
    assert_panics("555", || {
        pool.install(|| dev.tensor([1f32]).gather(Axis::<0>, &indices).to_vec())
    });

    pool.broadcast(|_| {
        assert_trains(dev);
        requests[4].serve(&model, dev);
    });
}
