//! Recognizes the placeholder that Debezium sends for a large value which the database left out of its log.

use anyhow::{Result, ensure};
use bumpalo::Bump;
use md5::{Digest, Md5};

use crate::normalize::coerce::decode_hex;
use crate::normalize::syntax::{Node, TokenValue, same_text};

/// The placeholder, in the form that it takes in each type of column.
#[derive(Debug)]
pub(crate) struct Placeholder {
    bytes: Vec<u8>,
    /// Its forms as text: itself, its bytes in base64 and in hexadecimal, the UUID made from it, and an hstore of it as
    /// JSON.
    texts: Vec<String>,
    /// A bit for the length of each text, modulo 64, so that most values are ruled out at once.
    lengths: u64,
}

impl Placeholder {
    pub(crate) fn new(setting: Option<&str>) -> Result<Self> {
        let text = setting.unwrap_or("__debezium_unavailable_value");
        let arena = Bump::new();
        let bytes = text
            .strip_prefix("hex:")
            .and_then(|digits| decode_hex(&arena, digits))
            .unwrap_or(text.as_bytes());
        ensure!(!bytes.is_empty(), "it cannot be empty");
        let text = String::from_utf8_lossy(bytes);
        let texts = vec![
            text.to_string(),
            base64_simd::STANDARD.encode_to_string(bytes),
            base64_simd::URL_SAFE.encode_to_string(bytes),
            hex::encode(bytes),
            uuid::Builder::from_md5_bytes(Md5::digest(bytes).into())
                .into_uuid()
                .to_string(),
            serde_json::json!({ &*text: text }).to_string(),
        ];
        let lengths = texts
            .iter()
            .fold(0, |lengths, text| lengths | 1 << (text.len() % 64));
        Ok(Self {
            bytes: bytes.to_vec(),
            texts,
            lengths,
        })
    }

    #[inline(always)]
    pub(crate) fn matches(&self, node: Node<'_>) -> bool {
        match node.value() {
            TokenValue::Text(text) => {
                self.lengths >> (text.len() % 64) & 1 == 1
                    && self.texts.iter().any(|known| same_text(known, text))
            }
            TokenValue::Bytes(bytes) => bytes == self.bytes,
            TokenValue::Array | TokenValue::Object => self.matches_collection(node),
            _ => false,
        }
    }

    /// In an array or a map the placeholder is the only item. In an array of numbers, each of its bytes is an item.
    fn matches_collection(&self, node: Node<'_>) -> bool {
        let mut items = node.children();
        match (items.next(), items.next()) {
            (Some(only), None) if node.size() == 2 => {
                (node.is_array() || only.key() == self.texts[0]) && self.matches(only)
            }
            _ => {
                node.is_array()
                    && node
                        .children()
                        .map(Node::int)
                        .eq(self.bytes.iter().map(|&byte| Some((byte as i8).into())))
            }
        }
    }
}
