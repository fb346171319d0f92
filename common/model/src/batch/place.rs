//! Where a job reads and writes.

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use crate::ids::ParseError;
use crate::limits::MAX_PATH_BYTES;
use crate::project::StoragePath;

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Matching can take time that grows with the power of their number.
const MAX_STARS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// One file, or a folder.
    pub path: StoragePath,
    /// Picks files in that folder.
    pub pattern: Option<String>,
    /// The storage root that allows it, which no link may lead out of. `berth dev` needs none.
    pub root: Option<StoragePath>,
}

impl Place {
    /// Files, which wildcards may pick.
    pub fn of_files(uri: &str) -> Result<Self, String> {
        let Some(wildcard) = uri.find(WILDCARDS) else {
            return match uri.ends_with('/') {
                true => Err("it names a folder: add * to read the files in it".into()),
                false => Self::at(uri),
            };
        };
        let (folder, pattern) = uri.split_at(uri[..wildcard].rfind('/').map_or(0, |it| it + 1));
        if folder.ends_with("://") {
            return Err("a bucket's name cannot have a wildcard".into());
        }
        compile(pattern)?;
        Ok(Self { pattern: Some(pattern.into()), ..Self::at(folder)? })
    }

    pub fn at(uri: &str) -> Result<Self, String> {
        let path = uri.parse().map_err(|ParseError(why)| why)?;
        Ok(Self { path, pattern: None, root: None })
    }

    /// Tells whether the pattern picks a path in the folder.
    pub fn matcher(&self) -> Result<impl Fn(&str) -> bool + use<>, String> {
        let pattern = compile(self.pattern.as_deref().unwrap_or_default())?;
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        Ok(move |path: &str| pattern.matches_with(path, options))
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.path.as_str())?;
        self.pattern.iter().try_for_each(|pattern| write!(f, "/{pattern}"))
    }
}

/// Cloud Storage also takes `**.csv`, where the library wants `**` alone between slashes.
fn compile(pattern: &str) -> Result<Pattern, String> {
    if pattern.len() > MAX_PATH_BYTES || pattern.matches('*').count() > MAX_STARS {
        return Err(format!("a pattern can have {MAX_PATH_BYTES} bytes and {MAX_STARS} stars"));
    }
    if pattern.contains(char::is_control) {
        return Err("a path cannot contain control characters".into());
    }
    let respell = |segment: &str| match segment.strip_prefix("**") {
        Some(rest) if !rest.is_empty() => format!("**/*{rest}"),
        _ => segment.into(),
    };
    let pattern = pattern.split('/').map(respell).collect::<Vec<_>>().join("/");
    Pattern::new(&pattern).map_err(|error| format!("its wildcards cannot be read: {}", error.msg))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_pick_files_as_in_cloud_storage() {
        let paths = ["a.csv", "b1.csv", "b2.txt", "sub/c.csv", "sub/deep/d.csv"];
        for (pattern, picked) in [
            ("*.csv", &["a.csv", "b1.csv"][..]),
            ("b?.*", &["b1.csv", "b2.txt"]),
            ("b[2-9]*", &["b2.txt"]),
            ("*/*.csv", &["sub/c.csv"]),
            ("**.csv", &["a.csv", "b1.csv", "sub/c.csv", "sub/deep/d.csv"]),
            ("**/d.csv", &["sub/deep/d.csv"]),
            ("**", &paths),
        ] {
            let place = Place::of_files(&format!("gs://bucket/in/{pattern}")).unwrap();
            assert_eq!(place.path.as_str(), "gs://bucket/in");
            let matches = place.matcher().unwrap();
            assert_eq!(paths.into_iter().filter(|it| matches(it)).collect::<Vec<_>>(), picked);
        }
    }

    #[test]
    fn addresses_that_could_lead_elsewhere_are_refused() {
        assert_eq!(Place::of_files("/data/a.csv").unwrap().to_string(), "file:///data/a.csv");
        for bad in [
            "data/a.csv",
            "/data/../a.csv",
            "/data/",
            "file://data/a",
            "gs://*/a",
            "https://example.com/a",
            "gs://b/[a",
            "*",
            "/*",
        ] {
            assert!(Place::of_files(bad).is_err(), "{bad}");
        }
    }
}
