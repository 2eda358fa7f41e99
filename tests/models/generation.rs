//! Choosing tokens, and the limits of a context.

use tensure::ErrorKind;
use tensure::models::*;
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::{fixture, on_every_device};

on_every_device!(draws_have_the_stated_probabilities, logits_that_are_no_numbers_are_errors);

fn logits_that_are_no_numbers_are_errors<D: Device>(dev: &D) {
    let (plain, never) = (Sampling::new(), f32::NEG_INFINITY);
    for sampling in [Sampling::greedy(), plain, plain.top_k(1), plain.top_k(2), plain.top_p(0.5)] {
        let choose = |logits: [f32; 3]| sampling.choose(&dev.tensor(logits));
        assert_error(choose([9., f32::NAN, 1.]), ErrorKind::Argument, &["token 1 is NaN"]);
        assert_error(choose([f32::INFINITY, 0., f32::NAN]), ErrorKind::Argument, &["token 2"]);
        assert_error(choose([never; 3]), ErrorKind::Argument, &["all logits are -inf"]);
        assert_eq!(choose([never, never, -5.]).unwrap(), 2);
        let infinite = choose([0., f32::INFINITY, 1.]).ok();
        assert_eq!(infinite, (sampling == Sampling::greedy()).then_some(1));
    }
}

fn draws_have_the_stated_probabilities<D: Device>(dev: &D) {
    const DRAWS: usize = 600;
    let logits = dev.tensor([0.1f32, 0.4, 0.2, 0.3].map(f32::ln));
    let plain = Sampling::new();
    for (sampling, weights) in [
        (plain, [1., 4., 2., 3.]),
        (plain.temperature(0.5), [1., 16., 4., 9.]),
        (plain.top_k(2), [0., 4., 0., 3.]),
        (plain.top_p(0.75), [0., 4., 2., 3.]),
        (plain.top_k(3).top_p(0.75), [0., 4., 0., 3.]),
        (plain.min_p(0.45), [0., 4., 2., 3.]),
        (plain.temperature(0.5).top_k(3).min_p(0.45), [0., 16., 0., 9.]),
        (plain.min_p(1.0), [0., 1., 0., 0.]),
        (plain.top_p(1e-300), [0., 1., 0., 0.]),
        (plain.temperature(2e-38), [0., 1., 0., 0.]),
    ] {
        let mut shares = [0f64; 4];
        for _ in 0..DRAWS {
            shares[sampling.choose(&logits).unwrap() as usize] += 1.0 / DRAWS as f64;
        }
        assert_eq!(shares.map(|share| share == 0.0), weights.map(|weight| weight == 0.0));
        assert_close(
            &shares,
            &weights.map(|weight| weight / weights.iter().sum::<f64>()),
            0.05,
            sampling,
        );
    }
}

fn gpt2() -> Gpt2<AnySize> {
    Gpt2::from_pretrained(&Cpu::default(), fixture("gpt2")).unwrap()
}

#[test]
fn a_seed_repeats_a_text_and_an_end_token_stops_it() {
    let model = gpt2();
    let text = |seed, end: Option<i64>| {
        model.device().seed(seed);
        let tokens = model.generate(&[1, 2], 20, Sampling::new().temperature(3.0)).unwrap();
        Vec::from_iter(tokens.until(end).map(Result::unwrap))
    };
    let whole = text(1, None);
    assert_ne!(whole, text(2, None));
    let first = whole.iter().position(|&token| token == whole[9]).unwrap();
    assert_eq!(text(1, Some(whole[9])), whole[..first]);
}

#[test]
fn bad_prompts_and_settings_are_errors() {
    let (model, plain) = (gpt2(), Sampling::new());
    assert_error(model.generate(&[], 1, plain), ErrorKind::Argument, &["no tokens"]);
    assert_error(model.generate(&[23], 1, plain), ErrorKind::Index, &["token 23"]);
    assert_error(
        model.generate(&[0; 49], 1, plain),
        ErrorKind::Shape,
        &["49 tokens", "context of 48"],
    );
    assert_error(model.generate(&[0; 40], 10, plain), ErrorKind::Shape, &["9 more, not 10"]);
    assert_eq!(model.generate(&[0; 40], 9, plain).unwrap().flatten().count(), 9);
    for sampling in
        [plain.temperature(-1.0), plain.temperature(f64::NAN), plain.top_k(0), plain.top_p(0.0)]
    {
        assert_error(
            model.generate(&[0], 1, sampling),
            ErrorKind::Argument,
            &["generate", "must be"],
        );
    }
}

#[test]
fn input_beyond_the_context_is_an_error_that_leaves_the_cache_alone() {
    let (dev, model, mut cache) = (Cpu::default(), gpt2(), LanguageCache::new());
    let tokens = |batch, len| -> Tokens { dev.ones_like((Batch(batch), Seq(len))) };
    let bert = Bert::<AnySize>::from_pretrained(&dev, fixture("bert")).unwrap();
    assert_error(bert.try_forward(&tokens(1, 49)), ErrorKind::Shape, &["49 tokens", "48"]);

    let _ = model.forward_cached(&tokens(1, 40), &mut cache);
    assert_error(
        model.try_forward_cached(&tokens(1, 9), &mut cache),
        ErrorKind::Shape,
        &["49 tokens", "48"],
    );
    assert_error(model.try_forward_cached(&tokens(2, 1), &mut cache), ErrorKind::Shape, &["cache"]);
    let last = model.forward(&tokens(1, 41)).select(Axis::<1>, -1);
    assert_close(
        &model.forward_cached(&tokens(1, 1), &mut cache).to_vec(),
        &last.to_vec(),
        1e-4,
        "next",
    );
}
