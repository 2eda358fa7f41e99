//! The encoders, T5 and Whisper on tiny random checkpoints, against what transformers computes.

use serde_json::{Value, json};
use tempfile::TempDir;
use tensure::models::whisper::Transcription;
use tensure::models::*;
use tensure::prelude::*;

use crate::common::assert_close;
use crate::{fixture, on_every_device, values};

on_every_device!(each_family_matches_transformers, t5_generates, whisper_transcribes);

type Values<D> = Tensor<DynShape, f32, D>;

/// What transformers was given and what it computed, on a device.
pub struct Reference<D> {
    pub state: StateDict,
    pub dev: D,
}

impl<D: Device> Reference<D> {
    pub fn of(name: &str, dev: &D) -> Self {
        let path = fixture(&format!("families/{name}/expected.safetensors"));
        Self { state: StateDict::open(path).unwrap(), dev: dev.clone() }
    }

    pub fn get<S: Shape, E: Element>(&self, name: &str) -> Tensor<S, E, D> {
        self.state.get(&self.dev, name).unwrap()
    }

    pub fn text(&self) -> (Tokens<D>, Mask<D>) {
        (self.get("input_ids"), self.get("attention_mask"))
    }

    fn segments(&self) -> Option<Tokens<D>> {
        self.state.contains("token_type_ids").then(|| self.get("token_type_ids"))
    }

    /// The texts without their padding.
    pub fn prompts(&self) -> Vec<Vec<i64>> {
        let (tokens, mask) = self.text();
        let (len, tokens, mask) = (tokens.shape().1.0, tokens.to_vec(), mask.to_vec());
        let real = |(row, mask): (&[i64], &[bool])| {
            row[..mask.iter().filter(|&&is_real| is_real).count()].to_vec()
        };
        tokens.chunks(len).zip(mask.chunks(len)).map(real).collect()
    }

    /// The texts `name.0`, `name.1` and so on.
    pub fn rows(&self, name: &str) -> Vec<Vec<i64>> {
        let rows = self.state.part(name);
        rows.names().map(|row| values(&rows, row)).collect()
    }

    fn check_states<Width: Dim>(&self, name: &str, states: &[PerToken<Width, f32, D>]) {
        let all = Vec::from_iter(states.iter().flat_map(Tensor::to_vec));
        assert_close(&all, &values::<f32>(&self.state, name), 1e-4, name);
    }

    /// Checks the weights of attention in the second block, which has this input.
    fn check_attention(
        &self,
        layer: &layers::AttentionLayer<usize, usize, f32, D>,
        x: &PerToken<usize, f32, D>,
    ) {
        let weights = layer.weights(x, x, Attention::new().key_mask(&self.text().1));
        assert_close(&weights.to_vec(), &values::<f32>(&self.state, "attentions"), 1e-4, "weights");
    }
}

/// A copy of a tiny checkpoint with some keys of one file replaced.
pub fn edited(name: &str, file: &str, edit: &Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fixture("families").join(name).read_dir().unwrap().flatten() {
        std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join(file);
    let mut settings: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    settings.as_object_mut().unwrap().extend(edit.as_object().unwrap().clone());
    std::fs::write(path, settings.to_string()).unwrap();
    folder
}

pub fn load<M: Pretrained<D>, D: Device>(name: &str, dev: &D) -> M {
    M::from_pretrained(dev, fixture("families").join(name)).unwrap()
}

/// Checks the logits that `run` gives, what `parts` checks, every parameter's gradient, and where
/// each dropout acts.
fn check<M: Pretrained<D>, D: Device>(
    dev: &D,
    name: &str,
    run: impl Fn(&M, &Reference<D>) -> Values<D>,
    parts: impl Fn(&M, &Reference<D>),
) {
    let (mut model, reference) = (load::<M, D>(name, dev), Reference::of(name, dev));
    let expected = |key: &str| values::<f32>(&reference.state, key);
    assert_close(&run(&model, &reference).to_vec(), &expected("output"), 1e-4, name);
    parts(&model, &reference);

    model.unfreeze();
    let output = run(&model, &reference);
    let upstream: Values<D> = dev.arange_like(&output);
    let gradients = (output * upstream.cos()).sum().backward();
    let (mut parameters, all) = (model.named_parameters(), expected("gradients"));
    parameters.sort_by(|a, b| a.name().cmp(b.name()));
    let mut rest = &all[..];
    for parameter in parameters {
        let found = gradients.get(&parameter.tensor::<DynShape, f32, D>()).to_vec();
        let wanted = rest.split_off(..found.len()).unwrap();
        assert_close(&found, wanted, 1e-3, format!("{name}: {}", parameter.name()));
    }
    assert!(rest.is_empty(), "{name}");

    // With a probability of 1, dropout is not random.
    let dropped = reference.state.part("dropped");
    for key in dropped.names() {
        let edit = dropped.names().map(|other| (other, json!(f64::from(other == key)))).collect();
        let mut model = M::from_pretrained(dev, edited(name, "config.json", &edit).path()).unwrap();
        model.train();
        let what = format!("{name}: {key}");
        assert_close(&run(&model, &reference).to_vec(), &values::<f32>(&dropped, key), 1e-4, what);
    }
}

macro_rules! classify {
    () => {
        |model, given| {
            let (tokens, mask) = given.text();
            model.classify(&tokens, Some(&mask), given.segments().as_ref()).into_dyn()
        }
    };
}

fn each_family_matches_transformers<D: Device>(dev: &D) {
    check::<TextClassifier<Bert<AnySize, f32, D>>, D>(
        dev,
        "bert_text",
        classify!(),
        |model, given| {
            let (bert, (tokens, mask)) = (&model.encoder, given.text());
            let words = bert.embeddings.word_embeddings.forward(&tokens);
            let states = bert.hidden_states(&words, Some(&mask), given.segments().as_ref());
            given.check_states("hidden_states", &states);
            given.check_attention(&bert.layers[1].attention, &states[1]);
            assert_eq!(model.labels, ["no", "maybe", "yes"]);
        },
    );
    check::<TokenClassifier<Bert<AnySize, f32, D>, Const<3>>, D>(
        dev,
        "bert_tokens",
        classify!(),
        |_, _| (),
    );
    check::<TextClassifier<Roberta<AnySize, f32, D>>, D>(
        dev,
        "roberta_text",
        classify!(),
        |model, given| {
            let (roberta, (tokens, mask)) = (&model.encoder, given.text());
            let words = roberta.embeddings.word_embeddings.forward(&tokens);
            given.check_states("hidden_states", &roberta.hidden_states(&words, Some(&mask), None));
        },
    );
    // These two have `pytorch_model.bin`, whole and in shards.
    check::<TextClassifier<DistilBert<AnySize, f32, D>>, D>(
        dev,
        "distilbert_text",
        classify!(),
        |model, given| {
            let (distil, (tokens, mask)) = (&model.encoder, given.text());
            let words = distil.embeddings.word_embeddings.forward(&tokens);
            given.check_states("hidden_states", &distil.hidden_states(&words, Some(&mask)));
        },
    );
    check::<TokenClassifier<DistilBert<AnySize, f32, D>>, D>(
        dev,
        "distilbert_tokens",
        classify!(),
        |_, _| (),
    );

    let images =
        |given: &Reference<D>| given.get::<(Batch, Const<3>, usize, usize), f32>("pixel_values");
    check::<Vit<AnySize, f32, D>, D>(
        dev,
        "vit",
        |model, given| model.forward(&images(given)).into_dyn(),
        |model, given| {
            let first = model.body.embeddings.forward(&images(given));
            given.check_states("hidden_states", &model.body.hidden_states(&first));
        },
    );
    t5(dev, "t5");
    t5(dev, "flan_t5");
    whisper(dev);
}

fn t5<D: Device>(dev: &D, name: &str) {
    let run = |model: &T5<AnySize, f32, D>, given: &Reference<D>| {
        let (tokens, mask) = given.text();
        model.forward(&tokens, Some(&mask), &given.get("decoder_input_ids")).into_dyn()
    };
    check(dev, name, run, |model, given| {
        let ((tokens, mask), answer) =
            (given.text(), given.get::<(Batch, Seq), _>("decoder_input_ids"));
        let states = model.encoder.hidden_states(&model.shared.forward(&tokens), Some(&mask));
        given.check_states("encoder_hidden_states", &states);
        let mut cache = model.decoder.cache(states.last().unwrap(), Some(&mask));
        let states = model.decoder.hidden_states(&model.shared.forward(&answer), &mut cache);
        given.check_states("decoder_hidden_states", &states);

        cache.truncate(4);
        let end = model.forward_cached(&answer.narrow(Axis::<1>, 4, Seq(7)), &mut cache);
        let whole = model.logits(&states.last().unwrap().narrow(Axis::<1>, 4, Seq(7)));
        assert_close(&end.to_vec(), &whole.to_vec(), 1e-4, "after a cache");
    });
}

pub fn sound<D: Device>(given: &Reference<D>) -> Tensor<(Batch, usize, usize), f32, D> {
    given.get("input_features")
}

fn whisper<D: Device>(dev: &D) {
    let run = |model: &Whisper<AnySize, f32, D>, given: &Reference<D>| {
        model.forward(&sound(given), &given.get("decoder_input_ids")).into_dyn()
    };
    check(dev, "whisper", run, |model, given| {
        let states = model.encoder.hidden_states(&model.encoder.embed(&sound(given)));
        given.check_states("encoder_hidden_states", &states);
        let mut cache = model.decoder.cache(states.last().unwrap());
        let text: Tokens<D> = given.get("decoder_input_ids");
        let words = model.decoder.embed_tokens.forward(&text);
        given.check_states(
            "decoder_hidden_states",
            &model.decoder.hidden_states(&words, &mut cache),
        );
    });
}

pub fn tokens_of(texts: Vec<Completion>) -> Vec<Vec<i64>> {
    texts.into_iter().map(|text| text.tokens).collect()
}

pub fn best_of(beams: Vec<Vec<Completion>>) -> Vec<Vec<i64>> {
    beams.into_iter().map(|mut texts| texts.remove(0).tokens).collect()
}

fn t5_generates<D: Device>(dev: &D) {
    for name in ["t5", "flan_t5"] {
        let (model, given) = (load::<T5<AnySize, f32, D>, D>(name, dev), Reference::of(name, dev));
        let (prompts, greedy) = (given.prompts(), given.rows("greedy"));
        let request = |prompt: &Vec<i64>| Request::new(prompt, 12).repetition_penalty(1.5);
        let answer = |prompts: &[Vec<i64>]| {
            tokens_of(
                model.decoding().generate(prompts.iter().map(request)).unwrap().finish().unwrap(),
            )
        };
        assert_eq!(answer(&prompts), greedy, "{name}");
        assert_eq!(answer(&prompts[1..2]), greedy[1..2], "{name}, alone");
        let beams = model.decoding().beam_search(prompts.iter().map(request), Beams::new(3));
        assert_eq!(best_of(beams.unwrap()), given.rows("beams"), "{name}");
    }
}

fn whisper_transcribes<D: Device>(dev: &D) {
    let model = load::<Whisper<AnySize, f32, D>, D>("whisper", dev);
    let (given, plain) = (Reference::of("whisper", dev), Transcription::new());
    let transcribe = |options| model.transcribe(&sound(&given), &options).unwrap();
    assert_eq!(transcribe(plain.clone()), given.rows("detected"));
    assert_eq!(transcribe(plain.clone().language("French").translate()), given.rows("translated"));

    let decoding = model.decoding(&sound(&given)).unwrap();
    let codes = values::<i64>(&given.state, "languages").into_iter();
    let codes = Vec::from_iter(codes.map(|token| ["en", "de", "fr"][token as usize - 17]));
    assert_eq!(decoding.languages().unwrap(), codes);
    let prompts = decoding.prompts(&plain.language("de")).unwrap();
    assert_eq!(prompts, [[16, 18, 21, 22]; 3]);
    let beams = decoding.beam_search(prompts.iter().map(|it| Request::new(it, 12)), Beams::new(3));
    assert_eq!(best_of(beams.unwrap()), given.rows("beams"));
}
