//! Running programs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::until;
use crate::audit;

/// The built binary, with no other program within its reach.
pub fn quorate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
    command.env_clear().stdin(Stdio::null());
    command.envs(audit::is_on().then_some(("RUST_LOG", "trace")));
    command
}

/// With none of the caller's settings, which in a hook would point it at their own repository.
pub fn git(dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(dir);
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
    git
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let output =
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) };
    audit::overhear(command, &output);
    output
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A program in the background, which does not outlive its test.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().append(true).create(true).open(log).unwrap();
        Self {
            child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            log: log.into(),
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn until_it_logs(&mut self, text: &str) {
        until(text, || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended:\n{}", self.log());
            self.log().contains(text).then_some(())
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn arguments(&self) -> Vec<u8> {
        fs::read(format!("/proc/{}/cmdline", self.id())).unwrap()
    }

    pub fn children(&self) -> Vec<u32> {
        let parent = format!("\nPPid:\t{}\n", self.child.id());
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| {
            fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains(&parent))
        })
        .collect()
    }

    /// Sends SIGTERM, and gives the exit code.
    pub fn terminate(mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Gives the exit code.
    pub fn wait(&mut self) -> Option<i32> {
        until("the process to end", || self.child.try_wait().unwrap()).code()
    }

    /// Gives the exit code, if it has.
    pub fn has_ended(&mut self) -> Option<Option<i32>> {
        self.child.try_wait().unwrap().map(|status| status.code())
    }

    /// As `kill -9` does.
    pub fn kill(self) {
        drop(self);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}
