//! What all the code that reads one message shares, and the reading of that message's Kafka key.

use bumpalo::Bump;

use super::decoder::{Decoder, DocumentVisitor, MessagePayload};
use super::envelope::is_change_marker;
use super::framing::Framing;
use super::limits::Allowance;
use super::syntax::Node;
use super::{InputKind, Message, MessagePart, NormalizeError, Result, Rules};

/// The message that is being read, with all that stays the same meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct MessageContext<'a> {
    pub rules: &'a Rules,
    /// Scratch memory, which is reused for the next message.
    pub arena: &'a Bump,
    pub decoder: &'a Decoder,
    pub message: &'a Message<'a>,
    pub allowance: &'a Allowance,
}

impl<'a> MessageContext<'a> {
    /// Finds out how to read `bytes`, which are this `part` of the message.
    #[inline]
    pub(crate) fn payload(&self, part: MessagePart, bytes: &'a [u8]) -> Result<MessagePayload<'a>> {
        Ok(MessagePayload {
            bytes,
            framing: Framing::of(self.message, part, bytes)?,
            part,
            topic: self.message.topic,
        })
    }

    /// Decodes the Kafka key, if there is one, and calls `visit` with it.
    pub(crate) fn visit_key(&self, visit: DocumentVisitor<'a, '_>) -> Result<()> {
        let Some(key) = self.message.key else {
            return Ok(());
        };
        let payload = self.payload(MessagePart::Key, key)?;
        self.decoder.decode(self.arena, payload, visit)
    }

    /// Does what `visit_key` does, but ignores a key that cannot be decoded. Keys are often plain text or binary
    /// numbers, which name no columns.
    pub(crate) fn visit_key_if_readable(&self, visit: DocumentVisitor<'a, '_>) -> Result<()> {
        let has_schema_id = |part, bytes| {
            matches!(
                Framing::of(self.message, part, bytes),
                Ok(Framing::Registered(..))
            )
        };
        // A key that is a binary number may look like a schema id. Beside a value that has no schema id, only
        // Debezium's keys are believed to have one.
        if self.rules.input != InputKind::Debezium
            && let Some(key) = self.message.key
            && let Some(value) = self.message.value
            && has_schema_id(MessagePart::Key, key)
            && !has_schema_id(MessagePart::Value, value)
        {
            return Ok(());
        }
        match self.visit_key(visit) {
            Err(error) if matches!(*error, NormalizeError::Need(_)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Picks the key columns out of a Kafka key, without the members that Maxwell and SAP add to them.
    pub(crate) fn key_columns(&self, key: Node<'a>) -> Node<'a> {
        let column = |member: Node<'a>| match (member.key(), self.rules.input) {
            (name, InputKind::Maxwell) => Some((name.strip_prefix("pk.")?, member)),
            (name, InputKind::OData) if is_change_marker(name) => None,
            (name, _) => Some((name, member)),
        };
        let members = key.as_object().unwrap_or(Node::NULL).children();
        Node::object(self.arena, members.filter_map(column))
    }
}
