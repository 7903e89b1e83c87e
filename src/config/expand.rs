//! Expands `${VAR}`, `${VAR:-default}`, `${file:PATH}` and `$$` in the values of the settings.
//!
//! This happens after the TOML is parsed, so a value may hold quotes or line breaks.

use anyhow::{Context, bail};

/// Expands one value. Its errors never quote `text`, which may be a password.
pub(crate) fn expand(
    text: &str,
    environment: &impl Fn(&str) -> Option<String>,
) -> anyhow::Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some(reference) = after.strip_prefix('{') {
            let (reference, after) = reference
                .split_once('}')
                .context("`${` is never closed; write `$$` for a plain `$`")?;
            expanded.push_str(&resolve(reference, environment)?);
            rest = after;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(expanded + rest)
}

fn resolve(
    reference: &str,
    environment: &impl Fn(&str) -> Option<String>,
) -> anyhow::Result<String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        return Ok(text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n'])
            .to_owned());
    }
    let (name, default) = reference
        .split_once(":-")
        .map_or((reference, None), |(name, text)| (name, Some(text)));
    if name.is_empty()
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        bail!(
            "write `${{NAME}}`, `${{NAME:-default}}` or `${{file:PATH}}`, or `$$` for a plain `$`"
        );
    }
    match (environment(name), default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.to_owned()),
        (None, None) => bail!(
            "the environment variable {name} is not set; set it, or write `${{{name}:-default}}`"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_variables(text: &str) -> anyhow::Result<String> {
        expand(text, &|name| match name {
            "HOST" => Some("k1".into()),
            "EMPTY" => Some(String::new()),
            "TRICKY" => Some("${HOST}\"\n".into()),
            _ => None,
        })
    }

    #[test]
    fn variables_and_defaults() {
        assert_eq!(
            with_variables("${HOST}:${PORT:-9092},${EMPTY:-k2}").unwrap(),
            "k1:9092,k2"
        );
        assert_eq!(
            with_variables("/$metadata $${HOST} $").unwrap(),
            "/$metadata ${HOST} $"
        );
        assert_eq!(with_variables("${TRICKY}").unwrap(), "${HOST}\"\n");
        assert!(
            with_variables("${PORT}")
                .unwrap_err()
                .to_string()
                .contains("PORT is not set")
        );
    }

    #[test]
    fn a_file_gives_its_text_without_the_line_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}hunter2\r\n").unwrap();
        assert_eq!(
            with_variables(&format!("${{file:{}}}", file.path().display())).unwrap(),
            "hunter2"
        );
    }

    #[test]
    fn errors_do_not_quote_the_value() {
        for text in ["hun${ter2", "hun${ter2!}"] {
            assert!(
                !with_variables(text)
                    .unwrap_err()
                    .to_string()
                    .contains("ter2")
            );
        }
    }
}
