//! The syntax of an image reference: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.

use std::str::FromStr;

use super::is_lower_hex;
use crate::ids::{Address, ParseError, checked_text};

const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;
const DOCKER_HUB: &str = "docker.io";

checked_text! {
    /// A registry's `HOST` or `HOST:PORT`, in one spelling.
    Registry
}

impl Registry {
    pub fn of_image(reference: &str) -> Option<Self> {
        split_registry(reference).0.unwrap_or(DOCKER_HUB).parse().ok()
    }
}

impl FromStr for Registry {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let address = Address::parse(text, 443).ok().filter(|_| is_registry(text));
        let message = "write a registry's host alone, like us-docker.pkg.dev or docker.io";
        let address = address.ok_or(ParseError(message.into()))?;
        let whole = address.to_string();
        Ok(Self(match whole.strip_suffix(":443").filter(|host| is_registry(host)) {
            Some("index.docker.io" | "registry-1.docker.io") => DOCKER_HUB.into(),
            short => short.unwrap_or(&whole).into(),
        }))
    }
}

/// Errors never show the reference, which may hold a password by mistake.
pub(super) fn check_reference(reference: &str) -> Result<(), &'static str> {
    if reference.contains("://") {
        return Err("leave out the scheme: write it like registry.example/team/embed:1.4");
    }
    let (tagged, digest) = split_off(reference, '@');
    if digest.is_some_and(|digest| digest.contains('/')) {
        return Err("keep logins out of it: write {name: IMAGE, credentials: {secret: NAME}}");
    }
    if !digest.is_none_or(is_digest) {
        return Err("a digest is @sha256: and 64 lower-case hex digits");
    }
    let (registry, rest) = split_registry(tagged);
    let (repository, tag) = split_off(rest, ':');
    if registry.is_some_and(|registry| Address::parse(registry, 443).is_err()) {
        Err("the registry must be HOST or HOST:PORT")
    } else if repository.contains(|c: char| c.is_ascii_uppercase()) {
        Err("a repository's name is in lower case")
    } else if !repository.split('/').all(is_component) {
        Err("is not an image reference: write it like vllm/vllm-openai:v0.11.0")
    } else if registry.map_or(0, |host| host.len() + 1) + repository.len() > MAX_NAME_BYTES {
        Err("an image's name can have 255 characters")
    } else if !tag.is_none_or(is_tag) {
        Err("a tag has 1 to 128 letters, digits, '_', '.' and '-', like :v1.4")
    } else {
        Ok(())
    }
}

fn split_registry(reference: &str) -> (Option<&str>, &str) {
    match reference.split_once('/') {
        Some((first, rest)) if is_registry(first) => (Some(first), rest),
        _ => (None, reference),
    }
}

fn is_registry(first: &str) -> bool {
    first.contains(['.', ':']) || first == "localhost"
}

fn split_off(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Letters and digits, joined by `.`, `_`, `__` or dashes.
fn is_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_joint = |run: &str| [".", "_", "__"].contains(&run) || run.bytes().all(|b| b == b'-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_joint)
}

fn is_tag(text: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

fn is_digest(text: &str) -> bool {
    [("sha256:", 64), ("sha384:", 96), ("sha512:", 128)]
        .iter()
        .any(|(kind, digits)| text.strip_prefix(kind).is_some_and(|hex| is_lower_hex(hex, *digits)))
}
