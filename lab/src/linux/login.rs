//! A guest behind its SSH server, and the commands that take time.

use std::net::SocketAddrV4;

use ssh_key::PublicKey;

use super::cloud_init::home;
use super::commands::{CUT_OFF, Shell, Stop};
use super::files::base_name;
use crate::guests::guest::Guest;
use crate::guests::shared::Shared;
use crate::guests::world::World;
use crate::guests::{Actor, DiskId};
use crate::journal::Promise;
use crate::output::Output;
use crate::{kubernetes, rke2, ssh};

#[derive(Clone)]
pub(crate) struct Login {
    pub shared: Shared,
    pub id: DiskId,
}

fn refuse(world: &World, id: DiskId, by: Actor, why: String) -> Output {
    if let Some(guest) = world.guest(id).filter(|_| by == Actor::Agent) {
        world.referee.object(Promise::LeastHarm, guest, why.clone());
    }
    Output::failure(ssh::NOT_FOUND, why)
}

/// `None` if the command reads its input and was given none.
pub(crate) async fn execute(
    shared: &Shared,
    id: DiskId,
    by: Actor,
    user: &str,
    words: &[&str],
    stdin: Option<&[u8]>,
) -> Option<Output> {
    let outcome = shared.visit(|world| {
        let mut shell = Shell::new(world, id, by, user, stdin);
        (shell.run_line(words), shell.has_written())
    });
    Some(match outcome {
        Ok(output) | Err(Stop::Exit(output)) => output,
        Err(Stop::NeedsInput) => return None,
        Err(Stop::Unknown(what)) => {
            let why = format!("the guest does not know {what}, in `{}`", words.join(" "));
            shared.read(|world| refuse(world, id, by, why))
        }
        Err(Stop::Until(look)) => shared.until_some(look).await,
        Err(Stop::After(receipt, finish)) => {
            let outcome = receipt.await.unwrap_or_else(|_| Err("etcd has stopped".into()));
            shared.update(|world| finish(world, outcome))
        }
    })
}

/// Whether running this now may change the guest. One that lacks its input does nothing yet.
fn is_write(words: &[&str], stdin: Option<&[u8]>) -> bool {
    let has = |any: &[&str]| words.iter().any(|word| any.contains(word));
    let is_prefix =
        |word: &str| matches!(word, "sudo" | "env") || word.starts_with('-') || word.contains('=');
    match words.iter().find(|word| !is_prefix(word)).map_or("", |word| base_name(word)) {
        "tee" => stdin.is_some(),
        "install" => stdin.is_some() || !has(&["/dev/stdin"]),
        "systemctl" => !has(&["show", "is-active", "is-enabled"]),
        "rke2" => !has(&["--version"]),
        "sh" => stdin.is_some() || !words.windows(2).any(|pair| pair == ["sh", "-s"]),
        "mkdir" | "mv" | "rm" | "touch" | "chmod" | "curl" | rke2::install::KILL_ALL => true,
        _ => false,
    }
}

impl ssh::System for Login {
    fn admits(&self, user: &str, key: &PublicKey) -> bool {
        let listed = self.shared.read(|world| {
            let guest = world.linux.get(&self.id).filter(|guest| guest.users.contains(user))?;
            guest.files.text(&format!("{}/.ssh/authorized_keys", home(user)))
        });
        let is_it =
            |line: &str| PublicKey::from_openssh(line).is_ok_and(|known| known.key_data() == key.key_data());
        listed.unwrap_or_default().lines().any(is_it)
    }

    async fn run(&self, user: &str, words: &[&str], stdin: Option<&[u8]>) -> Option<Output> {
        self.shared.lag().await;
        let run = execute(&self.shared, self.id, Actor::Agent, user, words, stdin);
        if !is_write(words, stdin) {
            return run.await;
        }
        let output =
            async { self.shared.admit("SSH", self.id, &words.join(" ")).await?.leave(run.await).await };
        output.await.unwrap_or_else(|| Some(Output::failure(CUT_OFF, "")))
    }

    fn refuse(&self, why: String) -> Output {
        self.shared.read(|world| refuse(world, self.id, Actor::Agent, why))
    }

    /// Only to the guest's own services: its loopback is not this machine's.
    fn tunnel(&self, host: &str, port: u16) -> Option<SocketAddrV4> {
        let address = self.shared.read(|world| world.linux.get(&self.id)?.address())?;
        let is_own = ["localhost", "127.0.0.1", &address.to_string()].contains(&host);
        let ports = [ssh::PORT, rke2::ETCD_PORT, kubernetes::PORT, rke2::SUPERVISOR_PORT];
        (is_own && ports.contains(&port)).then_some(SocketAddrV4::new(address, port))
    }
}
