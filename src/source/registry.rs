//! The client of a Confluent-compatible schema registry.

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schema_registry_converter::async_impl::schema_registry::{SrSettings, get_all_subjects, perform_sr_call};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, RawRegisteredSchema, RegisteredReference, SrCall};
use serde::Deserialize;

use super::Secret;
use super::http::{Access, Address};
use crate::exit::{Exit, OrExit};
use crate::normalize::{RegisteredSchema, SchemaId};

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_REFERENCES: usize = 1_000;
const NO_SUBJECT: u32 = 40401;
const NO_SCHEMA: u32 = 40403;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

/// The `[registry]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub url: Address,
    username: Option<String>,
    password: Option<Secret>,
    token: Option<Secret>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl From<Address> for Settings {
    fn from(url: Address) -> Self {
        Self { url, username: None, password: None, token: None, ca_file: None, cert_file: None, key_file: None }
    }
}

/// Each call is one attempt. An error marked [`Exit::Unreachable`] says nothing about the schema: try again later.
pub struct Registry {
    address: Address,
    client: SrSettings,
    /// An id never changes its meaning. That one is unknown is not kept, as it may be restored.
    schemas: Mutex<HashMap<SchemaId, Arc<RegisteredSchema>>>,
}

impl Registry {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let Settings { url, username, password, token, ca_file, cert_file, key_file } = settings.clone();
        let access = Access { username, password, token, ca_file, cert_file, key_file };
        let builder = access.client(&url).context("registry").or_exit(Exit::Settings)?;
        let client = SrSettings::new_builder(url.to_string()).set_timeout(TIMEOUT).build_with(builder);
        let client = client.map_err(|error| Exit::Settings.because(format_args!("registry: {}", describe(&error))))?;
        Ok(Self { address: url, client, schemas: Mutex::default() })
    }

    /// `None` only when the registry says for certain that there is no such schema.
    pub async fn schema(&self, id: SchemaId) -> anyhow::Result<Option<Arc<RegisteredSchema>>> {
        let known = || self.schemas.lock();
        if let Some(schema) = known().get(&id) {
            return Ok(Some(schema.clone()));
        }
        let guid = id.to_string();
        let call = match id {
            // A registry's ids are signed, and it takes any other for a wrong path.
            SchemaId::Id(id) if i32::try_from(id).is_err() => return Ok(None),
            SchemaId::Id(id) => SrCall::GetById(id),
            SchemaId::Guid(_) => SrCall::GetByGuid(&guid),
        };
        let raw = match perform_sr_call(&self.client, call).await {
            Err(error) if code(&error) == Some(NO_SCHEMA) => return Ok(None),
            Err(error) if matches!(id, SchemaId::Guid(_)) && is_not_found(&error) && self.lacks_route(call).await => {
                return Ok(None);
            }
            answer => answer.map_err(|error| self.failure(format_args!("schema {id}"), &error))?,
        };
        let schema = Arc::new(self.complete(raw).await?);
        known().insert(id, schema.clone());
        Ok(Some(schema))
    }

    /// Tells a registry from before GUIDs from a proxy that has lost its registry, or had for a moment.
    async fn lacks_route(&self, call: SrCall<'_>) -> bool {
        get_all_subjects(&self.client).await.is_ok()
            && perform_sr_call(&self.client, call).await.is_err_and(|error| is_not_found(&error))
    }

    /// The latest version of a subject.
    pub async fn subject(&self, subject: &str) -> anyhow::Result<RegisteredSchema> {
        match perform_sr_call(&self.client, SrCall::GetLatest(&escape(subject))).await {
            Ok(raw) => self.complete(raw).await,
            Err(error) if code(&error) == Some(NO_SUBJECT) => {
                Err(Exit::Settings.because(format_args!("the registry at {} has no subject {subject}", self.address)))
            }
            Err(error) => Err(self.failure(format_args!("subject {subject}"), &error)),
        }
    }

    pub async fn count_subjects(&self) -> anyhow::Result<usize> {
        let subjects = get_all_subjects(&self.client).await;
        subjects.map(|subjects| subjects.len()).map_err(|error| self.failure(format_args!("its subjects"), &error))
    }

    async fn complete(&self, raw: RawRegisteredSchema) -> anyhow::Result<RegisteredSchema> {
        let text = self.text(raw.schema)?;
        Ok(match raw.schema_type.as_deref() {
            None | Some("AVRO") => {
                let mut references = Vec::new();
                self.gather(raw.references.unwrap_or_default(), &mut HashSet::new(), &mut references).await?;
                RegisteredSchema::Avro { text, references }
            }
            Some("JSON") => RegisteredSchema::Json { text },
            Some("PROTOBUF") => RegisteredSchema::Protobuf,
            Some(other) => anyhow::bail!("the registry at {} gave a schema of the unknown type {other}", self.address),
        })
    }

    /// Appends each referenced schema once, after those that it needs.
    async fn gather(
        &self,
        references: Vec<RegisteredReference>,
        seen: &mut HashSet<String>,
        texts: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        for RegisteredReference { name, subject, version, .. } in references {
            if !seen.insert(name) {
                continue;
            }
            ensure!(seen.len() <= MOST_REFERENCES, "a schema has more than {MOST_REFERENCES} references");
            let raw = perform_sr_call(&self.client, SrCall::GetBySubjectAndVersion(&escape(&subject), version)).await;
            let raw = raw.map_err(|error| self.failure(format_args!("version {version} of {subject}"), &error))?;
            Box::pin(self.gather(raw.references.unwrap_or_default(), seen, texts)).await?;
            texts.push(self.text(raw.schema)?);
        }
        Ok(())
    }

    fn text(&self, schema: Option<String>) -> anyhow::Result<String> {
        schema
            .with_context(|| format!("the registry at {} answered without a schema", self.address))
            .or_exit(Exit::Unreachable)
    }

    fn failure(&self, what: std::fmt::Arguments<'_>, error: &SRCError) -> anyhow::Error {
        Exit::Unreachable.because(format_args!(
            "the registry at {} did not give {what}: {}",
            self.address,
            describe(error)
        ))
    }
}

fn escape(subject: &str) -> String {
    utf8_percent_encode(subject, IN_PATH).to_string()
}

fn code(error: &SRCError) -> Option<u32> {
    error.source()?.downcast_ref::<RawError>().map(|raw| raw.error_code)
}

fn is_not_found(error: &SRCError) -> bool {
    error.error.contains("with status 404")
}

/// The HTTP status, else the deepest cause. The body is left out: a proxy may echo the request's credentials in it.
fn describe(error: &SRCError) -> String {
    match error.error.split_once("with status ") {
        Some((_, status)) if status.starts_with("401") || status.starts_with("403") => {
            format!("HTTP {status}; check `username` and `password`, or `token`, under [registry]")
        }
        Some((_, status)) => format!("HTTP {status}"),
        None => {
            let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last();
            let reason = deepest.map_or_else(|| error.error.clone(), ToString::to_string);
            format!("{reason}; check that it is up, and `url` and any TLS files under [registry]")
        }
    }
}
