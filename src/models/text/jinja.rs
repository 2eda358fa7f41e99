//! Jinja as transformers sets it up for chat templates.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};

pub fn render(template: &str, variables: Value) -> Result<String, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_filter("tojson", to_json);
    jinja.render_str(&without_generation_tags(template), variables)
}

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// `{% generation %}` only marks the model's own words, so it becomes a block that always runs.
fn without_generation_tags(template: &str) -> String {
    let tags = template.split("{%").enumerate().map(|(number, rest)| {
        let tag = rest.split_once("%}").filter(|_| number > 0).map(|(tag, _)| tag);
        match tag.map(|tag| tag.trim_matches(['-', '+']).trim()) {
            Some("generation") => rest.replacen("generation", "if true", 1),
            Some("endgeneration") => rest.replacen("endgeneration", "endif", 1),
            _ => rest.into(),
        }
    });
    Vec::from_iter(tags).join("{%")
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| invalid(format!("`{format}` is no format of a time")))?;
    Ok(text)
}

/// Python's `json.dumps`, whose spaces a model has learned.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| invalid("`separators` takes two texts"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let flag = |name| options.get::<Option<bool>>(name).map(|flag| flag == Some(true));
    let (sorts, is_ascii) = (flag("sort_keys")?, flag("ensure_ascii")?);
    options.assert_all_used()?;
    let json = Layout { indent, separators, sorts }.write(value, 0)?;
    let escape = |unit: u16| match unit {
        ..0x7f => char::from(unit as u8).into(),
        _ => format!("\\u{unit:04x}"),
    };
    Ok(if is_ascii { json.encode_utf16().map(escape).collect() } else { json })
}

struct Layout {
    indent: Option<usize>,
    /// What stands between two items, and after a key.
    separators: [String; 2],
    sorts: bool,
}

impl Layout {
    fn write(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let (is_map, [open, close]) = match value.kind() {
            ValueKind::Map => (true, ['{', '}']),
            ValueKind::Seq | ValueKind::Iterable => (false, ['[', ']']),
            _ => return serde_json::to_string(value).map_err(invalid),
        };
        let line = |depth| self.indent.map_or(String::new(), |n| format!("\n{:1$}", "", n * depth));
        let mut entries = Vec::from_iter(value.try_iter()?);
        if is_map && self.sorts {
            entries.sort();
        }
        let item = |entry: &Value| {
            if !is_map {
                return Ok(line(depth + 1) + &self.write(entry, depth + 1)?);
            }
            let key = serde_json::Value::from(entry.to_string());
            let inner = self.write(&value.get_item(entry)?, depth + 1)?;
            Ok(format!("{}{key}{}{inner}", line(depth + 1), self.separators[1]))
        };
        let items = entries.iter().map(item).collect::<Result<Vec<_>, Error>>()?;
        let end = if items.is_empty() { String::new() } else { line(depth) };
        Ok(format!("{open}{}{end}{close}", items.join(&self.separators[0])))
    }
}
