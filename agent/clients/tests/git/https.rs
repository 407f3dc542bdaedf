use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use base64::Engine;
use quorate_clients::git::{Auth, Error, Mirror, Remote};

use quorate_core::tree::Tree;

use crate::origin::*;
use crate::server::{Ca, Identity, Reply, Request, Server};

pub const TOKEN: &str = "s3cret-t0ken";

pub fn forge(origin: &Origin, identity: &Identity) -> Server {
    let root = origin.path("");
    let login = format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("bot:{TOKEN}")));
    Server::start(identity, move |request| match request.header("authorization") == login {
        true => http_backend(&root, request),
        false => Reply::new("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"", ""),
    })
}

fn http_backend(root: &Path, request: &Request) -> Reply {
    let mut backend = git_command()
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "bot")])
        .envs([
            ("REQUEST_METHOD", &request.method),
            ("PATH_INFO", &request.path),
            ("QUERY_STRING", &request.query),
        ])
        .env("CONTENT_TYPE", request.header("content-type"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    backend.stdin.take().unwrap().write_all(&request.body).unwrap();
    let output = backend.wait_with_output().unwrap().stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let headers = str::from_utf8(&output[..end]).unwrap();
    let head = headers.strip_prefix("Status: ").map_or_else(|| format!("200 OK\r\n{headers}"), Into::into);
    Reply::With(head, output[end + 4..].into())
}

fn mirror(origin: &Origin, server: &Server, ca: Option<&Ca>, token: &str) -> Mirror {
    fs::write(origin.path("token"), format!("{token}\n")).unwrap();
    let remote = Remote {
        auth: Auth::Token { token_file: origin.path("token"), username: Some("bot".into()) },
        ca_file: ca.map(|ca| fs::write(origin.path("ca"), ca.pem()).map(|()| origin.path("ca")).unwrap()),
        ..Remote::new(format!("{}/origin.git", server.url))
    };
    Mirror::open(&origin.path("state"), remote).unwrap()
}

#[test]
fn what_has_been_fetched_is_never_sent_again_however_much_status_has_come_since() {
    let Some(origin) = Origin::new() else { return };
    let ca = Ca::new();
    let server = forge(&origin, &ca.issue("127.0.0.1"));
    let (daemons, large) = (mirror(&origin, &server, Some(&ca), TOKEN), noise(1 << 20));
    // Dated so that every commit of status is newer.
    origin.push_dated("main", "large", &large, "2020-01-01T00:00:00Z");
    daemons.fetch(&["main", STATUS]).unwrap();
    (0..25).for_each(|count| drop(commit(&daemons, "status", &[("status.yaml", &count.to_string())])));
    assert!(push(&daemons).unwrap().sent);
    let heads = [origin.push("main", "a", "1"), origin.push(STATUS, "b", "1")].map(Some);

    let remote = Remote {
        auth: Auth::Token { token_file: origin.path("token"), username: Some("bot".into()) },
        ca_file: Some(origin.path("ca")),
        ..Remote::new(format!("{}/origin.git", server.url))
    };
    let commands = Mirror::scratch(&origin.path("scratch"), remote, Some(&daemons)).unwrap();
    for mirror in [commands, daemons] {
        assert_eq!(mirror.fetching_at_most(large.len() / 10).fetch(&["main", STATUS]).unwrap(), heads);
        assert_eq!(mirror.tree(heads[0].as_ref().unwrap()).unwrap().entry("large"), file(&large));
    }
}

fn logins(server: &Server) -> usize {
    server.requests().iter().filter(|request| !request.header("authorization").is_empty()).count()
}

#[test]
fn a_remote_is_followed_with_a_token_and_a_private_ca() {
    let ca = Ca::new();
    for identity in [ca.issue("127.0.0.1"), ca.intermediate().issue("127.0.0.1")] {
        let Some(origin) = Origin::new() else { return };
        let server = forge(&origin, &identity);
        crate::fetching::follows_the_remote(&origin, &mirror(&origin, &server, Some(&ca), TOKEN));
    }
}

#[test]
fn a_server_that_is_not_trusted_gets_no_request() {
    let Some(origin) = Origin::new() else { return };
    let (ca, other) = (Ca::new(), Ca::new());
    for (identity, trusted) in [
        (ca.issue("127.0.0.1"), None),
        (ca.issue("127.0.0.1"), Some(&other)),
        (ca.intermediate().issue("127.0.0.1"), Some(&other)),
        (ca.issue("elsewhere.test"), Some(&ca)),
    ] {
        let server = forge(&origin, &identity);
        let error = mirror(&origin, &server, trusted, TOKEN).fetch(&["main"]).unwrap_err();
        assert!(matches!(error, Error::Certificate { .. }), "{error}");
        assert!(server.requests().is_empty());
    }
}

#[test]
fn a_wrong_token_is_offered_once_and_a_new_one_needs_no_restart() {
    let Some(origin) = Origin::new() else { return };
    let ca = Ca::new();
    let server = forge(&origin, &ca.issue("127.0.0.1"));
    let mirror = mirror(&origin, &server, Some(&ca), "hunter2");
    let error = mirror.fetch(&["main"]).unwrap_err();
    assert!(matches!(error, Error::Authentication { .. }), "{error}");
    assert!(!format!("{error} {error:?} {mirror:?}").contains("hunter2"));
    assert_eq!(logins(&server), 1);

    fs::write(origin.path("token"), TOKEN).unwrap();
    assert_eq!(mirror.fetch(&["main"]).unwrap(), [None]);
}

#[test]
fn a_redirect_does_not_take_the_token_to_another_server() {
    let Some(origin) = Origin::new() else { return };
    let ca = Ca::new();
    let other = forge(&origin, &ca.issue("127.0.0.1"));
    let head = format!("302 Found\r\nLocation: {}/origin.git/info/refs?service=git-upload-pack", other.url);
    let server = Server::start(&ca.issue("127.0.0.1"), move |_| Reply::new(&head, ""));
    assert!(mirror(&origin, &server, Some(&ca), TOKEN).fetch(&["main"]).is_err());
    assert_eq!(logins(&other), 0);
}
