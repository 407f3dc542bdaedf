//! The status branch's files: where each one is, and reading them.

mod drained;
mod overviews;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use quorate_clients::secrets::Keyring;
use quorate_core::config::Selector;
use quorate_core::desired::Cluster;
use quorate_core::ids::{AgentName, ClusterName, HostName};
use quorate_core::observed::Fact;
use quorate_core::record::{Record, Soak};
use quorate_core::secrets::ClusterSecrets;
use quorate_core::status::{self, AgentStatus, ClusterStatus, Home, Overview};
use quorate_core::tree::{Entry, Tree};
use secrecy::ExposeSecret;

pub use self::drained::Drained;
pub use self::overviews::Overviews;

pub const README: &str = "README.md";
/// Of the first agent to write. Each later one has a file in [`OTHER_AGENTS`].
const AGENT_STATUS: &str = "status.yaml";
const OTHER_AGENTS: &str = "agents";
pub const DRAINED: &str = "drained.yaml";

#[derive(Clone, Copy)]
pub enum File {
    Status,
    Record,
    Secrets,
}

impl File {
    fn name(self) -> &'static str {
        match self {
            Self::Status => "status.yaml",
            Self::Record => "record.yaml",
            Self::Secrets => "secrets.age",
        }
    }

    pub fn path(self, cluster: &ClusterName) -> String {
        path_of(cluster, self.name())
    }
}

/// More files in a cluster's folder, by name. They outlive the cluster.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn path_of(cluster: &ClusterName, file: &str) -> String {
    format!("clusters/{cluster}/{file}")
}

/// The files that the first writer keeps in a race. A status can be written again; these cannot.
pub fn is_guarded(path: &str) -> bool {
    path == DRAINED || path.ends_with(File::Record.name()) || is_encrypted(path)
}

pub fn is_encrypted(path: &str) -> bool {
    path.ends_with(".age")
}

/// What a cluster needs to know of the others.
#[derive(Default)]
pub struct Interest {
    pub follows: Vec<ClusterName>,
    /// It takes a look at every record, and matters only to a cluster that is to be destroyed.
    pub in_dependents: bool,
}

/// What the branch holds for one cluster.
#[derive(Debug, Clone)]
pub struct Stored {
    pub record: Fact<Record>,
    /// Encrypted.
    pub secrets: Fact<Vec<u8>>,
    pub status: Option<ClusterStatus>,
    /// Whatever else is in its folder, by name.
    pub files: BTreeMap<String, Fact<Vec<u8>>>,
    /// Or why the list cannot be read.
    pub drained: Result<Drained, String>,
    /// Every agent that writes to the branch.
    pub agents: Vec<AgentStatus>,
    /// Of the clusters that this one follows.
    pub soaks: BTreeMap<ClusterName, Vec<Soak>>,
    /// The files of those, of the clusters that it copies from, and of the upstream of each.
    pub others: BTreeMap<ClusterName, Stored>,
    /// The clusters whose upstream this one is, and whether each is being destroyed.
    pub dependents: BTreeMap<ClusterName, bool>,
}

impl Stored {
    pub fn file(&self, name: &str) -> &Fact<Vec<u8>> {
        self.files.get(name).unwrap_or(&Fact::Absent)
    }

    /// Another agent whose selector takes the cluster. One with no selector does not count, since that is also
    /// what an agent leaves behind when it is renamed.
    pub fn rival(&self, us: &AgentName, cluster: &Cluster) -> Option<&AgentName> {
        let takes = |it: &AgentStatus| {
            !it.selector.is_empty() && Selector(it.selector.clone()).matches(&cluster.labels)
        };
        self.agents.iter().find(|other| other.agent != *us && takes(other)).map(|other| &other.agent)
    }

    /// One agent reports on a cluster, or they would overwrite each other for ever: its owner, or until it has one,
    /// the first by name that takes it.
    pub fn is_reported_by(&self, us: &AgentName, status: &ClusterStatus) -> bool {
        let goes_first = |other: &AgentStatus| {
            other.agent < *us
                && other.revision == status.attempted_revision
                && other.clusters.contains(&status.name)
        };
        self.record
            .present()
            .map_or_else(|| !self.agents.iter().any(goes_first), |record| record.owner == *us)
    }

    pub fn open_secrets(&self, keyring: &Keyring) -> Fact<ClusterSecrets> {
        parse(&self.secrets, |sealed| {
            let plain = keyring.decrypt(sealed).map_err(|error| error.to_string())?;
            ClusterSecrets::from_yaml(plain.expose_secret()).map_err(|error| error.to_string())
        })
    }
}

/// One commit of the status branch, or its absence.
pub struct Branch<T>(pub Option<T>);

impl<T: Tree> Branch<T> {
    pub fn cluster(&self, name: &ClusterName) -> Stored {
        Stored {
            record: parse(&self.file(&File::Record.path(name)), Record::from_yaml),
            secrets: self.file(&File::Secrets.path(name)),
            status: self.status(name),
            files: self.other_files(name),
            drained: self.drains().map_err(|error| format!("{error:#}")),
            agents: self.agents(),
            soaks: BTreeMap::new(),
            others: BTreeMap::new(),
            dependents: BTreeMap::new(),
        }
    }

    fn other_files(&self, cluster: &ClusterName) -> BTreeMap<String, Fact<Vec<u8>>> {
        let names = self.list(&format!("clusters/{cluster}"));
        let own = [File::Status, File::Record, File::Secrets].map(File::name);
        let others = names.into_iter().filter(|name| !own.contains(&name.as_str()));
        others.map(|name| (name.clone(), self.file(&path_of(cluster, &name)))).collect()
    }

    /// With what it needs to know of other clusters.
    pub fn follower(&self, name: &ClusterName, interest: &Interest) -> Stored {
        let own = self.cluster(name);
        // The manifest may no longer name an Argo CD that has yet to let the cluster go.
        let homes = own.record.present().into_iter().flat_map(|record| &record.outside.argocd);
        let mut others: BTreeMap<_, _> = interest
            .follows
            .iter()
            .chain(homes.map(|home| &home.cluster))
            .map(|other| (other.clone(), self.cluster(other)))
            .collect();
        let upstreams = others.values().chain([&own]).filter_map(|it| it.record.present()?.upstream.clone());
        for upstream in Vec::from_iter(upstreams) {
            others.entry(upstream).or_insert_with_key(|upstream| self.cluster(upstream));
        }
        let soaks = others
            .iter()
            .filter_map(|(name, other)| Some((name.clone(), other.record.present()?.soaks.clone())));
        let dependents = if interest.in_dependents { self.dependents(name) } else { BTreeMap::new() };
        Stored { soaks: soaks.collect(), others, dependents, ..own }
    }

    fn dependents(&self, upstream: &ClusterName) -> BTreeMap<ClusterName, bool> {
        let dependent = |name: ClusterName| {
            let file = self.file(&File::Record.path(&name));
            // Most records need not be parsed.
            let names_it = |line: &str| line.starts_with("upstream:") && line.contains(upstream.as_str());
            let bytes =
                file.present().filter(|bytes| String::from_utf8_lossy(bytes).lines().any(names_it))?;
            let Ok(record) = Record::from_yaml(bytes) else { return Some((name, false)) };
            record.upstream.as_ref().filter(|it| *it == upstream)?;
            Some((name, record.nodes.values().all(|built| built.lost || record.doomed.contains(&built.uuid))))
        };
        self.names().into_iter().filter_map(dependent).collect()
    }

    pub fn drained(&self, agent: &AgentName) -> Result<BTreeSet<HostName>> {
        Ok(self.drains()?.of(agent))
    }

    /// Of every agent.
    pub fn drains(&self) -> Result<Drained> {
        let list = match self.file(DRAINED) {
            Fact::Present(bytes) => status::from_yaml(&bytes).map_err(Into::into),
            Fact::Absent => Ok(Drained::default()),
            Fact::Unknown(cause) => Err(anyhow!(cause)),
        };
        let list: Drained = list
            .with_context(|| format!("cannot read {DRAINED} on the status branch; correct or delete it"))?;
        Ok(list.with_first(self.agent().map(|first| first.agent)))
    }

    pub fn names(&self) -> BTreeSet<ClusterName> {
        self.list("clusters").iter().filter_map(|name| name.parse().ok()).collect()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        match self.0.as_ref().map(|tree| tree.entry(folder)) {
            Some(Entry::Folder(names)) => names,
            _ => Vec::new(),
        }
    }

    /// Each file in the cluster's folder, by its path.
    pub fn folder(&self, cluster: &ClusterName) -> BTreeMap<String, Vec<u8>> {
        let paths = self.list(&format!("clusters/{cluster}")).into_iter().map(|file| path_of(cluster, &file));
        paths.filter_map(|path| Some((path.clone(), self.file(&path).present()?.clone()))).collect()
    }

    fn home(&self, name: &ClusterName) -> Option<Home> {
        let record = Record::from_yaml(self.file(&File::Record.path(name)).present()?).ok()?;
        Some(Home { agent: record.owner, site: record.site })
    }

    pub fn owner(&self, name: &ClusterName) -> Option<AgentName> {
        self.home(name).map(|home| home.agent)
    }

    pub fn overview(&self) -> Overview {
        Overviews::default().of(self)
    }

    /// A status that cannot be read counts as none, since the next pass writes it anew.
    fn status(&self, name: &ClusterName) -> Option<ClusterStatus> {
        status::from_yaml(self.file(&File::Status.path(name)).present()?).ok()
    }

    pub fn statuses(&self) -> Vec<ClusterStatus> {
        self.names().iter().filter_map(|name| self.status(name)).collect()
    }

    /// The first agent, which is usually the only one.
    pub fn agent(&self) -> Option<AgentStatus> {
        self.agent_at(AGENT_STATUS)
    }

    /// By name.
    pub fn agents(&self) -> Vec<AgentStatus> {
        let others = self
            .list(OTHER_AGENTS)
            .into_iter()
            .filter_map(|it| self.agent_at(&format!("{OTHER_AGENTS}/{it}")));
        // After a race for the first agent's file, an agent may be in both. It keeps up the later one here.
        let by_name: BTreeMap<_, _> =
            self.agent().into_iter().chain(others).map(|it| (it.agent.clone(), it)).collect();
        by_name.into_values().collect()
    }

    pub fn agent_named(&self, name: &AgentName) -> Option<AgentStatus> {
        self.agent_at(&self.agent_path(name))
    }

    /// Where this agent's status goes.
    pub fn agent_path(&self, name: &AgentName) -> String {
        let own = format!("{OTHER_AGENTS}/{name}.yaml");
        let is_first = self.file(&own).is_absent() && self.agent().is_none_or(|first| first.agent == *name);
        if is_first { AGENT_STATUS.to_owned() } else { own }
    }

    fn agent_at(&self, path: &str) -> Option<AgentStatus> {
        status::from_yaml(self.file(path).present()?).ok()
    }

    fn file(&self, path: &str) -> Fact<Vec<u8>> {
        match self.0.as_ref().map(|tree| tree.entry(path)) {
            None | Some(Entry::Missing) => Fact::Absent,
            Some(Entry::File(bytes)) => Fact::Present(bytes),
            Some(Entry::Unreadable(why)) => Fact::Unknown(why),
            Some(_) => Fact::Unknown(format!("{path} is not an ordinary file of a sensible size")),
        }
    }
}

fn parse<T>(file: &Fact<Vec<u8>>, read: impl FnOnce(&[u8]) -> Result<T, String>) -> Fact<T> {
    match file {
        Fact::Present(bytes) => read(bytes).into(),
        Fact::Absent => Fact::Absent,
        Fact::Unknown(cause) => Fact::Unknown(cause.clone()),
    }
}
