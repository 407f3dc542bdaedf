//! What has been rendered and compared, which is most of what a plan costs. A memo never changes what is planned.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use uuid::Uuid;

use crate::desired::{Cluster, Endpoint, Node};
use crate::ids::{HostName, NodeName};
use crate::render::cloud::Seed;
use crate::render::talos::Components;
use crate::render::{Inputs, NodeConfig, Unrenderable};
use crate::secrets::ClusterSecrets;
use crate::version::Minor;

/// A plan renders a node as it is, as it will be after this hop, and as it will be in the end.
const KEPT_PER_NODE: usize = 4;

/// It holds secrets, as the configs do.
#[derive(Clone, Default)]
pub struct Memo {
    basis: Option<(Cluster, Option<ClusterSecrets>)>,
    configs: RefCell<BTreeMap<NodeName, Vec<(Key, NodeConfig)>>>,
    comparisons: RefCell<BTreeMap<NodeName, Comparison>>,
    seeds: RefCell<BTreeMap<NodeName, (Uuid, Seed)>>,
}

#[derive(Clone)]
struct Comparison {
    live: NodeConfig,
    wanted: NodeConfig,
    keys: Vec<String>,
}

/// The [`Inputs`], but for the secrets.
#[derive(Clone, PartialEq)]
struct Key {
    contract: Option<Minor>,
    endpoint: Option<Endpoint>,
    installer: String,
    zone: HostName,
    lease: Option<Ipv4Addr>,
    components: Components,
}

impl Memo {
    /// Forgets what was rendered from another manifest, or with other secrets.
    pub(super) fn keep_to(&mut self, cluster: &Cluster, secrets: Option<&ClusterSecrets>) {
        if !self.basis.as_ref().is_some_and(|(was, with)| was == cluster && with.as_ref() == secrets) {
            *self = Self { basis: Some((cluster.clone(), secrets.cloned())), ..Self::default() };
        }
    }

    pub(super) fn render(
        &self,
        cluster: &Cluster,
        node: &Node,
        inputs: &Inputs,
    ) -> Result<NodeConfig, Unrenderable> {
        let Inputs { secrets: _, contract, endpoint, installer, zone, lease, components } = *inputs;
        let (endpoint, installer, zone) = (endpoint.cloned(), installer.to_owned(), zone.clone());
        let key = Key { contract, endpoint, installer, zone, lease, components };
        let mut configs = self.configs.borrow_mut();
        let known = configs.entry(node.name.clone()).or_default();
        if let Some((_, config)) = known.iter().find(|(other, _)| *other == key) {
            return Ok(config.clone());
        }
        let config = NodeConfig::render(cluster, node, inputs)?;
        known.truncate(KEPT_PER_NODE - 1);
        known.insert(0, (key, config.clone()));
        Ok(config)
    }

    pub(super) fn differences(&self, node: &NodeName, live: &NodeConfig, wanted: &NodeConfig) -> Vec<String> {
        let mut comparisons = self.comparisons.borrow_mut();
        if let Some(last) = comparisons.get(node).filter(|last| last.live == *live && last.wanted == *wanted)
        {
            return last.keys.clone();
        }
        let (live, wanted, keys) = (live.clone(), wanted.clone(), live.differences(wanted));
        comparisons.insert(node.clone(), Comparison { live, wanted, keys: keys.clone() });
        keys
    }

    pub(super) fn seed(&self, node: &NodeName, vm: Uuid, make: impl FnOnce() -> Seed) -> Seed {
        let mut seeds = self.seeds.borrow_mut();
        if let Some((_, seed)) = seeds.get(node).filter(|(of, _)| *of == vm) {
            return seed.clone();
        }
        let seed = make();
        seeds.insert(node.clone(), (vm, seed.clone()));
        seed
    }
}
