//! The git remote: the commits of the source branch, and what the status branch holds.

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use quorate_core::desired::Cluster;
use quorate_core::ids::{HostName, Revision};
use quorate_core::manifest::{self, Sites};
use quorate_core::observed::Fact;
use quorate_core::record::Record;
use quorate_core::tree::InMemory;
use uuid::Uuid;

use crate::spec::Spec;

pub struct Commit {
    /// Counts up, through force-pushes too.
    pub number: usize,
    pub revision: Revision,
    pub parent: Option<Rc<Commit>>,
    pub spec: Spec,
    /// Or why the manifest is invalid.
    pub cluster: Result<Cluster, String>,
    /// It took the place of a commit that the record named.
    pub is_forced: bool,
}

#[derive(Clone)]
pub struct Repo {
    commits: Vec<Rc<Commit>>,
    pub status: Status,
    pub drained: BTreeSet<HostName>,
    /// Every VM that a pushed record has ever doomed, or chosen for the bootstrap.
    pub intended: BTreeSet<Uuid>,
}

#[derive(Clone)]
pub struct Status {
    /// Counts the pushes.
    pub version: u32,
    pub record: Fact<Record>,
    pub has_secrets: bool,
}

impl Commit {
    pub fn descends_from(&self, revision: &Revision) -> bool {
        self.revision == *revision
            || self.parent.as_ref().is_some_and(|parent| parent.descends_from(revision))
    }
}

impl Repo {
    pub fn new(spec: Spec) -> Self {
        let status = Status { version: 0, record: Fact::Absent, has_secrets: false };
        let mut repo =
            Self { commits: Vec::new(), status, drained: BTreeSet::new(), intended: BTreeSet::new() };
        repo.add(spec, None);
        assert_eq!(repo.head().cluster.as_ref().err(), None);
        repo
    }

    pub fn first(&self) -> &Commit {
        &self.commits[0]
    }

    pub fn head(&self) -> &Rc<Commit> {
        self.commits.last().unwrap()
    }

    pub fn find(&self, revision: &Revision) -> &Rc<Commit> {
        self.commits.iter().find(|commit| commit.revision == *revision).unwrap()
    }

    pub fn commit(&mut self, spec: Spec) {
        self.add(spec, Some(self.head().clone()));
    }

    pub fn force_push(&mut self, spec: Spec) {
        self.add(spec, self.head().parent.clone());
    }

    fn add(&mut self, spec: Spec, parent: Option<Rc<Commit>>) {
        let mut loaded =
            manifest::load_file(&InMemory::of_one("sim.yaml", spec.manifest()), "sim.yaml", &Sites::Offline);
        let cluster = loaded.clusters.pop_first().map(|(_, cluster)| cluster);
        let cluster = cluster.ok_or_else(|| loaded.problems().next().unwrap().to_string());
        let recorded = self.status.record.present().and_then(|record| record.revision.as_ref());
        let is_forced = recorded.is_some_and(|it| {
            *it == self.head().revision && parent.as_ref().is_none_or(|parent| parent.revision != *it)
        });
        let number = self.commits.len();
        let revision = format!("{number:040x}").parse().unwrap();
        self.commits.push(Rc::new(Commit { number, revision, parent, spec, cluster, is_forced }));
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spec { os, kubernetes, nodes, flags, recover, .. } = &self.spec;
        write!(f, "{os} {kubernetes} {flags:?}")?;
        nodes
            .iter()
            .try_for_each(|(slot, node)| write!(f, " {slot}:{:?}/{}", node.state, node.generation))?;
        recover.iter().try_for_each(|recover| write!(f, ", to recover {}", recover.incident))?;
        self.cluster.as_ref().err().iter().try_for_each(|problem| write!(f, ", invalid: {problem}"))
    }
}
