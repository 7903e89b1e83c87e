//! Brings one table, its views and its partitions up to date in a metastore.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;

use super::client::MetastoreClient;
use super::field_ids::{column, partition, serde_info, storage, table};
use super::thrift::{Fields, ThriftValue};
use crate::catalog::SqlDialect;
use crate::catalog::definition::{
    JSON_SERDE, OWNER_PROPERTY, TableDefinition, ViewDefinition, partition_values,
};
use crate::catalog::sql::columns::{SqlColumn, SqlType};
use crate::lake::format::FormatKind;
use crate::lake::hashed_name;

/// The property that holds a hash of what lakefeed last wrote. The columns themselves cannot be compared, since a
/// metastore gives them back in its own spelling.
const DEFINITION_PROPERTY: &str = "lakefeed.definition";
const PARTITIONS_PER_CALL: usize = 100;
/// The longest value of a property that the databases of some metastores accept.
const MAX_PROPERTY_BYTES: usize = 4_000;

/// Creates or updates the table, and returns it as the metastore holds it. Returns `None` if its name belongs to a
/// table with another location or other partition keys.
pub(crate) async fn declare_table(
    metastore: &mut MetastoreClient,
    definition: &TableDefinition,
    dialect: SqlDialect,
) -> Result<Option<Fields>> {
    let location = definition.location.url();
    let existing = create_or_update(
        metastore,
        &definition.name,
        new_table(definition, dialect),
        &location,
    )
    .await?;
    let keys = existing
        .list(table::PARTITION_KEYS)
        .iter()
        .map(|key| key.fields().text(column::NAME).to_owned());
    let is_same =
        points_at(&existing, &location) && keys.eq(definition.partition_keys.iter().cloned());
    Ok(is_same.then_some(existing))
}

pub(crate) async fn declare_views(
    metastore: &mut MetastoreClient,
    definition: &TableDefinition,
) -> Result<()> {
    for view in &definition.views {
        declare_view(metastore, view, definition)
            .await
            .with_context(|| format!("cannot declare the view {}", view.name))?;
    }
    Ok(())
}

async fn declare_view(
    metastore: &mut MetastoreClient,
    view: &ViewDefinition,
    of: &TableDefinition,
) -> Result<()> {
    let location = of.location.url();
    let wanted = Fields::default()
        .with(table::KIND, "VIRTUAL_VIEW")
        .with(
            table::STORAGE,
            new_storage(
                &view.columns,
                Fields::default().with(serde_info::PROPERTIES, BTreeMap::new()),
            ),
        )
        .with(table::PARTITION_KEYS, columns(&[]))
        .with(
            table::PROPERTIES,
            BTreeMap::from([(OWNER_PROPERTY.to_owned(), location.clone())]),
        )
        .with(table::ORIGINAL_QUERY, view.query.as_str())
        .with(table::EXPANDED_QUERY, view.query.as_str());
    create_or_update(metastore, &view.name, wanted, &location)
        .await
        .map(drop)
}

/// Adds a partition to the table `existing` for each of `directories`, which are relative to the table's own.
pub(crate) async fn add_partitions(
    metastore: &mut MetastoreClient,
    existing: &Fields,
    directories: &[String],
) -> Result<()> {
    let name = existing.text(table::NAME);
    let storage = existing.fields(table::STORAGE);
    let partition = |directory: &String| {
        let location = format!("{}/{directory}", storage.text(storage::LOCATION));
        Fields::default()
            .with(
                partition::VALUES,
                ThriftValue::texts(partition_values(directory)),
            )
            .with(partition::DATABASE, existing.text(table::DATABASE))
            .with(partition::TABLE, name)
            .with(
                partition::STORAGE,
                storage.clone().with(storage::LOCATION, location.as_str()),
            )
            .with(partition::PROPERTIES, no_statistics())
    };
    for chunk in directories.chunks(PARTITIONS_PER_CALL) {
        metastore
            .add_partitions(name, chunk.iter().map(partition).collect())
            .await?;
    }
    Ok(())
}

/// Creates a table or a view, and returns it as the metastore holds it. One that exists already is changed only if
/// lakefeed made it, and for this same location.
async fn create_or_update(
    metastore: &mut MetastoreClient,
    name: &str,
    wanted: Fields,
    location: &str,
) -> Result<Fields> {
    let mut properties = wanted.map(table::PROPERTIES);
    properties.insert(
        DEFINITION_PROPERTY.into(),
        hashed_name(&format!("{wanted:?}")),
    );
    match metastore.table(name).await? {
        None => {
            let named = wanted
                .with(table::NAME, name)
                .with(table::DATABASE, metastore.database.as_str());
            metastore
                .create_table(
                    named
                        .with(table::OWNER, "lakefeed")
                        .with(table::PROPERTIES, properties),
                )
                .await?;
        }
        Some(mut existing) => {
            let mut merged = existing.map(table::PROPERTIES);
            let is_view = wanted.text(table::KIND) == "VIRTUAL_VIEW";
            let is_ours = merged
                .get(OWNER_PROPERTY)
                .is_some_and(|owner| owner == location)
                && existing.text(table::KIND) == wanted.text(table::KIND)
                && (is_view || points_at(&existing, location));
            if !is_ours || merged.get(DEFINITION_PROPERTY) == properties.get(DEFINITION_PROPERTY) {
                return Ok(existing);
            }
            // Spark's own copy of the columns would be out of date.
            merged.retain(|key, _| {
                !key.starts_with("spark.sql.sources.schema") && !key.starts_with("view.")
            });
            merged.extend(properties);
            let storage = existing.fields(table::STORAGE);
            let mut columns = column_list(&wanted.fields(table::STORAGE));
            // Hive 2 lets columns be added only at the end. Their order does no harm, because the tables that it can
            // serve take their true columns from the schema file or from Spark's properties.
            if !metastore.allow_any_columns().await? && !is_view {
                let old = column_list(&storage);
                columns.retain(|column| {
                    old.iter()
                        .all(|old| old.text(column::NAME) != column.text(column::NAME))
                });
                columns.splice(..0, old);
            }
            let storage = storage.with(storage::COLUMNS, ThriftValue::structs(columns));
            for id in [table::ORIGINAL_QUERY, table::EXPANDED_QUERY] {
                if let Some(query) = wanted.0.get(&id) {
                    existing.0.insert(id, query.clone());
                }
            }
            metastore
                .alter_table(
                    name,
                    existing
                        .with(table::STORAGE, storage)
                        .with(table::PROPERTIES, merged),
                )
                .await?;
        }
    }
    metastore
        .table(name)
        .await?
        .with_context(|| format!("{name} was dropped as it was made"))
}

fn column_list(storage: &Fields) -> Vec<Fields> {
    storage
        .list(storage::COLUMNS)
        .iter()
        .map(ThriftValue::fields)
        .collect()
}

/// Whether the table's files are at `location`, in whichever way the metastore spells a local URL.
fn points_at(existing: &Fields, location: &str) -> bool {
    let plain = |url: &str| {
        url.replacen("file://", "file:", 1)
            .trim_end_matches('/')
            .to_owned()
    };
    plain(existing.fields(table::STORAGE).text(storage::LOCATION)) == plain(location)
}

fn new_table(definition: &TableDefinition, dialect: SqlDialect) -> Fields {
    let [serde, input, output] = match (definition.format, dialect) {
        (FormatKind::Avro, _) => [
            "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
            "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat",
        ],
        (FormatKind::Json, _) => [
            // Spark reads the files itself, but must be able to load the class.
            if dialect == SqlDialect::Hive {
                JSON_SERDE
            } else {
                "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"
            },
            "org.apache.hadoop.mapred.TextInputFormat",
            "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
        ],
    };
    let location = definition.location.url();
    let keys: Vec<_> = definition
        .partition_keys
        .iter()
        .map(|key| SqlColumn::plain(key, "string"))
        .collect();
    let mut properties = no_statistics();
    properties.extend(definition.properties.clone());
    // Without this, dropping the table would delete its files.
    properties.insert("EXTERNAL".into(), "TRUE".into());
    let mut serde_properties = BTreeMap::new();
    match (definition.format, dialect) {
        (FormatKind::Json, SqlDialect::Spark) => {
            properties.extend(spark_json_properties(&definition.columns, &keys));
            serde_properties.insert("path".to_owned(), location.clone());
        }
        (FormatKind::Json, SqlDialect::Hive) | (FormatKind::Avro, _) => {}
    }
    let storage = new_storage(
        &definition.columns,
        Fields::default()
            .with(serde_info::CLASS, serde)
            .with(serde_info::PROPERTIES, serde_properties),
    )
    .with(storage::LOCATION, location.as_str())
    .with(storage::INPUT_FORMAT, input)
    .with(storage::OUTPUT_FORMAT, output);
    Fields::default()
        .with(table::KIND, "EXTERNAL_TABLE")
        .with(table::STORAGE, storage)
        .with(table::PARTITION_KEYS, columns(&keys))
        .with(table::PROPERTIES, properties)
}

fn new_storage(stored_columns: &[SqlColumn], serde: Fields) -> Fields {
    Fields::default()
        .with(storage::COLUMNS, columns(stored_columns))
        .with(storage::BUCKETS, -1_i32)
        .with(storage::SERDE, serde)
        .with(storage::BUCKET_COLUMNS, ThriftValue::texts([]))
        .with(storage::SORT_COLUMNS, ThriftValue::structs([]))
        .with(storage::PROPERTIES, BTreeMap::new())
}

fn columns(columns: &[SqlColumn]) -> ThriftValue {
    ThriftValue::structs(columns.iter().map(|SqlColumn { name, ty }| {
        Fields::default()
            .with(column::NAME, name.to_lowercase().as_str())
            .with(column::TYPE, ty.type_name(str::to_lowercase).as_str())
    }))
}

/// The property that keeps the metastore from counting sizes, which would be wrong after the next commit.
fn no_statistics() -> BTreeMap<String, String> {
    BTreeMap::from([("DO_NOT_UPDATE_STATS".into(), "true".into())])
}

/// The properties that Spark stores for a table that is declared with `USING json`.
fn spark_json_properties(columns: &[SqlColumn], keys: &[SqlColumn]) -> BTreeMap<String, String> {
    // Avro's names are ASCII, so the text can be cut anywhere.
    let schema = spark_type(&SqlType::Struct([columns, keys].concat())).to_string();
    let parts: Vec<_> = schema
        .as_bytes()
        .chunks(MAX_PROPERTY_BYTES)
        .map(String::from_utf8_lossy)
        .collect();
    let mut properties = vec![
        ("sources.provider".to_owned(), "json".to_owned()),
        ("partitionProvider".into(), "catalog".into()),
        ("sources.schema.numParts".into(), parts.len().to_string()),
        ("sources.schema.numPartCols".into(), keys.len().to_string()),
    ];
    properties.extend(
        parts
            .iter()
            .enumerate()
            .map(|(n, part)| (format!("sources.schema.part.{n}"), part.to_string())),
    );
    properties.extend(
        keys.iter()
            .enumerate()
            .map(|(n, key)| (format!("sources.schema.partCol.{n}"), key.name.clone())),
    );
    properties
        .into_iter()
        .map(|(key, value)| (format!("spark.sql.{key}"), value))
        .collect()
}

fn spark_type(ty: &SqlType) -> serde_json::Value {
    let field = |SqlColumn { name, ty }: &SqlColumn| json!({"name": name, "type": spark_type(ty), "nullable": true, "metadata": {}});
    match ty {
        SqlType::Struct(fields) => {
            json!({"type": "struct", "fields": fields.iter().map(field).collect::<Vec<_>>()})
        }
        SqlType::Array(item) => {
            json!({"type": "array", "elementType": spark_type(item), "containsNull": true})
        }
        SqlType::Map(value) => {
            json!({"type": "map", "keyType": "string", "valueType": spark_type(value), "valueContainsNull": true})
        }
        _ => match ty.type_name(str::to_owned).as_str() {
            "tinyint" => json!("byte"),
            "int" => json!("integer"),
            "bigint" => json!("long"),
            other => json!(other),
        },
    }
}
