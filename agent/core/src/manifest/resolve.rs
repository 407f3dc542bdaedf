//! From a member's layers to one [`Node`].

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::field::Section;
use super::identity::Identity;
use super::labels::REGION;
use super::members::{Member, Members};
use super::problem::Read;
use super::talos_yaml::{Image, TalosYaml, Template, schematic_complaint};
use super::variables::Subject;
use super::{cloud, disks, vm_options};
use crate::desired::{Address, Flavour, Node, Role, SiteKind, Taint, TaintEffect};
use crate::ids::{ClusterName, NodeName, SiteName};
pub(super) use crate::render::talos::GUEST_AGENT;
use crate::render::talos::Schematic;
use crate::size::Size;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

const DEFAULT_CORES: NonZeroU32 = NonZeroU32::MIN.saturating_add(1);
const DEFAULT_MEMORY: Size = Size::from_gib(4);

/// The least that Talos and RKE2 run on, and that a cloud image boots with.
fn least_memory(role: Role, flavour: Flavour) -> Size {
    match role {
        _ if flavour == Flavour::None => Size::from_mib(256),
        Role::ControlPlane => Size::from_gib(2),
        Role::Worker => Size::from_gib(1),
    }
}

/// What `spec.talos` gives to every node.
#[derive(Default)]
pub(super) struct Shared {
    image: Option<Image>,
    patches: Vec<Template>,
    control_plane_patches: Vec<Template>,
    worker_patches: Vec<Template>,
}

impl Shared {
    pub fn read(section: &Section<'_>, talos: &TalosYaml<'_>) -> Self {
        Self {
            image: talos.schematic(&section.key("schematic")).ok().flatten(),
            patches: talos.patches(&section.key("patches")),
            control_plane_patches: talos.patches(&section.key("controlplanePatches")),
            worker_patches: talos.patches(&section.key("workerPatches")),
        }
    }

    fn patches(&self, role: Role) -> impl Iterator<Item = &Template> {
        self.patches.iter().chain(match role {
            Role::ControlPlane => &self.control_plane_patches,
            Role::Worker => &self.worker_patches,
        })
    }

    /// The most that the nodes copy between them.
    pub fn weight(&self, members: &Members<'_>) -> usize {
        let image = self.image.as_ref().map_or(0, |image| image.weight);
        let [control_plane, worker] = [Role::ControlPlane, Role::Worker]
            .map(|role| self.patches(role).map(|p| p.weight).sum::<usize>());
        let of = |member: &Member<'_>| {
            let is_worker = member.pick(|layer| &layer.role).given() == Some(&Role::Worker);
            let own: usize = member.layers().map(|layer| layer.weight()).sum();
            image + own + if is_worker { worker } else { control_plane }
        };
        members.by_name.values().map(of).fold(0, usize::saturating_add)
    }
}

pub(super) struct Resolver<'r> {
    pub cluster: Read<&'r ClusterName>,
    pub site: Read<&'r SiteName>,
    pub shared: &'r Shared,
    pub site_kind: SiteKind,
    pub flavour: Flavour,
    /// `None` on Talos.
    pub cloud: Option<&'r cloud::Shared<'r>>,
    /// Whether a control plane needs a taint from us to keep workloads off it.
    pub shields: bool,
    pub secure_boot: bool,
    pub talos: &'r TalosYaml<'r>,
}

impl Resolver<'_> {
    pub fn node(&self, name: &NodeName, member: &Member<'_>, identity: &Identity) -> Read<Node> {
        let placement = member.placement();
        let memory = memory(member, identity.role, self.flavour);
        let schematic = self.schematic(member);
        let disk = disks::boot_disk(member, self.site_kind)?;
        let disks = disks::data_disks(member, &disk.storage);
        let mut proxmox = self.vm_options(member);
        if let (Ok(Address::Dhcp), Ok(schematic @ Schematic::Defined(_))) = (identity.address, &schematic)
            && !schematic.extensions().iter().any(|extension| extension == GUEST_AGENT)
        {
            member.pick(|layer| &layer.address).field.refuse(
                format!(
                    "only the guest agent can tell which address DHCP gave {name}, and its image has none"
                ),
                format!("add `{GUEST_AGENT}` to the schematic or to `extensions`, or give a fixed address"),
            );
        }
        let (cluster, site) = (self.cluster?, self.site?);

        let inherited = member.layers().rev().filter_map(|layer| layer.labels.given());
        let mut labels: BTreeMap<String, String> = inherited.flat_map(BTreeMap::clone).collect();
        labels.insert(REGION.to_owned(), site.to_string());

        let mut node = Node {
            name: name.clone(),
            role: identity.role?,
            vmid: identity.vmid?,
            state: identity.state?,
            generation: member.pick(|layer| &layer.generation).or(0),
            placement: placement?,
            address: identity.address?,
            mac: identity.mac?,
            paused: member.pick(|layer| &layer.paused).or(false),
            cores: member.pick(|layer| &layer.cores).or(DEFAULT_CORES),
            memory,
            disk,
            disks,
            nics: identity.nics.iter().map(|placed| placed.nic.clone()).collect(),
            pool: proxmox.remove(vm_options::POOL),
            proxmox,
            pci: member.pick(|layer| &layer.pci).or(Vec::new()),
            tags: member.pick(|layer| &layer.tags).or([].into()),
            labels,
            taints: member.pick(|layer| &layer.taints).or(Vec::new()),
            schematic: schematic?,
            patches: Vec::new(),
            guest: None,
        };
        if self.shields
            && node.role == Role::ControlPlane
            && node.taints.iter().all(|taint| taint.key != CONTROL_PLANE)
        {
            node.taints.push(Taint {
                key: CONTROL_PLANE.to_owned(),
                value: String::new(),
                effect: TaintEffect::NoSchedule,
            });
        }
        let subject = Subject { cluster, site, node: &node };
        let own = member.pick(|layer| &layer.patches).given().into_iter().flatten();
        let templates = self.shared.patches(node.role).chain(own);
        let patches = templates.map(|template| self.talos.instantiate(template, &subject)).collect();
        let guest =
            self.cloud.map(|cloud| cloud.guest(member, &subject, self.talos.files, self.talos.report));
        Ok(Node { patches, guest, ..node })
    }

    fn vm_options(&self, member: &Member<'_>) -> BTreeMap<String, String> {
        // The value that applies, and where it is written.
        let option = |key: &str| {
            let mut settings = member.layers().map(|layer| &layer.proxmox);
            settings.find_map(|setting| {
                Some((setting.given()?.get(key)?, setting.field.unchecked_section().key(key)))
            })
        };
        if let Some((_, field)) = option("bios").filter(|(bios, _)| self.secure_boot && *bios != "ovmf") {
            field.refuse("Secure Boot needs UEFI", "remove this, or `talos.secureBoot`");
        }
        let has_pcie =
            member.pick(|layer| &layer.pci).given().into_iter().flatten().any(|device| device.pcie);
        if let Some((_, field)) =
            option("machine").filter(|(machine, _)| has_pcie && !machine.contains("q35"))
        {
            field.refuse(
                "a VM with a PCI Express device starts only as q35",
                "remove this, or give each device `pcie: false`",
            );
        }
        member.layers().rev().filter_map(|layer| layer.proxmox.given()).flat_map(BTreeMap::clone).collect()
    }

    fn schematic(&self, member: &Member<'_>) -> Read<Schematic> {
        let image = member.pick(|layer| &layer.schematic).given().or(self.shared.image.as_ref());
        let base = image.map_or_else(Schematic::default, |image| Schematic::clone(&image.schematic));
        let extensions = member.pick(|layer| &layer.extensions);
        match extensions.given().filter(|names| !names.is_empty()) {
            None => Ok(base),
            Some(names) => base
                .with_extensions(names)
                .map_err(|why| extensions.field.complain(schematic_complaint(&why))),
        }
    }
}

fn memory(member: &Member<'_>, role: Read<Role>, flavour: Flavour) -> Size {
    let setting = member.pick(|layer| &layer.memory);
    let size = setting.or(DEFAULT_MEMORY);
    // No node has less than a worker may, so a mistake in the role does not hide this one.
    let role = role.unwrap_or(Role::Worker);
    if size < least_memory(role, flavour) {
        setting.field.refuse(
            format!("{size} is too little memory for a {role}"),
            format!("give at least {}; a bare number is MiB", least_memory(role, flavour)),
        );
    }
    size
}
