//! Quoting for Hive's and Spark's SQL.

pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn qualified(database: Option<&str>, table: &str) -> String {
    database.map_or_else(
        || name(table),
        |database| format!("{}.{}", name(database), name(table)),
    )
}

/// Shells split scripts at `;` and replace `${...}`, even within quotes.
pub fn text(text: &str) -> String {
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

/// A list joined by commas, without the names that the expression `pattern` joins with `|`. Their commas stay.
pub fn without_names(list: &str, pattern: &str) -> String {
    format!("regexp_replace({list}, concat('(?<![^,])(', {pattern}, ')(?![^,])'), '')")
}

/// A list joined by commas, without its empty entries; null if it has no others.
pub fn tidied_list(list: &str) -> String {
    format!("nullif(regexp_replace({list}, '^,+|,(?![^,])', ''), '')")
}

pub fn join(items: impl IntoIterator<Item = String>, separator: &str) -> String {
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
