//! Carrying out a plan's actions. The plan has settled every choice, so nothing is decided here.

mod addons;
mod dispatch;
mod harvester;
mod mark;
mod node;
mod outside;
mod proxmox;
mod rancher;
mod site;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use quorate_clients::kubernetes::{self, Eviction, Kubernetes};

use quorate_clients::{git, secrets, snapshots, talos};
use quorate_core::desired::Distribution;
use quorate_core::gate::Permit;
use quorate_core::observed::Pod;
use quorate_core::plan::{Action, Desired};
use quorate_core::record::Record;
use quorate_core::secrets::ClusterSecrets;
use secrecy::ExposeSecret;

pub use self::site::is_lost_race;
use crate::agent::Agent;
use crate::clock::Moment;
use crate::daemon::{Actions, Intent, Publisher};
use crate::observe::{CORDON_ANNOTATION, Links};

pub struct Executor<'a> {
    pub agent: &'a Agent,
    pub desired: &'a Desired,
    /// The record that the plan was made from.
    pub record: Option<&'a Record>,
    pub links: &'a Links,
    pub stored: &'a crate::store::Stored,
    pub publisher: &'a Publisher,
    pub actions: &'a Actions,
    /// When the observation began.
    pub observed_at: Moment,
}

impl Executor<'_> {
    pub async fn run(&self, action: &Action) -> Result<()> {
        self.honour(action.permit())?;
        let (agent, cluster) = (self.agent, &self.desired.cluster.name);
        let site = agent.site(&self.desired.cluster.site)?;
        match action {
            Action::Found { record, generate_secrets } => {
                let secrets = if *generate_secrets { Some(self.new_secrets().await?) } else { None };
                self.push(Some(record), secrets, "secrets and record for a new cluster").await?;
            }
            Action::Intend { record, what } => self.push(Some(record), None, what).await?,
            Action::Forget => {
                self.push(None, None, "destroyed; its secrets stay in this branch's history").await?
            }

            Action::DownloadImage { .. }
            | Action::Seed { .. }
            | Action::DeleteImage { .. }
            | Action::CreateVm { .. }
            | Action::EditVm { .. }
            | Action::Wipe { .. }
            | Action::GrowDisk { .. }
            | Action::SetPool { .. }
            | Action::MigrateVm { .. } => proxmox::run(site.proxmox()?, &agent.factory, action).await?,
            Action::Harvester(write) => harvester::run(site.harvester()?, &write.request).await?,
            Action::WriteMark { vm, mark, .. } => mark::write(site, vm, mark).await?,
            Action::StartVm { vm } => site.start(vm).await?,
            Action::StopVm { vm, grace, .. } => site.stop(vm, *grace).await?,
            Action::DestroyVm { vm, .. } => site.destroy(vm).await?,

            Action::Configure { address, uuid, config } => self.configure(*address, *uuid, config).await?,
            Action::Reconfigure { address, config } => self.reconfigure(*address, config).await?,
            Action::Join { address, role, server } => self.join(*address, *role, *server).await?,
            Action::Standby { address, .. } => self.stand_by(*address).await?,
            Action::HandOverLeadership { address, to, .. } => {
                self.hand_over_leadership(*address, *to).await?
            }
            Action::RemoveMember { address, member, .. } => self.remove_member(*address, *member).await?,
            Action::Snapshot { address, limit } => {
                let id = self.snapshot(*address, *limit).await?;
                tracing::info!("saved the snapshot {id}");
            }
            Action::DeleteSnapshot(id) => agent.snapshots.delete(cluster, *id).await?,
            Action::SyncManifests { address, record } => {
                for object in self.talos(*address).await?.own_manifests().await? {
                    self.kubernetes()?.apply(&object).await?;
                }
                self.push(Some(record), None, "Talos's own manifests are up to date").await?;
            }
            Action::Send(dispatch) => self.send(site, dispatch).await?,
            Action::Rancher(action) => self.tell_rancher(action).await?,
            Action::Addon(action) => self.start(site, action)?,

            Action::Errand(errand) => self.start_errand(errand),

            Action::Cordon { node, .. } => {
                self.kubernetes()?.cordon(node, CORDON_ANNOTATION, self.desired.owner.as_str()).await?;
            }
            Action::Evict { pods } => self.evict(pods).await?,
            Action::Uncordon { node } => {
                self.kubernetes()?.uncordon(node, CORDON_ANNOTATION).await?;
            }
            Action::SetTaints { node, add, remove, .. } => {
                self.kubernetes()?.set_taints(node, add, remove).await?
            }
            Action::SetLabels { node, labels } => self.kubernetes()?.set_labels(node, labels).await?,
            Action::DeleteNode { node, .. } => self.kubernetes()?.delete_node(node).await?,
        }
        Ok(())
    }

    /// Brought or generated. Everything that uses them reads them back from the status branch.
    async fn new_secrets(&self) -> Result<Vec<u8>> {
        let (distribution, now) = (self.desired.cluster.distribution.clone(), Timestamp::now());
        let generate = move || match distribution {
            Distribution::Talos(talos) => talos
                .secrets
                .map_or_else(|| secrets::generate(now), |brought| Ok(*brought))
                .map(ClusterSecrets::from),
            Distribution::Rke2(rke2) => {
                secrets::generate_for_cloud(Some(&rke2), now).map(ClusterSecrets::from)
            }
            Distribution::Rancher(_) | Distribution::None(_) => {
                secrets::generate_for_cloud(None, now).map(ClusterSecrets::from)
            }
        };
        let secrets = tokio::task::spawn_blocking(generate).await??;
        Ok(self.agent.keyring.encrypt(secrets.to_yaml().expose_secret().as_bytes())?.into_bytes())
    }

    async fn push(&self, record: Option<&Record>, secrets: Option<Vec<u8>>, what: &str) -> Result<()> {
        let cluster = self.desired.cluster.name.clone();
        let message = format!("{cluster}: {what}");
        self.publisher
            .intend(Intent {
                cluster,
                message,
                before: self.record.cloned(),
                record: record.cloned(),
                secrets,
                files: Default::default(),
            })
            .await
    }

    /// A budget's refusal is no failure: the plan asks again until the drain's deadline.
    async fn evict(&self, pods: &[Pod]) -> Result<()> {
        let mut outcome = Ok(());
        for pod in pods {
            match self.kubernetes()?.evict(&pod.namespace, &pod.name, &pod.uid).await {
                Ok(Eviction::Evicted | Eviction::Gone) => {}
                Ok(Eviction::Refused(reason)) => tracing::debug!("{pod} stays for now: {reason}"),
                Err(error @ kubernetes::Error::Refused { .. }) => outcome = Err(error.into()),
                Err(error) => return Err(error.into()),
            }
        }
        outcome
    }

    fn kubernetes(&self) -> Result<&Kubernetes> {
        self.links.kubernetes.as_ref().context("the Kubernetes API does not answer")
    }

    fn honour(&self, permit: Option<&Permit>) -> Result<()> {
        let Some(permit) = permit else { return Ok(()) };
        ensure!(self.observed_at.is_by_present_clock(), "the clock has been set since the gate's answer");
        ensure!(
            permit.holds_at(Timestamp::now()),
            "observing the cluster took so long that the gate's answer is stale"
        );
        Ok(())
    }
}

/// Whether trying again may succeed with nobody's help.
pub fn is_passing(error: &anyhow::Error) -> bool {
    if let Some(error) = error.downcast_ref::<quorate_clients::proxmox::Error>() {
        error.is_passing()
    } else if let Some(error) = error.downcast_ref::<kubernetes::Error>() {
        error.is_passing()
    } else if let Some(error) = error.downcast_ref::<quorate_clients::harvester::Error>() {
        error.is_passing()
    } else if let Some(error) = error.downcast_ref::<quorate_clients::download::Error>() {
        error.is_passing()
    } else if let Some(error) = error.downcast_ref::<quorate_clients::rancher::Error>() {
        error.is_passing()
    } else if let Some(error) = error.downcast_ref::<git::Error>() {
        error.is_passing()
    } else if let Some(error) = error.downcast_ref::<snapshots::Error>() {
        error.is_passing()
    } else {
        use talos::Code::{InvalidArgument, PermissionDenied, Unimplemented};
        let code = error.downcast_ref::<talos::Error>().and_then(talos::Error::code);
        !matches!(code, Some(InvalidArgument | PermissionDenied | Unimplemented))
    }
}
