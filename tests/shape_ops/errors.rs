//! What only run time can check gives an error with the operation and the numbers, never a panic.

use tensure::ErrorKind::{Argument, Index, Memory, Shape};
use tensure::prelude::*;

use crate::common::assert_error;

crate::on_every_device!(slices, joins_and_cuts, axes, reshapes, extreme_numbers);

fn matrix<D: Device>(dev: &D) -> Tensor<DynShape, f32, D> {
    dev.zeros_like(DynShape::new(&[2, 3]))
}

fn slices<D: Device>(dev: &D) {
    let (mut x, zero) = (matrix(dev), 0);
    assert_error(x.try_slice((..=2, ..)), Index, &["slice", "..=2", "axis 0", "(2, 3)"]);
    assert_error(x.try_slice(s![.., -4..]), Index, &["-4..", "axis 1"]);
    assert_error(x.try_slice(s![.., 2..1;-1]), Index, &["2..1;-1"]);
    assert_error(x.try_slice(s![2, ..]), Index, &["index 2"]);
    assert_error(x.try_slice(s![..;zero, ..]), Argument, &["step of 0"]);
    assert_error(x.try_slice(s![1..]), Shape, &["[1..]", "(2, 3)"]);
    assert_error(x.try_slice(&vec![(0, 1, 1); 40]), Shape, &["and more", "(2, 3)"]);
    assert_error(x.try_slice(&vec![NewAxis; 9]), Shape, &["8 axes"]);
    assert_error(x.try_slice_as(s![0, ..], (2,)), Shape, &["slice_as", "(3,)", "(2,)"]);
    assert_error(x.try_slice_assign(s![0, ..], &matrix(dev)), Shape, &["(2, 3)", "(3,)"]);
    assert_error(x.try_narrow(1, 2, 2), Index, &["narrow", "2..4"]);
    assert_error(x.try_narrow(1, -4, 1), Index, &["-4"]);
    assert_error(x.try_select(0, -3), Index, &["select", "-3"]);
}

fn joins_and_cuts<D: Device>(dev: &D) {
    let x = matrix(dev);
    let (flipped, none) = (x.transpose(), &[x.clone()][..0]);
    assert_error((&x, &flipped).try_concat_along(0), Shape, &["concat_along", "(2, 3)", "(3, 2)"]);
    assert_error((&x, &x).try_concat_as(0, (5, 3)), Shape, &["(4, 3)", "(5, 3)"]);
    assert_error((&x, &flipped).try_stack(), Shape, &["stack", "(2, 3)", "(3, 2)"]);
    assert_error(none.try_concat_along(0), Shape, &["no tensors"]);
    assert_error(none.try_stack(), Shape, &["no tensors"]);
    assert_error(x.try_split(1, (1, 1)), Shape, &["split", "(1, 1)", "(2, 3)"]);
    assert_error(x.try_split(1, 0), Argument, &["size 0"]);
    assert_error(x.try_chunk(1, Const::<2>), Shape, &["chunk", "2 equal chunks"]);
    assert_error(x.try_chunk(1, 0), Argument, &["0 chunks"]);
    assert_error(x.try_chunk_as(0, Const::<2>, (2, 3)), Shape, &["(1, 3)", "(2, 3)"]);
}

fn axes<D: Device>(dev: &D) {
    let x = matrix(dev);
    assert_error(x.try_unbind(2), Index, &["unbind", "no axis 2"]);
    assert_error(x.try_permute([1]), Index, &["permute", "(2, 3)"]);
    assert_error(x.try_flip([1, -1]), Index, &["flip", "(1, -1)", "twice"]);
    assert_error(x.try_squeeze(0), Shape, &["squeeze", "size 1"]);
    assert_error(x.try_unsqueeze(-4), Index, &["unsqueeze", "-4"]);
    assert_error(x.try_diagonal(), Shape, &["diagonal", "square"]);
    assert_error(x.select(0, 0).try_tril(0), Shape, &["tril", "(3,)"]);
}

fn reshapes<D: Device>(dev: &D) {
    let x = matrix(dev);
    assert_error(x.try_reshape_like((4, 2)), Shape, &["reshape_like", "(2, 3)", "(4, 2)"]);
    assert_error(x.try_flatten([1, 0]), Index, &["flatten", "(1, 0)"]);
    assert_error(x.try_expand((4, 3)), Shape, &["expand", "(2, 3)", "(4, 3)"]);
    assert_error(x.try_pad(1, (3, 0), Padding::Reflect), Shape, &["pad", "reflected padding of 3"]);
    assert_error(x.try_pad(1, (0, 4), Padding::Circular), Shape, &["circular padding of 4"]);
    let empty = x.narrow(0, 0, 0);
    assert_error(empty.try_pad(0, (1, 0), Padding::Replicate), Shape, &["(0, 3)"]);
    assert_error(empty.try_unflatten(1, (2, 2)), Shape, &["unflatten", "(2, 2)"]);
    let one: Tensor<(usize,), f32, D> = dev.zeros_like((1,));
    assert_error(one.try_broadcast_like((Const::<2>, 5)), Shape, &["(1,)", "(2, 5)"]);
}

fn extreme_numbers<D: Device>(dev: &D) {
    let x = matrix(dev);
    assert_error(x.try_slice((..=usize::MAX, ..)), Index, &["out of bounds"]);
    assert_error(x.try_select(0, isize::MIN), Index, &["out of bounds"]);
    assert_error(x.try_select(usize::MAX, 0), Index, &["no axis"]);
    assert_error(x.try_narrow(0, 1, usize::MAX), Index, &["out of bounds"]);
    assert_error(x.try_split(0, (usize::MAX, 3)), Shape, &["do not add up"]);
    assert_error(x.try_repeat(0, usize::MAX), Memory, &["repeat", "too large"]);
    #[cfg(target_pointer_width = "64")]
    assert_error(x.try_repeat(0, 1 << 50), Memory, &["repeat"]);
    assert_error(x.try_pad(0, (usize::MAX, usize::MAX), 0.), Memory, &["pad"]);
    #[cfg(target_pointer_width = "64")]
    assert_error(x.try_unflatten(0, (1 << 40, 1 << 40)), Memory, &["unflatten"]);
    #[cfg(target_pointer_width = "64")]
    assert_error(x.expand((1 << 55, 2, 3)).try_unbind(Axis::<0>), Memory, &["unbind"]);
    assert_eq!(x.slice(s![..;isize::MIN, ..;usize::MAX]).sizes(), [1, 1]);

    let x = dev.tensor([[1, 2], [3, 4]]);
    assert_eq!(x.roll(Axis::<0>, isize::MIN).array(), x.array());
    assert_eq!((x.tril(isize::MAX).array(), x.triu(isize::MIN).array()), (x.array(), x.array()));
    assert_eq!(
        (x.tril(isize::MIN).array(), x.triu(isize::MAX).array()),
        ([[0; 2]; 2], [[0; 2]; 2])
    );
    assert_eq!(x.diagonal_at(isize::MIN).sizes(), [0]);
}
