//! Text as editors, shells and clipboards leave it.

const BOM: char = '\u{feff}';

/// UTF-8 or UTF-16 with any line endings, as text whose lines end in `\n`. What is neither becomes NUL, which
/// no format allows but in a comment.
pub fn decode(bytes: &[u8]) -> String {
    // With no BOM, UTF-16 shows in the zero byte of its first character, which is ASCII.
    let mut text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    };
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    if text.contains(BOM) {
        // Files that were joined each bring their own.
        text = text.split_inclusive('\n').map(|line| line.trim_start_matches(BOM)).collect();
    }
    text
}

fn utf8(bytes: &[u8]) -> String {
    let fault = |invalid: &[u8]| if invalid.is_empty() { "" } else { "\0" };
    bytes.utf8_chunks().flat_map(|chunk| [chunk.valid(), fault(chunk.invalid())]).collect()
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, odd) = bytes.as_chunks();
    let units = pairs.iter().copied().map(unit).chain(odd.iter().map(|_| 0));
    char::decode_utf16(units).map(|decoded| decoded.unwrap_or('\0')).collect()
}

/// What a server or a program has said, fit for a message.
pub fn one_line(text: &str, most_chars: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").chars().take(most_chars).collect()
}

/// Whether it shows as a space or as nothing, and is neither. Web pages and chat programs put these in what is
/// copied from them. The joiners are not among them, since emoji and some scripts need those.
pub fn is_invisible(c: char) -> bool {
    !c.is_ascii() && c.is_whitespace()
        || matches!(
            c,
            '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | BOM
        )
}
