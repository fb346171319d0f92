use super::server::{Reply, Server, status, trusted};
use super::{Host, PIECE, assert_has, at, content, quick, unrestricted};
use crate::Rules;
use crate::tuning::Tuning;

fn trusting(rules: Rules) -> Host {
    Host::with(rules, Tuning { trusted, ..quick() })
}

fn redirect(from: &Server, to: &str) {
    let location = format!("location: {to}");
    from.behave(move |seen| match &*seen.path {
        "/old" => Reply::Status(302, location.clone()),
        _ => Reply::Normal,
    });
}

#[tokio::test]
async fn a_certificate_must_be_trusted() {
    let server = Server::start_with_tls().await;
    let artifact = server.put("w", "abc");
    assert_has(&Host::new().refusal(&artifact).await, "SSL_CERT_FILE");
    assert_eq!(trusting(Rules::default()).read(&artifact).await, b"abc");
}

#[tokio::test]
async fn a_token_follows_a_redirect_on_its_own_server_only() {
    let (own, other) = (Server::start_with_tls().await, Server::start_with_tls().await);
    let old = at(format!("{}/old", own.url));
    for (server, expected) in [(&own, "Bearer t0k"), (&other, "")] {
        redirect(&own, &server.put("w", content(1, 2 * PIECE)).from);
        let host = trusting(Rules::default());
        let held = host.fetch_as("p", &old, Some("t0k\n")).await.unwrap();
        assert!(std::fs::read(held.path()).unwrap() == content(1, 2 * PIECE));
        assert!(server.seen().iter().all(|seen| seen.header("authorization") == expected));
    }
}

#[tokio::test]
async fn a_redirect_can_neither_drop_tls_nor_loop() {
    let (secure, plain) = (Server::start_with_tls().await, Server::start().await);
    let (host, old) = (trusting(unrestricted()), at(format!("{}/old", secure.url)));
    redirect(&secure, &plain.put("w", "abc").from);
    assert_has(&host.refusal(&old).await, "redirects to an address without TLS");
    assert!(plain.seen().is_empty());
    redirect(&secure, "/old");
    assert_has(&host.refusal(&old).await, "redirects more than");
}

#[tokio::test]
async fn plain_http_reaches_only_the_servers_that_are_allowed() {
    let (allowed, other) = (Server::start().await, Server::start().await);
    let address = |server: &Server| server.url.replace("http://", "");
    let host = trusting(Rules { plain_http: vec![address(&allowed)], ..Rules::default() });
    assert_eq!(host.read(&allowed.put("w", "abc")).await, b"abc");
    let direct = other.put_for_each_source("w", "abc");
    redirect(&allowed, &direct[0].from);
    for artifact in direct.into_iter().chain([at(format!("{}/old", allowed.url))]) {
        assert_has(&host.refusal(&artifact).await, &format!("--allow-http {}", address(&other)));
    }
    assert!(other.seen().is_empty());
}

#[tokio::test]
async fn messages_show_no_signature_or_token() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = at(format!("{}?signature=hunter2", server.put("w", "abc").from));
    let replies: [fn() -> Reply; 4] =
        [|| status(403), || status(500), || status(418), || Reply::CutAfter(0)];
    for reply in replies {
        server.behave(move |_| reply());
        for secret in ["hunter2", "hunter2\nhunter2"] {
            let message = host.fetch_as("p", &artifact, Some(secret)).await.unwrap_err();
            assert!(message.contains("/b/w: ") && !message.contains("hunter2"), "{message}");
        }
        assert_eq!(server.seen()[0].query["signature"], "hunter2");
    }
}

#[tokio::test]
async fn a_file_without_a_version_is_reused_only_while_it_is_held() {
    let (host, server) = (Host::new(), Server::start().await);
    server.behave(|_| Reply::Chunked);
    let artifact = server.put("w", content(1, 3 * PIECE));
    let held = host.fetch(&artifact).await;
    server.put("w", "new");
    assert!(host.read(&artifact).await == content(1, 3 * PIECE));
    drop(held);
    assert_eq!(host.read(&artifact).await, b"new");
}

#[tokio::test]
async fn an_escaped_name_is_decoded_unless_it_would_be_a_path() {
    let (host, server) = (Host::new(), Server::start().await);
    for (key, escaped, name) in [("a b", "a%20b", "a b"), ("../x", "..%2Fx", "..%2Fx")] {
        server.put(key, "abc");
        let held = host.fetch(&at(format!("{}/b/{escaped}", server.url))).await;
        assert!(held.path().ends_with(format!("files/{name}")), "{held:?}");
    }
}
