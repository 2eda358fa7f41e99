//! From a column of cells to numbers.

use std::cell::LazyCell;

use tensure_kernels::Scalar;

use super::Csv;
use super::grid::Row;
use super::number::{Mark, is_ambiguous, is_missing, is_number, parse};
use super::outline::SAMPLE;
use super::text::shown;
use crate::error::{Error, Result};

impl Csv {
    fn data(&self) -> impl Iterator<Item = Row<'_>> {
        self.grid.rows(self.start)
    }

    /// The decimal mark that the table as a whole suggests, for a column that does not show its own.
    pub(super) fn usual_mark(&self, delimiter: u8) -> Option<Mark> {
        let marks = || self.data().take(SAMPLE).flat_map(Row::cells).filter_map(Mark::shown_by);
        match marks().next() {
            Some(first) if marks().all(|mark| mark == first) => Some(first),
            _ => (delimiter == b',').then_some(Mark::Point),
        }
    }

    /// Gives `store` each value of a column, with the number of its row.
    pub(super) fn for_each_value(
        &self,
        column: usize,
        store: &mut dyn FnMut(usize, Scalar) -> Result<()>,
    ) -> Result<()> {
        let stated = self.options.decimal.map(|c| if c == ',' { Mark::Comma } else { Mark::Point });
        let shown_by = |row: Row<'_>| Some((Mark::shown_by(row.cell(column))?, row.line));
        let witness = if stated.is_none() { self.data().find_map(shown_by) } else { None };
        let known = stated.or(witness.map(|(mark, _)| mark)).or(self.usual_mark);
        let mark = known.unwrap_or(Mark::Point);
        let is_grouped = |cell: &str| cell.contains(mark.other().symbol());
        // A decimal mark elsewhere is too little to make `1,234` a thousand times larger.
        let has_groups = LazyCell::new(|| {
            let mut cells = self.data().map(|row| row.cell(column));
            cells.any(|cell| is_grouped(cell) && Mark::shown_by(cell) == Some(mark))
        });
        let is_doubtful = |cell: &str| {
            stated.is_none()
                && (known.is_none() || is_grouped(cell) && !*has_groups)
                && is_ambiguous(cell)
        };
        for (index, row) in self.data().enumerate() {
            let cell = row.cell(column);
            let value = match (parse(cell, mark), self.options.missing) {
                (Some(value), Some(missing)) if value.real().is_nan() => Ok(Scalar::Float(missing)),
                (Some(_), _) if is_doubtful(cell) => Err(ambiguous(cell)),
                (Some(value), _) => Ok(value),
                (None, Some(missing)) if is_missing(cell) => Ok(Scalar::Float(missing)),
                (None, _) => Err(unreadable(cell, row.line, mark, witness.map(|(_, line)| line))),
            };
            value.and_then(|value| store(index, value)).map_err(|error| {
                let name = self.names.get(column).filter(|name| !name.is_empty());
                let (line, name) = (row.line, name.map_or(column.to_string(), |name| shown(name)));
                let text = format_args!("line {line}, column {name}: {} {error}", shown(cell));
                Error::new(error.kind(), text)
            })?;
        }
        Ok(())
    }
}

fn ambiguous(cell: &str) -> Error {
    let [point, comma] =
        [Mark::Point, Mark::Comma].map(|mark| parse(cell, mark).map_or(f64::NAN, Scalar::real));
    error!(Format, "is ambiguous; set `decimal('.')` for {point}, or `decimal(',')` for {comma}")
}

/// Why a cell has no value. `witness` is the line that showed the decimal mark.
fn unreadable(cell: &str, line: usize, mark: Mark, witness: Option<usize>) -> Error {
    let mark = mark.symbol();
    if is_missing(cell) {
        error!(
            Format,
            "is a missing value; set `missing(value)` to fill it, or `skip_line({line})`"
        )
    } else if cell.contains(' ') && cell.split_whitespace().all(is_number) {
        error!(Format, "is not a number; set `delimiter(' ')` if spaces separate the columns")
    } else if !is_number(cell) {
        error!(Format, "is not a number; mend it, or set `skip_line({line})` to leave the row out")
    } else if let Some(witness) = witness {
        error!(
            Format,
            "does not have the decimal mark {mark:?} of line {witness}; mend one of them, or set \
             `skip_line` for it"
        )
    } else {
        error!(Format, "is not a number with `decimal({mark:?})`")
    }
}
