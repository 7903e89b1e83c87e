//! Which request a pull makes next.

use std::io::Read;

use anyhow::{Context, ensure};
use jiff::tz::TimeZone;
use reqwest::StatusCode;

use super::PullOptions;
use super::cursor::{Cursor, Pass, Window};
use super::mark::{Mark, Marks};
use super::pages::Page;
use crate::exit::{Exit, OrExit};
use crate::normalize::Service;
use crate::normalize::limits::MESSAGE_BYTES;
use crate::normalize::schema::same_ignoring_case;
use crate::pipeline::batch::Setup;
use crate::source::odata::{self, Connection, Query, Request};

pub struct Plan {
    pub query: Query,
    /// Pulls of the same rows share a cursor.
    pub identity: String,
    /// Unknown for a service without `$metadata`.
    is_v4: Option<bool>,
    counts: bool,
    page_size: Option<u64>,
    since: Option<Since>,
}

struct Since {
    property: String,
    /// Its name in the table.
    column: String,
    edm: String,
    /// No two entities share a value.
    is_key: bool,
    zone: TimeZone,
}

impl Plan {
    /// Fetches `$metadata` into `setup`, unless its settings name a copy.
    pub fn new(setup: &mut Setup, connection: &Connection, options: &PullOptions) -> anyhow::Result<Self> {
        let mut query = options.query.clone();
        let identity =
            format!("{} since {}", query.url(&Request::default()), options.since.as_deref().unwrap_or_default());
        if setup.normalizing.metadata.is_none() {
            let fetched = setup.runtime.block_on(metadata(connection, &query));
            setup.normalizing.metadata = fetched.with_context(|| format!("the $metadata of {}", options.address))?;
        }
        let settings = &mut setup.normalizing;
        let service = settings
            .metadata
            .as_deref()
            .map(Service::parse)
            .transpose()
            .context("$metadata")
            .or_exit(Exit::Settings)?;
        let set = settings.entity_set.clone().unwrap_or_else(|| query.entity_set());
        let entity = service.as_ref().and_then(|service| service.of_set(&set));
        settings.entity_set = Some(set.clone()).filter(|_| entity.is_some() || service.is_none());
        let key = entity.map_or(&settings.key[..], |entity| entity.key()).to_vec();

        let since = options.since.as_ref().map(|name| {
            let entity = entity
                .with_context(|| format!("--since needs $metadata with an entity set {set}; see `entity_set`"))?;
            let (property, edm) =
                entity.property(name).with_context(|| format!("--since: {set} has no property {name}"))?;
            ensure!(query.order_by.is_none() && query.top.is_none(), "--since goes with neither $orderby nor $top");
            let rule = settings.columns.iter().find(|(key, _)| same_ignoring_case(key, property)).map(|(_, rule)| rule);
            ensure!(!rule.is_some_and(|rule| rule.drop), "--since needs the column {property}, which `columns` drops");
            let column = rule.and_then(|rule| rule.name.clone()).unwrap_or_else(|| property.into());
            let zone = settings.source_time_zone.clone().map_or(TimeZone::UTC, |zone| zone.0);
            let since = Since {
                property: property.into(),
                column,
                edm: edm.into(),
                is_key: key == [property] && !edm.contains("Date"),
                zone,
            };
            let sample = if edm.ends_with("Date") {
                "2000-01-01"
            } else if edm.contains("Date") {
                "2000-01-01T00:00Z"
            } else {
                "0"
            };
            since.filter(sample, true)?;
            Ok(since)
        });
        let since = since.transpose().or_exit(Exit::Usage)?;

        let marked = since.iter().map(|since| &since.property);
        let needed: Vec<_> = marked
            .chain(key.iter().filter(|name| since.as_ref().is_none_or(|since| since.property != **name)))
            .collect();
        if !query.select.is_empty() && query.select != ["*"] {
            let lacking: Vec<_> =
                needed.iter().filter(|name| !query.select.contains(name)).map(|&name| name.clone()).collect();
            query.select.extend(lacking);
        }
        if since.is_some() || (options.page_size.is_some() && query.order_by.is_none()) {
            query.order_by = Some(needed.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(","));
        }
        let is_v4 = service.map(|service| service.is_v4());
        Ok(Self { query, identity, is_v4, counts: true, page_size: options.page_size, since })
    }

    /// Before v4, only Atom tells of deletes, and it says each value's type.
    pub fn accept(&self) -> &'static str {
        match self.is_v4 {
            Some(true) => "application/json",
            _ => "application/atom+xml, application/json;q=0.9",
        }
    }

    /// A delta link covers only the request that it came with, so that must be for all rows.
    pub fn tracks_changes(&self) -> bool {
        self.since.is_none() && self.page_size.is_none() && self.query.top.is_none()
    }

    pub fn marks(&self, floor: Option<Mark>, highest: Option<Mark>) -> Option<Marks> {
        self.since.as_ref().map(|since| Marks::new(&since.column, &since.edm, floor, highest))
    }

    pub fn first(&self, cursor: &Cursor, started: i64, complete: bool) -> anyhow::Result<Pass> {
        if let Some(link) = &cursor.delta {
            return Ok(Pass { started, is_delta: true, next: link.clone(), ..Pass::default() });
        }
        let from = cursor.mark.as_ref().map(|mark| mark.value.clone());
        let is_snapshot = complete && from.is_none();
        let pass = Pass { started, is_snapshot, window: Window { from, ..Window::default() }, ..Pass::default() };
        Ok(Pass { next: self.request(&pass)?, ..pass })
    }

    /// Takes the count out of a pass's first request. False if there is none to take.
    pub fn stop_counting(&mut self, pass: &mut Pass) -> anyhow::Result<bool> {
        let had_count = pass.pages == 0 && !pass.is_delta && std::mem::take(&mut self.counts) && self.is_v4.is_some();
        if had_count {
            pass.next = self.request(pass)?;
        }
        Ok(had_count)
    }

    /// Moves `pass` on to the page after `page`. False if there is none. No row to come is below `rising_value`.
    pub fn advance(&self, pass: &mut Pass, page: &Page, rising_value: Option<&str>) -> anyhow::Result<bool> {
        let window = &mut pass.window;
        let is_repeat = !pass.is_delta && page.first_row.is_some() && page.first_row == window.first_row;
        ensure!(!is_repeat, "the service sends the same page again; if it does not know $skip, leave out --page-size");
        (window.received, window.first_row) = (window.received + page.entities, page.first_row);
        (pass.pages, pass.received) = (pass.pages + 1, pass.received + page.entities);
        pass.count = pass.count.or(page.count).filter(|_| !pass.is_delta);
        if self.query.top.is_some_and(|top| pass.received >= top) {
            return Ok(false);
        }
        if let Some(next) = &page.next {
            pass.next = next.to_string();
            return Ok(true);
        }
        // A service may send fewer rows than asked for, so only an empty answer is the end.
        if self.page_size.is_none() || pass.is_delta || window.received == 0 {
            return Ok(false);
        }
        // Going on from a value loses nothing when rows move or go meanwhile, as skipping does.
        *window = match rising_value.filter(|&value| Some(value) != window.from.as_deref()) {
            Some(value) => Window { from: Some(value.to_owned()), ..Window::default() },
            None => Window { skip: window.skip + window.received, received: 0, ..window.clone() },
        };
        pass.next = self.request(pass)?;
        Ok(true)
    }

    /// Whether a finished pass has as many entities as the service counted.
    pub fn has_all(&self, pass: &Pass) -> anyhow::Result<bool> {
        let (count, received) = (pass.count.unwrap_or(0).min(self.query.top.unwrap_or(u64::MAX)), pass.received);
        if received < count {
            let shortfall = format!("the service counted {count} entities and sent {received}");
            ensure!(
                pass.pages > 1,
                "{shortfall}, with no link to the rest; page through them with --page-size {}",
                received.max(1)
            );
            tracing::warn!("{shortfall}; it may have changed meanwhile");
        }
        Ok(received >= count)
    }

    fn request(&self, pass: &Pass) -> anyhow::Result<String> {
        let from = self.since.as_ref().zip(pass.window.from.as_deref());
        let left = self.query.top.map(|top| top.saturating_sub(pass.received));
        let count = self.is_v4.map(|is_v4| if is_v4 { "$count=true" } else { "$inlinecount=allpages" });
        let request = Request {
            filter: from.map(|(since, value)| since.filter(value, self.is_v4 == Some(true))).transpose()?,
            top: self.page_size.into_iter().chain(left).min(),
            skip: pass.window.skip,
            count: count.filter(|_| self.counts && pass.pages == 0),
        };
        Ok(self.query.url(&request).into())
    }
}

impl Since {
    fn filter(&self, value: &str, is_v4: bool) -> anyhow::Result<String> {
        let literal = odata::literal(value, &self.edm, is_v4, &self.zone)
            .with_context(|| format!("--since {}", self.property))?;
        Ok(format!("{} {} {literal}", self.property, if self.is_key { "gt" } else { "ge" }))
    }
}

async fn metadata(connection: &Connection, query: &Query) -> anyhow::Result<Option<Vec<u8>>> {
    match connection.fetch(&query.metadata_url(), "application/xml", None).await {
        Ok((body, _)) => {
            let mut bytes = Vec::new();
            body.take(MESSAGE_BYTES as u64).read_to_end(&mut bytes)?;
            Ok(Some(bytes))
        }
        Err(error) if super::status(&error) == Some(StatusCode::NOT_FOUND) => {
            tracing::warn!("the service has no $metadata, so types and keys come from its pages alone");
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
