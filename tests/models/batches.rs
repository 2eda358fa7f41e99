//! Requests: in batches, with their settings, and by beam search.

use std::sync::Mutex;

use serde_json::{Value, from_value};
use tensure::models::*;
use tensure::prelude::*;
use tensure::{ErrorKind, Result};

use crate::common::{assert_close, assert_error, example, printed};
use crate::decoders::{gpt2, llama};
use crate::{fixture, on_every_device};

on_every_device!(each_row_gives_what_it_gives_alone, searches_agree_with_transformers);

/// Prompts that are run in several groups, and that end at different steps.
fn requests() -> Vec<Request<'static>> {
    let warm = Sampling::new().temperature(1.5);
    let prompt = |len: i64| Vec::from_iter((0..len).map(|place| (place * 7 + len) % 23));
    vec![
        Request::new(&prompt(40), 3).until([]),
        Request::new(&prompt(1), 30).sampling(warm).seed(1).until([]),
        Request::new(&prompt(5), 0),
        Request::new(&prompt(3), 12).sampling(warm.top_k(5).min_p(0.2)).seed(2).until([4, 5]),
        Request::new(&prompt(3), 9).repetition_penalty(2.0).until([]),
        Request::new(&prompt(22), 7).sampling(warm.top_p(0.9)).seed(1).top_log_probs(2).until([]),
    ]
}

fn chosen(completion: &Completion) -> Vec<f32> {
    completion.log_probs.iter().map(|each| each.chosen).collect()
}

fn batch_matches_alone<D: Device>(model: &impl LanguageModel<f32, D>) {
    let together = model.generate_batch(requests()).unwrap().finish().unwrap();
    for (request, found) in requests().into_iter().zip(together) {
        let alone = model.complete(request).unwrap();
        assert_eq!((&found.tokens, &found.finish), (&alone.tokens, &alone.finish));
        assert_close(&chosen(&found), &chosen(&alone), 1e-4, "log probabilities");
    }
}

fn each_row_gives_what_it_gives_alone<D: Device>(dev: &D) {
    batch_matches_alone(&gpt2(dev));
    batch_matches_alone(&llama(dev, "llama"));
    batch_matches_alone(&llama(dev, "qwen2"));
}

/// A model that knows nothing of padding, and notes the shape of each pass.
struct Plain {
    inner: AnyLlama,
    claims_padding: bool,
    passes: Mutex<Vec<(usize, usize)>>,
}

impl LanguageModel<f32, Cpu> for Plain {
    type Vocab = usize;
    type Width = usize;

    fn context(&self) -> usize {
        1000
    }

    fn device(&self) -> Cpu {
        self.inner.device()
    }

    fn head(&self) -> &LinearOf<usize, usize> {
        &self.inner.lm_head
    }

    fn takes_padding(&self) -> bool {
        self.claims_padding
    }

    fn run_layers(&self, tokens: &Tokens, cache: &mut LanguageCache) -> Result<PerToken<usize>> {
        self.passes.lock().unwrap().push((tokens.shape().0.0, tokens.shape().1.0));
        let x = self.inner.embeddings(tokens);
        let turned = Rotary::default().forward_at(&x, cache.len()).unsqueeze(Axis::<1>);
        let mixed = cache.layer(0).attend(&turned, &turned, &turned, Attention::new().causal());
        Ok(x + mixed.select(Axis::<1>, 0))
    }
}

fn plain(claims_padding: bool) -> Plain {
    Plain { inner: llama(&Cpu::default(), "mistral"), claims_padding, passes: Mutex::default() }
}

#[test]
fn a_model_that_takes_no_padding_gets_none() {
    batch_matches_alone(&plain(false));
    let false_claim = plain(true).generate_batch(requests()).unwrap().finish();
    assert_error(false_claim, ErrorKind::Argument, &["padding", "positions"]);
}

#[test]
fn finished_rows_leave_the_batch_and_long_prompts_run_in_pieces() {
    let model = plain(false);
    let requests = [2, 4, 1].map(|count| Request::new(&[1; 200], count));
    let mut steps = model.generate_batch(requests).unwrap();
    assert!(model.passes.lock().unwrap().is_empty());
    let order = Vec::from_iter(steps.by_ref().map(|step| step.unwrap().request));
    assert_eq!(order, [0, 1, 2, 0, 1, 1, 1]);
    assert_eq!(*model.passes.lock().unwrap(), [(3, 170), (3, 30), (2, 1), (1, 1), (1, 1)]);
    assert_eq!(steps.finish().unwrap()[1].tokens.len(), 4);
    assert!(model.generate_batch([]).unwrap().finish().unwrap().is_empty());
}

fn searches_agree_with_transformers<D: Device>(dev: &D) {
    let all: Value =
        serde_json::from_slice(&std::fs::read(fixture("decoders.json")).unwrap()).unwrap();
    let (gpt2, mistral) = (gpt2(dev), llama(dev, "mistral"));
    for case in all["searches"].as_array().unwrap() {
        match case["model"] == "gpt2" {
            true => search(&gpt2, &all, case),
            false => search(&mistral, &all, case),
        }
    }
}

fn search<D: Device>(model: &impl LanguageModel<f32, D>, all: &Value, case: &Value) {
    let prompts: Vec<Vec<i64>> = from_value(all["prompts"].clone()).unwrap();
    let ends: Vec<i64> = from_value(all["ends"].clone()).unwrap();
    let number = |key: &str| case[key].as_f64().unwrap_or(1.0);
    let requests = prompts.iter().map(|prompt| {
        Request::new(prompt, 10)
            .until(ends.clone())
            .repetition_penalty(number("repetition_penalty"))
    });
    let beams = Beams::new(number("num_beams") as usize).length_penalty(number("length_penalty"));
    let found = match &case["early_stopping"] {
        _ if case["num_beams"].is_null() => {
            let texts = model.generate_batch(requests).unwrap().finish().unwrap();
            Ok(texts.into_iter().map(|text| vec![text]).collect())
        }
        Value::Null => model.beam_search(requests, beams),
        Value::Bool(_) => model.beam_search(requests, beams.early_stopping()),
        _ => model.beam_search(requests, beams.exhaustive()),
    };
    for (texts, expected) in found.unwrap().iter().zip(case["results"].as_array().unwrap()) {
        let tokens = Vec::from_iter(texts.iter().map(|text| text.tokens.clone()));
        assert_eq!(Value::from(tokens), expected["tokens"], "{case}");
        let scores: Vec<f32> = from_value(expected["scores"].clone()).unwrap();
        let own = Vec::from_iter(texts.iter().map(|text| text.score).take(scores.len()));
        assert_close(&own, &scores, 1e-4, case);
    }
}

#[test]
fn a_seed_is_the_requests_own() {
    let model = gpt2(&Cpu::default());
    let (dev, warm) = (model.device(), Sampling::new().temperature(3.0));
    let request = || Request::new(&[1, 2], 20).sampling(warm).until([]);
    let batch = |seed| {
        dev.seed(seed);
        let texts = model.generate_batch([request(), request(), request().seed(7)]).unwrap();
        Vec::from_iter(texts.finish().unwrap().into_iter().map(|text| text.tokens))
    };
    let (first, other) = (batch(0), batch(1));
    assert_eq!(first, batch(0));
    assert!(first[0] != first[1] && first[0] != other[0] && first[2] == other[2]);
    dev.seed(7);
    assert_eq!(Vec::from_iter(model.generate(&[1, 2], 20, warm).unwrap().flatten()), first[2]);
}

#[test]
fn a_hook_steers_the_text_and_leaves_the_log_probabilities_the_models() {
    let (model, mut seen) = (gpt2(&Cpu::default()), Vec::new());
    let request = Request::new(&[1, 2], 3).top_log_probs(3).hook(|tokens, logits| {
        seen.push(tokens.to_vec());
        logits[tokens.len() + 5] = 1e9;
    });
    let text = model.complete(request).unwrap();
    assert_eq!(text.tokens, [7, 8, 9]);
    assert_eq!(seen, [&[1, 2][..], &[1, 2, 7], &[1, 2, 7, 8]]);

    let tokens = model.device().tensor_from_vec([1, 2, 7, 8], (Batch(1), Seq(4)));
    let all = model.forward(&tokens).select(Axis::<0>, 0).log_softmax(Axis::<1>);
    for (step, found) in (1..).zip(&text.log_probs) {
        let row = all.select(Axis::<0>, step);
        let (best, tokens) = row.topk(Axis::<0>, 3usize);
        let (own_tokens, own): (Vec<_>, Vec<_>) = found.top.iter().copied().unzip();
        assert_eq!(own_tokens, tokens.to_vec());
        assert_close(&own, &best.to_vec(), 1e-5, "the best");
        assert_close(&[found.chosen], &[row.to_vec()[step as usize + 6]], 1e-5, "the chosen");
    }
    assert_close(&[text.score], &[chosen(&text).iter().sum::<f32>()], 1e-6, "the score");
}

/// Each token is a piece of text, and the last is held back until the end.
#[derive(Clone)]
struct Pieces(&'static [&'static str], &'static str);

impl Detokenizer for Pieces {
    fn push(&mut self, token: i64) -> Result<String> {
        Ok(self.0[token as usize].into())
    }

    fn finish(&mut self) -> Result<String> {
        Ok(self.1.into())
    }
}

#[test]
fn a_stop_string_ends_the_text_however_tokens_divide_it() {
    let model = gpt2(&Cpu::default());
    let request = |stops: &[&str]| {
        let only_the_next = |tokens: &[i64], logits: &mut [f32]| {
            logits.fill(f32::NEG_INFINITY);
            logits[tokens.len() - 1] = 0.0;
        };
        let pieces = Pieces(&["añ", "ñ", "ñb c", "d"], "!");
        Request::new(&[1], 4).until([]).hook(only_the_next).text(pieces).stop(stops.to_vec())
    };
    for (stops, shown, finish) in [
        (&[][..], &["añ", "ñ", "ñb c", "d!"][..], Finish::Length),
        (&["ññb"], &["a", "", "ñ"], Finish::Stop("ññb".into())),
        (&[" c", "b "], &["añ", "ñ", "ñ"], Finish::Stop("b ".into())),
        (&["a"], &[""], Finish::Stop("a".into())),
        (&["ñx", "cd!?"], &["a", "ñ", "ññb ", "cd!"], Finish::Length),
        (&["d!"], &["añ", "ñ", "ñb c", ""], Finish::Stop("d!".into())),
    ] {
        let steps = model.generate_batch([request(stops)]).unwrap();
        assert_eq!(Vec::from_iter(steps.map(|step| step.unwrap().text)), shown);
        let mut beams = model.beam_search([request(stops)], Beams::new(2)).unwrap().remove(0);
        assert_eq!(beams.len(), 1);
        for whole in [model.complete(request(stops)).unwrap(), beams.remove(0)] {
            assert_eq!(
                (whole.text, whole.tokens.len(), whole.finish),
                (shown.concat(), shown.len(), finish.clone())
            );
        }
    }
}

#[test]
fn end_tokens_come_from_the_checkpoint() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    for file in ["config.json", "model.safetensors"] {
        std::fs::copy(fixture("gpt2").join(file), folder.path().join(file)).unwrap();
    }
    let with = |text: &str| {
        std::fs::write(folder.path().join("generation_config.json"), text).unwrap();
        Gpt2::<AnySize>::pretrained(&dev, folder.path()).unwrap()
    };
    assert_eq!(gpt2(&dev).end_tokens().unwrap(), [0]);
    assert_eq!(with(r#"{"do_sample": true}"#).end_tokens().unwrap(), [0]);
    let model = with(r#"{"eos_token_id": [3, 6]}"#);
    let counting =
        || Request::new(&[3, 3, 3, 3], 9).hook(|tokens, logits| logits[tokens.len()] = 1e9);
    let text = model.complete(counting()).unwrap();
    assert_eq!((text.tokens, text.finish), (vec![4, 5], Finish::EndToken(6)));

    let broken = with("{");
    assert_error(
        broken.complete(counting()),
        ErrorKind::Format,
        &["generation_config.json", "until"],
    );
    assert_eq!(broken.complete(counting().until([5])).unwrap().tokens, [4]);
}

#[test]
fn a_bad_request_is_an_error_that_names_it() {
    let model = gpt2(&Cpu::default());
    let good = || Request::new(&[1], 2);
    for (bad, kind, cause) in [
        (Request::new(&[], 2), ErrorKind::Argument, "no tokens"),
        (Request::new(&[23], 2), ErrorKind::Index, "token 23"),
        (Request::new(&[1; 40], 10), ErrorKind::Shape, "9 more, not 10"),
        (good().repetition_penalty(0.0), ErrorKind::Argument, "penalty"),
        (good().repetition_penalty(f64::NAN), ErrorKind::Argument, "penalty"),
        (good().sampling(Sampling::new().min_p(1.5)), ErrorKind::Argument, "min-p"),
        (good().stop(["a"]), ErrorKind::Argument, "`text`"),
        (good().text(Pieces(&[], "")).stop([""]), ErrorKind::Argument, "empty"),
    ] {
        assert_error(model.generate_batch([good(), bad]), kind, &["request 1", cause]);
    }
    for (value, cause) in [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "-inf")] {
        let spoiled = || [good(), good().hook(move |_, logits| logits.fill(value))];
        let mut steps = model.generate_batch(spoiled()).unwrap();
        assert_error(steps.next().unwrap(), ErrorKind::Argument, &["request 1", cause]);
        assert!(steps.next().is_none() && steps.finish().is_err());
        assert_error(
            model.beam_search(spoiled(), Beams::new(2)),
            ErrorKind::Argument,
            &["request 1", cause],
        );
    }
    for (request, beams, cause) in [
        (good(), Beams::new(0), "not 0"),
        (good(), Beams::new(usize::MAX), "1024"),
        (good(), Beams::new(2).length_penalty(f64::NAN), "length penalty"),
        (good().sampling(Sampling::new()), Beams::new(2), "greedy"),
    ] {
        assert_error(model.beam_search([request], beams), ErrorKind::Argument, &[cause]);
    }
}

#[test]
fn a_batch_can_hold_its_cache_in_f16_and_move_to_another_thread() {
    let model = llama(&Cpu::default(), "qwen3");
    let first_scores = |texts: Vec<Completion>| {
        Vec::from_iter(texts.iter().flat_map(|text| chosen(text).into_iter().take(2)))
    };
    let narrow = CachedDecoder::new(&model).cache_in_f16().generate(requests()).unwrap();
    let narrow = first_scores(
        std::thread::scope(|scope| scope.spawn(|| narrow.finish()).join()).unwrap().unwrap(),
    );
    let wide = first_scores(model.generate_batch(requests()).unwrap().finish().unwrap());
    assert_close(&narrow, &wide, 1e-2, "in f16");
    assert_ne!(narrow, wide);
}

#[test]
fn the_example_gives_a_prompt_the_same_text_in_a_batch() {
    let run = |arguments: &[&str]| {
        let mut generate = example("generate")?;
        generate.arg("--model").arg(fixture("gguf/halves-00001-of-00002.gguf"));
        Some(printed(generate.args(["--tokens", "6"]).args(arguments)))
    };
    for options in [&["--min-p", "0.1", "--repetition-penalty", "1.2"][..], &["--beams", "2"]] {
        let with = |prompts: &[&str]| run(&[options, prompts].concat());
        let Some(both) = with(&["--prompt", "ab", "--prompt", "b a b a"]) else { return };
        let alone = ["ab", "b a b a"].map(|prompt| with(&["--prompt", prompt]).unwrap());
        assert_eq!(both, alone.join("\n"));
    }

    let json = |more: &[&str]| -> Value {
        let arguments = [&["--prompt", "ab", "--greedy", "--json", "--top-log-probs", "1"], more];
        serde_json::from_str(&run(&arguments.concat()).unwrap()).unwrap()
    };
    let whole = json(&[]);
    assert_eq!(whole["top_log_probs"][0][0][1], whole["log_probs"][0]);
    let stopped = json(&["--stop", whole["text"].as_str().unwrap()]);
    assert_eq!([&stopped["text"], &stopped["finish"]], ["", "stop string"]);
}

#[test]
fn the_example_applies_an_adapter() {
    let Some(mut generate) = example("generate") else { return };
    let (folder, adapter) = (tempfile::tempdir().unwrap(), fixture("../lora/llama"));
    for file in ["config.json", "model.safetensors"] {
        std::fs::copy(fixture("llama").join(file), folder.path().join(file)).unwrap();
    }
    let words = String::from_iter(('a'..='r').map(|letter| format!("{letter}\n")));
    let vocabulary = format!("[PAD]\n[UNK]\n[MASK]\n[CLS]\n[SEP]\n{words}");
    std::fs::write(folder.path().join("vocab.txt"), vocabulary).unwrap();
    generate.arg("--model").arg(folder.path()).arg("--adapter").arg(&adapter);
    let output = printed(generate.args(["--prompt", "c a", "--greedy", "--json", "--tokens", "4"]));
    let found: Vec<f32> =
        from_value(serde_json::from_str::<Value>(&output).unwrap()["log_probs"].take()).unwrap();

    let mut model = llama(&Cpu::default(), "llama");
    let run = |model: &AnyLlama| chosen(&model.complete(Request::new(&[3, 7, 5, 4], 4)).unwrap());
    let plain = run(&model);
    load_adapter(&mut model, adapter).unwrap();
    assert_close(&found, &run(&model), 1e-5, "adapted");
    assert_ne!(plain, run(&model));
}
