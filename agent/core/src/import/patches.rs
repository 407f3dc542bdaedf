//! The contract that the nodes' configs were made for, and the patches that make ours equal theirs.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;
use serde_json::Value;

use super::{File, Folder, Vm};
use crate::desired::{Cluster, Node, Role};
use crate::ids::NodeName;
use crate::render::talos::inverse::{self, Edit};
use crate::render::talos::{self, Components, Inputs, MachineConfig, Secrets, default_contract};
use crate::render::{NodeConfig, yaml};
use crate::version::{CONTRACTS, Minor};

const REMOVALS: &str = "# What quorate would set, and these nodes have not, or have otherwise.\n";

pub(super) struct Fitting<'a> {
    secrets: &'a Secrets,
    contract: Minor,
    edits: BTreeMap<NodeName, Vec<Edit>>,
}

impl<'a> Fitting<'a> {
    /// Of the contracts that leave the least to patch, the newest. `cluster` has no patches.
    pub fn best(cluster: &Cluster, secrets: &'a Secrets, vms: &[Vm]) -> Self {
        let (os, mut best) = (cluster.distribution.os(), None);
        let contracts = std::iter::successors(Some(*CONTRACTS.start()), |it| Some(it.next()));
        let mut fitting = Self { secrets, contract: *CONTRACTS.start(), edits: BTreeMap::new() };
        for contract in contracts.take_while(|contract| *contract <= default_contract(os)) {
            fitting.contract = contract;
            let distance = |vm: &Vm| Some(fitting.render(cluster, *vm)?.differences(&vm.member.config).len());
            let distance: usize = vms.iter().filter_map(distance).sum();
            best = best.filter(|(least, _)| *least < distance).or(Some((distance, contract)));
        }
        fitting.contract = best.map_or(fitting.contract, |(_, contract)| contract);
        let edits =
            |vm: &Vm| Some(inverse::edits(&fitting.render(cluster, *vm)?, &vm.member.config, os.line()));
        fitting.edits = vms.iter().filter_map(|vm| Some((vm.member.name.clone(), edits(vm)?))).collect();
        fitting.even_out(vms);
        fitting
    }

    /// A node that needs no edit only by luck, as when it is the endpoint, gets the one that its fellows share.
    fn even_out(&mut self, vms: &[Vm]) {
        let all = Vec::from_iter(self.edits.values().flatten().cloned());
        let is_common = |edit: &&Edit| all.iter().filter(|other| other == edit).count() > 1;
        for Vm { member, .. } in vms {
            let Some(own) = self.edits.get_mut(&member.name) else { continue };
            for edit in all.iter().filter(is_common).filter(|edit| edit.changes_nothing_in(&member.config)) {
                if !own.contains(edit) {
                    own.push(edit.clone());
                }
            }
        }
    }

    /// What the node would be sent, at the versions that it has.
    pub fn render(&self, cluster: &Cluster, Vm { member, machine }: Vm) -> Option<MachineConfig> {
        let inputs = Inputs {
            contract: self.contract,
            endpoint: cluster.kubernetes.endpoint.as_ref()?,
            secrets: self.secrets,
            // No comparison looks at it.
            installer: "installer",
            zone: &machine.host,
            components: NodeConfig::Talos(member.config.clone())
                .components(Components::all(cluster.kubernetes.version)),
        };
        talos::machine_config(cluster, cluster.nodes.get(&member.name)?, &inputs).ok()
    }

    /// Each edit goes to the widest group of nodes that all need it.
    pub fn write(&self, folder: &mut Folder, cluster: &Cluster) {
        folder.spec["talos"]["contract"] = self.contract.to_string().into();
        let mut left = Vec::from_iter(
            cluster.nodes.values().filter_map(|node| Some((node, self.edits.get(&node.name)?.clone()))),
        );
        for (key, file, role) in [
            ("patches", "all", None),
            ("controlplanePatches", "controlplane", Some(Role::ControlPlane)),
            ("workerPatches", "worker", Some(Role::Worker)),
        ] {
            // With no worker, what all have may be only for control planes.
            if role.is_some() || cluster.workers().next().is_some() {
                let group = left.iter_mut().filter(|(node, _)| role.is_none_or(|role| node.role == role));
                folder.spec["talos"][key] = files(&mut folder.files, file, &take_shared(group.collect()));
            }
        }
        for (node, edits) in left {
            let list = files(&mut folder.files, &format!("nodes/{}", node.name), &edits);
            folder.spec["nodes"][node.name.as_str()]["patches"] = list;
        }
    }
}

fn take_shared(mut group: Vec<&mut (&Node, Vec<Edit>)>) -> Vec<Edit> {
    let all = Vec::from_iter(
        group.iter().map(|(node, edits)| Vec::from_iter(edits.iter().map(|it| general(node, it)))),
    );
    let is_shared =
        |edit: &Edit| all.iter().all(|own| own.contains(edit)) && (all.len() > 1 || !edit.may_be_personal());
    let shared = Vec::from_iter(all.first().into_iter().flatten().filter(|edit| is_shared(edit)).cloned());
    for (node, edits) in &mut group {
        edits.retain(|edit| !shared.contains(&general(node, edit)));
    }
    shared
}

/// With variables for the node's name and address, unless it is the same for the whole cluster.
fn general(node: &Node, edit: &Edit) -> Edit {
    if edit.is_of_the_cluster() {
        return edit.clone();
    }
    let address = node.address.fixed().map(|address| address.to_string());
    edit.reworded(&|text| match address.as_ref().and_then(|address| text.strip_prefix(address.as_str())) {
        Some(prefix) if prefix.is_empty() || prefix.starts_with('/') => {
            Some(format!("${{node.address}}{prefix}"))
        }
        _ => (text == node.name.as_str()).then(|| "${node.name}".to_owned()),
    })
}

/// Writes the patches of one group, and lists them in the order in which they apply.
fn files(files: &mut BTreeMap<String, File>, group: &str, edits: &[Edit]) -> Value {
    let (secret, clear): (Vec<_>, Vec<_>) = edits.iter().partition(|edit| edit.may_be_secret());
    let text = |heading: &str, documents: Vec<Value>| {
        (!documents.is_empty())
            .then(|| File::Clear(format!("{heading}{}", yaml::write(&documents).expose_secret())))
    };
    let parts = [
        (".unset.yaml", text(REMOVALS, inverse::removals(edits))),
        (".yaml", text("", inverse::settings(clear))),
        (".sops.yaml", (!secret.is_empty()).then(|| File::Secret(inverse::settings(secret)))),
    ];
    let written = parts.into_iter().filter_map(|(ending, file)| {
        let path = format!("patches/{group}{ending}");
        files.insert(path.clone(), file?);
        Some(path)
    });
    written.collect()
}
