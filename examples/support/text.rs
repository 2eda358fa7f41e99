//! A checkpoint's tokenizer.

use tensure::models::Source;
use tokenizers::Tokenizer;

use crate::support::Outcome;

/// The tokenizer in `tokenizer.json`, set neither to pad nor to drop the end of a long text.
pub fn tokenizer(source: &Source) -> Outcome<Tokenizer> {
    let mut tokenizer = Tokenizer::from_file(source.file("tokenizer.json")?).map_err(plain)?;
    tokenizer.with_padding(None).with_truncation(None).map_err(plain)?;
    Ok(tokenizer)
}

/// The numbers of a text's tokens, with those that the model expects around it if `framed`.
pub fn encode(tokenizer: &Tokenizer, text: &str, framed: bool) -> Outcome<Vec<i64>> {
    let encoding = tokenizer.encode(text, framed).map_err(plain)?;
    Ok(encoding.get_ids().iter().map(|&token| token.into()).collect())
}

/// A tokenizer's error as an example's.
pub fn plain(error: tokenizers::Error) -> Box<dyn std::error::Error> {
    error
}
