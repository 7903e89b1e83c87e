//! Whether a JSON object is an OData page or one entity.
//!
//! The normalizer judges whole messages by this, and the file reader judges the documents that it cuts up.

use std::borrow::Cow;

/// The value of a member of the object.
pub trait MemberValue {
    fn is_array(&self) -> bool;
    fn is_object_with_members(&self) -> bool;
    fn has_message(&self) -> bool;
    fn text(&self) -> Option<Cow<'_, str>>;
}

/// What the members of one object have shown so far.
#[derive(Clone, Copy, Default)]
pub struct PayloadClassifier {
    /// The name of the array that holds the entities, if this is a page.
    array: Option<&'static str>,
    /// The members that are not control information.
    data_members: usize,
    has_wrapper: bool,
    has_error: bool,
    /// A collection's context URL, or a link to more entities.
    shows_a_page: bool,
    shows_an_entity: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadKind {
    /// The payload is the value of `d`, as before v3.
    Wrapped,
    /// Its entities are in the member of this name.
    Page(&'static str),
    /// The member `error` says why the service gave no page, or broke one off.
    Error,
    Entity,
}

impl PayloadClassifier {
    #[inline]
    pub fn note(&mut self, name: &str, value: &impl MemberValue) {
        if !name.starts_with("__") && super::json::is_data(name) {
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
        match (name, super::json::control_name(name)) {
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

    /// What the object is if no further member follows.
    pub fn payload(&self) -> PayloadKind {
        let has_one_member = self.data_members == 1;
        match self.array.filter(|_| !self.shows_an_entity) {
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
pub fn is_context(name: &str) -> bool {
    matches!(
        super::json::control_name(name),
        Some("context" | "metadata")
    )
}

/// For a member that links to the rest of a collection, the name of the member that holds the collection's start.
#[inline]
pub fn continued_member(name: &str) -> Option<&str> {
    if name == "__next" {
        return Some("results");
    }
    let property = name.strip_suffix("nextLink")?;
    property
        .strip_suffix("@odata.")
        .or(property.strip_suffix('@'))
        .filter(|property| !property.is_empty())
}
