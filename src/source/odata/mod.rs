//! Fetches the pages of an OData service over HTTP.

pub(crate) mod expansion;
mod query;

use std::fs::File;
use std::io::{Seek, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
pub(crate) use query::{ProtocolVersion, Query, Request, literal};
use reqwest::header::{ACCEPT, HeaderMap, RETRY_AFTER};
use reqwest::{Client, StatusCode};
use url::Url;

use super::http::{Address, HttpAccess};
use crate::error::{Backoff, ErrorKind, OrKind, Service};
use crate::normalize::odata_error_message;

// Jitter makes each delay up to twice as long as these.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(125);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(7_500);
/// For how long a page is tried, at least, if the service says with `Retry-After` when to come back.
const RETRY_AFTER_LIMIT: Duration = Duration::from_secs(15 * 60);
/// How much of a refusal's body is read in search of the service's error message.
const REFUSAL_BYTES: usize = 16 << 10;

/// The HTTP client for one OData service. It sends credentials only to that service's own origin.
pub(crate) struct ODataClient {
    service_origin: url::Origin,
    with_credentials: Client,
    /// The client for links that lead to another origin.
    anonymous: Client,
    /// For how long one page is tried, which is the value of `--patience`.
    patience: Duration,
}

/// An answer with an error status. Callers look at the status to tell an expired link or a missing feature.
#[derive(Debug, thiserror::Error)]
#[error("the service answered {status}{}{message}", if message.is_empty() { "" } else { ": " })]
pub(crate) struct Refusal {
    pub status: StatusCode,
    message: String,
}

/// Why one attempt to fetch a page failed.
enum FetchFailure {
    /// Another attempt would fail in the same way.
    Final(anyhow::Error),
    /// Another attempt may succeed. The duration is how long the service has asked us to wait.
    Transient(anyhow::Error, Option<Duration>),
}

impl ODataClient {
    pub(crate) fn new(
        address: &Address,
        access: &HttpAccess,
        patience: Duration,
    ) -> anyhow::Result<Self> {
        let trust_only = HttpAccess {
            ca_file: access.ca_file.clone(),
            ..HttpAccess::default()
        };
        let without_login =
            Address::try_from(address.url.to_string()).map_err(anyhow::Error::msg)?;
        Ok(Self {
            service_origin: address.url.origin(),
            with_credentials: access
                .client(address)
                .or_kind(ErrorKind::Settings)?
                .build()?,
            anonymous: trust_only
                .client(&without_login)
                .or_kind(ErrorKind::Settings)?
                .build()?,
            patience,
        })
    }

    /// Fetches a page, with retries. Returns its whole body in a temporary file, and the URL that it came from after
    /// any redirects. `accept` and `prefer` are the values of those headers.
    pub(crate) async fn fetch(
        &self,
        url: &Url,
        accept: &str,
        prefer: Option<&str>,
    ) -> anyhow::Result<(File, Url)> {
        let started = Instant::now();
        let mut backoff = Backoff::new(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY);
        loop {
            let (error, asked) = match self.attempt(url, accept, prefer).await {
                Ok(fetched) => return Ok(fetched),
                Err(FetchFailure::Final(error)) => return Err(error),
                Err(FetchFailure::Transient(error, asked)) => (error, asked),
            };
            let wait = backoff.next_delay().max(asked.unwrap_or_default());
            let limit = match asked {
                Some(_) => self.patience.max(RETRY_AFTER_LIMIT),
                None => self.patience,
            };
            if started.elapsed().saturating_add(wait) > limit {
                let advice = asked.map(|asked| {
                    format!(
                        ", and asked for a pause of {} s; see --patience",
                        asked.as_secs()
                    )
                });
                return Err(ErrorKind::Unavailable(Service::Http)
                    .because(format_args!("{error:#}{}", advice.unwrap_or_default())));
            }
            tracing::warn!("{error:#}; trying again in {:.1} s", wait.as_secs_f64());
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(
        &self,
        url: &Url,
        accept: &str,
        prefer: Option<&str>,
    ) -> Result<(File, Url), FetchFailure> {
        let client = if url.origin() == self.service_origin {
            &self.with_credentials
        } else {
            &self.anonymous
        };
        let mut request = client.get(url.clone()).header(ACCEPT, accept);
        if let Some(preference) = prefer {
            request = request.header("Prefer", preference);
        }
        let mut response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            let local = |error| {
                FetchFailure::Final(
                    anyhow::Error::new(error).context("cannot write a temporary file"),
                )
            };
            let mut body = tempfile::tempfile().map_err(local)?;
            while let Some(chunk) = response.chunk().await? {
                body.write_all(&chunk).map_err(local)?;
            }
            body.rewind().map_err(local)?;
            return Ok((body, response.url().clone()));
        }
        let asked = retry_after(response.headers());
        let mut body = Vec::new();
        while body.len() < REFUSAL_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let origin = response.url().origin();
        let message = match status.as_u16() {
            401 | 403 if origin != self.service_origin => {
                format!(
                    "it led to {}, which gets no credentials",
                    origin.ascii_serialization()
                )
            }
            401 => "give --user with LAKEFEED_PASSWORD, or LAKEFEED_TOKEN".into(),
            _ => odata_error_message(&body).unwrap_or_default(),
        };
        let refusal = anyhow::Error::new(Refusal { status, message });
        Err(match status.as_u16() {
            408 | 429 | 500 | 502.. => FetchFailure::Transient(refusal, asked),
            _ => FetchFailure::Final(refusal),
        })
    }
}

/// Resolves a page's link. Services spell them in full, or relative to a base or to the page.
pub(crate) fn follow<'a>(
    page: &Url,
    bases: impl IntoIterator<Item = &'a str>,
    link: &str,
) -> anyhow::Result<Url> {
    // A bare query goes on with the page's own path, which a context URL does not have.
    let mut bases = bases.into_iter().filter(|_| !link.trim().starts_with('?'));
    let base = bases.try_fold(page.clone(), |url, base| url.join(base));
    let url = base
        .and_then(|base| base.join(link.trim()))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("the page has a link that is not an http URL")
}

/// Reads the `Retry-After` header, which holds either seconds or an HTTP date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        time.duration_since(Timestamp::now()).try_into().ok()
    })
}

impl From<reqwest::Error> for FetchFailure {
    /// Leaves the URL out of the error, because its query may hold a key.
    fn from(error: reqwest::Error) -> Self {
        let is_final = error.is_builder() || error.is_redirect();
        let error = anyhow::Error::new(error.without_url());
        if is_final {
            Self::Final(error)
        } else {
            Self::Transient(error, None)
        }
    }
}
