//! The files that a checkpoint keeps its tokenizer in.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::pre_tokenizers::{
    metaspace::Metaspace, sequence::Sequence, whitespace::WhitespaceSplit,
};
use tokenizers::processors::bert::BertProcessing;
use tokenizers::{AddedToken, Tokenizer};

use super::gguf;
use crate::Result;
use crate::io::StateDict;
use crate::models::Source;
use crate::models::config::read_json;

pub const TEMPLATE_FILE: &str = "chat_template.jinja";

/// The tokenizer, set neither to pad nor to cut, and the settings in `tokenizer_config.json`.
pub fn read(source: &Source) -> Result<(Tokenizer, Value)> {
    if let Some(path) = source.gguf()? {
        return in_file(&path, gguf::build(&StateDict::open(&path)?));
    }
    let (path, is_list) = match source.file("tokenizer.json") {
        Ok(path) => (path, false),
        Err(error) => (source.file("vocab.txt").map_err(|_| error)?, true),
    };
    let settings = settings(source, &path)?;
    let tokenizer = if is_list {
        word_pieces(&read_text(&path)?, &settings)
    } else {
        read_text(&path)?.parse()
    };
    let tokenizer = tokenizer.and_then(|tokenizer| with_settings(tokenizer, &settings));
    Ok((in_file(&path, tokenizer)?, settings))
}

fn in_file<T>(path: &Path, result: tokenizers::Result<T>) -> Result<T> {
    result.map_err(|cause| error!(Format, "{}: {cause}", path.display()))
}

/// A UTF-8 file, with its lines ended as Python reads them.
pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|cause| error!(Io, "{}: {cause}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn settings(source: &Source, tokenizer: &Path) -> Result<Value> {
    let object = |path: Option<PathBuf>| {
        let Some(path) = path else { return Ok(json!({})) };
        let json = read_json(&path)?;
        ensure!(json.is_object(), Format, "{} does not hold an object", path.display());
        Ok(json)
    };
    let beside = |name| Some(tokenizer.with_file_name(name)).filter(|path| path.is_file());
    let mut settings = object(source.optional_file("tokenizer_config.json")?)?;
    // Older checkpoints name these in a file of their own.
    if ["eos_token", "pad_token"].iter().all(|key| settings[key].is_null()) {
        let older = object(source.optional_file("special_tokens_map.json")?)?;
        for (key, token) in older.as_object().into_iter().flatten() {
            settings[key] = token.clone();
        }
    }
    for key in ["padding_side", "truncation_side"] {
        let side = &settings[key];
        let is_known = side.is_null() || side == "left" || side == "right";
        ensure!(
            is_known,
            Format,
            "tokenizer_config.json has {side} for `{key}`, not left or right"
        );
    }
    if let Some(path) = beside(TEMPLATE_FILE) {
        settings["chat_template"] = read_text(&path)?.into();
    }
    Ok(settings)
}

/// The text of a special token such as `eos_token`, which can be written alone or with its flags.
pub fn special<'a>(settings: &'a Value, key: &str) -> Option<&'a str> {
    settings[key].as_str().or(settings[key]["content"].as_str())
}

/// BERT's tokenizer, from a list with a token on each line.
fn word_pieces(list: &str, settings: &Value) -> tokenizers::Result<Tokenizer> {
    let class = settings["tokenizer_class"].as_str().unwrap_or("BertTokenizer");
    let known = ["BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"];
    if !known.contains(&class.trim_end_matches("Fast")) {
        return Err(format!("`tokenizer_class` is {class}, which needs a tokenizer.json").into());
    }
    if settings["do_basic_tokenize"] == false || settings["never_split"].get(0).is_some() {
        return Err("`do_basic_tokenize` and `never_split` need a tokenizer.json".into());
    }
    let flag = |key: &str| settings[key].as_bool().unwrap_or(true);
    let steps = json!({
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "lowercase": flag("do_lower_case"),
            "handle_chinese_chars": flag("tokenize_chinese_chars"),
            "strip_accents": settings["strip_accents"],
        },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "decoder": { "type": "WordPiece", "prefix": "##", "cleanup": true },
        "model": { "type": "BPE", "vocab": {}, "merges": [] },
    });
    let names = ["unk", "sep", "cls", "pad", "mask"].map(|name| {
        let own = special(settings, &format!("{name}_token"));
        own.map_or(format!("[{}]", name.to_uppercase()), String::from)
    });
    let vocab: tokenizers::models::bpe::Vocab =
        list.lines().map(|line| line.trim_end_matches(' ').into()).zip(0..).collect();
    let numbered = |name: &String| match vocab.get(name) {
        Some(&id) => Ok((name.clone(), id)),
        None => Err(format!("it has no token `{name}`")),
    };
    let (unknown, frame) =
        (numbered(&names[0])?.0, BertProcessing::new(numbered(&names[1])?, numbered(&names[2])?));
    let whole = names.iter().filter(|name| vocab.contains_key(*name));
    let whole = Vec::from_iter(whole.map(|name| AddedToken::from(name, true)));

    let mut tokenizer: Tokenizer = steps.to_string().parse()?;
    tokenizer.with_model(WordPiece::builder().vocab(vocab).unk_token(unknown).build()?);
    tokenizer.with_post_processor(Some(frame)).add_special_tokens(whole)?;
    Ok(tokenizer)
}

/// Follows the settings where they say more than the tokenizer's own file.
fn with_settings(mut tokenizer: Tokenizer, settings: &Value) -> tokenizers::Result<Tokenizer> {
    tokenizer.with_padding(None).with_truncation(None)?;
    // T5 was trained with no token for a space at the end, which FLAN-T5's file would give.
    if settings["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("T5Tokenizer")) {
        let steps = vec![WhitespaceSplit.into(), Metaspace::default().into()];
        tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
    }
    let (present, mut absent) = (tokenizer.get_added_tokens_decoder(), Vec::new());
    for (id, token) in settings["added_tokens_decoder"].as_object().into_iter().flatten() {
        let id: u32 = id.parse()?;
        if !present.contains_key(&id) {
            absent.push((id, serde_json::from_value::<AddedToken>(token.clone())?));
        }
    }
    absent.sort_by_key(|(id, _)| *id);
    tokenizer.add_tokens(absent.iter().map(|(_, token)| token.clone()))?;
    match absent.iter().find(|(id, token)| tokenizer.token_to_id(&token.content) != Some(*id)) {
        Some((id, AddedToken { content, .. })) => {
            Err(format!("it cannot number `{content}` {id}, as tokenizer_config.json does").into())
        }
        None => Ok(tokenizer),
    }
}
