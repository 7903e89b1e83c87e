//! Confluent's API, which most other registries speak too.
//!
//! The calls of schema_registry_converter take no parameters, and an id means nothing without `subject`. So its
//! answers' types are used, and the requests are made here.

use std::collections::HashSet;

use schema_registry_converter::schema_registry_common::{RawRegisteredSchema, RegisteredReference};

use super::client::{Client, Failure, locate};
use super::note_reference;
use crate::normalize::RegisteredSchema;

/// Old messages still need their schemas after a soft delete.
const DELETED_TOO: (&str, &str) = ("deleted", "true");

#[derive(Clone, Copy)]
pub struct Confluent<'a>(pub &'a Client);

impl Confluent<'_> {
    /// `kind` is `ids` or `guids`. Each context counts its own ids, and `subject` picks the context.
    pub async fn schema(
        self,
        kind: &str,
        id: &str,
        subject: Option<&str>,
    ) -> Result<RegisteredSchema, Failure> {
        let parameters: Vec<_> = subject
            .map(|subject| ("subject", subject))
            .into_iter()
            .chain([DELETED_TOO])
            .collect();
        self.complete(self.get(&["schemas", kind, id], &parameters).await?)
            .await
    }

    pub async fn latest(self, subject: &str) -> Result<RegisteredSchema, Failure> {
        self.complete(
            self.get(&["subjects", subject, "versions", "latest"], &[])
                .await?,
        )
        .await
    }

    pub async fn count_subjects(self) -> Result<usize, Failure> {
        Ok(self
            .0
            .json::<Vec<String>>(locate(&self.0.address.url, &["subjects"], &[]))
            .await?
            .len())
    }

    async fn get(
        self,
        path: &[&str],
        parameters: &[(&str, &str)],
    ) -> Result<RawRegisteredSchema, Failure> {
        self.0
            .json(locate(&self.0.address.url, path, parameters))
            .await
    }

    async fn complete(self, raw: RawRegisteredSchema) -> Result<RegisteredSchema, Failure> {
        let text = text(&raw)?;
        Ok(match raw.schema_type.as_deref() {
            None | Some("AVRO") => {
                let mut references = Vec::new();
                self.gather(raw, &mut HashSet::new(), &mut references)
                    .await?;
                RegisteredSchema::Avro { text, references }
            }
            Some("JSON") => RegisteredSchema::Json { text },
            Some("KCONNECT") => RegisteredSchema::Connect { text },
            Some("PROTOBUF") => RegisteredSchema::Protobuf,
            Some(other) => {
                return Err(Failure::Other(format!("it is of the unknown type {other}")));
            }
        })
    }

    /// Appends each schema that `parent` refers to once, after those that it needs.
    async fn gather(
        self,
        parent: RawRegisteredSchema,
        seen: &mut HashSet<String>,
        texts: &mut Vec<String>,
    ) -> Result<(), Failure> {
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
                    &[DELETED_TOO],
                )
                .await;
            let mut raw = raw.map_err(|failure| {
                Failure::Other(format!(
                    "it refers to version {version} of {subject}: {failure}"
                ))
            })?;
            let text = text(&raw)?;
            raw.subject = Some(subject);
            Box::pin(self.gather(raw, seen, texts)).await?;
            texts.push(text);
        }
        Ok(())
    }
}

/// A subject in a context is spelled `:.context:subject`. A reference that names none is in its parent's.
fn in_context_of(parent: &str, subject: String) -> String {
    match parent
        .strip_prefix(":.")
        .and_then(|rest| rest.split_once(':'))
    {
        Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
        _ => subject,
    }
}

fn text(raw: &RawRegisteredSchema) -> Result<String, Failure> {
    raw.schema
        .clone()
        .ok_or_else(|| Failure::Other("it answered without a schema".into()))
}
