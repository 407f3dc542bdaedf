//! A real etcd member that asks for a client certificate, as RKE2's does. OpenSSL signs its own with our CA.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use quorate_clients::etcd::{Error, Etcd};
use quorate_core::observed::{self, EtcdView};
use quorate_core::secrets::Authority;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{RKE2_SECRETS, skip, until};

/// Small enough for a test to fill.
pub const QUOTA_BYTES: usize = 1 << 20;

pub struct Member {
    pub name: &'static str,
    pub peer_url: String,
    port: u16,
    programs: [PathBuf; 2],
    process: Option<Child>,
    folder: TempDir,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}

/// From below the range that the kernel hands out, so that nobody is given it before etcd has taken it.
pub fn free_port() -> u16 {
    static DRAWN: AtomicU32 = AtomicU32::new(0);
    let draw =
        || 20_000 + ((std::process::id() * 64 + DRAWN.fetch_add(1, Ordering::Relaxed)) % 10_000) as u16;
    std::iter::repeat_with(draw).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl Member {
    pub fn new(name: &'static str, port: u16) -> Option<Self> {
        let (programs, folder) = ([skip::tool("etcd")?, skip::tool("etcdctl")?], TempDir::new().unwrap());
        let Authority { certificate, key } = &RKE2_SECRETS.etcd_server;
        fs::write(folder.path().join("ca.crt"), certificate.expose_text()).unwrap();
        fs::write(folder.path().join("ca.key"), key.expose_text()).unwrap();
        let sign = "req -x509 -CA ca.crt -CAkey ca.key -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=etcd \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out crt";
        let mut openssl = Command::new(skip::tool("openssl")?);
        let signed = openssl.args(sign.split_whitespace()).current_dir(&folder).output().unwrap();
        assert!(signed.status.success(), "{signed:?}");
        let peer_url = format!("http://127.0.0.1:{}", free_port());
        Some(Self { name, peer_url, port, programs, process: None, folder })
    }

    pub async fn found_on(port: u16) -> Option<Self> {
        let mut member = Self::new("first", port)?;
        member.start(None);
        member.view().await;
        Some(member)
    }

    pub fn start(&mut self, joins: Option<&Self>) {
        let Self { name, peer_url, port, .. } = &*self;
        let others = joins.map(|it| format!(",{}={} --initial-cluster-state=existing", it.name, it.peer_url));
        let arguments = format!(
            "--name={name} --data-dir=data --unsafe-no-fsync --quota-backend-bytes={QUOTA_BYTES} \
             --listen-client-urls=https://127.0.0.1:{port} --advertise-client-urls=https://127.0.0.1:{port} \
             --client-cert-auth --trusted-ca-file=ca.crt --cert-file=crt --key-file=key \
             --listen-client-http-urls=https://127.0.0.1:{} \
             --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} --initial-cluster={name}={peer_url}{}",
            free_port(),
            others.unwrap_or_default()
        );
        let mut etcd = Command::new(&self.programs[0]);
        etcd.args(arguments.split_whitespace()).env_clear().current_dir(&self.folder);
        self.process = Some(etcd.stderr(File::create(self.file("log")).unwrap()).spawn().unwrap());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            drop((process.kill(), process.wait()));
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn etcdctl(&self, words: &[&str]) -> Result<String, String> {
        let mut etcdctl = Command::new(&self.programs[1]);
        etcdctl
            .arg(format!("--endpoints=https://127.0.0.1:{}", self.port))
            .env_clear()
            .current_dir(&self.folder);
        let output =
            etcdctl.args(["--cacert=ca.crt", "--cert=crt", "--key=key"]).args(words).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    pub async fn connect_as(&self, authority: &Authority) -> Result<Etcd, Error> {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await;
        Etcd::over(stream.map_err(|error| Error::Connect(error.to_string()))?, authority).await
    }

    pub async fn client(&self) -> Result<Etcd, Error> {
        self.connect_as(&RKE2_SECRETS.etcd_server).await
    }

    pub async fn health(&self) -> Result<observed::Etcd, Error> {
        self.client().await?.health().await
    }

    /// Once it is healthy.
    pub async fn view(&self) -> EtcdView {
        let ask = async || match self.health().await {
            Ok(observed::Etcd::Healthy(view)) => Ok(view),
            other => Err(other),
        };
        until("it is healthy", ask).await
    }
}
