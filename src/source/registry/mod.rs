//! Fetches schemas from a registry that speaks Confluent's API, or Apicurio's own.

mod apicurio;
mod client;
mod confluent;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use self::apicurio::{Apicurio, IdKind};
use self::client::{RegistryClient, RegistryFailure};
use self::confluent::Confluent;
use super::Secret;
use super::http::{Address, HttpAccess};
use crate::error::{Backoff, ErrorKind, Service};
use crate::normalize::{RegisteredSchema, SchemaId};

const MAX_REFERENCES: usize = 1_000;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(2);
/// How often to ask again for a schema that the registry says it lacks, because a replica may lag behind the one that
/// registered it. The delays add up to three seconds.
const ABSENT_RETRIES: usize = 6;
/// For how long a schema then counts as absent, without the registry being asked.
const ABSENT_CACHE_TIME: Duration = Duration::from_secs(2);
/// For this long after an absent schema, others of its subject get only one retry, so that many bad messages do not
/// hold up a topic.
const SINGLE_RETRY_PERIOD: Duration = Duration::from_secs(10);

/// The `[registry]` section of the settings file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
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
        Self {
            url,
            username: None,
            password: None,
            token: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

/// A schema registry, with a cache of its schemas.
///
/// It does not retry when the registry is down. An error of the kind [`ErrorKind::Unavailable`] says nothing about the
/// schema, so the caller should try again later.
pub(crate) struct Registry {
    client: RegistryClient,
    /// The schemas fetched so far. They are kept for good, because within a subject an id never changes its meaning.
    schemas: Mutex<HashMap<SchemaLookup, Arc<RegisteredSchema>>>,
    /// When the registry last said that it has no such schema.
    absent: Mutex<HashMap<SchemaLookup, Instant>>,
}

/// An id, and the subject of the messages that bear it.
type SchemaLookup = (SchemaId, Option<String>);

impl Registry {
    pub(crate) fn new(settings: &Settings) -> anyhow::Result<Self> {
        let Settings {
            url,
            username,
            password,
            token,
            ca_file,
            cert_file,
            key_file,
        } = settings.clone();
        let client = RegistryClient::new(
            url,
            &HttpAccess {
                username,
                password,
                token,
                ca_file,
                cert_file,
                key_file,
            },
        )?;
        Ok(Self {
            client,
            schemas: Mutex::default(),
            absent: Mutex::default(),
        })
    }

    /// Fetches the schema with this id. Returns `None` only when the registry says for certain, and more than once,
    /// that there is no such schema.
    pub(crate) async fn schema(
        &self,
        id: SchemaId,
        subject: Option<&str>,
    ) -> anyhow::Result<Option<Arc<RegisteredSchema>>> {
        let lookup = (id, subject.map(str::to_owned));
        if let Some(schema) = self.schemas.lock().get(&lookup) {
            return Ok(Some(schema.clone()));
        }
        let retries = {
            let mut absent = self.absent.lock();
            absent.retain(|_, answered_at| answered_at.elapsed() < SINGLE_RETRY_PERIOD);
            if absent
                .get(&lookup)
                .is_some_and(|answered_at| answered_at.elapsed() < ABSENT_CACHE_TIME)
            {
                return Ok(None);
            }
            if absent.keys().any(|(_, other)| *other == lookup.1) {
                1
            } else {
                ABSENT_RETRIES
            }
        };
        let is_absent = |failure: &RegistryFailure| matches!(failure, RegistryFailure::Absent);
        let mut backoff = Backoff::without_jitter(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY);
        let mut answer = self.find(id, subject).await;
        for _ in 0..retries {
            if !answer.as_ref().is_err_and(is_absent) {
                break;
            }
            tokio::time::sleep(backoff.next_delay()).await;
            answer = self.find(id, subject).await;
        }
        // Confluent's registry looks outside the subject by itself. Others that speak its API do not, though a
        // producer need not name its subjects after the topic.
        if subject.is_some() && answer.as_ref().is_err_and(is_absent) {
            answer = self.find(id, None).await;
        }
        match answer {
            Ok(schema) => Ok(Some(
                self.schemas
                    .lock()
                    .entry(lookup)
                    .or_insert(Arc::new(schema))
                    .clone(),
            )),
            Err(RegistryFailure::Absent) => {
                self.absent.lock().insert(lookup, Instant::now());
                Ok(None)
            }
            Err(failure) => Err(self.unavailable(format_args!("schema {id}"), &failure)),
        }
    }

    /// Fetches the latest version of a subject.
    pub(crate) async fn subject(&self, subject: &str) -> anyhow::Result<RegisteredSchema> {
        let answer = match Confluent(&self.client).latest(subject).await {
            Err(RegistryFailure::NoRoute) => Apicurio::new(&self.client).latest(subject).await,
            answer => answer,
        };
        answer.map_err(|failure| match failure {
            RegistryFailure::Absent => ErrorKind::Settings.because(format_args!(
                "the registry at {} has no subject {subject}",
                self.client.address
            )),
            _ => self.unavailable(format_args!("subject {subject}"), &failure),
        })
    }

    pub(crate) async fn count_subjects(&self) -> anyhow::Result<usize> {
        self.count()
            .await
            .map_err(|failure| self.unavailable(format_args!("its subjects"), &failure))
    }

    async fn count(&self) -> Result<usize, RegistryFailure> {
        match Confluent(&self.client).count_subjects().await {
            Err(RegistryFailure::NoRoute) => Apicurio::new(&self.client).count_artifacts().await,
            answer => answer,
        }
    }

    /// Fetches a schema, and works out what a bare 404 means.
    ///
    /// A message's bytes may only look like an id of a kind that this registry has no route for, and then the schema is
    /// absent. But a proxy that has lost its registry answers 404 too. So the schema counts as absent only if another
    /// call succeeds, and the same request then gets a 404 again.
    async fn find(
        &self,
        id: SchemaId,
        subject: Option<&str>,
    ) -> Result<RegisteredSchema, RegistryFailure> {
        match self.fetch(id, subject).await {
            Err(RegistryFailure::NoRoute)
                if !matches!(id, SchemaId::Id(_)) && self.count().await.is_ok() =>
            {
                match self.fetch(id, subject).await {
                    Err(RegistryFailure::NoRoute) => Err(RegistryFailure::Absent),
                    answer => answer,
                }
            }
            answer => answer,
        }
    }

    /// Makes the requests for one schema, in whichever API has this kind of id.
    async fn fetch(
        &self,
        id: SchemaId,
        subject: Option<&str>,
    ) -> Result<RegisteredSchema, RegistryFailure> {
        let confluent = Confluent(&self.client);
        let apicurio = Apicurio::new(&self.client);
        match id {
            // A registry's ids start at 1 and are signed, and it takes any other for a wrong path.
            SchemaId::Id(id) if i32::try_from(id).is_err() => Err(RegistryFailure::Absent),
            SchemaId::Long(0) => Err(RegistryFailure::Absent),
            SchemaId::Id(id) => {
                // Apicurio's copy of Confluent's API reads content ids, though its converter may send global ones.
                if self.client.address.url.path().contains("/apis/ccompat/")
                    && apicurio.kind_of(id.into(), subject).await? == Some(IdKind::Global)
                {
                    return apicurio.schema(IdKind::Global, id.into()).await;
                }
                match confluent.schema("ids", &id.to_string(), subject).await {
                    Err(RegistryFailure::NoRoute) => {
                        let kind = apicurio.kind_of(id.into(), subject).await?;
                        apicurio
                            .schema(kind.unwrap_or(IdKind::Content), id.into())
                            .await
                    }
                    answer => answer,
                }
            }
            SchemaId::Guid(guid) => confluent.schema("guids", &guid.to_string(), None).await,
            SchemaId::Global(id) => apicurio.schema(IdKind::Global, id).await,
            SchemaId::Content(id) => apicurio.schema(IdKind::Content, id).await,
            SchemaId::Long(id) => {
                let kind = apicurio.kind_of(id, subject).await?;
                apicurio
                    .schema(kind.unwrap_or(apicurio.usual_kind()), id)
                    .await
            }
        }
    }

    fn unavailable(
        &self,
        what: std::fmt::Arguments<'_>,
        failure: &RegistryFailure,
    ) -> anyhow::Error {
        ErrorKind::Unavailable(Service::Registry).because(format_args!(
            "the registry at {} did not give {what}: {failure}",
            self.client.address
        ))
    }
}

/// Records a reference to the type `name`, and returns whether that type has yet to be fetched.
fn note_reference(seen: &mut HashSet<String>, name: String) -> Result<bool, RegistryFailure> {
    if seen.len() >= MAX_REFERENCES {
        return Err(RegistryFailure::Other(format!(
            "it has more than {MAX_REFERENCES} references"
        )));
    }
    Ok(seen.insert(name))
}
