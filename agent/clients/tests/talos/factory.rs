//! The Image Factory client, against a server that gives one canned answer.

use quorate_clients::factory::{Error, Factory, missing_extensions};
use quorate_core::render::talos::Schematic;
use quorate_core::version::Version;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// The task ends with the request's first line and its body. With no status, the server just hangs up.
async fn answering(status: Option<u16>, body: &str) -> (Factory, JoinHandle<(String, String)>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let response =
        status.map(|status| format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    let server = tokio::spawn(async move {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body).await.unwrap();
        stream.write_all(response.unwrap_or_default().as_bytes()).await.unwrap();
        (head.lines().next().unwrap().to_owned(), String::from_utf8(body).unwrap())
    });
    (Factory::new(&url, None).unwrap(), server)
}

#[tokio::test]
async fn the_id_that_the_factory_returns_wins() {
    let id = "ab".repeat(32);
    let (factory, server) = answering(Some(201), &format!(r#"{{"id": "{id}", "schematic": "x"}}"#)).await;
    assert_eq!(factory.register(&Schematic::default()).await.unwrap().as_str(), id);
    assert_eq!(
        server.await.unwrap(),
        ("POST /schematics HTTP/1.1".into(), Schematic::default().canonical().unwrap())
    );
}

#[tokio::test]
async fn versions_are_sorted_and_final() {
    let (factory, _) = answering(Some(200), r#"["v1.10.0", "v1.11.0-beta.1", "v1.9.5"]"#).await;
    assert_eq!(factory.versions().await.unwrap(), [Version::new(1, 9, 5), Version::new(1, 10, 0)]);
}

#[tokio::test]
async fn a_renamed_extension_is_not_missing() {
    let (factory, server) = answering(Some(200), r#"[{"name": "siderolabs/i915", "ref": "x"}]"#).await;
    let available = factory.extensions(Version::new(1, 12, 6)).await.unwrap();
    assert_eq!(server.await.unwrap().0, "GET /version/v1.12.6/extensions/official HTTP/1.1");

    let wanted = ["siderolabs/i915", "siderolabs/i915-ucode", "siderolabs/gasket"].map(String::from);
    let schematic = Schematic::default().with_extensions(&wanted).unwrap();
    assert_eq!(
        missing_extensions(&schematic, &available),
        ["siderolabs/qemu-guest-agent", "siderolabs/gasket"]
    );
}

#[tokio::test]
async fn an_error_says_whether_a_retry_can_help() {
    for (status, transient, says) in [
        (None, true, "did not answer"),
        (Some(503), true, "some reason"),
        (Some(429), true, "429"),
        (Some(400), false, "some reason"),
        (Some(200), false, "check `imageFactory`"),
    ] {
        let error = answering(status, "some\nreason\n").await.0.versions().await.unwrap_err();
        assert_eq!(error.is_passing(), transient, "{error}");
        assert!(error.to_string().contains(says), "{error}");
    }
}

#[test]
fn the_url_is_a_bare_origin() {
    let new = |url: &str, ca| Factory::new(&url.parse().unwrap(), ca);
    let (factory, id) = (new("https://127.0.0.1:8443", None).unwrap(), Schematic::default().id());
    assert_eq!(factory.host(), "127.0.0.1:8443");
    assert_eq!(
        factory.disk_image_url(&id, Version::new(1, 12, 6), false).as_str(),
        format!("https://127.0.0.1:8443/image/{id}/v1.12.6/nocloud-amd64.qcow2")
    );
    for url in ["https://me:hunter2@127.0.0.1", "https://127.0.0.1/path", "ftp://127.0.0.1"] {
        assert!(matches!(new(url, None), Err(Error::Settings(why)) if !why.contains("hunter2")), "{url}");
    }
    assert!(matches!(new("https://127.0.0.1", Some(b"not PEM")), Err(Error::Settings(_))));
}
