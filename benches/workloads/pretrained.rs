//! Inference with pretrained models, which are downloaded on first use.

use tensure::models::{
    Batch, Gpt2Small, LanguageModel, MiniLm, Pretrained, ResNet18, Sampling, Seq,
};
use tensure::prelude::*;

use super::cases::{classes, finish, input};
use super::side::{self, Run};

fn load<M: Pretrained<D>, D: Device>(dev: &D, name: &str) -> M {
    M::from_pretrained(dev, name).unwrap_or_else(|error| panic!("{error}"))
}

pub fn resnet18<D: Device>(dev: &D) -> Run {
    let model: ResNet18<f32, D> = load(dev, "timm/resnet18.a1_in1k");
    let image = input(dev, 1, (Batch(1), Const::<3>, Const::<224>, Const::<224>));
    Box::new(move |check| finish(check, &model.forward(&image)))
}

pub fn minilm<D: Device>(dev: &D) -> Run {
    let model: MiniLm<f32, D> = load(dev, "sentence-transformers/all-MiniLM-L6-v2");
    let tokens = classes(dev, 1, 30_522, (Batch(16), Seq(128)));
    Box::new(move |check| finish(check, &model.forward(&tokens)))
}

pub fn gpt2<D: Device>(dev: &D) -> Run {
    let model: Gpt2Small<f32, D> = load(dev, "openai-community/gpt2");
    let prompt = side::classes(1, 32, 50_257);
    Box::new(move |check| {
        for token in model.generate(&prompt, 32, Sampling::greedy()).expect("the prompt fits") {
            let token = token.expect("the device works");
            check.add(|| vec![token as f32]);
        }
    })
}
