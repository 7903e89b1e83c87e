//! Decides which request a pull makes next.

use std::io::Read;

use anyhow::{Context, ensure};

use reqwest::StatusCode;

use super::PullOptions;
use super::cursor::{Pass, PullCursor, RequestWindow};
use super::highest_value::{HighestValue, HighestValueTracker};
use super::order::{SortProperty, filter_after};
use super::pages::PageSummary;
use crate::error::{ErrorKind, OrKind};
use crate::normalize::ODataService;
use crate::normalize::limits::MESSAGE_BYTES;
use crate::pipeline::convert::Setup;
use crate::source::odata::{ODataClient, ProtocolVersion, Query, Request};

/// The most entities that a service is asked to put on a page of its own. Some, like SAP's ODP, page only if asked.
const SERVICE_PAGE_SIZE: u64 = 5_000;

/// Builds the requests of a pull, from what the user asks for and what the service has turned out to support.
pub(crate) struct RequestPlanner {
    pub query: Query,
    /// The text that names this pull's commit log, so that pulls of the same rows share a cursor.
    pub identity: String,
    /// It is `None` for a service without `$metadata`.
    version: Option<ProtocolVersion>,
    /// Whether the first request asks for a count of the entities. It is given up if the service refuses.
    asks_for_count: bool,
    page_size: Option<u64>,
    since: Option<SinceProperty>,
    /// The properties that the pages of `--page-size` are sorted by. It is empty unless each page can go on from the
    /// last entity of the one before.
    pub order: Vec<SortProperty>,
}

/// The property that `--since` names.
struct SinceProperty {
    property: SortProperty,
    /// Whether no two entities share a value, so that the highest one need not be asked for again.
    is_key: bool,
}

impl RequestPlanner {
    /// Plans a pull. It first fetches `$metadata` into `setup`, unless the settings name a copy of it.
    pub(crate) fn new(
        setup: &mut Setup,
        connection: &ODataClient,
        options: &PullOptions,
    ) -> anyhow::Result<Self> {
        let mut query = options.query.clone();
        let identity = format!(
            "{} since {}",
            query.url(&Request::default()),
            options.since.as_deref().unwrap_or_default()
        );
        if setup.normalizing.metadata.is_none() {
            let fetched = setup.runtime.block_on(metadata(connection, &query));
            setup.normalizing.metadata =
                fetched.with_context(|| format!("the $metadata of {}", options.address))?;
        }
        let settings = &mut setup.normalizing;
        let service = settings
            .metadata
            .as_deref()
            .map(ODataService::parse)
            .transpose()
            .context("$metadata")
            .or_kind(ErrorKind::Settings)?;
        let set = settings
            .entity_set
            .clone()
            .unwrap_or_else(|| query.entity_set());
        let entity = service.as_ref().and_then(|service| service.of_set(&set));
        settings.entity_set = (entity.is_some() || service.is_none()).then(|| set.clone());
        let key = entity
            .map_or(&settings.key[..], |entity| entity.key())
            .to_vec();

        let settings = &setup.normalizing;
        let find_property = |name: &str| {
            let (name, edm) = entity?.property(name)?;
            Some(SortProperty::new(name, edm, settings))
        };
        let since = options.since.as_ref().map(|name| {
            ensure!(
                entity.is_some(),
                "--since needs $metadata with an entity set {set}; see `entity_set`"
            );
            let property = find_property(name)
                .with_context(|| format!("--since: {set} has no property {name}"))?;
            ensure!(
                query.order_by.is_none() && query.top.is_none(),
                "--since goes with neither $orderby nor $top"
            );
            SinceProperty::new(property, &key)
        });
        let since = since.transpose().or_kind(ErrorKind::Usage)?;

        // Rows are sorted by the `--since` property and then by the key, so those must be among what is selected.
        let since_name = since.as_ref().map(|since| since.property.name.as_str());
        let key_names = key
            .iter()
            .map(String::as_str)
            .filter(|&name| Some(name) != since_name);
        let sort_names: Vec<&str> = since_name.into_iter().chain(key_names).collect();
        if !query.select.is_empty() && query.select != ["*"] {
            for name in &sort_names {
                if !query.select.iter().any(|selected| selected == name) {
                    query.select.push((*name).to_owned());
                }
            }
        }
        let sorts_own_pages = options.page_size.is_some() && query.order_by.is_none();
        if since.is_some() || sorts_own_pages {
            query.order_by = Some(sort_names.join(","));
        }
        let order = if sorts_own_pages && !key.is_empty() {
            // A filter is made from a row's cells, so all of them must hold the service's values unchanged.
            let unchanged =
                |name: &&str| find_property(name).filter(|property| property.is_unchanged);
            sort_names
                .iter()
                .map(unchanged)
                .collect::<Option<Vec<_>>>()
                .unwrap_or_default()
        } else {
            Vec::new()
        };
        let version = service.map(|service| {
            if service.is_v4() {
                ProtocolVersion::V4
            } else {
                ProtocolVersion::BeforeV4
            }
        });
        Ok(Self {
            query,
            identity,
            version,
            asks_for_count: true,
            page_size: options.page_size,
            since,
            order,
        })
    }

    /// The `Accept` header. Before v4 it prefers Atom, which alone reports deletes, and which gives each value's type.
    pub(crate) fn accept(&self) -> &'static str {
        match self.version {
            Some(ProtocolVersion::V4) => "application/json",
            _ => "application/atom+xml, application/json;q=0.9",
        }
    }

    /// Whether to ask for a delta link. One covers only the request that it came with, so that request must be for all
    /// rows.
    pub(crate) fn tracks_changes(&self) -> bool {
        self.since.is_none() && self.page_size.is_none() && self.query.top.is_none()
    }

    /// The `Prefer` header for the pages of `pass`.
    pub(crate) fn preferences(&self, pass: &Pass) -> String {
        let tracking = if self.tracks_changes() && !pass.cannot_track {
            "odata.track-changes, "
        } else {
            ""
        };
        format!(
            "{tracking}odata.maxpagesize={}",
            self.page_size.unwrap_or(SERVICE_PAGE_SIZE)
        )
    }

    pub(crate) fn marks(
        &self,
        previous: Option<HighestValue>,
        highest: Option<HighestValue>,
    ) -> Option<HighestValueTracker> {
        self.since.as_ref().map(|since| {
            HighestValueTracker::new(
                &since.property.column,
                &since.property.edm,
                previous,
                highest,
            )
        })
    }

    /// Starts a pass from `cursor`. If `complete` is set and the pass reads the whole set, it is a snapshot.
    pub(crate) fn first(
        &self,
        cursor: &PullCursor,
        started: i64,
        complete: bool,
    ) -> anyhow::Result<Pass> {
        if let Some(link) = &cursor.delta {
            return Ok(Pass {
                started,
                is_delta: true,
                next: link.clone(),
                ..Pass::default()
            });
        }
        let from = cursor.mark.as_ref().map(|mark| mark.value.clone());
        let is_snapshot = complete && from.is_none();
        let pass = Pass {
            started,
            is_snapshot,
            window: RequestWindow {
                from,
                ..RequestWindow::default()
            },
            ..Pass::default()
        };
        Ok(Pass {
            next: self.request(&pass)?,
            ..pass
        })
    }

    /// After a refusal, leaves a feature out of the request that the service may lack. Returns false if there is none
    /// left to leave out.
    pub(crate) fn ask_for_less(&mut self, pass: &mut Pass) -> anyhow::Result<bool> {
        if pass.pages > 0 || pass.is_delta {
            return self.stop_paging_by_key(pass);
        }
        // Tracking is worth more than a count, so it goes last, and the count is then tried again.
        let had_count = self.asks_for_count && self.version.is_some();
        self.asks_for_count = false;
        if !had_count {
            if !self.tracks_changes() || pass.cannot_track {
                return Ok(false);
            }
            pass.cannot_track = true;
            self.asks_for_count = true;
        }
        pass.next = self.request(pass)?;
        Ok(true)
    }

    /// Moves `pass` on to the page after `page`, and returns false if there is none. `rising_value` is a value of the
    /// `--since` column that no row to come is below.
    pub(crate) fn advance(
        &self,
        pass: &mut Pass,
        page: &PageSummary,
        rising_value: Option<&str>,
    ) -> anyhow::Result<bool> {
        if page.is_repeat {
            let advice = "the service sends the same page again; if it does not know $skip, leave out --page-size";
            ensure!(self.stop_paging_by_key(pass)?, advice);
            return Ok(true);
        }
        let window = &mut pass.window;
        let had_all_at_once =
            window.from.is_none() && window.after.is_none() && Some(pass.received) == pass.count;
        pass.may_have_gaps |= window.skip > 0 && !(had_all_at_once && page.entities == 0);
        window.received += page.entities;
        window.first_row = page.first_row;
        pass.pages += 1;
        pass.received += page.entities;
        pass.count = pass.count.or(page.count).filter(|_| !pass.is_delta);
        pass.first_row = pass.first_row.or(page.first_row);
        pass.fallback = None;
        if self.query.top.is_some_and(|top| pass.received >= top) {
            return Ok(false);
        }

        // Going on from a time that was cut to its column's unit would bring the last row again, and only `--since`
        // recognizes such a row.
        let would_repeat = page.has_cut_times
            && self.since.is_none()
            && self.order.iter().any(SortProperty::is_time);
        let stands_still = page.last_values.is_some() && page.last_values == window.after;
        pass.cannot_page_by_key |= page.is_unsorted || would_repeat || stands_still;
        let is_usable =
            |values: &Vec<String>| filter_after(&self.order, values, ProtocolVersion::V4).is_ok();
        let after = page
            .last_values
            .clone()
            .filter(|values| !pass.cannot_page_by_key && is_usable(values));
        if let Some(next) = page.next.as_ref().filter(|_| after.is_none()) {
            pass.next = next.to_string();
            return Ok(true);
        }
        // A service may send fewer rows than asked for, so only an empty answer is the end.
        if self.page_size.is_none() || pass.is_delta || window.received == 0 {
            return Ok(false);
        }
        // Going on from a value is better than `$skip`, which loses rows when others move or are deleted meanwhile.
        let without_key = match rising_value.filter(|&value| Some(value) != window.from.as_deref())
        {
            Some(value) => RequestWindow {
                from: Some(value.to_owned()),
                ..RequestWindow::default()
            },
            None => RequestWindow {
                skip: window.skip + window.received,
                received: 0,
                ..window.clone()
            },
        };
        if after.is_some() {
            *window = RequestWindow {
                after,
                skip: 0,
                received: 0,
                ..window.clone()
            };
            pass.fallback = Some(without_key);
        } else {
            *window = without_key;
        }
        pass.next = self.request(pass)?;
        Ok(true)
    }

    /// Falls back to other paging, for a service that has refused or ignored a filter on the key. Returns false if the
    /// last request had no such filter.
    fn stop_paging_by_key(&self, pass: &mut Pass) -> anyhow::Result<bool> {
        let Some(fallback) = pass.fallback.take() else {
            return Ok(false);
        };
        pass.window = fallback;
        pass.cannot_page_by_key = true;
        pass.next = self.request(pass)?;
        Ok(true)
    }

    /// Whether a finished pass has as many entities as the service counted.
    pub(crate) fn has_all(&self, pass: &Pass) -> anyhow::Result<bool> {
        let count = pass
            .count
            .unwrap_or(0)
            .min(self.query.top.unwrap_or(u64::MAX));
        let received = pass.received;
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
        let window = &pass.window;
        let version = self.version.unwrap_or(ProtocolVersion::BeforeV4);
        let filter = match (
            &window.after,
            self.since.as_ref().zip(window.from.as_deref()),
        ) {
            (Some(values), _) => Some(filter_after(&self.order, values, version)?),
            (None, Some((since, value))) => Some(since.filter(value, version)?),
            (None, None) => None,
        };
        let left = self.query.top.map(|top| top.saturating_sub(pass.received));
        let count = self.version.map(|version| match version {
            ProtocolVersion::V4 => "$count=true",
            ProtocolVersion::BeforeV4 => "$inlinecount=allpages",
        });
        let request = Request {
            filter,
            top: self.page_size.into_iter().chain(left).min(),
            skip: window.skip,
            count: count.filter(|_| self.asks_for_count && pass.pages == 0),
        };
        Ok(self.query.url(&request).into())
    }
}

impl SinceProperty {
    /// Checks that `property` can mark where a pull stopped. `key` has the names of the key's properties.
    fn new(property: SortProperty, key: &[String]) -> anyhow::Result<Self> {
        let name = &property.name;
        ensure!(
            !property.is_dropped,
            "--since needs the column {name}, which `columns` drops"
        );
        let sample = if property.edm.ends_with("Date") {
            "2000-01-01"
        } else if property.is_time() {
            "2000-01-01T00:00Z"
        } else {
            "0"
        };
        let since = Self {
            is_key: key == [name.as_str()] && !property.is_time(),
            property,
        };
        // A filter on a made-up value shows at once whether the type can be used at all.
        since.filter(sample, ProtocolVersion::V4)?;
        Ok(since)
    }

    fn filter(&self, value: &str, version: ProtocolVersion) -> anyhow::Result<String> {
        self.property
            .compared(if self.is_key { "gt" } else { "ge" }, value, version)
            .context("--since")
    }
}

async fn metadata(connection: &ODataClient, query: &Query) -> anyhow::Result<Option<Vec<u8>>> {
    match connection
        .fetch(&query.metadata_url(), "application/xml", None)
        .await
    {
        Ok((body, _)) => {
            let mut bytes = Vec::new();
            body.take(MESSAGE_BYTES as u64).read_to_end(&mut bytes)?;
            Ok(Some(bytes))
        }
        Err(error) if super::refusal_status(&error) == Some(StatusCode::NOT_FOUND) => {
            tracing::warn!(
                "the service has no $metadata, so types and keys come from its pages alone"
            );
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
