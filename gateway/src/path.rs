//! Reading `/e/NAME/rest` and `/p/PROJECT/e/NAME/rest`.

use http::Uri;

#[derive(Debug, PartialEq, Eq)]
pub struct Called<'a> {
    pub project: Option<&'a str>,
    pub endpoint: &'a str,
    /// The part of the path that names the endpoint.
    pub prefix: &'a str,
    /// The rest of the path, and the query. It may lack its leading slash.
    pub rest: &'a str,
}

/// `None` if the path is not an inference call.
pub fn parse(uri: &Uri) -> Option<Called<'_>> {
    let whole = uri.path_and_query()?.as_str();
    let (project, after_project) = match whole.strip_prefix("/p/").map(segment) {
        Some((project, rest)) => (Some(project), rest),
        None => (None, whole),
    };
    let (endpoint, rest) = segment(after_project.strip_prefix("/e/")?);
    Some(Called { project, endpoint, prefix: &whole[..whole.len() - rest.len()], rest })
}

fn segment(text: &str) -> (&str, &str) {
    text.split_at(text.find(['/', '?']).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefix_is_split_off_and_the_rest_is_untouched() {
        for (text, project, prefix, rest) in [
            ("/e/a/v1/x%2Fy?q=/e/b", None, "/e/a", "/v1/x%2Fy?q=/e/b"),
            ("/e/a", None, "/e/a", ""),
            ("/e/a?q", None, "/e/a", "?q"),
            ("/p/team/e/a//x", Some("team"), "/p/team/e/a", "//x"),
        ] {
            let uri = text.parse().unwrap();
            assert_eq!(parse(&uri), Some(Called { project, endpoint: "a", prefix, rest }));
        }
        for other in ["/", "/e", "/api/v1/status", "/p/team", "/p/team?/e/a", "/ee/a"] {
            assert_eq!(parse(&other.parse().unwrap()), None, "{other}");
        }
    }
}
