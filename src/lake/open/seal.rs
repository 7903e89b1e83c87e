//! Joins what several threads have gathered for each directory into one file, and names that file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::block_buffer::BlockBuffer;
use super::files::{OpenFile, OpenFiles};
use super::sealed_file::SealedFile;
use crate::error::Result;
use crate::lake::format::{FieldStore, FileFormat};
use crate::lake::{FileKind, NewFile, TableRegistry};

/// One thread's part of a file, with what is needed to read its blocks.
struct FilePart {
    file: OpenFile,
    buffer: Arc<BlockBuffer>,
    past_fields: FieldStore,
}

/// Makes the files of a batch. No part may have pending rows.
pub(super) fn join(batch_parts: Vec<OpenFiles>, tables: &TableRegistry) -> Result<Vec<NewFile>> {
    let mut parts_by_file: BTreeMap<(String, usize), Vec<FilePart>> = BTreeMap::new();
    for batch_part in batch_parts {
        let buffer = Arc::new(batch_part.buffer);
        for file in batch_part.files.into_iter().filter(|file| file.records > 0) {
            let parts = parts_by_file
                .entry((file.directory.clone(), file.number))
                .or_default();
            parts.push(FilePart {
                file,
                buffer: buffer.clone(),
                past_fields: batch_part.past_fields.clone(),
            });
        }
    }
    let time = jiff::Timestamp::now()
        .strftime("%Y%m%dT%H%M%SZ")
        .to_string();
    let mut files = Vec::new();
    for ((directory, _), parts) in parts_by_file {
        let stem = format!("{directory}/{time}-{}", uuid::Uuid::new_v4().simple());
        files.push(new_file(&stem, parts, tables)?);
    }
    Ok(files)
}

/// The file gets the latest version of its table. `stem` is its path without the extension.
fn new_file(stem: &str, parts: Vec<FilePart>, tables: &TableRegistry) -> Result<NewFile> {
    let period_end = parts[0].file.period_end;
    let version = match &parts[0].file.version {
        Some(version) => Some(tables.latest(&version.table.name)?),
        None => None,
    };
    let (kind, format, header_bytes) = match &version {
        Some(version) => (
            FileKind::Rows,
            version.layout.encoding,
            version.encoder.header().len(),
        ),
        None => (FileKind::DeadLetters, FileFormat::JSON, 0),
    };
    let mut records = 0;
    let mut size = header_bytes as u64;
    let mut blocks = Vec::new();
    for FilePart {
        mut file,
        buffer,
        past_fields,
    } in parts
    {
        if file.version.as_ref().map(Arc::as_ptr) != version.as_ref().map(Arc::as_ptr) {
            file.change_version(version.as_ref(), &past_fields);
        }
        records += file.records;
        size += file.bytes;
        blocks.extend(file.blocks.into_iter().map(|block| (buffer.clone(), block)));
    }
    let sealed = Arc::new(SealedFile {
        version,
        blocks,
        size,
    });
    Ok(NewFile {
        path: format!("{stem}{}", format.extension()),
        kind,
        records,
        bytes: size.into(),
        period_end,
        content: Box::new(move || sealed.content()),
    })
}
