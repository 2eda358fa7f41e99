//! What one cell says.

use tensure_kernels::Scalar;

/// The character before a number's fraction. The other one may stand between thousands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    Point,
    Comma,
}

impl Mark {
    pub fn symbol(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }

    /// The decimal mark of a cell that is a number with only one of the two.
    pub fn shown_by(cell: &str) -> Option<Self> {
        if !cell.contains(['.', ',']) {
            return None;
        }
        match (parse(cell, Self::Point), parse(cell, Self::Comma)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// Whether a cell, such as `1,234`, is one number with a decimal point and another with a comma.
pub(super) fn is_ambiguous(cell: &str) -> bool {
    cell.contains(['.', ','])
        && parse(cell, Mark::Comma).is_some()
        && parse(cell, Mark::Point).is_some()
}

/// Whether a cell is a number with either mark.
pub(super) fn is_number(cell: &str) -> bool {
    parse(cell, Mark::Point).or_else(|| parse(cell, Mark::Comma)).is_some()
}

/// Whether a cell is one of the usual ways to write that there is no value.
pub(super) fn is_missing(cell: &str) -> bool {
    // Not "Na", which is sodium.
    ["", "NA", "-", "–", "?", "."].contains(&cell)
        || ["n/a", "#n/a", "null", "none"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// The cell's value. A whole number that an `i64` holds is kept exactly.
pub(super) fn parse(cell: &str, mark: Mark) -> Option<Scalar> {
    if let Ok(whole) = cell.parse() {
        return Some(Scalar::Int(whole));
    }
    let (sign, unsigned) = match cell.strip_prefix(['-', '\u{2212}']) {
        Some(rest) => ("-", rest),
        None => ("", cell.strip_prefix('+').unwrap_or(cell)),
    };
    if unsigned.starts_with(char::is_alphabetic) {
        return word(cell);
    }
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once(mark.symbol()).unwrap_or((digits, ""));
    let mut plain = String::with_capacity(cell.len() + 1);
    plain.push_str(sign);
    match whole.chars().find(|character| !character.is_ascii_digit()) {
        // No program groups the thousands of a number with an exponent.
        Some(separator) if exponent.is_empty() => ungroup(whole, separator, mark, &mut plain)?,
        Some(_) => return None,
        None => plain.push_str(whole),
    }
    if !all_digits(fraction) {
        return None;
    }
    if exponent.is_empty()
        && fraction.bytes().all(|digit| digit == b'0')
        && let Ok(whole) = plain.parse()
    {
        return Some(Scalar::Int(whole));
    }
    plain.extend([".", fraction, exponent]);
    plain.parse().ok().filter(|value: &f64| value.is_finite()).map(Scalar::Float)
}

fn word(cell: &str) -> Option<Scalar> {
    let truth = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word));
    match truth {
        Some(truth) => Some(Scalar::Int(truth as i64)),
        None => cell.parse().ok().map(Scalar::Float),
    }
}

/// Appends the digits of `1,234,567`. A plain space is no separator: `1 234` may be two numbers.
fn ungroup(whole: &str, separator: char, mark: Mark, plain: &mut String) -> Option<()> {
    let allowed = [mark.other().symbol(), '\'', '’', '\u{a0}', '\u{2009}', '\u{202f}'];
    let mut groups = whole.split(separator);
    let first = groups.next()?;
    let grouped = allowed.contains(&separator)
        && matches!(first.len(), 1..=3)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && all_digits(group));
    grouped.then(|| plain.extend(whole.split(separator)))
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
