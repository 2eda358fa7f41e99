//! A conversation as the text that a chat model was trained on.

use minijinja::Value;

use super::files::{TEMPLATE_FILE, read_text, special};
use super::jinja;
use super::tokenizer::Tokenizer;
use crate::Result;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or another that the template knows, such as `tool`.
    pub role: String,
    /// What they say.
    pub content: String,
    /// Further fields, in JSON.
    fields: Vec<(String, String)>,
}

impl Message {
    /// A message in any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), fields: Vec::new() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model said.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The message with another field, such as `tool_calls`, whose value is written in JSON.
    #[must_use]
    pub fn field(mut self, name: &str, json: impl Into<String>) -> Self {
        self.fields.push((name.into(), json.into()));
        self
    }

    fn value(&self) -> Result<Value> {
        let mut fields = vec![("role", (&self.role).into()), ("content", (&self.content).into())];
        fields.extend(parsed(&self.fields)?);
        Ok(Value::from_pairs(fields))
    }
}

fn parsed(fields: &[(String, String)]) -> Result<Vec<(&str, Value)>> {
    let parse = |name, json| {
        serde_json::from_str(json)
            .map_err(|cause| error!(Argument, "`{name}` is not JSON: {cause}"))
    };
    fields.iter().map(|(name, json)| Ok((name.as_str(), parse(name, json)?))).collect()
}

/// How [`Tokenizer::render_chat`] writes a conversation. By default it ends by opening the model's turn.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ChatOptions {
    is_finished: bool,
    template: Option<String>,
    variables: Vec<(String, String)>,
}

impl ChatOptions {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens no further turn, as for a conversation to train on.
    #[doc(alias("add_generation_prompt"))]
    pub fn finished(self) -> Self {
        Self { is_finished: true, ..self }
    }

    /// Uses this Jinja template in place of the checkpoint's.
    pub fn template(self, template: impl Into<String>) -> Self {
        Self { template: Some(template.into()), ..self }
    }

    /// Gives the template a variable such as `tools` or `enable_thinking`, written in JSON.
    pub fn variable(mut self, name: &str, json: impl Into<String>) -> Self {
        self.variables.push((name.into(), json.into()));
        self
    }
}

impl Tokenizer {
    /// The tokens of a conversation in the checkpoint's chat template, ready for the model's answer.
    ///
    /// # Errors
    ///
    /// Those of [`render_chat`](Self::render_chat).
    #[doc(alias("apply_chat_template"))]
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<i64>> {
        self.encode_plain(&self.render_chat(messages, ChatOptions::new())?)
    }

    /// A conversation as transformers' `apply_chat_template` writes it. The text has its special
    /// tokens already, so give it to [`encode_plain`](Self::encode_plain).
    ///
    /// ```
    /// use tensure::models::{ChatOptions, Message, Tokenizer};
    ///
    /// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/inputs/bytes");
    /// let tokenizer = Tokenizer::from_pretrained(folder)?;
    /// let text = tokenizer.render_chat(&[Message::user("Hello")], ChatOptions::new())?;
    /// assert_eq!(text, "<s>user: Hello</s>\nassistant:");
    /// # Ok::<(), tensure::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no message or no template, or the template refuses the conversation.
    pub fn render_chat(&self, messages: &[Message], options: ChatOptions) -> Result<String> {
        ensure!(!messages.is_empty(), Argument, "a chat needs a message");
        let settings = &self.files.settings;
        let mut variables = vec![
            ("messages", messages.iter().map(Message::value).collect::<Result<Vec<_>>>()?.into()),
            ("add_generation_prompt", Value::from(!options.is_finished)),
            ("tools", ().into()),
            ("documents", ().into()),
        ];
        let keys = settings.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let tokens = keys.filter(|key| key.ends_with("_token"));
        variables.extend(tokens.filter_map(|key| Some((key, special(settings, key)?.into()))));
        variables.extend(parsed(&options.variables)?);

        let has_tools = options.variables.iter().any(|(name, _)| name == "tools");
        let template = options.template.as_deref().map_or_else(|| self.template(has_tools), Ok)?;
        jinja::render(template, Value::from_pairs(variables)).map_err(|cause| {
            error!(Argument, "the chat template of {}: {cause}", self.files.source)
        })
    }

    fn template(&self, has_tools: bool) -> Result<&str> {
        let (files, stated) = (&self.files, &self.files.settings["chat_template"]);
        let named = |name: &str| {
            stated.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str()
        };
        let own = stated.as_str().or(named("tool_use").filter(|_| has_tools)).or(named("default"));
        if let Some(template) = own.or(files.template.get().map(String::as_str)) {
            return Ok(template);
        }
        let source = &files.source;
        let path =
            if source.gguf()?.is_some() { None } else { source.optional_file(TEMPLATE_FILE)? };
        let Some(path) = path else {
            bail!(Argument, "{source} has no chat template, so it may not be a model for chat")
        };
        let template = read_text(&path)?;
        Ok(files.template.get_or_init(|| template))
    }
}
