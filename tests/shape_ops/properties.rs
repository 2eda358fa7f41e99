//! Random chains of operations against a reference that moves one element at a time.
//!
//! The reference records where each element of a result came from, which gives both the values and
//! the gradient.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tensure::prelude::*;

use crate::common::{Arrangement, assert_close, noise};

crate::on_every_device!(random_chains, large_tensors, triangles_of_every_size);

#[derive(Clone, Copy)]
enum Origin {
    Input(usize),
    Constant(f32),
}

#[derive(Clone)]
struct Reference {
    sizes: Vec<usize>,
    origins: Vec<Origin>,
}

impl Reference {
    fn build(sizes: Vec<usize>, origin: impl Fn(Vec<usize>) -> Origin) -> Self {
        let index = |mut position: usize| {
            let mut index = sizes.clone();
            for entry in index.iter_mut().rev() {
                (*entry, position) = (position % *entry, position / *entry);
            }
            index
        };
        let origins = (0..sizes.iter().product()).map(|position| origin(index(position))).collect();
        Self { sizes, origins }
    }

    fn at(&self, index: &[usize]) -> Origin {
        self.origins
            [index.iter().zip(&self.sizes).fold(0, |position, (i, size)| position * size + i)]
    }

    /// Takes these entries along an axis, with 0.5 for `None`.
    fn pick(&self, axis: usize, entries: impl IntoIterator<Item: Into<Option<usize>>>) -> Self {
        let entries: Vec<_> = entries.into_iter().map(Into::into).collect();
        Self::build(with(&self.sizes, axis, entries.len()), |index| match entries[index[axis]] {
            Some(entry) => self.at(&with(&index, axis, entry)),
            None => Origin::Constant(0.5),
        })
    }

    fn resized(self, change: impl FnOnce(&mut Vec<usize>)) -> Self {
        let Self { mut sizes, origins } = self;
        change(&mut sizes);
        Self { sizes, origins }
    }

    /// Zeros where `keep(column - row)` does not hold.
    fn masked(&self, keep: impl Fn(isize) -> bool) -> Self {
        Self::build(self.sizes.clone(), |index| match index[..] {
            [.., row, column] if keep(column as isize - row as isize) => self.at(&index),
            _ => Origin::Constant(0.0),
        })
    }
}

fn with(list: &[usize], place: usize, value: usize) -> Vec<usize> {
    [&list[..place], &[value], &list[place + 1..]].concat()
}

const OPERATIONS: usize = 20;

/// An operation's number, and three numbers from which it takes its arguments.
type Step = (usize, [usize; 3]);

/// Applies a step to a tensor and to its reference, unless their shape does not allow it.
fn apply<D: Device>(
    x: &Tensor<DynShape, f32, D>,
    r: &Reference,
    (operation, [a, b, c]): Step,
) -> Option<(Tensor<DynShape, f32, D>, Reference)> {
    let rank = r.sizes.len();
    if operation == 0 || rank == 0 {
        let (place, stacked) = (a % (rank + 1), r.clone());
        let stacked = stacked.resized(|sizes| sizes.insert(place, 1)).pick(place, [0, 0]);
        return (rank < 7).then(|| ([x, x].stack_along(place), stacked));
    }
    let (axis, offset) = (a % rank, b as isize % 9 - 4);
    let size = r.sizes[axis];
    let (start, end) = (b % (size / 2 + 1), size - c % (size / 2 + 1));
    let ranges = |start: usize, end: usize, step: isize| {
        let mut ranges: Vec<_> = r.sizes.iter().map(|&size| (0, size, 1)).collect();
        ranges[axis] = (start, end, step);
        ranges
    };
    let (before, after) = (b % size.max(1), c % size.max(1));
    let padded = |source: &dyn Fn(isize) -> Option<usize>| {
        r.pick(axis, (-(before as isize)..(size + after) as isize).map(source))
    };
    let last = size as isize - 1;
    Some(match operation {
        1 => (x.slice(&ranges(start, end, 2)), r.pick(axis, (start..end).step_by(2))),
        2 => (x.slice(&ranges(start, end, -3)), r.pick(axis, (start..end).rev().step_by(3))),
        3 if size > 0 => (
            x.select(axis, b % size),
            r.pick(axis, [b % size]).resized(|sizes| _ = sizes.remove(axis)),
        ),
        4 => {
            let part = x.narrow(axis, start, end - start);
            ((&part, x).concat_along(axis), r.pick(axis, (start..end).chain(0..size)))
        }
        5 => {
            let mut parts = x.split(axis, &[start, end - start, size - end][..]);
            parts.swap(0, 2);
            (parts.concat_along(axis), r.pick(axis, (end..size).chain(start..end).chain(0..start)))
        }
        6 => {
            let mut written = x.clone();
            written.slice_assign(&ranges(start, end, -1), &x.narrow(axis, 0, end - start));
            (written, r.pick(axis, (0..start).chain((0..end - start).rev()).chain(end..size)))
        }
        7 => {
            let mut order: Vec<_> = (0..rank).collect();
            order.rotate_left(axis);
            order.swap(0, b % rank);
            let permuted =
                Reference::build(order.iter().map(|&old| r.sizes[old]).collect(), |index| {
                    let mut source = index.clone();
                    order.iter().zip(index).for_each(|(&old, entry)| source[old] = entry);
                    r.at(&source)
                });
            (x.permute(&order.iter().map(|&old| old as isize).collect::<Vec<_>>()), permuted)
        }
        8 => (x.flip(axis), r.pick(axis, (0..size).rev())),
        9 => {
            let source = |entry| (entry as isize - offset).rem_euclid(size as isize) as usize;
            (x.roll(axis, offset), r.pick(axis, (0..size).map(source)))
        }
        10 => {
            let merged = [&r.sizes[..axis], &[r.sizes[axis..].iter().product()]].concat();
            (x.flatten(axis), r.clone().resized(|sizes| *sizes = merged))
        }
        11 => {
            let reversed: Vec<_> = r.sizes.iter().rev().copied().collect();
            (x.reshape_like(DynShape::new(&reversed)), r.clone().resized(|sizes| *sizes = reversed))
        }
        12 if rank < 7 => {
            let stretched = r.clone().resized(|sizes| sizes.insert(axis, 1)).pick(axis, [0; 3]);
            (x.unsqueeze(axis).expand(DynShape::new(&stretched.sizes)), stretched)
        }
        13 => (x.repeat(axis, b % 3), r.pick(axis, (0..b % 3).flat_map(|_| 0..size))),
        14 => {
            let inside = |entry| (0..=last).contains(&entry).then_some(entry as usize);
            (x.pad(axis, (before, after), 0.5), padded(&inside))
        }
        15 => {
            let mirrored = |entry: isize| Some((last - (last - entry.abs()).abs()) as usize);
            (x.pad(axis, (before, after), Padding::Reflect), padded(&mirrored))
        }
        16 => {
            let nearest = |entry: isize| Some(entry.clamp(0, last) as usize);
            (x.pad(axis, (before, after), Padding::Replicate), padded(&nearest))
        }
        17 if rank >= 2 => (x.tril(offset), r.masked(|diagonal| diagonal <= offset)),
        18 if rank >= 2 => (x.triu(offset), r.masked(|diagonal| diagonal >= offset)),
        19 if rank >= 2 => {
            let cell = |row: usize| Some([row, row.checked_add_signed(offset)?]);
            let cells = (0..r.sizes[rank - 2]).filter_map(cell);
            let cells: Vec<_> = cells.filter(|[_, column]| *column < r.sizes[rank - 1]).collect();
            let sizes = [&r.sizes[..rank - 2], &[cells.len()]].concat();
            let origin = |index: Vec<usize>| {
                r.at(&[&index[..rank - 2], &cells[index[rank - 2]][..]].concat())
            };
            (x.diagonal_at(offset), Reference::build(sizes, origin))
        }
        _ => return None,
    })
}

fn check<D: Device>(dev: &D, sizes: &[usize], arrangement: Arrangement, steps: &[Step]) {
    let values: Vec<f32> = noise(1, sizes.iter().product());
    let input: Tensor<DynShape, f32, D> = arrangement.tensor(dev, &values, sizes).trace();
    let origins = (0..values.len()).map(Origin::Input).collect();
    let mut state = (input.clone(), Reference { sizes: sizes.to_vec(), origins });
    for &step in steps {
        state = apply(&state.0, &state.1, step).unwrap_or(state);
    }
    let (result, reference) = state;

    let upstream: Vec<f32> = noise(2, reference.origins.len());
    let (mut expected, mut gradient) = (Vec::new(), vec![0.0; values.len()]);
    for (origin, weight) in reference.origins.iter().zip(&upstream) {
        expected.push(match *origin {
            Origin::Constant(value) => value,
            Origin::Input(position) => {
                gradient[position] += weight;
                values[position]
            }
        });
    }
    assert_eq!(result.sizes(), reference.sizes);
    assert_close(&result.to_vec(), &expected, 0.0, ("values", sizes, steps));
    let gradients = result.backward_with(&arrangement.tensor(dev, &upstream, &reference.sizes));
    assert_close(&gradients.get(&input).to_vec(), &gradient, 0.0, ("gradient", sizes, steps));
}

fn random_chains<D: Device>(dev: &D) {
    let sizes = prop::collection::vec(prop_oneof![1 => Just(0), 30 => 1usize..5], 0..=6);
    let steps = prop::collection::vec((0..OPERATIONS, [0usize..100, 0..100, 0..100]), 1..5);
    let arrangement = prop::sample::select(&Arrangement::ALL[..]);
    let config = Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome =
        TestRunner::new(config).run(&(sizes, arrangement, steps), |(sizes, arrangement, steps)| {
            check(dev, &sizes, arrangement, &steps);
            Ok(())
        });
    outcome.unwrap();
}

/// Large enough for the copies to be shared among threads.
fn large_tensors<D: Device>(dev: &D) {
    for (operation, arrangement) in (0..OPERATIONS).zip(Arrangement::ALL.into_iter().cycle()) {
        check(dev, &[3, 211, 229], arrangement, &[(operation, [operation, 37, 11])]);
    }
}

fn triangles_of_every_size<D: Device>(dev: &D) {
    for side in 1..=19 {
        for (sizes, offset) in
            [([2, side, side], 4), ([1, side, 11], side % 9), ([2, 7, side], side % 9)]
        {
            for operation in [17, 18] {
                check(dev, &sizes, Arrangement::Dense, &[(operation, [0, offset, 0])]);
            }
        }
    }
}
