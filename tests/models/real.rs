//! The real checkpoints, against what transformers and timm compute from them in f32.

use tensure::models::resnet::{Images, ResNet18Config, ResNet50Config};
use tensure::models::*;
use tensure::prelude::*;

use crate::{assert_within, fetched, fixture, on_every_device, values};

pub const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const GPT2: &str = "openai-community/gpt2";
pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

on_every_device!(resnet18, minilm);

#[test]
#[ignore = "downloads 900 MB"]
fn large_models_on_the_cpu() {
    large_models(&Cpu::default());
}

#[cfg(feature = "opencl")]
#[test]
#[ignore = "downloads 900 MB"]
fn large_models_on_opencl() {
    crate::common::opencl().iter().for_each(large_models);
}

pub fn expected() -> StateDict {
    StateDict::open(fixture("real.safetensors")).unwrap()
}

fn resnet<C: ResNetConfig, D: Device>(dev: &D) {
    let name = C::ARCHITECTURE;
    let Some(source) = fetched(&format!("timm/{name}.a1_in1k"), &[]) else { return };
    let model = ResNet::<C, f32, D>::from_pretrained(dev, source).unwrap();
    let pixel = |at: usize| ((at * 7 + at / 224 * 13) % 101) as f32 / 25.0 - 2.0;
    let pixels = Vec::from_iter((0..3 * 224 * 224).map(pixel));
    let image: Images<usize, usize, f32, D> =
        dev.tensor_from_vec(pixels, (Batch(1), Const, 224, 224));
    assert_within(
        &model.forward(&image).to_vec(),
        &values(&expected(), &format!("{name}.logits")),
        1e-3,
        name,
    );
}

fn resnet18<D: Device>(dev: &D) {
    resnet::<ResNet18Config, D>(dev);
}

fn minilm<D: Device>(dev: &D) {
    let Some(source) = fetched(MINILM, &[]) else { return };
    let (model, expected) = (MiniLm::<f32, D>::from_pretrained(dev, source).unwrap(), expected());
    let (tokens, mask) =
        (expected.get(dev, "minilm.input").unwrap(), expected.get(dev, "minilm.mask").unwrap());
    let first = model.encode(&tokens, Some(&mask), None).select(Axis::<1>, 0);
    assert_within(&first.to_vec(), &values(&expected, "minilm.first"), 1e-3, "MiniLM's states");
    let embeddings = model.embed(&tokens, &mask).to_vec();
    assert_within(
        &embeddings,
        &values(&expected, "minilm.embeddings"),
        1e-5,
        "MiniLM's embeddings",
    );
}

fn large_models<D: Device>(dev: &D) {
    resnet::<ResNet50Config, D>(dev);
    if let Some(source) = fetched(GPT2, &[]) {
        decoder(&Gpt2Small::<f32, D>::from_pretrained(dev, source).unwrap(), "gpt2", 0..4);
    }
    if let Some(source) = fetched(SMOLLM2, &[]) {
        let load =
            |options| SmolLm2::<f32, D>::from_pretrained_with(dev, &source, options).unwrap();
        decoder(&load(LoadOptions::new()), "smollm2", 0..5);
        decoder(&load(LoadOptions::new().keep_half()), "smollm2", 3..4);
    }
}

fn decoder<D: Device>(
    model: &impl LanguageModel<f32, D>,
    name: &str,
    prompts: std::ops::Range<usize>,
) {
    let expected = expected();
    for number in prompts {
        let key = |part| format!("{name}.{number}.{part}");
        let prompt = values(&expected, &key("input"));
        let tokens = model.device().tensor_from_vec(&prompt, (Batch(1), Seq(prompt.len())));
        let last = model.forward_cached(&tokens, &mut LanguageCache::new()).select(Axis::<1>, -1);
        let some = Vec::from_iter(last.to_vec().into_iter().step_by(97));
        assert_within(&some, &values(&expected, &key("logits")), 1e-3, &key("logits"));
        let greedy = model.generate(&prompt, 32, Sampling::greedy()).unwrap().map(Result::unwrap);
        assert_eq!(
            Vec::from_iter(greedy),
            values::<i64>(&expected, &key("greedy")),
            "{name} {number}"
        );
    }
}
