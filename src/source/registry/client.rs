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

pub struct Client {
    pub address: Address,
    http: reqwest::Client,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The registry itself says that it has no such thing.
    #[error("it has none")]
    Absent,
    /// A 404 that says nothing of the schema: the server lacks that API, or a proxy has lost its registry.
    #[error("HTTP 404 Not Found")]
    NoRoute,
    #[error("HTTP {0}; check `username` and `password`, or `token`, under [registry]")]
    Denied(StatusCode),
    #[error("{0}")]
    Other(String),
}

/// The members by which Confluent's API and Apicurio's say what is missing.
#[derive(Default, Deserialize)]
struct NotFound {
    error_code: Option<u32>,
    name: Option<String>,
}

impl Client {
    pub fn new(address: Address, access: &HttpAccess) -> anyhow::Result<Self> {
        let http = access
            .client(&address)
            .and_then(|builder| Ok(builder.timeout(TIMEOUT).build()?));
        Ok(Self {
            http: http.context("registry").or_kind(ErrorKind::Settings)?,
            address,
        })
    }

    /// An error's body is never quoted: a proxy may echo the request's credentials in it.
    pub async fn text(&self, url: Url) -> Result<String, Failure> {
        let response = self.http.get(url).send().await?;
        let (status, body) = (response.status(), response.bytes().await?);
        match status {
            _ if status.is_success() => String::from_utf8(body.into())
                .map_err(|_| Failure::Other("its answer is not text".into())),
            StatusCode::NOT_FOUND => Err(serde_json::from_slice::<NotFound>(&body)
                .unwrap_or_default()
                .into()),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Failure::Denied(status)),
            _ => Err(Failure::Other(format!("HTTP {status}"))),
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, url: Url) -> Result<T, Failure> {
        serde_json::from_str(&self.text(url).await?).map_err(|_| {
            Failure::Other("its answer is not a registry's; check `url` under [registry]".into())
        })
    }
}

/// `base` with these segments and parameters, each escaped.
pub fn locate(base: &Url, segments: &[&str], parameters: &[(&str, &str)]) -> Url {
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

impl From<NotFound> for Failure {
    fn from(body: NotFound) -> Self {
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

impl From<reqwest::Error> for Failure {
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
