//! One file on a web server.

use std::ops::Range;

use futures_util::{StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use http::{HeaderValue, Method, StatusCode};
use reqwest::{Request, Response, Url};

use super::Body;
use crate::failure::{Failure, Result};
use crate::http::{Http, broken, header};
use crate::listing::{Item, Listing};

pub struct Web {
    url: Url,
    authorization: Option<HeaderValue>,
    http: Http,
}

impl Web {
    pub fn new(url: &str, token: Option<&str>, http: Http) -> Result<Self> {
        let url =
            Url::parse(url).map_err(|error| Failure::Fatal(format!("it is not a URL: {error}")))?;
        let bearer = |token| {
            berth_web::bearer(token).ok_or(Failure::Fatal(
                "its secret must hold a bearer token and nothing else".into(),
            ))
        };
        Ok(Self { url, authorization: token.map(bearer).transpose()?, http })
    }

    /// Asks for the first byte, since a signed URL does not allow HEAD.
    pub async fn list(&self) -> Result<Listing> {
        let response = match self.get(Some(0..1)).await {
            // An empty file has none.
            Err(Failure::Changed) => self.get(None).await?,
            response => response?,
        };
        let (version, size) = (version(&response), size(&response));
        let is_exact = version.as_ref().is_some_and(|version| !version.starts_with("W/"));
        let ranged = is_exact && size.is_some() && response.status() == StatusCode::PARTIAL_CONTENT;
        let last = self.url.path().rsplit('/').next().unwrap_or_default();
        let name = percent_encoding::percent_decode_str(last).decode_utf8_lossy();
        let name = if name.contains(|c: char| c == '/' || c.is_control()) { last } else { &name };
        Listing::of_one(name, Item { size, version, ranged, ..Item::default() })
    }

    pub async fn read(&self, file: &Item, part: Option<Range<u64>>) -> Result<Body> {
        let start = part.as_ref().map(|part| part.start);
        let response = self.get(part).await?;
        let is_resized = size(&response).zip(file.size).is_some_and(|(now, then)| now != then);
        if version(&response) != file.version || is_resized {
            return Err(Failure::Changed);
        }
        if content_range(&response).map(|(start, _)| start) != start {
            return Err(Failure::Unreachable(
                "the server sent a part that was not asked for".into(),
            ));
        }
        let next = async |mut response: Response| {
            Ok(response.chunk().await.map_err(broken)?.map(|chunk| (chunk, response)))
        };
        Ok(stream::try_unfold(response, next).boxed())
    }

    async fn get(&self, part: Option<Range<u64>>) -> Result<Response> {
        let mut request = Request::new(Method::GET, self.url.clone());
        let range =
            part.and_then(|part| format!("bytes={}-{}", part.start, part.end - 1).try_into().ok());
        request.headers_mut().extend(range.map(|range| (RANGE, range)));
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|token| (AUTHORIZATION, token)));
        self.http.send(request).await
    }
}

fn version(response: &Response) -> Option<String> {
    header(response, ETAG).or(header(response, LAST_MODIFIED)).map(Into::into)
}

/// Of the whole file.
fn size(response: &Response) -> Option<u64> {
    match response.status() {
        StatusCode::PARTIAL_CONTENT => content_range(response)?.1,
        _ => response.content_length(),
    }
}

/// Where a part starts, and the whole file's size.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let text = header(response, CONTENT_RANGE)
        .filter(|_| response.status() == StatusCode::PARTIAL_CONTENT)?;
    let (start, rest) = text.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}
