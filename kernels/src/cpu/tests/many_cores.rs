//! A large operation has tasks for 64 cores, and the same bits on them as on one.

use super::*;
use crate::cpu::parallel::REGIONS;
use crate::traits::{
    ConvDirection, ConvKernel, IndexKernel, MatMulKernel, PoolAxis, PoolKernel, Pooling, Product,
    Slide, Spacing,
};
use crate::{Complex32, ViewMut};

/// Runs an operation whose main work is in the region with the number `main`.
#[track_caller]
fn check(main: usize, operation: impl Fn(&Cpu) -> Buffer + Sync) {
    check_tasks(64, main, operation);
}

#[track_caller]
fn check_tasks(least: usize, main: usize, operation: impl Fn(&Cpu) -> Buffer + Sync) {
    let run = || (operation(&Cpu::default()).host_bytes().unwrap().to_vec(), REGIONS.take());
    let [one, two, many] = [1, 2, 64]
        .map(|threads| machine(AnyIsa::current(), Caches::current(), threads).install(run));
    assert!(one.0 == two.0 && one.0 == many.0, "the bits differ");
    assert!(many.1[main] >= least, "the regions have {:?} tasks", many.1);
}

fn transposed(Array(buffer, layout): Array) -> Array {
    Array(buffer, layout.swap_axes(0, 1))
}

fn product(left: Array, right: Array) -> impl Fn(&Cpu) -> Buffer + Sync {
    move |cpu| {
        cpu.multiply_matrices(&Product::new(left.view(), right.view(), None).unwrap()).unwrap()
    }
}

#[track_caller]
fn check_product(left: Array, right: Array) {
    check(0, product(left, right));
}

#[test]
fn products() {
    let random = |rows, columns| Array::random(&[rows, columns]);
    check_product(random(400, 600), random(600, 500));
    check_product(transposed(random(1200, 200)), random(1200, 300));
    check_product(random(20, 65536), random(65536, 20));
    check_product(random(1, 4096), random(4096, 2048));
    check_product(random(1, 4096), random(4096, 4096));
    check_product(random(1, 2048), transposed(random(4096, 2048)));
}

#[test]
fn products_of_other_types() {
    let dense = |sizes: [usize; 2]| Layout::dense(&sizes).unwrap();
    // With AVX-512's wider tile, the fastest cut of the first has 63 equal tasks.
    for (least, sizes) in [(63, [[515, 300], [300, 517]]), (64, [[1285, 7], [7, 2051]])] {
        let [left, right] =
            sizes.map(|sizes| Array::of(dense(sizes), |bits| f64::from(bits).sqrt()));
        check_tasks(least, 0, product(left, right));
    }
    let complex = |bits: u32| Complex32::new((bits as f32).sqrt(), (bits as f32).ln_1p());
    check_product(Array::of(dense([515, 270]), complex), Array::of(dense([270, 517]), complex));
}

#[test]
fn convolutions() {
    // Winograd's, direct, depthwise and planar, with the region that follows the packing.
    for (case, main) in [
        ([8, 16, 16, 1, 112, 3, 1], 1),
        ([8, 3, 16, 1, 224, 3, 2], 2),
        ([8, 16, 16, 16, 112, 3, 1], 0),
        ([16, 4, 4, 1, 112, 3, 1], 0),
    ] {
        let it = convolution(case);
        let [input, upstream] = [it.input_sizes(), it.output_sizes()]
            .map(|sizes| Array::random(&sizes).channels_last());
        let (input, weight) = (input.view(), Array::random(&it.weight_sizes()));
        check(main, |cpu| {
            cpu.convolve(
                &it,
                ConvDirection::Forward,
                input,
                weight.view(),
                &Default::default(),
                None,
            )
            .unwrap()
        });
        check(0, |cpu| {
            cpu.convolution_weight_gradient(&it, input, upstream.view(), false).unwrap().0
        });
    }
}

#[test]
fn attention() {
    let prompt = Causal::new([32, 4, 1024, 1024, 4, 4]);
    check(0, |_| prompt.forward(false).0.0);
    let saved = prompt.forward(true);
    check(0, |_| prompt.backward(&saved));
    let decoding = Causal::new([8, 2, 1, 32768, 16, 16]);
    check(0, |_| decoding.forward(false).0.0);
}

#[test]
fn the_gradient_of_a_max_pool_of_one_image() {
    for (kernel, padding, dilation) in [(2, 0, 1), (3, 1, 1), (3, 1, 2)] {
        let spacing =
            Spacing::Sliding(Slide { kernel, stride: 2, padding, dilation, counts_padding: false });
        let output = (384 + 2 * padding - dilation * (kernel - 1) - 1) / 2 + 1;
        let pooling = Pooling::new([1, 32], [PoolAxis { input: 384, output, spacing }; 2]).unwrap();
        let [input, upstream] = [pooling.input_sizes(), pooling.output_sizes()]
            .map(|sizes| Array::random(&sizes).channels_last());
        let maxima = Cpu::default().window_maxima(&pooling, input.view(), true).unwrap();
        let winners = Array(maxima.winners.unwrap(), maxima.layout);
        check(0, |cpu| {
            cpu.window_maxima_gradient(&pooling, winners.view(), upstream.view()).unwrap().0
        });
    }
}

#[test]
fn the_gradient_of_a_narrow_embedding() {
    let upstream = Array::random(&[10_000, 129]);
    let Array(ids, column) =
        Array::of(Layout::dense(&[10_000, 1]).unwrap(), |bits| i64::from(bits % 500));
    let ids = Array(ids, column.expand(&[10_000, 129]).unwrap());
    // The first region checks the indices.
    check(1, |cpu| {
        let Array(mut table, layout) = Array::random(&[500, 129]);
        let target = ViewMut::new(&mut table, &layout).unwrap();
        cpu.scatter_along(target, ids.view(), upstream.view(), 0, true).unwrap();
        table
    });
}

#[test]
fn a_transposing_copy_into_few_rows() {
    let source = transposed(Array::random(&[120_000, 20]));
    check(0, |cpu| {
        let copy = cpu.download(source.view()).unwrap();
        assert!(copy.host::<f32>().unwrap() == source.values());
        copy
    });
}
