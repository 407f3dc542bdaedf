//! One document of a manifest, from top to bottom.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::net::Ipv4Addr;

use super::after::Awaited;
use super::clashes::Claim;
use super::field::{Field, Section};
use super::files::Files;
use super::identity::{self, Identity};
use super::limits::Budget;
use super::members::Members;
use super::metered::Metered;
use super::network::Lan;
use super::problem::{Complaint, Place, Read, Report, excerpt};
use super::resolve::{Resolver, Shared};
use super::scalars::{choice, flag, typed};
use super::talos_yaml::TalosYaml;
use super::yaml::Value;
use super::{
    Sites, addons, brought, cloud, kubernetes, labels, rollout, snapshots, suggest, versions, warnings,
};
use crate::desired::{Cluster, Distribution, Flavour, NodeState, Role, SiteKind, Talos};
use crate::ids::{ClusterName, SiteName};

const API_VERSION: &str = "quorate/v1";

const SPEC_KEYS: &[&str] = &[
    "site",
    "distribution",
    "state",
    "mode",
    "prune",
    "adopt",
    "vars",
    "kubernetes",
    "talos",
    "image",
    "guest",
    "rke2",
    "rancher",
    "ansible",
    "network",
    "defaults",
    "nodes",
    "pools",
    "rollout",
    "snapshots",
    "recover",
    "addons",
    "sealedSecretsKey",
    "proxmoxCsiConfig",
    "volumes",
    "dns",
    "argocd",
];

/// As much of a cluster as could be read. It is valid only if its report stays empty.
pub(super) struct Draft {
    pub source: String,
    pub name: Option<ClusterName>,
    pub name_place: Place,
    pub labels: BTreeMap<String, String>,
    pub site: Option<SiteName>,
    pub claims: Vec<Claim>,
    pub awaited: Vec<Awaited>,
    pub mentions: super::outside::Mentions,
    pub upstream: Option<Awaited>,
    /// The files that it names.
    pub files: BTreeSet<String>,
    /// Whether it is YAML for some other purpose, and no attempt at a manifest.
    pub is_foreign: bool,
    pub cluster: Option<Cluster>,
    pub report: Report,
}

impl Draft {
    pub fn new(source: &str) -> Self {
        Self {
            source: source.to_owned(),
            name: None,
            name_place: Place::start_of(source),
            labels: BTreeMap::new(),
            site: None,
            claims: Vec::new(),
            awaited: Vec::new(),
            mentions: Default::default(),
            upstream: None,
            files: BTreeSet::new(),
            is_foreign: false,
            cluster: None,
            report: Report::default(),
        }
    }

    /// Takes the name and labels of a document that cannot be read whole, so that the right cluster is frozen.
    pub fn salvage(&mut self, metadata: &Value) {
        let unheard = Report::default();
        let place = Place::start_of(&self.source).child("metadata", metadata.at);
        let _ = self.metadata(&Field::root(metadata, &place, &unheard));
    }

    pub fn read(&mut self, document: &Value, tree: &Metered<'_>, sites: &Sites, budget: &Budget) {
        let report = std::mem::take(&mut self.report);
        let root = Field::root(document, &Place::start_of(&self.source), &report);
        self.is_foreign = is_foreign(document);
        if self.is_foreign {
            let remedy = "move it to a subfolder: each YAML file directly in clusters/ must be a Cluster, with \
                          `metadata` and `spec`, or be named by one";
            root.refuse("this is not a quorate manifest", remedy);
        } else {
            self.cluster = self.document(&root, tree, sites, budget).ok();
        }
        self.report = report;
    }

    fn document(
        &mut self,
        root: &Field<'_>,
        tree: &Metered<'_>,
        sites: &Sites,
        budget: &Budget,
    ) -> Read<Cluster> {
        let top = root.section(&["apiVersion", "kind", "metadata", "spec"]);
        let name = self.metadata(&top.key("metadata"));
        top.key("kind").optional(|text: &str| choice(text, "kind", &[("Cluster", ())]));
        // Under another version or distribution the other keys mean other things, so nothing is said of them.
        if top.key("apiVersion").is_given() {
            top.key("apiVersion").get(api_version)?;
        }
        let field = top.key("spec");
        if field.is_left_out() {
            return Err(field.missing("describe the cluster under it"));
        }
        let flavour = flavour(&field.unchecked_section());

        let spec = field.section(SPEC_KEYS);
        if spec.key("distribution").is_left_out() {
            spec.key("distribution").missing("add `distribution: talos`, `rke2`, `rancher` or `none`");
        }
        let site = site(&spec.key("site"), sites);
        self.site = site.clone().ok();
        let kind = super::site::kind(&spec, &site, sites);

        let source = self.source.clone();
        let files = Files::new(tree, &source, &spec.key("vars"), budget);
        let cluster =
            self.spec((&spec, flavour, kind), name, site, &TalosYaml::new(&files, root.report), budget);
        self.files = files.paths();
        cluster.map(|cluster| Cluster { sealed: files.sealed(), ..cluster })
    }

    fn metadata(&mut self, field: &Field<'_>) -> Read<ClusterName> {
        let metadata = field.section(&["name", "labels"]);
        let name = metadata.key("name").require(typed::<ClusterName>, "name the cluster");
        self.name = name.clone().ok();
        self.name_place = metadata.key("name").place;
        self.labels = labels::labels(&metadata.key("labels"));
        name
    }

    fn spec(
        &mut self,
        (spec, flavour, site_kind): (&Section<'_>, Flavour, SiteKind),
        name: Read<ClusterName>,
        site: Read<SiteName>,
        talos_yaml: &TalosYaml<'_>,
        budget: &Budget,
    ) -> Read<Cluster> {
        let whose = name.as_ref().and_then(|name| Ok((name, site.as_ref()?))).map_err(|refused| *refused);
        let (distribution, shared, cloud) = if flavour == Flavour::Talos {
            let (talos, shared) = talos(&spec.key("talos"), talos_yaml);
            (talos.map(Distribution::Talos), shared, None)
        } else {
            let (distribution, cloud) = cloud::read(spec, flavour, talos_yaml.files, whose);
            (distribution, Shared::default(), Some(cloud))
        };
        let upstream = distribution.as_ref().ok().and_then(Distribution::upstream);
        self.upstream = upstream.map(|name| (name.clone(), cloud::upstream_field(spec).place));
        let lan = Lan::read(&spec.key("network"), site_kind);
        let members = Members::read(spec, talos_yaml, budget);
        cloud::refuse_foreign_keys(spec, &members, flavour);
        super::site::refuse_foreign_keys(spec, &members, flavour, site_kind);
        let rollout = rollout::read(&spec.key("rollout"), &members, &mut self.awaited);
        let absent = spec
            .key("state")
            .get(|text: &str| choice(text, "state", &[("present", false), ("absent", true)]));
        let absent = absent.map(Option::unwrap_or_default);
        let observe = spec
            .key("mode")
            .or(false, |text: &str| choice(text, "mode", &[("apply", false), ("observe", true)]));
        let (prune, adopt) = (spec.key("prune").or(false, flag), spec.key("adopt").or(false, flag));
        let (snapshots, recover) =
            (snapshots::read(&spec.key("snapshots")), snapshots::recover(&spec.key("recover")));

        let cluster = name.as_ref().map_err(|refused| *refused);
        let mut identities = Vec::new();
        for (name, member) in &members.by_name {
            let identity = Identity::resolve(cluster, name, member, &lan);
            self.claims.extend(identity.claims(name, member));
            identities.push(identity);
        }
        let external: BTreeMap<_, _> = members
            .external
            .iter()
            .filter_map(|(name, member)| {
                Some((name.clone(), identity::external(name, member, &mut self.claims).ok()?))
            })
            .collect();
        // A clash is reported on the later line, where the copy was pasted.
        self.claims.sort_by_key(|claim| claim.place.at);

        let has_workers = identities.iter().any(|node| node.serves_as(Role::Worker))
            || external.values().any(|node| node.role == Role::Worker);
        let section = kubernetes::section(&spec.key("kubernetes"));
        let mut kubernetes = |version| {
            let first = first_control_plane(spec, &members, &identities, absent);
            kubernetes::read(
                &section,
                (flavour, version),
                &identities,
                first,
                has_workers,
                &lan,
                &mut self.claims,
            )
        };
        let kubernetes = match flavour {
            Flavour::Talos => kubernetes(versions::kubernetes_version(
                &section,
                distribution.as_ref().ok().map(Distribution::os),
            )),
            Flavour::Rke2 | Flavour::Rancher => kubernetes(versions::rke2_version(&section)),
            Flavour::None => Ok(kubernetes::absent()),
        };

        let for_cloud =
            cloud.as_ref().map_or(0, |cloud| cloud.weight().saturating_mul(members.by_name.len()));
        talos_yaml.files.charge(&spec.field, shared.weight(&members).saturating_add(for_cloud))?;
        let resolver = Resolver {
            cluster,
            site: site.as_ref().map_err(|refused| *refused),
            shared: &shared,
            site_kind,
            flavour,
            cloud: cloud.as_ref(),
            shields: flavour == Flavour::Rke2
                && kubernetes.as_ref().is_ok_and(|it| !it.schedule_on_control_planes),
            secure_boot: distribution.as_ref().is_ok_and(Distribution::secure_boot),
            talos: talos_yaml,
        };
        let nodes = iter::zip(&members.by_name, &identities)
            .filter_map(|((name, member), identity)| {
                Some((name.clone(), resolver.node(name, member, identity).ok()?))
            })
            .collect();

        let mut cluster = Cluster {
            outside: super::outside::read(spec, flavour, &mut self.mentions),
            balancer: super::site::balancer(&section, kubernetes.as_ref().ok().and_then(|it| it.vip), &lan),
            site_kind,
            addons: addons::read(spec, talos_yaml.files, &name, &site),
            name: name?,
            labels: self.labels.clone(),
            source: self.source.clone(),
            site: site?,
            distribution: distribution?,
            absent: absent?,
            observe,
            prune,
            adopt,
            kubernetes: kubernetes?,
            network: lan.network,
            nodes,
            external,
            rollout,
            snapshots: snapshots?,
            recover,
            sealed: BTreeSet::new(),
            warnings: Vec::new(),
        };
        cluster.warnings = [warnings::of(&cluster), warnings::of_external(&members)].concat();
        if cluster.control_planes().next().is_some() {
            talos_yaml.check(&cluster);
        }
        Ok(cluster)
    }
}

fn talos(field: &Field<'_>, talos_yaml: &TalosYaml<'_>) -> (Read<Talos>, Shared) {
    let keys = [
        "version",
        "via",
        "schematic",
        "secureBoot",
        "keepMetal",
        "contract",
        "secrets",
        "patches",
        "controlplanePatches",
        "workerPatches",
    ];
    let talos_section = field.section(&keys);
    let secrets = brought::secrets(&talos_section.key("secrets"), talos_yaml.files);
    let talos = versions::talos_versions(&talos_section)
        .map(|talos| Talos { secrets: secrets.ok().flatten().map(Box::new), ..talos });
    let shared = Shared::read(&talos_section, talos_yaml);
    (talos, shared)
}

fn is_foreign(document: &Value) -> bool {
    let text = |key| document.get(key).and_then(Value::text).map(str::to_ascii_lowercase);
    match (text("apiVersion"), text("kind")) {
        (Some(version), _) if version.starts_with("quorate") => false,
        (_, Some(kind)) => kind != "cluster",
        (_, None) => document.get("metadata").or(document.get("spec")).is_none(),
    }
}

fn api_version(text: &str) -> Result<(), Complaint> {
    let complaint = || {
        Complaint::not_supported(&format!("the format `{}`", excerpt(text)), format!("write `{API_VERSION}`"))
    };
    text.eq_ignore_ascii_case(API_VERSION).then_some(()).ok_or_else(complaint)
}

/// After a mistake in it, the rest is read as for the distribution that its other keys suggest.
fn flavour(spec: &Section<'_>) -> Flavour {
    use Flavour::{None, Rancher, Rke2, Talos};
    let suggested = match ["image", "kubernetes", "rancher"].map(|key| spec.key(key).is_given()) {
        [false, ..] => Talos,
        [true, _, true] => Rancher,
        [true, true, false] => Rke2,
        [true, false, false] => None,
    };
    let all = [("talos", Talos), ("rke2", Rke2), ("rancher", Rancher), ("none", None)];
    spec.key("distribution").or(suggested, |text: &str| choice(text, "distribution", &all))
}

fn site(field: &Field<'_>, sites: &Sites) -> Read<SiteName> {
    let named = field.get(typed::<SiteName>)?;
    let Sites::Configured(known) = sites else {
        return named.map_or_else(|| typed("default").map_err(|malformed| field.complain(malformed)), Ok);
    };
    let names = known.keys().map(SiteName::as_str);
    match (named, known.keys().next()) {
        (Some(site), _) if known.contains_key(&site) => Ok(site),
        (None, Some(only)) if known.len() == 1 => Ok(only.clone()),
        (_, None) => Err(field.refuse("the agent's config has no sites", "add one there under `sites`")),
        (Some(site), _) => Err(field.refuse(
            format!("the agent's config has no site named {site}"),
            suggest::instead(site.as_str(), names),
        )),
        (None, _) => Err(field.refuse(
            "this key is required when the agent has several sites",
            format!("use {}", suggest::one_of(names)),
        )),
    }
}

/// The fixed address of the first control plane by name that is present. Only an absent cluster may have none.
fn first_control_plane(
    spec: &Section<'_>,
    members: &Members<'_>,
    nodes: &[Identity],
    absent: Read<bool>,
) -> Read<Option<Ipv4Addr>> {
    let mut control_planes = iter::zip(members.by_name.values(), nodes)
        .filter(|(_, node)| matches!(node.role, Ok(Role::ControlPlane)));
    if let Some((_, first)) =
        control_planes.clone().find(|(_, node)| matches!(node.state, Ok(NodeState::Present)))
    {
        return first.address.map(|address| address.fixed());
    }
    if absent? {
        return Ok(None);
    }
    members.complete?;
    nodes.iter().try_for_each(|node| node.role.and(node.state).map(drop))?;
    if let Some((member, _)) = control_planes.next() {
        let remedy =
            "keep one present; to destroy the whole cluster, write `state: absent` directly under `spec`";
        return Err(member.pick(|layer| &layer.state).field.refuse("no control plane is present", remedy));
    }
    let field = Some(spec.key("pools")).filter(Field::is_given).unwrap_or_else(|| spec.key("nodes"));
    let but = if members.external.is_empty() { "" } else { " that is not external" };
    Err(field.refuse(
        format!("the cluster has no control plane{but}"),
        "add a node or a pool with `role: controlplane`",
    ))
}
