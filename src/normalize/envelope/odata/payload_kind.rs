//! Tells what an OData payload is (a page, one entity or an error), and which of its members are control information.
//!
//! The normalizer, the file splitter and `pull` all decide by these rules, so that a page means the same to each of
//! them, whether it is cut up or not.

use std::borrow::Cow;

use crate::normalize::scan;

/// What must be known of a member's value. The normalizer has it on a tape, and the file splitter has only its text.
pub(crate) trait MemberValue {
    fn is_array(&self) -> bool;
    fn is_object_with_members(&self) -> bool;
    fn has_message(&self) -> bool;
    fn text(&self) -> Option<Cow<'_, str>>;
}

/// Is shown the members of a JSON object one by one, and tells what that object is.
#[derive(Clone, Copy, Default)]
pub(crate) struct PayloadClassifier {
    /// The name of the array that holds the entities, if this is a page.
    array: Option<&'static str>,
    /// The number of members that are not control information.
    data_members: usize,
    has_wrapper: bool,
    has_error: bool,
    /// Whether it has v3's `odata.error`, which unlike `error` cannot be the name of a property.
    has_v3_error: bool,
    /// Whether the object has the context URL of a collection, or a link to more entities.
    shows_a_page: bool,
    shows_an_entity: bool,
}

/// What a JSON object from an OData service is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PayloadKind {
    /// The real payload is the value of the member `d`, as before v3.
    Wrapped,
    /// A page, whose entities are in the member of this name.
    Page(&'static str),
    /// An error, which says why the service gave no page or broke one off.
    Error,
    Entity,
}

impl PayloadClassifier {
    #[inline]
    pub(crate) fn note(&mut self, name: &str, value: &impl MemberValue) {
        if !name.starts_with("__") && is_data(name) {
            self.data_members += 1;
            match name {
                "value" if value.is_array() => self.array = Some("value"),
                "results" if value.is_array() => self.array = self.array.or(Some("results")),
                "d" => self.has_wrapper = value.is_array() || value.is_object_with_members(),
                "error" => self.has_error = value.has_message(),
                _ => {}
            }
            return;
        }
        match (name, control_name(name)) {
            ("odata.error", _) => self.has_v3_error = true,
            ("__metadata", _) => self.shows_an_entity = true,
            ("__next" | "__delta", _) | (_, Some("nextLink" | "deltaLink")) => {
                self.shows_a_page = true
            }
            _ if is_context(name) => {
                let url = value.text().unwrap_or_default();
                self.shows_an_entity |= url.ends_with("$entity") || url.contains("/@Element");
                self.shows_a_page |= url.contains('#');
            }
            _ => {}
        }
    }

    /// Tells what the object is, if no further member follows.
    pub(crate) fn payload(&self) -> PayloadKind {
        let has_one_member = self.data_members == 1;
        match self.array.filter(|_| !self.shows_an_entity) {
            _ if self.has_v3_error => PayloadKind::Error,
            _ if has_one_member && self.has_wrapper => PayloadKind::Wrapped,
            _ if has_one_member && self.has_error && !self.shows_an_entity => PayloadKind::Error,
            Some(_) if self.has_error => PayloadKind::Error,
            // Services add members of their own beside the entities.
            Some(name) if has_one_member || self.shows_a_page => PayloadKind::Page(name),
            _ => PayloadKind::Entity,
        }
    }
}

/// Whether a member of this name holds a context URL.
pub(crate) fn is_context(name: &str) -> bool {
    matches!(control_name(name), Some("context" | "metadata"))
}

/// If the member `name` links to the rest of a collection, returns the name of the member that holds the collection's
/// start.
#[inline]
pub(crate) fn continued_member(name: &str) -> Option<&str> {
    if name == "__next" {
        return Some("results");
    }
    let property = name.strip_suffix("nextLink")?;
    property
        .strip_suffix("@odata.")
        .or(property.strip_suffix('@'))
        .filter(|property| !property.is_empty())
}

/// Whether a member of this name is a v3 or v4 page's link to the next page.
pub(crate) fn is_next_page_link(name: &str) -> bool {
    control_name(name) == Some("nextLink")
}

/// Whether an array of this name can hold the entities of a page.
pub(crate) fn may_hold_entities(name: &str) -> bool {
    matches!(name, "value" | "results" | "d")
}

/// Whether a top-level member of this name can hold the service's error.
pub(crate) fn is_error_member(name: &str) -> bool {
    matches!(name, "error" | "odata.error")
}

/// Whether a child of an Atom feed with this local name is an entity.
pub(crate) fn is_entity_element(name: &[u8]) -> bool {
    matches!(name, b"entry" | b"deleted-entry")
}

/// Whether a root element, or a child of an Atom feed, with this local name holds the service's error.
pub(crate) fn is_error_element(name: &[u8]) -> bool {
    name == b"error"
}

/// If `key` names control information, returns that name without the `@odata.`, `@` or `odata.` of its version.
#[inline]
pub(super) fn control_name(key: &str) -> Option<&str> {
    match key.as_bytes().first()? {
        b'@' => Some(key.strip_prefix("@odata.").unwrap_or(&key[1..])),
        b'o' => key.strip_prefix("odata."),
        _ => None,
    }
}

/// Whether a member of this name holds data, rather than control information or an annotation.
#[inline(always)]
pub(super) fn is_data(key: &str) -> bool {
    match key.as_bytes() {
        // v4 advertises actions as `#Namespace.Action`.
        [b'#', ..] => false,
        [b'_', b'_', ..] => !matches!(key, "__metadata" | "__next" | "__delta" | "__count"),
        bytes if scan::contains(bytes, b'@') => is_nested_delta(key),
        _ => control_name(key).is_none(),
    }
}

/// Whether a member such as `Lines@delta` holds the changes to an expanded collection.
pub(super) fn is_nested_delta(key: &str) -> bool {
    !key.starts_with('@') && (key.ends_with("@delta") || key.ends_with("@odata.delta"))
}
