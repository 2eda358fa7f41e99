//! The profiler's counts of calls, memory and launches, on each backend.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "opencl")]
mod parallel;
#[cfg(feature = "opencl")]
mod waits;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tensure::prelude::*;
use tensure::{Profile, profile};

on_every_device!(
    a_training_step_lists_its_layers_in_both_directions,
    memory_is_charged_to_the_operation_that_took_it,
    other_threads_and_inner_profiles_stay_out,
    a_profile_hides_no_error_and_outlives_a_panic,
);

/// The bytes of a `Square`.
const BYTES: u64 = 256 * 256 * 4;
type Square<D> = Tensor<Rank2<256, 256>, f32, D>;

/// The calls and bytes of an operation.
fn cost(report: &Profile, operation: &str, is_backward: bool) -> Option<(u64, u64)> {
    let mut costs = report.costs().iter();
    let cost = costs.find(|cost| cost.operation == operation && cost.is_backward == is_backward)?;
    Some((cost.calls, cost.bytes))
}

fn a_training_step_lists_its_layers_in_both_directions<D: Device>(dev: &D) {
    let mut model = (Linear::<8, 16, f32, D>::new(dev), Linear::<16, 4, f32, D>::new(dev));
    let x: Tensor<Rank2<5, 8>, f32, D> = dev.sample_normal();
    let labels = dev.tensor([0i64, 3, 1, 1, 2]);
    let expected = cross_entropy(&model.forward(&x), &labels).item();
    let (loss, report) = profile(dev, || {
        let loss = cross_entropy(&model.forward(&x), &labels);
        let value = loss.item();
        Sgd::new(0.1).step(&mut model, &loss.backward()).unwrap();
        value
    });
    assert_eq!(loss, expected);

    let calls = |operation, backward| cost(&report, operation, backward).map(|cost| cost.0);
    assert_eq!(calls("Linear", false), Some(2));
    assert_eq!(calls("cross_entropy", false), Some(1));
    assert_eq!(calls("step", false), Some(1));
    assert!(calls("Linear", true) >= Some(2) && calls("cross_entropy", true) >= Some(1));

    let times = Vec::from_iter(report.costs().iter().map(|cost| cost.time));
    assert!(times.is_sorted_by(|a, b| a >= b), "{report}");
    assert!(times.iter().sum::<Duration>() <= report.elapsed(), "{report}");
    let text = report.to_string();
    assert!(text.contains("Linear (backward)") && text.contains("peak memory"), "{text}");
}

fn memory_is_charged_to_the_operation_that_took_it<D: Device>(dev: &D) {
    let x: Square<D> = dev.sample_normal();
    let (_, report) = profile(dev, || {
        drop((x.exp(), x.exp(), x.exp()));
        x.transpose().tanh()
    });
    assert_eq!(cost(&report, "transpose", false), Some((1, 0)));
    // The pool may serve a request with a block up to half as large again.
    let (calls, bytes) = cost(&report, "exp", false).unwrap();
    assert!(calls == 3 && (3 * BYTES..=9 * BYTES / 2).contains(&bytes), "{report}");
    assert_eq!(report.peak_bytes(), bytes, "{report}");
}

fn other_threads_and_inner_profiles_stay_out<D: Device>(dev: &D) {
    let x: Square<D> = dev.sample_normal().trace();
    let earlier = x.square().sum();
    let (inner, outer) = profile(dev, || {
        std::thread::scope(|scope| scope.spawn(|| drop(x.sin())).join().unwrap());
        let (_, inner) = profile(dev, || x.cos());
        drop(earlier.backward());
        inner
    });
    assert_eq!(Vec::from_iter(inner.costs().iter().map(|cost| cost.operation)), ["cos"]);
    assert_eq!((cost(&outer, "sin", false), cost(&outer, "cos", false)), (None, None));
    assert_eq!(cost(&outer, "earlier", true).unwrap().0, 2);
    assert!(outer.peak_bytes() >= inner.peak_bytes());
}

fn a_profile_hides_no_error_and_outlives_a_panic<D: Device>(dev: &D) {
    let (logits, labels) = (dev.tensor([[1f32, 2.]]), dev.tensor([7i64]));
    let (result, _) = profile(dev, || try_cross_entropy(&logits, &labels)?.try_item());
    assert!(result.unwrap_err().to_string().contains('7'));

    assert!(catch_unwind(AssertUnwindSafe(|| profile(dev, || panic!("on purpose")))).is_err());
    let (_, report) = profile(dev, || logits.exp());
    assert_eq!(report.costs().len(), 1);
}

#[test]
fn the_cpu_has_no_launches_or_waits() {
    let dev = Cpu::default();
    let (_, report) = profile(&dev, || dev.tensor([1f32, 2.]).exp().to_vec());
    assert_eq!((report.launches(), report.waits(), report.uploaded_bytes()), (&[][..], 0, 0));
    assert!(!report.to_string().contains("launches"), "{report}");
}

#[test]
#[cfg(feature = "opencl")]
fn launches_copies_and_waits_are_counted() {
    for dev in common::both_families() {
        let (inner, report) = profile(&dev, || {
            let x: Square<_> = dev.tensor_from_vec(vec![1.; 256 * 256], Default::default()).trace();
            let y = x.tanh();
            let (_, inner) = profile(&dev, || x.cos().to_vec());
            drop(y.clone().backward_with(&y.detach()));
            x.detach().slice(s![..128, ..]).softmax(Axis::<1>).to_vec();
            let part = x.detach().slice(s![..64, ..]);
            drop((part.exp(), part.matmul(&x.detach())));
            dev.synchronize().unwrap();
            inner
        });
        let launches = report.launches().iter();
        let seen = Vec::from_iter(launches.map(|run| (run.operation, run.is_backward, run.bytes)));
        assert_eq!(
            seen,
            [
                ("tanh", false, 2 * BYTES),
                ("tanh", true, 3 * BYTES),
                ("softmax", false, BYTES),
                ("exp", false, BYTES / 2),
                ("matmul", false, 3 * BYTES / 2)
            ]
        );
        assert!(report.launches().iter().all(|run| (1..=256).contains(&run.work_groups)));
        let copies = (report.uploaded_bytes(), report.downloaded_bytes(), report.waits());
        assert_eq!(copies, (BYTES, BYTES / 2, 2));
        assert_eq!((inner.launches().len(), inner.waits()), (1, 1));
        assert!(report.to_string().contains("work-groups"), "{report}");
    }
}
