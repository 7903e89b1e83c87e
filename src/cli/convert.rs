//! `lakefeed convert`

use std::io::{self, IsTerminal};
use std::time::Instant;

use bytesize::ByteSize;
use jiff::Timestamp;

use super::args::one_of;
use super::batch::{StreamArgs, register};
use crate::error::{ErrorKind, OrKind};
use crate::lake::format::{Codec, FileFormat, FormatKind};
use crate::normalize::InputKind;
use crate::pipeline::convert::{
    ChunkSink, Converter, Inputs, LineOutput, OutputFile, RunStats, counted,
};
use crate::pipeline::{StreamSettings, convert};
use crate::storage::Location;

const EXAMPLES: &str = "\
Examples:
  lakefeed convert --input debezium changes.json
  lakefeed convert --input odata feed.xml --set metadata=erp.edmx --out feed.avro
  lakefeed convert --input records hdfs:///sqoop/orders --lake hdfs:///lake --table orders --as-of 2024-03-01T02:00:00Z";

/// Normalize files, to stdout, one file or a lake table
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Files, directories, hdfs:// paths, or - for stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// What wrote the files; `records` is plain rows, such as Sqoop's
    #[arg(long, value_parser = one_of::<InputKind>(), ignore_case = true, value_name = "KIND")]
    input: Option<InputKind>,
    /// Write one file, ending in .avro, .json, .json.gz or .json.zst
    #[arg(short, long, value_name = "FILE", conflicts_with = "lake")]
    out: Option<String>,
    #[command(flatten)]
    stream: StreamArgs,
    /// Mark the rows as a snapshot that began at this time, such as 2024-03-01T02:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<Timestamp>,
    /// The snapshot is the whole table: retire the keys that it lacks
    #[arg(long, requires = "as_of")]
    complete: bool,
}

pub fn execute(args: Args) -> anyhow::Result<()> {
    let started = Instant::now();
    let runtime = super::runtime()?;
    let config = args.stream.config()?;
    let mut setup = args
        .stream
        .setup(config.as_ref(), args.input, runtime.handle())?;
    setup.normalizing.as_of = args.as_of.map(Timestamp::as_millisecond);
    if args.as_of.is_some() && !setup.normalizing.meta {
        return Err(ErrorKind::Usage
            .because("--as-of goes into the meta columns, which `meta = false` leaves out"));
    }
    let complete_at = setup.normalizing.as_of.filter(|_| args.complete);
    let hdfs = setup.stream.hdfs.clone();
    let mut inputs = Inputs::find(&args.files, &hdfs, runtime.handle())?;
    let lake = if args.stream.lake.is_some() {
        args.stream.lake(config.as_ref())?
    } else {
        None
    };
    // A configured stream's format is that of its table, and says nothing about this output.
    let agreed = |encoding: FileFormat| {
        match (&config, setup.stream.format, setup.stream.codec) {
        (None, format, codec) if format.is_some_and(|set| set != encoding.format) || codec.is_some_and(|set| set != encoding.codec) => {
            Err(ErrorKind::Usage.because("`format` or `codec` does not go with this output; choose it with --out FILE.avro, FILE.json.gz and so on"))
        }
        _ => Ok(encoding),
    }
    };
    let stats = match (lake, args.out.as_deref()) {
        (Some(lake), _) => {
            let loaded = convert::load(&setup, &lake, &mut inputs, args.complete);
            register(config.as_ref(), &lake, setup.table()?, runtime.handle());
            loaded?
        }
        (None, Some(out)) => {
            let target = Location::open(out, &hdfs).or_kind(ErrorKind::Usage)?;
            if inputs.includes(&target) {
                return Err(ErrorKind::Usage
                    .because(format_args!("--out {out} would replace one of the inputs")));
            }
            let mut converter = setup.converter()?;
            let file = OutputFile::create(target, agreed(file_encoding(out, &setup.stream)?)?)?;
            inputs.show_progress();
            let stats = write(&mut converter, &inputs, &file, complete_at)?;
            if !stats.is_all_rejected() {
                file.finish(setup.table_without_rows(&converter), runtime.handle())?;
            }
            stats
        }
        (None, None) => {
            if !io::stdout().is_terminal() {
                inputs.show_progress();
            }
            let encoding = FileFormat {
                json_style: setup.stream.json_style.unwrap_or_default(),
                ..FileFormat::JSON
            };
            write(
                &mut setup.converter()?,
                &inputs,
                &LineOutput::new(agreed(encoding)?, io::stdout()),
                complete_at,
            )?
        }
    };
    let (files, size) = (
        counted(inputs.files.len() as u64, "file"),
        ByteSize(inputs.bytes_read()),
    );
    tracing::info!(
        "converted {files} ({size}) in {:.2} s: {stats}",
        started.elapsed().as_secs_f64()
    );
    stats.check_rejections()
}

fn write(
    converter: &mut Converter,
    inputs: &Inputs,
    sink: &impl ChunkSink,
    complete_at: Option<i64>,
) -> anyhow::Result<RunStats> {
    let mut stats = converter.run(inputs, sink)?;
    converter.warn_of_unmatched_columns();
    match (complete_at, stats.rejected) {
        (None, _) => {}
        (Some(_), 0) if !stats.shows_a_table() => anyhow::bail!(convert::NOT_A_TABLE),
        (Some(time), 0) => stats += converter.truncate(time, sink)?,
        (Some(_), _) => tracing::warn!("the extract had rejections, so it is not marked complete"),
    }
    Ok(stats)
}

/// The name decides the format, and for JSON the codec.
fn file_encoding(name: &str, stream: &StreamSettings) -> anyhow::Result<FileFormat> {
    let name = name.to_ascii_lowercase();
    let (stem, codec) = match name.rsplit_once('.') {
        Some((stem, "gz")) => (stem, Codec::Gzip),
        Some((stem, "zst")) => (stem, Codec::Zstd),
        _ => (name.as_str(), Codec::None),
    };
    let (format, codec) = match stem.rsplit_once('.') {
        Some((_, "json" | "jsonl" | "ndjson")) => (FormatKind::Json, Some(codec)),
        Some((_, "avro")) if codec == Codec::None => (
            FormatKind::Avro,
            stream
                .codec
                .filter(|_| stream.format != Some(FormatKind::Json)),
        ),
        _ => {
            return Err(ErrorKind::Usage
                .because("the name after --out must end in .avro, .json, .json.gz or .json.zst"));
        }
    };
    FileFormat::new(format, codec, stream.json_style.unwrap_or_default())
        .or_kind(ErrorKind::Settings)
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let time: Timestamp = text
        .trim()
        .parse()
        .map_err(|_| "write a time with its zone, like 2024-03-01T02:00:00Z")?;
    // A snapshot from the future would hide every change until then.
    let is_past = time <= Timestamp::now() + jiff::SignedDuration::from_mins(5);
    if is_past {
        Ok(time)
    } else {
        Err("that time is in the future")
    }
}
