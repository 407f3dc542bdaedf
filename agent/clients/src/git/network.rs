//! Fetching and pushing over SSH and HTTPS.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use git2::cert::Cert;
use git2::{
    AutotagOption, CertificateCheckStatus, Cred, CredentialType, ErrorClass, ErrorCode, FetchOptions, Oid,
    Progress, PushOptions, RemoteCallbacks, RemoteHead, RemoteRedirect, Repository,
};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};

use super::authority::Authority;
use super::error::is_local;
use super::refs::{Branch, Sent, Shown};
use super::remote::Location;
use super::{Auth, Error, Remote, Result, known_hosts};

/// Ends a transfer that trickles, which the limit on silence never would. Ample for a first clone.
const TRANSFER_LIMIT: Duration = Duration::from_secs(600);

/// Enough of what the server printed to hold a hook's reason.
const SERVER_TEXT_BYTES: usize = 2048;

/// What forges expect as the SSH user, and accept beside a token.
const DEFAULT_USERNAME: &str = "git";

/// A name under which no server offers anything.
const NO_REF: &str = "refs/quorate/nothing";

/// Downloads the branches' commits and returns their heads. It moves no ref.
pub(super) fn fetch(
    repo: &Repository,
    remote: &Remote,
    location: &Location,
    branches: &[Branch],
    max_bytes: usize,
) -> Result<Vec<Option<Oid>>> {
    let mut heads = Vec::new();
    while let Some(rest) = branches.get(heads.len()..).filter(|rest| !rest.is_empty()) {
        heads.extend(fetch_one(repo, Session::start(remote, location)?, rest, max_bytes)?);
    }
    Ok(heads)
}

/// Downloads the first of `branches` that has news, and gives the heads up to the second.
///
/// libgit2 names only our 20 newest commits to the server. Were those all another branch's, as after 20 commits of
/// status, the server would send this one's whole history again. So it is shown one branch's commits at a time.
fn fetch_one(
    repo: &Repository,
    session: Session,
    branches: &[Branch],
    max_bytes: usize,
) -> Result<Vec<Option<Oid>>> {
    let options = || {
        session.fetch_options(|progress| {
            let is_within = progress.received_bytes() <= max_bytes;
            if !is_within {
                session.break_off(Error::TooLarge(max_bytes));
            }
            is_within
        })
    };
    let shown = Shown::in_namespace(repo)?;
    let mut server = shown.repo.remote_anonymous(&session.remote.url)?;
    server.download(&[NO_REF], Some(&mut options())).map_err(|error| session.explain(error))?;
    let (offered, objects) = (by_name(server.list()?), repo.odb()?);
    let mut heads = Vec::from_iter(branches.iter().map(|branch| offered.get(&branch.on_remote()).copied()));
    let mut with_news =
        (0..heads.len()).filter(|index| heads[*index].is_some_and(|head| !objects.exists(head)));
    let (first, second) = (with_news.next(), with_news.next());
    if let Some(branch) = first.map(|index| &branches[index]) {
        shown.show(repo, branch)?;
        server
            .download(&[branch.on_remote()], Some(&mut options()))
            .map_err(|error| session.explain(error))?;
    }
    heads.truncate(second.unwrap_or(usize::MAX));
    Ok(heads)
}

/// The server's refs. It downloads nothing.
pub(super) fn list(repo: &Repository, remote: &Remote, location: &Location) -> Result<BTreeMap<String, Oid>> {
    let session = Session::start(remote, location)?;
    let mut options = session.fetch_options(|_| true);
    let mut server = repo.remote_anonymous(&remote.url)?;
    // Only connecting would do, but that call takes no options, and so would follow redirects.
    server.download(&[NO_REF], Some(&mut options)).map_err(|error| session.explain(error))?;
    Ok(by_name(server.list()?))
}

/// Leaves out names that are not UTF-8. git2 panics on one, and offers no other way to read it.
fn by_name(offered: &[RemoteHead<'_>]) -> BTreeMap<String, Oid> {
    let name = |head: &RemoteHead<'_>| catch_unwind(AssertUnwindSafe(|| head.name().to_owned())).ok();
    offered.iter().filter_map(|head| Some((name(head)?, head.oid()))).collect()
}

/// Moves the remote branch from `from` to its descendant `to`.
pub(super) fn push(
    repo: &Repository,
    remote: &Remote,
    location: &Location,
    branch: &Branch,
    from: Option<Oid>,
    to: Oid,
) -> Result<Sent> {
    let session = Session::start(remote, location)?;
    let verdict = RefCell::new(None);
    let mut callbacks = session.callbacks();
    callbacks.push_negotiation(|updates| {
        if updates.iter().all(|update| update.src() == from.unwrap_or(Oid::ZERO_SHA1)) {
            return Ok(());
        }
        verdict.replace(Some(Sent::Raced));
        Err(git2::Error::from_str("the branch moved"))
    });
    callbacks.push_update_reference(|_, refusal| {
        verdict.replace(Some(refusal.map_or(Sent::Accepted, |why| Sent::Refused(why.to_owned()))));
        Ok(())
    });
    let mut options = PushOptions::new();
    options.remote_callbacks(callbacks).follow_redirects(RemoteRedirect::None);
    let refspec = format!("{to}:{}", branch.on_remote());
    let result = repo.remote_anonymous(&remote.url)?.push(&[refspec], Some(&mut options));
    match (verdict.take(), result) {
        (Some(Sent::Refused(why)), _) => Ok(Sent::Refused(session.with_server_text(&why))),
        (Some(sent), _) => Ok(sent),
        (None, Err(error)) => Err(session.explain(error)),
        (None, Ok(())) => Err(session.explain(git2::Error::from_str("it did not confirm the push"))),
    }
}

/// Opens the conversation of a push, and sends nothing.
pub(super) fn open_push(repo: &Repository, remote: &Remote, location: &Location) -> Result<()> {
    let session = Session::start(remote, location)?;
    let mut server = repo.remote_anonymous(&remote.url)?;
    let opened = server.connect_auth(git2::Direction::Push, Some(session.callbacks()), None).map(drop);
    opened.map_err(|error| session.explain(error))
}

/// One conversation with the server. libgit2 replaces the text of a callback's error, so the reason
/// for breaking off is kept here.
struct Session<'a> {
    remote: &'a Remote,
    location: &'a Location,
    started: Instant,
    secret: Option<SecretString>,
    secret_offered: Cell<bool>,
    reason: RefCell<Option<Error>>,
    server_text: RefCell<Vec<u8>>,
    _limit: RwLockReadGuard<'static, c_int>,
}

impl<'a> Session<'a> {
    fn start(remote: &'a Remote, location: &'a Location) -> Result<Self> {
        let secret = match &remote.auth {
            Auth::None => None,
            Auth::Ssh { key_file, .. } => {
                Some(read_secret("sshKeyFile", key_file, crate::file::text(key_file))?)
            }
            Auth::Token { token_file, .. } => {
                Some(read_secret("tokenFile", token_file, crate::file::line(token_file))?)
            }
        };
        let limit = limit_silence(remote.timeout)?;
        Ok(Self {
            remote,
            location,
            started: Instant::now(),
            secret,
            secret_offered: Cell::new(false),
            reason: RefCell::new(None),
            server_text: RefCell::default(),
            _limit: limit,
        })
    }

    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let mut callbacks = RemoteCallbacks::new();
        callbacks
            .certificate_check(|certificate, _| self.check_server(certificate).map_err(|e| self.break_off(e)))
            .credentials(|url, user, wanted| {
                self.credentials(url, user, wanted).map_err(|e| self.break_off(e))
            })
            .sideband_progress(|text| {
                let mut kept = self.server_text.borrow_mut();
                if kept.len() < SERVER_TEXT_BYTES {
                    kept.extend_from_slice(text);
                }
                self.in_time()
            });
        callbacks
    }

    fn fetch_options<'s>(&'s self, may_go_on: impl Fn(Progress<'_>) -> bool + 's) -> FetchOptions<'s> {
        let (mut callbacks, mut options) = (self.callbacks(), FetchOptions::new());
        callbacks.transfer_progress(move |progress| may_go_on(progress) && self.in_time());
        options
            .remote_callbacks(callbacks)
            .download_tags(AutotagOption::None)
            .follow_redirects(RemoteRedirect::None);
        options
    }

    fn break_off(&self, reason: Error) -> git2::Error {
        self.reason.replace(Some(reason));
        git2::Error::from_str("broken off")
    }

    fn in_time(&self) -> bool {
        self.started.elapsed() < TRANSFER_LIMIT.max(self.remote.timeout)
    }

    fn check_server(&self, certificate: &Cert<'_>) -> Result<CertificateCheckStatus> {
        match (self.location, &self.remote.ca_file) {
            (Location::Ssh { host, port }, _) => {
                let key = certificate.as_hostkey().and_then(|key| key.hostkey());
                let key = key.ok_or_else(|| self.transport("it showed no host key"))?;
                known_hosts::check(&self.known_hosts_file()?, host, *port, key)?;
            }
            (Location::Http { host, port, .. }, Some(ca_file)) => {
                let leaf = certificate.as_x509().ok_or_else(|| self.transport("it showed no certificate"))?;
                Authority::load(ca_file)?
                    .check(leaf.data(), host, *port, self.remote.timeout)
                    .map_err(|why| Error::Certificate { url: self.remote.url.clone(), why })?;
            }
            _ => return Ok(CertificateCheckStatus::CertificatePassthrough),
        }
        Ok(CertificateCheckStatus::CertificateOk)
    }

    fn known_hosts_file(&self) -> Result<PathBuf> {
        if let Auth::Ssh { known_hosts_file: Some(file), .. } = &self.remote.auth {
            return Ok(file.clone());
        }
        std::env::home_dir().map(|home| home.join(".ssh/known_hosts")).ok_or_else(|| Error::File {
            setting: "knownHostsFile",
            path: "~/.ssh/known_hosts".into(),
            why: "this user has no home. Name a file".into(),
        })
    }

    /// Offers the secret once: libgit2 would go on asking, and servers lock out those who keep trying.
    fn credentials(&self, url: &str, user: Option<&str>, wanted: CredentialType) -> Result<Cred> {
        // Even with redirects off, libgit2 follows one to another port of the same host.
        if matches!(self.location, Location::Http { .. })
            && Location::parse(url).ok().as_ref() != Some(self.location)
        {
            return Err(self.transport("it redirects to another server, which is not given the token"));
        }
        let user = user.unwrap_or(DEFAULT_USERNAME);
        if wanted.contains(CredentialType::USERNAME) {
            return Ok(Cred::username(user)?);
        }
        let secret = self.secret.as_ref().filter(|_| !self.secret_offered.replace(true));
        match (&self.remote.auth, self.location, secret.map(ExposeSecret::expose_secret)) {
            (Auth::Ssh { .. }, Location::Ssh { .. }, Some(key))
                if wanted.contains(CredentialType::SSH_MEMORY) =>
            {
                let key = SecretString::from(format!("{key}\n"));
                Ok(Cred::ssh_key_from_memory(user, None, key.expose_secret(), None)?)
            }
            (Auth::Token { username, .. }, Location::Http { .. }, Some(token))
                if wanted.contains(CredentialType::USER_PASS_PLAINTEXT) =>
            {
                Ok(Cred::userpass_plaintext(username.as_deref().unwrap_or(user), token)?)
            }
            _ => Err(self.not_let_in()),
        }
    }

    fn not_let_in(&self) -> Error {
        let remedy = match (&self.remote.auth, self.location) {
            (Auth::Ssh { key_file, .. }, Location::Ssh { .. }) => format!(
                "check that {} is a private key with no passphrase, and add its public key to the \
                 repository as a deploy key that may write",
                key_file.display()
            ),
            (Auth::Token { token_file, .. }, Location::Http { .. }) => format!(
                "check `username`, and that the token in {} has not expired and may read and write the \
                 repository",
                token_file.display()
            ),
            (_, Location::Ssh { .. }) => "an SSH URL needs `sshKeyFile`".into(),
            _ => "it wants a login. Set `tokenFile`".into(),
        };
        Error::Authentication { url: self.remote.url.clone(), remedy }
    }

    fn explain(&self, error: git2::Error) -> Error {
        if let Some(reason) = self.reason.take() {
            return reason;
        }
        if is_local(&error) && self.in_time() {
            return error.into();
        }
        let url = self.remote.url.clone();
        let text = error.message().to_ascii_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        // OpenSSL and libssh2 each have their own words for a socket that timed out.
        let silent = says(&["timed out", "timeout", "resource temporarily unavailable"]);
        if error.code() == ErrorCode::Timeout || silent || !self.in_time() {
            Error::TimedOut { url }
        } else if error.code() == ErrorCode::Certificate
            || (error.class() == ErrorClass::Ssl && says(&["certificate"]))
        {
            Error::Certificate { url, why: error.message().to_owned() }
        } else if error.code() == ErrorCode::Auth || says(&["failed to authenticate", "status code: 403"]) {
            self.not_let_in()
        } else {
            self.transport(&self.printable(error.message()))
        }
    }

    fn transport(&self, why: &str) -> Error {
        Error::Transport { url: self.remote.url.clone(), why: why.to_owned() }
    }

    fn with_server_text(&self, why: &str) -> String {
        match self.printable(&String::from_utf8_lossy(&self.server_text.borrow())) {
            text if text.is_empty() => self.printable(why),
            text => format!("{} ({text})", self.printable(why)),
        }
    }

    /// The server's words on one line, without our secret should it echo that.
    fn printable(&self, text: &str) -> String {
        let text = match &self.secret {
            Some(secret) => text.replace(secret.expose_secret(), "<hidden>"),
            None => text.to_owned(),
        };
        quorate_core::text::one_line(&text, SERVER_TEXT_BYTES)
    }
}

fn read_secret(
    setting: &'static str,
    file: &Path,
    read: std::io::Result<Zeroizing<String>>,
) -> Result<SecretString> {
    let unusable = |why: String| Error::File { setting, path: file.into(), why };
    match read.map_err(|error| unusable(error.to_string()))?.trim() {
        secret if secret.is_empty() || secret.contains('\0') => {
            Err(unusable("it is empty or not text".into()))
        }
        secret => Ok(secret.into()),
    }
}

/// Sets libgit2's time limits, without which a stalled server hangs a call for ever. They are
/// process-wide, so the guard keeps them at this value for as long as a session runs.
#[allow(unsafe_code)]
fn limit_silence(limit: Duration) -> Result<RwLockReadGuard<'static, c_int>> {
    static IN_FORCE_MS: RwLock<c_int> = RwLock::new(0);
    // Zero would mean no limit.
    let wanted = c_int::try_from(limit.as_millis()).unwrap_or(c_int::MAX).max(1);
    let in_force = IN_FORCE_MS.read().unwrap_or_else(PoisonError::into_inner);
    if *in_force == wanted {
        return Ok(in_force);
    }
    drop(in_force);
    let mut in_force = IN_FORCE_MS.write().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: these write two C globals that libgit2 reads only when it uses the network. All such use
    // is within a `Session`, which holds the read lock, and we hold the write lock.
    unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(wanted)?;
        git2::opts::set_server_timeout_in_milliseconds(wanted)?;
    }
    *in_force = wanted;
    Ok(RwLockWriteGuard::downgrade(in_force))
}
