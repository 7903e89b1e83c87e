//! Turns a source's names into names that Avro and Hive accept.

use super::{Meta, Type};

/// A metastore holds 767 characters of a column's name. This limit leaves room for a suffix such as `_2`.
pub(super) const LONGEST_COLUMN: usize = 750;

/// The name with `_` for each character that Avro refuses, and before a leading digit.
pub(crate) fn avro_name(source: &str) -> String {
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
pub(crate) fn spelled_in_ascii(source: &str) -> String {
    let mut name = String::new();
    let mut follows_code = false;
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

/// Cuts the ASCII `name` and appends a hash of `source`, so that both fit into `longest` characters. Stored names
/// contain this hash, so it must never change.
pub(crate) fn with_hash(name: &str, source: &str, longest: usize) -> String {
    let hash = format!(
        "_{:08x}",
        xxhash_rust::xxh3::xxh3_64(source.as_bytes()) >> 32
    );
    name[..name.len().min(longest - hash.len())].to_owned() + &hash
}

/// Whether the name is like `_col0`. Hive's JSON reader takes such a key as a column's number, so no field may have it.
pub(super) fn is_hive_column_number(name: &str) -> bool {
    name.split_at_checked(4).is_some_and(|(start, digits)| {
        start.eq_ignore_ascii_case("_col")
            && !digits.is_empty()
            && digits.bytes().all(|byte| byte.is_ascii_digit())
    })
}

pub(crate) fn is_meta_name(name: &str) -> bool {
    Meta::ALL
        .iter()
        .any(|meta| meta.name().eq_ignore_ascii_case(name))
}

/// Names each nested record in `ty` that has no name yet after its path, such as `orders__address`. Every process and
/// every version of the table then gives it the same name.
pub(crate) fn name_records(ty: &mut Type, path: &str) {
    match ty {
        Type::Array(item) | Type::Map(item) => name_records(&mut item.ty, path),
        Type::Record(record) => {
            if record.name.is_empty() {
                record.name = path.to_owned();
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

pub(crate) fn same_ignoring_case(a: &str, b: &str) -> bool {
    a.chars()
        .flat_map(char::to_lowercase)
        .eq(b.chars().flat_map(char::to_lowercase))
}
