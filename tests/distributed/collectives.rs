//! The collectives against what each rank works out for itself.

use tensure::ErrorKind;
use tensure::distributed::{ReduceOp, World};
use tensure::prelude::*;

use crate::common::{Arrangement, Scalar, assert_close, assert_error, noise, tolerance};
use crate::job::{Job, as_rank, on_ranks};

crate::on_every_device!(collectives_give_every_rank_the_result);

fn collectives_give_every_rank_the_result<D: Device>(dev: &D) {
    on_ranks(&[3], |world| {
        macro_rules! each {
            ($check:ident: $($element:ty)*) => { $($check::<$element, D>(world, dev);)* };
        }
        each!(copies: f32 bf16 i64 bool Complex32);
        each!(reduces: f32 f64 f16 bf16 i32 i64 u8 Complex32 Complex64);
        edge_values(world, dev);
        results_keep_the_random_stream(world, dev);
    });
}

/// The sizes to try, each in some arrangement. The ranks' arrangements differ.
fn cases(world: &World) -> impl Iterator<Item = (&'static [usize], Arrangement)> {
    let sizes: [&[usize]; 6] = [&[], &[0, 3], &[2, 3], &[3, 1, 4], &[7], &[31, 43]];
    sizes.into_iter().zip(Arrangement::ALL.into_iter().cycle().skip(world.rank() * 2))
}

fn values<E: Element>(rank: usize, sizes: &[usize]) -> Vec<E> {
    let noise = noise::<Complex64>(rank as u64, sizes.iter().product());
    // Whole numbers are spread wider, so that a `u8` wraps and a `bool` is sometimes false.
    let value = |z: &Complex64| match E::DTYPE.is_differentiable() {
        true => Scalar::Complex(z.re, z.im),
        false => Scalar::Int(z.re as i64 * 100),
    };
    noise.iter().map(|z| E::from_scalar(value(z))).collect()
}

fn copies<E: Element, D: Device>(world: &World, dev: &D) {
    for (sizes, arrangement) in cases(world) {
        let tensor = |sizes: &[usize]| -> Tensor<DynShape, E, D> {
            arrangement.tensor(dev, &values(world.rank(), sizes), sizes)
        };
        let (own, root) = (tensor(sizes), world.size() - 1);
        let copy = world.broadcast(&own, root);
        assert_eq!((copy.sizes(), copy.to_vec()), (sizes, values(root, sizes)));
        assert_eq!(own.to_vec(), values(world.rank(), sizes));

        // Rank 1 has nothing, and rank 2 the most.
        let uneven = |rank: usize| Vec::from_iter(sizes.iter().map(|size| size * [1, 0, 2][rank]));
        let all = world.all_gather(&tensor(&uneven(world.rank())));
        assert_eq!(all.len(), world.size());
        for (rank, part) in all.iter().enumerate() {
            assert_eq!(
                (part.sizes(), part.to_vec()),
                (&*uneven(rank), values(rank, &uneven(rank)))
            );
        }
    }
}

fn reduces<E: Number, D: Device>(world: &World, dev: &D) {
    for (sizes, arrangement) in cases(world) {
        let all = Vec::from_iter((0..world.size()).map(|rank| values::<E>(rank, sizes)));
        let own: Tensor<DynShape, E, D> = arrangement.tensor(dev, &all[world.rank()], sizes);
        for op in [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Min, ReduceOp::Max] {
            let result = world.try_all_reduce(&own, op);
            let ordered = matches!(op, ReduceOp::Min | ReduceOp::Max);
            if ordered && E::DTYPE.is_complex()
                || op == ReduceOp::Mean && !E::DTYPE.is_differentiable()
            {
                assert_error(result, ErrorKind::DType, &["all_reduce", E::DTYPE.name()]);
                continue;
            }
            let at = |index: usize| Vec::from_iter(all.iter().map(|part| part[index].to_scalar()));
            let expected = (0..own.numel()).map(|index| E::from_scalar(combined(op, &at(index))));
            let (result, expected) = (result.unwrap(), Vec::from_iter(expected));
            let allowed = if op == ReduceOp::Mean { tolerance(E::DTYPE) } else { 0.0 };
            assert_eq!(result.sizes(), sizes);
            assert_close(&result.to_vec(), &expected, allowed, (op, E::DTYPE, sizes));
        }
        assert_eq!(own.to_vec(), all[world.rank()]);
    }
}

fn combined(op: ReduceOp, all: &[Scalar]) -> Scalar {
    let sum = |part: fn(Scalar) -> f64| all.iter().copied().map(part).sum::<f64>();
    let order = |a: &&Scalar, b: &&Scalar| a.real().total_cmp(&b.real());
    let count = if op == ReduceOp::Mean { all.len() as f64 } else { 1.0 };
    match op {
        ReduceOp::Min => *all.iter().min_by(order).unwrap(),
        ReduceOp::Max => *all.iter().max_by(order).unwrap(),
        _ => Scalar::Complex(sum(Scalar::real) / count, sum(Scalar::imag) / count),
    }
}

fn edge_values<D: Device>(world: &World, dev: &D) {
    let (rank, last) = (world.rank(), world.size() - 1);
    let nan_on = |other: usize| if rank == other { f32::NAN } else { 1.0 };
    let own = dev.tensor([nan_on(0), nan_on(last), f32::NEG_INFINITY]);
    for op in [ReduceOp::Min, ReduceOp::Max] {
        let expected = [f32::NAN, f32::NAN, f32::NEG_INFINITY];
        assert_close(&world.all_reduce(&own, op).to_vec(), &expected, 0.0, op);
    }
    // The sum is beyond a half, and the mean is not.
    let large = dev.tensor([f16::from_f32(60000.0)]);
    assert_eq!(world.all_reduce(&large, ReduceOp::Mean).to_vec(), large.to_vec());
    let exact = dev.tensor((1i64 << 60) + rank as i64);
    assert_eq!(world.all_reduce(&exact, ReduceOp::Max).item(), (1 << 60) + last as i64);
}

fn results_keep_the_random_stream<D: Device>(world: &World, dev: &D) {
    let own = dev.tensor([1f32]);
    let mut results = world.all_gather(&own);
    results.extend([world.broadcast(&own, 0), world.all_reduce(&own, ReduceOp::Mean)]);
    assert!(results.iter().all(|x| std::ptr::eq(x.device().random_stream(), dev.random_stream())));
}

#[test]
fn ranks_that_disagree_all_get_an_error_and_go_on() {
    on_ranks(&[2], |world| {
        let (dev, rank) = (Cpu::default(), world.rank());
        let one = dev.tensor([1f32]);
        assert_error(world.try_broadcast(&one, 5), ErrorKind::Index, &["broadcast", "rank 5"]);
        assert_error(world.try_all_gather(&one.trace()), ErrorKind::Gradient, &["`detach`"]);
        assert!(world.mean(1.0, 0).is_nan());
        if world.size() == 1 {
            return;
        }
        let differ = |result, parts: &[&str]| assert_error(result, ErrorKind::Distributed, parts);
        let uneven: Tensor<(usize,)> = dev.zeros_like((rank + 2,));
        differ(
            world.try_all_reduce(&uneven, ReduceOp::Sum).map(drop),
            &["all_reduce", "rank 0 has f32 of shape (2,)", "rank 1 has f32 of shape (3,)"],
        );
        differ(world.try_broadcast(&uneven, 0).map(drop), &["(2,)", "(3,)"]);
        differ(world.try_broadcast(&one, rank).map(drop), &["from rank 0", "from rank 1"]);
        let op = [ReduceOp::Sum, ReduceOp::Max][rank];
        differ(world.try_all_reduce(&one, op).map(drop), &["`Sum`", "`Max`"]);
        let axes: Tensor<DynShape> = dev.zeros_like(DynShape::new(&[1, 1][rank..]));
        differ(world.try_all_gather(&axes).map(drop), &["2-axis", "1-axis"]);
        if rank == 0 {
            differ(world.try_barrier(), &["rank 0 is at `barrier`", "rank 1 at `mean`"]);
            differ(world.try_all_gather(&one).map(drop), &["f32", "i64"]);
            differ(world.try_all_gather(&one).map(drop), &["rank 1 failed", "`detach`"]);
        } else {
            differ(world.try_mean(1.0, 1).map(drop), &["out of step"]);
            differ(world.try_all_gather(&dev.tensor([1i64])).map(drop), &["f32", "i64"]);
            assert_error(world.try_all_gather(&one.trace()), ErrorKind::Gradient, &["tracked"]);
        }
        let loader = Loader::new(one.clone(), 1).shuffled(rank as u64);
        differ(loader.try_sharded(world).map(drop), &["sharded", "Some(0)", "Some(1)"]);
        assert_eq!(world.mean([1.0, 5.0][rank], [3, 1][rank]), 2.0);
    });
}

#[test]
#[ignore = "it takes 9 GB of memory"]
fn counts_pass_32_bits() {
    const LEN: usize = (1 << 31) + 1001;
    as_rank(|world, _| {
        let (dev, rank) = (Cpu::default(), world.rank());
        let filled = |value: u8, len: usize| dev.tensor(value).broadcast_like((len,));
        let range = |x: &Tensor<(usize,), u8>| (x.numel(), x.min().item(), x.max().item());
        assert_eq!(range(&world.broadcast(&filled(7 + rank as u8, LEN), 1)), (LEN, 8, 8));
        let all = world.all_gather(&filled(7 + rank as u8, [LEN, 5][rank]));
        assert_eq!([range(&all[0]), range(&all[1])], [(LEN, 7, 7), (5, 8, 8)]);
        drop(all);
        dev.empty_cache();
        // More bytes than 32 bits count. As many elements would take 17 GB.
        let own = dev.tensor(1 + rank as i32).broadcast_like((LEN / 2,));
        let total = world.all_reduce(&own, ReduceOp::Sum);
        assert_eq!((total.min().item(), total.max().item()), (3, 3));
        Ok(())
    });
    let Some(job) = Job::new(2, "") else { return };
    job.succeeds();
}
