//! Attention against PyTorch and against a plain loop, and what its masks promise.

mod common;

use common::fixtures::{Case, check};
use common::{Arrangement, assert_close, assert_error, noise, tolerance};
use tensure::ErrorKind;
use tensure::prelude::*;

on_every_device!(
    agrees_with_pytorch,
    agrees_with_a_plain_loop_across_tiles,
    takes_every_float_type_and_arrangement,
    a_query_that_sees_no_key_gives_zeros,
    hidden_keys_may_hold_anything,
    a_visible_nan_reaches_only_the_queries_that_see_it,
    a_huge_bias_keeps_the_weights_summing_to_one,
    decoding_from_a_cache_matches_the_whole_sequence,
    one_tensor_can_be_all_three_operands,
    sizes_can_be_zero,
    refuses_what_does_not_fit,
);

type Four = (usize, usize, usize, usize);

fn pytorch_case<E: Float, D: Device>(case: &mut Case<D>, name: &str) -> Tensor<Four, E, D> {
    let [q, k] = [0, 1].map(|input| case.input::<Four, E>(input));
    let mut settings = Attention::new();
    for setting in case.setting("uses").as_str().unwrap().split_whitespace() {
        settings = match setting {
            "causal" => settings.causal(),
            "causal_from_start" => settings.causal_from_start(),
            "key_mask" => settings.key_mask(&case.constant(3)),
            "mask" => settings.mask(&case.constant::<(usize, usize, usize), _>(4)),
            _ => settings.bias(&case.input::<(usize, usize), _>(5)),
        };
    }
    if let Some(scale) = case.setting("scale").as_f64() {
        settings = settings.scale(scale);
    }
    match name {
        "attention_weights" => q.attention_weights(&k, settings),
        "grouped_query_attention" => q.grouped_query_attention(&k, &case.input(2), settings),
        _ => q.scaled_dot_product_attention(&k, &case.input(2), settings),
    }
}

fn agrees_with_pytorch<D: Device>(dev: &D) {
    for name in ["scaled_dot_product_attention", "grouped_query_attention", "attention_weights"] {
        check(dev, "attention", name, |case| pytorch_case::<f32, D>(case, name));
        check(dev, "attention", name, |case| pytorch_case::<f64, D>(case, name));
        check(dev, "attention", name, |case| pytorch_case::<f16, D>(case, name));
        check(dev, "attention", name, |case| pytorch_case::<bf16, D>(case, name));
    }
}

/// An attention held on the host.
#[derive(Clone)]
struct Problem {
    /// Batch, heads, key heads, queries, keys, width and the values' width.
    sizes: [usize; 7],
    /// The queries, the keys, the values and the upstream gradient.
    data: [Vec<f64>; 4],
    causal: bool,
    key_mask: Option<Vec<bool>>,
    /// This and the bias are `(queries, keys)`.
    mask: Option<Vec<bool>>,
    bias: Option<Vec<f64>>,
}

/// The result, then the gradients of the queries, the keys, the values and any bias.
type Outcome = Vec<Vec<f64>>;

impl Problem {
    fn new(sizes: [usize; 7]) -> Self {
        let mut problem = Self {
            sizes,
            data: Default::default(),
            causal: false,
            key_mask: None,
            mask: None,
            bias: None,
        };
        problem.data = [0, 1, 2, 3].map(|i| noise(i as u64, problem.shapes()[i].iter().product()));
        problem
    }

    fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Pads at the start, in the middle and at the end.
    fn padded(self) -> Self {
        let [batch, _, _, _, keys, ..] = self.sizes;
        let visible = |at: usize| (at / keys..keys * 3 / 4).contains(&(at % keys)) && at % 7 != 3;
        Self { key_mask: Some((0..batch * keys).map(visible).collect()), ..self }
    }

    fn masked(self) -> Self {
        let pairs = self.sizes[3] * self.sizes[4];
        let mask = noise::<f64>(4, pairs).into_iter().map(|x| x > -1.0).collect();
        Self { mask: Some(mask), bias: Some(noise(5, pairs)), ..self }
    }

    fn shapes(&self) -> [[usize; 4]; 4] {
        let [b, h, key_heads, q, k, d, e] = self.sizes;
        [[b, h, q, d], [b, key_heads, k, d], [b, key_heads, k, e], [b, h, q, e]]
    }

    fn by_loops(&self) -> Outcome {
        let ([batch, heads, key_heads, queries, keys, d, e], [q, k, v, up]) =
            (self.sizes, &self.data);
        let [mut dq, mut dk, mut dv, mut out] = self.data.each_ref().map(|x| vec![0.0; x.len()]);
        let (mut of_bias, scale) = (vec![0.0; queries * keys], (d.max(1) as f64).sqrt().recip());
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        for row in 0..batch * heads * queries {
            let (b, i) = (row / queries / heads, row % queries);
            let first = row / queries / (heads / key_heads) * keys;
            let seen: Vec<_> = (0..keys)
                .filter(|j| !self.causal || j + queries <= i + keys)
                .filter(|j| self.key_mask.as_ref().is_none_or(|mask| mask[b * keys + j]))
                .filter(|j| self.mask.as_ref().is_none_or(|mask| mask[i * keys + j]))
                .collect();
            let bias = |j: usize| self.bias.as_ref().map_or(0.0, |bias| bias[i * keys + j]);
            let score =
                |&j: &usize| scale * dot(&q[row * d..][..d], &k[(first + j) * d..]) + bias(j);
            let scores: Vec<_> = seen.iter().map(score).collect();
            let largest = scores.iter().copied().fold(f64::MIN, f64::max);
            let total: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
            let weights = seen.iter().zip(&scores).map(|(&j, s)| (j, (s - largest).exp() / total));
            for (j, weight) in weights.clone() {
                for c in 0..e {
                    out[row * e + c] += weight * v[(first + j) * e + c];
                    dv[(first + j) * e + c] += weight * up[row * e + c];
                }
            }
            let mean = dot(&up[row * e..][..e], &out[row * e..]);
            for (j, weight) in weights {
                let slope = weight * (dot(&up[row * e..][..e], &v[(first + j) * e..]) - mean);
                of_bias[i * keys + j] += slope;
                for c in 0..d {
                    dq[row * d + c] += scale * slope * k[(first + j) * d + c];
                    dk[(first + j) * d + c] += scale * slope * q[row * d + c];
                }
            }
        }
        [out, dq, dk, dv].into_iter().chain(self.bias.is_some().then_some(of_bias)).collect()
    }

    /// The outcome, and the result when no gradient is wanted.
    fn run<E: Float, D: Device>(&self, dev: &D, way: Arrangement) -> (Outcome, Vec<f64>) {
        let [batch, _, _, queries, keys, ..] = self.sizes;
        let narrow =
            |x: &[f64]| x.iter().map(|x| E::from_scalar(x.to_scalar())).collect::<Vec<_>>();
        let wide = |x: Vec<E>| x.into_iter().map(|x| x.to_scalar().real()).collect::<Vec<_>>();
        let [q, k, v, upstream]: [Tensor<Four, E, D>; 4] =
            [0, 1, 2, 3].map(|i| way.tensor(dev, &narrow(&self.data[i]), &self.shapes()[i]));
        let [q, k, v] = [q, k, v].map(|x| x.trace());
        let mut settings = if self.causal { Attention::new().causal() } else { Attention::new() };
        if let Some(mask) = &self.key_mask {
            settings = settings.key_mask(&way.tensor(dev, mask, &[batch, keys]));
        }
        if let Some(mask) = &self.mask {
            settings = settings.mask::<(usize, usize)>(&way.tensor(dev, mask, &[queries, keys]));
        }
        let bias: Option<Tensor<(usize, usize), E, D>> =
            self.bias.as_ref().map(|bias| way.tensor(dev, &narrow(bias), &[queries, keys]).trace());
        if let Some(bias) = &bias {
            settings = settings.bias(bias);
        }
        let attend = || q.grouped_query_attention(&k, &v, settings.clone());
        let (result, untracked) = (attend(), no_grad(attend));
        let mut outcome = vec![wide(result.to_vec())];
        let gradients = result.backward_with(&upstream);
        outcome.extend([&q, &k, &v].map(|x| wide(gradients.get(x).to_vec())));
        outcome.extend(bias.map(|bias| wide(gradients.get(&bias).to_vec())));
        (outcome, wide(untracked.to_vec()))
    }

    fn expect<E: Float, D: Device>(&self, dev: &D, way: Arrangement, expected: &Outcome) {
        let (outcome, untracked) = self.run::<E, D>(dev, way);
        let (allowed, what) = (4.0 * tolerance(E::DTYPE), (self.sizes, way, E::DTYPE));
        assert_close(&untracked, &expected[0], allowed, (what, "untracked"));
        assert_eq!(outcome.len(), expected.len());
        for (part, (found, expected)) in outcome.iter().zip(expected).enumerate() {
            assert_close(found, expected, allowed, (what, part));
        }
    }

    fn check<D: Device>(&self, dev: &D) {
        self.expect::<f32, D>(dev, Arrangement::Dense, &self.by_loops());
    }
}

fn agrees_with_a_plain_loop_across_tiles<D: Device>(dev: &D) {
    Problem::new([1, 2, 2, 70, 150, 16, 8]).check(dev);
    Problem::new([2, 2, 1, 131, 131, 5, 3]).causal().check(dev);
    Problem::new([1, 1, 1, 150, 40, 4, 4]).causal().check(dev);
    Problem::new([3, 1, 1, 35, 270, 4, 6]).causal().padded().check(dev);
    Problem::new([1, 1, 1, 33, 66, 70, 133]).masked().check(dev);
    Problem::new([1, 1, 1, 17, 20, 133, 64]).check(dev);
    Problem::new([2, 2, 1, 300, 290, 32, 48]).causal().padded().check(dev);
    // So few key heads that the gradient deals one head's queries out to several threads.
    Problem::new([2, 6, 2, 200, 24, 3, 2]).padded().masked().check(dev);
    for queries in [1, 3] {
        Problem::new([2, 6, 2, queries, 301, 64, 72]).causal().padded().masked().check(dev);
    }
}

fn takes_every_float_type_and_arrangement<D: Device>(dev: &D) {
    for queries in [2, 37] {
        let problem = Problem::new([2, 2, 1, queries, 45, 12, 9]).causal().padded().masked();
        let expected = problem.by_loops();
        for way in Arrangement::ALL {
            problem.expect::<f32, D>(dev, way, &expected);
            problem.expect::<f64, D>(dev, way, &expected);
            problem.expect::<f16, D>(dev, way, &expected);
            problem.expect::<bf16, D>(dev, way, &expected);
        }
    }
}

fn a_query_that_sees_no_key_gives_zeros<D: Device>(dev: &D) {
    for queries in [1, 40] {
        let open = Problem::new([1, 2, 2, queries, 5, 4, 4]);
        for problem in [
            Problem { key_mask: Some(vec![false; 5]), ..open.clone() },
            Problem { mask: Some(vec![false; queries * 5]), ..open.clone() },
            Problem { bias: Some(vec![f64::NEG_INFINITY; queries * 5]), ..open.clone() },
        ] {
            let (outcome, untracked) = problem.run::<f32, D>(dev, Arrangement::Dense);
            assert!(outcome.iter().flatten().chain(&untracked).all(|&x| x == 0.0), "{outcome:?}");
        }
    }
}

fn hidden_keys_may_hold_anything<D: Device>(dev: &D) {
    const KEYS: usize = 140;
    let visible = |at: usize| at % KEYS % 9 != 4;
    for queries in [1, 36] {
        let open = Problem::new([1, 2, 1, queries, KEYS, 8, 8]);
        let pairs = || (0..queries * KEYS).map(visible);
        let bias = pairs().map(|seen| if seen { 0.0 } else { f64::NEG_INFINITY }).collect();
        for mut problem in [
            Problem { key_mask: Some((0..KEYS).map(visible).collect()), ..open.clone() },
            Problem { mask: Some(pairs().collect()), ..open.clone() },
            Problem { bias: Some(bias), ..open.clone() },
        ] {
            let expected = problem.by_loops();
            for at in (0..KEYS * 8).filter(|at| !visible(at / 8)) {
                let garbage = [f64::NAN, f64::INFINITY, -3e38];
                (problem.data[1][at], problem.data[2][at]) = (garbage[at / 8 % 3], garbage[at % 3]);
            }
            problem.expect::<f32, D>(dev, Arrangement::Dense, &expected);
        }
    }
}

fn a_visible_nan_reaches_only_the_queries_that_see_it<D: Device>(dev: &D) {
    for (queries, operand) in [(3, 1), (3, 2), (40, 1), (40, 2)] {
        let mut problem = Problem::new([1, 1, 1, queries, 40, 2, 2]).causal();
        problem.data[operand][39 * 2] = f64::NAN;
        let (expected, (outcome, untracked)) =
            (problem.by_loops(), problem.run::<f32, D>(dev, Arrangement::Dense));
        assert!(expected[0][2 * queries - 2].is_nan() && expected[0][2 * queries - 3].is_finite());
        assert_close(&untracked, &expected[0], 1e-5, "untracked");
        assert_close(&outcome[0], &expected[0], 1e-5, "the result");
        assert_close(&outcome[1], &expected[1], 1e-5, "the queries' gradient");
    }
}

fn a_huge_bias_keeps_the_weights_summing_to_one<D: Device>(dev: &D) {
    Problem { bias: Some(vec![f32::MIN.into(); 30]), ..Problem::new([1, 1, 1, 5, 6, 4, 4]) }
        .check(dev);
}

dim!(Batch, Seq, Cached);

/// Generic over every size, with no `where` clause.
fn attend<H: Dim, G: Dim, W: Dim, D: Device>(
    queries: &Tensor<(Batch, H, Seq, W), f32, D>,
    cache: &Tensor<(Batch, G, Cached, W), f32, D>,
) -> Vec<f32> {
    queries.grouped_query_attention(cache, cache, Attention::new().causal()).to_vec()
}

fn decoding_from_a_cache_matches_the_whole_sequence<D: Device>(dev: &D) {
    // Both buffers are (position, head, width), as a projection leaves them.
    let (queries, keys) = (noise::<f32>(1, 50 * 4 * 32), noise::<f32>(2, 50 * 2 * 32));
    let run = |start: usize, end: usize| {
        let shape = (Batch(1), Const::<4>, Seq(end - start), Const::<32>);
        let new = dev.tensor_from_strided(&queries, shape, &[0, 32, 128, 1], start * 128);
        let shape = (Batch(1), Const::<2>, Cached(end), Const::<32>);
        attend(&new, &dev.tensor_from_strided(&keys, shape, &[0, 32, 64, 1], 0))
    };
    let whole = run(0, 50);
    for (start, end) in [(0, 1), (1, 2), (2, 5), (5, 49), (49, 50)] {
        let heads = whole.chunks(50 * 32).flat_map(|head| &head[start * 32..end * 32]);
        assert_close(&run(start, end), &heads.copied().collect::<Vec<_>>(), 1e-5, (start, end));
    }
}

fn one_tensor_can_be_all_three_operands<D: Device>(dev: &D) {
    let mut problem = Problem::new([2, 3, 3, 9, 9, 4, 4]).causal();
    (problem.data[1], problem.data[2]) = (problem.data[0].clone(), problem.data[0].clone());
    // Heads side by side, which the result and the gradient follow.
    let strides = [108, 4, 12, 1];
    let x: Tensor<Four, f64, D> =
        dev.tensor_from_strided(&problem.data[0], (2, 3, 9, 4), &strides, 0).trace();
    problem.data[..3].fill(x.to_vec());
    let expected = problem.by_loops();
    let result = x.scaled_dot_product_attention(&x, &x, Attention::new().causal());
    assert_close(&result.to_vec(), &expected[0], 1e-10, "the result");
    let upstream = Arrangement::Dense.tensor(dev, &problem.data[3], x.sizes());
    let sum: Vec<f64> =
        (0..x.numel()).map(|at| expected[1..].iter().map(|part| part[at]).sum()).collect();
    assert_close(&result.backward_with(&upstream).get(&x).to_vec(), &sum, 1e-10, "the gradient");
}

fn sizes_can_be_zero<D: Device>(dev: &D) {
    for (axis, queries) in [0, 1, 3, 4, 5, 6].into_iter().flat_map(|axis| [(axis, 2), (axis, 6)]) {
        let mut sizes = [2, 2, 1, queries, 3, 4, 5];
        sizes[axis] = 0;
        Problem::new(sizes).padded().masked().check(dev);
    }
}

fn refuses_what_does_not_fit<D: Device>(dev: &D) {
    let zeros = |shape: Four| -> Tensor<Four, f32, D> { dev.zeros_like(shape) };
    let (q, k) = (zeros((1, 4, 2, 8)), zeros((1, 4, 3, 8)));
    let attend = |k, v, settings| q.try_scaled_dot_product_attention(k, v, settings);
    let (narrow, few, plain) = (zeros((1, 4, 3, 7)), zeros((1, 3, 3, 8)), Attention::new);
    let shape = ErrorKind::Shape;
    assert_error(
        attend(&narrow, &k, plain()),
        shape,
        &["scaled_dot_product_attention", "(1, 4, 3, 7)"],
    );
    assert_error(attend(&k, &q, plain()), shape, &["values of (1, 4, 2, 8)"]);
    assert_error(attend(&few, &few, plain()), shape, &["4 heads", "grouped_query_attention"]);
    assert_error(
        q.try_grouped_query_attention(&few, &few, plain()),
        shape,
        &["4 query heads", "3 key heads"],
    );
    let flags: Tensor<(usize, usize), bool, D> = dev.zeros_like((1, 3));
    assert_error(attend(&k, &k, plain().mask(&flags)), shape, &["(1, 3)", "(1, 4, 2, 3)"]);
    assert_error(attend(&q, &q, plain().key_mask(&flags)), shape, &["(1, 3)", "2 keys"]);
    assert_error(attend(&k, &k, plain().scale(f64::NAN)), ErrorKind::Argument, &["scale", "NaN"]);
    #[cfg(target_pointer_width = "64")]
    {
        let huge: Tensor<Four, f32, D> =
            dev.tensor_from_strided([0.0], (1, 4, 1 << 50, 8), &[0; 4], 0);
        assert_error(
            huge.try_scaled_dot_product_attention(&k, &k, plain()),
            ErrorKind::Memory,
            &[],
        );
    }
}

#[test]
fn the_bits_do_not_depend_on_the_number_of_threads() {
    let problem = Problem::new([1, 4, 1, 260, 150, 16, 16]).causal();
    let [one, five] = [1, 5].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| problem.run::<f32, _>(&Cpu::default(), Arrangement::Dense))
    });
    assert!(one == five);
}
