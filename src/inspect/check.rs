//! The probes of `check`: whether the settings make sense, and whether each service that they name can be used.

use crate::error::{ErrorKind, Service};
use crate::lake::{self, Lake};
use crate::pipeline::{Pipeline, StreamSettings, rules};
use crate::source::registry;
use crate::storage::{FileAccess, found};

/// What a probe tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ProbeSubject {
    Settings,
    Kafka,
    Registry,
    Lake,
    Spill,
    Metastore,
}

/// The result of one probe.
pub(crate) struct Probe {
    pub subject: ProbeSubject,
    /// A few words on what was found, or why the probe failed.
    pub outcome: anyhow::Result<String>,
}

impl Probe {
    /// Whether this is a failure after which no preview is tried. A preview does not need the metastore.
    pub(crate) fn prevents_preview(&self) -> bool {
        self.outcome.is_err() && self.subject != ProbeSubject::Metastore
    }
}

/// Checks the rules of the streams without calling any service.
pub(crate) fn compile_streams(pipeline: &Pipeline) -> anyhow::Result<()> {
    // A stream with a `schema` key is left out, because its other keys can be judged only with that schema at hand.
    for stream in pipeline
        .streams
        .iter()
        .filter(|stream| stream.schema.is_none())
    {
        rules::compile(stream, stream.normalizing())?;
    }
    Ok(())
}

/// Runs every probe that the settings call for, all at once, and returns them in the order of [`ProbeSubject`].
pub(crate) async fn probe_all(
    pipeline: &Pipeline,
    registry_settings: Option<&registry::Settings>,
    lake_settings: &lake::Settings,
) -> Vec<Probe> {
    let (settings, kafka, registry, lake, metastore) = tokio::join!(
        probe_streams(pipeline),
        probe_kafka(pipeline),
        probe_registry(pipeline, registry_settings),
        probe_lake(&pipeline.lake),
        probe_metastore(pipeline),
    );
    let outcomes = [
        (ProbeSubject::Settings, Some(settings)),
        (ProbeSubject::Kafka, Some(kafka)),
        (ProbeSubject::Registry, registry),
        (ProbeSubject::Lake, Some(lake)),
        (ProbeSubject::Spill, Some(probe_spill(lake_settings))),
        (ProbeSubject::Metastore, metastore),
    ];
    outcomes
        .into_iter()
        .filter_map(|(subject, outcome)| {
            Some(Probe {
                subject,
                outcome: outcome?,
            })
        })
        .collect()
}

/// Fetches the schemas and metadata that the streams name, and checks their rules against those.
async fn probe_streams(pipeline: &Pipeline) -> anyhow::Result<String> {
    for stream in &pipeline.streams {
        rules::prepare(stream, pipeline.registry.as_deref()).await?;
    }
    Ok(pipeline.file.clone())
}

/// Returns `None` if the settings name no registry.
async fn probe_registry(
    pipeline: &Pipeline,
    settings: Option<&registry::Settings>,
) -> Option<anyhow::Result<String>> {
    let url = &settings?.url;
    let counted = pipeline.registry.as_ref()?.count_subjects().await;
    Some(counted.map(|count| format!("{url}, {count} subjects")))
}

/// Returns `None` if the settings name no metastore.
async fn probe_metastore(pipeline: &Pipeline) -> Option<anyhow::Result<String>> {
    Some(match crate::catalog::probe(pipeline.hive.as_ref()?).await {
        Ok(()) => Ok("it answers".to_owned()),
        Err(error) => Err(ErrorKind::Unavailable(Service::Metastore).wrap(error)),
    })
}

/// Lists the topics, and checks that each stream has some.
async fn probe_kafka(pipeline: &Pipeline) -> anyhow::Result<String> {
    let all = pipeline.cluster.topics().await?;
    for stream in &pipeline.streams {
        let is_missing = |name: &&String| !name.contains(['*', '?']) && !all.contains_key(*name);
        // A glob is no mistake if other streams have taken all of its topics.
        let is_matched = |topic: &String| {
            StreamSettings::reader_of(std::slice::from_ref(stream), topic).is_some()
        };
        let missing = stream.topics.iter().find(is_missing).or_else(|| {
            stream
                .topics
                .first()
                .filter(|_| !all.keys().any(is_matched))
        });
        if let Some(name) = missing {
            let nearest = crate::lists::nearest(name, all.keys().map(String::as_str));
            let hint = nearest
                .map(|topic| format!("; did you mean `{topic}`?"))
                .unwrap_or_default();
            return Err(ErrorKind::Settings.because(format_args!(
                "{}: no topic matches `{name}`{hint}",
                stream.place
            )));
        }
    }
    let matching = all
        .keys()
        .filter(|topic| pipeline.stream_of(topic).is_some())
        .count();
    Ok(format!(
        "{}, {matching} of {} topics",
        pipeline.kafka.brokers.join(","),
        all.len()
    ))
}

/// Makes and removes one hidden directory in the lake, or where the lake would be made.
async fn probe_lake(lake: &Lake) -> anyhow::Result<String> {
    let probe = async {
        let mut existing = lake.root().clone();
        while found(existing.stat().await)?.is_none() {
            let Some(parent) = existing.parent() else {
                break;
            };
            existing = parent;
        }
        let probe = existing.join(&format!(
            ".lakefeed-check-{}",
            uuid::Uuid::new_v4().simple()
        ));
        probe.make_directory(&FileAccess::default()).await?;
        probe.delete().await?;
        Ok::<_, crate::error::Error>(if existing.path() == lake.root().path() {
            "writable"
        } else {
            "will be created"
        })
    };
    match probe.await.map_err(anyhow::Error::new) {
        Ok(state) => Ok(format!("{}, {state}", lake.root())),
        Err(error) => Err(ErrorKind::Settings.wrap(error)),
    }
}

/// Writes a temporary file in the spill directory, or in the nearest of its parents that exists.
fn probe_spill(settings: &lake::Settings) -> anyhow::Result<String> {
    let directory = settings
        .spill_dir
        .clone()
        .unwrap_or_else(std::env::temp_dir);
    let existing = directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(".".as_ref());
    match tempfile::tempfile_in(existing) {
        Ok(_) => Ok(format!("{}, writable", directory.display())),
        Err(error) => Err(ErrorKind::Settings.because(format_args!(
            "cannot write to {}: {error}; set `lake.spill_dir`",
            directory.display()
        ))),
    }
}
