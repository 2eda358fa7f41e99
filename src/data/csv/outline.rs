//! Finding the table in a file: its delimiter, its header and its rows of data.
//!
//! A guess is made only where the other reading makes no sense. Elsewhere the error names the
//! option that settles the question.

use std::collections::BTreeMap;

use super::CsvOptions;
use super::grid::{Grid, Row};
use super::number::{is_missing, is_number};
use super::options::Header;
use super::text::shown;
use crate::error::{Error, Result};

/// How many rows the guesses look at. Every row is checked against them.
pub(super) const SAMPLE: usize = 200;

/// Commas come last, since they also turn up inside the numbers and texts of the other kinds.
const DELIMITERS: [u8; 4] = *b"\t;|,";

const TOTALS: [&str; 12] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "average",
    "mean",
    "summe",
    "gesamt",
    "totale",
    "totaal",
    "итого",
    "合计",
];

/// The first delimiter that gives a table with a header, or else one with numbers, or else columns.
pub(super) fn find_delimiter(text: &str, options: &CsvOptions) -> u8 {
    let merit = |delimiter| {
        let (grid, _) = Grid::split(text, delimiter, options, SAMPLE);
        let wide = || grid.rows(0).filter(|row| row.len() > 1);
        if !wide().any(has_number) {
            return u8::from(2 * wide().count() > grid.len());
        }
        match Outline::find(&grid, options) {
            Ok(outline) if outline.header.is_some_and(|at| grid.row(at).len() > 1) => 3,
            _ if usual_len(&grid, 0) > 1 => 2,
            _ => 0,
        }
    };
    let merits = DELIMITERS.map(|delimiter| (merit(delimiter), delimiter));
    let best = merits.into_iter().rev().max_by_key(|&(merit, _)| merit);
    best.filter(|&(merit, _)| merit > 0).map_or(b',', |(_, delimiter)| delimiter)
}

/// Where the table is among a grid's rows.
pub(super) struct Outline {
    pub header: Option<usize>,
    /// The first row of data. All later ones are data too.
    pub start: usize,
    /// The number of columns, without empty ones at the right.
    pub width: usize,
}

impl Outline {
    pub fn find(grid: &Grid, options: &CsvOptions) -> Result<Self> {
        ensure!(grid.len() > 0, Format, "it has no rows");
        let (header, start) = match options.header {
            Header::Absent => (None, grid.rows(0).take_while(|&row| is_comment(row)).count()),
            Header::Line(line) => {
                ensure!(grid.row(0).line == line, Format, "line {line} has no column names");
                (Some(0), 1)
            }
            Header::Unknown => find_header(grid)?,
        };
        ensure!(start < grid.len(), Format, "it has no rows of data");
        let named = header.map(|at| grid.row(at));
        let len = usual_len(grid, start);
        let filled = grid.rows(start).filter(|row| row.len() == len).map(Row::extent).max();
        let width = filled.unwrap_or(0).min(named.map_or(len, Row::len));
        Ok(Self { header, start, width: width.max(named.map_or(0, Row::extent)) })
    }

    /// Refuses a row whose cells may have shifted, a blank line that may be an empty cell, and a last
    /// row that sums up the others.
    pub fn check(&self, grid: &Grid, delimiter: u8, options: &CsvOptions) -> Result<()> {
        let width = self.width;
        if let Some(row) = grid.rows(self.start).find(|r| r.len() < width || r.extent() > width) {
            let last = row.line == grid.row(grid.len() - 1).line && row.len() < width;
            bail!(
                Format,
                "line {line}, which starts with {}, has {} where the table has {width}{}; \
                 set `skip_line({line})` if it is no data, or `delimiter` if that is not {:?}",
                shown(row.cell(0)),
                count_cells(row),
                if last { ", so the file may be truncated" } else { "" },
                char::from(delimiter),
                line = row.line,
            );
        }
        if width == 1 && !options.skip_blank_lines {
            let rows = grid.rows(self.header.unwrap_or(self.start));
            let mut gaps = rows.clone().zip(rows.skip(1)).flat_map(|(a, b)| a.line + 1..b.line);
            if let Some(line) = gaps.find(|&line| !options.skips(line)) {
                bail!(
                    Format,
                    "line {line} is blank, which in a table of one column may be a missing value; \
                     set `skip_blank_lines()`, or write NA there and set `missing(value)`"
                );
            }
        }
        let last = grid.row(grid.len() - 1);
        for (column, cell) in last.cells().enumerate() {
            let is_total = !options.keep_totals
                && TOTALS.contains(&cell.trim_end_matches(':').to_lowercase().as_str())
                && grid.rows(self.start).filter(|row| row.cell(column) == cell).count() == 1;
            ensure!(
                !is_total,
                Format,
                "line {line} says {}, so it may sum up the rows above it; set `skip_line({line})` \
                 to leave it out, or `keep_totals()` to read it",
                shown(cell),
                line = last.line
            );
        }
        Ok(())
    }
}

/// The header's row, and the first row of data.
fn find_header(grid: &Grid) -> Result<(Option<usize>, usize)> {
    let len = usual_len(grid, 0);
    let sample = || grid.rows(0).take(SAMPLE);
    let extents = sample().filter(|row| row.len() == len).map(Row::extent);
    let least = extents.max().unwrap_or(0);
    let is_data = |row: Row<'_>| row.len() >= least && !is_comment(row) && has_number(row);
    let first = sample().position(is_data);

    let mut numeric = vec![first.is_none(); len];
    for row in sample().filter(|&row| is_data(row)) {
        numeric.iter_mut().zip(row.cells()).for_each(|(is, cell)| *is = *is || is_number(cell));
    }
    let names = |at: usize| {
        let over_numbers = grid.row(at).cells().zip(&numeric).filter(|&(_, &numeric)| numeric);
        over_numbers.map(|(cell, _)| cell).filter(|cell| !is_missing(cell) && !is_number(cell))
    };
    // A title fills fewer cells than a header, and tends to have a blank line under it. The first
    // cell does not count, since a column of row labels often has no name. Of equals the first is
    // taken, so that a doubtful row is refused as data and not dropped.
    let merit = |&at: &usize| {
        let row = grid.row(at);
        let filled = row.cells().skip(1).filter(|cell| !cell.is_empty()).count();
        (!is_comment(row), filled, touches_next(grid, at))
    };
    let above = 0..first.unwrap_or(grid.len().min(SAMPLE));
    let candidates = above.filter(|&at| grid.row(at).len() >= least && names(at).next().is_some());
    if let Some(header) = candidates.rev().max_by_key(merit) {
        if !is_comment(grid.row(header)) && names(header).all(starts_like_number) {
            return Err(header_or_data(grid.row(header), names(header).next().unwrap_or("")));
        }
        let comments = grid.rows(header + 1).take_while(|&row| is_comment(row)).count();
        return Ok((Some(header), header + 1 + comments));
    }

    let is_title = |row: Row<'_>| is_comment(row) || row.len() < least && !has_number(row);
    let start = sample().take_while(|&row| is_title(row)).count();
    if start < grid.len() {
        check_headerless(grid, start)?;
    }
    Ok((None, start))
}

/// Looks for signs that a table which starts with numbers has a header all the same.
fn check_headerless(grid: &Grid, start: usize) -> Result<()> {
    let first = grid.row(start);
    if let Some(at) = start.checked_sub(1).filter(|&at| touches_next(grid, at)) {
        let above = grid.row(at);
        ensure!(
            is_comment(above),
            Format,
            "line {line}, which starts with {}, has {} and the next line has {}; set \
             `skip_line({line})` if it is a title, or `delimiter(';')` if there is one column with \
             decimal commas",
            shown(above.cell(0)),
            count_cells(above),
            first.len(),
            line = above.line
        );
    }
    let below = || grid.rows(start + 1).take(SAMPLE);
    for (column, cell) in first.cells().enumerate().filter(|(_, cell)| !is_number(cell)) {
        let recurs = below().any(|row| pattern(row.cell(column)).eq(pattern(cell)));
        if !recurs && below().len() > 0 {
            return Err(header_or_data(first, cell));
        }
    }
    // As in 0,1,2 or 2019,2020,2021.
    let whole = || first.cells().filter_map(|cell| cell.parse::<i32>().ok().map(i64::from));
    let counts_up = whole().zip(whole().skip(1)).all(|(left, right)| right == left + 1);
    let from_usual_start = whole().next().is_some_and(|n| n == 0 || (1900..2100).contains(&n));
    if counts_up && from_usual_start && first.extent() > 2 && whole().count() == first.extent() {
        return Err(header_or_data(first, first.cell(0)));
    }
    Ok(())
}

fn header_or_data(row: Row<'_>, cell: &str) -> Error {
    error!(
        Format,
        "line {line}, with {}, could be the header or data; set `header_line({line})` or \
         `no_header()`, or `skip_line({line})` if it is neither",
        shown(cell),
        line = row.line
    )
}

/// The commonest number of cells among the rows with numbers, or among all if there are none.
fn usual_len(grid: &Grid, from: usize) -> usize {
    let mut counts = BTreeMap::new();
    for row in grid.rows(from).take(SAMPLE) {
        let (with_numbers, all) = counts.entry(row.len()).or_insert((0, 0));
        *with_numbers += usize::from(!is_comment(row) && has_number(row));
        *all += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(len, _)| len)
}

/// Words such as `true` and `inf` do not count, because they can be names too.
fn has_number(row: Row<'_>) -> bool {
    row.cells().any(|cell| starts_like_number(cell) && is_number(cell))
}

fn count_cells(row: Row<'_>) -> String {
    format!("{} cell{}", row.len(), if row.len() == 1 { "" } else { "s" })
}

fn is_comment(row: Row<'_>) -> bool {
    row.cell(0).starts_with("# ") || row.cell(0) == "#" && row.len() == 1
}

/// Whether the next row is on the next line.
fn touches_next(grid: &Grid, at: usize) -> bool {
    at + 1 < grid.len() && grid.row(at + 1).line == grid.row(at).line + 1
}

fn starts_like_number(cell: &str) -> bool {
    cell.chars().find(|character| character.is_alphanumeric()).is_some_and(char::is_numeric)
}

/// A cell with its digits left out, so that all dates in one form are alike.
fn pattern(cell: &str) -> impl Iterator<Item = char> {
    cell.chars().filter(|character| !character.is_ascii_digit()).chain(
        // Tells a whole number from an empty cell.
        cell.contains(|character: char| character.is_ascii_digit()).then_some('0'),
    )
}
