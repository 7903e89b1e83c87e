//! Makes the normalizer's rules from a stream's keys. The normalizer does no I/O, so the files that `schema` and
//! `metadata` name are read here.

use std::io::{BufRead, Read};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use tokio::runtime::Handle;

use super::StreamSettings;
use crate::avro::container::{Container, MAGIC};
use crate::error::{ErrorKind, OrKind};
use crate::normalize::limits::MESSAGE_BYTES;
use crate::normalize::{RegisteredSchema, Rules, SchemaText, Settings};
use crate::source::http;
use crate::source::http::{Address, HttpAccess};
use crate::source::registry::Registry;
use crate::storage::Location;

/// A `schema` that starts with this names a subject of the registry, and not a file.
const SUBJECT_PREFIX: &str = "registry:";

/// Does [`load`] and then [`compile`].
pub(crate) async fn prepare(
    stream: &StreamSettings,
    registry: Option<&Registry>,
) -> anyhow::Result<Arc<Rules>> {
    compile(stream, load(stream, registry).await?)
}

/// Returns the normalizer's settings, with the content of what `schema` and `metadata` name.
pub(crate) async fn load(
    stream: &StreamSettings,
    registry: Option<&Registry>,
) -> anyhow::Result<Settings> {
    let mut settings = stream.normalizing();
    let fault = |key: &str, error: anyhow::Error| {
        ErrorKind::Settings
            .wrap(error)
            .context(format!("{}: {key}", stream.place))
    };
    if let Some(name) = &stream.schema {
        settings.schema = Some(
            load_schema(name, stream, registry)
                .await
                .map_err(|error| fault("schema", error))?,
        );
    }
    if let Some(name) = &stream.metadata {
        settings.metadata = Some(
            read(name, stream, read_whole)
                .await
                .map_err(|error| fault("metadata", error))?,
        );
    }
    Ok(settings)
}

/// Checks the settings and compiles them. An error names the stream.
pub(crate) fn compile(stream: &StreamSettings, settings: Settings) -> anyhow::Result<Arc<Rules>> {
    Rules::new(settings)
        .map(Arc::new)
        .with_context(|| stream.place.clone())
        .or_kind(ErrorKind::Settings)
}

async fn load_schema(
    name: &str,
    stream: &StreamSettings,
    registry: Option<&Registry>,
) -> anyhow::Result<SchemaText> {
    let Some(subject) = name.strip_prefix(SUBJECT_PREFIX) else {
        return read(name, stream, schema_of_file).await;
    };
    let registry = registry.context("a subject needs a `[registry]` section with `url`")?;
    match registry.subject(subject).await? {
        RegisteredSchema::Avro { text, references } => Ok(SchemaText {
            text,
            references,
            ..SchemaText::default()
        }),
        _ => Err(anyhow!("the subject {subject} is not an Avro schema")),
    }
}

/// Reads the text of a schema, or the header of an Avro file.
fn schema_of_file(input: &mut dyn BufRead) -> anyhow::Result<SchemaText> {
    if input.fill_buf()?.starts_with(MAGIC) {
        return Ok(Container::open(input)?.schema().clone());
    }
    let text = String::from_utf8(read_whole(input)?)
        .context("it is neither an Avro file nor a schema in UTF-8")?;
    Ok(SchemaText {
        text: text.trim_start_matches('\u{feff}').to_owned(),
        ..SchemaText::default()
    })
}

fn read_whole(input: &mut dyn BufRead) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input
        .take(MESSAGE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    anyhow::ensure!(
        bytes.len() <= MESSAGE_BYTES,
        "it is larger than {} MiB",
        MESSAGE_BYTES >> 20
    );
    Ok(bytes)
}

/// Opens a file and gives it to `parse`. `name` is a local path, or an `hdfs`, `http` or `https` URL.
async fn read<T: Send + 'static>(
    name: &str,
    stream: &StreamSettings,
    parse: fn(&mut dyn BufRead) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    if ["http:", "https:"]
        .iter()
        .any(|scheme| name.to_lowercase().starts_with(scheme))
    {
        let address = Address::try_from(name.to_owned()).map_err(anyhow::Error::msg)?;
        let bytes = http::get(&address, &HttpAccess::default()).await?;
        return parse(&mut bytes.as_slice()).with_context(|| address.to_string());
    }
    let file = Location::open(name, &stream.hdfs)?;
    let entry = file.stat().await?;
    anyhow::ensure!(
        !entry.is_directory,
        "{file} is a directory; name one file in it"
    );
    let runtime = Handle::current();
    let parse =
        move || parse(&mut file.blocking_reader(runtime)?).with_context(|| file.to_string());
    tokio::task::spawn_blocking(parse).await?
}
