//! HTTP clients that verify certificates, keep to a deadline, and keep credentials out of messages.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64_simd::STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity};
use serde::Deserialize;
use url::Url;

use super::Secret;
use crate::error::{ErrorKind, OrKind, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// An `http` or `https` URL. Any `user:password@` is taken out of it, so that it is safe to print.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Address {
    pub url: Url,
    login: Option<(String, Secret)>,
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = parsed.ok_or("not a URL like `https://host:8081`")?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty() || url.password().is_some()).then(|| {
            (
                decode(url.username()),
                decode(url.password().unwrap_or_default()).into(),
            )
        });
        // These fail only for a URL with no host, and every http URL has one.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        Ok(Self { url, login })
    }
}

impl fmt::Display for Address {
    /// Leaves out the query, where some services take a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url[..url::Position::AfterPath].trim_end_matches('/'))
    }
}

/// The credentials for a server, and the certificate authorities to trust besides the system's.
#[derive(Clone, Debug, Default)]
pub(crate) struct HttpAccess {
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl HttpAccess {
    /// Prepares a client that sends the credentials with every request, so use it only for the origin of `address`. It
    /// drops them on a redirect to another host.
    pub(crate) fn client(&self, address: &Address) -> anyhow::Result<ClientBuilder> {
        let mut headers = HeaderMap::new();
        if let Some(value) = self.authorization(address)? {
            headers.insert(AUTHORIZATION, value);
        }
        let mut builder = ClientBuilder::new()
            .user_agent(concat!("lakefeed/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .default_headers(headers);
        if let Some(path) = &self.ca_file {
            let authorities = Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
            ensure!(
                !authorities.is_empty(),
                "{} holds no PEM certificate",
                path.display()
            );
            builder = builder.tls_certs_merge(authorities);
        }
        match (&self.cert_file, &self.key_file) {
            (None, None) => Ok(builder),
            (Some(certificate), Some(key)) => {
                let identity = Identity::from_pkcs8_pem(&read(certificate)?, &read(key)?)
                    .context("`cert_file` and `key_file` must be a PEM certificate and its unencrypted PKCS #8 key")?;
                Ok(builder.identity(identity))
            }
            _ => bail!("`cert_file` and `key_file` go together"),
        }
    }

    fn authorization(&self, address: &Address) -> anyhow::Result<Option<HeaderValue>> {
        let basic = |user: &str, password: &str| {
            format!(
                "Basic {}",
                STANDARD.encode_to_string(format!("{user}:{password}"))
            )
        };
        let text = match (&self.token, &self.username, &self.password, &address.login) {
            (Some(token), None, None, _) => format!("Bearer {}", token.expose().trim()),
            (Some(_), ..) => bail!("give either a token, or a username and password"),
            (None, Some(user), password, _) => {
                basic(user, password.as_ref().map_or("", Secret::expose))
            }
            (None, None, Some(_), _) => bail!("a password needs a username"),
            (None, None, None, Some((user, password))) => basic(user, password.expose()),
            (None, None, None, None) => return Ok(None),
        };
        let mut value = HeaderValue::try_from(text)
            .context("the token has a character that HTTP does not allow")?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Fetches one whole document, in a single attempt.
pub(crate) async fn get(address: &Address, access: &HttpAccess) -> anyhow::Result<Vec<u8>> {
    let client = access
        .client(address)
        .or_kind(ErrorKind::Settings)?
        .timeout(READ_TIMEOUT)
        .build()?;
    let fetch = async {
        client
            .get(address.url.clone())
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
    };
    fetch.await.map(Vec::from).map_err(|error| {
        let is_final = error.status().is_some_and(|status| {
            status.is_client_error() && !matches!(status.as_u16(), 408 | 429)
        });
        let kind = if is_final {
            ErrorKind::Settings
        } else {
            ErrorKind::Unavailable(Service::Http)
        };
        kind.wrap(error.without_url())
            .context(format!("cannot fetch {address}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_in_a_url_are_sent_and_never_printed() {
        let address =
            Address::try_from("https://ann:hunter%402@host:8081/sr/?key=hunter".to_owned())
                .unwrap();
        assert_eq!(address.to_string(), "https://host:8081/sr");
        assert!(!format!("{:?}", address.login).contains("hunter"));
        let header = HttpAccess::default()
            .authorization(&address)
            .unwrap()
            .unwrap();
        assert_eq!(header, "Basic YW5uOmh1bnRlckAy");
    }
}
