//! What a loaded model is, and how a checkpoint that does not fit is refused.

use tensure::ErrorKind;
use tensure::models::resnet::Images;
use tensure::models::*;
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::tiny::{Bottleneck, expected};
use crate::{fixture, values};

fn edited(name: &str, from: &str, to: &str) -> ConfigFile {
    let text = std::fs::read_to_string(fixture(name).join("config.json")).unwrap();
    assert!(text.contains(from));
    ConfigFile::parse(&text.replace(from, to)).unwrap()
}

#[test]
fn a_config_that_disagrees_with_the_type_names_both_sizes() {
    let dev = Cpu::default();
    let sizes = |key, fixed| [key, " 12,", fixed];
    assert_error(
        <MiniLm>::from_pretrained(&dev, fixture("bert")),
        ErrorKind::Shape,
        &sizes("hidden_size", "384"),
    );
    assert_error(
        <Gpt2Small>::from_pretrained(&dev, fixture("gpt2")),
        ErrorKind::Shape,
        &sizes("n_embd", "768"),
    );
    assert_error(
        <SmolLm2>::from_pretrained(&dev, fixture("llama")),
        ErrorKind::Shape,
        &sizes("hidden_size", "576"),
    );
    assert_error(
        <ResNet18>::from_pretrained(&dev, fixture("basic")),
        ErrorKind::Shape,
        &["num_features", " 7,", "512"],
    );
}

#[test]
fn settings_that_would_give_wrong_results_are_refused() {
    let build =
        |from, to| Llama::<AnySize>::from_config(&Cpu::default(), &edited("llama3", from, to));
    assert_error(build("\"llama\"", "\"gemma\""), ErrorKind::Argument, &["gemma", "llama"]);
    assert_error(build("\"llama3\"", "\"yarn\""), ErrorKind::Argument, &["yarn"]);
    assert_error(build("silu", "mystery"), ErrorKind::Argument, &["mystery"]);
    assert_error(build("layers\": 2", "layers\": 2000000000"), ErrorKind::Format, &["limit"]);
    assert_error(build("heads\": 4", "heads\": 0"), ErrorKind::Format, &["num_attention_heads"]);
    assert_error(build("\"vocab_size", "\"other"), ErrorKind::Format, &["no `vocab_size`"]);
}

#[test]
fn the_aliases_have_their_checkpoints_parameter_counts() {
    fn count<M: Pretrained<Cpu>>() -> usize {
        let build = || M::from_config(&Cpu::default(), &ConfigFile::default());
        tensure::nn::without_init(build).unwrap().parameter_count()
    }
    assert_eq!([count::<ResNet18>(), count::<ResNet50>()], [11_689_512, 25_557_032]);
    assert_eq!(count::<Gpt2Small>(), 124_439_808);
}

#[test]
#[cfg(target_pointer_width = "64")]
fn layers_are_random_again_after_without_init() {
    let dev = Cpu::default();
    let skipped = tensure::nn::without_init(|| Embedding::<1_000_000, 1_000_000>::new(&dev));
    assert_eq!(skipped.forward(&dev.tensor([3])).abs().max().item(), 0.0);
    assert_eq!(
        Linear::<3, 2>::new(&dev).weight.tensor().array(),
        Linear::<3, 2>::new(&Cpu::default()).weight.tensor().array()
    );
}

#[test]
fn a_step_changes_only_the_unfrozen_part() {
    let dev = Cpu::default();
    let mut model = ResNet::<Bottleneck>::from_pretrained(&dev, fixture("bottleneck")).unwrap();
    let images: Images<usize, usize> = expected("bottleneck").get(&dev, "input").unwrap();
    let wide = model.to_dtype::<f64>().to_device(&dev).forward(&images.to_dtype());
    assert_close(&wide.to_vec(), &model.forward(&images).to_vec(), 1e-4, "f64");

    let before = model.state_dict().unwrap();
    model.body.layer4.last_block().unfreeze();
    let gradients = model.forward(&images).square().sum().backward();
    AdamW::new(0.1).step(&mut model, &gradients).unwrap();
    let after = model.state_dict().unwrap();
    for name in before.names().filter(|name| !name.ends_with("tracked")) {
        let trained = name.starts_with("layer4.1.") && !name.contains("running");
        assert_eq!(values::<f32>(&before, name) != values::<f32>(&after, name), trained, "{name}");
    }
}

#[test]
fn a_saved_gpt2_loads_as_a_checkpoint() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let model = Gpt2::<AnySize>::from_pretrained(&dev, fixture("gpt2")).unwrap();
    let load = || Gpt2::<AnySize>::from_pretrained(&dev, folder.path());
    std::fs::copy(fixture("gpt2/config.json"), folder.path().join("config.json")).unwrap();
    assert_error(load(), ErrorKind::Io, &["has no model.safetensors"]);

    model.save(folder.path().join("model.safetensors")).unwrap();
    let tokens: Tokens = expected("gpt2").get(&dev, "input").unwrap();
    assert_eq!(
        load().unwrap().to_device(&dev).forward(&tokens).to_vec(),
        model.forward(&tokens).to_vec()
    );
}

#[test]
fn half_weights_save_move_convert_and_train_as_wide_ones() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let load =
        |options| Llama::<AnySize>::from_pretrained_with(&dev, fixture("llama"), options).unwrap();
    let (half, mut wide) = (load(LoadOptions::new().keep_half()), load(LoadOptions::new()));
    let tokens: Tokens = expected("llama").get(&dev, "input").unwrap();
    let logits = wide.forward(&tokens).to_vec();

    let mut moved = half.to_device(&dev).clone();
    assert_eq!(moved.named_parameters()[0].held_dtype(), bf16::DTYPE);
    assert!(moved.lm_head.weight.is_tied_to(&moved.embed_tokens.weight));
    assert_eq!(moved.lm_head.weight.tensor().to_vec(), wide.lm_head.weight.tensor().to_vec());
    assert_close(&half.to_dtype::<f64>().forward(&tokens).to_vec(), &logits, 1e-4, "f64");
    assert_close(&half.to_dtype::<bf16>().forward(&tokens).to_vec(), &logits, 0.3, "bf16");

    let path = folder.path().join("half.safetensors");
    half.save(&path).unwrap();
    wide.load(&path).unwrap();
    for model in [&mut moved, &mut wide] {
        model.unfreeze();
        let gradients = model.forward(&tokens).square().mean().backward();
        Sgd::new(1e-4).step(model, &gradients).unwrap();
    }
    assert_eq!(moved.forward(&tokens).to_vec(), wide.forward(&tokens).to_vec());
    assert_ne!(moved.forward(&tokens).to_vec(), logits);
    assert_eq!(half.forward(&tokens).to_vec(), logits);
}
