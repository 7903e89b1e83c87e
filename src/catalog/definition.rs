//! A table and its views as a catalog should hold them. SQL and the metastore's calls are both made from this.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::names::{self, CURRENT_SUFFIX, TYPED_SUFFIX};
use super::sql::columns::{SqlColumn, SqlType};
use super::sql::current_view::{self, OrderColumn};
use super::sql::typed_view;
use super::{SqlDialect, sql};
use crate::error::{Error, Result};
use crate::lake::format::FormatKind;
use crate::lake::{DEAD_LETTERS, Lake, TableRecord, hashed_name};
use crate::storage::{Location, found};
use crate::table::{Audience, Meta, Schema, ShownSchema};

/// The property that marks a table or view as lakefeed's. It holds the location of the table's files.
pub(crate) const OWNER_PROPERTY: &str = "lakefeed.location";
pub(crate) const JSON_SERDE: &str = "org.apache.hadoop.hive.serde2.JsonSerDe";

/// Everything that a catalog should hold for one table of the lake, apart from its partitions.
#[derive(Debug)]
pub(crate) struct TableDefinition {
    /// The table's name in the catalog.
    pub name: String,
    pub location: Location,
    pub format: FormatKind,
    pub columns: Vec<SqlColumn>,
    pub partition_keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub views: Vec<ViewDefinition>,
}

/// A view over a table: `<table>_typed` or `<table>_current`.
#[derive(Debug)]
pub(crate) struct ViewDefinition {
    pub name: String,
    pub columns: Vec<SqlColumn>,
    pub query: String,
}

impl TableDefinition {
    /// Reads the definition of the table `name` from the lake.
    ///
    /// Returns `None` until the table's directory exists. If the table were declared earlier, the metastore would
    /// create that directory as its own user, and not as lakefeed's.
    pub(crate) async fn read(
        lake: &Lake,
        name: &str,
        database: Option<&str>,
        dialect: SqlDialect,
    ) -> Result<Option<Self>> {
        let location = lake.root().join(name);
        if found(location.stat().await)?.is_none() {
            return Ok(None);
        }
        if name == DEAD_LETTERS {
            return Ok(Some(Self::new(
                name,
                location,
                FormatKind::Json,
                dead_letter_columns(),
                vec!["dt".into()],
            )));
        }
        let Some(TableRecord {
            table,
            layout,
            created_at,
            ..
        }) = lake.table_record(name).await?
        else {
            return Ok(None);
        };
        let published = table.schema.to_avro(Audience::Reader).to_string();
        let schema = Schema::parse(&published).map_err(|error| Error::bug(format!("{error:#}")))?;
        let columns = SqlColumn::all(schema.fields(), layout.encoding, dialect);
        let declared = names::declared_name(lake, name, created_at).await?;
        let mut definition = Self::new(
            &declared,
            location,
            layout.encoding.format,
            columns,
            layout.partition_by.keys(),
        );

        match definition.format {
            FormatKind::Avro => {
                // Hive reads this URL both as a URI and as a path, so nothing in it can be escaped. If it would need
                // that, the property holds the schema itself.
                let url = lake.schema_file(name).url();
                let is_plain = url
                    .chars()
                    .all(|letter| letter.is_alphanumeric() || "/:._-~=+,@".contains(letter));
                let (property, value) = if is_plain {
                    ("avro.schema.url", url)
                } else {
                    ("avro.schema.literal", published)
                };
                definition.properties.insert(property.into(), value);
            }
            FormatKind::Json => {}
        }
        let shown = ShownSchema::of(&schema);
        let files = sql::qualified(database, &declared);
        let (query, columns) = typed_view::query(
            &files,
            &shown,
            &definition.partition_keys,
            layout.encoding,
            dialect,
        );
        let typed = ViewDefinition {
            name: names::view_name(lake, name, created_at, TYPED_SUFFIX).await?,
            columns,
            query,
        };

        let source = &typed.columns[..shown.schema.source_fields().len()];
        let key = table.shown_key();
        let has_key = !key.is_empty()
            && key
                .iter()
                .all(|key| source.iter().any(|column| column.name == *key));
        if schema.has_meta() && has_key {
            let order = match schema.meta_index(Meta::Order) {
                Some(_) => OrderColumn::Present,
                None => OrderColumn::Absent,
            };
            let query = current_view::query(
                &sql::qualified(database, &typed.name),
                source,
                &key,
                order,
                dialect,
            );
            let meta = current_view::META_COLUMNS
                .map(|meta| typed.columns[source.len() + meta as usize].clone());
            let columns = source.iter().cloned().chain(meta).collect();
            definition.views.push(ViewDefinition {
                name: names::view_name(lake, name, created_at, CURRENT_SUFFIX).await?,
                columns,
                query,
            });
        }
        // The other view reads this one, so it is declared first.
        definition.views.insert(0, typed);
        Ok(Some(definition))
    }

    fn new(
        name: &str,
        location: Location,
        format: FormatKind,
        columns: Vec<SqlColumn>,
        partition_keys: Vec<String>,
    ) -> Self {
        let mut properties = BTreeMap::from([(OWNER_PROPERTY.to_owned(), location.url())]);
        match format {
            FormatKind::Json => {
                // Without these, Hive reads every time as null.
                let formats =
                    ["", ".SSS"].map(|digits| format!("yyyy-MM-dd'T'HH:mm:ss{digits}'Z'"));
                properties.insert("timestamp.formats".into(), formats.join(","));
            }
            FormatKind::Avro => {}
        }
        Self {
            name: name.to_owned(),
            location,
            format,
            columns,
            partition_keys,
            properties,
            views: Vec::new(),
        }
    }

    /// A hash that is equal for equal definitions.
    pub(crate) fn fingerprint(&self) -> String {
        hashed_name(&format!("{self:?}"))
    }

    /// The partition directories that exist, relative to the table's.
    pub(crate) async fn partitions(&self) -> Result<Vec<String>> {
        let mut directories = vec![String::new()];
        for key in &self.partition_keys {
            let prefix = format!("{key}=");
            for parent in std::mem::take(&mut directories) {
                let entries = found(self.location.join(&parent).list().await)?
                    .into_iter()
                    .flatten();
                let children =
                    entries.filter(|entry| entry.is_directory && entry.name.starts_with(&prefix));
                directories.extend(children.map(|child| format!("{parent}{}/", child.name)));
            }
        }
        directories.retain_mut(|directory| directory.pop().is_some());
        directories.sort_unstable();
        Ok(directories)
    }
}

/// The partition values in a relative path such as `dt=2024-03-01/hour=09`.
pub(crate) fn partition_values(directory: &str) -> Vec<String> {
    let values = directory
        .split('/')
        .filter_map(|name| Some(name.split_once('=')?.1));
    values
        .map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
        .collect()
}

fn dead_letter_columns() -> Vec<SqlColumn> {
    let plain = [
        ("version", "int"),
        ("rejected_at", "timestamp"),
        ("pipeline", "string"),
        ("topic", "string"),
        ("partition", "int"),
        ("offset", "bigint"),
        ("source", "string"),
        ("timestamp", "bigint"),
        ("reason", "string"),
        ("column", "string"),
        ("detail", "string"),
        ("key", "binary"),
        ("value", "binary"),
    ];
    let header = SqlType::Struct(vec![
        SqlColumn::plain("name", "string"),
        SqlColumn::plain("value", "binary"),
    ]);
    let headers = SqlColumn {
        name: "headers".into(),
        ty: SqlType::Array(header.into()),
    };
    plain
        .into_iter()
        .map(|(name, ty)| SqlColumn::plain(name, ty))
        .chain([headers])
        .collect()
}
