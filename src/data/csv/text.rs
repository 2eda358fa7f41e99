//! From a file's bytes to text.

use crate::error::Result;

/// What Windows-1252 puts at 0x80 to 0x9f. It is Latin-1 elsewhere.
const WINDOWS: [char; 32] = [
    '€', '\u{81}', '‚', 'ƒ', '„', '…', '†', '‡', 'ˆ', '‰', 'Š', '‹', 'Œ', '\u{8d}', 'Ž', '\u{8f}',
    '\u{90}', '‘', '’', '“', '”', '•', '–', '—', '˜', '™', 'š', '›', 'œ', '\u{9d}', 'ž', 'Ÿ',
];

/// Reads UTF-8, UTF-16 or Windows-1252. A wrong guess between the first and the last can spoil a
/// name, but not a number.
pub(super) fn decode(bytes: Vec<u8>) -> Result<String> {
    let text = match bytes[..] {
        [0x1f, 0x8b, ..] => bail!(Format, "it is gzipped; gunzip it first"),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            bail!(Format, "it is a workbook or an archive; save the sheet as CSV")
        }
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            bail!(Format, "it is UTF-32; save it as UTF-8")
        }
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).unwrap_or_else(|error| utf8_or_windows(error.as_bytes())),
    };
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    ensure!(rest.is_empty(), Format, "it is truncated: its UTF-16 ends inside a character");
    let characters = char::decode_utf16(pairs.iter().map(|&pair| unit(pair)));
    Ok(characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}

fn utf8_or_windows(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| match byte {
            0x80..0xa0 => WINDOWS[usize::from(byte - 0x80)],
            _ => char::from(byte),
        }));
    }
    text
}

/// The start of a cell or a name, quoted for an error's text.
pub(super) fn shown(cell: &str) -> String {
    match cell.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &cell[..end]),
        None => format!("{cell:?}"),
    }
}
