//! Reaching the elements of CPU tensors.

use rayon::prelude::*;
use tensure::ErrorKind;
use tensure::prelude::*;

use crate::common::{Arrangement, assert_error};

fn views() -> impl Iterator<Item = (Tensor<DynShape, i64>, Vec<i64>)> {
    let shapes: [&[usize]; 5] = [&[], &[3, 0, 2], &[7], &[5, 1, 3, 2], &[37, 11, 13]];
    shapes.into_iter().flat_map(|sizes| {
        let count = sizes.iter().product::<usize>() as i64;
        Arrangement::ALL.map(|arrangement| {
            let period = if arrangement == Arrangement::Broadcast {
                *sizes.last().unwrap_or(&1) as i64
            } else {
                count
            };
            let values = Vec::from_iter((0..count).map(|position| position % period));
            (arrangement.tensor(&Cpu::default(), &values, sizes), values)
        })
    })
}

#[test]
fn every_view_is_read_in_logical_order() {
    for (x, values) in views() {
        assert!(
            x.iter().eq(&values)
                && x.iter().rev().eq(values.iter().rev())
                && x.iter().len() == values.len()
        );
        assert!(x.iter().skip(2).step_by(5).eq(values.iter().skip(2).step_by(5)));
        assert_eq!(x.par_iter().with_max_len(7).copied().collect::<Vec<_>>(), values);
        assert!(x.par_iter().rev().zip(values.par_iter().rev()).all(|(a, b)| a == b));
        if let &[_, rows, columns] = x.sizes() {
            for (position, (index @ [i, j, k], value)) in x.indexed_iter().enumerate() {
                assert_eq!(((i * rows + j) * columns + k, x[index]), (position, *value));
            }
        }
    }
}

#[test]
fn a_write_reaches_one_element_of_one_tensor() {
    for (x, values) in views() {
        let (mut serial, mut parallel) = (x.clone(), x.clone());
        serial.iter_mut().zip(0..).for_each(|(value, position)| *value += 100 * position);
        parallel
            .par_iter_mut()
            .zip(serial.par_iter())
            .with_max_len(5)
            .for_each(|(value, other)| *value = other - *value);
        assert_eq!(
            parallel.to_vec(),
            Vec::from_iter((0..values.len() as i64).map(|position| 100 * position))
        );
        assert_eq!(x.to_vec(), values);
    }
    let mut rows = Cpu::default().tensor([1, 2]).broadcast::<Rank2<3, 2>, _>();
    rows[[1, 0]] = 9i64;
    assert_eq!(rows.array(), [[1, 2], [9, 2], [1, 2]]);
}

#[test]
fn a_write_never_disturbs_a_gradient() {
    let dev = Cpu::default();
    let (mut plain, mut factor) = (dev.tensor([1f32, 2.]), dev.tensor([3f32, 4.]));
    let mut x = plain.trace();
    let loss = (&x * &factor).sum();
    (factor[[0]], plain[[0]]) = (0., 0.);
    assert_error(x.try_iter_mut(), ErrorKind::Gradient, &["iter_mut", "detach"]);
    let gradients = loss.backward();
    assert!(gradients.get(&x).array() == [3., 4.] && !gradients.contains(&plain));
}

#[test]
fn bad_indices_are_errors() {
    let mut x = Cpu::default().tensor([[1f32, 2., 3.]]).into_dyn();
    assert_error(x.try_index([0, 3]), ErrorKind::Index, &["(0, 3)", "(1, 3)"]);
    assert_error(x.try_index_mut([0]), ErrorKind::Index, &["(0,)"]);
    assert_error(x.try_indexed_iter::<3>(), ErrorKind::Shape, &["3 axes"]);
}

/// A worker that waits inside `no_grad` for a parallel iterator runs other jobs meanwhile.
#[test]
fn no_grad_does_not_leak_into_other_jobs() {
    let dev = Cpu::default();
    let (x, large) = (dev.tensor(1f32).trace(), dev.ones::<Rank1<100_000>, f32>());
    rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap().install(|| {
        (0..200).into_par_iter().with_max_len(1).for_each(|_| {
            assert!(x.exp().is_tracked());
            no_grad(|| {
                assert_eq!(large.exp().gt(1.0).sum().item(), 100_000);
                assert!(large.slice((..8,)).par_iter().all(|_| x.exp().is_tracked()));
                assert!(!x.exp().is_tracked());
            });
        });
    });
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_conversions_keep_the_logical_order() {
    for (x, values) in views() {
        let array: ndarray::ArrayD<i64> = x.to_ndarray();
        assert!(array.shape() == x.sizes() && array.iter().eq(&values));
        let reversed = Tensor::<DynShape, i64>::from_ndarray(x.device(), &array.t());
        assert!(reversed.sizes() == array.t().shape() && reversed.iter().eq(array.t()));
    }
    let dev = Cpu::default();
    assert_error(
        Tensor::<Rank1<3>>::try_from_ndarray(&dev, &ndarray::array![1., 2.]),
        ErrorKind::Shape,
        &["(2,)", "(3,)"],
    );
    assert_error(
        dev.tensor([1f32]).try_to_ndarray::<ndarray::Ix2>(),
        ErrorKind::Shape,
        &["2 axes"],
    );
}
