//! A table and its views as a catalog should hold them. SQL and the metastore's calls are both made from this.

use std::collections::BTreeMap;

use jiff::Timestamp;
use percent_encoding::percent_decode_str;

use super::columns::{Column, SqlType};
use super::{SqlDialect, current, sql, typed};
use crate::error::{Error, Result};
use crate::lake::format::FormatKind;
use crate::lake::{DEAD_LETTERS, Lake, TableRecord, hashed_name};
use crate::storage::{Location, found};
use crate::table::{Audience, Meta, Schema, ShownSchema};

/// Marks a table or view as lakefeed's, and holds the location of the table's files.
pub const OWNER_PROPERTY: &str = "lakefeed.location";
pub const JSON_SERDE: &str = "org.apache.hadoop.hive.serde2.JsonSerDe";
/// What the names of a table's views end with.
const TYPED: &str = "_typed";
const CURRENT: &str = "_current";

#[derive(Debug)]
pub struct Definition {
    /// The table's name in the catalog.
    pub name: String,
    pub location: Location,
    pub format: FormatKind,
    pub columns: Vec<Column>,
    pub partition_keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub views: Vec<View>,
}

#[derive(Debug)]
pub struct View {
    pub name: String,
    pub columns: Vec<Column>,
    pub query: String,
}

impl Definition {
    /// `None` until the table's directory exists. A metastore would make it, as a user that lakefeed is not.
    pub async fn read(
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
        let columns = Column::all(schema.fields(), layout.encoding, dialect);
        let declared = lake.declared_name(name, created_at).await?;
        let mut definition = Self::new(
            &declared,
            location,
            layout.encoding.format,
            columns,
            layout.partition_by.keys(),
        );

        if definition.format == FormatKind::Avro {
            // Hive reads this URL both as a URI and as a path, so nothing in it can be escaped.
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
        let shown = ShownSchema::of(&schema);
        let files = sql::qualified(database, &declared);
        let (query, columns) = typed::query(
            &files,
            &shown,
            &definition.partition_keys,
            layout.encoding,
            dialect,
        );
        let typed = View {
            name: lake.view_name(name, created_at, TYPED).await?,
            columns,
            query,
        };

        let (source, key) = (
            &typed.columns[..shown.schema.source_fields().len()],
            table.shown_key(),
        );
        let has_key = !key.is_empty()
            && key
                .iter()
                .all(|key| source.iter().any(|column| column.name == *key));
        if schema.has_meta() && has_key {
            let is_stamped = schema.meta_index(Meta::Order).is_some();
            let query = current::query(
                &sql::qualified(database, &typed.name),
                source,
                &key,
                is_stamped,
                dialect,
            );
            let meta = current::META_COLUMNS
                .map(|meta| typed.columns[source.len() + meta as usize].clone());
            let columns = source.iter().cloned().chain(meta).collect();
            definition.views.push(View {
                name: lake.view_name(name, created_at, CURRENT).await?,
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
        columns: Vec<Column>,
        partition_keys: Vec<String>,
    ) -> Self {
        let mut properties = BTreeMap::from([(OWNER_PROPERTY.to_owned(), location.url())]);
        if format == FormatKind::Json {
            // Without these, Hive reads every time as null.
            let formats = ["", ".SSS"].map(|digits| format!("yyyy-MM-dd'T'HH:mm:ss{digits}'Z'"));
            properties.insert("timestamp.formats".into(), formats.join(","));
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

    /// Equal for equal definitions.
    pub fn fingerprint(&self) -> String {
        hashed_name(&format!("{self:?}"))
    }

    /// The partition directories that exist, relative to the table's.
    pub async fn partitions(&self) -> Result<Vec<String>> {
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

/// The values that a partition's directories spell.
pub fn partition_values(directory: &str) -> Vec<String> {
    let values = directory
        .split('/')
        .filter_map(|name| Some(name.split_once('=')?.1));
    values
        .map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
        .collect()
}

fn dead_letter_columns() -> Vec<Column> {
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
        Column::plain("name", "string"),
        Column::plain("value", "binary"),
    ]);
    let headers = Column {
        name: "headers".into(),
        ty: SqlType::Array(header.into()),
    };
    plain
        .into_iter()
        .map(|(name, ty)| Column::plain(name, ty))
        .chain([headers])
        .collect()
}

impl Lake {
    /// A table and another's view may want one name, as `ledger_current` and the view of `ledger` do. Users query the
    /// one that came first, so that keeps it. A view that came later has `_view` after its name.
    async fn view_name(
        &self,
        table: &str,
        created_at: Option<Timestamp>,
        suffix: &str,
    ) -> Result<String> {
        let name = format!("{table}{suffix}");
        let is_taken = self
            .table_record(&name)
            .await?
            .is_some_and(|other| other.created_at <= created_at);
        Ok(if is_taken { name + "_view" } else { name })
    }

    /// A table that came later than such a view has `_table` after its name.
    async fn declared_name(&self, table: &str, created_at: Option<Timestamp>) -> Result<String> {
        let viewed = [TYPED, CURRENT]
            .iter()
            .find_map(|suffix| table.strip_suffix(suffix));
        let is_taken = match viewed.filter(|name| !name.is_empty()) {
            Some(name) => self
                .table_record(name)
                .await?
                .is_some_and(|other| other.created_at < created_at),
            None => false,
        };
        Ok(if is_taken {
            format!("{table}_table")
        } else {
            table.to_owned()
        })
    }

    /// The names that a catalog gets tables for.
    pub(super) async fn catalog_names(&self) -> Result<Vec<String>> {
        Ok(self
            .table_names()
            .await?
            .into_iter()
            .chain([DEAD_LETTERS.to_owned()])
            .collect())
    }
}
