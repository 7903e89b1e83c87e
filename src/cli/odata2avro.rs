//! `lakefeed odata2avro` converts one OData feed to an Avro file and its schema.

use crate::error::{ErrorKind, OrKind};
use crate::lake::format::FormatKind;
use crate::normalize::InputKind;
use crate::pipeline::convert;
use crate::pipeline::convert::{Inputs, OutputFile, Setup};
use crate::storage::{HdfsSettings, Location};
use crate::table::Audience;

/// Turn an OData feed into an Avro file and its schema, without meta columns
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed odata2avro products.xml products.avsc products.avro
  lakefeed odata2avro page.json products.avsc products.avro --set metadata=service.edmx")]
pub(crate) struct Args {
    /// An Atom feed or a JSON page, or - for stdin
    #[arg(value_name = "IN.xml")]
    input: String,
    /// Where to write the schema
    #[arg(value_name = "OUT.avsc")]
    schema: String,
    /// Where to write the rows
    #[arg(value_name = "OUT.avro")]
    data: String,
    /// Set a stream key, such as metadata=service.edmx
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let runtime = super::runtime()?;
    let hdfs = HdfsSettings::default();
    let sets = [vec!["meta=false".to_owned()], args.sets].concat();
    let setup = Setup::new(
        crate::config::stream(None, None, Some(InputKind::OData), &sets)?,
        None,
        runtime.handle(),
    )?;
    let mut inputs = Inputs::find(&[args.input], &hdfs, runtime.handle())?;
    let schema = Location::open(&args.schema, &hdfs).or_kind(ErrorKind::Usage)?;
    let data = Location::open(&args.data, &hdfs).or_kind(ErrorKind::Usage)?;
    if inputs.includes(&schema) || inputs.includes(&data) || schema.url() == data.url() {
        return Err(
            ErrorKind::Usage.because("name three different files: IN.xml OUT.avsc OUT.avro")
        );
    }

    let mut converter = setup.converter()?;
    let file = OutputFile::create(data, setup.stream.file_format(FormatKind::Avro)?)?;
    inputs.show_progress();
    let stats = converter.run(&inputs, &file)?;
    converter.warn_of_unmatched_columns();
    if stats.is_all_rejected() {
        return stats.check_rejections();
    }
    let table = file.finish(setup.table_without_rows(&converter), runtime.handle())?;
    let text = format!("{:#}\n", table.schema.to_avro(Audience::Reader));
    convert::write_file(&schema, text.as_bytes(), runtime.handle())?;
    tracing::info!("converted {stats}");
    stats.check_rejections()
}
