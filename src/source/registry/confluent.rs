//! Confluent's API, which most other registries speak too.
//!
//! An id means nothing without the parameter `subject`, which schema_registry_converter cannot send. So the requests
//! are made here, and only the library's types for the answers are used.

use std::collections::HashSet;

use schema_registry_converter::schema_registry_common::{RawRegisteredSchema, RegisteredReference};

use super::client::{RegistryClient, RegistryFailure, build_url};
use super::note_reference;
use crate::normalize::RegisteredSchema;

/// Asks for soft-deleted schemas too, since old messages still need them.
const INCLUDE_DELETED: (&str, &str) = ("deleted", "true");

/// The calls of Confluent's API.
#[derive(Clone, Copy)]
pub(crate) struct Confluent<'a>(pub &'a RegistryClient);

impl Confluent<'_> {
    /// Fetches a schema by id, where `kind` is `ids` or `guids`. Each of the registry's contexts counts its own ids,
    /// and `subject` picks the context.
    pub(crate) async fn schema(
        self,
        kind: &str,
        id: &str,
        subject: Option<&str>,
    ) -> Result<RegisteredSchema, RegistryFailure> {
        let parameters: Vec<_> = subject
            .map(|subject| ("subject", subject))
            .into_iter()
            .chain([INCLUDE_DELETED])
            .collect();
        self.to_schema(self.get(&["schemas", kind, id], &parameters).await?)
            .await
    }

    pub(crate) async fn latest(self, subject: &str) -> Result<RegisteredSchema, RegistryFailure> {
        self.to_schema(
            self.get(&["subjects", subject, "versions", "latest"], &[])
                .await?,
        )
        .await
    }

    pub(crate) async fn count_subjects(self) -> Result<usize, RegistryFailure> {
        Ok(self
            .0
            .json::<Vec<String>>(build_url(&self.0.address.url, &["subjects"], &[]))
            .await?
            .len())
    }

    async fn get(
        self,
        path: &[&str],
        parameters: &[(&str, &str)],
    ) -> Result<RawRegisteredSchema, RegistryFailure> {
        self.0
            .json(build_url(&self.0.address.url, path, parameters))
            .await
    }

    async fn to_schema(
        self,
        raw: RawRegisteredSchema,
    ) -> Result<RegisteredSchema, RegistryFailure> {
        let text = text(&raw)?;
        Ok(match raw.schema_type.as_deref() {
            None | Some("AVRO") => {
                let mut references = Vec::new();
                self.fetch_references(raw, &mut HashSet::new(), &mut references)
                    .await?;
                RegisteredSchema::Avro { text, references }
            }
            Some("JSON") => RegisteredSchema::Json { text },
            Some("KCONNECT") => RegisteredSchema::Connect { text },
            Some("PROTOBUF") => RegisteredSchema::Protobuf,
            Some(other) => {
                return Err(RegistryFailure::Other(format!(
                    "it is of the unknown type {other}"
                )));
            }
        })
    }

    /// Appends each schema that `parent` refers to once, after those that it needs.
    async fn fetch_references(
        self,
        parent: RawRegisteredSchema,
        seen: &mut HashSet<String>,
        texts: &mut Vec<String>,
    ) -> Result<(), RegistryFailure> {
        for RegisteredReference {
            name,
            subject,
            version,
            ..
        } in parent.references.unwrap_or_default()
        {
            if !note_reference(seen, name)? {
                continue;
            }
            let subject = in_context_of(parent.subject.as_deref().unwrap_or_default(), subject);
            let raw = self
                .get(
                    &["subjects", &subject, "versions", &version.to_string()],
                    &[INCLUDE_DELETED],
                )
                .await;
            let mut raw = raw.map_err(|failure| {
                RegistryFailure::Other(format!(
                    "it refers to version {version} of {subject}: {failure}"
                ))
            })?;
            let text = text(&raw)?;
            raw.subject = Some(subject);
            Box::pin(self.fetch_references(raw, seen, texts)).await?;
            texts.push(text);
        }
        Ok(())
    }
}

/// Puts `subject` in the context of `parent`, unless it names one itself. A subject in a context is spelled
/// `:.context:subject`.
fn in_context_of(parent: &str, subject: String) -> String {
    match parent
        .strip_prefix(":.")
        .and_then(|rest| rest.split_once(':'))
    {
        Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
        _ => subject,
    }
}

fn text(raw: &RawRegisteredSchema) -> Result<String, RegistryFailure> {
    raw.schema
        .clone()
        .ok_or_else(|| RegistryFailure::Other("it answered without a schema".into()))
}
