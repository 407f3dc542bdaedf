//! What is on the agent's own machine: key files, and the place for snapshots.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use quorate_clients::secrets::Keyring;
use quorate_clients::snapshots::Store;
use quorate_core::config::{Config, Site, Snapshots};

use super::report::Finding;
use crate::agent;

pub fn key_files(config: &Config) -> Vec<Finding> {
    let git = &config.git;
    let mut files =
        vec![Some(&config.secrets.identity_file), git.ssh_key_file.as_ref(), git.token_file.as_ref()];
    for site in config.sites.values() {
        files.extend(match site {
            Site::Proxmox(site) => [
                Some(&site.token_file),
                site.csi_token_file.as_ref(),
                site.ssh.as_ref().map(|ssh| &ssh.key_file),
            ],
            Site::Harvester(site) => [Some(&site.kubeconfig_file), None, None],
        });
    }
    if let Snapshots::S3(s3) = &config.snapshots {
        files.push(Some(&s3.credentials_file));
    }
    files.push(config.route53.as_ref().map(|route53| &route53.credentials_file));
    files.push(config.monitoring.webhook_secret_file.as_ref());
    files.extend(config.monitoring.notify.iter().map(|notify| Some(&notify.url_file)));
    let files: Vec<_> = files.into_iter().flatten().collect();
    let mut all = config.clone();
    let all = all.files_mut();
    let findings: Vec<Finding> =
        all.iter().filter_map(|file| key_file(file, files.contains(&&**file))).collect();
    if findings.is_empty() {
        return vec![Finding::ok(
            "key files",
            "all are there, and the secret ones are closed to other users",
        )];
    }
    findings
}

fn key_file(file: &Path, is_secret: bool) -> Option<Finding> {
    let name = file.display();
    let (message, fix) = match std::fs::File::open(file).and_then(|file| file.metadata()) {
        // Its group may be the service's.
        Ok(about) if !is_secret || about.permissions().mode() & 0o027 == 0 => return None,
        Ok(about) => {
            let mode = about.permissions().mode() & 0o777;
            (format!("{name} has mode {mode:o}, which opens it to other users"), format!("chmod 600 {name}"))
        }
        Err(error) => {
            let is_missing = error.kind() == std::io::ErrorKind::NotFound;
            let fix = if is_missing { "put it back, or run `quorate setup`" } else { "run doctor as root" };
            (format!("cannot read {name}: {error}"), fix.to_owned())
        }
    };
    Some(Finding::failure("key files", message, fix))
}

pub fn age_key(config: &Config) -> (Option<Keyring>, [Finding; 2]) {
    let keyring = agent::keyring(config);
    let key = match &keyring {
        Ok(_) => Finding::ok("age key", config.secrets.identity_file.display()),
        Err(error) => {
            let fix = "put the key back; if it is lost, remove the file and run `quorate setup --restore --identity FILE`";
            Finding::failure("age key", error, fix)
        }
    };
    let recovery = match &config.secrets.recipients[..] {
        [] => Finding::warning(
            "recovery key",
            "there is none, so losing the age key loses every cluster's secrets and snapshots",
            "run `age-keygen -o recovery.key` on another machine, and here `quorate setup --recipient age1...`",
        ),
        keys => Finding::ok("recovery key", keys.join(", ")),
    };
    (keyring.ok(), [key, recovery])
}

pub async fn snapshots(config: &Config) -> Finding {
    const CHECK: &str = "snapshots";
    // A store that can be reached lists a cluster that it has never heard of as empty.
    let listed = async { anyhow::Ok(Store::open(&config.snapshots)?.list(&"doctor".parse()?).await?) };
    match (listed.await, &config.snapshots) {
        (Err(error), _) => {
            Finding::failure(CHECK, error, "correct `snapshots` in the config, or mend the store")
        }
        (Ok(_), Snapshots::Dir(dir)) if dir.starts_with(&config.state_dir) => Finding::warning(
            CHECK,
            format!(
                "they are in the state directory, {}, and would be lost with this machine",
                dir.display()
            ),
            "set `snapshots.s3`, or `snapshots.dir` to a folder that another machine serves",
        ),
        (Ok(_), Snapshots::Dir(dir)) if !dir.is_dir() => Finding::warning(
            CHECK,
            format!("the folder {} does not exist", dir.display()),
            "make or mount it, and let the agent's user write there",
        ),
        (Ok(_), Snapshots::Dir(dir)) => Finding::ok(CHECK, dir.display()),
        (Ok(_), Snapshots::S3(s3)) => Finding::ok(CHECK, format!("the bucket {} answers", s3.bucket)),
    }
}
