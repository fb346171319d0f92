//! Finding, pulling and removing images.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::auth::DockerCredentials;
use bollard::models::CreateImageInfo;
use bollard::query_parameters::{
    CreateImageOptions, InspectImageOptions, ListImagesOptions, RemoveImageOptions,
};
use futures_util::StreamExt;

use crate::{Engine, plain, unless_missing};

/// Podman says nothing while it unpacks a layer, which can be many gigabytes.
const SILENCE_LIMIT: Duration = Duration::from_secs(1800);

pub struct Login {
    user: String,
    password: String,
}

impl Login {
    pub fn parse(secret: &[u8]) -> Result<Self> {
        let text =
            std::str::from_utf8(secret).ok().map(|text| text.trim_start_matches('\u{feff}').trim());
        // Otherwise the first colon of a pasted config.json would pass for the separator.
        let is_name = |user: &str| !user.is_empty() && !user.contains(['{', '"', '\n']);
        let parts = text.and_then(|text| text.split_once(':')).filter(|(user, _)| is_name(user));
        let (user, password) = parts.context("it must hold USER:PASSWORD")?;
        Ok(Self { user: user.into(), password: password.into() })
    }
}

/// Bytes of the layers that the engine has begun on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulled {
    pub done: u64,
    pub total: u64,
}

#[derive(Default)]
struct Layers(BTreeMap<String, Pulled>);

impl Layers {
    fn hear(&mut self, news: CreateImageInfo) -> Option<Pulled> {
        let (layer, detail) = (self.0.entry(news.id?).or_default(), news.progress_detail);
        match news.status?.as_str() {
            "Downloading" => {
                let bytes = |count: Option<i64>| count.unwrap_or(0).max(0) as u64;
                let (done, total) = detail.map(|it| (bytes(it.current), bytes(it.total)))?;
                *layer = Pulled { done, total: total.max(done) };
            }
            "Download complete" | "Pull complete" => layer.done = layer.total,
            _ => return None,
        }
        let sum = |part: fn(&Pulled) -> u64| self.0.values().map(part).fold(0, u64::saturating_add);
        Some(Pulled { done: sum(|it| it.done), total: sum(|it| it.total) })
    }
}

/// The repository, and its digest or tag. Without one, Docker would pull every tag.
fn split(image: &str) -> (&str, &str) {
    fn untagged(name: &str) -> Option<(&str, &str)> {
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'))
    }
    match image.split_once('@') {
        Some((name, digest)) => (untagged(name).map_or(name, |(name, _)| name), digest),
        None => untagged(image).unwrap_or((image, "latest")),
    }
}

/// Whether the name is meant to move from image to image.
pub fn follows_latest(image: &str) -> bool {
    split(image).1 == "latest"
}

impl Engine {
    pub async fn image_id(&self, image: &str) -> Result<Option<String>> {
        let (repository, version) = split(image);
        let name =
            format!("{repository}{}{version}", if version.contains(':') { '@' } else { ':' });
        let seen =
            unless_missing(self.api.inspect_image(&name, None::<InspectImageOptions>).await)?;
        Ok(seen.and_then(|image| image.id))
    }

    pub async fn image_ids(&self) -> Result<Vec<String>> {
        let all = self.api.list_images(None::<ListImagesOptions>).await.map_err(plain)?;
        Ok(all.into_iter().map(|image| image.id).collect())
    }

    /// Returns the image's id.
    pub async fn pull(
        &self,
        image: &str,
        login: Option<Login>,
        mut progress: impl FnMut(Pulled),
    ) -> Result<String> {
        let (repository, version) = split(image);
        let options = CreateImageOptions {
            from_image: Some(repository.into()),
            tag: Some(version.into()),
            ..Default::default()
        };
        let credentials = login.map(|Login { user, password }| DockerCredentials {
            username: Some(user),
            password: Some(password),
            ..Default::default()
        });
        let (mut news, mut layers) =
            (self.api.create_image(Some(options), None, credentials), Layers::default());
        while let Some(news) = (tokio::time::timeout(SILENCE_LIMIT, news.next()).await)
            .context("the engine has stopped making progress")?
        {
            layers.hear(news.map_err(plain)?).map(&mut progress);
        }
        self.image_id(image).await?.context("the pull ended without the image")
    }

    /// The engine refuses if a container uses it, or it has more names than these.
    pub async fn remove_image(&self, id: &str, names: &[String]) -> Result<()> {
        for name in names {
            if self.image_id(name).await?.is_some_and(|named| named == id) {
                self.remove_name(name).await?;
            }
        }
        self.remove_name(id).await
    }

    async fn remove_name(&self, name: &str) -> Result<()> {
        unless_missing(self.api.remove_image(name, None::<RemoveImageOptions>, None).await)
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_a_tag_and_a_digest_wins() {
        assert_eq!(split("host:5000/a/b"), ("host:5000/a/b", "latest"));
        assert_eq!(split("host:5000/a/b:1.2"), ("host:5000/a/b", "1.2"));
        assert_eq!(split("host:5000/b:1@sha256:ab"), ("host:5000/b", "sha256:ab"));
        assert!(
            follows_latest("b") && follows_latest("b:latest") && !follows_latest("b@sha256:ab")
        );
    }

    #[test]
    fn progress_sums_downloads_and_ignores_unpacking() {
        let mut layers = Layers::default();
        let mut hear = |id: &str, status: &str, current: i64, total: i64| {
            let news = serde_json::json!({"id": id, "status": status, "progressDetail": {"current": current, "total": total}});
            layers.hear(serde_json::from_value(news).unwrap()).map(|it| (it.done, it.total))
        };
        assert_eq!(hear("a", "Downloading", 1, 10), Some((1, 10)));
        assert_eq!(hear("b", "Downloading", 2, -1), Some((3, 12)));
        assert_eq!(hear("a", "Download complete", 0, 0), Some((12, 12)));
        assert_eq!(hear("a", "Extracting", 1, 10), None);
    }

    #[test]
    fn a_login_splits_at_its_first_colon_and_a_pasted_config_is_refused() {
        let login = Login::parse(b"\xef\xbb\xbf_json_key:{\"a\": 1}\r\n").unwrap();
        assert_eq!((&*login.user, &*login.password), ("_json_key", "{\"a\": 1}"));
        for bad in ["token", ":x", "{\"auths\": {}}"] {
            assert!(Login::parse(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
