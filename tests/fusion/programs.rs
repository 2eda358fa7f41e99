//! Seeded random programs, with views, reuse, reads, writes, dropout and second derivatives.

use tensure::prelude::*;

use crate::{assert_near, numbers};

type Matrix<E, D> = Tensor<(usize, usize), E, D>;

/// Short and long rows, whole and broken vectors, and rows too long to keep. The first is just large enough to wait.
const SIZES: [(usize, usize); 8] = [
    (128, 256),
    (36, 1000),
    (8400, 4),
    (666, 50),
    (12, 3002),
    (2, 20_000),
    (34_000, 2),
    (204, 196),
];

struct Program<'a, E: Float, D: Device> {
    dev: &'a D,
    state: u64,
    shape: (usize, usize),
    /// Whether nothing is summed, so that values must agree bit for bit, and may have kinks.
    is_exact: bool,
    values: Vec<Matrix<E, D>>,
    /// All that the program has read, and whether each must be exact.
    seen: Vec<(Vec<f64>, bool)>,
}

impl<E: Float, D: Device> Program<'_, E, D> {
    fn below(&mut self, count: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 33) as usize % count
    }

    /// A value so far, most often a late one.
    fn any(&mut self) -> Matrix<E, D> {
        let count = self.values.len();
        let at = self.below(count).max(self.below(count));
        if count > 2 && self.below(3) == 0 {
            self.values.remove(at)
        } else {
            self.values[at].clone()
        }
    }

    fn input(&mut self) -> Matrix<E, D> {
        let (rows, columns) = self.shape;
        let sample = |shape: (usize, usize)| self.dev.sample_normal_like::<_, E>(shape);
        let inputs = [
            sample((rows, columns)),
            sample((columns, rows)).transpose(),
            sample((rows + 1, columns + 3))
                .narrow(Axis::<0>, 1, rows)
                .narrow(Axis::<1>, 2, columns),
            sample((rows, columns)).flip(Axis::<1>),
            self.dev.sample_normal_like::<_, E>((Const::<1>, columns)).broadcast_like(self.shape),
            self.dev.sample_normal_like::<_, E>((rows, Const::<1>)).broadcast_like(self.shape),
        ];
        inputs[self.below(9).saturating_sub(3)].clone()
    }

    fn step(&mut self) -> Matrix<E, D> {
        let (x, shape @ (rows, columns)) = (self.any(), self.shape);
        match self.below(18) {
            0 => x.tanh(),
            1 => x.sin() * 0.75 + 0.25,
            2 => x + self.any(),
            3 => x * self.any().sigmoid(),
            4 => (self.any() - x) / (self.input().square() + 1.0),
            5 => (x.transpose() * 0.5).gelu().transpose(),
            6 => {
                let [left, right] =
                    [0, 1].map(|half| x.narrow(Axis::<1>, half * columns / 2, columns / 2));
                (&left * right.cos(), left - right).concat_along(Axis::<1>)
            }
            7 => {
                (x.reshape_like((columns, rows)) * 0.5).flip(Axis::<0>).reshape_like(shape) - 0.125
            }
            8 => Dropout::new(0.25).forward(&x),
            9 => {
                self.seen.push((numbers(&x), self.is_exact));
                -x
            }
            10 => {
                let (mut x, part) = (x, self.any().narrow(Axis::<0>, 0, rows - 1) * 0.5);
                x.slice_assign(s![1.., ..], &part);
                x += self.input();
                x
            }
            11 => {
                let shift = [1, -1, 37][self.below(3)];
                x.roll(Axis::<0>, shift) - x.roll(Axis::<1>, shift) * self.any()
            }
            12 => {
                let sample =
                    |shape| self.dev.sample_normal_like::<_, E>(shape).expand((rows, columns, 3));
                let apart = sample((rows, 1, 3)) - sample((1, columns, 3));
                x + if self.is_exact {
                    apart.max_along(Axis::<2>)
                } else {
                    (apart.square().sum_along(Axis::<2>) * 0.1).tanh()
                }
            }
            _ if self.is_exact => self.kinked(x),
            _ => self.reduced(x),
        }
    }

    fn kinked(&mut self, x: Matrix<E, D>) -> Matrix<E, D> {
        let other = self.any();
        match self.below(5) {
            0 => x.relu(),
            1 => x.maximum(&other),
            2 => (x.gt(&other) & other.lt(0.5) | x.is_nan()).choose(&x, other * 2.0),
            3 => x.gt(0.0).to_dtype::<E>() * other.to_dtype::<bool>().to_dtype::<E>() + x,
            _ => {
                &x - x.max_along(Keep(Axis::<1>)).broadcast_like(&x)
                    + other.min_along(Axis::<0>)
                    + other.max()
            }
        }
    }

    fn reduced(&mut self, x: Matrix<E, D>) -> Matrix<E, D> {
        let (shape @ (rows, columns), other) = (self.shape, self.any());
        match self.below(7) {
            0 => &other - x.mean_along(Keep(Axis::<1>)).broadcast_like(&x),
            1 => other * (x.square().mean_along(Keep(Axis::<1>)) + 1.0).rsqrt().broadcast_like(&x),
            2 => other + (x.sum_along(Axis::<0>) / rows as f64).tanh(),
            3 => {
                other
                    * x.square().mean().cos()
                    * (x.sin() / columns as f64 + 1.0)
                        .prod_along(Keep(Axis::<1>))
                        .broadcast_like(&x)
            }
            4 => {
                let blocks = x.reshape_like((Const::<2>, rows / 2, columns));
                let means = blocks.mean_along(Keep(Axis::<1>)).broadcast_like(&blocks);
                other - means.reshape_like(shape)
            }
            5 => {
                let blocks = (x * &other).reshape_like((rows / 2, Const::<2>, columns));
                other
                    + blocks
                        .mean_along(Keep(Axes2::<0, 2>))
                        .broadcast_like(&blocks)
                        .reshape_like(shape)
            }
            _ => {
                let [down, up] = [(columns, 3), (3, columns)]
                    .map(|shape| self.dev.sample_normal_like::<_, E>(shape));
                ((x.matmul(&down) / columns as f64).matmul(&up) + other).silu()
            }
        }
    }

    fn run(mut self, steps: usize) -> Vec<(Vec<f64>, bool)> {
        let inputs = [(); 2].map(|()| self.input().trace());
        self.values.extend(inputs.clone());
        for _ in 0..steps {
            let next = self.step();
            self.values.push(next);
        }
        let (last, other) = (self.values.pop().unwrap(), self.any());
        let loss = ((&last + other + &inputs[0] * &inputs[1]) * self.input()).sum();
        let gradients = if self.below(3) == 0 {
            let first = loss.backward_tracked();
            (first.get(&inputs[0]).tanh() * first.get(&inputs[1])).sum().backward()
        } else {
            loss.backward()
        };
        self.seen.push((numbers(&last), self.is_exact));
        self.seen.extend(inputs.iter().map(|input| (numbers(&gradients.get(input)), false)));
        self.seen
    }
}

fn compare<E: Float, D: Device>(
    dev: &D,
    seeds: std::ops::Range<u64>,
    most_steps: u64,
    tolerance: f64,
) {
    for seed in seeds {
        let run = || {
            dev.seed(seed);
            let (shape, values, seen) =
                (SIZES[seed as usize / 2 % SIZES.len()], Vec::new(), Vec::new());
            let program =
                Program::<E, D> { dev, state: seed, shape, is_exact: seed % 2 == 0, values, seen };
            program.run((2 + seed * 7 % most_steps) as usize)
        };
        let (plain, together) = (run(), fused(run));
        assert_eq!(plain.len(), together.len());
        for (number, ((expected, is_exact), (found, _))) in plain.iter().zip(&together).enumerate()
        {
            let what = format!("result {number} of seed {seed}");
            assert_near(found, expected, if *is_exact { 0.0 } else { tolerance }, &what);
        }
    }
}

#[test]
fn random_programs_give_the_same_results() {
    compare::<f32, _>(&Cpu::default(), 0..128, 30, 1e-4);
}

#[test]
fn random_programs_give_the_same_results_in_f64() {
    compare::<f64, _>(&Cpu::default(), 128..176, 30, 1e-11);
}

/// Few and short, since the driver compiles each kernel.
#[cfg(feature = "opencl")]
#[test]
fn opencl_random_programs_give_the_same_results() {
    if let Some(dev) = crate::common::opencl() {
        let count =
            std::env::var("TENSURE_FUSION_PROGRAMS").map_or(4, |count| count.parse().unwrap());
        compare::<f32, _>(&dev, 1..1 + count, 6, 1e-4);
    }
}
