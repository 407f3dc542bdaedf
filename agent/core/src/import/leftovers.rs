//! How the manifest that was written still differs from the cluster, and what else a person should know.

use super::outline::has_a_hidden_lease;
use super::patches::Fitting;
use super::{Effect, Leftover, Member, Vm, wanted};
use crate::desired::{Cluster, Node};
use crate::render::proxmox::{self, has_cloud_init};
use crate::render::talos::{Component, METAL, PLATFORM, is_immutable, needs_reboot};

type Finding = (Effect, String);

/// The gravest first.
pub(super) fn of(cluster: &Cluster, fitting: &Fitting, members: &[Member], vms: &[Vm]) -> Vec<Leftover> {
    let mut all = Vec::new();
    let mut add = |member: &Member, findings: Vec<Finding>| {
        let node = Some(member.name.clone());
        all.extend(findings.into_iter().map(|(effect, message)| Leftover {
            node: node.clone(),
            effect,
            message,
        }));
    };
    for (vm, node) in vms.iter().filter_map(|vm| Some((*vm, cluster.nodes.get(&vm.member.name)?))) {
        add(
            vm.member,
            [
                of_the_vm(cluster, node, vm),
                of_the_image(cluster, node, vm.member),
                of_the_config(cluster, fitting, vm),
            ]
            .concat(),
        );
    }
    for member in members.iter().filter(|member| member.machine.is_none()) {
        let message = format!(
            "no VM that the token may see on {} has its UUID, so it is `external`: counted, and never changed",
            cluster.site
        );
        add(member, vec![(Effect::None, message)]);
    }
    let warnings = cluster.warnings.iter().cloned();
    all.extend(warnings.map(|message| Leftover { node: None, effect: Effect::None, message }));
    all.sort_by_key(|leftover| leftover.effect);
    all
}

fn of_the_vm(cluster: &Cluster, node: &Node, vm: Vm) -> Vec<Finding> {
    let (machine, wanted) = (vm.machine, wanted(cluster, node));
    let (vmid, live) = (machine.vmid, &machine.settings);
    let drift = proxmox::drift(&wanted, machine, &wanted.applied());
    let (renaming, harmless): (Vec<_>, Vec<_>) =
        drift.harmless.lines.into_iter().partition(|it| it.starts_with("name "));
    let mut findings = Vec::new();
    if !renaming.is_empty() {
        let rename = format!("qm set {vmid} --name {}", node.name);
        findings
            .push((Effect::Hold, format!("its VM is adopted only under the node's name; run `{rename}`")));
    }
    if !drift.impossible.is_empty() || proxmox::boots_from_another(live).is_some() {
        findings.push((
            Effect::Hold,
            "its boot disk is not scsi0; stop the VM, attach the disk there, and import again".to_owned(),
        ));
    }
    let moves_it =
        |line: &str| ["net0 bridge ", "net0 tag ", "net0 mtu "].iter().any(|part| line.starts_with(part));
    findings.extend(drift.offline.lines.into_iter().map(|line| match moves_it(&line) {
        true => (
            Effect::Hold,
            format!("its NIC is not as `network` says ({line}), so it is `paused`; move it there, or make it `external`"),
        ),
        false => (Effect::Restart, format!("VM setting: {line}")),
    }));
    let growth = drift.growth.into_iter().map(|growth| growth.line);
    findings.extend(
        harmless.into_iter().chain(growth).map(|line| (Effect::Change, format!("VM setting: {line}"))),
    );

    let disks = proxmox::data_disks(live, vmid).into_iter().map(|drive| drive.key);
    let devices = live.keys().filter(|key| key.starts_with("hostpci")).skip(node.pci.len());
    let others = Vec::from_iter(disks.chain(devices.map(String::as_str)));
    let mut note =
        |applies: bool, message: String| findings.extend(applies.then_some((Effect::None, message)));
    note(!others.is_empty(), format!("not in the manifest, and left as they are: {}", others.join(", ")));
    note(
        !has_cloud_init(live),
        "its VM has no cloud-init drive, and needs one before it can be rebuilt".to_owned(),
    );
    note(
        proxmox::is_unmanaged(node, "ipconfig0"),
        "its VM's ipconfig0 is not what `address` and `network.gateway` would give, so it is `unmanaged`"
            .to_owned(),
    );
    note(
        has_a_hidden_lease(vm),
        "its address is a lease, and it has no guest agent to report another; reserve it on the DHCP server"
            .to_owned(),
    );
    findings
}

fn of_the_image(cluster: &Cluster, node: &Node, member: &Member) -> Vec<Finding> {
    let (talos, kubernetes) = (cluster.distribution.os(), cluster.kubernetes.version);
    let is_ahead = member.talos != talos
        || Component::ALL.iter().filter_map(|it| member.config.version_of(*it)).any(|it| it != kubernetes);
    let findings = [
        (
            ![PLATFORM, METAL].contains(&member.platform.as_str()),
            Effect::Hold,
            format!("it runs on the platform {}, and counts as unwell until it is rebuilt", member.platform),
        ),
        (
            member.secure_boot != cluster.distribution.secure_boot(),
            Effect::None,
            "it has Secure Boot and others have not, so it is `paused`: it would not boot their next image"
                .to_owned(),
        ),
        (
            member.schematic.is_none(),
            Effect::Restart,
            "its image is from no Image Factory, so it is upgraded to the factory's".to_owned(),
        ),
        (
            member.schematic.as_ref().is_some_and(|id| *id != node.schematic.id()),
            Effect::Restart,
            "its schematic is not the manifest's, which is a bug in quorate".to_owned(),
        ),
        (
            is_ahead,
            Effect::None,
            format!("it is past Talos {talos} or Kubernetes {kubernetes}, which others run, and is left so"),
        ),
    ];
    findings
        .into_iter()
        .filter_map(|(applies, effect, message)| applies.then_some((effect, message)))
        .collect()
}

fn of_the_config(cluster: &Cluster, fitting: &Fitting, vm: Vm) -> Vec<Finding> {
    let Some(ours) = fitting.render(cluster, vm) else {
        return vec![(Effect::Hold, "its patches do not apply, which is a bug in quorate".to_owned())];
    };
    let finding = |key: String| {
        let effect = match key.as_str() {
            key if is_immutable(key) => Effect::Hold,
            key if needs_reboot(key) => Effect::Restart,
            _ => Effect::Change,
        };
        let remedy = match key.split(['.', '/']).next() {
            head if head == Some("HostnameConfig") || key == "machine.network.hostname" => format!(
                "; set the hostname {} with `talosctl edit machineconfig`, and import again",
                vm.member.name
            ),
            _ => String::new(),
        };
        (effect, format!("machine config: no patch can keep {key} as it is{remedy}"))
    };
    vm.member.config.differences(&ours).into_iter().map(finding).collect()
}
