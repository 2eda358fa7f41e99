//! What the runtime does for a GPU: overlapping uploads, tuning, subgroups and half arithmetic.

use std::time::Duration;

use tensure::opencl::{KernelFamily, Options, Tuning};
use tensure::prelude::*;
use tensure::profile;

use crate::common::{assert_close, noise, opencl, skip};
use crate::{finish, is_child, spawn_child, with_driver};

type Matrix<E = f32> = Tensor<(usize, usize), E, OpenCl>;

fn as_gpu(options: Options) -> OpenCl {
    OpenCl::with_options(options.family(KernelFamily::Gpu)).unwrap()
}

fn matrix<E: Float>(dev: &OpenCl, seed: u64, (rows, columns): (usize, usize)) -> Matrix<E> {
    dev.tensor_from_vec(noise::<E>(seed, rows * columns), (rows, columns))
}

#[test]
fn an_upload_arrives_while_an_earlier_kernel_waits() {
    if is_child() {
        let (dev, len) = (as_gpu(Options::new()), 1 << 16);
        // The second upload gets the buffer that the first kernel has still to read.
        let first = &dev.tensor(vec![1f32; len]) + 1.0;
        let second = dev.tensor(vec![5f32; len]);
        assert_eq!((first + second).to_vec(), vec![7.; len]);
    } else if opencl().is_some_and(|dev| dev.info().kind != tensure::opencl::DeviceKind::Cpu) {
        skip("it needs a CPU driver, since an integrated GPU has no second queue");
    } else if let Some(log) = with_driver("posing", "gated") {
        assert!(log.contains("262144 bytes arrived before the kernel ended"), "{log}");
    }
}

#[test]
fn uploads_beside_kernels_keep_their_order() {
    let Some(_) = opencl() else { return };
    std::thread::scope(|scope| {
        for thread in 0..2 {
            scope.spawn(move || {
                let (dev, len) = (as_gpu(Options::new()), 40_000 + thread);
                let mut total = dev.tensor(vec![0f32; len]);
                for step in 1..=200 {
                    total += dev
                        .tensor(vec![step as f32; len * (1 + step % 3)])
                        .narrow(Axis::<0>, 0, len);
                    if step % 70 == 0 {
                        dev.empty_cache();
                    }
                }
                assert_eq!(total.to_vec(), vec![20_100.; len]);
            });
        }
    });
}

#[test]
fn tiles_are_timed_once_and_change_no_bit() {
    if is_child() {
        let [fixed, tuned] =
            [Tuning::Off, Tuning::Tiles].map(|how| as_gpu(Options::new().tuning(how)));
        let product = |dev: &OpenCl, rows| {
            let (a, b) = (matrix::<f32>(dev, 1, (rows, 250)), matrix::<f32>(dev, 2, (250, 270)));
            let (product, report) = profile(dev, || a.matmul(&b));
            assert_eq!(report.launches().len(), 1, "{report}");
            product.to_vec()
        };
        return [260, 261]
            .into_iter()
            .for_each(|rows| assert!(product(&tuned, rows) == product(&fixed, rows)));
    }
    let Some(_) = opencl() else { return };
    let folder = tempfile::tempdir().unwrap();
    for expected in [[1, 0], [0, 1]] {
        let settings: [(_, &dyn AsRef<_>); _] =
            [("TENSURE_OPENCL_CACHE", &folder.path()), ("TENSURE_OPENCL_LOG", &"on")];
        let log = finish(spawn_child(&settings));
        let counts = ["timed Tiles", "recalled Tiles"].map(|text| log.matches(text).count());
        assert!(counts == expected && !log.contains("passed over"), "{log}");
    }
}

#[test]
fn sums_are_cut_by_timing_only_on_request() {
    if is_child() {
        let dev = as_gpu(Options::new());
        let (a, b) = (matrix::<f32>(&dev, 1, (64, 4100)), matrix::<f32>(&dev, 2, (4100, 64)));
        let host = Cpu::default();
        let expected = a.to_device(&host).matmul(&b.to_device(&host)).to_vec();
        return assert_close(&a.matmul(&b).to_vec(), &expected, 1e-3, "the product");
    }
    let Some(_) = opencl() else { return };
    for (tuning, is_timed) in [("tiles", false), ("all", true)] {
        let log = finish(spawn_child(&[
            ("TENSURE_OPENCL_TUNING", &tuning),
            ("TENSURE_OPENCL_CACHE", &"off"),
            ("TENSURE_OPENCL_LOG", &"on"),
        ]));
        assert_eq!(log.contains("timed All"), is_timed, "{log}");
    }
}

#[test]
fn subgroups_change_no_bit() {
    let Some(dev) = opencl() else { return };
    if !dev.info().subgroups {
        return skip("the device has no subgroups");
    }
    let [with, without] = [true, false].map(|used| {
        let dev = as_gpu(Options::new().subgroups(used));
        [(700, 9), (37, 100), (3, 5003)].map(|sizes| {
            let x = matrix::<f32>(&dev, 1, sizes);
            let sums = [x.sum_along(Axis::<0>).to_vec(), x.sum_along(Axis::<1>).to_vec()];
            (sums, x.softmax(Axis::<1>).to_vec(), x.layer_norm(None, None, 1e-5).to_vec())
        })
    });
    assert!(with == without);
    if !is_child() {
        with_driver("posing", "khr");
    }
}

#[test]
fn half_arithmetic_is_used_only_on_request() {
    let Some(dev) = opencl() else { return };
    if !dev.info().fp16 {
        return skip("the device has no half arithmetic");
    }
    let product = |options: Options, sides: &dyn Fn(&OpenCl) -> [Matrix<f16>; 2]| {
        let [a, b] = sides(&as_gpu(options));
        a.matmul(&b).to_dtype::<f32>().to_vec()
    };
    let irregular =
        |dev: &OpenCl| [matrix(dev, 1, (270, 45)), matrix(dev, 2, (140, 45)).transpose()];
    let [narrow, wide] =
        [Options::new().fp16(true), Options::new()].map(|how| product(how, &irregular));
    assert_close(&narrow, &wide, 4e-2, "the product");
    assert!(narrow != wide);
    // A sum that stayed in halves would stop at 2,048.
    let ones = as_gpu(Options::new().fp16(true)).ones_like::<_, f16>((128, 9, 4096));
    assert_eq!(ones.matmul(&ones.transpose()).to_vec(), [f16::from_f32(4096.); 128 * 81]);
}

#[test]
fn a_peak_is_measured_in_the_least_time_too() {
    let Some(dev) = opencl() else { return };
    let peak = dev.measure_peak(Duration::ZERO).unwrap();
    assert!([peak.flops, peak.bytes_per_second].iter().all(|rate| rate.is_normal() && *rate > 0.0));
}
