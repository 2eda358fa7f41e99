//! The key-value cache: in `f16`, reordered and forked, and under dropout.

use tensure::nn::KvCacheOf;
use tensure::ops::mixed_attention;
use tensure::prelude::*;
use tensure::{ErrorKind, profile};

use crate::common::{Arrangement, assert_close, assert_error, noise};
use crate::on_every_device;

on_every_device!(
    a_cache_in_f16_holds_rounded_tokens,
    halves_are_read_from_any_view,
    gradients_flow_through_a_cache_in_f16,
    rows_are_reordered_and_a_fork_is_left_alone,
    dropped_weights_are_those_that_dropout_drops,
    a_layer_drops_its_weights_in_training_alone,
);

type Four<D, E = f32> = Tensor<(usize, usize, usize, usize), E, D>;

fn tokens<D: Device>(dev: &D, seed: u64, sizes: [usize; 4]) -> Four<D> {
    let exact: Four<D> =
        Arrangement::Dense.tensor(dev, &noise(seed, sizes.iter().product()), &sizes);
    exact / 1.7
}

fn rounded<D: Device>(x: &Four<D>) -> Four<D> {
    x.to_dtype::<f16>().to_dtype()
}

fn a_cache_in_f16_holds_rounded_tokens<D: Device>(dev: &D) {
    let (mut narrow, mut wide) = (KvCache::in_f16(), KvCache::new());
    narrow.reserve(12);
    // A prompt, single tokens, a few, and enough for a cache that is split between tasks.
    for (seed, new) in (0..).step_by(3).zip([9, 1, 1, 3, 2100, 1]) {
        let [q, k, v] = [(0, 3, 40), (1, 1, 40), (2, 1, 33)]
            .map(|(part, heads, width)| tokens(dev, seed + part, [2, heads, new, width]));
        if new > 1000 {
            let (keys, _) = narrow.append(&k, &v);
            assert_eq!(keys.to_vec(), wide.append(&rounded(&k), &rounded(&v)).0.to_vec());
            continue;
        }
        let found = narrow.attend(&q, &k, &v, Attention::new().causal());
        let expected = wide.attend(&q, &rounded(&k), &rounded(&v), Attention::new().causal());
        assert_close(&found.to_vec(), &expected.to_vec(), 1e-5, new);
    }
    let [q, k, v] = [7, 40, 33].map(|width| tokens(dev, 0, [2, 1, 1, width]));
    assert_error(narrow.try_attend(&q, &k, &v, Attention::new()), ErrorKind::Shape, &["queries"]);
    assert_eq!(narrow.len(), wide.len());
}

fn halves_are_read_from_any_view<D: Device>(dev: &D) {
    fn check<E: Float, D: Device>(dev: &D, arrangement: Arrangement, sizes: [usize; 4]) {
        let q = tokens(dev, 0, [1, 4, 2, sizes[3]]);
        let [k, v]: [Four<D, E>; 2] = [1, 2]
            .map(|seed| arrangement.tensor(dev, &noise(seed, sizes.iter().product()), &sizes));
        let expected = q.grouped_query_attention(&k.to_dtype(), &v.to_dtype(), Attention::new());
        let found = mixed_attention(&q, &k, &v, Attention::new());
        assert_close(&found.to_vec(), &expected.to_vec(), 1e-5, (arrangement, sizes));
    }
    for arrangement in Arrangement::ALL {
        check::<f16, D>(dev, arrangement, [1, 2, 37, 35]);
        check::<bf16, D>(dev, arrangement, [1, 2, 37, 35]);
    }
    check::<f16, D>(dev, Arrangement::Dense, [1, 2, 0, 8]);
}

fn gradients_flow_through_a_cache_in_f16<D: Device>(dev: &D) {
    let x = tokens(dev, 0, [1, 2, 3, 8]).trace();
    let gradient = |mut cache: KvCache<f32, D>| {
        let _ = cache.append(&x, &x);
        let attended = cache.attend(&x, &x, &x, Attention::new().causal());
        attended.square().sum().backward().get(&x).to_vec()
    };
    assert_close(&gradient(KvCache::in_f16()), &gradient(KvCache::new()), 4e-3, "the gradient");
}

#[test]
fn decoding_makes_no_widened_copy() {
    let dev = Cpu::default();
    let keys: Four<Cpu, f16> = dev.ones_like((1, 1, 4096, 64));
    let query = tokens(&dev, 0, [1, 1, 1, 64]);
    let (_, report) = profile(&dev, || mixed_attention(&query, &keys, &keys, Attention::new()));
    assert!(report.peak_bytes() < 4096 * 64, "{report}");
}

#[test]
fn a_cache_with_room_reserved_does_not_grow() {
    let dev = Cpu::default();
    let [prompt, token] = [500, 1].map(|new| tokens(&dev, 0, [1, 2, new, 64]));
    let mut cache = KvCache::new();
    cache.reserve(501);
    drop(cache.append(&prompt, &prompt));
    let (_, report) = profile(&dev, || drop(cache.append(&token, &token)));
    assert!(report.peak_bytes() < 4096, "{report}");
}

fn rows_are_reordered_and_a_fork_is_left_alone<D: Device>(dev: &D) {
    let select = |x: &Four<D>, rows: &[usize]| -> Four<D> {
        let index = Vec::from_iter(rows.iter().map(|&row| row as i64));
        x.index_select(Axis::<0>, &dev.tensor_from_vec(index, (rows.len(),)))
    };
    for mut cache in [KvCache::new(), KvCache::in_f16()] {
        cache.reserve(6);
        let mut all = rounded(&tokens(dev, 0, [3, 2, 2, 4]));
        let _ = cache.append(&all, &-&all);
        let orders: [&[usize]; 6] =
            [&[0, 1, 2], &[2, 0, 1], &[1, 1, 0, 2, 2], &[0, 4, 2, 3], &[0, 1], &[1]];
        for (seed, rows) in (1..).zip(orders) {
            let fork = (seed % 2 == 0).then(|| (cache.clone(), all.to_vec()));
            let new = rounded(&tokens(dev, seed, [rows.len(), 2, 1, 4]));
            cache.reorder(rows);
            let _ = cache.append(&new, &-&new);
            all = [&select(&all, rows), &new].concat_along(Axis::<2>);
            let (keys, values) = cache.read();
            assert_eq!((keys.to_vec(), values.to_vec()), (all.to_vec(), (-&all).to_vec()));
            assert!(fork.is_none_or(|(fork, before)| fork.read().0.to_vec() == before));
        }
        assert_error(cache.try_reorder(&[0, 1]), ErrorKind::Index, &["row 1", "batch of 1"]);
        let wrong = cache.clone().try_realize::<(usize, Const<2>, Const<5>)>();
        assert_error(wrong, ErrorKind::Shape, &["[1, 2, 4], not [1, 2, 5]"]);
        let mut typed: KvCacheOf<Const<1>, Const<2>, Const<4>, f32, D> = cache.realize();
        assert_error(typed.try_reorder(&[0, 0]), ErrorKind::Shape, &["batch of 1, not 2"]);
        assert_eq!(typed.read().0.to_vec(), all.to_vec());
        typed.truncate(0);
        assert_error(typed.try_read(), ErrorKind::Shape, &["no tokens"]);
    }

    let (x, mut cache) = (tokens(dev, 0, [2, 1, 1, 1]).trace(), KvCache::new());
    let _ = cache.append(&x, &x);
    cache.reorder(&[1, 1]);
    assert_eq!(cache.read().0.sum().backward().get(&x).to_vec(), [0., 2.]);
}

fn dropped_weights_are_those_that_dropout_drops<D: Device>(dev: &D) {
    let [q, k, v] =
        [(0, 4), (1, 2), (2, 2)].map(|(seed, heads)| tokens(dev, seed, [2, heads, 5, 3]).trace());
    let (dropout, upstream) = (Dropout::new(0.4), tokens(dev, 3, [2, 4, 5, 3]));
    let run = |attend: &dyn Fn() -> Four<D>| {
        dev.seed(7);
        let result = attend();
        let gradients = (&result * &upstream).sum().backward();
        [result, gradients.get(&q), gradients.get(&k), gradients.get(&v)]
            .map(|x| x.to_vec())
            .concat()
    };
    let expected = run(&|| {
        let weights = dropout.forward(&q.attention_weights(&k, Attention::new().causal()));
        weights.matmul(&v.repeat_interleave(Axis::<1>, 2usize))
    });
    let plain = run(&|| dropout.attend(&q, &k, &v, Attention::new().causal()));
    let cached =
        run(&|| KvCache::new().attend_with(&dropout, &q, &k, &v, Attention::new().causal()));
    assert_close(&plain, &expected, 1e-5, "plain");
    assert_close(&cached, &expected, 1e-5, "cached");

    let visible: Tensor<_, bool, D> = dev.zeros_like((2, 5));
    let hidden = dropout.attend(&q, &k, &(&v * f32::NAN), Attention::new().key_mask(&visible));
    assert!(hidden.to_vec().iter().all(|&y| y == 0.0));
}

fn a_layer_drops_its_weights_in_training_alone<D: Device>(dev: &D) {
    let plain = MultiHeadAttention::<8, 2, f32, D>::new(dev).causal();
    let mut layer = plain.clone().dropout(1.0);
    let x: Tensor<Rank3<2, 3, 8>, f32, D> = dev.sample_normal();
    let memory = x.clone();
    for y in [
        layer.forward(&x),
        layer.attend(&x, &memory, Attention::new()),
        layer.forward_cached(&x, &mut KvCache::new()),
    ] {
        assert_eq!(y.to_vec(), [0.; 48]);
    }
    layer.eval();
    assert_eq!(layer.forward(&x).to_vec(), plain.forward(&x).to_vec());

    let values = tensure::ops::linear(&x, &layer.in_proj_weight.as_weight().rows(16, 8), None);
    let values = values.reshape::<Rank4<2, 3, 2, 4>>().permute(Axes4::<0, 2, 1, 3>);
    let heads = layer.weights(&x, &x, Attention::new()).matmul(&values);
    let joined = heads.permute(Axes4::<0, 2, 1, 3>).reshape::<Rank3<2, 3, 8>>();
    assert_close(
        &layer.out_proj.forward(&joined).to_vec(),
        &plain.forward(&x).to_vec(),
        1e-5,
        "weights",
    );
}
