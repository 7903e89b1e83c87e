//! The `pull` command, which reads an OData service page by page into a lake's table.
//!
//! Each commit stores a cursor together with the rows, so the next pull goes on exactly where this one has stopped.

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
use super::writer::{CommitCounter, LakeDestination};
use crate::commit::CommitOutcome;
use crate::error::ErrorKind;
use crate::lake::{Lake, LogName};
use crate::normalize::limits::MESSAGE_BYTES;
use crate::source::files::{FileSplitter, JsonContent};
use crate::source::http::{Address, HttpAccess};
use crate::source::odata;
use crate::source::odata::{ODataClient, Query, Refusal};

/// What to pull, and how.
pub(crate) struct PullOptions {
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
    /// How long to go on trying while the service is unavailable.
    pub patience: Duration,
}

/// One run of `pull`.
struct Puller<'a> {
    setup: Setup,
    lake: &'a Lake,
    table: String,
    options: &'a PullOptions,
    client: ODataClient,
    planner: RequestPlanner,
    stats: RunStats,
}

/// One pass over the pages, from where it starts to its last commit.
struct PassInProgress {
    /// The cursor that the pass started from, which holds until the pass is finished.
    cursor: PullCursor,
    pass: Pass,
    is_resumed: bool,
    converter: Converter,
    rows: PulledRows,
    counter: CommitCounter,
}

/// How reading the pages of a pass has ended.
enum PassEnd {
    /// The last page has been read. It may have given a link to later changes.
    LastPage { delta: Option<Url> },
    /// The service no longer knows the stored link that the pass started from.
    LinkExpired(anyhow::Error),
}

/// Lands what the service has that earlier pulls have not landed.
pub(crate) fn pull(
    setup: Setup,
    destination: &LakeDestination,
    options: &PullOptions,
) -> anyhow::Result<RunStats> {
    let table = setup.table()?;
    let runtime = setup.runtime.clone();
    let pulled = destination.write_table(&table, &runtime, |lake| {
        Puller::new(setup, lake, options)?.run()
    });
    pulled.map_err(|error| {
        // A refusal means that the URL, the query or the credentials are wrong.
        if refusal_status(&error).is_some() {
            ErrorKind::Settings.wrap(error)
        } else {
            error
        }
    })
}

impl<'a> Puller<'a> {
    fn new(mut setup: Setup, lake: &'a Lake, options: &'a PullOptions) -> anyhow::Result<Self> {
        let table = setup.table()?;
        let client = ODataClient::new(&options.address, &options.access, options.patience)?;
        let planner = RequestPlanner::new(&mut setup, &client, options)?;
        Ok(Self {
            setup,
            lake,
            table,
            options,
            client,
            planner,
            stats: RunStats::default(),
        })
    }

    /// Makes one pass. If its stored link has expired, it makes another from further back.
    fn run(mut self) -> anyhow::Result<RunStats> {
        let mut start = self.options.full.then(PullCursor::default);
        loop {
            let mut current = self.start_pass(start)?;
            match self.read_pages(&mut current)? {
                PassEnd::LastPage { delta } => {
                    self.finish_pass(current, delta)?;
                    return Ok(self.stats);
                }
                PassEnd::LinkExpired(error) => {
                    start = Some(self.cursor_after_expiry(current, &error))
                }
            }
        }
    }

    /// Opens the pull's log, and prepares to read from `start`, or else from the stored cursor.
    fn start_pass(&mut self, start: Option<PullCursor>) -> anyhow::Result<PassInProgress> {
        let name = LogName::Pull {
            table: &self.table,
            source: &self.planner.identity,
        };
        let log = self
            .setup
            .runtime
            .block_on(self.lake.open_or_create_log(&name, None))?;
        let counter = CommitCounter::after(log.manifest());
        let cursor = match start {
            Some(cursor) => cursor,
            None => PullCursor::read(&log.state().cursor)?,
        };
        let mut cursor = cursor.with_links(|link| self.planner.query.reveal(link));
        let is_resumed = cursor.unfinished.is_some();
        let mut pass = match cursor.unfinished.take() {
            Some(pass) => {
                tracing::info!("resuming after {}", counted(pass.received, "row"));
                pass
            }
            None => {
                let now = Timestamp::now().as_millisecond();
                self.planner.first(&cursor, now, self.options.complete)?
            }
        };
        self.setup.normalizing.as_of = pass.is_snapshot.then_some(pass.started);
        let (converter, tables) = self.setup.converter_in(self.lake)?;
        let writer = BlockingLakeWriter::new(&self.setup, self.lake, log, tables.clone());
        let marks = self.planner.marks(cursor.mark.clone(), pass.mark.take());
        let rows = PulledRows::new(writer, tables, marks, self.planner.order.clone());
        Ok(PassInProgress {
            cursor,
            pass,
            is_resumed,
            converter,
            rows,
            counter,
        })
    }

    /// Reads page after page, and commits between two of them whenever the open files are due.
    fn read_pages(&mut self, current: &mut PassInProgress) -> anyhow::Result<PassEnd> {
        let mut is_stored_link = current.is_resumed || current.cursor.delta.is_some();
        let mut visited = HashSet::new();
        loop {
            let pass = &mut current.pass;
            let page = match self.read_page(&mut current.converter, &current.rows, pass) {
                Err(error) if is_stored_link && current.is_expiry(&error) => {
                    return Ok(PassEnd::LinkExpired(error));
                }
                page => page?,
            };
            is_stored_link = false;
            let pass = &mut current.pass;
            let is_new = visited.insert((xxh3_64(pass.next.as_bytes()), page.first_row));
            ensure!(
                is_new,
                "page {} is one that the service has already sent: its links go in a circle",
                pass.pages + 1
            );
            let rising_value = current.rows.rising_value();
            let has_more = self.planner.advance(pass, &page, rising_value.as_deref())?;
            if !has_more {
                return Ok(PassEnd::LastPage { delta: page.delta });
            }
            if current.rows.writer(|writer| writer.is_due()) {
                let unfinished = Pass {
                    mark: current.rows.mark(),
                    ..pass.clone()
                };
                let cursor = PullCursor {
                    unfinished: Some(unfinished),
                    ..current.cursor.clone()
                };
                current.commit(cursor, &self.planner.query)?;
            }
        }
    }

    /// Retires what a complete snapshot lacks, and commits the rest of the rows with the cursor for the next pull.
    fn finish_pass(
        &mut self,
        mut current: PassInProgress,
        delta: Option<Url>,
    ) -> anyhow::Result<()> {
        current.converter.warn_of_unmatched_columns();
        let pass = &current.pass;
        let is_whole = self.planner.has_all(pass)? && pass.rejected == 0;
        if pass.is_snapshot {
            if !is_whole {
                tracing::warn!("some entities are missing, so the pull is not marked complete");
            } else if pass.may_have_gaps {
                tracing::warn!(
                    "the set could not be paged by its key, and $skip passes over an entity when another is deleted \
                     meanwhile, so the pull is not marked complete"
                );
            } else {
                self.stats += current.converter.truncate(pass.started, &current.rows)?;
            }
        }
        // A page of changes that brings no new link leaves the old one as the only place to go on from.
        let delta = delta
            .map(String::from)
            .or(current.cursor.delta.take())
            .filter(|_| self.planner.tracks_changes());
        let cursor = PullCursor {
            delta,
            mark: current.rows.mark(),
            ..PullCursor::default()
        };
        current.commit(cursor, &self.planner.query)
    }

    /// Fetches the pass's next page, and converts it into the open files.
    fn read_page(
        &mut self,
        converter: &mut Converter,
        rows: &PulledRows,
        pass: &mut Pass,
    ) -> anyhow::Result<PageSummary> {
        let name = format!(
            "{} page {}",
            self.planner.query.entity_set(),
            pass.pages + 1
        );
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
        rows.start_page(pass);
        let fetch = |link: &Url| {
            let (body, source) = self.setup.runtime.block_on(self.client.fetch(
                link,
                self.planner.accept(),
                None,
            ))?;
            let mut bytes = Vec::new();
            body.take(MESSAGE_BYTES as u64).read_to_end(&mut bytes)?;
            Ok((bytes, source))
        };
        let mut stats = converter.run(
            &inputs,
            &PageSink {
                pages: rows,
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
        let mut page = rows.end_page();
        page.next = follow(links.next)?;
        page.delta = follow(links.delta)?;
        page.count = links.count;
        page.entities = stats.entities + stats.rejected;
        page.has_cut_times = stats.cut_times > 0;
        // The last entity may be one that gave no row, and then the last row's values are not that entity's.
        if stats.rows == 0 || stats.rows != page.entities {
            page.last_values = None;
        }
        tracing::debug!("{name}: {stats}");
        stats.rows -= page.known_rows;
        pass.rejected += stats.rejected;
        self.stats += stats;
        Ok(page)
    }

    /// Requests the pass's next page. If the service does not understand the request, it is asked for less.
    fn fetch(&mut self, pass: &mut Pass) -> anyhow::Result<(std::fs::File, Url)> {
        loop {
            let url = pass.next.parse()?;
            let prefer = self.planner.preferences(pass);
            let fetched = self.setup.runtime.block_on(self.client.fetch(
                &url,
                self.planner.accept(),
                Some(&prefer),
            ));
            match fetched.as_ref().err().and_then(refusal_status) {
                Some(StatusCode::BAD_REQUEST | StatusCode::NOT_IMPLEMENTED)
                    if self.planner.ask_for_less(pass)? => {}
                _ => return fetched,
            }
        }
    }

    /// Chooses where to start again, when the link that a pass started from has expired.
    fn cursor_after_expiry(&self, expired: PassInProgress, error: &anyhow::Error) -> PullCursor {
        if expired.is_resumed {
            tracing::warn!(
                "cannot resume ({error:#}); starting that pull again, so some rows will land twice"
            );
            return expired.cursor;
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

impl PassInProgress {
    /// Commits the rows so far together with `cursor`, whose links are stored without the secrets of `query`.
    fn commit(&mut self, cursor: PullCursor, query: &Query) -> anyhow::Result<()> {
        let cursor = cursor.with_links(|link| query.conceal(link));
        let is_partial = cursor.unfinished.is_some();
        let mut batch = self.counter.next_batch(cursor.stored(), None);
        batch.change.is_partial = Some(is_partial);
        let outcome = self.rows.writer(|writer| writer.commit(&mut batch))?;
        ensure!(outcome == CommitOutcome::Committed, ANOTHER_RUN);
        Ok(())
    }

    /// Whether `error` means that the stored link has expired. The protocol says 410 for a delta link. It says nothing
    /// for the next link of a resumed pass, so other refusals count there too.
    fn is_expiry(&self, error: &anyhow::Error) -> bool {
        match refusal_status(error) {
            Some(StatusCode::GONE) => true,
            Some(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) => self.is_resumed,
            _ => false,
        }
    }
}

/// The HTTP status with which the service has refused a request, if that is what `error` is.
fn refusal_status(error: &anyhow::Error) -> Option<StatusCode> {
    error
        .downcast_ref::<Refusal>()
        .map(|refusal| refusal.status)
}
