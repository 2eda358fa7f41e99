//! Tiny random checkpoints, against what transformers and timm compute from them.

use tensure::models::bert::Mask;
use tensure::models::resnet::Images;
use tensure::models::*;
use tensure::prelude::*;

use crate::common::assert_close;
use crate::{fixture, on_every_device, values};

on_every_device!(resnets, bert, gpt2, llamas, half_weights_serve_wide_activations);

macro_rules! resnets {
    ($($name:ident $architecture:literal $bottleneck:literal $a:literal $b:literal $c:literal $d:literal;)*) => {$(
        #[derive(Clone, Debug)]
        pub struct $name;

        impl ResNetConfig for $name {
            const ARCHITECTURE: &'static str = $architecture;
            const BOTTLENECK: bool = $bottleneck;
            const DEPTHS: [usize; 4] = [1, 2, 1, 2];
            type Stage1 = (Const<3>, Const<$a>);
            type Stage2 = (Const<4>, Const<$b>);
            type Stage3 = (Const<6>, Const<$c>);
            type Stage4 = (Const<7>, Const<$d>);
            type Classes = Const<5>;
        }
    )*};
}

resnets! {
    Basic "basic" false 3 4 6 7;
    Bottleneck "bottleneck" true 12 16 24 28;
}

pub fn expected(name: &str) -> StateDict {
    StateDict::open(fixture(name).join("expected.safetensors")).unwrap()
}

/// Checks an output, and the gradient of one unfrozen parameter.
fn check<D: Device>(
    name: &str,
    model: &dyn Module,
    parameter: &str,
    run: &dyn Fn() -> Tensor<DynShape, f32, D>,
) {
    let expected = expected(name);
    assert!(!run().is_tracked());
    assert_close(&run().to_vec(), &values::<f32>(&expected, "output"), 1e-4, name);

    let mut parameter =
        model.named_parameters().into_iter().find(|p| p.name() == parameter).unwrap();
    parameter.set_trainable(true);
    let output = run();
    let upstream: Tensor<DynShape, f32, D> = output.device().arange_like(&output);
    let gradients = (output * upstream.cos()).sum().backward();
    let gradient = gradients.get(&parameter.tensor::<DynShape, f32, D>());
    assert_close(&gradient.to_vec(), &values::<f32>(&expected, "gradient"), 1e-3, name);
}

fn resnet<C: ResNetConfig, D: Device>(dev: &D) {
    let name = C::ARCHITECTURE;
    let model = ResNet::<C, f32, D>::from_pretrained(dev, fixture(name)).unwrap();
    let images: Images<usize, usize, f32, D> = expected(name).get(dev, "input").unwrap();
    check(name, &model, "bn1.weight", &|| model.forward(&images).into_dyn());
}

fn resnets<D: Device>(dev: &D) {
    resnet::<Basic, D>(dev);
    resnet::<Bottleneck, D>(dev);
}

fn bert<D: Device>(dev: &D) {
    let model = Bert::<AnySize, f32, D>::from_pretrained(dev, fixture("bert")).unwrap();
    let expected = expected("bert");
    let [tokens, segments]: [Tokens<D>; 2] =
        ["input", "segments"].map(|name| expected.get(dev, name).unwrap());
    let mask: Mask<D> = expected.get(dev, "mask").unwrap();

    // The second text has four real tokens.
    let alone = tokens.narrow(Axis::<0>, 1, Batch(1)).narrow(Axis::<1>, 0, Seq(4));
    let mean = model.forward(&alone).mean_along(Axis::<1>).normalize(Axis::<1>);
    let padded = model.embed(&tokens, &mask).select(Axis::<0>, 1);
    assert_close(&padded.to_vec(), &mean.to_vec(), 1e-5, "padded and single");

    let run = || model.encode(&tokens, Some(&mask), Some(&segments)).into_dyn();
    check("bert", &model, "embeddings.position_embeddings.weight", &run);
}

fn decoder<D: Device>(name: &str, model: &(impl LanguageModel<f32, D> + Module), table: &str) {
    let expected = expected(name);
    let tokens: Tokens<D> = expected.get(&model.device(), "input").unwrap();
    let whole = || model.forward_cached(&tokens, &mut LanguageCache::new()).into_dyn();

    let mut cache = LanguageCache::new();
    let mut feed =
        |len| model.forward_cached(&tokens.narrow(Axis::<1>, cache.len(), Seq(len)), &mut cache);
    let pieces = Vec::from([3, 1, 2, 1].map(|len| feed(len).into_dyn()));
    assert_close(&pieces.concat_along(1).to_vec(), &whole().to_vec(), 1e-4, "cached and uncached");

    let greedy = model.generate(&tokens.to_vec()[..7], 32, Sampling::greedy()).unwrap();
    assert_eq!(Vec::from_iter(greedy.map(Result::unwrap)), values::<i64>(&expected, "greedy"));
    check(name, model, table, &whole);
}

fn gpt2<D: Device>(dev: &D) {
    let model = Gpt2::<AnySize, f32, D>::from_pretrained(dev, fixture("gpt2")).unwrap();
    decoder("gpt2", &model, "wte.weight");
}

/// The first is tied and in bf16. The second is in shards, with biases and stretched positions.
fn llamas<D: Device>(dev: &D) {
    for name in ["llama", "llama3"] {
        let model = Llama::<AnySize, f32, D>::from_pretrained(dev, fixture(name)).unwrap();
        decoder(name, &model, "model.embed_tokens.weight");
    }
}

fn half_weights_serve_wide_activations<D: Device>(dev: &D) {
    let options = LoadOptions::new().keep_half();
    let model =
        Llama::<AnySize, f32, D>::from_pretrained_with(dev, fixture("llama"), options).unwrap();
    let held = |number: usize| model.named_parameters()[number].held_dtype();
    assert_eq!([held(0), held(1), held(2)], [bf16::DTYPE, f32::DTYPE, bf16::DTYPE]);
    decoder("llama", &model, "model.embed_tokens.weight");
    assert_eq!([held(0), held(2)], [f32::DTYPE, bf16::DTYPE]);

    // Large enough to be widened in blocks, the last of them short.
    let mut wide = Linear::<700, 3100, f32, D>::new(dev);
    let mut state = StateDict::new();
    state.insert("weight", &wide.weight.tensor().to_dtype::<bf16>());
    state.insert("bias", &wide.bias.as_ref().unwrap().tensor());
    wide.freeze();
    let mut narrow = wide.clone();
    wide.load_state_dict(&state, LoadOptions::new().convert_types()).unwrap();
    narrow.load_state_dict(&state, options).unwrap();
    let x: Tensor<Rank2<3, 700>, f32, D> = dev.sample_normal();
    assert_close(&narrow.forward(&x).to_vec(), &wide.forward(&x).to_vec(), 1e-5, "blocks");
}
