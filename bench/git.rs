//! What a long history and large files beside the manifests cost, once they have been fetched.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use quorate_clients::git::{Changes, Mirror, Remote};
use quorate_core::manifest;
use tempfile::TempDir;

use crate::e2e::forge::http_backend;
use crate::harness::ONE_NODE;
use crate::meter::{in_turns, timed};
use crate::report::{self, Reach};
use crate::server::{Ca, Server};

const STATUS: &str = "quorate/status";
const COMMITS: usize = 50_000;
const LARGE_FILES: usize = 200;
const LARGE_FILE_BYTES: usize = 1_000_000;
const RUNS: usize = 41;

struct Origin {
    dir: TempDir,
    commits: usize,
}

pub fn beside_a_small_repository() {
    let (mut small, mut large) = (Origin::new(10, 0), Origin::new(COMMITS, LARGE_FILES));
    let ca = Ca::new();
    let forges = [&small, &large].map(|origin| {
        let root = origin.dir.path().to_owned();
        std::fs::write(root.join("ca.pem"), ca.pem()).unwrap();
        Server::start(&ca.issue("127.0.0.1"), move |request| http_backend(&root, request))
    });
    for (by, urls) in [
        ("a path", [&small, &large].map(|origin| origin.dir.path().join("repo.git").display().to_string())),
        ("HTTPS", forges.each_ref().map(|forge| format!("{}/repo.git", forge.url))),
    ] {
        let mirrors = [small.mirror(by, &urls[0]), large.mirror(by, &urls[1])];
        let [_, first] = mirrors
            .each_ref()
            .map(|mirror| timed(|| mirror.fetch(&["main", STATUS]).and_then(|_| mirror.tidy()).unwrap()));
        let [of_small, of_large] =
            in_turns(RUNS, [&mut || small.round(&mirrors[0]), &mut || large.round(&mirrors[1])]);
        report::time(&format!("by {by}: the first fetch of 50,000 commits and 200 MB"), first);
        report::time("then a fetch, reading the manifests, a status commit and its push", of_large);
        report::time("the same with 10 commits", of_small);
        report::ratio("the first beside the second", of_large, of_small, Reach::AtMost(2.0));
    }
}

impl Origin {
    fn new(commits: usize, large_files: usize) -> Self {
        let mut origin = Self { dir: tempfile::tempdir().unwrap(), commits: 0 };
        git(origin.dir.path(), &["init", "--quiet", "--bare", "repo.git"], b"");
        let mut stream = origin.commit("clusters/prod.yaml", ONE_NODE.as_bytes());
        for index in 0..large_files {
            let mut noise = vec![0; LARGE_FILE_BYTES];
            fastrand::fill(&mut noise);
            stream.extend(origin.commit(&format!("assets/{index}.bin"), &noise));
        }
        while origin.commits < commits {
            stream.extend(origin.unrelated_commit());
        }
        origin.import(&stream);
        origin
    }

    fn mirror(&self, name: &str, url: &str) -> Mirror {
        let remote = Remote { ca_file: Some(self.dir.path().join("ca.pem")), ..Remote::new(url) };
        Mirror::open(&self.dir.path().join(name), remote).unwrap()
    }

    /// As `git fast-import` takes it.
    fn commit(&mut self, path: &str, content: &[u8]) -> Vec<u8> {
        self.commits += 1;
        let time = 1_600_000_000 + self.commits * 60;
        let head = format!("commit refs/heads/main\ncommitter A <a@example.com> {time} +0000\ndata 0\n");
        [head.as_bytes(), format!("M 644 inline {path}\ndata {}\n", content.len()).as_bytes(), content]
            .concat()
    }

    /// To one of 5,000 files in 100 folders.
    fn unrelated_commit(&mut self) -> Vec<u8> {
        let path = format!("apps/{}/{}.yaml", self.commits % 100, self.commits / 100 % 50);
        self.commit(&path, format!("release: {}\n", self.commits).as_bytes())
    }

    fn import(&self, stream: &[u8]) {
        git(&self.dir.path().join("repo.git"), &["fast-import", "--quiet"], stream);
    }

    /// What the daemon does with git for a commit that somebody has pushed.
    fn round(&mut self, mirror: &Mirror) -> Duration {
        let commit = String::from_utf8(self.unrelated_commit()).unwrap();
        self.import(commit.replacen("data 0\n", "data 0\nfrom refs/heads/main^0\n", 1).as_bytes());
        let earlier = mirror.head("main").unwrap().unwrap();
        timed(|| {
            let head = mirror.fetch(&["main", STATUS]).unwrap().remove(0).unwrap();
            mirror.accept("main", &head).and_then(|()| mirror.tidy()).unwrap();
            assert!(mirror.is_ancestor(&earlier, &head).unwrap());
            assert_eq!(
                manifest::load(&mirror.tree(&head).unwrap(), "", &manifest::Sites::Offline).clusters.len(),
                1
            );
            let changes = Changes::from([("status.yaml".to_owned(), Some(head.to_string().into()))]);
            mirror.commit(STATUS, "status", "quorate", &changes).unwrap();
            assert!(mirror.push(STATUS, &|_| false).unwrap().sent);
        })
    }
}

fn git(dir: &Path, arguments: &[&str], input: &[u8]) {
    let mut git = crate::harness::git(dir).args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(input).unwrap();
    assert!(git.wait().unwrap().success(), "git {arguments:?}");
}
