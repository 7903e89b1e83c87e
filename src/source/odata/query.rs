//! The URLs that ask a service for an entity set.

use anyhow::{Context, bail, ensure};
use jiff::tz::TimeZone;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

/// The characters that are escaped in an option's value. Services read `+` as a plus sign, so a space must be `%20`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b',')
    .remove(b'.')
    .remove(b'_')
    .remove(b'-');

/// Stands for an option's value in a stored link. It cannot be mistaken, because no URL can hold these characters.
const PLACEHOLDER: &str = "<given>";

/// The version of OData that a service speaks, as far as requests differ by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProtocolVersion {
    BeforeV4,
    V4,
}

/// The entities that a user asks for, from the options in the URL and those on the command line alike.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    /// The URL of the entity set, without its query.
    set_url: Url,
    /// The other options, each as it was written.
    others: Vec<String>,
    pub filters: Vec<String>,
    pub select: Vec<String>,
    pub top: Option<u64>,
    pub order_by: Option<String>,
}

/// The options that one request adds to the [`Query`].
#[derive(Default)]
pub(crate) struct Request {
    pub filter: Option<String>,
    pub top: Option<u64>,
    pub skip: u64,
    /// The option that asks for a count, in the service's version.
    pub count: Option<&'static str>,
}

impl Query {
    pub(crate) fn new(url: &Url) -> anyhow::Result<Self> {
        let mut set_url = url.clone();
        set_url.set_query(None);
        set_url.set_fragment(None);
        set_url.set_path(url.path().trim_end_matches('/'));
        let mut query = Self {
            set_url,
            others: Vec::new(),
            filters: Vec::new(),
            select: Vec::new(),
            top: None,
            order_by: None,
        };
        ensure!(
            !query.entity_set().is_empty(),
            "the URL must end in an entity set, like https://host/service/Orders"
        );
        for option in url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|option| !option.is_empty())
        {
            let Some((name, value)) = url::form_urlencoded::parse(option.as_bytes()).next() else {
                continue;
            };
            match name.to_ascii_lowercase().as_str() {
                // A `+` in a filter is a time's offset more often than a space.
                "$filter" if value.contains(' ') && option.contains("%20") => {
                    query
                        .filters
                        .push(decoded(option.split_once('=').unwrap_or_default().1));
                }
                "$filter" => query.filters.push(value.into()),
                "$select" => query
                    .select
                    .extend(value.split(',').map(|name| name.trim().to_owned())),
                "$top" => query.top = Some(value.parse().context("$top must be a number")?),
                "$orderby" => query.order_by = Some(value.into()),
                "$skip" => bail!("leave $skip out of the URL; --page-size does the paging"),
                "$count" | "$inlinecount" => {}
                _ => query.others.push(option.to_owned()),
            }
        }
        Ok(query)
    }

    pub(crate) fn entity_set(&self) -> String {
        decoded(self.set_url.path().rsplit('/').next().unwrap_or_default())
    }

    /// The URL of the service's `$metadata`. It stands beside the first name in the path that has a key, or else beside
    /// the last name. Custom options such as `sap-client` are kept.
    pub(crate) fn metadata_url(&self) -> Url {
        let path = self.set_url.path();
        let (root, _) = path
            .split('(')
            .next()
            .unwrap_or(path)
            .rsplit_once('/')
            .unwrap_or_default();
        let mut url = self.with_options(&self.custom().cloned().collect::<Vec<_>>());
        url.set_path(&format!("{root}/$metadata"));
        url
    }

    pub(crate) fn url(&self, request: &Request) -> Url {
        let filters: Vec<_> = self.filters.iter().chain(&request.filter).collect();
        let filter = match filters[..] {
            [only] => only.clone(),
            _ => filters
                .iter()
                .map(|filter| format!("({filter})"))
                .collect::<Vec<_>>()
                .join(" and "),
        };
        let number =
            |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
        let system = [
            ("$filter", filter),
            ("$select", self.select.join(",")),
            ("$orderby", self.order_by.clone().unwrap_or_default()),
            ("$skip", number(Some(request.skip).filter(|&skip| skip > 0))),
            ("$top", number(request.top.or(self.top))),
        ];
        let given = system.iter().filter(|(_, value)| !value.is_empty());
        let given =
            given.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
        self.with_options(
            &given
                .chain(request.count.map(str::to_owned))
                .chain(self.others.clone())
                .collect::<Vec<_>>(),
        )
    }

    /// Prepares a link for being stored. The values of the user's custom options are replaced by a placeholder, since
    /// one of them may be a key.
    pub(crate) fn conceal(&self, link: &str) -> String {
        let is_given = |option: &str| self.custom().any(|given| decoded(given) == decoded(option));
        map_options(link, |option| {
            is_given(option).then(|| format!("{}={PLACEHOLDER}", name_of(option)))
        })
    }

    /// Undoes [`Self::conceal`], with the values that the user has given this time.
    pub(crate) fn reveal(&self, link: &str) -> String {
        map_options(link, |option| {
            let name = option.strip_suffix(PLACEHOLDER)?.strip_suffix('=')?;
            self.custom().find(|given| name_of(given) == name).cloned()
        })
    }

    /// The options that are not OData's own, whose names start with `$`.
    fn custom(&self) -> impl Iterator<Item = &String> {
        self.others
            .iter()
            .filter(|option| !decoded(option).starts_with('$'))
    }

    fn with_options(&self, options: &[String]) -> Url {
        let mut url = self.set_url.clone();
        url.set_query(
            Some(options.join("&"))
                .filter(|query| !query.is_empty())
                .as_deref(),
        );
        url
    }
}

fn name_of(option: &str) -> String {
    decoded(option.split('=').next().unwrap_or_default())
}

fn map_options(link: &str, replace: impl Fn(&str) -> Option<String>) -> String {
    let Some((path, query)) = link.split_once('?') else {
        return link.to_owned();
    };
    let options: Vec<_> = query
        .split('&')
        .map(|option| replace(option).unwrap_or_else(|| option.to_owned()))
        .collect();
    format!("{path}?{}", options.join("&"))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Spells `value` as a literal for a filter. The value is as standard JSON has it, and belongs to a property of the
/// type `edm`. `zone` is the zone of those times that the service sends without one.
pub(crate) fn literal(
    value: &str,
    edm: &str,
    version: ProtocolVersion,
    zone: &TimeZone,
) -> anyhow::Result<String> {
    let is_v4 = version == ProtocolVersion::V4;
    let number = |suffix: &str| {
        ensure!(
            value.parse::<f64>().is_ok_and(f64::is_finite),
            "its value is not a number"
        );
        Ok(format!("{value}{}", if is_v4 { "" } else { suffix }))
    };
    let instant = || {
        value
            .parse::<jiff::Timestamp>()
            .ok()
            .context("its column must be a timestamp")
    };
    let date = value
        .parse::<jiff::civil::Date>()
        .ok()
        .filter(|_| !value.contains('T'));
    Ok(match (edm.trim_start_matches("Edm."), date) {
        ("Byte" | "SByte" | "Int16" | "Int32", _) => number("")?,
        ("Int64", _) => number("L")?,
        ("Decimal", _) => number("M")?,
        ("String", _) => format!("'{}'", value.replace('\'', "''")),
        ("Guid", _) => {
            let guid = uuid::Uuid::try_parse(value)
                .ok()
                .context("a value of type Edm.Guid cannot mark where a pull stopped")?;
            if is_v4 {
                guid.to_string()
            } else {
                format!("guid'{guid}'")
            }
        }
        ("Date", Some(date)) => date.to_string(),
        ("DateTime", Some(date)) => format!("datetime'{date}T00:00:00'"),
        ("DateTime", None) => format!("datetime'{}'", zone.to_datetime(instant()?)),
        ("DateTimeOffset", _) if is_v4 => instant()?.to_string(),
        ("DateTimeOffset", _) => format!("datetimeoffset'{}'", instant()?),
        _ => bail!("a value of type {edm} cannot mark where a pull stopped"),
    })
}

#[cfg(test)]
mod tests {
    use super::ProtocolVersion::{BeforeV4, V4};
    use super::*;

    #[test]
    fn options_from_the_url_join_those_of_a_request() {
        let url = "https://erp/odata/Parts(1)/Lines/?$filter=At gt 2024-03-01T00:00:00+01:00&sap-client=100&$expand=Bin";
        let query = Query::new(&url.parse().unwrap()).unwrap();
        assert_eq!(
            query.metadata_url().as_str(),
            "https://erp/odata/$metadata?sap-client=100"
        );
        let url = query.url(&Request {
            filter: Some("Name eq 'a&b'".into()),
            top: Some(5),
            skip: 10,
            count: None,
        });
        let options: Vec<_> = url
            .query_pairs()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let filter = "$filter=(At gt 2024-03-01T00:00:00+01:00) and (Name eq 'a&b')";
        assert_eq!(
            options,
            [
                filter,
                "$skip=10",
                "$top=5",
                "sap-client=100",
                "$expand=Bin"
            ]
        );
    }

    #[test]
    fn literals_follow_the_version_and_the_zone() {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        let cases = [
            ("7", "Edm.Int64", BeforeV4, "7L"),
            ("7.50", "Edm.Decimal", V4, "7.50"),
            ("O'Neil", "Edm.String", V4, "'O''Neil'"),
            (
                "2024-03-01",
                "Edm.DateTime",
                BeforeV4,
                "datetime'2024-03-01T00:00:00'",
            ),
            (
                "2024-03-01T09:00:00.500000Z",
                "Edm.DateTime",
                BeforeV4,
                "datetime'2024-03-01T10:00:00.5'",
            ),
            (
                "2024-03-01T09:00:00.000Z",
                "Edm.DateTimeOffset",
                V4,
                "2024-03-01T09:00:00Z",
            ),
        ];
        for (value, edm, version, wanted) in cases {
            assert_eq!(literal(value, edm, version, &zone).unwrap(), wanted);
        }
        assert!(literal("1 or true", "Edm.Int32", V4, &zone).is_err());
    }
}
