//! One call to a metric's source. No error quotes an answer, since a spec can name a server that
//! its author could not call.

use std::time::Duration;

use berth_web::{Clients, PlainHttp, server_of};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use tokio::sync::OnceCell;

const SERVICE: &str = "every scheduler";
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_ANSWER_MIB: usize = 1;

pub struct Fetcher {
    plain: PlainHttp,
    clients: OnceCell<Clients>,
}

impl Fetcher {
    pub fn new(plain: PlainHttp) -> Self {
        Self { plain, clients: OnceCell::new() }
    }

    /// Of `path` under `server`, if that may be called.
    pub fn url(&self, server: &str, path: &[&str]) -> Result<Url, String> {
        let mut url = Url::parse(server).map_err(|error| format!("it is not a URL: {error}"))?;
        self.plain.check(&url, SERVICE)?;
        url.path_segments_mut().expect("HTTP has paths").pop_if_empty().extend(path);
        Ok(url)
    }

    /// A redirect is a failure, so credentials go only where the spec says.
    pub async fn get(&self, url: Url, login: Option<HeaderValue>) -> Result<Vec<u8>, String> {
        let clients = self.clients.get_or_try_init(async || {
            let roots = tokio::task::spawn_blocking(berth_web::system_roots).await;
            Clients::new(roots.map_err(|error| error.to_string())?, DEADLINE)
        });
        let (server, broken) = (server_of(&url), |error| berth_web::explain(error, SERVICE));
        let request = clients.await?.towards(&url).get(url).timeout(DEADLINE);
        let request = login.into_iter().fold(request, |it, login| it.header(AUTHORIZATION, login));
        let mut response = request.send().await.map_err(broken)?;
        let status = response.status();
        if !status.is_success() {
            let advice = match status.as_u16() {
                300..400 => "; write the address that it redirects to",
                400 | 422 => "; check what the metric asks for",
                401 | 403 => "; check the credentials, and what they may read",
                404 => "; check the address",
                _ => "",
            };
            return Err(format!("{server} answered {status}{advice}"));
        }
        let mut answer = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if answer.len() + chunk.len() > MAX_ANSWER_MIB << 20 {
                return Err(format!("{server}'s answer is over the limit of {MAX_ANSWER_MIB} MiB"));
            }
            answer.extend(chunk);
        }
        Ok(answer)
    }
}
