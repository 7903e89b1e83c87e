//! What a pull keeps in its commit log. Every later release must read this form.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::mark::HighestValue;

const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PullCursor {
    /// Where the changes since the last finished pass are.
    pub delta: Option<String>,
    /// How high that pass got in the `--since` column.
    pub mark: Option<HighestValue>,
    pub unfinished: Option<Pass>,
}

/// One walk from a first page to a last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    /// In epoch milliseconds.
    pub started: i64,
    pub is_snapshot: bool,
    /// Whether it follows a delta link, and so makes no requests of its own.
    pub is_delta: bool,
    /// The URL of the next page.
    pub next: String,
    pub pages: u64,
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
    #[serde(default)]
    pub cannot_page_by_key: bool,
    /// The service has refused to track changes for this query.
    #[serde(default)]
    pub cannot_track: bool,
    /// Whether `$skip` may have passed over an entity, as it does when an earlier one is deleted meanwhile.
    #[serde(default)]
    pub may_have_gaps: bool,
    pub mark: Option<HighestValue>,
}

/// One request of the client's own, with the pages that the service has made of its answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RequestWindow {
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
    pub fn read(stored: &Value) -> anyhow::Result<Self> {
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

    pub fn with_links(mut self, change: impl Fn(&str) -> String) -> Self {
        for link in self
            .delta
            .iter_mut()
            .chain(self.unfinished.as_mut().map(|pass| &mut pass.next))
        {
            *link = change(link);
        }
        self
    }

    pub fn stored(&self) -> Value {
        serde_json::json!({ "version": FORMAT_VERSION, "pull": self })
    }
}
