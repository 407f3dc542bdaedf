//! `spec.rancher`, and what a cluster cannot ask of Rancher.

use url::Url;

use crate::desired::Flavour;
use crate::ids::{ClusterName, Malformed};
use crate::manifest::cluster::Draft;
use crate::manifest::field::{Field, Section};
use crate::manifest::problem::{Complaint, Read};
use crate::manifest::scalars::typed;
use crate::manifest::suggest;
use crate::manifest::yaml::{Kind, Pair};

/// The section, the key, and what to do instead.
const IDLE_KEYS: [(&str, &str, &str); 5] = [
    ("kubernetes", "vip", "remove it: Rancher's proxy is the way to the API"),
    ("kubernetes", "vipPorts", "remove it: Rancher's proxy is the way to the API"),
    ("kubernetes", "endpoint", "remove it: Rancher's proxy is the way to the API"),
    ("rke2", "kubeVipImage", "remove it: there is no VIP"),
    ("rke2", "token", "remove it: Rancher makes the cluster's tokens"),
];

/// The upstream cluster, and Rancher's URL.
pub(super) fn read(spec: &Section<'_>, name: Read<&ClusterName>) -> Read<(ClusterName, String)> {
    for (section, key, remedy) in IDLE_KEYS {
        let field = spec.key(section).unchecked_section().key(key);
        if field.asks_for_something() {
            field.refuse(format!("`{key}` does nothing for a cluster that Rancher runs"), remedy);
        }
    }
    if let Some(name) = name.ok().filter(|name| is_reserved(name.as_str())) {
        spec.key("distribution").refuse(
            format!("Rancher takes no cluster named {name}"),
            "give it a name of two characters or more, other than `local`, and not `c-` and five characters",
        );
    }
    let field = spec.key("rancher");
    if field.is_left_out() {
        return Err(field.missing("add `rancher: {upstream: <its cluster>, url: \"https://<its host>\"}`"));
    }
    let section = field.section(&["upstream", "url"]);
    let upstream = section.key("upstream").require(typed, "name the cluster that Rancher runs in");
    let url = section.key("url").require(url, "give the URL at which nodes reach Rancher");
    Ok((upstream?, url?))
}

pub(in crate::manifest) fn upstream_field<'a>(spec: &Section<'a>) -> Field<'a> {
    spec.key("rancher").unchecked_section().key("upstream")
}

fn is_reserved(name: &str) -> bool {
    name.len() < 2 || name == "local" || name.strip_prefix("c-").is_some_and(|rest| rest.len() == 5)
}

fn url(text: &str) -> Result<String, Complaint> {
    let text = text.trim();
    if text.contains('@') {
        return Err(Complaint::new("this URL holds a user or a password", "remove everything up to the `@`"));
    }
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") });
    let is_bare = |url: &Url| {
        url.scheme() == "https" && url.path() == "/" && url.query().is_none() && url.fragment().is_none()
    };
    let rule = "use https and no path, as in https://rancher.example.com";
    let url = url.ok().filter(is_bare).ok_or_else(|| Malformed::new("URL for Rancher", text, rule))?;
    Ok(url.origin().ascii_serialization())
}

/// To a key of RKE2's config that Rancher would drop without a word, or that is Rancher's own.
pub(super) fn objection(pair: &Pair) -> Option<Complaint> {
    let key = &pair.key;
    if matches!(pair.value.kind, Kind::Map(_)) {
        let message = format!("Rancher drops `{key}`, as its value is a map");
        return Some(Complaint::new(message, "give a string, a flag or a list"));
    }
    if key.ends_with('+') {
        return Some(Complaint::new(
            format!("Rancher drops `{key}`"),
            "remove the `+`, and give the whole list",
        ));
    }
    ["server", "token", "token-file", "agent-token", "agent-token-file", "cluster-reset"]
        .contains(&&**key)
        .then(|| Complaint::new(format!("`{key}` is Rancher's to set"), "remove it"))
}

/// Each upstream must be a cluster of the repository whose Kubernetes is ours.
pub(in crate::manifest) fn report_upstreams(drafts: &[Draft], knows_all: bool) {
    for (draft, (name, place)) in drafts.iter().filter_map(|draft| Some((draft, draft.upstream.as_ref()?))) {
        let upstream = drafts.iter().find(|other| other.name.as_ref() == Some(name));
        let complaint = match upstream.map(|it| it.cluster.as_ref().map(|it| it.distribution.flavour())) {
            None if knows_all && draft.cluster.as_ref().is_none_or(|cluster| !cluster.absent) => {
                let names = drafts.iter().filter_map(|other| Some(other.name.as_ref()?.as_str()));
                let remedy = suggest::nearest(name.as_str(), names).map_or_else(
                    || "add the manifest of the cluster that Rancher runs in".to_owned(),
                    |near| format!("write `{near}`, if that is what you meant"),
                );
                Complaint::new(format!("the repository has no cluster named {name}"), remedy)
            }
            Some(Some(flavour @ (Flavour::Rancher | Flavour::None))) => Complaint::new(
                format!("{name} has `distribution: {flavour}`, so it cannot be an upstream"),
                "name the talos or rke2 cluster that Rancher runs in",
            ),
            _ => continue,
        };
        draft.report.add(place, complaint);
    }
}
