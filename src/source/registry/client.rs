//! One request to a registry, and what its failure means.

use std::error::Error;
use std::time::Duration;

use anyhow::Context;
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::error::{ErrorKind, OrKind};
use crate::source::http::{Address, HttpAccess};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The HTTP client for one registry, which both APIs use.
pub(crate) struct RegistryClient {
    pub address: Address,
    http: reqwest::Client,
}

/// Why a request to the registry gave no schema.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RegistryFailure {
    /// The registry itself says that it has no such thing.
    #[error("it has none")]
    Absent,
    /// A 404 that says nothing of the schema: the server lacks that API, or a proxy has lost its registry.
    #[error("HTTP 404 Not Found")]
    NoRoute,
    /// The registry has refused the credentials.
    #[error("HTTP {0}; check `username` and `password`, or `token`, under [registry]")]
    Denied(StatusCode),
    #[error("{0}")]
    Other(String),
}

/// The body of a 404, with the members by which Confluent's API and Apicurio's say what is missing.
#[derive(Default, Deserialize)]
struct NotFoundBody {
    error_code: Option<u32>,
    name: Option<String>,
}

impl RegistryClient {
    pub(crate) fn new(address: Address, access: &HttpAccess) -> anyhow::Result<Self> {
        let http = access
            .client(&address)
            .and_then(|builder| Ok(builder.timeout(TIMEOUT).build()?));
        Ok(Self {
            http: http.context("registry").or_kind(ErrorKind::Settings)?,
            address,
        })
    }

    /// Fetches a document. An error never quotes the body, because a proxy may echo the request's credentials in it.
    pub(crate) async fn text(&self, url: Url) -> Result<String, RegistryFailure> {
        let response = self.http.get(url).send().await?;
        let status = response.status();
        let body = response.bytes().await?;
        match status {
            _ if status.is_success() => String::from_utf8(body.into())
                .map_err(|_| RegistryFailure::Other("its answer is not text".into())),
            StatusCode::NOT_FOUND => Err(serde_json::from_slice::<NotFoundBody>(&body)
                .unwrap_or_default()
                .into()),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(RegistryFailure::Denied(status))
            }
            _ => Err(RegistryFailure::Other(format!("HTTP {status}"))),
        }
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, url: Url) -> Result<T, RegistryFailure> {
        serde_json::from_str(&self.text(url).await?).map_err(|_| {
            RegistryFailure::Other(
                "its answer is not a registry's; check `url` under [registry]".into(),
            )
        })
    }
}

/// Appends path segments and query parameters to `base`, and escapes each.
pub(crate) fn build_url(base: &Url, segments: &[&str], parameters: &[(&str, &str)]) -> Url {
    let mut url = base.clone();
    // Only a URL with no host has no segments, and every http URL has one.
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    if !parameters.is_empty() {
        url.query_pairs_mut().extend_pairs(parameters);
    }
    url
}

impl From<NotFoundBody> for RegistryFailure {
    fn from(body: NotFoundBody) -> Self {
        let thing = body
            .name
            .as_deref()
            .and_then(|name| name.strip_suffix("NotFoundException"));
        match (body.error_code, thing) {
            (Some(40401..=40403), _) | (_, Some("Artifact" | "Content" | "Version" | "Group")) => {
                Self::Absent
            }
            _ => Self::NoRoute,
        }
    }
}

impl From<reqwest::Error> for RegistryFailure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let deepest = std::iter::successors(error.source(), |&cause| cause.source())
            .last()
            .unwrap_or(&error);
        Self::Other(format!(
            "{deepest}; check that it is up, and `url` and any TLS files under [registry]"
        ))
    }
}
