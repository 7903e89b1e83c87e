//! SQL for Hive and Spark. This file has the quoting and the small expressions that the others share.

pub(crate) mod columns;
pub(crate) mod current_view;
pub(crate) mod ddl;
pub(crate) mod typed_view;

/// Quotes an identifier.
pub(crate) fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Quotes the name of a table, with its database if one is given.
pub(crate) fn qualified(database: Option<&str>, table: &str) -> String {
    database.map_or_else(
        || name(table),
        |database| format!("{}.{}", name(database), name(table)),
    )
}

/// Quotes a string. `;` and `$` are escaped too, because SQL shells split scripts at `;` and replace `${...}` even
/// within quotes.
pub(crate) fn text(text: &str) -> String {
    let mut quoted = String::from("'");
    for letter in text.chars() {
        match letter {
            '\\' | '\'' => quoted.extend(['\\', letter]),
            ';' | '$' | '\0'..='\x1f' => quoted.push_str(&format!("\\u{:04X}", u32::from(letter))),
            _ => quoted.push(letter),
        }
    }
    quoted + "'"
}

/// An expression that blanks some entries of a comma-separated `list`, and leaves their commas. `pattern` is an
/// expression for their names, joined by `|`.
pub(crate) fn without_names(list: &str, pattern: &str) -> String {
    format!("regexp_replace({list}, concat('(?<![^,])(', {pattern}, ')(?![^,])'), '')")
}

/// An expression that removes the empty entries of a comma-separated `list`. It is null if there are no others.
pub(crate) fn without_empty_entries(list: &str) -> String {
    format!("nullif(regexp_replace({list}, '^,+|,(?![^,])', ''), '')")
}

pub(crate) fn join(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(qualified(Some("a`b"), "c.d"), "`a``b`.`c.d`");
        assert_eq!(text("it's \\ ${x};\n"), r"'it\'s \\ \u0024{x}\u003B\u000A'");
    }
}
