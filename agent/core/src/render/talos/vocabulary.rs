//! The document kinds and outermost keys that Talos knows, so that a slip is caught before any node sees it.

use serde_json::Value;

use super::delete::DIRECTIVES;
use super::document::{self, Place};
use super::merge::type_name;
use super::patch::Fault;
use crate::manifest::limits::MAX_PROBLEMS;
use crate::version::Minor;

/// The newest Talos whose words are all listed here. A newer one judges an unlisted word for itself.
const COMPLETE_UP_TO: Minor = Minor::new(1, 13);

/// Words, by the minor of Talos 1 that first knew them.
type Words = &'static [(u16, &'static str)];

const KINDS: Words = &[
    (7, "EventSinkConfig ExtensionServiceConfig KmsgLogConfig NetworkDefaultActionConfig NetworkRuleConfig"),
    (7, "SideroLinkConfig WatchdogTimerConfig"),
    (8, "KubeSpanEndpointsConfig TrustedRootsConfig VolumeConfig"),
    (10, "EthernetConfig PCIDriverRebindConfig UserVolumeConfig"),
    (11, "ExistingVolumeConfig RawVolumeConfig SwapVolumeConfig ZswapConfig"),
    (12, "BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig HCloudVIPConfig HostnameConfig"),
    (12, "Layer2VIPConfig LinkAliasConfig LinkConfig OOMConfig RegistryAuthConfig RegistryMirrorConfig"),
    (12, "RegistryTLSConfig ResolverConfig StaticHostConfig TimeSyncConfig VLANConfig WireguardConfig"),
    (13, "BlackholeRouteConfig EnvironmentConfig ExternalVolumeConfig ImageVerificationConfig"),
    (13, "KubeSpanConfig RoutingRuleConfig TCPProbeConfig VRFConfig"),
];

const TOP_LEVEL: Words = &[(7, "cluster debug machine persist version")];

const MACHINE: Words = &[
    (
        7,
        "acceptedCAs ca certSANs controlPlane disks env features files install kernel kubelet logging network",
    ),
    (
        7,
        "nodeLabels nodeTaints pods registries seccompProfiles sysctls sysfs systemDiskEncryption time token",
    ),
    (7, "type udev"),
    (8, "nodeAnnotations"),
    (9, "baseRuntimeSpecOverrides"),
];

const CLUSTER: Words = &[
    (7, "acceptedCAs adminKubeconfig aescbcEncryptionSecret aggregatorCA allowSchedulingOnControlPlanes"),
    (7, "allowSchedulingOnMasters apiServer ca clusterName controlPlane controllerManager coreDNS discovery"),
    (7, "etcd externalCloudProvider extraManifestHeaders extraManifests id inlineManifests network proxy"),
    (7, "scheduler secret secretboxEncryptionSecret serviceAccount token"),
];

const SECTIONS: [(&str, Words); 2] = [("machine", MACHINE), ("cluster", CLUSTER)];

fn each(words: Words) -> impl Iterator<Item = (Minor, &'static str)> {
    words.iter().flat_map(|&(minor, line)| line.split(' ').map(move |word| (Minor::new(1, minor), word)))
}

pub(super) fn is_a_kind(word: &str) -> bool {
    each(KINDS).any(|(_, kind)| kind == word)
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub(super) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes time in the product of the lengths.
    if word.len() > 100 {
        return None;
    }
    // A slip for every four letters, up to two: more, and `sysfs` would pass for `sysctls`.
    let tolerance = (word.len() / 4).min(2);
    let distance = |candidate: &str| strsim::osa_distance(&word.to_lowercase(), &candidate.to_lowercase());
    candidates
        .into_iter()
        .min_by_key(|candidate| distance(candidate))
        .filter(|best| distance(best) <= tolerance)
}

/// What `talos` would refuse in the outermost layers of a patch's document.
pub(super) fn faults(document: &Value, talos: Minor) -> Vec<Fault> {
    let root = Place::root_of(document);
    if !document.is_object() {
        let message = format!("the patch is {}, not a map", type_name(document));
        return vec![Fault::new(root, message, "start it with `machine:`, `cluster:` or `apiVersion:`")];
    }
    match document::kind(document) {
        // New kinds come with every release, and some are only a letter or two from an old one.
        Some(_) if talos > COMPLETE_UP_TO => Vec::new(),
        Some(kind) => {
            let version = (document["apiVersion"] != "v1alpha1").then(|| {
                let message = "the document's `apiVersion` is missing, or not one of Talos's";
                Fault::new(&root, message, "write `apiVersion: v1alpha1`")
            });
            judge(kind, "document kind", KINDS, talos, &root).or(version).into_iter().collect()
        }
        None => {
            let mut faults = judge_keys(document, TOP_LEVEL, talos, &root);
            for (section, words) in SECTIONS {
                faults.extend(judge_keys(&document[section], words, talos, &root.key(section)));
            }
            faults
        }
    }
}

/// A directive such as `$patch` is no key.
fn judge_keys(map: &Value, words: Words, talos: Minor, place: &Place) -> Vec<Fault> {
    let keys = map
        .as_object()
        .into_iter()
        .flat_map(|map| map.keys())
        .filter(|key| !DIRECTIVES.contains(&key.as_str()));
    keys.filter_map(|key| judge(key, "key", words, talos, &place.key(key))).take(MAX_PROBLEMS + 1).collect()
}

fn judge(word: &str, what: &str, words: Words, talos: Minor, place: &Place) -> Option<Fault> {
    if let Some((since, _)) = each(words).find(|&(_, known)| known == word) {
        return (since > talos).then(|| {
            let message = format!("the {what} `{word}` needs Talos {since}, and this cluster runs {talos}");
            Fault::new(
                place,
                message,
                format!("upgrade to Talos {since} first, and add this in a later commit"),
            )
        });
    }
    let home = SECTIONS.iter().find(|(_, words)| each(words).any(|(_, known)| known == word));
    let remedy = match (home, nearest(word, each(words).map(|(_, known)| known))) {
        (Some((section, _)), _) => format!("put it directly under `{section}`"),
        (None, Some(meant)) => format!("did you mean `{meant}`?"),
        (None, None) if talos > COMPLETE_UP_TO => return None,
        (None, None) => format!("remove it, or look it up in the configuration reference of Talos {talos}"),
    };
    Some(Fault::new(place, format!("Talos {talos} has no {what} `{word}` here"), remedy))
}
