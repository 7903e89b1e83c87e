//! Completes the expanded collections that a service has cut short, each of which has a next link of its own.
//!
//! The further entities are put into the page as text, so that no value is changed by being parsed and printed again.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, ensure};
use jiter::{Jiter, Peek};
use memchr::memmem;
use roxmltree::{Document, Node};
use url::Url;

use super::follow;
use crate::normalize::Syntax;
use crate::normalize::limits::MESSAGE_BYTES;
use crate::normalize::payload_kind::{
    continued_member, is_context, is_error_element, is_error_member, is_next_page_link,
    may_hold_entities,
};

const ATOM: &str = "http://www.w3.org/2005/Atom";
const XML: &str = "http://www.w3.org/XML/1998/namespace";
/// The deepest nesting of collections in which each is fetched to complete the one around it.
const MAX_LEVELS: usize = 16;

/// A function that returns the body at a URL, and the URL that it came from after any redirects.
pub(crate) type Fetch<'a> = &'a dyn Fn(&Url) -> anyhow::Result<(Vec<u8>, Url)>;

/// A collection of entities in a document: the page's own, or an expanded one.
#[derive(Default)]
struct Collection {
    /// Its entities, as text that can be put into another document. They are kept only for the page's own collection.
    entities: Vec<u8>,
    /// The offset in the document at which further entities are inserted.
    end: usize,
    is_empty: bool,
    next: Option<NextLink>,
}

/// The link to the rest of a collection.
struct NextLink {
    target: String,
    /// What a relative target is resolved against, outermost first.
    bases: Vec<String>,
    /// The bytes of the document that are replaced once the link has been followed.
    range: Range<usize>,
}

/// The collections that were found in one document.
#[derive(Default)]
struct Collections {
    /// The page's own collection.
    page: Option<Collection>,
    /// The expanded collections that have a next link.
    cut_short: Vec<Collection>,
}

/// Returns the page with each expanded collection in full, or `None` if there is nothing to add.
///
/// A collection that cannot be completed keeps its link, so the normalizer rejects that entity.
pub(crate) fn complete(
    page: &[u8],
    url: &Url,
    fetch: Fetch<'_>,
) -> anyhow::Result<Option<Vec<u8>>> {
    complete_at(0, page, url, fetch)
}

fn complete_at(
    level: usize,
    page: &[u8],
    url: &Url,
    fetch: Fetch<'_>,
) -> anyhow::Result<Option<Vec<u8>>> {
    let may_have_links = ["nextLink\"", "__next\"", "\"next\"", "'next'"]
        .iter()
        .any(|mark| memmem::find(page, mark.as_bytes()).is_some());
    if !may_have_links || level == MAX_LEVELS {
        return Ok(None);
    }
    let (separator, no_link): (&[u8], &[u8]) = if is_xml(page) {
        (b"", b"")
    } else {
        (b",", b"null")
    };
    let mut edits = Vec::new();
    let mut size = page.len();
    'collections: for collection in read(page).unwrap_or_default().cut_short {
        let Some(link) = collection.next else {
            continue;
        };
        let mut next = Some(link.resolve(url)?);
        let mut visited = HashSet::new();
        let mut more = Vec::new();
        while let Some(target) = next {
            ensure!(
                visited.insert(target.clone()),
                "the links of an expanded collection go in a circle"
            );
            let (body, source) = fetch(&target).context("the rest of an expanded collection")?;
            if size + more.len() + body.len() > MESSAGE_BYTES {
                continue 'collections;
            }
            let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
            let completed = complete_at(level + 1, body, &source, fetch)?;
            let body = completed.as_deref().unwrap_or(body);
            let part = read(body)
                .and_then(|found| found.page)
                .filter(|_| is_xml(body) == is_xml(page));
            let part = part.context("the rest of an expanded collection is not an OData page")?;
            if !part.is_empty {
                if !collection.is_empty || !more.is_empty() {
                    more.extend_from_slice(separator);
                }
                more.extend(part.entities);
            }
            next = part.next.map(|link| link.resolve(&source)).transpose()?;
        }
        size += more.len();
        edits.extend([
            (collection.end..collection.end, more),
            (link.range, no_link.to_vec()),
        ]);
    }
    if edits.is_empty() {
        return Ok(None);
    }
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut completed = Vec::with_capacity(size);
    let mut copied = 0;
    for (range, text) in edits {
        completed.extend_from_slice(&page[copied..range.start]);
        completed.extend(text);
        copied = range.end;
    }
    completed.extend_from_slice(&page[copied..]);
    Ok(Some(completed))
}

impl NextLink {
    fn resolve(&self, page: &Url) -> anyhow::Result<Url> {
        follow(page, self.bases.iter().map(String::as_str), &self.target)
    }
}

fn is_xml(document: &[u8]) -> bool {
    Syntax::of(document) == Syntax::Xml
}

/// Finds the collections of a document. Returns `None` if it is malformed, or holds an error of the service.
fn read(document: &[u8]) -> Option<Collections> {
    if is_xml(document) {
        read_atom(str::from_utf8(document).ok()?)
    } else {
        read_json(document)
    }
}

fn read_atom(text: &str) -> Option<Collections> {
    let document = Document::parse(text).ok()?;
    let mut found = Collections::default();
    for feed in document
        .descendants()
        .filter(|node| node.has_tag_name((ATOM, "feed")))
    {
        let is_next = |node: &Node<'_, '_>| {
            node.has_tag_name((ATOM, "link")) && node.attribute("rel") == Some("next")
        };
        let next = feed.children().find(is_next).and_then(|link| {
            let mut bases: Vec<_> = link
                .ancestors()
                .filter_map(|node| Some(node.attribute((XML, "base"))?.to_owned()))
                .collect();
            bases.reverse();
            Some(NextLink {
                target: link.attribute("href")?.to_owned(),
                bases,
                range: link.range(),
            })
        });
        if feed != document.root_element() {
            // Entries can stand on either side of the link, so further ones go before the end tag.
            let end = feed.range().start + text[feed.range()].rfind("</").unwrap_or(0);
            found.cut_short.extend(next.map(|link| Collection {
                end,
                next: Some(link),
                ..Collection::default()
            }));
        } else if !feed
            .children()
            .any(|node| is_error_element(node.tag_name().name().as_bytes()))
        {
            let entries = feed
                .children()
                .filter(|node| node.has_tag_name((ATOM, "entry")));
            let entities = entries
                .map(|entry| with_namespaces(text, entry))
                .collect::<String>()
                .into_bytes();
            found.page = Some(Collection {
                is_empty: entities.is_empty(),
                entities,
                end: 0,
                next,
            });
        }
    }
    Some(found)
}

/// The text of an entry, with declarations added for the namespaces that it inherits from its feed.
fn with_namespaces(text: &str, entry: Node<'_, '_>) -> String {
    let text = &text[entry.range()];
    let (name, rest) = text.split_at(
        text.find([' ', '\t', '\r', '\n', '/', '>'])
            .unwrap_or(text.len()),
    );
    let own_attributes =
        &rest[..crate::normalize::syntax::xml_tag_end(rest.as_bytes()).unwrap_or(0)];
    let mut start_tag = name.to_owned();
    for namespace in entry.namespaces() {
        let attribute = namespace
            .name()
            .map_or("xmlns".into(), |prefix| format!("xmlns:{prefix}"));
        if !own_attributes
            .split(['=', ' ', '\t', '\r', '\n'])
            .any(|word| word == attribute)
        {
            start_tag += &format!(
                " {attribute}=\"{}\"",
                quick_xml::escape::escape(namespace.uri())
            );
        }
    }
    start_tag + rest
}

fn read_json(document: &[u8]) -> Option<Collections> {
    let mut reader = JsonCollectionFinder {
        document,
        tokens: Jiter::new(document).with_allow_inf_nan(),
        context: None,
        found: Collections::default(),
    };
    reader.value(0, JsonScope::Page)?;
    let JsonCollectionFinder {
        context, mut found, ..
    } = reader;
    for collection in found.page.iter_mut().chain(&mut found.cut_short) {
        if let Some(link) = &mut collection.next {
            link.bases.extend(context.clone());
        }
    }
    Some(found)
}

/// Where a JSON value stands in a page.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JsonScope {
    /// It is outside all arrays, so it belongs to the page itself.
    Page,
    Entity,
}

/// Walks a JSON page, and notes its collections and their next links.
struct JsonCollectionFinder<'a> {
    document: &'a [u8],
    tokens: Jiter<'a>,
    context: Option<String>,
    found: Collections,
}

impl JsonCollectionFinder<'_> {
    /// Reads any value. Returns `None` if it is malformed, and for an array the range between its brackets.
    fn value(&mut self, depth: usize, scope: JsonScope) -> Option<Option<Range<usize>>> {
        match self
            .tokens
            .peek()
            .ok()
            .filter(|_| depth <= crate::normalize::limits::DEPTH)?
        {
            Peek::Object => self.object(depth, scope).map(|()| None),
            Peek::Array => {
                let start = self.tokens.current_index() + 1;
                let mut item = self.tokens.known_array().ok()?;
                while item.is_some() {
                    self.value(depth + 1, JsonScope::Entity)?;
                    item = self.tokens.array_step().ok()?;
                }
                Some(Some(start..self.tokens.current_index() - 1))
            }
            peeked => self.tokens.known_skip(peeked).ok().map(|()| None),
        }
    }

    fn object(&mut self, depth: usize, scope: JsonScope) -> Option<()> {
        let is_in_entity = scope == JsonScope::Entity;
        let mut arrays = Vec::new();
        let mut links = Vec::new();
        let mut member = self.tokens.known_object().ok()?.map(str::to_owned);
        while let Some(name) = member {
            let is_text = self.tokens.peek().ok()? == Peek::String;
            let start = self.tokens.current_index();
            let continued = match name.as_str() {
                name if !is_in_entity && is_next_page_link(name) => Some("value"),
                name if !is_in_entity && is_error_member(name) => return None,
                name => continued_member(name),
            };
            match continued {
                Some(array) if is_text => {
                    let target = self.tokens.known_str().ok()?.to_owned();
                    let link = NextLink {
                        target,
                        bases: Vec::new(),
                        range: start..self.tokens.current_index(),
                    };
                    links.push((array.to_owned(), link));
                }
                _ if is_text && !is_in_entity && is_context(&name) => {
                    self.context = Some(self.tokens.known_str().ok()?.to_owned());
                }
                _ => arrays.extend(self.value(depth + 1, scope)?.map(|items| (name, items))),
            }
            member = self.tokens.next_key().ok()?.map(str::to_owned);
        }
        for (name, items) in arrays {
            let next = links
                .iter()
                .position(|(array, _)| *array == name)
                .map(|index| links.swap_remove(index).1);
            let entities = self.document[items.clone()].trim_ascii();
            let collection = Collection {
                entities: Vec::new(),
                end: items.end,
                is_empty: entities.is_empty(),
                next,
            };
            if is_in_entity {
                if collection.next.is_some() {
                    self.found.cut_short.push(collection);
                }
            } else if may_hold_entities(&name) {
                self.found.page = Some(Collection {
                    entities: entities.to_vec(),
                    ..collection
                });
            }
        }
        Some(())
    }
}
