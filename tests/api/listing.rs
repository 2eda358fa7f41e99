//! The listing: each public path, with the item's declaration, members and impls below it.
//!
//! Types go by their bare names, so moving one between private modules or crates changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::crates::{Crate, NAMES};

const HEADER: &str = "\
# The public API of tensure, with its features. tests/api writes this file and checks it.
# A body of `{ .. }` marks a provided method, or a struct with private fields.
";

/// The auto traits that are no promise.
const UNPROMISED: [&str; 5] = ["Freeze", "RefUnwindSafe", "Unpin", "UnsafeUnpin", "UnwindSafe"];

/// Each public path's place of definition, which starts with a crate.
type Exports<'a> = BTreeMap<String, Vec<&'a str>>;

pub fn write(crates: &[Crate]) -> String {
    let mut exports = Exports::new();
    gather(&crates[0], crates[0].json["root"].as_u64().unwrap(), "tensure", &mut exports);
    let mut listing = HEADER.to_owned();
    for (path, origin) in &exports {
        let paths = exports.iter().filter(|(_, other)| *other == origin).map(|(path, _)| path);
        let main = paths.max_by_key(|path| (!path.contains("::prelude::"), path.len())).unwrap();
        match definition(crates, origin) {
            _ if path != main => listing += &format!("\n{path} = {main}"),
            // The methods of the kernel traits are no part of the interface.
            Some((home, id)) if !path.starts_with("tensure::kernels::") => {
                listing += &format!("\n\n{path}\n");
                listing += &Section { home, exports: &exports }.lines(id).join("\n");
                listing += "\n";
            }
            None if !origin[0].starts_with("tensure") => {
                listing += &format!("\n{path} = {}::{}", origin[0], origin[origin.len() - 1]);
            }
            _ => listing += &format!("\n{path}"),
        }
    }
    listing.replace("\n\n\n", "\n\n").trim_end().to_owned() + "\n"
}

fn gather<'a>(tensure: &'a Crate, module: u64, path: &str, exports: &mut Exports<'a>) {
    for id in tensure.item(module)["inner"]["module"]["items"].as_array().unwrap() {
        let item = tensure.item(id.as_u64().unwrap());
        let (name, id) = match &item["inner"]["use"] {
            Value::Null => (&item["name"], id),
            import if import["is_glob"] == true => {
                gather(tensure, import["id"].as_u64().unwrap(), path, exports);
                continue;
            }
            import => (&import["name"], &import["id"]),
        };
        let path = format!("{path}::{}", name.as_str().unwrap());
        match tensure.json["paths"][id.to_string()]["kind"].as_str().unwrap() {
            "module" => gather(tensure, id.as_u64().unwrap(), &path, exports),
            "macro" => _ = exports.insert(format!("{path}!"), tensure.origin(id)),
            "proc_derive" => _ = exports.insert(format!("{path} (derive)"), tensure.origin(id)),
            _ => _ = exports.insert(path, tensure.origin(id)),
        }
    }
}

fn definition<'a>(crates: &'a [Crate], origin: &[&str]) -> Option<(&'a Crate, u64)> {
    let home = &crates[NAMES.iter().position(|name| *name == origin[0])?];
    let is_it = |id: &&u64| home.origin(&(**id).into()) == origin;
    Some((home, *home.texts.keys().find(is_it)?))
}

struct Section<'a> {
    home: &'a Crate,
    exports: &'a Exports<'a>,
}

impl Section<'_> {
    fn lines(&self, id: u64) -> Vec<String> {
        let mut members = BTreeSet::new();
        let mut impls = BTreeMap::<_, BTreeSet<_>>::new();
        for child in self.children(id) {
            let block = &self.home.item(child)["inner"]["impl"];
            if block.is_null() {
                members.insert(self.text(child));
            } else if self.is_listed(block, id) {
                // The trait's own section has its methods.
                let is_new = |&member: &u64| {
                    let inner = &self.home.item(member)["inner"];
                    block["trait"].is_null() || inner["assoc_type"].is_object()
                };
                let own = self.children(child).filter(is_new).map(|member| self.text(member));
                impls.entry(self.text(child)).or_default().extend(own);
            }
        }
        let mut lines = vec![format!("  {}", self.text(id))];
        lines.extend(members.iter().map(|member| format!("    {member}")));
        lines.extend(defaults(self.home.item(id)).map(|default| format!("  {default}")));
        if self.home.item(id)["inner"]["trait"]["is_dyn_compatible"] == true {
            lines.push("  can be `dyn`".into());
        }
        for (header, members) in impls {
            if header.contains(" for ") || !members.is_empty() {
                lines.push(format!("  {header}"));
                lines.extend(members.iter().map(|member| format!("    {member}")));
            }
        }
        lines
    }

    fn children(&self, id: u64) -> impl Iterator<Item = u64> {
        self.home.children.get(&id).into_iter().flatten().copied()
    }

    fn is_exported(&self, id: &Value) -> bool {
        let origin = self.home.origin(id);
        self.exports.values().any(|exported| *exported == origin)
    }

    /// Whether an impl belongs in the section of the item `id`.
    fn is_listed(&self, block: &Value, id: u64) -> bool {
        let origin = self.home.origin(&block["trait"]["id"]);
        let (Some(krate), Some(name)) = (origin.first(), origin.last()) else {
            return block["trait"].is_null();
        };
        if !krate.starts_with("tensure") {
            return !UNPROMISED.contains(name) && *name != "StructuralPartialEq";
        }
        // A shape rule has an impl for each rank and axis. tests/compile_fail pins those.
        let is_rule = origin.iter().any(|module| ["rules", "rule"].contains(module));
        let target = &block["for"]["resolved_path"]["id"];
        let has_section = self.is_exported(target) && self.home.origin(target)[0] == *krate;
        let belongs = if has_section { *target == id } else { block["trait"]["id"] == id };
        belongs && !is_rule && self.is_exported(&block["trait"]["id"])
    }

    fn text(&self, id: u64) -> String {
        let (item, mut text) = (self.home.item(id), shorten(&self.home.texts[&id]));
        if let Some(name) = item["name"].as_str() {
            text = without_owner(&text, name);
        }
        // The bounds of a derived impl spell out the private fields.
        if item["attrs"].as_array().unwrap().contains(&"automatically_derived".into()) {
            text.truncate(text.find(" where ").unwrap_or(text.len()));
        }
        let inner = &item["inner"];
        let is_provided = inner["function"]["has_body"] == true && item["visibility"] == "default";
        if is_provided || inner["struct"]["kind"]["plain"]["has_stripped_fields"] == true {
            text += " { .. }";
        }
        text
    }
}

/// The defaults of an item's generic parameters, which public-api leaves out.
fn defaults(item: &Value) -> impl Iterator<Item = String> {
    let inner = item["inner"].as_object().unwrap().values();
    let parameters = inner.filter_map(|kind| kind["generics"]["params"].as_array()).flatten();
    parameters.filter_map(|parameter| {
        let mut kinds = parameter["kind"].as_object().unwrap().values();
        let default = kinds.next().map(|kind| &kind["default"]).filter(|value| !value.is_null())?;
        Some(format!("by default {} = {}", parameter["name"].as_str().unwrap(), spell(default)))
    })
}

/// A type or a constant, as far as defaults need.
fn spell(value: &Value) -> String {
    match value {
        Value::String(text) => shorten(text),
        Value::Array(list) => list.iter().map(spell).collect::<Vec<_>>().join(", "),
        Value::Object(fields) if fields.contains_key("path") => match &value["args"] {
            Value::Null => spell(&value["path"]),
            args => {
                format!("{}<{}>", spell(&value["path"]), spell(&args["angle_bracketed"]["args"]))
            }
        },
        Value::Object(fields) => spell(fields.get("expr").or(fields.values().next()).unwrap()),
        other => other.to_string(),
    }
}

/// Drops the modules from each path, and the crate too unless it is a third party's.
fn shorten(mut text: &str) -> String {
    let is_module = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    let (mut short, mut in_path) = (String::new(), false);
    while let Some((before, after)) = text.split_once("::") {
        let kept = before.trim_end_matches(is_module);
        let module = &before[kept.len()..];
        if kept.ends_with(char::is_alphanumeric)
            && let Some(name) = NAMES.iter().find_map(|krate| before.strip_suffix(krate))
        {
            // public-api leaves the colon out of `Trait<Name: Bound>`.
            (short, in_path) = (short + name + ": ", true);
        } else if module.is_empty() || kept.ends_with(char::is_alphanumeric) {
            (short, in_path) = (short + before + "::", false);
        } else {
            let is_crate = !(in_path && kept.is_empty());
            let is_known = NAMES.contains(&module) || ["alloc", "core", "std"].contains(&module);
            short += kept;
            if is_crate && !is_known {
                short = short + module + "::";
            }
            in_path = true;
        }
        text = after;
    }
    short + text
}

/// Turns `pub fn Owner<T>::name(..)` into `fn name(..)`.
fn without_owner(text: &str, name: &str) -> String {
    let text = text.replacen("pub ", "", 1);
    let mut start = 0;
    for word in text.split(' ') {
        if !word.starts_with("#[") && !["const", "fn", "type", "unsafe"].contains(&word) {
            break;
        }
        start += word.len() + 1;
    }
    let (keywords, rest) = text.split_at(start);
    let ends = |at: usize| !rest[at + name.len() + 2..].starts_with(char::is_alphanumeric);
    let outside = |at: usize| rest[..at].matches('<').count() == rest[..at].matches('>').count();
    let is_bare = rest.strip_prefix(name).is_some_and(|after| after.starts_with(['(', '<']))
        && name.starts_with(char::is_lowercase);
    match rest.match_indices(&format!("::{name}")).find(|&(at, _)| ends(at) && outside(at)) {
        Some((at, _)) if !is_bare && !rest[..at].contains(" = ") => {
            format!("{keywords}{}", &rest[at + 2..])
        }
        _ => text,
    }
}
