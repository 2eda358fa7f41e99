//! A large embedding's gradient, which the store holds as rows, against the same gradient held whole.

use tensure::ErrorKind;
use tensure::optim::{Engine, Step, UpdateRule, ZeroRows};
use tensure::prelude::*;

use crate::common::{assert_close, assert_error, noise};
use crate::on_every_device;

on_every_device!(
    every_use_gives_the_dense_gradient,
    optimizers_give_the_dense_results,
    lazy_adam_steps_only_the_rows_with_a_gradient,
    a_rule_gets_only_the_rows,
    second_derivatives_pass_through_a_lookup,
    a_padding_index_must_be_a_row,
);

const ROWS: usize = 2048;
const WIDTH: usize = 8;

type Matrix<E, D> = Tensor<(usize, usize), E, D>;
type Table<E, D> = Param<(usize, usize), E, D>;

fn matrix<E: Float, D: Device>(dev: &D, seed: u64, rows: usize) -> Matrix<E, D> {
    dev.tensor_from_vec(noise::<E>(seed, rows * WIDTH), (rows, WIDTH))
}

/// A loss on some rows, whose gradient has rounding errors.
fn lookup<E: Float, D: Device>(table: &Matrix<E, D>, rows: &[i64]) -> Tensor<(), E, D> {
    let found = table.index_select(Axis::<0>, &table.device().tensor(rows.to_vec()));
    (found.sin() * matrix(table.device(), 2, rows.len())).sum()
}

/// The table itself, or a result that equals it and whose gradient is never sparse.
fn read<E: Float, D: Device>(table: &Table<E, D>, is_dense: bool) -> Matrix<E, D> {
    if is_dense { table.tensor() * 1.0 } else { table.tensor() }
}

fn is_sparse<E: Float, D: Device>(table: &Table<E, D>, gradients: &Gradients) -> bool {
    table.named_parameters()[0].gradient_rows::<E, D>(gradients).unwrap().sizes()[0] < ROWS
}

fn every_use_gives_the_dense_gradient<D: Device>(dev: &D) {
    let table = Param::new(&matrix::<f32, D>(dev, 1, ROWS));
    let many = Vec::from_iter((0..400).map(|row| row * row % 2047));
    let losses: [(bool, &dyn Fn(&Matrix<f32, D>) -> Tensor<(), f32, D>); _] = [
        (true, &|x| lookup(x, &[5, 2047, 0])),
        (true, &|x| lookup(x, &[5, 9, 5, 5]) + lookup(x, &[9, 1])),
        (true, &|x| lookup(x, &[])),
        (false, &|x| lookup(x, &many) + lookup(x, &many)),
        (false, &|x| x.square().sum() + lookup(x, &[3, 3])),
        (false, &|x| lookup(x, &[3, 3]) + x.square().sum()),
        (false, &|x| x.narrow(Axis::<0>, 2, 3).sum() + lookup(x, &[3, 3])),
        (false, &|x| {
            x.matmul(&x.narrow(Axis::<0>, 0, 1).detach().transpose()).sum() + lookup(x, &[3])
        }),
    ];
    let (mut total, mut dense_total) = (Gradients::new(), Gradients::new());
    for (number, (stays_sparse, loss)) in losses.iter().chain(&losses).enumerate() {
        let [found, dense] = [false, true].map(|is_dense| loss(&read(&table, is_dense)).backward());
        assert_eq!(is_sparse(&table, &found), *stays_sparse, "loss {number}");
        assert!(found.contains(&table) && found.len() == 1);
        assert!(found.get(&table).to_vec() == dense.get(&table).to_vec(), "loss {number}");
        total.accumulate(found);
        dense_total.accumulate(dense);
        assert_eq!(is_sparse(&table, &total), number < 3, "sum {number}");
        assert!(total.get(&table).to_vec() == dense_total.get(&table).to_vec(), "sum {number}");
    }
}

/// The weights after three steps with clipping, where `None` is none by the norm.
fn trained<E: Float, D: Device>(
    dev: &D,
    mut optimizer: impl Optimizer,
    (is_dense, limit): (bool, Option<f64>),
) -> Vec<f64> {
    let mut table = Param::new(&matrix::<E, D>(dev, 1, ROWS));
    let before = table.tensor().detach();
    for rows in [&[5, 9, 5, 5][..], &[], &[9, 2047, 0]] {
        let mut gradients = lookup(&read(&table, is_dense), rows).backward();
        clip_grad_value(&table, &mut gradients, 1.5);
        limit.inspect(|&limit| _ = clip_grad_norm(&table, &mut gradients, limit));
        assert_eq!(is_sparse(&table, &gradients), !is_dense);
        optimizer.step(&mut table, &gradients).unwrap();
    }
    assert!(
        before.to_vec() == matrix::<E, D>(dev, 1, ROWS).to_vec(),
        "a step wrote to a shared tensor"
    );
    table.tensor().to_dtype::<f64>().to_vec()
}

fn optimizers_give_the_dense_results<D: Device>(dev: &D) {
    fn compare<E: Float, D: Device, O: Optimizer>(dev: &D, new: fn() -> O) {
        let run = |is_dense, limit| trained::<E, D>(dev, new(), (is_dense, limit));
        assert!(run(false, None) == run(true, None), "{:?} in {}", new(), E::DTYPE);
        if E::DTYPE != tensure::DType::BF16 {
            assert_close(&run(false, Some(0.5)), &run(true, Some(0.5)), 1e-6, new());
        }
    }
    compare::<f32, D, _>(dev, || Sgd::new(0.3));
    compare::<bf16, D, _>(dev, || Sgd::new(0.3));
    compare::<f32, D, _>(dev, || Sgd::new(0.3).momentum(0.9));
    compare::<f32, D, _>(dev, || Sgd::new(0.3).weight_decay(0.1));
    compare::<bf16, D, _>(dev, || Sgd::new(0.003).master_weights());
    compare::<f32, D, _>(dev, || Adam::new(0.3));
    compare::<f32, D, _>(dev, || AdamW::new(0.3).lazy());
    compare::<bf16, D, _>(dev, || Adam::new(0.3).lazy());
}

fn lazy_adam_steps_only_the_rows_with_a_gradient<D: Device>(dev: &D) {
    let mut table = EmbeddingOf::<_, _, f32, D>::with_sizes(dev, ROWS, WIDTH).padding_idx(0);
    let mut expected = table.weight.tensor().to_dtype::<f64>().to_vec();
    let (mut optimizer, mut averages) = (AdamW::new(0.1).lazy(), vec![[0f64; 2]; ROWS * WIDTH]);
    for (step, rows) in (1..).zip([[4, 0, 7, 4], [7, 8, 0, 0], [4, 4, 4, 9]]) {
        let gradients =
            (table.forward(&dev.tensor(rows.to_vec())) * matrix(dev, step, 4)).sum().backward();
        let whole = gradients.get(&table.weight).to_dtype::<f64>().to_vec();
        for at in (WIDTH..ROWS * WIDTH).filter(|at| rows.contains(&((at / WIDTH) as i64))) {
            let [m, v] = &mut averages[at];
            (*m, *v) = (0.9 * *m + 0.1 * whole[at], 0.999 * *v + 0.001 * whole[at].powi(2));
            let [first, second] = [0.9f64, 0.999].map(|beta| 1.0 - beta.powi(step as i32));
            expected[at] = 0.999 * expected[at] - 0.1 * *m / first / ((*v / second).sqrt() + 1e-8);
        }
        optimizer.step(&mut table, &gradients).unwrap();
        assert_close(&table.weight.tensor().to_vec(), &expected, 1e-5, step);
    }
    assert_eq!(expected[..WIDTH], [0.0; WIDTH]);
}

/// Sets each weight to the number of rows that the step has, and keeps a state of these sizes.
#[derive(Debug)]
struct Counting(Vec<usize>);

impl UpdateRule for Counting {
    fn update<E: Float, D: Device>(&self, step: &mut Step<E, D>) -> tensure::Result<()> {
        step.set_weight(step.gradient() * 0.0 + step.state("count")?.numel() as f64)
    }

    fn state_names(&self) -> Vec<&'static str> {
        vec!["count"]
    }

    fn state_sizes(&self, _: &str, _: &[usize]) -> Vec<usize> {
        self.0.clone()
    }

    fn zero_rows(&self, _: f64) -> ZeroRows {
        ZeroRows::Skipped
    }
}

fn a_rule_gets_only_the_rows<D: Device>(dev: &D) {
    let mut table = Param::new(&dev.zeros_like::<_, f32>((ROWS, WIDTH)));
    let gradients = lookup(&table.tensor(), &[6, 1, 6]).backward();
    let misfit = Engine::new(Counting(vec![WIDTH]), 1.0).step(&mut table, &gradients);
    assert_error(misfit, ErrorKind::Shape, &["needs 2048", "(8,)"]);
    Engine::new(Counting(vec![ROWS]), 1.0).step(&mut table, &gradients).unwrap();
    // A GPU keeps a row of zeros for the repeat.
    let rows = if dev.erase().has_costly_launches() { 3.0 } else { 2.0 };
    let expected = (0..ROWS).map(|row| if row == 1 || row == 6 { rows } else { 0.0 });
    assert!(table.tensor().mean_along(Axis::<1>).to_vec() == Vec::from_iter(expected));
}

fn second_derivatives_pass_through_a_lookup<D: Device>(dev: &D) {
    let table = Param::new(&matrix::<f32, D>(dev, 1, ROWS));
    let [found, dense] = [false, true].map(|is_dense| {
        let slopes = lookup(&read(&table, is_dense), &[5, 9, 5]).backward_tracked().get(&table);
        slopes.square().sum().backward().get(&table).to_vec()
    });
    assert!(found == dense && found[5 * WIDTH] != 0.0);
}

fn a_padding_index_must_be_a_row<D: Device>(dev: &D) {
    let table = Embedding::<3, 2, f32, D>::new(dev);
    assert_error(table.try_padding_idx(3), ErrorKind::Index, &["3 rows", "no row 3"]);
}
