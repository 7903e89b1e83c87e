//! Reads the error that an OData service sends in place of a page.
//!
//! A rejection never quotes a row's values. It does quote the service's error, which is the only clue to what went
//! wrong.

use bumpalo::Bump;

use super::payload_kind::is_error_member;
use crate::normalize::syntax::{JsonTapeReader, Node};
use crate::normalize::{NormalizeError, Reason};

/// The most characters of a service's error that are passed on.
const MAX_QUOTED_CHARS: usize = 300;

/// The rejection for a payload that is an error.
pub(crate) fn rejection(code: &str, message: &str) -> Box<NormalizeError> {
    let line = one_line(format!("{code} {message}").trim());
    Reason::Envelope.because(format!("the service answered with an error: {line}"))
}

/// The rejection for a JSON object that holds an error.
pub(crate) fn json_rejection(root: Node<'_>) -> Box<NormalizeError> {
    let error = json_error(root);
    rejection(
        error.at("code").text().unwrap_or_default(),
        json_message(error).unwrap_or_default(),
    )
}

/// Finds the message in the body of a failed request, in JSON or XML.
pub(crate) fn error_message(body: &[u8]) -> Option<String> {
    let arena = Bump::new();
    if let Ok(root) = JsonTapeReader::new(&arena, body).and_then(JsonTapeReader::only_value) {
        return json_message(json_error(root)).map(one_line);
    }
    // Only the start of a long body is kept, so it need not be well-formed XML.
    let text = String::from_utf8_lossy(body);
    let (_, element) = text
        .split_once("<message")
        .or_else(|| text.split_once(":message"))?;
    element.split(['>', '<']).nth(1).map(one_line)
}

fn json_error(root: Node<'_>) -> Node<'_> {
    root.children()
        .find(|member| is_error_member(member.key()))
        .unwrap_or(Node::NULL)
}

/// The message is text in v4, and before that an object with the text in `value`.
fn json_message(error: Node<'_>) -> Option<&str> {
    let message = error.at("message");
    message.text().or(message.at("value").text())
}

fn one_line(text: &str) -> String {
    text.chars()
        .filter(|character| !character.is_control())
        .take(MAX_QUOTED_CHARS)
        .collect()
}
