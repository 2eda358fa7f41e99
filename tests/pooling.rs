//! Pooling and resizing against PyTorch and against plain loops, and their shapes.

mod common;

use common::fixtures::{Case, check};
use common::{Arrangement, assert_close, assert_error, noise};
use tensure::ErrorKind;
use tensure::prelude::*;

on_every_device!(
    sliding_pools_agree_with_pytorch,
    adaptive_and_global_pools_agree_with_pytorch,
    resizing_agrees_with_pytorch,
    sliding_pools_agree_with_plain_loops,
    large_resizing_keeps_ramps_and_has_the_transposed_gradient,
    edges_of_windows,
    long_windows_stay_accurate,
    sizes_can_be_zero,
    refuses_what_does_not_fit,
);

type Three = (usize, usize, usize);
type Four = (usize, usize, usize, usize);

/// Checks an operation in every float type, with `$x` as the case's input.
macro_rules! check_floats {
    ($dev:expr, $name:literal, $shape:ty, |$case:ident, $x:ident| $body:expr) => {
        check_floats!($dev, $name, $shape, |$case, $x| $body; f32, f64, f16, bf16)
    };
    ($dev:expr, $name:literal, $shape:ty, |$case:ident, $x:ident| $body:expr; $($E:ty),*) => {$(
        check($dev, "pooling", $name, |$case| {
            let $x = $case.input::<$shape, $E>(0);
            $body
        });
    )*};
}

fn one<D: Device>(case: &Case<D>, name: &str) -> usize {
    case.ints(name)[0] as usize
}

fn pair<D: Device>(case: &Case<D>, name: &str) -> (usize, usize) {
    (one(case, name), case.ints(name)[1] as usize)
}

/// Pools by a case's settings, which `$read` turns into sizes.
macro_rules! slide {
    ($x:ident.$method:ident, $case:ident, $read:ident, $($more:tt)*) => {{
        let pool = Pool::new($read($case, "kernel_size")).stride($read($case, "stride"));
        let pool = pool.padding($read($case, "padding"))$($more)*;
        if $case.flag("ceil_mode") { $x.$method(pool.ceil_mode()) } else { $x.$method(pool) }
    }};
}

fn sliding_pools_agree_with_pytorch<D: Device>(dev: &D) {
    check_floats!(
        dev,
        "max_pool1d",
        Three,
        |c, x| slide!(x.max_pool1d, c, one, .dilation(one(c, "dilation")))
    );
    check_floats!(
        dev,
        "max_pool2d",
        Four,
        |c, x| slide!(x.max_pool2d, c, pair, .dilation(pair(c, "dilation")))
    );
    let counted = |case: &Case<D>| case.flag("count_include_pad");
    check_floats!(
        dev,
        "avg_pool1d",
        Three,
        |c, x| slide!(x.avg_pool1d, c, one, .count_include_pad(counted(c)))
    );
    check_floats!(
        dev,
        "avg_pool2d",
        Four,
        |c, x| slide!(x.avg_pool2d, c, pair, .count_include_pad(counted(c)))
    );
}

fn adaptive_and_global_pools_agree_with_pytorch<D: Device>(dev: &D) {
    const SIZE: &str = "output_size";
    check_floats!(dev, "adaptive_avg_pool1d", Three, |c, x| x.adaptive_avg_pool1d(one(c, SIZE)); f32);
    check_floats!(dev, "adaptive_max_pool1d", Three, |c, x| x.adaptive_max_pool1d(one(c, SIZE)); f32);
    check_floats!(dev, "adaptive_avg_pool2d", Four, |c, x| x.adaptive_avg_pool2d(pair(c, SIZE)));
    check_floats!(dev, "adaptive_max_pool2d", Four, |c, x| x.adaptive_max_pool2d(pair(c, SIZE)));
    check_floats!(dev, "global_avg_pool1d", Three, |c, x| x.global_avg_pool1d(); f32);
    check_floats!(dev, "global_max_pool1d", Three, |c, x| x.global_max_pool1d(); f32);
    check_floats!(dev, "global_avg_pool2d", Four, |c, x| x.global_avg_pool2d(); f32, f16);
    check_floats!(dev, "global_max_pool2d", Four, |c, x| x.global_max_pool2d(); f32, f16);
}

fn resizing_agrees_with_pytorch<D: Device>(dev: &D) {
    let mode = |case: &Case<D>| match case.setting("mode").as_str().unwrap() {
        "nearest" => Interpolation::Nearest,
        "bilinear" => Interpolation::Bilinear,
        _ => Interpolation::BilinearAlignCorners,
    };
    check_floats!(dev, "interpolate", Four, |c, x| x.interpolate(pair(c, "size"), mode(c)));
    check_floats!(dev, "upsample", Four, |c, x| x.upsample(pair(c, "scale_factor"), mode(c)); f32, f64);
}

/// Row-major images, with their channels first and with them last.
fn both_orders<D: Device>(dev: &D, values: &[f32], sizes: &[usize]) -> [Tensor<Four, f32, D>; 2] {
    let first: Tensor<Four, f32, D> = Arrangement::Dense.tensor(dev, values, sizes);
    let (_, channels, height, width) = first.shape();
    let area = height * width;
    let mut moved = vec![0.0; values.len()];
    for (at, &value) in values.iter().enumerate() {
        moved[(at / area / channels * area + at % area) * channels + at / area % channels] = value;
    }
    let strides = [area * channels, 1, width * channels, channels].map(|stride| stride as isize);
    let last = dev.tensor_from_strided(&moved, first.shape(), &strides, 0);
    [first, last]
}

/// Compares a pool, in both orders of the channels, with the mean or the first maximum of the
/// places that `window` lists for each row and column.
fn compare<D: Device>(
    dev: &D,
    sizes: [usize; 4],
    largest: bool,
    pool: impl Fn(&Tensor<Four, f32, D>) -> Tensor<Four, f32, D>,
    window: impl Fn(usize, usize) -> Vec<usize>,
) {
    let values: Vec<f32> = noise(1, sizes.iter().product());
    let inputs = both_orders(dev, &values, &sizes).map(|x| x.trace());
    let out = pool(&inputs[0]).sizes().to_vec();
    let upstream: Vec<f32> = noise(2, out.iter().product());
    let (mut result, mut gradient) = (Vec::new(), vec![0.0; values.len()]);
    let windows: Vec<_> = (0..out[2] * out[3]).map(|at| window(at / out[3], at % out[3])).collect();
    for (at, share) in upstream.iter().enumerate() {
        let plane = at / windows.len() * sizes[2] * sizes[3];
        let mut places: Vec<_> =
            windows[at % windows.len()].iter().map(|place| plane + place).collect();
        if largest {
            places = vec![
                places
                    .into_iter()
                    .reduce(|a, b| if values[b] > values[a] { b } else { a })
                    .unwrap(),
            ];
        }
        result.push(places.iter().map(|&place| values[place]).sum::<f32>() / places.len() as f32);
        places.iter().for_each(|&place| gradient[place] += share / places.len() as f32);
    }
    let upstreams = both_orders(dev, &upstream, &out);
    for (order, x) in inputs.iter().enumerate() {
        let what = (sizes, &out, largest, order);
        assert_close(&pool(&x.detach()).to_vec(), &result, 1e-5, what);
        for upstream in &upstreams {
            assert_close(&pool(x).backward_with(upstream).get(x).to_vec(), &gradient, 1e-5, what);
        }
    }
}

fn sliding_pools_agree_with_plain_loops<D: Device>(dev: &D) {
    // The kernel, stride, padding and dilation of both axes.
    for (sizes, [kernel, stride, padding, dilation]) in [
        ([3, 37, 28, 28], [2, 2, 0, 1]),
        ([2, 19, 14, 14], [2, 2, 0, 1]),
        ([1, 3, 41, 75], [3, 2, 1, 1]),
        ([1, 2, 19, 40], [5, 1, 2, 1]),
        ([1, 5, 22, 61], [4, 3, 1, 1]),
        ([2, 9, 8, 7], [3, 3, 1, 1]),
        ([1, 2, 13, 37], [3, 1, 1, 4]),
    ] {
        let [_, _, height, width] = sizes;
        let along = |output: usize, size: usize| {
            let taps = (0..kernel)
                .filter_map(move |tap| (output * stride + tap * dilation).checked_sub(padding));
            taps.filter(move |&place| place < size)
        };
        let window = |y, x| {
            along(y, height).flat_map(|y| along(x, width).map(move |x| y * width + x)).collect()
        };
        let pool = Pool::new(kernel).stride(stride).padding(padding).ceil_mode();
        compare(dev, sizes, true, |x| x.max_pool2d(pool.dilation(dilation)), window);
        if dilation == 1 {
            compare(dev, sizes, false, |x| x.avg_pool2d(pool.count_include_pad(false)), window);
        }
    }
    let along = |output: usize, size: usize, count: usize| {
        output * size / count..((output + 1) * size).div_ceil(count)
    };
    let window =
        |y, x| along(y, 23, 7).flat_map(|y| along(x, 50, 9).map(move |x| y * 50 + x)).collect();
    compare(dev, [2, 21, 23, 50], true, |x| x.adaptive_max_pool2d((7, 9)), window);
    compare(dev, [2, 21, 23, 50], false, |x| x.adaptive_avg_pool2d((7, 9)), window);
}

fn large_resizing_keeps_ramps_and_has_the_transposed_gradient<D: Device>(dev: &D) {
    let dot = |a: Vec<f32>, b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
    let ramp = |height: usize, width: usize| -> Vec<f32> {
        let part = |at: usize, size: usize| (at % size) as f32 / (size - 1) as f32;
        let value =
            |at| (at / width / height) as f32 + part(at / width, height) - 3.0 * part(at, width);
        (0..10 * height * width).map(value).collect()
    };
    for size in [(70, 91), (20, 91), (45, 17)] {
        for x in both_orders(dev, &ramp(33, 40), &[2, 5, 33, 40]) {
            let resized = x.interpolate(size, Interpolation::BilinearAlignCorners);
            assert_close(&resized.to_vec(), &ramp(size.0, size.1), 1e-5, size);
        }
        let (values, shares) = (noise(1, 13_200), noise(2, 10 * size.0 * size.1));
        let upstreams = both_orders(dev, &shares, &[2, 5, size.0, size.1]);
        for (x, upstream) in both_orders(dev, &values, &[2, 5, 33, 40]).iter().zip(&upstreams) {
            for mode in [Interpolation::Nearest, Interpolation::Bilinear] {
                let resized = x.trace().interpolate(size, mode);
                let forward = dot(resized.to_vec(), &shares);
                let backward = dot(resized.backward_with(upstream).get(x).to_vec(), &values);
                assert!(
                    (forward - backward).abs() < 1e-3,
                    "{size:?} {mode:?}: {forward} {backward}"
                );
            }
        }
    }
}

fn edges_of_windows<D: Device>(dev: &D) {
    let padded = Pool::new(Const::<2>).stride(Const::<1>).padding(Const::<1>);
    assert_eq!(dev.tensor([[[-1f32, -2.]]]).max_pool1d(padded).array(), [[[-1., -1., -2.]]]);

    let x = dev.tensor([[[1f32, 2., 3., 4., 5.]]]).trace();
    let gradients = x.avg_pool1d(Pool::new(Const::<3>).ceil_mode()).sum().backward();
    assert_close(&gradients.get(&x).to_vec(), &[1. / 3., 1. / 3., 1. / 3., 0.5, 0.5], 1e-6, "ceil");

    let copied =
        dev.tensor([[[[-0f32, f32::INFINITY]]]]).upsample(Const::<2>, Interpolation::Nearest);
    assert_eq!(format!("{:?}", copied.array()[0][0][1]), "[-0.0, -0.0, inf, inf]");
}

fn long_windows_stay_accurate<D: Device>(dev: &D) {
    let x: Tensor<Rank3<1, 2, 200_000>, f32, D> =
        dev.tensor_from_vec(vec![0.1; 400_000], Default::default());
    assert_close(&x.adaptive_avg_pool1d(2).to_vec(), &[0.1; 4], 2e-6, "f32");
    let ones: Tensor<Rank4<1, 1, 128, 128>, f16, D> = dev.ones();
    assert_eq!(ones.avg_pool2d((64, 128)).to_vec(), [f16::ONE; 2]);
    assert_eq!(ones.global_avg_pool2d().to_vec(), [f16::ONE]);
}

fn sizes_can_be_zero<D: Device>(dev: &D) {
    for shape in [(0, 2, 4, 4), (2, 0, 4, 4), (2, 5, 4, 4)] {
        let x: Tensor<Four, f32, D> = dev.ones_like(shape).trace();
        let mut empty =
            vec![x.adaptive_max_pool2d((0, 2)), x.interpolate((3, 0), Interpolation::Bilinear)];
        if x.numel() == 0 {
            empty.extend([x.max_pool2d(2), x.avg_pool2d(2), x.adaptive_avg_pool2d(1)]);
        }
        for result in empty {
            assert_eq!((result.numel(), &result.sizes()[..2]), (0, &x.sizes()[..2]));
            assert_eq!(result.sum().backward().get(&x).to_vec(), vec![0.0; x.numel()]);
        }
    }
}

fn refuses_what_does_not_fit<D: Device>(dev: &D) {
    use ErrorKind::{Argument, Memory, Shape};
    let x: Tensor<Four, f32, D> = dev.zeros_like((1, 1, 2, 6));
    assert_error(x.try_max_pool2d(3), Shape, &["max_pool2d", "window of 3", "(1, 1, 2, 6)"]);
    assert_error(x.try_avg_pool2d(0), Argument, &["avg_pool2d", "at least 1"]);
    assert_error(x.try_avg_pool2d(Pool::new(2).stride(0)), Argument, &["2, 0 and 1"]);
    assert_error(x.try_max_pool2d(Pool::new(2).padding(2)), Argument, &["padding of 2", "half"]);
    assert_error(
        x.try_max_pool2d(Pool::new(2).padding(1).dilation(3)),
        Shape,
        &["steps over all 2"],
    );
    assert_error(x.try_max_pool2d_as(2, (1, 1, 1, 2)), Shape, &["(1, 1, 1, 3), not (1, 1, 1, 2)"]);
    assert_error(x.try_upsample(0, Interpolation::Nearest), Argument, &["factor"]);
    #[cfg(target_pointer_width = "64")]
    for huge in [1 << 40, usize::MAX] {
        assert_error(x.try_upsample(huge, Interpolation::Nearest), Memory, &["upsample"]);
        assert_error(x.try_adaptive_max_pool2d((1, huge)), Memory, &[]);
        assert_error(x.try_max_pool2d(Pool::new(2).dilation(huge)), Shape, &[]);
        assert_eq!(x.max_pool2d(Pool::new(2).stride(huge)).to_vec(), [0.0]);
        assert_eq!(x.avg_pool2d(Pool::new(2).stride(huge)).to_vec(), [0.0]);
    }
    let empty: Tensor<Three, f32, D> = dev.zeros_like((1, 1, 0));
    assert_error(empty.try_global_max_pool1d(), Shape, &["global_max_pool1d", "empty axis"]);
    assert_error(empty.try_global_avg_pool1d(), Shape, &["empty axis"]);
    assert_error(empty.try_max_pool1d(Pool::new(2).padding(1)), Shape, &["dimension of 0"]);
    #[cfg(target_pointer_width = "64")]
    {
        let vast: Tensor<Four, f32, D> =
            dev.tensor_from_strided([0.0], (1, 1, 1 << 16, 1 << 16), &[0; 4], 0);
        assert_error(vast.try_global_max_pool2d(), Shape, &["65536 by 65536"]);
    }
}

dim!(Batch);

fn halve<const H: usize, const HALF: usize>(
    x: &Tensor<(Batch, Const<3>, Const<H>, Const<H>)>,
) -> Tensor<(Batch, Const<3>, Const<HALF>, Const<HALF>)> {
    x.max_pool2d_as(Const::<2>, (x.shape().0, Const, Const, Const))
}

#[test]
fn the_types_hold_the_sizes() {
    let x: Tensor<(Batch, Const<3>, Const<28>, Const<28>)> =
        Cpu::default().zeros_like((Batch(2), Const, Const, Const));
    let with = |height, width| (Batch(2), Const::<3>, height, width);
    assert_eq!(x.max_pool2d(Const::<2>).shape(), halve::<28, 14>(&x).shape());
    let wide = Pool::new((Const::<3>, Const::<2>)).dilation(Const::<2>).ceil_mode();
    assert_eq!(x.max_pool2d(wide).shape(), with(Const::<9>, Const::<14>));
    assert_eq!(x.avg_pool2d((Const::<3>, Const::<2>)).shape(), with(Const::<9>, Const::<14>));
    assert_eq!(x.adaptive_max_pool2d((Const, Const)).shape(), with(Const::<9>, Const::<14>));
    let tall = x.upsample((Const::<3>, 2), Interpolation::Nearest);
    assert_eq!(tall.shape(), (Batch(2), Const::<3>, Const::<84>, 56));
    assert_eq!(x.global_avg_pool2d().shape(), (Batch(2), Const::<3>));
}
