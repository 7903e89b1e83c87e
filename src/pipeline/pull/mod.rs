//! Pages an OData service into a lake table. Where it has got to is committed with the rows.

mod cursor;
mod highest_value;
mod order;
mod pages;
mod planner;

use std::collections::HashSet;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, ensure};
use cursor::{Pass, PullCursor};
use jiff::Timestamp;
use pages::{PageSink, PageSummary, PulledRows};
use planner::RequestPlanner;
use reqwest::StatusCode;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::convert::blocking_writer::{ANOTHER_RUN, BlockingLakeWriter};
use super::convert::{Converter, InputFile, Inputs, RunStats, Setup, counted};
use crate::commit::CommitOutcome;
use crate::error::ErrorKind;
use crate::lake::{Lake, LogName, Span};
use crate::normalize::limits::MESSAGE_BYTES;
use crate::source::files::{FileSplitter, JsonContent};
use crate::source::http::{Address, HttpAccess};
use crate::source::odata;
use crate::source::odata::{ODataClient, Query, Refusal};

pub struct PullOptions {
    pub address: Address,
    pub access: HttpAccess,
    pub query: Query,
    /// Page with `$top`, going on from the last key or else with `$skip`.
    pub page_size: Option<u64>,
    /// The property whose highest value marks what is new.
    pub since: Option<String>,
    /// Forget where earlier pulls stopped.
    pub full: bool,
    /// A pass over the whole set is a complete snapshot.
    pub complete: bool,
    pub patience: Duration,
}

struct Puller<'a> {
    setup: Setup,
    lake: &'a Lake,
    table: String,
    options: &'a PullOptions,
    connection: ODataClient,
    plan: RequestPlanner,
    stats: RunStats,
}

pub fn pull(mut setup: Setup, lake: &Lake, options: &PullOptions) -> anyhow::Result<RunStats> {
    // A refusal means that the URL, the query or the credentials are wrong.
    let coded = |error: anyhow::Error| {
        if status(&error).is_some() {
            ErrorKind::Settings.wrap(error)
        } else {
            error
        }
    };
    let table = setup.table()?;
    let connection = ODataClient::new(&options.address, &options.access, options.patience)?;
    let plan = RequestPlanner::new(&mut setup, &connection, options).map_err(coded)?;
    let mut puller = Puller {
        setup,
        lake,
        table,
        options,
        connection,
        plan,
        stats: RunStats::default(),
    };
    let mut start = options.full.then(PullCursor::default);
    while let Some(cursor) = puller.pass(start).map_err(coded)? {
        start = Some(cursor);
    }
    Ok(puller.stats)
}

impl Puller<'_> {
    /// Reads from `start`, or else from the stored cursor, to the last page.
    /// If the service no longer knows a stored link, gives the cursor to try instead.
    fn pass(&mut self, start: Option<PullCursor>) -> anyhow::Result<Option<PullCursor>> {
        let runtime = self.setup.runtime.clone();
        let name = LogName::Pull {
            table: &self.table,
            source: &self.plan.identity,
        };
        let log = runtime.block_on(self.lake.open_or_create_log(&name, None))?;
        let (epoch, mut commits) = (log.manifest().epoch, log.state().next(0));
        let mut cursor = start.map_or_else(|| PullCursor::read(&log.state().cursor), Ok)?;
        let query = self.plan.query.clone();
        cursor = cursor.with_links(|link| query.reveal(link));
        let is_resumed = cursor.unfinished.is_some();
        let mut pass = match cursor.unfinished.take() {
            Some(pass) => pass,
            None => self.plan.first(
                &cursor,
                Timestamp::now().as_millisecond(),
                self.options.complete,
            )?,
        };
        if is_resumed {
            tracing::info!("resuming after {}", counted(pass.received, "row"));
        }
        self.setup.normalizing.as_of = pass.is_snapshot.then_some(pass.started);
        let (mut converter, tables) = self.setup.converter_in(self.lake)?;
        let roll = self.setup.stream.roll;
        let marks = self.plan.marks(cursor.mark.clone(), pass.mark.take());
        let pages = PulledRows::new(
            BlockingLakeWriter::new(log, tables.clone(), roll, &runtime),
            tables,
            marks,
            self.plan.order.clone(),
        );
        let mut commit = |cursor: PullCursor| {
            let cursor = cursor.with_links(|link| query.conceal(link));
            commits += 1;
            pages.writer(|writer| {
                let mut batch =
                    writer.seal(epoch, [(0, Span::new(commits - 1, commits))].into())?;
                batch.change.is_partial = Some(cursor.unfinished.is_some());
                batch.change.cursor = Some(cursor.stored());
                ensure!(
                    writer.commit(&mut batch)? == CommitOutcome::Committed,
                    ANOTHER_RUN
                );
                Ok(())
            })
        };

        let mut is_stored_link = is_resumed || cursor.delta.is_some();
        let mut visited = HashSet::new();
        let delta = loop {
            let page = match self.page(&mut converter, &pages, &mut pass) {
                Err(error) if is_stored_link && has_expired(&error, is_resumed) => {
                    return Ok(Some(self.after_expiry(cursor, is_resumed, &error)));
                }
                page => page?,
            };
            is_stored_link = false;
            let is_new = visited.insert((xxh3_64(pass.next.as_bytes()), page.first_row));
            ensure!(
                is_new,
                "page {} is one that the service has already sent: its links go in a circle",
                pass.pages + 1
            );
            if !self
                .plan
                .advance(&mut pass, &page, pages.rising_value().as_deref())?
            {
                break page.delta;
            }
            if pages.writer(|writer| writer.is_due()) {
                commit(PullCursor {
                    unfinished: Some(Pass {
                        mark: pages.mark(),
                        ..pass.clone()
                    }),
                    ..cursor.clone()
                })?;
            }
        };
        converter.warn_of_unmatched_columns();
        let is_whole = self.plan.has_all(&pass)? && pass.rejected == 0;
        match (pass.is_snapshot, is_whole) {
            (true, true) if pass.may_have_gaps => tracing::warn!(
                "the set could not be paged by its key, and $skip passes over an entity when another is deleted \
                 meanwhile, so the pull is not marked complete"
            ),
            (true, true) => self.stats += converter.truncate(pass.started, &pages)?,
            (true, false) => {
                tracing::warn!("some entities are missing, so the pull is not marked complete")
            }
            (false, _) => {}
        }
        // A page of changes that brings no new link leaves the old one as the only place to go on from.
        let delta = delta
            .map(String::from)
            .or(cursor.delta)
            .filter(|_| self.plan.tracks_changes());
        commit(PullCursor {
            delta,
            mark: pages.mark(),
            ..PullCursor::default()
        })?;
        Ok(None)
    }

    fn page(
        &mut self,
        converter: &mut Converter,
        pages: &PulledRows,
        pass: &mut Pass,
    ) -> anyhow::Result<PageSummary> {
        let name = format!("{} page {}", self.plan.query.entity_set(), pass.pages + 1);
        converter.start_page(Timestamp::now());
        let (body, url) = self
            .fetch(pass)
            .with_context(|| format!("{} page {}", self.options.address, pass.pages + 1))?;
        let not_a_page =
            || format!("{name} is not an OData page; the next pull will ask for it again");
        // Any other JSON object would pass for an entity, and leave its columns in the table.
        ensure!(
            FileSplitter::open(Box::new(&body), JsonContent::ODataPages, 0)
                .is_ok_and(|mut page| page.may_be_page()),
            not_a_page()
        );
        let inputs = Inputs::of(
            vec![InputFile::temporary(name.clone(), body)?],
            &self.setup.runtime,
        );
        pages.start_page(pass);
        let fetch = |link: &Url| {
            let (body, source) = self.setup.runtime.block_on(self.connection.fetch(
                link,
                self.plan.accept(),
                None,
            ))?;
            let mut bytes = Vec::new();
            body.take(MESSAGE_BYTES as u64).read_to_end(&mut bytes)?;
            Ok((bytes, source))
        };
        let mut stats = converter.run(
            &inputs,
            &PageSink {
                pages,
                url: &url,
                fetch,
            },
        )?;
        ensure!(
            stats.is_collection && stats.ends_rejected == Some(false),
            not_a_page()
        );
        let links = std::mem::take(&mut stats.links);
        let follow = |link: Option<String>| {
            link.map(|link| odata::follow(&url, links.base.as_deref(), &link))
                .transpose()
        };
        let mut page = pages.end_page();
        (page.next, page.delta, page.count) =
            (follow(links.next)?, follow(links.delta)?, links.count);
        (page.entities, page.has_cut_times) =
            (stats.entities + stats.rejected, stats.cut_times > 0);
        // The last entity may be one that gave no row.
        page.last_values
            .take_if(|_| stats.rows == 0 || stats.rows != page.entities);
        tracing::debug!("{name}: {stats}");
        stats.rows -= page.known_rows;
        pass.rejected += stats.rejected;
        self.stats += stats;
        Ok(page)
    }

    fn fetch(&mut self, pass: &mut Pass) -> anyhow::Result<(std::fs::File, Url)> {
        loop {
            let (url, prefer) = (pass.next.parse()?, self.plan.preferences(pass));
            let fetched = self.setup.runtime.block_on(self.connection.fetch(
                &url,
                self.plan.accept(),
                Some(&prefer),
            ));
            match fetched.as_ref().err().and_then(status) {
                Some(StatusCode::BAD_REQUEST | StatusCode::NOT_IMPLEMENTED)
                    if self.plan.ask_for_less(pass)? => {}
                _ => return fetched,
            }
        }
    }

    fn after_expiry(
        &self,
        cursor: PullCursor,
        was_resumed: bool,
        error: &anyhow::Error,
    ) -> PullCursor {
        if was_resumed {
            tracing::warn!(
                "cannot resume ({error:#}); starting that pull again, so some rows will land twice"
            );
            return cursor;
        }
        let advice = if self.options.complete {
            ""
        } else {
            "; only --complete retires what was deleted meanwhile"
        };
        tracing::warn!("the delta link has expired, so the whole set is read again{advice}");
        PullCursor::default()
    }
}

fn status(error: &anyhow::Error) -> Option<StatusCode> {
    error
        .downcast_ref::<Refusal>()
        .map(|refusal| refusal.status)
}

/// The protocol says 410 for a delta link, and nothing for a next link.
fn has_expired(error: &anyhow::Error, is_next_link: bool) -> bool {
    match status(error) {
        Some(StatusCode::GONE) => true,
        Some(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) => is_next_link,
        _ => false,
    }
}
