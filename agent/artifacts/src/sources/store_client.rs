//! Sends `object_store`'s requests through [`Http`], and gets its failures back out.

use berth_web::causes;
use http_body_util::{BodyExt, Limited};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};

use crate::failure::Failure;
use crate::http::{Http, broken};

/// The library reads a page of a listing into memory. A thousand long keys take far less.
const MAX_PAGE_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct Connector {
    pub http: Http,
    pub as_host: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // The library sets this only for the clients that ask for the host's credentials.
        let is_metadata =
            options.get_config_value(&ClientConfigKey::AllowHttp).as_deref() == Some("true");
        Ok(HttpClient::new(match self.as_host && is_metadata {
            true => self.http.for_metadata(),
            false => self.http.clone(),
        }))
    }
}

#[async_trait::async_trait]
impl HttpService for Http {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let wrap = |failure| match failure {
            // The kind that the library tries again, whatever the method.
            Failure::Unreachable(_) => HttpError::new(HttpErrorKind::Connect, failure),
            _ => HttpError::new(HttpErrorKind::Unknown, failure),
        };
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type"));
        let (head, body) = request.into_parts();
        let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
        let request = request.try_into().map_err(broken).map_err(wrap)?;
        let response =
            http::Response::<reqwest::Body>::from(self.send(request).await.map_err(wrap)?);
        let (head, body) = response.into_parts();
        let body = body.map_err(broken).map_err(wrap);
        let body = match is_listing {
            true => HttpResponseBody::new(
                Limited::new(body, MAX_PAGE_BYTES)
                    .map_err(|error| HttpError::new_boxed(HttpErrorKind::Unknown, error)),
            ),
            false => HttpResponseBody::new(body),
        };
        Ok(HttpResponse::from_parts(head, body))
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let ours = causes(&error).find_map(|cause| cause.downcast_ref().cloned());
        ours.unwrap_or_else(|| {
            let text: String = error.to_string().chars().take(300).collect();
            Self::Fatal(format!("the store's answer cannot be used: {}", text.escape_debug()))
        })
    }
}
