//! The tokenizer in a GGUF file's metadata: GPT-2's byte-level BPE, or SentencePiece's.

use serde_json::{Value, from_str, json};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::{AddedToken, Result, Tokenizer};

use crate::io::StateDict;

/// The kinds of token that a text names whole, and that no merge makes.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// How Llama 3 cuts a text into words. Qwen2 differs in that it takes one digit at a time.
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The tokenizer of a file's values, and what a `tokenizer_config.json` would say of it.
pub fn build(file: &StateDict) -> Result<(Tokenizer, Value)> {
    let optional = |key: &str| {
        let mut values = file.values();
        values.find(|(name, _)| name.strip_prefix("tokenizer.ggml.") == Some(key)).map(|it| it.1)
    };
    let value = |key| optional(key).ok_or_else(|| format!("it has no `tokenizer.ggml.{key}`"));
    let tokens: Vec<String> = from_str(value("tokens")?)?;
    let token = |key| -> Result<(u32, &String)> {
        let id: u32 = value(key)?.parse()?;
        Ok((id, tokens.get(id as usize).ok_or_else(|| format!("`{key}` is no token"))?))
    };
    let vocab: Vocab = tokens.iter().cloned().zip(0..).collect();

    let (mut steps, model, merges, begins) = match value("model")? {
        "gpt2" => {
            let halves = |merge: String| match merge.split_once(' ') {
                Some((left, right)) => Ok((left.into(), right.into())),
                None => Err(format!("the merge `{merge}` has no space")),
            };
            let merges = from_str::<Vec<String>>(value("merges")?)?.into_iter().map(halves);
            let (steps, is_llama3) = byte_level(value("pre")?)?;
            let model = BPE::builder().ignore_merges(is_llama3);
            (steps, model, merges.collect::<std::result::Result<_, _>>()?, is_llama3)
        }
        "llama" => {
            let merges = merges_by_score(&tokens, &from_str::<Vec<f32>>(value("scores")?)?, &vocab);
            let steps = sentence_piece(optional("add_space_prefix") != Some("false"));
            let unknown = token("unknown_token_id").map_or("<unk>", |(_, text)| text);
            let model = BPE::builder().byte_fallback(true).unk_token(unknown.into());
            (steps, model, merges, true)
        }
        other => return Err(format!("its tokenizer is `{other}`, not `gpt2` or `llama`").into()),
    };
    if optional("add_bos_token").map_or(Ok(begins), str::parse)? {
        let (id, text) = token("bos_token_id")?;
        let template = json!([
            { "SpecialToken": { "id": text, "type_id": 0 } },
            { "Sequence": { "id": "A", "type_id": 0 } },
        ]);
        steps["post_processor"] = json!({
            "type": "TemplateProcessing", "single": template, "pair": template,
            "special_tokens": { text: { "id": text, "ids": [id], "tokens": [text] } },
        });
    }
    // As JSON, the vocabulary would take several times the memory.
    steps["model"] = json!({ "type": "BPE", "vocab": {}, "merges": [] });
    let mut tokenizer: Tokenizer = steps.to_string().parse()?;
    tokenizer.with_model(model.vocab_and_merges(vocab, merges).build()?);

    let text = |key| token(key).ok().map(|(_, text)| text);
    let settings = json!({
        "bos_token": text("bos_token_id"),
        "eos_token": text("eos_token_id"),
        "unk_token": text("unknown_token_id"),
        "pad_token": text("padding_token_id"),
        "chat_template": file.value::<String>("tokenizer.chat_template").ok(),
    });

    let kinds: Vec<i32> = from_str(optional("token_type").unwrap_or("[]"))?;
    let whole = tokens.into_iter().zip(kinds).filter_map(|(text, kind)| match kind {
        UNKNOWN | CONTROL => Some(AddedToken::from(text, true)),
        USER_DEFINED => Some(AddedToken::from(text, false).normalized(false)),
        _ => None,
    });
    tokenizer.add_tokens(whole)?;
    Ok((tokenizer, settings))
}

/// The steps around a byte-level BPE that cuts words in the named way, and whether that is Llama 3's.
fn byte_level(name: &str) -> Result<(Value, bool)> {
    let bytes = |cuts: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": cuts });
    let split = |words: &str| json!({ "type": "Split", "pattern": { "Regex": words }, "behavior": "Isolated", "invert": false });
    let is_llama3 = matches!(name, "llama-bpe" | "llama3" | "llama-v3");
    let cuts = match name {
        "gpt-2" => json!([bytes(true)]),
        "smollm" => json!([{ "type": "Digits", "individual_digits": true }, bytes(true)]),
        "qwen2" => json!([split(&LLAMA3_WORDS.replace("{1,3}", "")), bytes(false)]),
        _ if is_llama3 => json!([split(LLAMA3_WORDS), bytes(false)]),
        _ => {
            let known = "`gpt-2`, `smollm`, `qwen2` or `llama-bpe`";
            return Err(format!("its tokenizer cuts words as `{name}`, not as {known}").into());
        }
    };
    let cuts = json!({ "type": "Sequence", "pretokenizers": cuts });
    Ok((json!({ "pre_tokenizer": cuts, "decoder": bytes(true) }), is_llama3))
}

/// The steps around SentencePiece's BPE, which writes a space as `▁` and may put one first.
fn sentence_piece(prefixes: bool) -> Value {
    let replace =
        |old, new| json!({ "type": "Replace", "pattern": { "String": old }, "content": new });
    let mut before = vec![replace(" ", "▁")];
    let mut after =
        vec![replace("▁", " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" })];
    if prefixes {
        before.push(json!({ "type": "Prepend", "prepend": "▁" }));
        after.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
    }
    json!({
        "normalizer": { "type": "Sequence", "normalizers": before },
        "decoder": { "type": "Sequence", "decoders": after },
    })
}

/// SentencePiece lists no merges: any two tokens that make a third are one, the best third first.
fn merges_by_score(tokens: &[String], scores: &[f32], vocab: &Vocab) -> Merges {
    let mut ranked = Vec::from_iter(tokens.iter().zip(scores));
    ranked.sort_by(|a, b| b.1.total_cmp(a.1));
    let cuts = ranked
        .into_iter()
        .flat_map(|(token, _)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
    cuts.filter(|(left, right)| vocab.contains_key(*left) && vocab.contains_key(*right))
        .map(|(left, right)| (left.into(), right.into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_level_tokenizer_cuts_words_as_its_name_says() {
        let encode = |words: &str| {
            let mut file = StateDict::new();
            let tokens = r#"["<|s|>", "a", "1", "Ġ", "Ġa", "11", "1111"]"#;
            let values =
                [("model", "gpt2"), ("pre", words), ("tokens", tokens), ("bos_token_id", "0")];
            let lists =
                [("merges", r#"["Ġ a", "1 1", "11 11"]"#), ("token_type", "[3,1,1,1,1,1,1]")];
            for (key, value) in values.into_iter().chain(lists) {
                file.set_value(format!("tokenizer.ggml.{key}"), value);
            }
            let (tokenizer, _) = build(&file).map_err(|error| error.to_string())?;
            Ok::<_, String>(tokenizer.encode("1111 a<|s|>", true).unwrap().get_ids().to_vec())
        };
        assert_eq!(encode("gpt-2").unwrap(), [6, 4, 0]);
        assert_eq!(encode("smollm").unwrap(), [2, 2, 2, 2, 4, 0]);
        assert_eq!(encode("llama-bpe").unwrap(), [0, 5, 2, 2, 4, 0]);
        assert_eq!(encode("qwen2").unwrap(), [2, 2, 2, 2, 4, 0]);
        assert!(encode("falcon").unwrap_err().contains("`falcon`"));
    }
}
