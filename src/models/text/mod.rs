//! Text in and out: a checkpoint's tokenizer and its chat template.

mod chat;
mod files;
mod gguf;
mod jinja;
mod padding;
mod stream;
mod tokenizer;

pub use chat::{ChatOptions, Message};
pub use padding::Padded;
pub use stream::TextStream;
pub use tokenizer::Tokenizer;
