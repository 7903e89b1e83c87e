//! Pages of an OData service, over HTTP.

pub mod expansion;
mod query;

use std::fs::File;
use std::io::{Seek, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
pub use query::{Query, Request, literal};
use reqwest::header::{ACCEPT, HeaderMap, RETRY_AFTER};
use reqwest::{Client, StatusCode};
use url::Url;

use super::http::{Address, HttpAccess};
use crate::error::{ErrorKind, OrKind, Service};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A service that says when to come back is worth a longer wait.
const ASKED_PATIENCE: Duration = Duration::from_secs(15 * 60);
/// How much of a refusal is read for the service's own words.
const REFUSAL_BYTES: usize = 16 << 10;

pub struct ODataClient {
    home: url::Origin,
    trusted: Client,
    /// For links that lead to another origin.
    anonymous: Client,
    patience: Duration,
}

/// The service has answered, and asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("the service answered {status}{}{words}", if words.is_empty() { "" } else { ": " })]
pub struct Refusal {
    pub status: StatusCode,
    words: String,
}

enum Failure {
    Lasting(anyhow::Error),
    /// With how long the service has asked us to wait.
    Passing(anyhow::Error, Option<Duration>),
}

impl ODataClient {
    /// `patience` is how long one page is tried for.
    pub fn new(address: &Address, access: &HttpAccess, patience: Duration) -> anyhow::Result<Self> {
        let stranger = HttpAccess {
            ca_file: access.ca_file.clone(),
            ..HttpAccess::default()
        };
        let without_login =
            Address::try_from(address.url.to_string()).map_err(anyhow::Error::msg)?;
        Ok(Self {
            home: address.url.origin(),
            trusted: access
                .client(address)
                .or_kind(ErrorKind::Settings)?
                .build()?,
            anonymous: stranger
                .client(&without_login)
                .or_kind(ErrorKind::Settings)?
                .build()?,
            patience,
        })
    }

    /// The whole body in a temporary file, and the URL that it came from after any redirects.
    pub async fn fetch(
        &self,
        url: &Url,
        accept: &str,
        prefer: Option<&str>,
    ) -> anyhow::Result<(File, Url)> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let (error, asked) = match self.attempt(url, accept, prefer).await {
                Ok(fetched) => return Ok(fetched),
                Err(Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing(error, asked)) => (error, asked),
            };
            let wait = asked
                .unwrap_or_default()
                .max(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
            if started.elapsed().saturating_add(wait)
                > self
                    .patience
                    .max(asked.map_or(Duration::ZERO, |_| ASKED_PATIENCE))
            {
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
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    async fn attempt(
        &self,
        url: &Url,
        accept: &str,
        prefer: Option<&str>,
    ) -> Result<(File, Url), Failure> {
        let is_home = url.origin() == self.home;
        let mut request = if is_home {
            &self.trusted
        } else {
            &self.anonymous
        }
        .get(url.clone())
        .header(ACCEPT, accept);
        if let Some(preference) = prefer {
            request = request.header("Prefer", preference);
        }
        let mut response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            let local = |error| {
                Failure::Lasting(anyhow::Error::new(error).context("cannot write a temporary file"))
            };
            let mut body = tempfile::tempfile().map_err(local)?;
            while let Some(chunk) = response.chunk().await? {
                body.write_all(&chunk).map_err(local)?;
            }
            body.rewind().map_err(local)?;
            return Ok((body, response.url().clone()));
        }
        let (asked, mut body) = (retry_after(response.headers()), Vec::new());
        while let Some(chunk) = response
            .chunk()
            .await
            .ok()
            .flatten()
            .filter(|_| body.len() < REFUSAL_BYTES)
        {
            body.extend_from_slice(&chunk);
        }
        let origin = response.url().origin();
        let words = match status.as_u16() {
            401 | 403 if origin != self.home => {
                format!(
                    "it led to {}, which gets no credentials",
                    origin.ascii_serialization()
                )
            }
            401 => "give --user with LAKEFEED_PASSWORD, or LAKEFEED_TOKEN".into(),
            _ => own_words(&body).unwrap_or_default(),
        };
        let refusal = anyhow::Error::new(Refusal { status, words });
        Err(match status.as_u16() {
            408 | 429 | 500 | 502.. => Failure::Passing(refusal, asked),
            _ => Failure::Lasting(refusal),
        })
    }
}

/// Resolves a page's link. Services spell them in full, or relative to a base or to the page.
pub fn follow<'a>(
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

/// Seconds, or an HTTP date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        time.duration_since(Timestamp::now()).try_into().ok()
    })
}

/// The message of an OData error body, in JSON or XML.
fn own_words(body: &[u8]) -> Option<String> {
    let message = match serde_json::from_slice::<serde_json::Value>(body) {
        Ok(json) => {
            let message = json
                .get("error")
                .or(json.get("odata.error"))?
                .get("message")?;
            message.as_str().or(message["value"].as_str())?.to_owned()
        }
        Err(_) => {
            let text = String::from_utf8_lossy(body);
            let (_, element) = text
                .split_once("<message")
                .or_else(|| text.split_once(":message"))?;
            element.split(['>', '<']).nth(1)?.to_owned()
        }
    };
    Some(
        message
            .chars()
            .filter(|letter| !letter.is_control())
            .take(300)
            .collect(),
    )
}

impl From<reqwest::Error> for Failure {
    /// Without the URL, whose query may hold a key.
    fn from(error: reqwest::Error) -> Self {
        let lasts = error.is_builder() || error.is_redirect();
        let error = anyhow::Error::new(error.without_url());
        if lasts {
            Self::Lasting(error)
        } else {
            Self::Passing(error, None)
        }
    }
}
