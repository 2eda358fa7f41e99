//! What the encoders, T5 and Whisper make of unusual checkpoints and of bad input.

use serde_json::{Value, json};
use tensure::ErrorKind;
use tensure::models::resnet::Images;
use tensure::models::whisper::Transcription;
use tensure::models::*;
use tensure::nn::without_init;
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::families::{Reference, edited, load, sound};
use crate::fixture;
use crate::tiny::{Bottleneck, expected};

type Sentiment = TextClassifier<Bert<AnySize>>;

fn load_edited<M: Pretrained<Cpu>>(name: &str, edit: Value) -> tensure::Result<M> {
    M::from_pretrained(&Cpu::default(), edited(name, "config.json", &edit).path())
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    fn refused<M: Pretrained<Cpu>>(name: &str, kind: ErrorKind, key: &str, value: Value) {
        assert_error(load_edited::<M>(name, json!({key: value})), kind, &[key]);
    }
    use ErrorKind::{Argument, Format};
    refused::<Sentiment>("bert_text", Argument, "add_cross_attention", json!(true));
    refused::<Sentiment>("bert_text", Format, "id2label", json!({"0": "a", "2": "b"}));
    refused::<Sentiment>("bert_text", Format, "classifier_dropout", json!(2));
    refused::<Sentiment>(
        "bert_tokens",
        Argument,
        "architectures",
        json!(["BertForTokenClassification"]),
    );
    refused::<Roberta<AnySize>>("roberta_text", Argument, "model_type", json!("bert"));
    refused::<Roberta<AnySize>>(
        "roberta_text",
        Argument,
        "position_embedding_type",
        json!("relative_key"),
    );
    refused::<Roberta<AnySize>>("roberta_text", Format, "pad_token_id", json!(10));
    refused::<DistilBert<AnySize>>("distilbert_text", Argument, "activation", json!("mish"));
    refused::<DistilBert<AnySize>>("distilbert_text", Format, "n_heads", json!(null));
    refused::<Vit<AnySize>>("vit", Argument, "num_channels", json!(1));
    refused::<Vit<AnySize>>("vit", Format, "image_size", json!([7, 9]));
    refused::<T5<AnySize>>("t5", Argument, "feed_forward_proj", json!("gated-mish"));
    refused::<T5<AnySize>>("t5", Argument, "relative_attention_num_buckets", json!(2));
    refused::<Whisper<AnySize>>("whisper", Argument, "quantization_config", json!({"bits": 4}));

    let five = load_edited::<TokenClassifier<Bert<AnySize>, Const<5>>>("bert_tokens", json!({}));
    assert_error(five, ErrorKind::Shape, &["num_labels", " 3,", "5"]);
}

#[test]
fn the_aliases_have_their_checkpoints_parameter_counts() {
    fn count<M: Pretrained<Cpu>>() -> usize {
        let build = || M::from_config(&Cpu::default(), &ConfigFile::default());
        without_init(build).unwrap().parameter_count()
    }
    assert_eq!([count::<DistilBertBase>(), count::<VitBase>()], [66_362_880, 86_567_656]);
    assert_eq!([count::<T5Small>(), count::<FlanT5Small>()], [60_506_624, 76_961_152]);
    // transformers counts the encoder's sinusoids too.
    assert_eq!(count::<WhisperTiny>() + 1500 * 384, 37_760_640);
}

#[test]
fn a_new_head_keeps_the_pooler_and_alone_is_trained() {
    let (dev, folder) = (Cpu::default(), fixture("families/bert_text"));
    let mut model = Sentiment::with_new_head(&dev, &folder, ["cat", "dog"]).unwrap();
    let (tokens, mask) = Reference::of("bert_text", &dev).text();
    let pooled = |model: &Sentiment| model.head.pool(&model.encoder.forward(&tokens)).to_vec();
    assert_eq!(pooled(&model), pooled(&load("bert_text", &dev)));
    let trained = model.named_parameters().into_iter().filter(|it| it.is_trainable());
    let names = [
        "bert.pooler.dense.weight",
        "bert.pooler.dense.bias",
        "classifier.weight",
        "classifier.bias",
    ];
    assert_eq!(Vec::from_iter(trained.map(|it| it.name().to_owned())), names);

    // What it saves is a checkpoint.
    model.eval();
    let saved = edited("bert_text", "config.json", &json!({"id2label": {"0": "cat", "1": "dog"}}));
    model.save(saved.path().join("model.safetensors")).unwrap();
    let wide = Sentiment::pretrained(&dev, saved.path()).unwrap().to_dtype::<f64>().to_device(&dev);
    let logits = model.classify(&tokens, Some(&mask), None).to_vec();
    assert_close(&wide.classify(&tokens, Some(&mask), None).to_vec(), &logits, 1e-4, "saved");

    // This checkpoint is a bare encoder.
    let bare = Sentiment::with_new_head(&dev, fixture("bert"), 0..2).unwrap();
    let weights = StateDict::open(fixture("bert/model.safetensors")).unwrap();
    assert_eq!(
        bare.head.pooler.weight.tensor().to_vec(),
        crate::values::<f32>(&weights, "pooler.dense.weight")
    );
    let three = TokenClassifier::<Bert<AnySize>, Const<3>>::with_new_head(&dev, folder, 0..2);
    assert_error(three, ErrorKind::Shape, &["2 labels", "3"]);
}

#[test]
fn bodies_load_from_under_their_heads_and_models_convert() {
    let dev = Cpu::default();
    let images: Images<usize, usize> = Reference::of("vit", &dev).get("pixel_values");
    let (vit, body): (Vit<AnySize>, vit::Body<AnySize>) = (load("vit", &dev), load("vit", &dev));
    assert_eq!(body.forward(&images).to_vec(), vit.to_device(&dev).body.forward(&images).to_vec());

    let (t5, given) =
        (load::<T5<AnySize>, _>("t5", &dev).to_device(&dev), Reference::of("whisper", &dev));
    assert!(t5.lm_head.weight.is_tied_to(&t5.shared.weight));
    let whisper = load::<Whisper<AnySize>, _>("whisper", &dev).to_device(&dev);
    assert_eq!(
        whisper.transcribe(&sound(&given), &Transcription::new()).unwrap(),
        given.rows("detected")
    );
}

#[test]
fn resnets_parts_give_what_the_whole_does() {
    let dev = Cpu::default();
    let body = ResNet::<Bottleneck>::pretrained(&dev, fixture("bottleneck")).unwrap().body;
    let images: Images<usize, usize> = expected("bottleneck").get(&dev, "input").unwrap();
    let (first, _, third, last) = body.feature_maps(&images);
    assert_eq!(body.layer1.first.forward(&body.stem.forward(&images)).to_vec(), first.to_vec());
    assert_eq!(
        body.layer4.rest[0].forward(&body.layer4.first.forward(&third)).to_vec(),
        last.to_vec()
    );
    assert_eq!(last.global_avg_pool2d().to_vec(), body.forward(&images).to_vec());
}

#[test]
fn input_of_the_wrong_size_names_both_sizes() {
    let (dev, shape) = (Cpu::default(), ErrorKind::Shape);
    let text = |len| dev.full_like((Batch(1), Seq(len)), 5);
    let roberta: Roberta<AnySize> = load("roberta_text", &dev);
    assert!(roberta.try_forward(&text(8)).is_ok());
    assert_error(roberta.try_forward(&text(9)), shape, &["9 tokens", "of 8"]);
    let distil: DistilBert<AnySize> = load("distilbert_text", &dev);
    assert_error(distil.try_forward(&text(11)), shape, &["11 tokens", "of 10"]);
    let images: Images<usize, usize> = dev.zeros_like((Batch(1), Const, 7, 8));
    assert_error(load::<Vit<AnySize>, _>("vit", &dev).try_forward(&images), shape, &["7×8", "7×7"]);

    let t5: T5<AnySize> = load("t5", &dev);
    assert_error(
        t5.decoding().generate([Request::new(&[], 1)]),
        ErrorKind::Argument,
        &["no tokens"],
    );
    assert_error(t5.decoding().generate([Request::new(&[23], 1)]), ErrorKind::Index, &["23"]);
    let mut cache = t5.decoder.cache(&t5.encode(&text(3), None), None);
    assert!(t5.try_forward_cached(&dev.zeros_like((Batch(2), Seq(1))), &mut cache).is_err());
    assert_error(cache.try_reorder(&[1]), ErrorKind::Index, &["no row 1"]);
    assert_eq!((cache.len(), cache.batch()), (0, Batch(1)));

    let whisper: Whisper<AnySize> = load("whisper", &dev);
    let (silence, plain) = (|frames| dev.zeros_like((Batch(1), 5, frames)), Transcription::new());
    assert_error(whisper.transcribe(&silence(11usize), &plain), shape, &["11 frames", "12"]);
    assert_error(whisper.transcribe(&silence(12), &plain.clone().max_tokens(14)), shape, &["16"]);
    assert_error(
        whisper.transcribe(&silence(12), &plain.language("xx")),
        ErrorKind::Argument,
        &["xx"],
    );
}

#[test]
fn whispers_prompt_follows_the_checkpoint() {
    let (dev, plain) = (Cpu::default(), Transcription::new());
    let prompt = |edit: Value, options: &Transcription| {
        let folder = edited("whisper", "generation_config.json", &edit);
        let model = Whisper::<AnySize>::pretrained(&dev, folder.path())?;
        Ok(model.decoding(&dev.zeros_like((Batch(1), 5, 12usize)))?.prompts(options)?.remove(0))
    };
    let tuned = json!({"language": "french", "task": "translate"});
    assert_eq!(prompt(tuned.clone(), &plain).unwrap(), [16, 19, 20, 22]);
    assert_eq!(prompt(tuned, &plain.clone().language("<|de|>")).unwrap(), [16, 18, 20, 22]);
    let forced = json!({"forced_decoder_ids": [[1, 19], [2, 20]]});
    assert_eq!(prompt(forced, &plain).unwrap(), [16, 19, 20, 22]);
    let english =
        json!({"lang_to_id": null, "is_multilingual": false, "forced_decoder_ids": [[1, 22]]});
    assert_eq!(prompt(english.clone(), &plain.clone().language("en")).unwrap(), [16, 22]);
    assert_error(prompt(english, &plain.translate()), ErrorKind::Argument, &["translate"]);
}
