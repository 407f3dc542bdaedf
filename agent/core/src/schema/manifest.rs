//! The keys of a manifest, one to a line.

use super::Shape::{
    self, Both, Choice, Count, Duration, Either, Flag, Foreign, Keys, List, Named, Size, Text, Version,
};
use super::{Key, key, must};

#[rustfmt::skip]
pub(super) const TOP: &[Key] = &[
    key("apiVersion", Choice(&["quorate/v1"], &[]), "The format of this file."),
    key("kind", Choice(&["Cluster"], &[]), "What this document describes."),
    must("metadata", Keys(METADATA), "The cluster's name and labels."),
    must("spec", Keys(SPEC), "The cluster as it should be."),
];

#[rustfmt::skip]
const METADATA: &[Key] = &[
    must("name", Text, "Lower-case letters, digits and `-`. Unique in the repository."),
    key("labels", Named(&Text), "Matched by an agent's `clusters` selector."),
];

#[rustfmt::skip]
const SPEC: &[Key] = &[
    key("site", Text, "A site in the agent's config. Needed only when it has several."),
    must("distribution", Choice(&["talos", "rke2", "rancher", "none"], &[]), "What the nodes run. `none` makes plain VMs."),
    key("state", Choice(&["present", "absent"], &[]), "`absent` destroys the cluster. Deleting this file does not. Default: present."),
    key("mode", Choice(&["apply", "observe"], &[]), "`observe` reports drift and changes nothing. Default: apply."),
    key("prune", Flag, "Remove what has left this file. Default: false."),
    key("adopt", Flag, "Claim unmarked VMs whose vmid and name match a node's. Default: false."),
    key("vars", Named(&Text), "Values for `${vars.<name>}`."),
    key("kubernetes", Keys(KUBERNETES), "Kubernetes's version, endpoint and networks."),
    key("talos", Keys(TALOS), "Talos's version, image and patches."),
    key("image", Keys(IMAGE), "The cloud image, for `rke2`, `rancher` and `none`."),
    key("guest", Keys(GUEST), "What a cloud image is told at its first boot."),
    key("rke2", Keys(RKE2), "RKE2's own settings."),
    key("rancher", Keys(RANCHER), "The Rancher that installs and upgrades this cluster's RKE2."),
    key("ansible", Keys(ANSIBLE), "The inventory of a cluster of cloud images."),
    key("network", Keys(NETWORK), "The network of each node's first NIC."),
    key("defaults", Keys(NODE), "For every node that does not say otherwise: any node key but `vmid`, `mac`, `external` and a fixed `address`."),
    key("nodes", Named(&Keys(NODE)), "Nodes, by hostname, which is also the VM's name."),
    key("pools", Named(&Both(POOL, NODE)), "Numbered nodes, as in work-01, whose `vmid` and `address` count up."),
    key("rollout", Keys(ROLLOUT), "When and how fast nodes may be disrupted."),
    key("snapshots", Keys(SNAPSHOTS), "Encrypted snapshots of etcd."),
    key("recover", Keys(RECOVER), "Restore etcd from a snapshot, after it has lost its quorum."),
    key("sealedSecretsKey", Keys(SEALED_SECRETS_KEY), "A key for Sealed Secrets that outlives rebuilds. `{}` has one generated."),
    key("proxmoxCsiConfig", Keys(CSI_CONFIG), "The namespace and config of the Proxmox CSI plugin. `{}` takes the defaults."),
    key("addons", List(&Keys(ADDON)), "What to install, in order. Each is ready before the next starts."),
    key("volumes", Named(&Keys(VOLUME)), "Proxmox disks with their PersistentVolumes, by name. None is ever deleted."),
    key("dns", Keys(DNS), "Records in Route 53. It needs `zone`."),
    key("argocd", Keys(ARGOCD), "Register this cluster with Argo CD. It needs `cluster`."),
];

#[rustfmt::skip]
const DNS: &[Key] = &[
    key("zone", Text, "The name of a hosted zone that exists."),
    key("zoneId", Text, "Which hosted zone, when several have that name."),
    key("ttl", Text, "Of each record, in seconds or as a duration. Default: 300."),
    key("records", Named(&List(&Text)), "Addresses, or one name for a CNAME, by name: www, `*.apps`, or `@` for the zone itself."),
];

#[rustfmt::skip]
const ARGOCD: &[Key] = &[
    key("cluster", Text, "The cluster where Argo CD runs."),
    key("namespace", Text, "Argo CD's. Default: argocd."),
    key("labels", Named(&Text), "For the cluster's Secret, where an ApplicationSet matches them."),
];

#[rustfmt::skip]
const SEALED_SECRETS_KEY: &[Key] = &[
    key("namespace", Text, "The controller's. Default: sealed-secrets."),
    key("cert", Text, "A PEM file with the certificate of a key of your own."),
    key("key", Text, "A PEM file with that RSA key, encrypted with SOPS."),
];

#[rustfmt::skip]
const CSI_CONFIG: &[Key] = &[
    key("namespace", Text, "The plugin's. Default: csi-proxmox."),
    key("verify", Flag, "Have the plugin check Proxmox's certificate, against a CA that you mount. Default: false."),
];

#[rustfmt::skip]
const ADDON: &[Key] = &[
    must("name", Text, "Lower-case letters, digits and `-`."),
    key("namespace", Text, "Created if it is missing, and given to objects that name none."),
    key("namespaceLabels", Named(&Text), "Labels for that namespace."),
    key("bootstrap", Flag, "Apply it before any node is Ready, as a CNI needs. Default: false."),
    key("once", Flag, "Install it if it is missing, and then leave it alone. Default: false."),
    key("manifests", List(&Either(&Text, &Keys(DOWNLOAD))), "Files, folders or downloads of Kubernetes objects."),
    key("kustomize", Text, "The folder of a kustomization."),
    key("helm", Keys(HELM), "A Helm release."),
    key("copySecret", Keys(COPY_SECRET), "A Secret to copy from another cluster or namespace, and keep current."),
];

#[rustfmt::skip]
const DOWNLOAD: &[Key] = &[
    must("url", Text, "Of a YAML file."),
    must("sha256", Text, "The file's checksum."),
];

#[rustfmt::skip]
const HELM: &[Key] = &[
    key("repo", Text, "The URL of a chart repository."),
    must("chart", Text, "A chart of the `repo`, an oci:// URL, or a folder."),
    key("version", Text, "One exact version. Needed unless the chart is a folder."),
    key("values", Foreign, "Files or maps of values. A later one wins."),
    key("releaseName", Text, "Default: the add-on's name."),
];

#[rustfmt::skip]
const COPY_SECRET: &[Key] = &[
    must("cluster", Text, "The cluster that has the Secret."),
    must("namespace", Text, "Its namespace there."),
    must("name", Text, "Its name, there and here."),
];

#[rustfmt::skip]
const VOLUME: &[Key] = &[
    must("host", Text, "The Proxmox host that holds the disk."),
    must("size", Size, "As in 4GiB. A bare number is GiB. A disk that exists keeps its size."),
    key("storage", Text, "Default: `defaults.storage`, else local-lvm."),
    key("storageClass", Text, "Default: proxmox-csi."),
];

#[rustfmt::skip]
const KUBERNETES: &[Key] = &[
    must("version", Version, "A release with its patch number, as in v1.34.3, or v1.34.3+rke2r1 for RKE2. Raise it to upgrade."),
    key("via", List(&Version), "Releases to pass through when `version` moves by several minors."),
    key("vip", Text, "A free address, which floats over the control planes."),
    key("vipPorts", List(&Count), "On Harvester, more TCP ports that the vip passes on to the control planes."),
    key("endpoint", Text, "The API's address, name or URL, fixed at creation. Default: the vip, else the first control plane."),
    key("certSANs", List(&Text), "More names and addresses for the API's certificate."),
    key("podSubnet", Text, "Fixed at creation. Default: 10.244.0.0/16, or 10.42.0.0/16 for RKE2."),
    key("serviceSubnet", Text, "Fixed at creation. Default: 10.96.0.0/12, or 10.43.0.0/16 for RKE2."),
    key("cni", Choice(&["default", "none", "canal", "cilium", "calico"], &[]), "`none` if you install your own. The last three are for RKE2. Fixed at creation."),
    key("kubeProxy", Flag, "Run kube-proxy. Default: true."),
    key("scheduleOnControlPlanes", Flag, "Run workloads on control planes. Default: only when there are no workers."),
];

#[rustfmt::skip]
const TALOS: &[Key] = &[
    must("version", Version, "A release with its patch number, as in v1.12.6. Raise it to upgrade."),
    key("via", List(&Version), "Releases to pass through. Default: the Image Factory's newest patch of each minor."),
    key("schematic", Foreign, "An Image Factory schematic: a file, a map or an ID. Default: the QEMU guest agent alone."),
    key("secrets", Text, "A SOPS-encrypted `talosctl gen secrets` bundle. Default: generated."),
    key("secureBoot", Flag, "Boot the signed images, under OVMF. Default: false."),
    key("keepMetal", Flag, "Upgrade adopted nodes that run on the platform metal with its installer. Default: false."),
    key("contract", Text, "The Talos minor whose config defaults apply, as in v1.12. Default: the minor at creation."),
    key("patches", Foreign, "Strategic merge patches for every node, as files or inline."),
    key("controlplanePatches", Foreign, "Patches for the control planes, applied after `patches`."),
    key("workerPatches", Foreign, "Patches for the workers, applied after `patches`."),
];

#[rustfmt::skip]
const IMAGE: &[Key] = &[
    key("url", Text, "Of an uncompressed qcow2 image, which each host downloads once."),
    key("sha256", Text, "The image's checksum."),
    key("checksumUrl", Text, "Of a list of checksums that has the image's."),
    key("template", Text, "In place of `url`: a Proxmox template, whose boot disk is copied."),
    key("name", Text, "In place of `url`: an image that Harvester has, by its name or display name."),
];

#[rustfmt::skip]
const GUEST: &[Key] = &[
    key("user", Text, "Your account, which may use sudo. Default: ubuntu."),
    key("sshKeys", List(&Text), "Its public keys, or files of them."),
    key("sshPort", Count, "Where sshd listens. Default: 22."),
    key("cloudInit", Foreign, "Your own cloud-config, as files or inline. Its lists are added to ours."),
];

#[rustfmt::skip]
const RKE2: &[Key] = &[
    key("config", Foreign, "More keys of config.yaml, for every node."),
    key("serverConfig", Foreign, "The same for the control planes."),
    key("agentConfig", Foreign, "The same for the workers."),
    key("chartValues", Named(&Foreign), "Values for the charts that RKE2 brings, as in rke2-cilium."),
    key("token", Text, "A file, encrypted with SOPS, with the cluster's `token`. Default: generated."),
    key("kubeVipImage", Text, "The image that serves `kubernetes.vip`."),
];

#[rustfmt::skip]
const RANCHER: &[Key] = &[
    must("upstream", Text, "The cluster that Rancher runs in. Fixed at creation."),
    must("url", Text, "Where nodes and the agent reach Rancher, as in https://rancher.example.com."),
];

#[rustfmt::skip]
const ANSIBLE: &[Key] = &[
    key("group", Text, "The group of all the nodes. Default: cluster_<name>."),
    key("vars", Named(&Foreign), "That group's variables."),
];

#[rustfmt::skip]
const NETWORK: &[Key] = &[
    key("subnet", Text, "As in 192.0.2.0/24. Needed unless each address is `dhcp` or has its prefix length."),
    key("gateway", Text, "For nodes with a fixed address."),
    key("nameservers", List(&Text), "The addresses of DNS servers."),
    key("bridge", Text, "The Proxmox bridge, by default vmbr0. On Harvester the VM network, as in default/vlan10."),
    key("vlan", Count, "The VLAN tag. Default: none."),
    key("mtu", Count, "The largest packet, in bytes."),
];

#[rustfmt::skip]
const NODE: &[Key] = &[
    key("role", Choice(&["controlplane", "worker"], &["master", "server", "agent"]), "Every node needs one, its own or inherited."),
    key("vmid", Count, "The VM's ID in Proxmox, where every node needs one."),
    key("host", Text, "The Proxmox host. Changing it migrates the VM. Default: chosen once."),
    key("address", Text, "An IPv4 address, with or without a prefix length, or `dhcp`. Every node needs one."),
    key("mac", Text, "Default: derived from the cluster's and the node's names."),
    key("state", Choice(&["present", "stopped", "absent", "lost"], &[]), "`absent` destroys the VM. `lost` removes the member of a host that is dead for good. Default: present."),
    key("paused", Flag, "Leave this node as it is. Default: false."),
    key("external", Flag, "A member that is not quorate's VM: counted before each turn, and never changed. Default: false."),
    key("generation", Count, "Raise it to rebuild the node. Default: 0."),
    key("cores", Count, "Default: 2."),
    key("memory", Size, "As in 8GiB. A bare number is MiB. Default: 4GiB."),
    key("disk", Either(&Size, &Keys(DISK)), "The boot disk, or just its size. Default: 20GiB."),
    key("storage", Text, "The Proxmox storage of its disks. Default: local-lvm."),
    key("disks", Named(&Either(&Size, &Both(DISK, DATA_DISK))), "Data disks, by a name that is also the disk's serial."),
    key("nics", List(&Keys(NIC)), "NICs beyond the first."),
    key("pci", List(&Either(&Text, &Keys(PCI))), "PCI devices, by their Proxmox resource mappings."),
    key("tags", List(&Text), "Tags for the VM."),
    key("labels", Named(&Text), "Labels for the Node."),
    key("taints", List(&Either(&Text, &Keys(TAINT))), "Taints for the Node, as in key=value:NoSchedule."),
    key("patches", Foreign, "Talos patches, applied after the cluster's and the role's."),
    key("extensions", List(&Text), "System extensions to add to the schematic."),
    key("schematic", Foreign, "A schematic in place of the cluster's."),
    key("guest", Keys(GUEST), "What a cloud image is told at its first boot, over `spec.guest`."),
    key("proxmox", Named(&Text), "VM options, as `qm config` spells them. Their drift is put back."),
];

#[rustfmt::skip]
const POOL: &[Key] = &[
    key("count", Count, "How many nodes."),
    key("hosts", List(&Text), "The hosts that get new members, in turn. No member is migrated for it."),
    key("overrides", Named(&Keys(NODE)), "Node keys for single members, by name."),
];

const CACHE: Shape = Choice(&["none", "writethrough", "writeback", "directsync", "unsafe"], &[]);

#[rustfmt::skip]
const DISK: &[Key] = &[
    key("size", Size, "As in 100GiB. A bare number is GiB."),
    key("cache", CACHE, "Proxmox's cache mode. Default: none."),
    key("ssd", Flag, "Show the disk to the guest as an SSD. Default: true."),
    key("discard", Flag, "Pass the guest's trims on to the storage. Default: true."),
    key("iothread", Flag, "Give the disk a thread of its own in QEMU. Default: true."),
];

#[rustfmt::skip]
const DATA_DISK: &[Key] = &[
    key("storage", Text, "Default: the node's. On Harvester a storage class, by default harvester-longhorn."),
    key("retain", Flag, "Hold the node's removal, which would destroy this disk. Default: true."),
];

#[rustfmt::skip]
const NIC: &[Key] = &[
    key("bridge", Text, "Default: `network.bridge`."),
    key("vlan", Count, "The VLAN tag. Not taken from `network`."),
    key("mtu", Count, "The largest packet, in bytes. Not taken from `network`."),
    key("mac", Text, "Default: derived from the names and the place in the list."),
    key("address", Text, "With its prefix length, or `dhcp`. In a pool it counts up. Default: none."),
];

#[rustfmt::skip]
const PCI: &[Key] = &[
    must("mapping", Text, "The name of a resource mapping."),
    key("pcie", Flag, "Attach it as PCI Express. Default: true."),
    key("rombar", Flag, "Show its ROM to the guest. Default: true."),
    key("mdev", Text, "The type of mediated device."),
];

#[rustfmt::skip]
const TAINT: &[Key] = &[
    must("key", Text, "The taint's key."),
    key("value", Text, "The taint's value."),
    must("effect", Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"], &[]), "What it does to pods that do not tolerate it."),
];

#[rustfmt::skip]
const ROLLOUT: &[Key] = &[
    key("strategy", Choice(&["inPlace", "replace"], &[]), "`replace` gives each VM a new boot disk from the new image. Default: inPlace."),
    key("paused", Flag, "Start no further turn. Default: false."),
    key("only", List(&Text), "Change only these nodes, as a canary."),
    key("maxUnavailable", Count, "Workers down at once. Control planes always go singly. Default: 1."),
    key("allowDowntime", Flag, "Restart a control plane that etcd's quorum needs. Default: false."),
    key("evictUnmanagedPods", Flag, "Evict pods that no controller would bring back. Default: false."),
    key("drainTimeout", Duration, "After this, uncordon the node and try again later. Default: 10m."),
    key("nodeTimeout", Duration, "A node that is not healthy by then halts the rollout. Default: 20m."),
    key("startAfter", Duration, "How long a VM stopped by hand stays stopped. Default: 2m."),
    key("attempt", Count, "Raise it to retry a halted rollout. Default: 0."),
    key("windows", List(&Keys(WINDOW)), "A turn starts only while one of these is open. Default: always."),
    key("after", List(&Either(&Text, &Keys(AFTER))), "Clusters that must have run these versions first."),
    key("checks", List(&Keys(CHECK)), "Conditions on Kubernetes objects that must hold before each turn."),
];

#[rustfmt::skip]
const WINDOW: &[Key] = &[
    must("cron", Text, "When it opens, as in \"0 2 * * sat\"."),
    must("duration", Duration, "How long it stays open, as in 4h."),
    key("timezone", Text, "An IANA name, as in Europe/Oslo. Default: UTC."),
];

#[rustfmt::skip]
const AFTER: &[Key] = &[
    must("cluster", Text, "The cluster that goes first."),
    key("soak", Duration, "How long it must have been healthy on these versions. Default: 0."),
];

#[rustfmt::skip]
const CHECK: &[Key] = &[
    must("apiVersion", Text, "As the objects write it."),
    must("kind", Text, "As the objects write it."),
    key("namespace", Text, "Default: every namespace."),
    key("name", Text, "One object, which must exist. Default: all."),
    must("path", Text, "The JSONPath of the value to test, as in $.status.phase."),
    key("in", List(&Text), "Every value must be one of these."),
    key("notIn", List(&Text), "No value may be one of these."),
];

#[rustfmt::skip]
const SNAPSHOTS: &[Key] = &[
    key("cron", Text, "When to take one, or `off`. Default: \"0 3 * * *\"."),
    key("timezone", Text, "An IANA name, as in Europe/Oslo. Default: UTC."),
    key("keep", Count, "How many to keep. Default: 7."),
];

#[rustfmt::skip]
const RECOVER: &[Key] = &[
    key("incident", Text, "The incident's ID, from the cluster's status."),
    key("snapshot", Text, "The snapshot's ID, from `quorate snapshot list`."),
];
