//! quorate makes Proxmox VMs, and the Kubernetes clusters on them, match a git repository.

mod agent;
mod backoff;
mod cli;
mod clock;
mod credentials;
mod daemon;
mod execute;
mod observe;
mod service;
mod source;
mod store;
mod survey;
mod trust;
mod vitals;

fn main() -> std::process::ExitCode {
    quorate_clients::tls::install_provider();
    cli::main()
}
