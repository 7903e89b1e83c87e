//! What a pull keeps in its commit log. Every later release must read this form.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::highest_value::HighestValue;

const FORMAT_VERSION: u64 = 1;

/// Where pulling has got to. It is committed with the rows, so the next pull goes on from exactly there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PullCursor {
    /// The delta link that gives the changes since the last finished pass.
    pub delta: Option<String>,
    /// The highest value of the `--since` column in the last finished pass.
    pub mark: Option<HighestValue>,
    /// The pass that was under way at this commit, if it had more pages.
    pub unfinished: Option<Pass>,
}

/// One reading of the service, from a first page to a last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pass {
    /// When the pass began, in epoch milliseconds.
    pub started: i64,
    /// Whether it reads the whole set for `--complete`, so that the keys which it lacks can be retired.
    pub is_snapshot: bool,
    /// Whether it follows a delta link, and so makes no requests of its own.
    pub is_delta: bool,
    /// The URL of the next page.
    pub next: String,
    pub pages: u64,
    /// How many entities have come, including those that were rejected.
    pub received: u64,
    pub rejected: u64,
    /// How many entities the service said there are.
    pub count: Option<u64>,
    pub window: RequestWindow,
    /// A hash of its first row, to notice a service that ignores a filter on the key.
    #[serde(default)]
    pub first_row: Option<u64>,
    /// What to ask for instead, if the service cannot go on from the key in `window`.
    #[serde(default)]
    pub fallback: Option<RequestWindow>,
    /// Whether the service has refused or ignored a filter on the key, or its rows do not allow one.
    #[serde(default)]
    pub cannot_page_by_key: bool,
    /// Whether the service has refused to track changes for this query.
    #[serde(default)]
    pub cannot_track: bool,
    /// Whether `$skip` may have passed over an entity, as it does when an earlier one is deleted meanwhile.
    #[serde(default)]
    pub may_have_gaps: bool,
    pub mark: Option<HighestValue>,
}

/// The stretch of the entity set that one of lakefeed's own requests asks for. The service may split its answer into
/// several pages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RequestWindow {
    /// The value of the `--since` column that it starts from.
    pub from: Option<String>,
    /// The sort values of the entity that it starts after.
    #[serde(default)]
    pub after: Option<Vec<String>>,
    pub skip: u64,
    pub received: u64,
    /// A hash of the first row of the last page, to notice a service that sends one page for ever.
    pub first_row: Option<u64>,
}

impl PullCursor {
    /// Parses a stored cursor. Null, which a new log has, gives the cursor of a first pull.
    pub(crate) fn read(stored: &Value) -> anyhow::Result<Self> {
        if stored.is_null() {
            return Ok(Self::default());
        }
        let is_known = stored["version"]
            .as_u64()
            .is_some_and(|version| version <= FORMAT_VERSION);
        ensure!(
            is_known,
            "a later release of lakefeed has pulled into this table; use that release"
        );
        Self::deserialize(&stored["pull"])
            .context("the record of the last pull is damaged; start again with --full")
    }

    /// Applies `change` to each URL in the cursor.
    pub(crate) fn with_links(mut self, change: impl Fn(&str) -> String) -> Self {
        for link in self
            .delta
            .iter_mut()
            .chain(self.unfinished.as_mut().map(|pass| &mut pass.next))
        {
            *link = change(link);
        }
        self
    }

    /// The cursor as it is stored, with the version of its format.
    pub(crate) fn stored(&self) -> Value {
        serde_json::json!({ "version": FORMAT_VERSION, "pull": self })
    }
}
