//! Files in the format of SOPS, with age keys and no `sops` program.
//!
//! `read` parses a file, `metadata` finds its data key and its rules, `open` decrypts each value and checks the
//! MAC, and `write` gives the file in clear. `seal` makes a new one.

mod cipher;
mod metadata;
mod open;
mod read;
mod seal;
mod write;

use quorate_core::tree::{Entry, SopsFormat, Tree, Undecryptable};

use crate::secrets::Keyring;
pub use seal::encrypt;
pub(crate) use write::json_for_yaml;

type Result<T> = std::result::Result<T, Undecryptable>;
type Reader = fn(&str) -> Result<read::File>;
type Writer = fn(&[Node]) -> Result<Vec<u8>>;

/// A tree whose encrypted files the manifest loader can read. With no keyring they stay sealed.
pub struct Decrypting<'k, T> {
    pub tree: T,
    pub keyring: Option<&'k Keyring>,
}

impl<T: Tree> Tree for Decrypting<'_, T> {
    fn entry(&self, path: &str) -> Entry {
        self.tree.entry(path)
    }

    fn decrypt(&self, encrypted: &[u8], format: SopsFormat) -> Option<Result<Vec<u8>>> {
        Some(decrypt(self.keyring?, encrypted, format))
    }
}

/// What `sops decrypt` gives. YAML has the same values on the lines that they have in `encrypted`, and no comments.
pub fn decrypt(keyring: &Keyring, encrypted: &[u8], format: SopsFormat) -> Result<Vec<u8>> {
    let text = str::from_utf8(encrypted).map_err(|_| damaged(1, "this is not UTF-8, which sops writes"))?;
    let text = text.trim_start_matches('\u{feff}');
    let (read, write): (Reader, Writer) = match format {
        SopsFormat::Yaml => (read::yaml, write::yaml),
        SopsFormat::Json => (read::yaml, write::json),
        SopsFormat::Binary => (read::yaml, write::binary),
        SopsFormat::Dotenv => (read::dotenv, write::dotenv),
        SopsFormat::Ini => {
            let remedy = "encrypt it whole, with `--input-type binary --output-type binary`";
            return Err(refusal(1, "the INI format of SOPS is not supported", remedy));
        }
    };
    let (metadata, mut documents) = read(text)?;
    open::open(&mut documents, &metadata::Metadata::read(&metadata, keyring)?)?;
    write(&documents)
}

/// It has no `Debug`, as it comes to hold secrets.
struct Node {
    line: usize,
    kind: Kind,
}

enum Kind {
    /// Text that is quoted or decrypted. Only a binary file's need not be UTF-8.
    Text(Vec<u8>),
    /// As YAML spells it with no quotes: it may be null, a number, a boolean or a time.
    Plain(String),
    Comment(Vec<u8>),
    List(Vec<Node>),
    Map(Vec<Pair>),
}

struct Pair {
    key: String,
    is_quoted: bool,
    line: usize,
    value: Node,
}

impl Node {
    fn get(&self, key: &str) -> Option<&Self> {
        let Kind::Map(pairs) = &self.kind else { return None };
        pairs.iter().find(|pair| pair.key == key).map(|pair| &pair.value)
    }

    fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Text(bytes) => str::from_utf8(bytes).ok(),
            Kind::Plain(text) => Some(text),
            _ => None,
        }
    }

    fn items(&self) -> &[Self] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }
}

fn refusal(line: usize, message: impl Into<String>, remedy: impl Into<String>) -> Undecryptable {
    Undecryptable { line, message: message.into(), remedy: remedy.into() }
}

fn damaged(line: usize, message: impl Into<String>) -> Undecryptable {
    refusal(line, message, "restore the file from git's history, and change it only with `sops edit`")
}
