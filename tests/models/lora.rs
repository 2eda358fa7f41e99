//! Adapters in PEFT's format, against what PEFT computes from them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tensure::ErrorKind;
use tensure::io::LoraAdapter;
use tensure::models::*;
use tensure::nn::merge_lora;
use tensure::prelude::*;

use crate::common::{assert_close, assert_error};
use crate::{fixture, on_every_device, values};

on_every_device!(gpt2, llama, encoder_block);

const WEIGHTS: &str = "adapter_model.safetensors";

fn adapter(name: &str) -> PathBuf {
    fixture("../lora").join(name)
}

fn expected(name: &str) -> StateDict {
    StateDict::open(adapter(name).join("expected.safetensors")).unwrap()
}

/// Loads PEFT's adapter, saves it, and trains from what it saved. `tests/fixtures/lora/adapters.py`
/// can have PEFT load those files.
fn check<M: Module + Clone, D: Device>(
    name: &str,
    base: M,
    load: impl Fn(&mut M, &Path) -> tensure::Result<()>,
    save: impl Fn(&M, &Path) -> tensure::Result<()>,
    run: impl Fn(&M) -> Tensor<DynShape, f32, D>,
) -> M {
    let backend = if std::any::type_name::<D>().ends_with("Cpu") { "lora" } else { "lora-opencl" };
    let saved = Path::new(env!("CARGO_TARGET_TMPDIR")).join(backend).join(name);
    let (mut loaded, mut model, expected) = (base.clone(), base, expected(name));
    load(&mut loaded, &adapter(name)).unwrap();
    assert_close(&run(&loaded).to_vec(), &values::<f32>(&expected, "output"), 1e-4, name);

    save(&loaded, &saved).unwrap();
    let [ours, theirs] =
        [&saved, &adapter(name)].map(|at| StateDict::open(at.join(WEIGHTS)).unwrap());
    assert_eq!(Vec::from_iter(ours.names()), Vec::from_iter(theirs.names()));
    for tensor in theirs.names() {
        assert_eq!(values::<f32>(&ours, tensor), values::<f32>(&theirs, tensor), "{tensor}");
    }

    load(&mut model, &saved).unwrap();
    let mut optimizer = Sgd::new(0.1);
    let losses = [(); 4].map(|()| {
        let output = run(&model);
        let target: Tensor<DynShape, f32, D> = output.device().arange_like(&output);
        let loss = (output - target.cos()).square().mean();
        optimizer.step(&mut model, &loss.clone().backward()).unwrap();
        loss.item()
    });
    assert_close(&losses, &values::<f32>(&expected, "losses"), 1e-4, name);
    loaded
}

fn language<D: Device, M>(dev: &D, name: &str) -> (M, Tokens<D>)
where
    M: Pretrained<D> + Clone + Forward<Tokens<D>, Output = PerToken<usize, f32, D>>,
{
    let tokens: Tokens<D> = expected(name).get(dev, "input").unwrap();
    let base = M::from_pretrained_with(dev, fixture(name), LoadOptions::new().keep_half()).unwrap();
    let load = |model: &mut M, folder: &Path| load_adapter(model, folder);
    let save = |model: &M, folder: &Path| save_adapter(model, folder, name);
    (check(name, base, load, save, |model| model.forward(&tokens).into_dyn()), tokens)
}

/// Its layers are transposed in checkpoints. It has several ranks and alphas, and trains biases and
/// two whole layers.
fn gpt2<D: Device>(dev: &D) {
    let (mut model, tokens) = language::<D, Gpt2<AnySize, f32, D>>(dev, "gpt2");
    merge_lora(&mut model).unwrap();
    let output = values::<f32>(&expected("gpt2"), "output");
    assert_close(&model.forward(&tokens).to_vec(), &output, 1e-4, "merged");
}

/// Its weights are held in bf16. It is rank-stabilised, and adapts the tied head too.
fn llama<D: Device>(dev: &D) {
    _ = language::<D, Llama<AnySize, f32, D>>(dev, "llama");
}

fn encoder_block<D: Device>(dev: &D) {
    let (mut base, expected) = (EncoderBlock::<8, 2, 12, f32, D>::new(dev), expected("block"));
    base.load_state_dict(&expected.part("base"), LoadOptions::new()).unwrap();
    base.eval();
    let x: Tensor<Rank3<2, 5, 8>, f32, D> = expected.get(dev, "input").unwrap();
    check(
        "block",
        base,
        |model, folder| LoraAdapter::open(folder)?.attach(model),
        |model, folder| LoraAdapter::of(model)?.save(folder),
        |model| model.forward(&x).into_dyn(),
    );
}

#[test]
fn an_attention_s_last_projection_follows_the_attention_and_the_file_s_version() {
    let change = |settings: Value| {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("config.json");
        std::fs::write(&config, settings.to_string()).unwrap();
        let mut block = EncoderBlock::<8, 2, 12>::new(&Cpu::default());
        block.self_attn.out_proj.weight.set(&Cpu::default().zeros());
        let adapter = LoraAdapter::open_files(config, adapter("block").join(WEIGHTS)).unwrap();
        adapter.attach(&mut block).unwrap();
        block.self_attn.out_proj.weight.tensor().to_vec()
    };
    let twice = change(json!({ "peft_version": "0.22.0", "lora_alpha": 16 }));
    assert_eq!(change(json!({ "peft_version": "0.17.1" })), twice);
    assert_eq!(
        change(json!({ "peft_version": "1.0.0", "alpha_pattern": { "self_attn": 16 } })),
        twice
    );
    assert_ne!(change(json!({ "peft_version": "0.21.1.dev0" })), twice);
}

#[test]
fn a_vit_s_adapter_has_the_paths_of_transformers_layers() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let mut base = Vit::<AnySize>::pretrained(&dev, fixture("families/vit")).unwrap();
    let mut model = base.clone();
    let targets = ["0.attention.attention.key", "0.attention.output.dense", "0.output.dense"];
    tensure::nn::Lora::new(1).targets(targets).attach(&mut model).unwrap();
    save_adapter(&model, &folder, "vit").unwrap();
    let saved = StateDict::open(folder.path().join(WEIGHTS)).unwrap();
    let layers = saved.part("base_model.model.vit.layers.0");
    let layers =
        Vec::from_iter(layers.names().filter_map(|name| name.strip_suffix(".lora_A.weight")));
    assert_eq!(layers, ["attention.k_proj", "attention.o_proj", "mlp.fc2"]);
    load_adapter(&mut base, folder.path()).unwrap();
    assert_eq!(base.summary().to_string(), model.summary().to_string());
}

/// Loads the Llama's adapter with one more setting, and its tensors changed.
fn load_changed(key: &str, value: Value, change: impl Fn(&mut StateDict)) -> tensure::Result<()> {
    let (folder, file) = (tempfile::tempdir().unwrap(), "adapter_config.json");
    let config = std::fs::read(adapter("llama").join(file)).unwrap();
    let mut config: Value = serde_json::from_slice(&config).unwrap();
    config[key] = value;
    std::fs::write(folder.path().join(file), config.to_string()).unwrap();
    let mut weights = StateDict::open(adapter("llama").join(WEIGHTS))?;
    change(&mut weights);
    weights.save(folder.path().join(WEIGHTS))?;
    let mut model = Llama::<AnySize>::pretrained(&Cpu::default(), fixture("llama"))?;
    let count = model.parameter_count();
    load_adapter(&mut model, folder.path())
        .inspect_err(|_| assert_eq!(model.parameter_count(), count))
}

#[test]
fn a_setting_that_is_not_implemented_is_named() {
    let settings = json!({
        "peft_type": "IA3", "use_dora": true, "lora_bias": true, "init_lora_weights": "pissa",
        "layer_replication": [[0, 1]], "alora_invocation_tokens": [3], "trainable_token_indices": [1],
        "target_parameters": ["experts"], "loftq_config": { "loftq_bits": 4 }, "newer_method": true,
    });
    for (key, value) in settings.as_object().unwrap() {
        assert_error(load_changed(key, value.clone(), |_| ()), ErrorKind::Argument, &[key]);
    }
    for (key, value) in [("alpha_pattern", json!({ "[qk]_proj": 2 })), ("lora_alpha", json!("16"))]
    {
        assert_error(load_changed(key, value, |_| ()), ErrorKind::Format, &[key]);
    }
    load_changed("newer_method", json!(false), |_| ()).unwrap();
}

#[test]
fn tensors_that_do_not_fit_are_named() {
    let matrix = Cpu::default().zeros::<Rank2<23, 12>, f32>();
    let with = |name: &str| {
        let add =
            |weights: &mut StateDict| weights.insert(format!("base_model.model.{name}"), &matrix);
        load_changed("modules_to_save", json!(["lm_head"]), add)
    };
    assert_error(
        with("model.embed_tokens.lora_embedding_A"),
        ErrorKind::Argument,
        &["lora_embedding_A"],
    );
    assert_error(with("lm_head.weight"), ErrorKind::Argument, &["`lm_head.weight` alone", "tied"]);
    assert_error(with("score.weight"), ErrorKind::Argument, &["unexpected", "score.weight"]);
    assert_error(with("lm_head.lora_B.weight"), ErrorKind::Shape, &["`lm_head` has an A of"]);
    let no_b =
        |weights: &mut StateDict| weights.retain(|name| !name.contains("1.mlp.up_proj.lora_B"));
    assert_error(load_changed("r", json!(3), no_b), ErrorKind::Argument, &["up_proj.lora_B"]);

    let mut gpt2 = Gpt2::<AnySize>::pretrained(&Cpu::default(), fixture("gpt2")).unwrap();
    assert_error(
        load_adapter(&mut gpt2, adapter("llama")),
        ErrorKind::Argument,
        &["no such linear layer"],
    );
    assert_error(load_adapter(&mut gpt2, fixture("gpt2")), ErrorKind::Io, &["adapter_config.json"]);
}

#[test]
fn an_adapter_of_the_model_without_its_head_loads_too() {
    let bare = |weights: &mut StateDict| {
        weights.retain(|name| !name.contains("lm_head"));
        weights.rename(|name| name.replace("model.layers", "layers")).unwrap();
    };
    load_changed("task_type", json!("FEATURE_EXTRACTION"), bare).unwrap();
}
