//! The keys of clusters whose VMs boot a cloud image: `image`, `guest`, `rke2`, `rancher` and `ansible`.

mod ansible;
mod fragment;
mod guest;
mod image;
mod rancher;
mod rke2;

use serde_json::json;

use self::fragment::Fragment;
pub(super) use self::guest::GuestKeys;
pub(super) use self::rancher::{report_upstreams, upstream_field};
use super::field::Section;
use super::files::Files;
use super::members::{Member, Members, distinct_layers};
use super::problem::{Read, Report};
use super::variables::Subject;
use crate::cloud::{Guest, Plain, Private, Rancher, Rke2};
use crate::desired::{Distribution, Flavour};
use crate::ids::{ClusterName, SiteName};

/// The keys of `spec` and of a node that only some distributions have.
const KEYS: &[(&str, &[Flavour])] = {
    use Flavour::{None, Rancher, Rke2, Talos};
    const WITH_KUBERNETES: &[Flavour] = &[Talos, Rke2, Rancher];
    &[
        ("talos", &[Talos]),
        ("patches", &[Talos]),
        ("extensions", &[Talos]),
        ("schematic", &[Talos]),
        ("external", &[Talos]),
        ("rke2", &[Rke2, Rancher]),
        ("rancher", &[Rancher]),
        ("image", &[Rke2, Rancher, None]),
        ("guest", &[Rke2, Rancher, None]),
        ("ansible", &[Rke2, Rancher, None]),
        ("kubernetes", WITH_KUBERNETES),
        ("snapshots", WITH_KUBERNETES),
        ("recover", &[Talos, Rke2]),
        ("addons", WITH_KUBERNETES),
        ("volumes", WITH_KUBERNETES),
        ("sealedSecretsKey", WITH_KUBERNETES),
        ("proxmoxCsiConfig", WITH_KUBERNETES),
        ("labels", WITH_KUBERNETES),
        ("taints", WITH_KUBERNETES),
    ]
};

/// Refuses what would do nothing under this distribution.
pub(super) fn refuse_foreign_keys(spec: &Section<'_>, members: &Members<'_>, flavour: Flavour) {
    let layers = distinct_layers(members.by_name.values().chain(members.external.values()));
    let sections: Vec<Section<'_>> = layers.map(|layer| layer.field.unchecked_section()).collect();
    for (key, flavours) in KEYS.iter().filter(|(_, flavours)| !flavours.contains(&flavour)) {
        let fields = sections.iter().chain([spec]).map(|section| section.key(key));
        // `{}` asks for these with their defaults.
        let takes_empty = matches!(*key, "sealedSecretsKey" | "proxmoxCsiConfig");
        for field in fields.filter(|field| field.asks_for_something() || takes_empty && field.is_given()) {
            let others: Vec<String> = flavours.iter().map(ToString::to_string).collect();
            let others = others.join(" or ").replacen(" or ", ", ", others.len().saturating_sub(2));
            let message = format!("`{key}` is for the distribution {others}, and this is {flavour}");
            field.refuse(message, "remove it");
        }
    }
    let checks = spec.key("rollout").unchecked_section().key("checks");
    if flavour == Flavour::None && checks.asks_for_something() {
        checks
            .refuse("checks read Kubernetes objects, and quorate knows of no Kubernetes here", "remove them");
    }
}

/// What `spec` gives to every node.
pub(super) struct Shared<'a> {
    guest: GuestKeys<'a>,
    rke2: rke2::Settings,
}

pub(super) fn read<'a>(
    spec: &Section<'a>,
    flavour: Flavour,
    files: &Files<'_>,
    whose: Read<(&ClusterName, &SiteName)>,
) -> (Read<Distribution>, Shared<'a>) {
    let image = image::read(&spec.key("image"));
    let ansible = ansible::read(&spec.key("ansible"), whose.map(|(cluster, _)| cluster));
    let section = rke2::section(&spec.key("rke2"));
    let shared = Shared {
        guest: GuestKeys::read(&spec.key("guest"), files),
        rke2: rke2::Settings::read(&section, files, flavour),
    };
    let (chart_values, token) = (rke2::chart_values(&section, files, whose), rke2::token(&section, files));
    let kube_vip_image = section.key("kubeVipImage").optional(super::scalars::text);
    let rancher =
        (flavour == Flavour::Rancher).then(|| rancher::read(spec, whose.map(|(cluster, _)| cluster)));
    let distribution = image.and_then(|image| {
        let ansible = ansible?;
        Ok(match (flavour, rancher) {
            (_, Some(rancher)) => {
                let ((upstream, url), whose, settings) = (rancher?, whose?, &shared.rke2);
                let [config, server_config, agent_config] =
                    [&settings.all, &settings.server, &settings.agent]
                        .map(|fragments| Fragment::for_cluster(fragments, files, whose));
                let rancher = Rancher {
                    upstream,
                    url,
                    image,
                    chart_values,
                    config,
                    server_config,
                    agent_config,
                    ansible,
                };
                Distribution::Rancher(rancher.into())
            }
            (Flavour::Rke2, _) => {
                Distribution::Rke2(Rke2 { image, chart_values, token: token?, kube_vip_image, ansible })
            }
            _ => Distribution::None(Plain { image, ansible }),
        })
    });
    (distribution, shared)
}

impl Shared<'_> {
    /// The most that one node copies.
    pub fn weight(&self) -> usize {
        self.guest.weight() + self.rke2.weight()
    }

    pub fn guest(
        &self,
        member: &Member<'_>,
        subject: &Subject<'_>,
        files: &Files<'_>,
        report: &Report,
    ) -> Guest {
        let layers = || member.layers().map(|layer| &layer.guest).chain([&self.guest]);
        let mut cloud_init = json!({});
        for fragment in layers().rev().flat_map(|layer| &layer.cloud_init) {
            fragment.lay_on(&mut cloud_init, true, subject, files, report);
        }
        let mut rke2 = json!({});
        for fragment in self.rke2.of(subject.node.role) {
            fragment.lay_on(&mut rke2, false, subject, files, report);
        }
        Guest {
            user: layers().find_map(|layer| layer.user.given()).map_or("ubuntu", String::as_str).to_owned(),
            ssh_keys: layers().find_map(|layer| layer.ssh_keys.given()).cloned().unwrap_or_default(),
            ssh_port: layers().find_map(|layer| layer.ssh_port.given()).copied().unwrap_or(22),
            cloud_init: Private(cloud_init),
            rke2: Private(rke2),
        }
    }
}
