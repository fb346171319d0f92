//! S3 credentials, in the forms that AWS's console and tools hand them out.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::Value;

use crate::failure::Failure;

const FORMS: &str = "its secret must hold KEY_ID:SECRET_KEY, AWS_ACCESS_KEY_ID= and \
                     AWS_SECRET_ACCESS_KEY= lines, or a credentials file";

/// By names without `AWS_`, punctuation or capitals.
type Settings = BTreeMap<String, String>;

pub struct AwsKeys {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl FromStr for AwsKeys {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let mut settings = settings_in(text)?;
        let mut take = |names: &[&str]| names.iter().find_map(|name| settings.remove(*name));
        let (Some(id), Some(secret)) = (take(&["accesskeyid"]), take(&["secretaccesskey"])) else {
            return Err(Failure::Fatal(FORMS.into()));
        };
        let (token, region) = (take(&["sessiontoken"]), take(&["region", "defaultregion"]));
        let endpoint = take(&["endpointurls3", "endpointurl", "endpoint"]);
        // These go into headers and host names.
        let is_word = |text: &String| text.bytes().all(|b| b.is_ascii_graphic());
        let is_label = |text: &String| {
            text.len() < 64 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        if !is_word(&id) || !token.iter().all(is_word) || !region.iter().all(is_label) {
            return Err(Failure::Fatal(
                "its secret has a stray character in the key id, token or region".into(),
            ));
        }
        Ok(Self { id, secret, token, region, endpoint })
    }
}

fn settings_in(text: &str) -> Result<Settings, Failure> {
    if let Ok(json @ Value::Object(_)) = serde_json::from_str(text) {
        let keys =
            ["Credentials", "AccessKey"].iter().find_map(|name| json.get(name)).unwrap_or(&json);
        let fields = keys.as_object().into_iter().flatten();
        return Ok(collect(fields.filter_map(|(name, value)| Some((&**name, value.as_str()?)))));
    }
    let lines: Vec<_> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
        .collect();
    match lines[..] {
        [only]
            if let Some((id, secret)) =
                only.split_once(':').filter(|(id, _)| !id.contains('=')) =>
        {
            Ok(collect([("accesskeyid", id), ("secretaccesskey", secret)]))
        }
        [names, values] if names.contains(',') && !names.contains('=') => {
            Ok(collect(names.split(',').zip(values.split(','))))
        }
        _ => profile_in(&lines),
    }
}

/// The default profile, or the only one. Variables are a profile without a heading.
fn profile_in(lines: &[&str]) -> Result<Settings, Failure> {
    let profiles: Vec<_> = lines.chunk_by(|_, next| !next.starts_with('[')).collect();
    let chosen = match profiles[..] {
        [] => &[],
        [only] => only,
        _ => *profiles.iter().find(|profile| profile[0] == "[default]").ok_or(Failure::Fatal(
            "its secret has several profiles: keep one, or name one [default]".into(),
        ))?,
    };
    let pairs = chosen.iter().filter_map(|line| line.split_once(['=', ':']));
    // What comes before the name is a shell's `export` or `set`.
    Ok(collect(pairs.filter_map(|(name, value)| Some((name.split_whitespace().last()?, value)))))
}

fn collect<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Settings {
    let fold = |(name, value): (&str, &str)| {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase();
        (
            name.trim_start_matches("aws").to_owned(),
            value.trim().trim_matches(['"', '\'']).to_owned(),
        )
    };
    pairs.into_iter().map(fold).filter(|(_, value)| !value.is_empty()).collect()
}
