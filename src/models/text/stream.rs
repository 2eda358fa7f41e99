//! Decoding tokens as they come.

use super::tokenizer::Tokenizer;
use crate::Result;
use crate::models::Detokenizer;

/// Turns tokens into text one at a time, and holds back a character until all of its bytes have come.
///
/// ```
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/inputs/bytes");
/// let tokenizer = tensure::models::Tokenizer::from_pretrained(folder)?;
/// let mut stream = tokenizer.stream(&[])?;
/// let pieces = tokenizer.encode_plain("東")?.into_iter().map(|token| stream.push(token));
/// assert_eq!(pieces.collect::<Result<Vec<_>, _>>()?, ["", "", "東"]);
/// assert_eq!(stream.finish()?, "");
/// # Ok::<(), tensure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TextStream {
    tokenizer: Tokenizer,
    /// A token's text can depend on those before it, so some of those are decoded with it.
    tokens: Vec<i64>,
    /// Where the tokens start whose text has not all been given out.
    pending: usize,
    /// The start of the text of `tokens` that has.
    given: String,
}

/// The bytes of an unfinished character decode as the replacement character.
fn whole(text: &str) -> &str {
    text.trim_end_matches(char::REPLACEMENT_CHARACTER)
}

impl Tokenizer {
    /// A stream of the text that follows these tokens, which may be none.
    pub fn stream(&self, prompt: &[i64]) -> Result<TextStream> {
        let given = whole(&self.decode(prompt)?).into();
        Ok(TextStream {
            tokenizer: self.clone(),
            tokens: prompt.into(),
            pending: prompt.len(),
            given,
        })
    }
}

impl TextStream {
    /// The text that a token completes, which may be empty. Its errors are those of
    /// [`Tokenizer::decode`], and leave the stream as it was.
    pub fn push(&mut self, token: i64) -> Result<String> {
        self.tokens.push(token);
        let rest = self.rest().inspect_err(|_| _ = self.tokens.pop())?;
        let new = whole(&rest);
        if new.is_empty() || new.len() < rest.len() {
            self.given.push_str(new);
            return Ok(new.into());
        }
        self.tokens.drain(..self.pending);
        (self.pending, self.given) = (self.tokens.len(), self.tokenizer.decode(&self.tokens)?);
        Ok(rest)
    }

    /// What is held back after the last token: U+FFFD for a character that was left unfinished.
    pub fn finish(self) -> Result<String> {
        self.rest()
    }

    fn rest(&self) -> Result<String> {
        match self.tokenizer.decode(&self.tokens)?.strip_prefix(&self.given) {
            Some(rest) => Ok(rest.into()),
            // In SentencePiece, one stray byte spoils all of the bytes before it too.
            None => self.tokenizer.decode(&self.tokens[self.pending..]),
        }
    }
}

impl Detokenizer for TextStream {
    fn push(&mut self, token: i64) -> Result<String> {
        Self::push(self, token)
    }

    fn finish(&mut self) -> Result<String> {
        self.rest()
    }
}
