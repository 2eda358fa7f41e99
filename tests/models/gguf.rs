//! Llamas in GGUF files, against transformers on the weights that the gguf package reads from them.

use std::path::PathBuf;

use tensure::models::*;
use tensure::prelude::*;
use tensure::{DType, ErrorKind};

use crate::common::{assert_close, assert_error, example, printed};
use crate::tiny::expected;
use crate::{fixture, on_every_device, values};

on_every_device!(halves_in_two_files_stay_halves, blocks_stay_blocks);

const HALVES: &str = "gguf/halves-00001-of-00002.gguf";
const BLOCKS: &str = "gguf/blocks.gguf";

/// Loads a model, and checks its logits and the order of a query weight's rows.
fn checked<D: Device>(dev: &D, file: &str, name: &str, tolerance: f64) -> Llama<AnySize, f32, D> {
    let (model, expected) = (Llama::from_pretrained(dev, fixture(file)).unwrap(), expected("gguf"));
    let tokens: Tokens<D> = expected.get(dev, "input").unwrap();
    let logits = values::<f32>(&expected, &format!("{name}.output"));
    assert_close(&model.forward(&tokens).to_vec(), &logits, tolerance, name);
    let cached = model.forward_cached(&tokens, &mut LanguageCache::in_f16());
    assert_close(&cached.to_vec(), &logits, tolerance + 1e-2, name);
    assert_eq!(
        values::<f32>(&model.state_dict().unwrap(), "model.layers.1.self_attn.q_proj.weight"),
        values::<f32>(&expected, &format!("{name}.query"))
    );
    model
}

fn halves_in_two_files_stay_halves<D: Device>(dev: &D) {
    let model = checked(dev, HALVES, "halves", 1e-4);
    for parameter in model.named_parameters() {
        assert_eq!(parameter.held_dtype() == DType::F32, parameter.sizes().len() == 1);
    }
    let tokens = |generation: Generation<_, _, _>| Vec::from_iter(generation.map(Result::unwrap));
    let generate = || model.generate(&[1, 4, 5], 8, Sampling::greedy()).unwrap();
    assert_eq!(tokens(generate().cache_in_f16()), tokens(generate()));
}

/// Activations are rounded to 8 bits on the way, so the logits are only near.
fn blocks_stay_blocks<D: Device>(dev: &D) {
    let parameters = checked(dev, BLOCKS, "blocks", 0.15).named_parameters();
    assert!(parameters[0].names().eq(["model.embed_tokens.weight", "lm_head.weight"]));
    for parameter in parameters {
        assert_eq!(parameter.quantization().is_some(), parameter.sizes().len() == 2);
    }
}

#[derive(Clone, Debug)]
struct Tiny<const HIDDEN: usize>;

impl<const HIDDEN: usize> LlamaConfig for Tiny<HIDDEN> {
    type Vocab = Const<13>;
    type Width = Const<32>;
    type Hidden = Const<HIDDEN>;
    type Heads = Const<4>;
    type KeyHeads = Const<2>;
    type Layers = Const<2>;
    type Context = Const<48>;
}

#[test]
fn a_typed_configuration_is_checked_against_the_file() {
    let (dev, path) = (Cpu::default(), fixture(BLOCKS));
    Llama::<Tiny<32>>::from_pretrained(&dev, path.to_str().unwrap()).unwrap();
    let parts = ["blocks.gguf: its metadata makes `intermediate_size` 32", "64"];
    assert_error(Llama::<Tiny<64>>::from_pretrained(&dev, &path), ErrorKind::Shape, &parts);
    assert_error(Gpt2::<AnySize>::from_pretrained(&dev, &path), ErrorKind::Argument, &["gpt2"]);
}

/// A copy of the file of blocks, with other bytes this far after a text in it.
fn changed(folder: &tempfile::TempDir, after: &str, distance: usize, new: &[u8]) -> PathBuf {
    let mut bytes = std::fs::read(fixture(BLOCKS)).unwrap();
    let at = bytes.windows(after.len()).position(|window| window == after.as_bytes()).unwrap();
    bytes[at + after.len() + distance..][..new.len()].copy_from_slice(new);
    // Only its first bytes say what it is.
    let path = folder.path().join("sha256-0123");
    std::fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn a_file_that_is_no_such_llama_says_why() {
    let (folder, huge) = (tempfile::tempdir().unwrap(), 2_000_000_000u32.to_le_bytes());
    let cases: [(_, _, &[u8], _, _); 7] = [
        ("general.architecture", 12, b"gemma", ErrorKind::Argument, "`gemma` model"),
        ("embedding_length", 4, &huge, ErrorKind::Format, "`token_embd.weight` is [13, 32]"),
        ("block_count", 4, &huge, ErrorKind::Argument, "blk.2.attn_q.weight"),
        ("attention.head_count", 4, &[3], ErrorKind::Format, "pairs of 3 heads"),
        ("value_length", 4, &[8], ErrorKind::Argument, "8 for `llama.attention.value_length`"),
        ("freq_base", 4, &f32::NAN.to_le_bytes(), ErrorKind::Format, "NaN"),
        ("blk.1.ffn_down.weight", 20, &[20], ErrorKind::DType, "IQ4_NL"),
    ];
    for (after, distance, new, kind, cause) in cases {
        let path = changed(&folder, after, distance, new);
        assert_error(Llama::<AnySize>::pretrained(&Cpu::default(), path), kind, &["sha256", cause]);
    }
    let absent = Llama::<AnySize>::pretrained(&Cpu::default(), "us/net/model.gguf");
    assert_error(absent, ErrorKind::Io, &["there is no file us/net/model.gguf", "hf://"]);
}

#[test]
fn generate_takes_the_tokenizer_from_the_file() {
    let Some(mut generate) = example("generate") else { return };
    let model = Llama::<AnySize>::pretrained(&Cpu::default(), fixture(HALVES)).unwrap();
    let mut tokens = vec![1, 10];
    tokens.extend(model.generate(&[1, 10], 6, Sampling::greedy()).unwrap().until([2]).flatten());
    let text = Tokenizer::from_pretrained(fixture(HALVES))
        .unwrap()
        .keep_special()
        .decode(&tokens)
        .unwrap();
    generate.args(["--greedy", "--f16-cache", "--tokens", "6", "--prompt", "ab", "--model"]);
    assert!(tokens.len() > 2);
    assert_eq!(printed(generate.arg(fixture(HALVES))), format!("{}\n", &text["<s> ".len()..]));
}

#[test]
fn a_long_prompt_is_run_in_pieces_to_the_same_token() {
    let folder = tempfile::tempdir().unwrap();
    let path = changed(&folder, "context_length", 4, &[0, 4]);
    let model = Llama::<AnySize>::pretrained(&Cpu::default(), path).unwrap();
    let mut text = Vec::from_iter((0..530).map(|at| at * at % 13));
    text.extend(model.generate(&text.clone(), 4, Sampling::greedy()).unwrap().flatten());
    let tokens = Cpu::default().tensor_from_vec(&text[..533], (Batch(1), Seq(533)));
    assert_eq!(model.forward(&tokens).argmax_along(Axis::<2>).to_vec()[529..], text[530..]);
}
