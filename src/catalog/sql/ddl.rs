//! The SQL statements that declare a lake's tables, partitions and views.

use crate::catalog::definition::{JSON_SERDE, OWNER_PROPERTY, TableDefinition, partition_values};
use crate::catalog::{SqlDialect, names, sql};
use crate::error::{Error, ErrorKind, Result};
use crate::lake::format::FormatKind;
use crate::lake::{DEFAULT_PARTITION, Lake};

const PARTITIONS_PER_STATEMENT: usize = 500;

/// Which tables to declare, and for which engine.
#[derive(Clone, Debug, Default)]
pub(crate) struct DdlOptions {
    pub dialect: SqlDialect,
    pub database: Option<String>,
    /// The tables to declare. If it is empty, all of them are.
    pub tables: Vec<String>,
    /// Whether to drop each table first, so that it takes its latest columns.
    pub replace: bool,
}

/// Returns the statements, without their semicolons. They can be run again at any time.
pub(crate) async fn ddl(lake: &Lake, options: &DdlOptions) -> Result<Vec<String>> {
    let names = names::all_tables(lake).await?;
    if let Some(unknown) = options.tables.iter().find(|table| !names.contains(table)) {
        return Err(Error::new(
            ErrorKind::Conflict,
            format!(
                "{} has no table `{unknown}`, only {}",
                lake.root(),
                names.join(", ")
            ),
        ));
    }
    let database = options.database.as_deref();
    let mut statements = Vec::new();
    for name in names
        .iter()
        .filter(|name| options.tables.is_empty() || options.tables.contains(name))
    {
        let Some(table) = TableDefinition::read(lake, name, database, options.dialect).await?
        else {
            continue;
        };
        let name = sql::qualified(database, &table.name);
        if options.replace {
            statements.push(format!("DROP TABLE IF EXISTS {name}"));
        }
        statements.push(create_table(&name, &table, options.dialect));
        statements.extend(add_partitions(
            &name,
            &table.partition_keys,
            &table.partitions().await?,
        ));
        statements.extend(table.views.iter().map(|view| {
            let name = sql::qualified(database, &view.name);
            let owner = property(OWNER_PROPERTY, &table.location.url());
            format!(
                "CREATE OR REPLACE VIEW {name} TBLPROPERTIES ({owner}) AS\n{}",
                view.query
            )
        }));
    }
    if let Some(database) = database
        && !statements.is_empty()
    {
        statements.insert(
            0,
            format!("CREATE DATABASE IF NOT EXISTS {}", sql::name(database)),
        );
    }
    Ok(statements)
}

fn create_table(name: &str, table: &TableDefinition, dialect: SqlDialect) -> String {
    let columns = table.columns.iter().map(|column| {
        format!(
            "{} {}",
            sql::name(&column.name),
            column.ty.type_name(sql::name)
        )
    });
    let keys = sql::join(
        table
            .partition_keys
            .iter()
            .map(|key| format!("{} string", sql::name(key))),
        ", ",
    );
    let partitioned = if keys.is_empty() {
        keys
    } else {
        format!("PARTITIONED BY ({keys})\n")
    };
    let storage = match (table.format, dialect) {
        (FormatKind::Avro, _) => format!("{partitioned}STORED AS AVRO\n"),
        (FormatKind::Json, SqlDialect::Hive) => {
            format!("{partitioned}ROW FORMAT SERDE '{JSON_SERDE}'\nSTORED AS TEXTFILE\n")
        }
        (FormatKind::Json, SqlDialect::Spark) => format!("USING json\n{partitioned}"),
    };
    format!(
        "CREATE EXTERNAL TABLE IF NOT EXISTS {name} (\n  {})\n{storage}LOCATION {}\nTBLPROPERTIES (\n  {})",
        sql::join(columns, ",\n  "),
        sql::text(&table.location.url()),
        sql::join(
            table
                .properties
                .iter()
                .map(|(name, value)| property(name, value)),
            ",\n  "
        ),
    )
}

fn add_partitions(name: &str, keys: &[String], directories: &[String]) -> Vec<String> {
    let (unnamed, named): (Vec<_>, Vec<_>) = directories
        .iter()
        .partition(|path| path.contains(DEFAULT_PARTITION));
    let partition = |directory: &&String| {
        let pairs = keys.iter().zip(partition_values(directory));
        let pairs = pairs.map(|(key, value)| format!("{} = {}", sql::name(key), sql::text(&value)));
        format!("\n  PARTITION ({})", sql::join(pairs, ", "))
    };
    let add = |chunk: &[&String]| {
        format!(
            "ALTER TABLE {name} ADD IF NOT EXISTS{}",
            sql::join(chunk.iter().map(partition), "")
        )
    };
    // Hive does not let a statement name the partition of nulls.
    let repair = (!unnamed.is_empty()).then(|| format!("MSCK REPAIR TABLE {name}"));
    named
        .chunks(PARTITIONS_PER_STATEMENT)
        .map(add)
        .chain(repair)
        .collect()
}

fn property(name: &str, value: &str) -> String {
    format!("{} = {}", sql::text(name), sql::text(value))
}
