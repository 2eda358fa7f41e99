//! Checks that each mistake gives exactly its pinned error, at its own line.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::Value;

use crate::rebuild::rebuild;

const FOLDER: &str = "tests/compile_fail";

/// The errors at each line of each file.
type Errors = BTreeMap<(String, u64), Vec<String>>;

#[test]
fn cargo_check_finds_these_mistakes() {
    let pinned = pinned("checked! {");
    assert!(pinned.len() >= 50);
    let errors = errors("checked_mistakes", |error| {
        assert_ne!(error["code"]["code"], "E0080", "only a build finds {}", error["rendered"]);
    });
    compare(&pinned, &errors);
}

#[test]
fn cargo_build_finds_these_mistakes() {
    let errors = errors("built_mistakes", |error| assert_eq!(error["code"]["code"], "E0080"));
    compare(&pinned("built! {"), &errors);
}

/// Reads the cases that begin with `opening` from the sources.
fn pinned(opening: &str) -> Errors {
    let mut pinned = Errors::new();
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(FOLDER)).unwrap() {
        let file = file.unwrap();
        let source = fs::read_to_string(file.path()).unwrap();
        let lines: Vec<_> = source.lines().map(str::trim).collect();
        for (next_line, case) in (2..).zip(lines.windows(4)).filter(|(_, case)| case[0] == opening)
        {
            let quoted = case[3].strip_prefix("error: ").expect("a case has three lines");
            let place = (file.file_name().into_string().unwrap(), next_line);
            pinned.insert(place, vec![serde_json::from_str(quoted).unwrap()]);
        }
    }
    pinned
}

/// Builds with `cfg`, and files each error under the line of a case that it points at.
fn errors(cfg: &str, inspect: impl Fn(&Value)) -> Errors {
    let messages = rebuild(cfg, &[]);
    let diagnostics: Vec<_> = messages.iter().map(|message| &message["message"]).collect();
    let mut errors = Errors::new();
    for (position, error) in diagnostics.iter().enumerate() {
        let rendered = error["rendered"].as_str().unwrap_or_default();
        for word in ["typenum", "UInt", "UTerm"] {
            assert!(!rendered.contains(word), "a message shows typenum:\n{rendered}");
        }
        if error["level"] != "error" {
            continue;
        }
        inspect(error);
        // A failed assertion points at itself, and the notes that follow it at the call.
        let notes = diagnostics[position + 1..].iter().take_while(|next| next["level"] == "note");
        let place = [error].into_iter().chain(notes).find_map(|diagnostic| place(diagnostic));
        let place = place.unwrap_or_else(|| panic!("an error points at no case:\n{rendered}"));
        errors.entry(place).or_default().push(summary(error));
    }
    errors
}

fn primary_span(diagnostic: &Value) -> Option<&Value> {
    diagnostic["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)
}

fn place(diagnostic: &Value) -> Option<(String, u64)> {
    let span = primary_span(diagnostic)?;
    let file = Path::new(span["file_name"].as_str()?).strip_prefix(FOLDER).ok()?;
    Some((file.to_str()?.to_owned(), span["line_start"].as_u64()?))
}

/// The headline without module paths, and the label too where that holds the sizes or the way out.
fn summary(error: &Value) -> String {
    let headline = error["message"].as_str().unwrap();
    let headline = headline.strip_prefix("evaluation panicked: ").unwrap_or(headline);
    let label = primary_span(error).and_then(|span| span["label"].as_str()).unwrap_or_default();
    let text = match headline {
        "mismatched types" => label.to_owned(),
        _ if headline.starts_with("cannot compute") => format!("{headline}; {label}"),
        _ => headline.to_owned(),
    };
    let is_module = |c: char| c.is_ascii_lowercase() || c == '_';
    let mut pieces: Vec<_> = text.split("::").collect();
    let last = pieces.pop().unwrap();
    pieces.iter().map(|piece| piece.trim_end_matches(is_module)).chain([last]).collect()
}

fn compare(pinned: &Errors, found: &Errors) {
    let places: std::collections::BTreeSet<_> = pinned.keys().chain(found.keys()).collect();
    let differences: Vec<_> = places
        .into_iter()
        .filter(|place| pinned.get(place) != found.get(place))
        .map(|place @ (file, line)| {
            let (pinned, found) = (pinned.get(place), found.get(place));
            format!("{FOLDER}/{file}:{line}\n  pinned {pinned:?}\n  found  {found:?}")
        })
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
