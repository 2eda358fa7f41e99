//! The decoder families, opened: against transformers, and part by part.

use serde_json::{Value, json};
use tensure::ErrorKind;
use tensure::models::*;
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::{fixture, on_every_device, values};

on_every_device!(they_agree_with_transformers, padding_may_stand_anywhere);

pub fn llama<D: Device>(dev: &D, name: &str) -> AnyLlama<f32, D> {
    AnyLlama::pretrained(dev, fixture(name)).unwrap()
}

pub fn gpt2<D: Device>(dev: &D) -> Gpt2<AnySize, f32, D> {
    Gpt2::pretrained(dev, fixture("gpt2")).unwrap()
}

type Weights<D> = Vec<AttentionWeights<usize, f32, D>>;

fn compare<M, D: Device>(
    name: &str,
    mut model: M,
    weights: impl Fn(&M, &PerToken<usize, f32, D>, &Mask<D>) -> Weights<D>,
) where
    M: DecoderOnly<f32, D, Width = usize, Vocab = usize> + Module,
{
    let (dev, expected) =
        (model.device(), StateDict::open(fixture("decoders.safetensors")).unwrap());
    let key = |part: &str| format!("{name}.{part}");
    let agrees = |found: Vec<f32>, part: &str, limit| {
        assert_close(&found, &values::<f32>(&expected, &key(part)), limit, key(part));
    };
    let tokens: Tokens<D> = expected.get(&dev, &key("input")).unwrap();
    let mask: Mask<D> = expected.get(&dev, &key("mask")).unwrap();
    let real = |x: &PerToken<usize, f32, D>| {
        x * tensure::repeat!("b t -> b t c", mask.to_dtype::<f32>(), c = x.shape().2)
    };

    let embeddings = model.embeddings(&tokens);
    let states = model.hidden_states(&embeddings, Some(&mask));
    agrees(states.iter().flat_map(|x| real(x).to_vec()).collect(), "states", 1e-4);
    let last = weights(&model, &embeddings, &mask).pop().unwrap();
    let (_, heads, _, keys) = last.shape();
    let seen = tensure::repeat!("b t -> b h t k", mask.to_dtype::<f32>(), h = heads, k = keys);
    agrees((last * seen).to_vec(), "weights", 1e-4);

    let mut cache = model.cache();
    let pieces = [1, 3, 1, 2].map(|len| {
        let start = cache.len();
        let (tokens, mask) =
            (tokens.narrow(Axis::<1>, start, Seq(len)), mask.narrow(Axis::<1>, start, Seq(len)));
        model.logits(&tokens, Some(&mask), &mut cache).into_dyn()
    });
    agrees(real(&Vec::from(pieces).concat_along(1).realize()).to_vec(), "logits", 1e-4);
    let greedy = model.complete(Request::new(&tokens.to_vec()[..7], 16).until([])).unwrap();
    assert_eq!(greedy.tokens, values::<i64>(&expected, &key("greedy")), "{name}");

    model.unfreeze();
    let logits = real(&model.logits(&tokens, Some(&mask), &mut model.cache()));
    agrees(logits.to_vec(), "logits", 1e-4);
    let upstream: PerToken<usize, f32, D> = dev.arange_like(&logits);
    let gradients = (logits * upstream.cos()).sum().backward();
    for parameter in model.named_parameters().iter().filter(|_| !["gpt2", "llama"].contains(&name))
    {
        agrees(
            gradients.get(&parameter.tensor::<DynShape, f32, D>()).to_vec(),
            parameter.name(),
            1e-3,
        );
    }
}

fn they_agree_with_transformers<D: Device>(dev: &D) {
    compare("gpt2", gpt2(dev), |model, x, mask| model.attention_weights(x, Some(mask)));
    for name in ["llama", "qwen2", "qwen3", "mistral"] {
        compare(name, llama(dev, name), |model, x, mask| model.attention_weights(x, Some(mask)));
    }
}

fn padding_may_stand_anywhere<D: Device>(dev: &D) {
    let (model, shape) = (llama(dev, "mistral"), (Batch(1), Seq(9)));
    let tokens = dev.tensor_from_vec([0, 3, 1, 0, 0, 4, 1, 5, 0], shape);
    let (mut padded, mut plain) = (model.cache(), model.cache());
    let _ = model.logits(&tokens, Some(&tokens.ne(0)), &mut padded);
    let _ =
        model.logits(&dev.tensor_from_vec([3, 1, 4, 1, 5], (Batch(1), Seq(5))), None, &mut plain);
    for count in [1, 2] {
        let next = dev.ones_like((Batch(1), Seq(count)));
        let [found, expected] =
            [&mut padded, &mut plain].map(|cache| model.logits(&next, None, cache));
        assert_close(&found.to_vec(), &expected.to_vec(), 1e-5, count);
    }
}

#[test]
fn the_parts_called_by_hand_make_the_whole() {
    let (dev, shape) = (Cpu::default(), (Batch(1), Seq(5)));
    let model = Qwen3::<AnySize>::pretrained(&dev, fixture("qwen3")).unwrap();
    let (tokens, mut cache) = (dev.tensor_from_vec([3, 1, 4, 1, 5], shape), model.cache());
    let positions = cache.positions(&dev, shape);
    let (angles, mut x) = (model.angles(&positions), model.embed_tokens.forward(&tokens));
    for (number, block) in model.layers.iter().enumerate() {
        let normed = block.input_layernorm.forward(&x);
        x += block.self_attn.forward(&normed, &positions, &angles, cache.layer(number));
        x += block.mlp.forward(&block.post_attention_layernorm.forward(&x));
    }
    let logits = model.lm_head.forward(&model.norm.forward(&x));
    assert_close(&logits.to_vec(), &model.forward(&tokens).to_vec(), 1e-5, "by hand");
    assert_eq!(cache.layers()[1].read().0.shape(), (Batch(1), 2, Cached(5), HeadWidth(4)));

    // A soft prompt learns through a frozen model.
    let soft = model.embeddings(&tokens).trace();
    let gradients = model.decode(&soft, None, &mut model.cache()).square().sum().backward();
    assert!(gradients.get(&soft).abs().max().item() > 0.0);
}

#[test]
fn a_padded_cache_is_cut_back_forked_and_reordered() {
    let dev = Cpu::default();
    let (model, shape) = (gpt2(&dev), (Batch(2), Seq(4)));
    let (tokens, mut cache) = (dev.tensor_from_vec([0, 0, 7, 8, 1, 2, 3, 4], shape), model.cache());
    let _ = model.logits(&tokens, Some(&tokens.ne(0)), &mut cache);
    let mut fork = cache.clone();
    fork.truncate(3);
    fork.reorder(&[1, 0, 0]);
    let found =
        model.logits(&dev.tensor_from_vec([9, 10, 11], (Batch(3), Seq(1))), None, &mut fork);
    let alone = |text: &[i64]| {
        model
            .forward(&dev.tensor_from_vec(text, (Batch(1), Seq(text.len()))))
            .select(Axis::<1>, -1)
            .to_vec()
    };
    let expected = [alone(&[1, 2, 3, 9]), alone(&[7, 10]), alone(&[7, 11])].concat();
    assert_close(&found.to_vec(), &expected, 1e-5, "the fork");

    let one = |batch, seq| -> Tokens { dev.ones_like((Batch(batch), Seq(seq))) };
    assert_error(cache.try_reorder(&[2]), ErrorKind::Index, &["row 2", "batch of 2"]);
    assert_error(model.try_logits(&one(3, 1), None, &mut cache), ErrorKind::Shape, &["batch of 2"]);
    assert_error(model.try_logits(&one(2, 45), None, &mut cache), ErrorKind::Shape, &["49 tokens"]);
    let misfit = model.try_logits(&one(2, 1), Some(&tokens.ne(0)), &mut cache);
    assert_error(misfit, ErrorKind::Shape, &["mask"]);
    let expected = [alone(&[7, 8, 1]), alone(&[1, 2, 3, 4, 1])].concat();
    assert_close(
        &model.logits(&one(2, 1), None, &mut cache).to_vec(),
        &expected,
        1e-5,
        "the first",
    );
}

fn configured(name: &str, changes: Value, without: &[&str]) -> ConfigFile {
    let text = std::fs::read(fixture(name).join("config.json")).unwrap();
    let mut settings: serde_json::Map<_, _> = serde_json::from_slice(&text).unwrap();
    settings.retain(|key, _| !without.contains(&key.as_str()));
    settings.extend(changes.as_object().unwrap().clone());
    ConfigFile::parse(&Value::from(settings).to_string()).unwrap()
}

#[test]
fn windows_are_read_as_transformers_reads_them() {
    let windows = |name, changes, without: &[&str]| {
        let model =
            AnyLlama::<f32>::from_config(&Cpu::default(), &configured(name, changes, without))
                .unwrap();
        Vec::from_iter(model.layers.iter().map(|block| block.self_attn.window))
    };
    assert_eq!(windows("mistral", json!({"sliding_window": null}), &[]), [None, None]);
    assert_eq!(windows("mistral", json!({}), &["sliding_window"]), [Some(4096); 2]);
    assert_eq!(windows("qwen2", json!({}), &["layer_types"]), [None, Some(4)]);
    assert_eq!(windows("qwen2", json!({"max_window_layers": 0}), &["layer_types"]), [Some(4); 2]);
    assert_eq!(windows("qwen2", json!({"use_sliding_window": false}), &["layer_types"]), [None; 2]);
    assert_eq!(windows("llama", json!({"sliding_window": 4}), &[]), [None; 2]);
}

#[test]
fn a_setting_that_is_not_implemented_is_named() {
    let dev = Cpu::default();
    for (name, changes, key) in [
        ("qwen2", json!({"rope_scaling": {"type": "yarn", "factor": 4}}), "yarn"),
        ("qwen2", json!({"use_sliding_window": false}), "use_sliding_window"),
        (
            "qwen3",
            json!({"layer_types": ["full_attention", "linear_attention"]}),
            "linear_attention",
        ),
        ("qwen3", json!({"layer_types": ["full_attention"]}), "layer_types"),
        ("qwen3", json!({"quantization_config": {"bits": 4}}), "quantization_config"),
        ("mistral", json!({"layer_types": ["full_attention", "full_attention"]}), "layer_types"),
        ("mistral", json!({"sliding_window": 0}), "sliding_window"),
        ("mistral", json!({"is_causal": false}), "is_causal"),
    ] {
        let error =
            AnyLlama::<f32>::from_config(&dev, &configured(name, changes, &[])).unwrap_err();
        assert!(error.to_string().contains(key), "{error}");
    }
    let wrong = Qwen3::<AnySize>::pretrained(&dev, fixture("qwen2"));
    assert_error(wrong, ErrorKind::Argument, &["model_type", "qwen2", "qwen3"]);
}

#[test]
fn attention_dropout_is_live_in_training_alone() {
    fn check(mut model: impl LanguageModel<f32, Cpu> + Module, drops: bool) {
        let tokens = model.device().tensor_from_vec([3, 1, 4, 1, 5], (Batch(1), Seq(5)));
        let repeats = |model: &_| {
            let run = || {
                LanguageModel::forward_cached(model, &tokens, &mut LanguageCache::new()).to_vec()
            };
            run() == run()
        };
        assert_eq!(repeats(&model), !drops);
        model.eval();
        assert!(repeats(&model));
    }
    let dev = Cpu::default();
    for p in [0.0, 0.5] {
        let config =
            configured("gpt2", json!({"attn_pdrop": p, "resid_pdrop": 0, "embd_pdrop": 0}), &[]);
        check(Gpt2::<AnySize>::from_config(&dev, &config).unwrap(), p > 0.0);
        let config = configured("qwen2", json!({"attention_dropout": p}), &[]);
        check(AnyLlama::<f32>::from_config(&dev, &config).unwrap(), p > 0.0);
    }
}
