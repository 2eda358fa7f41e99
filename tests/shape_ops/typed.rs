//! The forms of each argument, the stated twins in generic code, and writes.

use std::ops::Bound;

use tensure::prelude::*;

use crate::common::assert_error;

crate::on_every_device!(
    every_kind_of_range,
    slice_macro,
    run_time_lists,
    twins_need_no_bounds,
    writes_do_not_show_through,
    overlapping_gradients_add_up,
    scalars,
);

dim!(Batch, Seq);

fn digits<D: Device>(dev: &D) -> Tensor<Rank1<6>, i64, D> {
    dev.tensor([0, 1, 2, 3, 4, 5])
}

fn every_kind_of_range<D: Device>(dev: &D) {
    let x = digits(dev);
    assert_eq!(x.slice((..,)).array(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(x.slice((1..3,)).to_vec(), [1, 2]);
    assert_eq!(x.slice((4usize..,)).to_vec(), [4, 5]);
    assert_eq!(x.slice((..-4isize,)).to_vec(), [0, 1]);
    assert_eq!(x.slice((-3i64..=-2,)).to_vec(), [3, 4]);
    assert_eq!(x.slice((..=1,)).to_vec(), [0, 1]);
    assert_eq!(x.slice((core::range::RangeInclusive { start: 2, last: 3 },)).to_vec(), [2, 3]);
    assert_eq!(x.slice(((Bound::Excluded(0), Bound::Included(2)),)).to_vec(), [1, 2]);
    assert_eq!(x.slice((6..,)).sizes(), [0]);
    assert_eq!(x.slice((-1,)).item(), 5);
}

fn slice_macro<D: Device>(dev: &D) {
    const TWO: usize = 2;
    let x = digits(dev);
    assert_eq!(x.slice(s![..;-1]).array(), [5, 4, 3, 2, 1, 0]);
    assert_eq!(x.slice(s![..;-4]).array(), [5, 1]);
    assert_eq!(x.slice(s![1..=4;3]).array(), [1, 4]);
    assert_eq!(x.slice(s![{ TWO }..-{ TWO }]).array(), [2, 3]);
    assert_eq!(x.slice(s![..{ TWO * 2 };-{ TWO }]).array(), [3, 1]);
    assert_eq!(x.slice(s![NewAxis, { TWO }, NewAxis]).array(), [[2]]);

    let (start, step, range) = (1usize, -2, 0..3);
    assert_eq!(x.slice(s![start..-{ TWO }]).to_vec(), [1, 2, 3]);
    assert_eq!(x.slice(s![-5..=start + 2;step]).to_vec(), [3, 1]);
    assert_eq!(x.slice(s![range;2]).to_vec(), [0, 2]);
    for index in 0..6 {
        assert_eq!(x.slice(s![index, NewAxis]).array()[0], i64::from(index));
    }

    let named: Tensor<(Seq,), i64, D> = x.realize();
    assert_eq!(named.slice(s![-2..]).array(), [4, 5]);
    assert_eq!(named.slice(s![1..-1]).shape(), (4,));
    assert_eq!(named.slice(s![..;-1]).shape(), (Seq(6),));
}

fn run_time_lists<D: Device>(dev: &D) {
    let x = digits(dev).into_dyn().reshape_like(DynShape::new(&[2, 3]));
    assert_eq!(x.slice([(0, 2, 1), (-3, 3, -2)]).to_vec(), [2, 0, 5, 3]);
    assert_eq!(x.slice(&[1..2, 0..2][..]).to_vec(), [3, 4]);
    assert_eq!(x.slice(s![.., -1]).realize::<Rank1<2>>().array(), [2, 5]);
    assert_eq!(x.permute([1, 0]).flatten(0).to_vec(), [0, 3, 1, 4, 2, 5]);
    assert_eq!(x.select(0, 1).broadcast_like(&x).to_vec(), [3, 4, 5, 3, 4, 5]);
    let deep = x.unflatten(1, (1, 1, 1, 3, 1, 1)).unsqueeze(0).repeat(5, 2);
    assert_eq!(deep.sizes(), [1, 2, 1, 1, 1, 6, 1, 1]);
    assert_eq!(deep.to_vec(), [0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5]);
}

fn twins_need_no_bounds<D: Device>(dev: &D) {
    fn rotate<B: Dim, const N: usize, const TWICE: usize, D: Device>(
        x: &Tensor<(B, Const<N>), i64, D>,
    ) -> Tensor<(B, Const<N>), i64, D> {
        let (batch, long) = (x.shape().0, (x.shape().0, Const::<TWICE>));
        let doubled = x.repeat_as(Axis::<1>, Const::<2>, long);
        let [left, _] = doubled.chunk_as(Axis::<1>, Const::<2>, x);
        let padded = left.pad_as(Axis::<1>, (Const::<N>, Const::<0>), -1, long);
        let pair = (padded.slice_as(s![.., -{ N }..], x), x).stack_along(Axis::<1>);
        let joined = (x, x).concat_as(Axis::<1>, long);
        assert_eq!(pair.flatten_as(Axis::<1>, long).to_vec(), joined.to_vec());
        joined.narrow(Axis::<1>, 1, Const::<N>).reshape_like((batch, Const))
    }

    let values: Vec<i64> = (0..50_257).collect();
    let x = dev.tensor_from_vec(values.clone(), (Batch(1), Const::<50_257>));
    assert_eq!(rotate::<_, _, 100_514, _>(&x).to_vec(), [&values[1..], &[0]].concat());
}

fn writes_do_not_show_through<D: Device>(dev: &D) {
    let mut x = digits(dev);
    let (copy, view) = (x.clone(), x.slice(s![..3]));
    x.slice_assign(s![1..4], &view);
    assert_eq!(x.array(), [0, 0, 1, 2, 4, 5]);
    assert_eq!((copy.array(), view.array()), ([0, 1, 2, 3, 4, 5], [0, 1, 2]));

    let mut rows = dev.tensor([1, 2]).broadcast::<Rank2<2, 2>, Axis<0>>();
    rows.slice_assign(s![0, 0], &dev.tensor(9));
    assert_eq!(rows.array(), [[9, 2], [1, 2]]);

    let mut tracked = dev.tensor([1f32, 2.]).trace();
    let refused = no_grad(|| tracked.try_slice_assign(s![0], &dev.tensor(0.)));
    assert_error(refused, tensure::ErrorKind::Gradient, &["slice_assign", "detach"]);
}

fn overlapping_gradients_add_up<D: Device>(dev: &D) {
    let x = dev.tensor([1f32, 2., 3.]).trace();
    let both = (x.slice(s![..2]), x.slice(s![1..])).stack();
    assert_eq!(both.backward_with(&dev.ones()).get(&x).array(), [1., 2., 1.]);

    let rows = x.broadcast::<Rank2<4, 3>, _>().slice(s![..2, ..]);
    assert_eq!(rows.backward_with(&dev.ones()).get(&x).array(), [2., 2., 2.]);

    let x = dev.tensor([[1f32, 2.], [3., 4.]]).trace();
    let joined = (&x, &x).concat_along(Axis::<1>);
    assert_eq!(joined.backward_with(&dev.arange()).get(&x).array(), [[2., 4.], [10., 12.]]);

    let x = dev.tensor([1f32, 2.]).trace();
    let tiled = x.repeat(Axis::<0>, Const::<2>);
    assert_eq!(tiled.backward_with(&dev.tensor([1., 2., 3., 4.])).get(&x).array(), [4., 6.]);
}

fn scalars<D: Device>(dev: &D) {
    let x = dev.tensor(7i64);
    assert_eq!(x.slice(s![]).permute(()).item(), 7);
    assert_eq!(x.unsqueeze(Axis::<0>).array(), [7]);
    assert_eq!(x.broadcast_like((Batch(2), Const::<1>)).to_vec(), [7, 7]);
    assert_eq!(x.reshape::<Rank2<1, 1>>().reshape::<()>().item(), 7);
}
