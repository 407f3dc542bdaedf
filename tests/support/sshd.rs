//! A real OpenSSH server on loopback, with keys and a config of its own, for the user who runs the tests.
//!
//! We hold the socket and start `sshd -i` for each connection, so no port is raced for and no daemon is
//! left behind.

// Each test target that includes this file uses a different part of it.
#![allow(dead_code, clippy::unwrap_used, clippy::panic)]

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

/// As `ssh-keygen -t` names them. A client with no preference gets the first.
const HOST_KEY_TYPES: [&str; 2] = ["ed25519", "ecdsa"];

pub struct Sshd {
    dir: tempfile::TempDir,
    port: u16,
    user: String,
    stopping: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

impl Sshd {
    /// The error says why this machine cannot run one, for the test to skip with.
    pub fn start() -> Result<Self, String> {
        static LETS_US_IN: OnceLock<Result<(), String>> = OnceLock::new();
        LETS_US_IN.get_or_init(|| Self::listen()?.log_in()).clone()?;
        Self::listen()
    }

    fn log_in(&self) -> Result<(), String> {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-oBatchMode=yes", "-oIdentityAgent=none", "-i"]).arg(self.key_file());
        ssh.arg(format!("-oUserKnownHostsFile={}", self.known_hosts_file().display()));
        ssh.args(["-p", &self.port.to_string(), "-l", &self.user, "127.0.0.1", "true"]);
        run(&mut ssh).map(drop).map_err(|error| {
            format!(
                "sshd runs nothing for {}, whose account may be locked or have no shell: {error}",
                self.user
            )
        })
    }

    fn listen() -> Result<Self, String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().to_owned();
        keygen(&path.join("client"), "ed25519")?;
        let mut config = format!(
            "AuthorizedKeysFile \"{}/client.pub\"\nSetEnv \"PATH={}\" GIT_CONFIG_GLOBAL=/dev/null\n\
             UsePAM no\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
             PermitUserRC no\nDisableForwarding yes\nPidFile none\nLogLevel VERBOSE\n",
            path.display(),
            std::env::var("PATH").unwrap_or_default(),
        );
        for kind in HOST_KEY_TYPES {
            keygen(&path.join(kind), kind)?;
            config += &format!("HostKey \"{}/{kind}\"\n", path.display());
        }
        fs::write(path.join("config"), config).unwrap();
        run(Command::new(program()).args(["-t", "-f"]).arg(path.join("config")))?;
        let user = run(Command::new("id").arg("-un"))?;

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let stopping = Arc::new(AtomicBool::new(false));
        let acceptor = Some(std::thread::spawn({
            let stopping = stopping.clone();
            move || serve(&listener, &path, &stopping)
        }));
        let sshd = Self { dir, port, user, stopping, acceptor };
        fs::write(sshd.known_hosts_file(), sshd.known_hosts_line("ed25519")).unwrap();
        Ok(sshd)
    }

    /// The URL of the repository at an absolute path.
    pub fn url(&self, repository: &Path) -> String {
        format!("ssh://{}@127.0.0.1:{}{}", self.user, self.port, repository.display())
    }

    /// The one private key that is let in.
    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join("client")
    }

    /// A private key that is not let in.
    pub fn stranger_key_file(&self) -> PathBuf {
        let file = self.dir.path().join("stranger");
        keygen(&file, "ed25519").unwrap();
        file
    }

    /// Pins the Ed25519 host key that the server started with.
    pub fn known_hosts_file(&self) -> PathBuf {
        self.dir.path().join("known_hosts")
    }

    /// The line that pins the present host key of a type: `ed25519` or `ecdsa`.
    pub fn known_hosts_line(&self, kind: &str) -> String {
        let key = fs::read_to_string(self.dir.path().join(format!("{kind}.pub"))).unwrap();
        format!("[127.0.0.1]:{} {key}", self.port)
    }

    /// Of the present Ed25519 host key, as `SHA256:...`.
    pub fn fingerprint(&self) -> String {
        let listing = run(Command::new("ssh-keygen").arg("-lf").arg(self.dir.path().join("ed25519.pub")));
        listing.unwrap().split(' ').nth(1).unwrap().to_owned()
    }

    pub fn replace_host_keys(&self) {
        HOST_KEY_TYPES.iter().for_each(|kind| keygen(&self.dir.path().join(kind), kind).unwrap());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // One more connection wakes the acceptor.
        if let (Ok(_wake), Some(acceptor)) =
            (TcpStream::connect(("127.0.0.1", self.port)), self.acceptor.take())
        {
            let _ = acceptor.join();
        }
        if std::thread::panicking() {
            eprintln!("sshd's log:\n{}", self.log());
        }
    }
}

/// sshd must be started by its absolute path. `tests/run` names a copy of its own where the system has none.
fn program() -> PathBuf {
    std::env::var_os("QUORATE_SSHD").map_or_else(|| "/usr/sbin/sshd".into(), PathBuf::from)
}

fn serve(listener: &TcpListener, dir: &Path, stopping: &AtomicBool) {
    let mut sessions = Vec::new();
    for socket in listener.incoming().flatten().take_while(|_| !stopping.load(Ordering::SeqCst)) {
        socket.set_nodelay(true).unwrap();
        let session = Command::new(program())
            .args(["-i", "-e", "-f"])
            .arg(dir.join("config"))
            .stdin(OwnedFd::from(socket.try_clone().unwrap()))
            .stdout(OwnedFd::from(socket))
            .stderr(File::options().append(true).create(true).open(dir.join("log")).unwrap())
            .spawn();
        sessions.push(session.unwrap());
        sessions.retain_mut(|session| matches!(session.try_wait(), Ok(None)));
    }
    for mut session in sessions {
        let _ = session.kill();
        let _ = session.wait();
    }
}

fn keygen(file: &Path, kind: &str) -> Result<(), String> {
    let _ = fs::remove_file(file);
    run(Command::new("ssh-keygen").args(["-q", "-N", "", "-C", "test", "-t", kind, "-f"]).arg(file)).map(drop)
}

fn run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
