use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use quorate_clients::git::{Auth, Error, HostKeyProblem, Mirror, Remote};
use quorate_core::tree::Entry;

use crate::origin::*;
use crate::pushing::push_secret;
use crate::skip::or_skip;
use crate::sshd::Sshd;

fn start() -> Option<(Origin, Sshd)> {
    Some((Origin::new()?, or_skip(Sshd::start())?))
}

fn remote(origin: &Origin, sshd: &Sshd, key_file: PathBuf) -> Remote {
    let auth = Auth::Ssh { key_file, known_hosts_file: Some(sshd.known_hosts_file()) };
    Remote { auth, ..Remote::new(sshd.url(&origin.bare())) }
}

fn mirror(origin: &Origin, sshd: &Sshd) -> Mirror {
    Mirror::open(&origin.path("state"), remote(origin, sshd, sshd.key_file())).unwrap()
}

#[test]
fn a_remote_is_followed_with_a_hashed_known_hosts_file() {
    let Some((origin, sshd)) = start() else { return };
    Command::new("ssh-keygen").arg("-Hf").arg(sshd.known_hosts_file()).output().unwrap();
    assert!(fs::read_to_string(sshd.known_hosts_file()).unwrap().starts_with("|1|"));
    crate::fetching::follows_the_remote(&origin, &mirror(&origin, &sshd));
}

#[test]
fn a_host_key_that_is_not_pinned_is_refused_and_named() {
    let Some((origin, sshd)) = start() else { return };
    let old = sshd.known_hosts_line("ed25519");
    sshd.replace_host_keys();
    let new = sshd.known_hosts_line("ed25519");
    let mirror = mirror(&origin, &sshd);
    for (pins, problem) in [
        (String::new(), HostKeyProblem::Unknown),
        (old, HostKeyProblem::Changed { line: 1 }),
        (format!("{new}@revoked {new}"), HostKeyProblem::Revoked { line: 2 }),
        (sshd.known_hosts_line("ecdsa"), HostKeyProblem::OtherTypes(vec!["ecdsa-sha2-nistp256".into()])),
    ] {
        fs::write(sshd.known_hosts_file(), pins).unwrap();
        let error = mirror.fetch(&["main"]).unwrap_err();
        assert!(matches!(&error, Error::HostKey(refusal) if refusal.problem == problem), "{error}");
        assert!(
            error.to_string().contains(&format!("ssh-ed25519 host key {}", sshd.fingerprint())),
            "{error}"
        );
    }
    assert!(!sshd.log().contains("publickey"));

    // The remedy in the message works as given.
    let message = mirror.fetch(&["main"]).unwrap_err().to_string();
    fs::write(sshd.known_hosts_file(), message.split_once("this line: ").unwrap().1).unwrap();
    assert_eq!(mirror.fetch(&["main"]).unwrap(), [None]);
}

#[test]
fn a_key_that_does_not_work_is_offered_once() {
    let Some((origin, sshd)) = start() else { return };
    fs::write(origin.path("garbage"), "hunter2").unwrap();
    for key_file in [sshd.stranger_key_file(), origin.path("garbage")] {
        let mirror = Mirror::open(&origin.path("state"), remote(&origin, &sshd, key_file)).unwrap();
        let error = mirror.fetch(&["main"]).unwrap_err();
        assert!(matches!(error, Error::Authentication { .. }), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    assert_eq!(sshd.log().matches("Failed publickey").count(), 1);
}

#[test]
fn a_missing_repository_is_an_error_and_not_an_empty_one() {
    let Some((origin, sshd)) = start() else { return };
    fs::remove_dir_all(origin.bare()).unwrap();
    let error = mirror(&origin, &sshd).fetch(&["main"]).unwrap_err();
    assert!(error.to_string().contains("does not appear to be a git repository"), "{error}");
}

#[test]
fn a_refused_push_keeps_its_commits_and_a_refused_draft_leaves_no_trace() {
    let Some((origin, sshd)) = start() else { return };
    let hook = origin.hook("pre-receive", "echo 'frozen until Monday' >&2; exit 1");
    let mirror = mirror(&origin, &sshd);
    commit(&mirror, "status", &[("a", "1")]);
    for error in [push(&mirror).unwrap_err(), push_secret(&mirror, "secret", None).unwrap_err()] {
        assert!(matches!(error, Error::PushRefused { .. }), "{error}");
        assert!(error.to_string().contains("hook declined (frozen until Monday)"), "{error}");
    }
    assert!(!on_remote(&mirror));
    assert_eq!(local(&mirror, "prod"), Entry::Missing);

    fs::remove_file(hook).unwrap();
    assert!(push(&mirror).unwrap().sent);
    assert_eq!(origin.subjects(STATUS), ["status"]);
}

#[test]
fn a_commit_that_lands_during_our_push_is_kept() {
    let Some((origin, sshd)) = start() else { return };
    let start = origin.push(STATUS, "start", "0");
    let theirs = origin.push(STATUS, "secrets.age", "theirs");
    origin.force(STATUS, start.as_str());
    let mirror = mirror(&origin, &sshd);
    mirror.fetch(&[STATUS]).unwrap();
    commit(&mirror, "ours", &[("a", "1"), ("secrets.age", "ours")]);
    // This hook runs after the server has taken our pack and before it moves the branch.
    origin.hook("update", &format!("rm \"$0\"; git update-ref refs/heads/{STATUS} {theirs}"));

    assert_eq!(push(&mirror).unwrap().dropped, ["secrets.age"]);
    assert_eq!(origin.subjects(STATUS), ["start", "secrets.age", "ours"]);
    assert_eq!(origin.show("secrets.age"), "theirs");
}

#[test]
fn a_server_that_never_speaks_is_given_up_on() {
    let Some(origin) = Origin::new() else { return };
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["ssh", "https", "http"] {
        let url = format!("{scheme}://{}/infra.git", silent.local_addr().unwrap());
        let remote = Remote { timeout: Duration::from_millis(200), ..Remote::new(url) };
        let error = Mirror::open(&origin.path("state"), remote).unwrap().fetch(&["main"]).unwrap_err();
        assert!(matches!(error, Error::TimedOut { .. }), "{scheme}: {error}");
    }
}

#[test]
fn a_push_that_stalls_after_it_landed_is_not_made_twice() {
    let Some((origin, sshd)) = start() else { return };
    // Holds the server's reply back for as long as the hook's own file exists.
    let script = "[ \"$1\" = committed ] || exit 0\nwhile [ -e \"$0\" ]; do sleep 0.1; done";
    let hook = origin.hook("reference-transaction", script);
    let hasty = Remote { timeout: Duration::from_secs(2), ..remote(&origin, &sshd, sshd.key_file()) };
    let hasty = Mirror::open(&origin.path("state"), hasty).unwrap();
    commit(&hasty, "first", &[("secrets.age", "1")]);
    // On a busy machine, the time may run out before anything is sent.
    let has_landed = (0..60).any(|_| {
        let error = push(&hasty).unwrap_err();
        assert!(error.is_passing(), "{error}");
        !origin.git(&["for-each-ref", &format!("refs/heads/{STATUS}")]).is_empty()
    });
    assert!(has_landed);

    fs::remove_file(hook).unwrap();
    commit(&hasty, "second", &[("secrets.age", "2")]);
    assert!(push(&mirror(&origin, &sshd)).unwrap().dropped.is_empty());
    assert_eq!(origin.subjects(STATUS), ["first", "second"]);
}
