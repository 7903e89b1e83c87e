//! Reads OData's Atom format: feeds, entries and deleted entries.

use super::edm::Namespace;
use super::payload_kind::is_error_element;
use super::{Entity, PageContext, collection_cut_short, edm, service_error};
use crate::normalize::context::MessageContext;
use crate::normalize::envelope::not_from;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::xml::{XmlContent, XmlCursor};
use crate::normalize::syntax::{Tape, TokenValue, xml};
use crate::normalize::{Reason, Result, Skipped};

/// An element whose namespace is one of those that OData knows.
type AtomElement<'a> = xml::XmlElement<'a, Namespace>;

/// Reads one XML message. Each method reads the open element to its end.
struct AtomReader<'a, 'c> {
    xml: XmlCursor<'a, Namespace>,
    context: &'c MessageContext<'a>,
    /// The number of tokens in the previous entry, as a guess for the next.
    entry_size: usize,
}

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    bytes: &'a [u8],
    builder: &mut RowBuilder,
) -> Result<()> {
    let (xml, root) = XmlCursor::open(context.arena, bytes)?;
    let mut reader = AtomReader {
        xml,
        context,
        entry_size: 32,
    };
    let mut next = Some(root);
    while let Some(root) = next {
        match (root.namespace, root.name) {
            (Namespace::Atom, "feed") => reader.feed(&root, builder)?,
            (Namespace::Atom, "entry") | (Namespace::Tombstones, "deleted-entry") => {
                reader.entity(&root, PageContext::default(), builder)?
            }
            (_, name) if is_error_element(name.as_bytes()) => return Err(reader.error()?),
            _ => return Err(not_from("OData", "Atom `feed` or `entry` at its root")),
        }
        next = reader.xml.child()?;
    }
    Ok(())
}

impl<'a> AtomReader<'a, '_> {
    fn feed(&mut self, feed: &AtomElement<'a>, builder: &mut RowBuilder) -> Result<()> {
        let page = PageContext::new(self.xml.attribute(feed, "context")?);
        let base = self.xml.attribute(feed, "base")?;
        builder.skip(Skipped::Other)?;
        builder.rows.page_entities.get_or_insert(0);
        while let Some(child) = self.xml.child()? {
            match (child.namespace, child.name) {
                (Namespace::Atom, "entry") | (Namespace::Tombstones, "deleted-entry") => {
                    *builder.rows.page_entities.get_or_insert(0) += 1;
                    self.entity(&child, page, builder)?;
                }
                (Namespace::Metadata, "count") => {
                    builder.rows.links.count = self.xml.text(&child)?.trim().parse().ok()
                }
                // A service that fails while it writes a feed says so inside it.
                (Namespace::Metadata, "error") => return Err(self.error()?),
                (Namespace::Atom, "link") => {
                    let links = &mut builder.rows.links;
                    let link = match self.xml.attribute(&child, "rel")? {
                        Some("next") => Some(&mut links.next),
                        Some("delta" | "http://docs.oasis-open.org/odata/ns/delta") => {
                            Some(&mut links.delta)
                        }
                        _ => None,
                    };
                    if let Some(link) = link {
                        *link = self.xml.attribute(&child, "href")?.map(str::to_owned);
                        links.base = base.map(str::to_owned);
                    }
                    self.xml.skip()?;
                }
                _ => self.xml.skip()?,
            }
        }
        Ok(())
    }

    fn error(&mut self) -> Result<Box<crate::normalize::NormalizeError>> {
        let mut code = "";
        let mut message = "";
        while let Some(child) = self.xml.child()? {
            match (child.name, self.xml.text(&child)?) {
                ("code", text) => code = text,
                ("message", text) => message = text,
                _ => {}
            }
        }
        Ok(service_error::rejection(code, message))
    }

    fn entity(
        &mut self,
        element: &AtomElement<'a>,
        page: PageContext<'a>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let mut entity = Entity {
            is_deleted: element.namespace == Namespace::Tombstones,
            ..Entity::EMPTY
        };
        self.xml.attributes(element, |_, name, value| match name {
            "context" => entity.context = Some(value),
            "ref" => entity.id = Some(value),
            "when" => entity.when = Some(value),
            _ => {}
        })?;
        let mut tape = Tape::new(self.context.arena, self.entry_size);
        let has_properties = self.entry(&mut tape, "", &mut entity)?;
        entity.properties = tape.finish();
        self.entry_size = entity.properties.size();
        if !has_properties && !entity.is_deleted {
            return Err(Reason::Envelope.because("the Atom entry has no `m:properties`"));
        }
        entity.emit(self.context, page, &SourceType::Untyped, builder)
    }

    /// Writes the properties of the open entry to `tape`, and returns whether the entry had an `m:properties` element.
    fn entry(
        &mut self,
        tape: &mut Tape<'a>,
        key: &'a str,
        entity: &mut Entity<'a>,
    ) -> Result<bool> {
        let moves_properties = self
            .context
            .rules
            .service
            .as_ref()
            .is_some_and(|service| service.moves_properties);
        let mut syndication = moves_properties.then(|| Tape::new(self.context.arena, 8));
        let syndication_object = syndication
            .as_mut()
            .map(|tape| tape.open("", TokenValue::Object, TypeHint::None));
        let mut has_properties = false;
        let object = tape.open(key, TokenValue::Object, TypeHint::Json);
        while let Some(child) = self.xml.child()? {
            match (child.namespace, child.name, &mut syndication) {
                (Namespace::Atom, "id", _) => entity.id = Some(self.xml.text(&child)?),
                (Namespace::Atom, "link", _) => self.link(tape, &child)?,
                (Namespace::Atom, "category", _) if self.context.rules.service.is_some() => {
                    entity.type_name = entity.type_name.or(self.xml.attribute(&child, "term")?);
                    self.xml.skip()?;
                }
                (Namespace::Atom, "content", _) => {
                    while let Some(inner) = self.xml.child()? {
                        has_properties |= self.properties(tape, &inner)?;
                    }
                }
                (Namespace::Atom | Namespace::Other, _, Some(tape)) => {
                    self.moved_property(tape, &child, "")?
                }
                _ => has_properties |= self.properties(tape, &child)?,
            }
        }
        tape.close(object);
        if let Some((mut tape, object)) = syndication.zip(syndication_object) {
            tape.close(object);
            entity.syndication = tape.finish();
        }
        Ok(has_properties)
    }

    /// Keeps the text of each innermost element under its path, such as `title` or `author/name`, in case `$metadata`
    /// maps a property to it.
    fn moved_property(
        &mut self,
        tape: &mut Tape<'a>,
        element: &AtomElement<'a>,
        parent: &str,
    ) -> Result<()> {
        let separator = if parent.is_empty() { "" } else { "/" };
        let path =
            bumpalo::format!(in self.context.arena, "{}{}{}", parent, separator, element.name);
        let path = path.into_bump_str();
        let is_null = self.xml.attribute(element, "null")? == Some("true");
        match self.xml.content()? {
            XmlContent::Text(_) if is_null => tape.push(path, TokenValue::Null),
            XmlContent::Text(text) => tape.push(path, TokenValue::Text(text)),
            XmlContent::FirstChild(_) if matches!(path, "title" | "summary" | "rights") => {
                tape.push(path, TokenValue::Text(self.xml.markup(element)?))
            }
            XmlContent::FirstChild(first) => {
                let mut next = Some(first);
                while let Some(child) = next {
                    self.moved_property(tape, &child, path)?;
                    next = self.xml.child()?;
                }
            }
        }
        tape.check_size()
    }

    /// Reads a link. If it is an expanded navigation property, its entries become JSON text in one column, and not
    /// rows.
    fn link(&mut self, tape: &mut Tape<'a>, link: &AtomElement<'a>) -> Result<()> {
        while let Some(inline) = self.xml.child()? {
            if (inline.namespace, inline.name) != (Namespace::Metadata, "inline") {
                self.xml.skip()?;
                continue;
            }
            let name = self
                .xml
                .attribute(link, "rel")?
                .and_then(|rel| rel.rsplit('/').next())
                .unwrap_or_default();
            let before = tape.next_index();
            self.inline(tape, name)?;
            if tape.next_index() == before {
                tape.push_hinted(name, TokenValue::Null, TypeHint::Json);
            }
        }
        Ok(())
    }

    /// Reads the content of an `m:inline` element, or of a feed inside one.
    fn inline(&mut self, tape: &mut Tape<'a>, key: &'a str) -> Result<()> {
        while let Some(child) = self.xml.child()? {
            tape.check_size()?;
            match (child.namespace, child.name) {
                (Namespace::Atom, "entry") => {
                    let mut nested = Entity::EMPTY;
                    self.entry(tape, key, &mut nested)?;
                }
                (Namespace::Tombstones, "deleted-entry") => {
                    let removed = tape.open(key, TokenValue::Object, TypeHint::Json);
                    tape.push(
                        "@id",
                        self.xml
                            .attribute(&child, "ref")?
                            .map_or(TokenValue::Null, TokenValue::Text),
                    );
                    let reason = tape.open("@removed", TokenValue::Object, TypeHint::None);
                    tape.close(reason);
                    tape.close(removed);
                    self.xml.skip()?;
                }
                (Namespace::Atom, "feed") => {
                    let array = tape.open(key, TokenValue::Array, TypeHint::Json);
                    self.inline(tape, "")?;
                    tape.close(array);
                }
                (Namespace::Atom, "link") if self.xml.attribute(&child, "rel")? == Some("next") => {
                    return Err(collection_cut_short());
                }
                _ => self.xml.skip()?,
            }
        }
        Ok(())
    }

    /// Reads `element` if it is `m:properties`, and returns whether it was. Any other element is skipped.
    fn properties(&mut self, tape: &mut Tape<'a>, element: &AtomElement<'a>) -> Result<bool> {
        if (element.namespace, element.name) != (Namespace::Metadata, "properties") {
            return self.xml.skip().map(|()| false);
        }
        let first = self.xml.child()?;
        self.members(tape, first, None).map(|()| true)
    }

    /// Reads the properties from `next` on. With an `item_type`, they are the items of a collection.
    fn members(
        &mut self,
        tape: &mut Tape<'a>,
        mut next: Option<AtomElement<'a>>,
        item_type: Option<&str>,
    ) -> Result<()> {
        while let Some(member) = next {
            tape.check_size()?;
            match item_type {
                Some(item_type) if member.name == "element" => {
                    self.property(tape, &member, "", item_type)?
                }
                // Instance annotations stand among the properties.
                _ if member.namespace == Namespace::Metadata => self.xml.skip()?,
                _ => self.property(tape, &member, member.name, "")?,
            }
            next = self.xml.child()?;
        }
        Ok(())
    }

    fn property(
        &mut self,
        tape: &mut Tape<'a>,
        element: &AtomElement<'a>,
        key: &'a str,
        item_type: &str,
    ) -> Result<()> {
        let mut type_name = item_type;
        let mut is_null = false;
        self.xml
            .attributes(element, |namespace, name, value| match (namespace, name) {
                (Namespace::Metadata, "type") => type_name = value,
                (Namespace::Metadata, "null") => is_null = matches!(value, "true" | "1"),
                _ => {}
            })?;
        let hint = if type_name.is_empty() {
            TypeHint::None
        } else {
            edm::hint(type_name)
        };
        if is_null {
            tape.push_hinted(key, TokenValue::Null, hint);
            return self.xml.skip();
        }
        let first = match self.xml.content()? {
            XmlContent::Text(_) if hint == TypeHint::Array => None,
            XmlContent::Text(text) => {
                let is_empty_complex =
                    hint == TypeHint::None && !type_name.is_empty() && text.trim_ascii().is_empty();
                tape.push_hinted(
                    key,
                    if is_empty_complex {
                        TokenValue::Null
                    } else {
                        TokenValue::Text(text)
                    },
                    hint,
                );
                return Ok(());
            }
            // A child in a foreign namespace is a spatial value in GML, which is kept as written.
            XmlContent::FirstChild(first)
                if first.namespace == Namespace::Other && element.namespace != Namespace::Other =>
            {
                tape.push_hinted(
                    key,
                    TokenValue::Text(self.xml.markup(element)?),
                    TypeHint::Text,
                );
                return Ok(());
            }
            XmlContent::FirstChild(first) => Some(first),
        };
        let is_array = hint == TypeHint::Array
            || (type_name.is_empty() && first.is_some_and(|first| first.name == "element"));
        let opened = if is_array {
            tape.open(key, TokenValue::Array, TypeHint::Array)
        } else {
            tape.open(key, TokenValue::Object, TypeHint::Record)
        };
        self.members(
            tape,
            first,
            is_array.then(|| edm::collection_item(type_name).unwrap_or_default()),
        )?;
        tape.close(opened);
        Ok(())
    }
}
