//! Apicurio's own API. It knows a schema by two numbers: the global id of a version, and the id of its content.

use std::collections::HashSet;

use serde::Deserialize;
use url::Url;

use super::client::{RegistryClient, RegistryFailure, build_url};
use super::note_reference;
use crate::normalize::RegisteredSchema;

const DEFAULT_GROUP: &str = "default";

/// The calls of Apicurio's API, in version 2 or 3.
pub(crate) struct Apicurio<'a> {
    client: &'a RegistryClient,
    base: Url,
    is_v3: bool,
}

/// Which of Apicurio's two ids a number is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdKind {
    Global,
    Content,
}

/// One version of an artifact, which is Apicurio's word for a subject.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactVersion {
    global_id: u64,
    content_id: Option<u64>,
}

/// A schema's reference to a named type in another artifact.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactReference {
    group_id: Option<String>,
    artifact_id: String,
    version: String,
    name: String,
}

/// One page of a listing, with the count of all its pages' entries.
#[derive(Deserialize)]
struct SearchResults {
    count: usize,
    #[serde(default)]
    versions: Vec<ArtifactVersion>,
}

impl<'a> Apicurio<'a> {
    /// The registry's URL may be the server's, or that of any of its APIs, which all lie under `/apis`.
    pub(crate) fn new(client: &'a RegistryClient) -> Self {
        let mut root = client.address.url.clone();
        let path = root.path().to_owned();
        let (prefix, api) = path.rsplit_once("/apis/").unwrap_or((&path, ""));
        root.set_path(prefix);
        // Release 3 serves version 2 of the API too.
        let is_v3 = api.starts_with("registry/v3");
        Self {
            client,
            base: build_url(
                &root,
                &["apis", "registry", if is_v3 { "v3" } else { "v2" }],
                &[],
            ),
            is_v3,
        }
    }

    /// The kind of id that this release's converters send, unless their `use-id` is set.
    pub(crate) fn usual_kind(&self) -> IdKind {
        if self.is_v3 {
            IdKind::Content
        } else {
            IdKind::Global
        }
    }

    /// Finds out which kind of id a bare number is, by looking for it among the versions of the topic's own artifact.
    /// Returns `None` if it is there as both kinds or as neither.
    pub(crate) async fn kind_of(
        &self,
        id: u64,
        artifact: Option<&str>,
    ) -> Result<Option<IdKind>, RegistryFailure> {
        let Some(artifact) = artifact else {
            return Ok(None);
        };
        let versions = match self.versions(artifact).await {
            Err(
                RegistryFailure::Absent | RegistryFailure::NoRoute | RegistryFailure::Denied(_),
            ) => return Ok(None),
            versions => versions?,
        };
        let is_global = versions.iter().any(|version| version.global_id == id);
        let is_content = versions
            .iter()
            .any(|version| version.content_id == Some(id));
        Ok((is_global != is_content).then_some(if is_global {
            IdKind::Global
        } else {
            IdKind::Content
        }))
    }

    pub(crate) async fn schema(
        &self,
        kind: IdKind,
        id: u64,
    ) -> Result<RegisteredSchema, RegistryFailure> {
        let ids = if kind == IdKind::Global {
            "globalIds"
        } else {
            "contentIds"
        };
        let url = build_url(&self.base, &["ids", ids, &id.to_string()], &[]);
        let mut schema = classify(self.client.text(url.clone()).await?);
        if let RegisteredSchema::Avro { references, .. } = &mut schema {
            self.fetch_references(&url, &mut HashSet::new(), references)
                .await?;
        }
        Ok(schema)
    }

    pub(crate) async fn latest(&self, artifact: &str) -> Result<RegisteredSchema, RegistryFailure> {
        let latest = self
            .versions(artifact)
            .await?
            .iter()
            .map(|version| version.global_id)
            .max();
        self.schema(IdKind::Global, latest.ok_or(RegistryFailure::Absent)?)
            .await
    }

    pub(crate) async fn count_artifacts(&self) -> Result<usize, RegistryFailure> {
        Ok(self
            .client
            .json::<SearchResults>(build_url(
                &self.base,
                &["search", "artifacts"],
                &[("limit", "1")],
            ))
            .await?
            .count)
    }

    async fn versions(&self, artifact: &str) -> Result<Vec<ArtifactVersion>, RegistryFailure> {
        let path = ["groups", DEFAULT_GROUP, "artifacts", artifact, "versions"];
        let mut versions = Vec::new();
        loop {
            let url = build_url(
                &self.base,
                &path,
                &[("offset", &versions.len().to_string()), ("limit", "500")],
            );
            let page: SearchResults = self.client.json(url).await?;
            let is_last =
                page.versions.is_empty() || versions.len() + page.versions.len() >= page.count;
            versions.extend(page.versions);
            if is_last {
                return Ok(versions);
            }
        }
    }

    /// Appends each schema that the one at `parent` refers to once, after those that it needs.
    async fn fetch_references(
        &self,
        parent: &Url,
        seen: &mut HashSet<String>,
        texts: &mut Vec<String>,
    ) -> Result<(), RegistryFailure> {
        let references: Vec<ArtifactReference> = match self
            .client
            .json(build_url(parent, &["references"], &[]))
            .await
        {
            // Early releases have no references, and no route for them.
            Err(RegistryFailure::NoRoute) if self.count_artifacts().await.is_ok() => return Ok(()),
            references => references?,
        };
        for ArtifactReference {
            group_id,
            artifact_id,
            version,
            name,
        } in references
        {
            if !note_reference(seen, name)? {
                continue;
            }
            let group = group_id.as_deref().unwrap_or(DEFAULT_GROUP);
            let url = build_url(
                &self.base,
                &[
                    "groups",
                    group,
                    "artifacts",
                    &artifact_id,
                    "versions",
                    &version,
                ],
                &[],
            );
            let content = if self.is_v3 {
                build_url(&url, &["content"], &[])
            } else {
                url.clone()
            };
            let text = self.client.text(content).await.map_err(|failure| {
                RegistryFailure::Other(format!(
                    "it refers to version {version} of {artifact_id}: {failure}"
                ))
            })?;
            Box::pin(self.fetch_references(&url, seen, texts)).await?;
            texts.push(text);
        }
        Ok(())
    }
}

/// Tells what kind of schema `text` is from its outermost members, because Apicurio sends content without its type.
fn classify(text: String) -> RegisteredSchema {
    let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let has = |member| json.get(member).is_some();
    match json["type"].as_str() {
        _ if json.is_null() && text.contains("message ") && !text.contains("\"type\"") => {
            RegisteredSchema::Protobuf
        }
        Some("record") => RegisteredSchema::Avro {
            text,
            references: Vec::new(),
        },
        ty if ty == Some("struct") || has("optional") => RegisteredSchema::Connect { text },
        ty if ty == Some("object") || has("$schema") || has("properties") => {
            RegisteredSchema::Json { text }
        }
        _ => RegisteredSchema::Avro {
            text,
            references: Vec::new(),
        },
    }
}
