//! A bare repository and a person's clone of it, both worked by the real `git`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use quorate_clients::git::{Changes, Mirror, Pushed, Remote, Result};
use quorate_core::ids::Revision;
use quorate_core::tree::{Entry, Tree};

use crate::skip;

pub const STATUS: &str = "quorate/status";

pub struct Origin {
    dir: tempfile::TempDir,
}

impl Origin {
    pub fn new() -> Option<Self> {
        skip::tool("git")?;
        let origin = Self { dir: tempfile::tempdir().unwrap() };
        git(origin.dir.path(), &["init", "--bare", "-b", "main", "origin.git"]);
        git(origin.dir.path(), &["clone", "origin.git", "clone"]);
        Some(origin)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn bare(&self) -> PathBuf {
        self.path("origin.git")
    }

    pub fn url(&self) -> String {
        self.bare().display().to_string()
    }

    /// The same name gives the same state directory, as after a restart.
    pub fn mirror(&self, name: &str) -> Mirror {
        Mirror::open(&self.path(name), Remote::new(self.url())).unwrap()
    }

    pub fn git(&self, args: &[&str]) -> String {
        git(&self.bare(), args)
    }

    pub fn in_clone(&self, args: &[&str]) -> String {
        git(&self.path("clone"), args)
    }

    /// A person adds a commit, whose subject is the path, to a branch.
    pub fn push(&self, branch: &str, path: &str, text: &str) -> Revision {
        let tracking = format!("origin/{branch}");
        self.in_clone(&["fetch", "--prune"]);
        if self.in_clone(&["branch", "--remotes", "--list", &tracking]).is_empty() {
            self.in_clone(&["switch", "--orphan", &format!("new-{}", getrandom::u64().unwrap())]);
        } else {
            self.in_clone(&["switch", "--detach", &tracking]);
        }
        let file = self.path("clone").join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
        self.in_clone(&["add", "--all"]);
        self.in_clone(&["commit", "-m", path]);
        self.in_clone(&["push", "origin", &format!("HEAD:refs/heads/{branch}")]);
        self.git(&["rev-parse", branch]).parse().unwrap()
    }

    /// The same, as if it had been committed at that time.
    pub fn push_dated(&self, branch: &str, path: &str, text: &str, time: &str) {
        self.push(branch, path, text);
        let mut amend = git_command();
        amend.current_dir(self.path("clone")).env("GIT_COMMITTER_DATE", time);
        assert!(amend.args(["commit", "--quiet", "--amend", "--no-edit"]).status().unwrap().success());
        self.in_clone(&["push", "--force", "origin", &format!("HEAD:refs/heads/{branch}")]);
    }

    /// Moves a branch anywhere, as a forced push does.
    pub fn force(&self, branch: &str, to: &str) {
        self.git(&["update-ref", &format!("refs/heads/{branch}"), to]);
    }

    /// Oldest first.
    pub fn subjects(&self, branch: &str) -> Vec<String> {
        self.git(&["log", "--reverse", "--format=%s", branch]).lines().map(Into::into).collect()
    }

    pub fn show(&self, path: &str) -> String {
        self.git(&["show", &format!("{STATUS}:{path}")])
    }

    pub fn hook(&self, name: &str, script: &str) -> PathBuf {
        let file = self.bare().join("hooks").join(name);
        fs::create_dir_all(self.bare().join("hooks")).unwrap();
        fs::write(&file, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        file
    }
}

/// Isolated from this machine's git config.
pub fn git_command() -> Command {
    let mut command = Command::new("git");
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1");
    command.args(["-c", "user.name=A Person", "-c", "user.email=person@example.com"]);
    command
}

fn git(dir: &Path, args: &[&str]) -> String {
    let output = git_command().current_dir(dir).args(args).output().unwrap();
    assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Text that compresses to about half.
pub fn noise(length: usize) -> String {
    let mut bytes = vec![0; length / 2];
    getrandom::fill(&mut bytes).unwrap();
    hex::encode(bytes)
}

pub fn changes(files: &[(&str, &str)]) -> Changes {
    files.iter().map(|(path, text)| ((*path).into(), Some(text.as_bytes().into()))).collect()
}

pub fn commit(mirror: &Mirror, message: &str, files: &[(&str, &str)]) -> Revision {
    mirror.commit(STATUS, message, "homelab", &changes(files)).unwrap().unwrap()
}

pub fn is_secret(path: &str) -> bool {
    path.ends_with(".age")
}

pub fn push(mirror: &Mirror) -> Result<Pushed> {
    mirror.push(STATUS, &is_secret)
}

pub fn file(text: &str) -> Entry {
    Entry::File(text.into())
}

pub fn local(mirror: &Mirror, path: &str) -> Entry {
    mirror.local_tree(STATUS).unwrap().map_or(Entry::Missing, |tree| tree.entry(path))
}

pub fn on_remote(mirror: &Mirror) -> bool {
    mirror.local_head(STATUS).unwrap().unwrap().on_remote
}
