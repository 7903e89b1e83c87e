//! Bringing one table, its views and its partitions up to date in a metastore.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::json;

use super::SqlDialect;
use super::columns::{Column, SqlType};
use super::definition::{Definition, JSON_SERDE, OWNER_PROPERTY, View, partition_values};
use super::metastore::Metastore;
use super::thrift::{Fields, Value};
use crate::lake::format::FormatKind;
use crate::lake::hashed_name;

/// A hash of what lakefeed last wrote, since a metastore gives columns back in its own spelling.
const DEFINITION_PROPERTY: &str = "lakefeed.definition";
const PARTITIONS_PER_CALL: usize = 100;
/// What some metastores' databases take for one property.
const PROPERTY_BYTES: usize = 4_000;

/// The ids of fields in `hive_metastore.thrift`.
mod table {
    pub const NAME: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const OWNER: i16 = 3;
    pub const STORAGE: i16 = 7;
    pub const PARTITION_KEYS: i16 = 8;
    pub const PROPERTIES: i16 = 9;
    pub const ORIGINAL_QUERY: i16 = 10;
    pub const EXPANDED_QUERY: i16 = 11;
    pub const KIND: i16 = 12;
}

mod storage {
    pub const COLUMNS: i16 = 1;
    pub const LOCATION: i16 = 2;
    pub const INPUT_FORMAT: i16 = 3;
    pub const OUTPUT_FORMAT: i16 = 4;
    pub const BUCKETS: i16 = 6;
    pub const SERDE: i16 = 7;
    pub const BUCKET_COLUMNS: i16 = 8;
    pub const SORT_COLUMNS: i16 = 9;
    pub const PROPERTIES: i16 = 10;
}

/// Returns the table as the metastore holds it, or `None` if the name belongs to a table of other files.
pub async fn table(
    metastore: &mut Metastore,
    definition: &Definition,
    dialect: SqlDialect,
) -> Result<Option<Fields>> {
    let location = definition.location.url();
    let held = put(
        metastore,
        &definition.name,
        new_table(definition, dialect),
        &location,
    )
    .await?;
    let keys = held
        .list(table::PARTITION_KEYS)
        .iter()
        .map(|key| key.fields().text(1).to_owned());
    let is_same = points_at(&held, &location) && keys.eq(definition.partition_keys.iter().cloned());
    Ok(is_same.then_some(held))
}

pub async fn views(metastore: &mut Metastore, definition: &Definition) -> Result<()> {
    for one in &definition.views {
        view(metastore, one, definition)
            .await
            .with_context(|| format!("cannot declare the view {}", one.name))?;
    }
    Ok(())
}

async fn view(metastore: &mut Metastore, view: &View, of: &Definition) -> Result<()> {
    let location = of.location.url();
    let wanted = Fields::default()
        .with(table::KIND, "VIRTUAL_VIEW")
        .with(
            table::STORAGE,
            new_storage(&view.columns, Fields::default().with(3, BTreeMap::new())),
        )
        .with(table::PARTITION_KEYS, columns(&[]))
        .with(
            table::PROPERTIES,
            BTreeMap::from([(OWNER_PROPERTY.to_owned(), location.clone())]),
        )
        .with(table::ORIGINAL_QUERY, view.query.as_str())
        .with(table::EXPANDED_QUERY, view.query.as_str());
    put(metastore, &view.name, wanted, &location)
        .await
        .map(drop)
}

pub async fn partitions(
    metastore: &mut Metastore,
    held: &Fields,
    directories: &[String],
) -> Result<()> {
    let (name, storage) = (held.text(table::NAME), held.fields(table::STORAGE));
    let partition = |directory: &String| {
        let location = format!("{}/{directory}", storage.text(storage::LOCATION));
        Fields::default()
            .with(1, Value::texts(partition_values(directory)))
            .with(2, held.text(table::DATABASE))
            .with(3, name)
            .with(
                6,
                storage.clone().with(storage::LOCATION, location.as_str()),
            )
            .with(7, no_statistics())
    };
    for some in directories.chunks(PARTITIONS_PER_CALL) {
        metastore
            .add_partitions(name, some.iter().map(partition).collect())
            .await?;
    }
    Ok(())
}

/// Creates a table or a view. One that exists is changed only if lakefeed made it, for these same files.
async fn put(
    metastore: &mut Metastore,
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
        Some(mut held) => {
            let mut merged = held.map(table::PROPERTIES);
            let is_view = wanted.text(table::KIND) == "VIRTUAL_VIEW";
            let is_ours = merged
                .get(OWNER_PROPERTY)
                .is_some_and(|owner| owner == location)
                && held.text(table::KIND) == wanted.text(table::KIND)
                && (is_view || points_at(&held, location));
            if !is_ours || merged.get(DEFINITION_PROPERTY) == properties.get(DEFINITION_PROPERTY) {
                return Ok(held);
            }
            // Spark's own copy of the columns would be out of date.
            merged.retain(|key, _| {
                !key.starts_with("spark.sql.sources.schema") && !key.starts_with("view.")
            });
            merged.extend(properties);
            let storage = held.fields(table::STORAGE);
            let mut columns = column_list(&wanted.fields(table::STORAGE));
            // The tables that Hive 2 can serve take their true columns from the schema file or from Spark's properties.
            if !metastore.allow_any_columns().await? && !is_view {
                let old = column_list(&storage);
                columns.retain(|column| old.iter().all(|old| old.text(1) != column.text(1)));
                columns.splice(..0, old);
            }
            let storage = storage.with(storage::COLUMNS, Value::structs(columns));
            held.0.extend(
                wanted
                    .0
                    .into_iter()
                    .filter(|(id, _)| [table::ORIGINAL_QUERY, table::EXPANDED_QUERY].contains(id)),
            );
            metastore
                .alter_table(
                    name,
                    held.with(table::STORAGE, storage)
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
        .map(Value::fields)
        .collect()
}

fn points_at(held: &Fields, location: &str) -> bool {
    let plain = |url: &str| {
        url.replacen("file://", "file:", 1)
            .trim_end_matches('/')
            .to_owned()
    };
    plain(held.fields(table::STORAGE).text(storage::LOCATION)) == plain(location)
}

fn new_table(definition: &Definition, dialect: SqlDialect) -> Fields {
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
        .map(|key| Column::plain(key, "string"))
        .collect();
    let mut properties = no_statistics();
    properties.extend(definition.properties.clone());
    // Without this, dropping the table would delete its files.
    properties.insert("EXTERNAL".into(), "TRUE".into());
    let mut serde_properties = BTreeMap::new();
    if (definition.format, dialect) == (FormatKind::Json, SqlDialect::Spark) {
        properties.extend(spark_source(&definition.columns, &keys));
        serde_properties.insert("path".to_owned(), location.clone());
    }
    let storage = new_storage(
        &definition.columns,
        Fields::default().with(2, serde).with(3, serde_properties),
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

fn new_storage(held: &[Column], serde: Fields) -> Fields {
    Fields::default()
        .with(storage::COLUMNS, columns(held))
        .with(storage::BUCKETS, -1_i32)
        .with(storage::SERDE, serde)
        .with(storage::BUCKET_COLUMNS, Value::texts([]))
        .with(storage::SORT_COLUMNS, Value::structs([]))
        .with(storage::PROPERTIES, BTreeMap::new())
}

fn columns(columns: &[Column]) -> Value {
    Value::structs(columns.iter().map(|Column { name, ty }| {
        Fields::default()
            .with(1, name.to_lowercase().as_str())
            .with(2, ty.spelled(str::to_lowercase).as_str())
    }))
}

/// Sizes that the metastore counted would be wrong after the next commit.
fn no_statistics() -> BTreeMap<String, String> {
    BTreeMap::from([("DO_NOT_UPDATE_STATS".into(), "true".into())])
}

/// What Spark stores for a table `USING json`.
fn spark_source(columns: &[Column], keys: &[Column]) -> BTreeMap<String, String> {
    // Avro's names are ASCII, so the text can be cut anywhere.
    let schema = spark_type(&SqlType::Struct([columns, keys].concat())).to_string();
    let parts: Vec<_> = schema
        .as_bytes()
        .chunks(PROPERTY_BYTES)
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
    let field = |Column { name, ty }: &Column| json!({"name": name, "type": spark_type(ty), "nullable": true, "metadata": {}});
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
        _ => match ty.spelled(str::to_owned).as_str() {
            "tinyint" => json!("byte"),
            "int" => json!("integer"),
            "bigint" => json!("long"),
            other => json!(other),
        },
    }
}
