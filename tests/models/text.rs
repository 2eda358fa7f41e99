//! Tokenizers and chat templates, against transformers.

use std::path::PathBuf;

use serde_json::{Value, json};
use tensure::ErrorKind;
use tensure::models::{ChatOptions, Message, Padded, Tokenizer};
use tensure::prelude::*;

use crate::common::assert_error;
use crate::{fixture, on_every_device};

on_every_device!(batches_are_padded_as_transformers_pads_them);

/// A file that the scripts in `tests/fixtures/inputs` wrote.
pub fn input(name: &str) -> PathBuf {
    fixture("../inputs").join(name)
}

fn expected() -> (Value, Vec<String>) {
    let all: Value = serde_json::from_slice(&std::fs::read(input("text.json")).unwrap()).unwrap();
    let texts = serde_json::from_value(all["texts"].clone()).unwrap();
    (all, texts)
}

fn open(name: &str) -> Tokenizer {
    Tokenizer::from_pretrained(input(name)).unwrap()
}

#[test]
fn texts_are_encoded_and_decoded_as_transformers_does() {
    let (expected, texts) = expected();
    for name in ["bytes", "words"] {
        let (tokenizer, expected) = (open(name), &expected[name]);
        for (number, text) in texts.iter().enumerate() {
            let tokens = tokenizer.encode(text).unwrap();
            assert_eq!(json!(tokens), expected["tokens"][number], "{name}: {text}");
            assert_eq!(json!(tokenizer.encode_plain(text).unwrap()), expected["plain"][number]);
            assert_eq!(tokenizer.decode(&tokens).unwrap(), expected["decoded"][number]);
        }
    }
    assert_eq!(open("words").spans("Grüße, cat").unwrap(), [0..0, 0..4, 4..7, 7..8, 9..12, 0..0]);
    assert_eq!((open("bytes").end_token(), open("words").end_token()), (Some(1), None));
}

fn batches_are_padded_as_transformers_pads_them<D: Device>(dev: &D) {
    let (expected, texts) = expected();
    let check = |batch: Padded<D>, expected: &Value| {
        let rows = |all: Vec<i64>| json!(Vec::from_iter(all.chunks(batch.tokens.sizes()[1])));
        assert_eq!(rows(batch.tokens.to_vec()), expected["input_ids"]);
        assert_eq!(rows(batch.segments.to_vec()), expected["token_type_ids"]);
        assert_eq!(rows(batch.mask.to_dtype::<i64>().to_vec()), expected["attention_mask"]);
    };
    for name in ["bytes", "words"] {
        let (tokenizer, expected) = (open(name), &expected[name]);
        let pairs = [(2, 0), (3, 2), (4, 3)].map(|(a, b)| (&texts[a], &texts[b]));
        check(tokenizer.clone().truncate(11).batch_pairs(dev, &pairs).unwrap(), &expected["pairs"]);
        check(tokenizer.batch(dev, &texts).unwrap(), &expected["batch"]);
        let tokens = Vec::from_iter(texts.iter().map(|text| tokenizer.encode(text).unwrap()));
        check(tokenizer.pad(dev, &tokens).unwrap(), &expected["batch"]);
        assert_eq!(tokenizer.batch(dev, &texts[..0]).unwrap().tokens.sizes(), [0, 0]);
    }
    let padded = |tokenizer: Tokenizer| tokenizer.pad(dev, &[&[7, 8][..], &[9]]).unwrap().tokens;
    assert_eq!(padded(open("bytes").pad_right()).to_vec(), [7, 8, 9, 1]);
    assert_eq!(padded(open("words").pad_left()).to_vec(), [7, 8, 1, 9]);
}

#[test]
fn chats_are_written_as_transformers_writes_them() {
    let ((expected, _), tokenizer) = (expected(), open("bytes"));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let turns = expected["chat"].as_array().unwrap().iter();
    let mut chat =
        Vec::from_iter(turns.map(|m| Message::new(text(&m["role"]), text(&m["content"]))));
    chat[2] = chat[2].clone().field("tool_calls", text(&expected["tool_calls"]));
    let options = ChatOptions::new().variable("tools", text(&expected["tools"]));
    for case in expected["chats"].as_array().unwrap() {
        let options = options.clone().variable("enable_thinking", "false").template(text(&case[0]));
        assert_eq!(tokenizer.render_chat(&chat, options).unwrap(), text(&case[1]), "{}", case[0]);
    }
    let whole = text(&expected["chats"][0][1]);
    assert_eq!(tokenizer.encode_chat(&chat).unwrap(), tokenizer.encode_plain(&whole).unwrap());
    assert_eq!(tokenizer.render_chat(&chat, options.finished()).unwrap() + "assistant:", whole);
}

#[test]
fn a_template_in_a_file_of_its_own_comes_first() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        std::fs::copy(input("bytes").join(file), folder.path().join(file)).unwrap();
    }
    let template = "\u{feff}{% if true %}\r\n{{ messages[0].content }}\r\n{% endif %}!\r\n";
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let tokenizer = Tokenizer::from_pretrained(folder.path()).unwrap();
    assert_eq!(tokenizer.render_chat(&[Message::user("Hi")], ChatOptions::new()).unwrap(), "Hi\n!");
}

#[test]
fn a_stream_gives_the_text_of_the_whole_in_whole_characters() {
    let gguf = Tokenizer::from_pretrained(fixture("gguf/blocks.gguf")).unwrap();
    let cases = [
        (open("bytes"), "the cat 🐈🐈 aß</s> 東京"),
        (open("words"), "the cats. 12345 [SEP] [SEP] two spaces"),
        (gguf, "abc  abéé</s> é a"),
    ];
    for (tokenizer, text) in cases {
        for tokenizer in [tokenizer.clone(), tokenizer.keep_special()] {
            let tokens = tokenizer.encode(text).unwrap();
            for start in 0..tokens.len() {
                let mut text = tokenizer.decode(&tokens[..start]).unwrap();
                if text.contains('\u{fffd}') {
                    continue;
                }
                let mut stream = tokenizer.stream(&tokens[..start]).unwrap();
                text.extend(tokens[start..].iter().map(|&token| stream.push(token).unwrap()));
                assert_eq!(text, tokenizer.decode(&tokens).unwrap(), "from {start}");
                assert_eq!(stream.finish().unwrap(), "");
            }
        }
    }
}

#[test]
fn a_stream_shows_a_stray_byte_and_goes_on() {
    let tokenizer = Tokenizer::from_pretrained(fixture("gguf/blocks.gguf")).unwrap();
    let mut stream = tokenizer.stream(&[]).unwrap();
    assert_error(stream.push(-1), ErrorKind::Index, &["-1 is no token"]);
    let tokens = ["<0xC3>", "<0xA9>", "<0xC3>", "bc", "<0xC3>"];
    let pieces = tokens.map(|token| stream.push(tokenizer.token(token).unwrap()).unwrap());
    assert_eq!(pieces, ["", "é", "", "\u{fffd}bc", ""]);
    assert_eq!(stream.finish().unwrap(), "\u{fffd}");
}

#[test]
fn a_sentence_piece_tokenizer_merges_by_score() {
    let tokenizer = Tokenizer::from_pretrained(fixture("gguf/blocks.gguf")).unwrap().keep_special();
    let tokens = tokenizer.encode("abc abé</s>").unwrap();
    let expected = ["<s>", "▁a", "bc", "▁ab", "<0xC3>", "<0xA9>", "</s>"];
    assert_eq!(tokens, expected.map(|token| tokenizer.token(token).unwrap()));
    assert_eq!(tokenizer.decode(&tokens[1..]).unwrap(), "abc abé</s>");
}

#[test]
fn the_settings_add_tokens_and_are_checked() {
    let with = |settings: Value| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::copy(input("words/vocab.txt"), folder.path().join("vocab.txt")).unwrap();
        std::fs::write(folder.path().join("tokenizer_config.json"), settings.to_string()).unwrap();
        Tokenizer::from_pretrained(folder.path())?.encode_plain("Cat <new>")
    };
    let flags = ["single_word", "lstrip", "rstrip", "normalized", "special"];
    let mut token = Value::from_iter(flags.map(|flag| (flag, false)));
    token["content"] = "<new>".into();
    let cased = json!({ "do_lower_case": false, "added_tokens_decoder": { "23": token } });
    assert_eq!(with(cased).unwrap(), [0, 23]);
    assert_error(
        with(json!({ "added_tokens_decoder": { "40": token } })),
        ErrorKind::Format,
        &["`<new>` 40"],
    );
    assert_error(with(json!({ "padding_side": "Left" })), ErrorKind::Format, &["`padding_side`"]);
    assert_error(
        with(json!({ "tokenizer_class": "MPNetTokenizer" })),
        ErrorKind::Format,
        &["MPNet"],
    );
}

#[test]
fn what_cannot_be_done_says_why() {
    let chat = [Message::user("Hi")];
    let with = |options| open("bytes").render_chat(&chat, options);
    let refusing = ChatOptions::new().template("{{ raise_exception('Roles must alternate') }}");
    assert_error(with(refusing), ErrorKind::Argument, &["chat template", "Roles must alternate"]);
    assert_error(
        with(ChatOptions::new().variable("tools", "[")),
        ErrorKind::Argument,
        &["`tools`"],
    );
    assert_error(open("words").encode_chat(&chat), ErrorKind::Argument, &["no chat template"]);
    assert_error(open("bytes").encode_chat(&[]), ErrorKind::Argument, &["needs a message"]);
    assert_error(open("words").truncate(1).encode("cat"), ErrorKind::Argument, &["limit of 1"]);
    assert_error(Tokenizer::from_pretrained(fixture("llama")), ErrorKind::Io, &["tokenizer.json"]);
}
