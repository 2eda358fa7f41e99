//! Printing tensors as NumPy prints arrays.

mod numbers;

use std::fmt::{self, Debug, Display, Formatter, Write};

use tensure_kernels::Scalar;

use super::Tensor;
use crate::error::Result;
use crate::raw::RawTensor;

/// A tensor with more elements shows only the ends of each axis.
const SHOWN_IN_FULL: usize = 1000;
/// How many entries each end shows.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;

/// As NumPy's `print`. A precision, as in `{:.2}`, fixes the digits after the point.
impl<S, E, D> Display for Tensor<S, E, D> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&render(&self.var, f.precision(), "", 0))
    }
}

/// As NumPy's `repr`, with the shape, the element type and the device.
impl<S, E, D> Debug for Tensor<S, E, D> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (var, opening) = (&self.var, "Tensor(");
        let values = render(var, f.precision(), ",", opening.len());
        let tracked = if var.is_tracked() { ", tracked" } else { "" };
        write!(
            f,
            "{opening}{values}, shape={}, dtype={}, device={:?}{tracked})",
            var.sizes(),
            var.dtype(),
            var.device()
        )
    }
}

fn render(tensor: &RawTensor, precision: Option<usize>, comma: &str, indent: usize) -> String {
    if tensor.layout().is_empty() {
        return "[]".into();
    }
    let shortened = tensor.layout().len() > SHOWN_IN_FULL;
    let values = match shown_values(tensor, shortened) {
        Ok(values) => values,
        // `fmt::Error` carries no text, and would make `to_string` panic.
        Err(error) => return format!("<{error}>"),
    };
    if tensor.rank() == 0 {
        return numbers::alone(values[0], tensor.dtype(), precision);
    }
    let words = numbers::aligned(&values, tensor.dtype(), precision);
    let mut page =
        Page { text: String::new(), column: indent, words: words.iter(), comma, shortened };
    page.block(tensor.sizes(), 1);
    page.text
}

/// Reads only what will be shown, so that printing a huge view costs little.
fn shown_values(tensor: &RawTensor, shortened: bool) -> Result<Vec<Scalar>> {
    let mut shown = tensor.clone();
    let cut = |&(_, &size): &(usize, &usize)| shortened && size > 2 * EDGE;
    let long_axes: Vec<_> = tensor.sizes().iter().enumerate().filter(cut).collect();
    let mut corners = vec![(*tensor.layout(), tensor.layout().densified())];
    if !long_axes.is_empty() {
        let sizes =
            long_axes.iter().fold(*tensor.sizes(), |sizes, &(axis, _)| sizes.with(axis, 2 * EDGE));
        shown = RawTensor::full(tensor.device(), tensor.dtype(), &sizes, Scalar::ZERO)?;
        corners[0].1 = *shown.layout();
        for &(axis, &size) in &long_axes {
            let ends =
                corners.iter().flat_map(|corner| [(corner, 0, 0), (corner, size - EDGE, EDGE)]);
            corners = ends
                .map(|((from, to), start, place)| {
                    Ok((from.narrow(axis, start, EDGE)?, to.narrow(axis, place, EDGE)?))
                })
                .collect::<Result<_>>()?;
        }
        for (from, to) in corners {
            shown.write_region(&to, &tensor.with_layout(from))?;
        }
    }
    shown.to_scalars()
}

struct Page<'a> {
    text: String,
    column: usize,
    words: std::slice::Iter<'a, String>,
    comma: &'a str,
    shortened: bool,
}

impl Page<'_> {
    /// Writes the next block of these sizes, which is `depth` brackets deep.
    fn block(&mut self, sizes: &[usize], depth: usize) {
        let (size, inner) = (sizes[0], &sizes[1..]);
        let gap = (self.shortened && size > 2 * EDGE).then_some(EDGE);
        self.put("[");
        let indent = self.column;
        for entry in 0..gap.map_or(size, |_| 2 * EDGE + 1) {
            let word = match (gap == Some(entry), inner.is_empty()) {
                (true, _) => Some("..."),
                (false, true) => self.words.next().map(String::as_str),
                (false, false) => None,
            };
            if entry > 0 {
                self.put(self.comma);
                let end = self.column + 1 + word.map_or(0, str::len) + depth + self.comma.len();
                match inner.len() {
                    0 if end <= LINE_WIDTH => self.put(" "),
                    lines => self.break_lines(lines.max(1), indent),
                }
            }
            match word {
                Some(word) => self.put(word),
                None => self.block(inner, depth + 1),
            }
        }
        self.put("]");
    }

    fn put(&mut self, text: &str) {
        self.text.push_str(text);
        self.column += text.len();
    }

    fn break_lines(&mut self, lines: usize, indent: usize) {
        self.text.truncate(self.text.trim_end().len());
        write!(self.text, "{:\n<lines$}{:indent$}", "", "").expect("a String takes any text");
        self.column = indent;
    }
}
