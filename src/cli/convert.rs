//! `lakefeed convert` normalizes files, and writes the rows to stdout, a file or a lake.

use std::io::{self, IsTerminal};
use std::time::Instant;

use bytesize::ByteSize;

use super::args::one_of;
use super::batch::{StreamArgs, destination};
use super::time::parse_snapshot_time;
use crate::error::{ErrorKind, OrKind};
use crate::lake::format::{Codec, FileFormat, FormatKind};
use crate::normalize::InputKind;
use crate::pipeline::convert::{Inputs, LineOutput, OutputFile, counted};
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
pub(crate) struct Args {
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
    #[arg(long, value_name = "TIME", value_parser = parse_snapshot_time)]
    as_of: Option<i64>,
    /// The snapshot is the whole table: retire the keys that it lacks
    #[arg(long, requires = "as_of")]
    complete: bool,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let started = Instant::now();
    let runtime = super::runtime()?;
    let config = args.stream.config()?;
    let mut setup = args
        .stream
        .setup(config.as_ref(), args.input, runtime.handle())?;
    setup.normalizing.as_of = args.as_of;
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
    let check_format = |output: FileFormat| {
        let stream = &setup.stream;
        let differs = stream.format.is_some_and(|format| format != output.format)
            || stream.codec.is_some_and(|codec| codec != output.codec);
        // The format of a stream in a settings file is that of its table, and says nothing about this output.
        if differs && config.is_none() {
            return Err(ErrorKind::Usage.because("`format` or `codec` does not go with this output; choose it with --out FILE.avro, FILE.json.gz and so on"));
        }
        Ok(output)
    };
    let stats = match (lake, args.out.as_deref()) {
        (Some(lake), _) => {
            let destination = destination(config.as_ref(), lake);
            convert::load(&setup, &destination, &mut inputs, args.complete)?
        }
        (None, Some(out)) => {
            let target = Location::open(out, &hdfs).or_kind(ErrorKind::Usage)?;
            if inputs.includes(&target) {
                return Err(ErrorKind::Usage
                    .because(format_args!("--out {out} would replace one of the inputs")));
            }
            let mut converter = setup.converter()?;
            let file =
                OutputFile::create(target, check_format(format_of_file(out, &setup.stream)?)?)?;
            inputs.show_progress();
            let stats = convert::export(&mut converter, &inputs, &file, complete_at)?;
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
            convert::export(
                &mut setup.converter()?,
                &inputs,
                &LineOutput::new(check_format(encoding)?, io::stdout()),
                complete_at,
            )?
        }
    };
    let files = counted(inputs.files.len() as u64, "file");
    let size = ByteSize(inputs.bytes_read());
    tracing::info!(
        "converted {files} ({size}) in {:.2} s: {stats}",
        started.elapsed().as_secs_f64()
    );
    stats.check_rejections()
}

/// Chooses the output's format from its file name. For JSON the name also chooses the codec.
fn format_of_file(name: &str, stream: &StreamSettings) -> anyhow::Result<FileFormat> {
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
            match stream.format {
                None | Some(FormatKind::Avro) => stream.codec,
                Some(FormatKind::Json) => None,
            },
        ),
        _ => {
            return Err(ErrorKind::Usage
                .because("the name after --out must end in .avro, .json, .json.gz or .json.zst"));
        }
    };
    FileFormat::new(format, codec, stream.json_style.unwrap_or_default())
        .or_kind(ErrorKind::Settings)
}
