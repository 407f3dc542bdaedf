//! The installer, and the `curl` that fetches it. Neither leaves the process.

use super::Version;
use crate::linux::commands::{Args, Outcome, Shell, Stop, fail};
use crate::linux::{Distro, Linux, ROOT};
use crate::output::Output;
use crate::rancher;

/// Where the tar install puts the programs, and where the packages do.
pub(crate) const FOLDERS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
pub(crate) const KILL_ALL: &str = "rke2-killall.sh";
const URL: &str = "https://get.rke2.io";
const SCRIPT: &str = "#!/bin/sh\n# The lab's stand-in for RKE2's installer.\n";
const PROGRAM: &str = "\x7fELF rke2 ";
const CURL_OPTIONS: &str = "o|output= s|silent S|show-error f|fail L|location k|insecure m|max-time= connect-timeout= proto= \
    proto-redir= tlsv1.2 cacert= retry= retry-delay= retry-max-time= retry-all-errors retry-connrefused";
/// What curl exits with when it cannot write its file.
const WRITE_ERROR: u8 = 23;

/// The contents of the file `rke2`.
pub(super) fn program(version: Version) -> String {
    format!("{PROGRAM}{version}")
}

pub(super) fn version_of(program: &str) -> Option<Version> {
    Version::released(program.strip_prefix(PROGRAM)?)
}

impl Linux {
    /// The program's path and its version.
    pub fn installed(&self) -> Option<(String, Version)> {
        let mut paths = FOLDERS.iter().map(|folder| format!("{folder}/rke2"));
        paths.find_map(|path| version_of(&self.files.text(&path)?).map(|version| (path, version)))
    }

    /// From the tarball, or from the `rpm` of one unit.
    pub fn unpack_rke2(&mut self, version: Version, rpm: Option<&str>) {
        let before = self.installed();
        let prefix = if rpm.is_some() { "/usr" } else { "/usr/local" };
        self.files.put(&format!("{prefix}/bin/rke2"), program(version), 0o755);
        self.files.put(&format!("{prefix}/bin/{KILL_ALL}"), "#!/bin/sh\n", 0o755);
        for unit in ["server", "agent"].into_iter().filter(|unit| rpm.is_none_or(|kind| *unit == kind)) {
            self.files.put(&format!("{prefix}/lib/systemd/system/rke2-{unit}.service"), "", 0o644);
        }
        let older = before.map(|(_, old)| old).filter(|old| *old != version);
        if older.is_some() && std::mem::take(&mut self.faults.next_upgrade_fails) {
            self.rke2.falls_back_to = older;
        }
        self.rke2.installs += 1;
        self.changes += 1;
    }
}

pub(crate) fn curl(shell: &mut Shell, words: &[&str]) -> Outcome {
    let args = Args::parse(CURL_OPTIONS, words)?;
    let body = match (&args.rest[..], args.has("o")) {
        ([url], true) if url.trim_end_matches('/') == URL => Some(SCRIPT.to_owned()),
        ([url], _) => rancher::download(shell, url).transpose()?,
        _ => None,
    };
    let body =
        body.ok_or_else(|| Stop::Unknown(format!("any `curl` but that of {URL} to a file, or of Rancher")))?;
    let Some(file) = args.value("o") else { return Ok(Output::success(body)) };
    let (path, user) = (shell.path(file), shell.user.clone());
    match shell.files_mut()?.write(&user, &path, body.into()) {
        Ok(_) => Ok(Output::default()),
        Err(_) => Err(fail(WRITE_ERROR, "curl: (23) Failure writing output to destination")),
    }
}

/// It writes no config, and neither enables nor starts a unit.
pub(crate) fn script(shell: &mut Shell, words: &[&str]) -> Outcome {
    let unknown = || Stop::Unknown("any script but RKE2's installer and Rancher's".into());
    let [file] = Args::parse("", words)?.rest[..] else { return Err(unknown()) };
    if shell.read(file)?.map_err(|errno| fail(2, format!("sh: cannot open {file}: {errno}")))? != SCRIPT {
        return Err(unknown());
    }
    let error = |text: &str| fail(1, format!("[ERROR]  {text}"));
    if shell.user != ROOT {
        return Err(error("You need to be root to perform this install"));
    }
    let env = shell.env.clone();
    let variable =
        |name: &str| env.get(&format!("INSTALL_RKE2_{name}")).map(String::as_str).filter(|it| !it.is_empty());
    let (kind, version) = (
        variable("TYPE").unwrap_or("server"),
        variable("VERSION").map_or(Some(Version::STABLE), Version::released),
    );
    let guest = shell.guest_mut()?;
    let by_rpm = variable("METHOD")
        .map_or(guest.distro == Distro::Rocky, |method| matches!(method, "rpm" | "yum" | "dnf"));
    let before = guest.installed();
    if !by_rpm && before.as_ref().is_some_and(|(path, _)| path.starts_with(FOLDERS[1])) {
        return Err(error(
            "Cannot perform tar install on host with existing RKE2 RPMs - please run rke2-uninstall.sh first",
        ));
    } else if by_rpm && guest.distro != Distro::Rocky {
        return Err(error("this system has no package manager for RPMs"));
    }
    let Some(version) = version.filter(|_| !guest.faults.installs_fail && matches!(kind, "server" | "agent"))
    else {
        return Err(match by_rpm {
            true => fail(1, format!("Error: Unable to find a match: rke2-{kind}")),
            false => error("download failed: curl: (22) The requested URL returned error: 404"),
        });
    };

    guest.unpack_rke2(version, by_rpm.then_some(kind));
    Ok(Output::success(format!("[INFO]  using {version} as release\n")))
}
