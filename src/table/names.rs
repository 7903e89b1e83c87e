//! Names that Avro and Hive accept.

use foldhash::HashSet;

use super::{Field, Meta, Record, Type};

/// A metastore holds 767 characters of a column's name, which leaves room for a number at the end.
const LONGEST_COLUMN: usize = 750;

/// The name with `_` for each character that Avro refuses, and before a leading digit.
pub fn avro_name(source: &str) -> String {
    let lead = source
        .chars()
        .next()
        .is_none_or(|first| first.is_ascii_digit())
        .then_some('_');
    lead.into_iter()
        .chain(
            source
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }),
        )
        .collect()
}

/// Spells each character outside ASCII as `u` and its code point, so that names in other scripts stay apart:
/// `größe` gives `gr_u00f6_u00df_e`.
pub fn spelled_in_ascii(source: &str) -> String {
    let (mut name, mut follows_code) = (String::new(), false);
    for c in source.chars() {
        if (follows_code || !c.is_ascii()) && !name.is_empty() {
            name.push('_');
        }
        follows_code = !c.is_ascii();
        if follows_code {
            name += &format!("u{:04x}", u32::from(c))
        } else {
            name.push(c)
        }
    }
    name
}

/// As much of the ASCII `name` as fits into `longest` characters beside a hash of `source`. Stored names have this
/// hash in them, so it must never change.
pub fn with_hash(name: &str, source: &str, longest: usize) -> String {
    let hash = format!(
        "_{:08x}",
        xxhash_rust::xxh3::xxh3_64(source.as_bytes()) >> 32
    );
    name[..name.len().min(longest - hash.len())].to_owned() + &hash
}

impl Record {
    /// A name for a new column, which a metastore takes.
    pub fn free_name(&self, source: &str, also_taken: impl Fn(&str) -> bool) -> String {
        let name = spelled_in_ascii(source);
        let name = if name.len() > LONGEST_COLUMN {
            with_hash(&name, source, LONGEST_COLUMN)
        } else {
            name
        };
        self.free_field_name(&name, also_taken)
    }

    /// A name for a new field that no other has in the files or the views, even to Hive, which ignores case.
    pub fn free_field_name(&self, source: &str, also_taken: impl Fn(&str) -> bool) -> String {
        let base = avro_name(&spelled_in_ascii(source));
        let has_base = |name: &&str| {
            name.get(..base.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(&base))
        };
        let names = self
            .fields
            .iter()
            .flat_map(|field| [field.name.as_str(), field.shown_name()]);
        let endings: HashSet<&str> = names
            .filter(has_base)
            .map(|name| &name[base.len()..])
            .collect();
        let is_taken = |name: &str| {
            endings.contains(&name[base.len()..]) || is_position(name) || also_taken(name)
        };
        let mut name = base.clone();
        let mut number = 1;
        while is_taken(&name) {
            number += 1;
            name = format!("{base}_{number}");
        }
        name
    }
}

/// Hive's JSON reader takes the key `_col0` to mean the first column, whatever that is called.
fn is_position(name: &str) -> bool {
    name.split_at_checked(4).is_some_and(|(start, digits)| {
        start.eq_ignore_ascii_case("_col")
            && !digits.is_empty()
            && digits.bytes().all(|byte| byte.is_ascii_digit())
    })
}

pub fn is_meta_name(name: &str) -> bool {
    Meta::ALL
        .iter()
        .any(|meta| meta.name().eq_ignore_ascii_case(name))
}

impl Field {
    /// Records the source's name for the field, if it is not the field's own.
    pub fn known_as(mut self, source: &str) -> Self {
        if self.name != source {
            self.attributes
                .insert("columnName".to_owned(), source.into());
        }
        self
    }
}

/// Gives each new nested record a name made from its place, the same in every member and every version.
pub fn name_records(ty: &mut Type, place: &str) {
    match ty {
        Type::Array(item) | Type::Map(item) => name_records(&mut item.ty, place),
        Type::Record(record) => {
            if record.name.is_empty() {
                record.name = place.to_owned();
            }
            for field in &mut record.fields {
                name_records(
                    &mut field.slot.ty,
                    &format!("{}__{}", record.name, field.name),
                );
            }
        }
        _ => {}
    }
}
