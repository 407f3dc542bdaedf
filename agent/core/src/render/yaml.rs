//! YAML that holds secrets, to and from programs written in Go.

use secrecy::SecretString;
use serde_json::Value;

/// Far more values than fit in the largest config that a node accepts.
const MAX_VALUES: usize = 4_000_000;

/// The documents that are not empty. An error is only a line number, as the parser's message quotes its input.
pub fn read(bytes: &[u8]) -> Result<Vec<Value>, u64> {
    // As Talos reads an untyped value: `no` is a word, and `0644` is octal.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_nodes: MAX_VALUES, max_events: 2 * MAX_VALUES },
    };
    serde_saphyr::from_slice_multiple_with_options(bytes, options)
        .map_err(|error| error.location().map_or(1, |location| location.line()))
}

pub fn write<'a>(documents: impl IntoIterator<Item = &'a Value>) -> SecretString {
    documents.into_iter().map(write_one).collect::<Vec<_>>().join("---\n").into()
}

fn write_one(document: &Value) -> String {
    let emit = |prefer_block_scalars| {
        let options = serde_saphyr::ser_options! {
            prefer_block_scalars: prefer_block_scalars,
            compact_list_indent: false,
            // Keys and certificates stay on one line, as talosctl writes them.
            folded_wrap_chars: usize::MAX,
        };
        serde_saphyr::to_string_with_options(document, options).ok()
    };
    // Readers that descend from libyaml, as Talos's and serde_yaml do, refuse some valid block scalars, such
    // as one that starts with a tab. So take the most readable form that survives; JSON is YAML too.
    let survives = |text: &String| serde_yaml::from_str::<Value>(text).is_ok_and(|read| read == *document);
    [true, false].into_iter().filter_map(emit).find(survives).unwrap_or_else(|| format!("{document}\n"))
}
