//! The text of a request as it grows, up to a stop string.

use crate::Result;

/// Turns tokens into text one at a time, as a tokenizer's stream does.
pub trait Detokenizer {
    /// The text that a token adds. It may hold back the bytes of a character that is not yet whole.
    fn push(&mut self, token: i64) -> Result<String>;

    /// What was held back, once no more tokens come.
    fn finish(&mut self) -> Result<String>;
}

/// A detokenizer that each beam can have a copy of.
pub(super) trait Forkable<'a>: Detokenizer + Send + 'a {
    fn fork(&self) -> Box<dyn Forkable<'a> + 'a>;
}

impl<'a, T: Detokenizer + Clone + Send + 'a> Forkable<'a> for T {
    fn fork(&self) -> Box<dyn Forkable<'a> + 'a> {
        Box::new(self.clone())
    }
}

#[derive(Default)]
pub(super) struct Text<'a> {
    pub detokenizer: Option<Box<dyn Forkable<'a> + 'a>>,
    /// The end of the text, which may be the start of a stop string.
    held: String,
}

/// Text that is safe to show, and the stop string that follows it, if one does.
pub(super) type Released = (String, Option<String>);

impl Text<'_> {
    /// Adds a token, if there is one. After the `last` nothing is held back.
    pub fn push(&mut self, token: Option<i64>, last: bool, stops: &[String]) -> Result<Released> {
        let Some(detokenizer) = &mut self.detokenizer else { return Ok(Released::default()) };
        if let Some(token) = token {
            self.held += &detokenizer.push(token)?;
        }
        if last {
            self.held += &detokenizer.finish()?;
        }
        let found = stops.iter().filter_map(|stop| Some((self.held.find(stop)?, stop)));
        if let Some((at, stop)) = found.min() {
            return Ok((self.held[..at].into(), Some(stop.clone())));
        }
        let may_stop =
            |&at: &usize| !last && stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let safe = self.held.char_indices().map(|(at, _)| at).find(may_stop);
        Ok((self.held.drain(..safe.unwrap_or(self.held.len())).collect(), None))
    }
}

impl Clone for Text<'_> {
    fn clone(&self) -> Self {
        let detokenizer = self.detokenizer.as_ref().map(|detokenizer| detokenizer.fork());
        Self { detokenizer, held: self.held.clone() }
    }
}
