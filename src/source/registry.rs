//! Schemas out of a registry that speaks Confluent's API, or Apicurio's own.

mod apicurio;
mod client;
mod confluent;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use self::apicurio::{Apicurio, IdKind};
use self::client::{Client, Failure};
use self::confluent::Confluent;
use super::Secret;
use super::http::{Address, HttpAccess};
use crate::error::{ErrorKind, Service};
use crate::normalize::{RegisteredSchema, SchemaId};

const MOST_REFERENCES: usize = 1_000;
/// A replica may lag behind the one that registered a schema, so a "no" is asked again, for three seconds in all.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const REPEATS: usize = 6;
/// How long the last "no" then holds.
const ABSENT_FOR: Duration = Duration::from_secs(2);
/// For this long after it, a "no" is asked again only once, so that many bad messages do not hold a topic up.
const HASTY_FOR: Duration = Duration::from_secs(10);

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

/// Each call is one attempt. An error marked [`ErrorKind::Unavailable`] says nothing about the schema: try again later.
pub struct Registry {
    client: Client,
    /// Within a subject, an id never changes its meaning.
    schemas: Mutex<HashMap<Lookup, Arc<RegisteredSchema>>>,
    /// When the registry last said that it has no such schema.
    absent: Mutex<HashMap<Lookup, Instant>>,
}

/// An id, and the subject of the messages that bear it.
type Lookup = (SchemaId, Option<String>);

impl Registry {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let Settings {
            url,
            username,
            password,
            token,
            ca_file,
            cert_file,
            key_file,
        } = settings.clone();
        let client = Client::new(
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

    /// `None` only when the registry says for certain, and more than once, that there is no such schema.
    pub async fn schema(
        &self,
        id: SchemaId,
        subject: Option<&str>,
    ) -> anyhow::Result<Option<Arc<RegisteredSchema>>> {
        let lookup = (id, subject.map(str::to_owned));
        if let Some(schema) = self.schemas.lock().get(&lookup) {
            return Ok(Some(schema.clone()));
        }
        let repeats = {
            let mut absent = self.absent.lock();
            absent.retain(|_, said| said.elapsed() < HASTY_FOR);
            if absent
                .get(&lookup)
                .is_some_and(|said| said.elapsed() < ABSENT_FOR)
            {
                return Ok(None);
            }
            if absent.keys().any(|(_, other)| *other == lookup.1) {
                1
            } else {
                REPEATS
            }
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_times(repeats);
        let is_absent = |failure: &Failure| matches!(failure, Failure::Absent);
        let mut answer = (|| self.find(id, subject))
            .retry(pauses)
            .when(is_absent)
            .await;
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
            Err(Failure::Absent) => {
                self.absent.lock().insert(lookup, Instant::now());
                Ok(None)
            }
            Err(failure) => Err(self.unreachable(format_args!("schema {id}"), &failure)),
        }
    }

    /// The latest version of a subject.
    pub async fn subject(&self, subject: &str) -> anyhow::Result<RegisteredSchema> {
        let answer = match Confluent(&self.client).latest(subject).await {
            Err(Failure::NoRoute) => Apicurio::new(&self.client).latest(subject).await,
            answer => answer,
        };
        answer.map_err(|failure| match failure {
            Failure::Absent => ErrorKind::Settings.because(format_args!(
                "the registry at {} has no subject {subject}",
                self.client.address
            )),
            _ => self.unreachable(format_args!("subject {subject}"), &failure),
        })
    }

    pub async fn count_subjects(&self) -> anyhow::Result<usize> {
        self.count()
            .await
            .map_err(|failure| self.unreachable(format_args!("its subjects"), &failure))
    }

    async fn count(&self) -> Result<usize, Failure> {
        match Confluent(&self.client).count_subjects().await {
            Err(Failure::NoRoute) => Apicurio::new(&self.client).count_artifacts().await,
            answer => answer,
        }
    }

    /// Bytes may only look like an id of a kind that this registry has no route for. That is told from a proxy that
    /// has lost its registry, or had for a moment, by another call that works in between.
    async fn find(&self, id: SchemaId, subject: Option<&str>) -> Result<RegisteredSchema, Failure> {
        match self.fetch(id, subject).await {
            Err(Failure::NoRoute)
                if !matches!(id, SchemaId::Id(_)) && self.count().await.is_ok() =>
            {
                let again = self.fetch(id, subject).await;
                again.map_err(|failure| {
                    if matches!(failure, Failure::NoRoute) {
                        Failure::Absent
                    } else {
                        failure
                    }
                })
            }
            answer => answer,
        }
    }

    async fn fetch(
        &self,
        id: SchemaId,
        subject: Option<&str>,
    ) -> Result<RegisteredSchema, Failure> {
        let (confluent, apicurio) = (Confluent(&self.client), Apicurio::new(&self.client));
        match id {
            // A registry's ids start at 1 and are signed, and it takes any other for a wrong path.
            SchemaId::Id(id) if i32::try_from(id).is_err() => Err(Failure::Absent),
            SchemaId::Long(0) => Err(Failure::Absent),
            SchemaId::Id(id) => {
                // Apicurio's copy of Confluent's API reads content ids, though its converter may send global ones.
                if self.client.address.url.path().contains("/apis/ccompat/")
                    && apicurio.kind_of(id.into(), subject).await? == Some(IdKind::Global)
                {
                    return apicurio.schema(IdKind::Global, id.into()).await;
                }
                match confluent.schema("ids", &id.to_string(), subject).await {
                    Err(Failure::NoRoute) => {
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
                apicurio
                    .schema(
                        apicurio
                            .kind_of(id, subject)
                            .await?
                            .unwrap_or(apicurio.usual_kind()),
                        id,
                    )
                    .await
            }
        }
    }

    fn unreachable(&self, what: std::fmt::Arguments<'_>, failure: &Failure) -> anyhow::Error {
        ErrorKind::Unavailable(Service::Registry).because(format_args!(
            "the registry at {} did not give {what}: {failure}",
            self.client.address
        ))
    }
}

/// Whether the type of this name has yet to be fetched.
fn note_reference(seen: &mut HashSet<String>, name: String) -> Result<bool, Failure> {
    if seen.len() >= MOST_REFERENCES {
        return Err(Failure::Other(format!(
            "it has more than {MOST_REFERENCES} references"
        )));
    }
    Ok(seen.insert(name))
}
