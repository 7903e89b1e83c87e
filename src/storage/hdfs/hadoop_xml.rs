//! Reads Hadoop's XML settings as Hadoop does. The reader of hdfs-native does not follow includes, expand variables or
//! trim values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node, ParsingOptions};

/// Hadoop's own limit on substitutions in one value. It also stops files that include each other.
const MAX_DEPTH: usize = 20;

/// Hadoop's settings, by their names.
pub(super) type HadoopProperties = BTreeMap<String, String>;

/// What the site files that have been read so far say.
#[derive(Default)]
struct SiteFiles {
    properties: HadoopProperties,
    /// The names of the properties that are marked `final`, which nothing later in the files can change.
    finals: BTreeSet<String>,
}

/// Reads the site files in `directory`. The `overrides` win over the files, even over final properties, and the files
/// may refer to them.
pub(super) fn load(
    directory: Option<&Path>,
    overrides: &HadoopProperties,
) -> Result<HadoopProperties> {
    let mut site = SiteFiles::default();
    if let Some(directory) = directory {
        ensure!(
            directory.is_dir(),
            "Hadoop's settings directory {} does not exist",
            directory.display()
        );
        for file in ["core-site.xml", "hdfs-site.xml"].map(|name| directory.join(name)) {
            if file.exists() {
                read_file(&file, 0, &mut site)?;
            }
        }
    }
    let mut raw = site.properties;
    raw.extend(overrides.clone());
    let tidy = |value: &str| {
        expand(value, &raw)
            .split(',')
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(",")
    };
    Ok(raw
        .iter()
        .map(|(name, value)| (name.clone(), tidy(value)))
        .collect())
}

fn read_file(file: &Path, depth: usize, into: &mut SiteFiles) -> Result<()> {
    let mut read = || {
        ensure!(depth < MAX_DEPTH, "it includes itself");
        let text = std::fs::read_to_string(file)?;
        let document = Document::parse_with_options(
            &text,
            ParsingOptions {
                allow_dtd: true,
                ..Default::default()
            },
        )?;
        read_node(document.root_element(), file, depth, into)
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

fn read_node(node: Node<'_, '_>, file: &Path, depth: usize, into: &mut SiteFiles) -> Result<()> {
    let child = |name| {
        node.children()
            .find(|child| child.tag_name().name() == name)
    };
    let text = |name| {
        child(name)
            .and_then(|child| child.text())
            .or_else(|| node.attribute(name))
    };
    match node.tag_name().name() {
        "property" => {
            let Some(name) = text("name")
                .map(str::trim)
                .filter(|name| !into.finals.contains(*name))
            else {
                return Ok(());
            };
            if let Some(value) = text("value") {
                into.properties.insert(name.to_owned(), value.to_owned());
            }
            if text("final") == Some("true") {
                into.finals.insert(name.to_owned());
            }
        }
        "include" => {
            let href = node.attribute("href").context("an include has no href")?;
            let included = file
                .parent()
                .unwrap_or(file)
                .join(href.trim_start_matches("file://"));
            match child("fallback") {
                Some(fallback) if !included.exists() => read_node(fallback, file, depth, into)?,
                _ => read_file(&included, depth + 1, into)?,
            }
        }
        _ => node
            .children()
            .try_for_each(|child| read_node(child, file, depth, into))?,
    }
    Ok(())
}

/// Replaces `${property}`, `${env.NAME}` and `${env.NAME:-default}`, innermost first. It stops at the first reference
/// that it cannot resolve.
fn expand(value: &str, properties: &HadoopProperties) -> String {
    let mut value = value.to_owned();
    for _ in 0..MAX_DEPTH {
        let Some(start) = value.rfind("${") else {
            break;
        };
        let Some((name, _)) = value[start + 2..].split_once('}') else {
            break;
        };
        let replacement = match name.strip_prefix("env.") {
            Some(variable) => match variable.split_once(":-") {
                Some((variable, default)) => {
                    Some(std::env::var(variable).unwrap_or_else(|_| default.to_owned()))
                }
                None => std::env::var(variable).ok(),
            },
            None => properties.get(name).cloned(),
        };
        let Some(replacement) = replacement else {
            break;
        };
        value.replace_range(start..start + name.len() + 3, &replacement);
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_expands_and_trims() {
        let directory = tempfile::tempdir().unwrap();
        let core = "\u{feff}<?xml version=\"1.0\"?>\r\n<configuration xmlns:xi=\"http://www.w3.org/2001/XInclude\">
            <xi:include href=\"more.xml\"/><xi:include href=\"absent.xml\"><xi:fallback/></xi:include>
            <property><name> fs.defaultFS </name><value>\r\n hdfs://${service}\r\n</value></property>
            <property><name>nodes</name><value>nn1, nn2</value></property>
            <property><name>circle</name><value>${circle}</value></property>
            <property name=\"home\" value=\"${env.LAKEFEED_NEVER_SET:-/opt}\"/></configuration>";
        let more = "<configuration><property><name>service</name><value>prod</value></property></configuration>";
        std::fs::write(directory.path().join("core-site.xml"), core).unwrap();
        std::fs::write(directory.path().join("more.xml"), more).unwrap();

        let properties = load(Some(directory.path()), &HadoopProperties::new()).unwrap();

        assert_eq!(properties["fs.defaultFS"], "hdfs://prod");
        assert_eq!(properties["nodes"], "nn1,nn2");
        assert_eq!(properties["home"], "/opt");
        assert_eq!(properties["circle"], "${circle}");
    }

    #[test]
    fn a_final_property_yields_to_an_override_but_not_to_a_later_file() {
        let directory = tempfile::tempdir().unwrap();
        for (file, is_final) in [("core", true), ("hdfs", false)] {
            let properties = ["kept", "set"].map(|name| {
                format!("<property><name>{name}</name><value>{file}</value><final>{is_final}</final></property>")
            });
            let text = format!("<configuration>{}</configuration>", properties.concat());
            std::fs::write(directory.path().join(format!("{file}-site.xml")), text).unwrap();
        }

        let properties = load(
            Some(directory.path()),
            &[("set".into(), "ours".into())].into(),
        )
        .unwrap();

        assert_eq!([&properties["kept"], &properties["set"]], ["core", "ours"]);
    }

    #[test]
    fn a_wrong_directory_is_an_error() {
        let error = load(Some(Path::new("/no/such/conf")), &HadoopProperties::new()).unwrap_err();
        assert!(error.to_string().contains("/no/such/conf"));
    }
}
