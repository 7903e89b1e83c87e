//! Keeps Qlik's metadata messages in the lake, so that every member of a pipeline has them, also after a restart.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hashed_name;
use crate::commit::versioned_json;
use crate::error::Result;
use crate::normalize::{Fact, QlikMetadata};
use crate::storage::{FileAccess, FileContent, Location, found};

const FORMAT_VERSION: u32 = 1;

/// One pipeline's Qlik metadata. Each key has a file, which holds the latest metadata for that key.
pub struct QlikMetadataStore {
    directory: Location,
}

/// The stored form of such a file.
#[derive(Serialize, Deserialize)]
struct QlikMetadataFile {
    version: u32,
    #[serde(flatten)]
    metadata: Arc<QlikMetadata>,
}

impl QlikMetadataStore {
    pub(super) fn new(directory: Location) -> Self {
        Self { directory }
    }

    /// Stores `metadata` under each of its keys, and returns the fact that tells the normalizer so. It is durable on
    /// return, so the offset of its message may be committed.
    pub async fn save(&self, metadata: &Arc<QlikMetadata>) -> Result<Fact> {
        self.directory
            .make_directories(&FileAccess::default())
            .await?;
        for key in &metadata.keys {
            let line = versioned_json::to_line(&QlikMetadataFile {
                version: FORMAT_VERSION,
                metadata: metadata.clone(),
            });
            let draft_name = format!("~{}", uuid::Uuid::new_v4().simple());
            let draft = self.directory.join(&draft_name);
            draft
                .create(FileContent::of(line), &FileAccess::default())
                .await?;
            draft.rename(&self.file_for(key)).await?;
        }
        self.directory.sync_directory().await?;
        Ok(Fact::QlikMetadata(metadata.clone()))
    }

    /// Looks up the metadata of `key`, and returns the fact that tells the normalizer what was found.
    pub async fn load(&self, key: &str) -> Result<Fact> {
        let file = self.file_for(key);
        let Some(bytes) = found(file.read().await)? else {
            return Ok(Fact::NoQlikMetadata(key.to_owned()));
        };
        let stored: QlikMetadataFile = versioned_json::parse(&bytes, FORMAT_VERSION, &file)?;
        // The answer is for this key alone, because the other keys may have later metadata by now.
        Ok(Fact::QlikMetadata(Arc::new(QlikMetadata {
            keys: vec![key.to_owned()],
            ..Arc::unwrap_or_clone(stored.metadata)
        })))
    }

    fn file_for(&self, key: &str) -> Location {
        self.directory.join(&format!("{}.json", hashed_name(key)))
    }
}
