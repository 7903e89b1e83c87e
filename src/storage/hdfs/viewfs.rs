//! The mount tables of viewfs. lakefeed finds the one mount that holds a location, and then talks to the HDFS cluster
//! that this mount links to.

use anyhow::Context;

use super::hadoop_xml::HadoopProperties;
use crate::storage::Fault;

/// Maps the paths below one mount point to a directory of an HDFS cluster.
///
/// Its paths have no slash at the end, so the root is the empty string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct MountLink {
    /// The name service, or the host and port of the NameNode.
    pub authority: String,
    mount_point: String,
    target: String,
    /// The mount points below this one, whose paths belong to other links.
    inner: Vec<String>,
}

impl MountLink {
    /// The link for an `hdfs://` URL, which leaves every path as it is.
    pub(crate) fn direct(authority: &str) -> Self {
        Self {
            authority: authority.to_owned(),
            ..Self::default()
        }
    }

    /// Finds the link of the mount table `table` that has the longest mount point above `path`.
    pub(crate) fn find(
        table: &str,
        path: &str,
        properties: &HadoopProperties,
    ) -> anyhow::Result<Self> {
        let prefix = format!("fs.viewfs.mounttable.{table}.");
        let links =
            properties
                .iter()
                .filter_map(|(name, url)| match name.strip_prefix(&prefix)? {
                    "linkFallback" | "linkMergeSlash" => Some(("", url)),
                    name => Some((name.strip_prefix("link.")?.trim_end_matches('/'), url)),
                });
        let holding = links
            .clone()
            .filter(|(mount_point, _)| below(path, mount_point).is_some());
        let (mount_point, url) = (holding.max_by_key(|(mount_point, _)| mount_point.len()))
            .with_context(|| format!("no link of the viewfs mount table `{table}` holds {path}"))?;
        let url = url
            .strip_prefix("hdfs://")
            .with_context(|| format!("{path} is linked to {url}, which is not HDFS"))?;
        let (authority, target) = url.split_at(url.find('/').unwrap_or(url.len()));
        let inner = links
            .map(|(other, _)| other)
            .filter(|other| below(other, mount_point).is_some_and(|rest| !rest.is_empty()));
        Ok(Self {
            authority: authority.to_owned(),
            mount_point: mount_point.to_owned(),
            target: target.trim_end_matches('/').to_owned(),
            inner: inner.map(str::to_owned).collect(),
        })
    }

    /// Translates `path` to the path on the cluster.
    pub(crate) fn resolve(&self, path: &str) -> Result<String, Fault> {
        let rest = below(path, &self.mount_point)
            .filter(|_| self.inner.iter().all(|inner| below(path, inner).is_none()));
        let rest = rest.ok_or_else(|| Fault::Other("it lies in another viewfs mount".into()))?;
        Ok(if self.target.is_empty() && rest.is_empty() {
            "/".into()
        } else {
            format!("{}{rest}", self.target)
        })
    }
}

/// What follows `directory` in `path`, if that is the directory itself or lies in it.
fn below<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    path.strip_prefix(directory)
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_mount_point_holds_a_path() {
        let links = [
            ("link./data", "hdfs://one/real/"),
            ("link./data/hot", "hdfs://two:8020"),
            ("link./tmp", "file:///tmp"),
        ];
        let mut properties: HadoopProperties = links
            .map(|(name, url)| (format!("fs.viewfs.mounttable.c.{name}"), url.into()))
            .into();
        let resolved = |path: &str, properties: &HadoopProperties| {
            let link = MountLink::find("c", path, properties)?;
            anyhow::Ok(format!("{} {}", link.authority, link.resolve(path)?))
        };
        assert_eq!(
            resolved("/data/hotel", &properties).unwrap(),
            "one /real/hotel"
        );
        assert_eq!(resolved("/data/hot", &properties).unwrap(), "two:8020 /");
        assert!(
            resolved("/tmp/x", &properties).is_err() && resolved("/other", &properties).is_err()
        );
        assert!(
            MountLink::find("c", "/data", &properties)
                .unwrap()
                .resolve("/data/hot/file")
                .is_err()
        );

        properties.insert(
            "fs.viewfs.mounttable.c.linkFallback".into(),
            "hdfs://three/rest".into(),
        );
        assert_eq!(
            resolved("/other", &properties).unwrap(),
            "three /rest/other"
        );
    }
}
