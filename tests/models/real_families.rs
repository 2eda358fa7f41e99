//! Real encoders, T5 and Whisper, against what transformers computes from them in f32.

use tensure::models::whisper::Transcription;
use tensure::models::*;
use tensure::prelude::*;

use crate::families::{Reference, best_of, tokens_of};
use crate::{assert_within, fetched, fixture, values};

#[test]
#[ignore = "downloads 2.3 GB"]
fn on_the_cpu() {
    all(&Cpu::default());
}

#[cfg(feature = "opencl")]
#[test]
#[ignore = "downloads 2.3 GB"]
fn on_opencl() {
    crate::common::opencl().iter().for_each(all);
}

/// Compares one in `step` of the values that `run` gives with the reference's part `key`.
fn check<M: Pretrained<D>, D: Device>(
    dev: &D,
    (key, name, step): (&str, &str, usize),
    run: impl Fn(&M, &Reference<D>) -> Vec<f32>,
) {
    let Some(source) = fetched(name, &[]) else { return };
    let state = StateDict::open(fixture("real_families.safetensors")).unwrap().part(key);
    let (model, given) =
        (M::from_pretrained(dev, source).unwrap(), Reference { state, dev: dev.clone() });
    let found = Vec::from_iter(run(&model, &given).into_iter().step_by(step));
    assert_within(&found, &values(&given.state, "output"), 1e-3, name);
}

fn pattern<S: Shape, D: Device>(dev: &D, shape: S, count: usize, last: usize) -> Tensor<S, f32, D> {
    let value = |at: usize| ((at * 7 + at / last * 13) % 101) as f32 / 50.0 - 1.0;
    dev.tensor_from_vec(Vec::from_iter((0..count).map(value)), shape)
}

fn all<D: Device>(dev: &D) {
    check(dev, ("vit", "google/vit-base-patch16-224", 1), |model: &VitBase<f32, D>, _| {
        assert_eq!(model.labels[1], "goldfish, Carassius auratus");
        model
            .forward(&pattern(dev, (Batch(1), Const, 224usize, 224usize), 3 * 224 * 224, 224))
            .to_vec()
    });
    check(dev, ("roberta", "FacebookAI/roberta-base", 1), |model: &RobertaBase<f32, D>, given| {
        let (tokens, mask) = given.text();
        model.encode(&tokens, Some(&mask), None).slice(s![.., .., ..;29]).to_vec()
    });
    let names = ("names", "dslim/bert-base-NER", 1);
    check(dev, names, |model: &TokenClassifier<Bert<AnySize, f32, D>>, given| {
        let (tokens, mask) = given.text();
        model.classify(&tokens, Some(&mask), None).to_vec()
    });
    let sentiment = ("sentiment", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 1);
    check(dev, sentiment, |model: &TextClassifier<DistilBertBase<f32, D>>, given| {
        let (tokens, mask) = given.text();
        assert_eq!(model.labels, ["NEGATIVE", "POSITIVE"]);
        model.classify(&tokens, Some(&mask), None).to_vec()
    });
    check(dev, ("t5", "google-t5/t5-small", 997), t5::<D>);
    check(dev, ("flan_t5", "google/flan-t5-small", 997), t5::<D>);
    check(
        dev,
        ("whisper", "openai/whisper-tiny", 997),
        |model: &Whisper<AnySize, f32, D>, given| {
            let sound = pattern(dev, (Batch(1), 80, 3000usize), 80 * 3000, 3000);
            let text = model.transcribe(&sound, &Transcription::new().max_tokens(24));
            assert_eq!(text.unwrap(), given.rows("greedy"));
            model.forward(&sound, &given.get("decoder_input_ids")).to_vec()
        },
    );
}

fn t5<D: Device>(model: &T5<AnySize, f32, D>, given: &Reference<D>) -> Vec<f32> {
    let (prompts, (tokens, mask)) = (given.prompts(), given.text());
    let requests = || prompts.iter().map(|prompt| Request::new(prompt, 24));
    let greedy = model.decoding().generate(requests()).unwrap().finish().unwrap();
    assert_eq!(tokens_of(greedy), given.rows("greedy"));
    let beams = model.decoding().beam_search(requests(), Beams::new(4)).unwrap();
    assert_eq!(best_of(beams), given.rows("beams"));
    model.forward(&tokens, Some(&mask), &given.get("decoder_input_ids")).to_vec()
}
