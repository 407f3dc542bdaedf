//! Servers that take a connection and say nothing, or break off in mid-answer. Git and Talos have their own tests.
//!
//! The time limits are the real ones, so all clients wait side by side.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use futures::{FutureExt, TryFutureExt};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use quorate_clients::factory::Factory;
use quorate_clients::harvester::Harvester;
use quorate_clients::kubernetes::{Bearer, Kubernetes};
use quorate_clients::notifications::Channel;
use quorate_clients::proxmox::{Proxmox, Trust};
use quorate_clients::route53::Route53;
use quorate_clients::snapshots::Store;
use quorate_clients::ssh::{self, Ssh};
use quorate_clients::{download, tls};
use quorate_core::config;
use quorate_core::notice::{Event, Notice};
use quorate_core::render::cloud::Secrets;
use quorate_core::render::harvester::Kind;
use quorate_core::status::Phase;
use rustls::ServerConfig;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use url::Url;

use crate::server::Ca;

/// Only there so that a broken test ends.
const GIVE_UP_AFTER: Duration = Duration::from_mins(4);
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

static CA: LazyLock<Ca> = LazyLock::new(Ca::new);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Silent,
    CutInHead,
    CutInBody,
    StalledInBody,
}

fn acceptor(protocols: &[&str]) -> TlsAcceptor {
    let identity = CA.issue("127.0.0.1");
    let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let key = identity.key.serialize_der().try_into().unwrap();
    let mut config = builder.unwrap().with_no_client_auth().with_single_cert(identity.chain, key).unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
    Arc::new(config).into()
}

async fn listen() -> (SocketAddr, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (listener.local_addr().unwrap(), listener)
}

/// It speaks HTTP, with or without TLS.
async fn server(fault: Fault) -> SocketAddr {
    let ((address, listener), tls) = (listen().await, acceptor(&[]));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let tls = tls.clone();
            tokio::spawn(async move {
                let mut first = [0];
                match socket.peek(&mut first).await? {
                    _ if fault == Fault::Silent => std::future::pending().await,
                    _ if first == [HANDSHAKE] => answer_in_part(tls.accept(socket).await?, fault).await,
                    _ => answer_in_part(socket, fault).await,
                }
            });
        }
    });
    address
}

async fn answer_in_part(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    fault: Fault,
) -> std::io::Result<()> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    // What arrives of the body is sound JSON, and an empty list.
    let answer = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n[]";
    stream.write_all(if fault == Fault::CutInHead { &answer[..20] } else { answer }).await?;
    if fault == Fault::StalledInBody { stream.flush().await } else { stream.shutdown().await }?;
    stream.read_to_end(&mut Vec::new()).await.map(drop)
}

/// Each client's error must be a passing one, and name its party.
async fn each_client_gives_up(fault: Fault) {
    let (address, dir) = (server(fault).await, tempfile::tempdir().unwrap());
    let secure: Url = format!("https://{address}").parse().unwrap();
    // For those that trust only the system's CAs.
    let public =
        if fault == Fault::Silent { secure.clone() } else { format!("http://{address}").parse().unwrap() };
    let file = |name: &str, text: &str| {
        fs::write(dir.path().join(name), text).map(|()| dir.path().join(name)).unwrap()
    };
    let (ca, keys) = (file("ca", &CA.pem()), file("keys", "aws_access_key_id=a\naws_secret_access_key=b"));
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": secure, "certificate-authority": ca}}],
        "users": [{"name": "it", "user": {"token": "token"}}],
    });

    let proxmox = Proxmox::new(&[&secure], "agent@pve!main=hunter2".into(), Trust::Ca(CA.pem())).unwrap();
    let (admin, urls) = (CA.issue("admin"), [&secure]);
    let (ca_pem, key) = (CA.pem(), admin.key.serialize_pem().into());
    let rancher = Bearer { server: secure.clone(), token: "token".into(), ca: Some(CA.pem()) };
    let kubeconfig_file = file("kubeconfig", &kubeconfig.to_string());
    let harvester =
        Harvester::new(&config::Harvester { kubeconfig_file, namespace: "default".parse().unwrap() })
            .unwrap();
    let factory = Factory::new(&secure, Some(ca_pem.as_bytes())).unwrap();
    let route53 = config::Route53 { credentials_file: keys.clone(), endpoint: public.clone() };
    let route53 = Route53::new(&route53).unwrap();
    let bucket = config::S3 {
        endpoint: secure.clone(),
        bucket: "backups".into(),
        credentials_file: keys,
        region: None,
        prefix: String::new(),
        ca_file: Some(ca),
    };
    let (store, prod) = (Store::open(&config::Snapshots::S3(bucket)).unwrap(), "prod".parse().unwrap());
    let channel = Channel::new(public.as_str(), config::NotifyFormat::Json).unwrap();
    let (agent, cluster) = ("homelab".parse().unwrap(), "prod".parse().unwrap());
    let notice =
        Notice { event: Event::Held, cluster, phase: Phase::Held, revision: None, message: "held".into() };

    type Call<'a> = (&'a str, LocalBoxFuture<'a, Result<(), (bool, String)>>);
    macro_rules! call {
        ($says:literal, $call:expr, $is_passing:ident) => {
            (
                $says,
                $call.map_ok(drop).map_err(|error| (error.$is_passing(), error.to_string())).boxed_local(),
            )
        };
    }
    let mut calls: Vec<Call> = vec![
        call!("no Proxmox endpoint answers", proxmox.cluster_status(), is_passing),
        call!(
            "no Kubernetes API",
            Kubernetes::connect(&urls, &ca_pem, &admin.certificate_pem, &key),
            is_passing
        ),
        call!("no Kubernetes API", Kubernetes::through(rancher), is_passing),
        call!("Harvester does not answer", harvester.list(Kind::Vm, ""), is_passing),
        call!("Check `imageFactory`", factory.versions(), is_passing),
        call!("cannot download", download::get(&public), is_passing),
        call!("Route 53 does not answer", route53.zones("example.com", Duration::ZERO), is_passing),
        call!("the snapshot store is unavailable", store.list(&prod), is_passing),
    ];
    // A notice is delivered once its head is answered.
    if matches!(fault, Fault::Silent | Fault::CutInHead) {
        calls.push(call!("the server cannot be reached", channel.post(&agent, &notice), is_passing));
    }
    let judge = async |(says, call): Call| match timeout(GIVE_UP_AFTER, call).await {
        Ok(Err((true, error))) if error.contains(says) => None,
        outcome => Some(format!("expected {says:?}, and got {outcome:?}")),
    };
    let wrong = Vec::from_iter(join_all(calls.into_iter().map(judge)).await.into_iter().flatten());
    assert!(wrong.is_empty(), "{fault:?}: {wrong:#?}");
}

#[tokio::test]
async fn each_client_gives_up_on_silence_and_takes_no_part_of_an_answer_for_the_whole() {
    join_all([Fault::Silent, Fault::CutInHead, Fault::CutInBody].map(each_client_gives_up)).await;
}

#[tokio::test]
#[ignore = "waits out the longest limit for an answer, two minutes"]
async fn each_client_gives_up_on_an_answer_that_stalls() {
    each_client_gives_up(Fault::StalledInBody).await;
}

#[tokio::test]
async fn a_connection_that_has_stalled_is_not_used_again_even_if_the_server_offers_http2() {
    let ((address, listener), tls) = (listen().await, acceptor(&["h2", "http/1.1"]));
    let asked = Arc::new(Notify::new());
    let mut stall = Some(asked.clone());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (stream, stall) = (TokioIo::new(tls.accept(socket).await.unwrap()), stall.take());
            let service = hyper::service::service_fn(move |_| {
                let is_stalled = stall.as_ref().map(|asked| asked.notify_one()).is_some();
                async move {
                    if is_stalled {
                        std::future::pending::<()>().await;
                    }
                    Ok::<_, Infallible>(http::Response::new(r#"["v1.12.6"]"#.to_owned()))
                }
            });
            tokio::spawn(async move {
                auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
            });
        }
    });
    let factory =
        Factory::new(&format!("https://{address}").parse().unwrap(), Some(CA.pem().as_bytes())).unwrap();
    // The call is dropped, as its time limit would drop it.
    tokio::select! {
        versions = factory.versions() => panic!("{versions:?}"),
        () = asked.notified() => {}
    }
    assert_eq!(factory.versions().await.unwrap(), ["v1.12.6".parse().unwrap()]);
}

#[tokio::test]
async fn ssh_gives_up_on_a_machine_that_hangs_in_the_key_exchange_and_keeps_no_socket() {
    let ((address, listener), key) = (listen().await, Secrets::placeholders().agent_key().0);
    let hung = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(b"SSH-2.0-OpenSSH_9.2\r\n").await.unwrap();
        timeout(GIVE_UP_AFTER, socket.read_to_end(&mut Vec::new())).await.map(drop)
    };
    let (connected, hung_up) = tokio::join!(Ssh::connect(address, "quorate", &key, Vec::new()), hung);
    assert!(matches!(connected, Err(ssh::Error::Unreachable(why)) if why.contains("no SSH on port")));
    hung_up.unwrap();
}
