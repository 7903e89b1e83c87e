//! Qlik's metadata messages, kept for every member of a pipeline and across restarts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Lake, hashed_name, state_name, stored};
use crate::error::Result;
use crate::normalize::{Fact, QlikMetadata};
use crate::storage::{FileAccess, FileContent, Location, found};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Kept {
    version: u32,
    #[serde(flatten)]
    metadata: Arc<QlikMetadata>,
}

impl Lake {
    /// Meets `Need::StoreQlikMetadata`. The metadata is durable on return, so its offset may be committed.
    pub async fn remember(&self, pipeline: &str, metadata: &Arc<QlikMetadata>) -> Result<Fact> {
        let directory = self.metadata_directory(pipeline);
        directory.make_directories(&FileAccess::default()).await?;
        for key in &metadata.keys {
            let line = stored::to_line(&Kept {
                version: FORMAT_VERSION,
                metadata: metadata.clone(),
            });
            let draft = directory.join(&format!("~{}", uuid::Uuid::new_v4().simple()));
            draft
                .create(FileContent::of(line), &FileAccess::default())
                .await?;
            draft.rename(&file_for(&directory, key)).await?;
        }
        directory.sync_directory().await?;
        Ok(Fact::QlikMetadata(metadata.clone()))
    }

    /// Meets `Need::QlikMetadata`.
    pub async fn recall(&self, pipeline: &str, key: &str) -> Result<Fact> {
        let file = file_for(&self.metadata_directory(pipeline), key);
        let Some(bytes) = found(file.read().await)? else {
            return Ok(Fact::NoQlikMetadata(key.to_owned()));
        };
        let Kept { metadata, .. } = stored::parse(&bytes, FORMAT_VERSION, &file)?;
        // Its other keys may have later metadata by now.
        Ok(Fact::QlikMetadata(Arc::new(QlikMetadata {
            keys: vec![key.to_owned()],
            ..Arc::unwrap_or_clone(metadata)
        })))
    }

    fn metadata_directory(&self, pipeline: &str) -> Location {
        self.state(&format!("metadata/{}", state_name(pipeline)))
    }
}

fn file_for(directory: &Location, key: &str) -> Location {
    directory.join(&format!("{}.json", hashed_name(key)))
}
