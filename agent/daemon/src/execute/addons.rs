//! Work on an add-on. It is only started here, and goes on at the desk.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use quorate_clients::helm::{Helm, ReleaseName};
use quorate_clients::kubernetes::{Applier, Kubernetes};
use quorate_clients::proxmox::Proxmox;
use quorate_clients::secrets::{Keyring, SealingKey};
use quorate_core::addon::{Inventory, Lack, Object, ObjectId, Source, Volume};
use quorate_core::ids::ClusterName;
use quorate_core::plan::{AddonAction, Removal, Work};
use secrecy::ExposeSecret;

use super::Executor;
use crate::daemon::{Intent, Publisher};
use crate::observe::addons::{
    self, CERTIFICATE_FILE, HELM_MANAGER, KEY_FILE, Passing, helm_home, wanted_release,
};
use crate::store::Files;

/// An intent fails when a pass has written the record since it was read, as passes do while nodes join.
const PUSH_TRIES: usize = 3;

struct Worker {
    action: AddonAction,
    cluster: ClusterName,
    api: Kubernetes,
    applier: Applier,
    helm_home: PathBuf,
    proxmox: Option<Proxmox>,
    keyring: Keyring,
    publisher: Publisher,
}

impl Executor<'_> {
    pub(super) fn start(&self, site: &crate::agent::Site, action: &AddonAction) -> Result<()> {
        let api = self.kubernetes()?.clone();
        let worker = Worker {
            action: action.clone(),
            cluster: self.desired.cluster.name.clone(),
            applier: Applier::new(api.clone()),
            api,
            helm_home: helm_home(self.agent),
            proxmox: site.proxmox().ok().map(|site| site.proxmox.clone()),
            keyring: self.agent.keyring.clone(),
            publisher: self.publisher.clone(),
        };
        let actions = self.actions.clone();
        let work = async move {
            // A reload would kill Helm in mid-upgrade.
            let _acting = actions.begin().await;
            worker.run().await.with_context(|| format!("could not {}", worker.action.work))
        };
        self.links.addons.start(
            &action.addon,
            action.work.to_string(),
            addons::job(self.agent, &action.addon, work),
        );
        Ok(())
    }
}

impl Worker {
    async fn run(&self) -> Result<()> {
        let AddonAction { addon, work, before, after, .. } = &self.action;
        let manager = addon.field_manager();
        self.note(before.as_ref()).await?;
        match work {
            Work::Note => {}
            Work::Provide(lack) => self.provide(lack).await?,
            Work::Apply(objects) => self.apply(objects, &manager).await?,
            Work::Restore(objects) => self.apply(objects, HELM_MANAGER).await?,
            Work::Helm => {
                let (wanted, inventory) =
                    addon.helm().zip(after.as_ref()).context("the add-on has no chart")?;
                let release = wanted_release(addon.home(), wanted, &inventory.digest)?;
                Helm::find(&self.helm_home).await?.upgrade(&self.api, &release, Timestamp::now()).await?;
            }
            Work::Prune(objects) => self.delete(objects, Some(&manager)).await?,
            Work::Remove { objects, release } => {
                if let Some(release) = release {
                    self.uninstall(release).await?;
                }
                self.delete(objects, Some(&manager)).await?;
                self.applier.delete(&Inventory::id(&addon.name), None).await?;
            }
        }
        self.note(after.as_ref()).await
    }

    async fn note(&self, inventory: Option<&Inventory>) -> Result<()> {
        let secret = inventory.map(|inventory| Arc::new(inventory.to_secret(&self.action.addon.name)));
        self.apply(secret.as_slice(), "quorate").await
    }

    async fn apply(&self, objects: &[Arc<Object>], manager: &str) -> Result<()> {
        for object in objects {
            let refused = || format!("{}: Kubernetes refuses {}", object.origin, object.id());
            self.applier.apply(object, manager).await?.with_context(refused)?;
        }
        Ok(())
    }

    async fn delete(&self, objects: &[ObjectId], manager: Option<&str>) -> Result<()> {
        for id in objects {
            self.applier.delete(id, manager).await?;
        }
        Ok(())
    }

    async fn uninstall(&self, Removal { name, namespace, only }: &Removal) -> Result<()> {
        let Some(objects) = only else {
            let (helm, release) = (Helm::find(&self.helm_home).await?, ReleaseName::new(namespace, name)?);
            return Ok(helm.uninstall(&self.api, &release, Timestamp::now()).await?);
        };
        self.delete(objects, None).await?;
        let history = self.applier.secrets(namespace, &format!("owner=helm,name={name}")).await?;
        let names = history.iter().filter_map(|secret| secret["metadata"]["name"].as_str());
        let history: Vec<_> = names.map(|name| ObjectId::core("Secret", Some(namespace), name)).collect();
        self.delete(&history, None).await
    }

    async fn provide(&self, lack: &Lack) -> Result<()> {
        match (lack, &self.action.addon.source) {
            (Lack::SealingKey, _) => {
                // It exists only here, and encrypted. What goes into the cluster is read back from git.
                let both = tokio::task::spawn_blocking(|| SealingKey::generate(Timestamp::now())).await??;
                let both = both.expose_secret().as_bytes();
                let certificate = SealingKey::read(both, both).map_err(anyhow::Error::msg)?.certificate;
                let files = [(KEY_FILE, self.keyring.encrypt(both)?), (CERTIFICATE_FILE, certificate)];
                self.push(&files, "a key for Sealed Secrets").await
            }
            (Lack::Certificate(text), _) => {
                self.push(&[(CERTIFICATE_FILE, text.clone())], "the certificate for Sealed Secrets").await
            }
            (Lack::Disk(file), Source::Volume(Volume { host, storage, size, .. })) => {
                let proxmox = self.proxmox.as_ref().context("only a Proxmox site has volumes")?;
                Ok(proxmox.create_disk(host, storage, Volume::OWNER, file, *size).await?)
            }
            (Lack::Disk(_), _) => bail!("only a volume has a disk, so this is a bug in quorate"),
        }
    }

    async fn push(&self, files: &[(&str, String)], what: &str) -> Result<()> {
        let files: Files =
            files.iter().map(|(name, text)| ((*name).to_owned(), text.clone().into_bytes())).collect();
        let mut outcome = Ok(());
        for _ in 0..PUSH_TRIES {
            let stored = self.publisher.read(&self.cluster, Default::default()).await?;
            if files.contains_key(KEY_FILE) && !stored.file(KEY_FILE).is_absent() {
                return Ok(());
            }
            // With none, the intent would remove the cluster's secrets.
            let record = stored.record.present().context("the cluster has no record")?;
            let intent = Intent {
                cluster: self.cluster.clone(),
                message: format!("{}: {what}", self.cluster),
                before: Some(record.clone()),
                record: Some(record.clone()),
                secrets: None,
                files: files.clone(),
            };
            outcome = self.publisher.intend(intent).await;
            if outcome.is_ok() {
                break;
            }
        }
        Ok(outcome.map_err(|error| Passing(format!("{error:#}")))?)
    }
}
