//! What it takes for a change to a config to act, by the paths that `differences` gives.
//!
//! Talos 1.14 cannot be asked, and earlier releases accept at once some changes that do nothing until a boot.

use std::time::Duration;

/// What every Talos from 1.7 to 1.14 that knows the key both accepts and acts on while it runs.
///
/// Accepted but left out: `cluster.etcd`, which etcd reads only as it starts; `machine.kernel`, since a path does
/// not tell a new module from a removed one; and a registry's credentials, which containerd reads once.
const LIVE: &[&str] = &[
    "debug",
    "cluster.acceptedCAs",
    "cluster.adminKubeconfig",
    "cluster.allowSchedulingOnControlPlanes",
    "cluster.allowSchedulingOnMasters",
    "cluster.apiServer",
    "cluster.controllerManager",
    "cluster.coreDNS",
    "cluster.discovery",
    "cluster.externalCloudProvider",
    "cluster.extraManifestHeaders",
    "cluster.extraManifests",
    "cluster.inlineManifests",
    "cluster.network.cni",
    "cluster.proxy",
    "cluster.scheduler",
    "machine.acceptedCAs",
    "machine.certSANs",
    "machine.controlPlane",
    "machine.features.hostDNS",
    "machine.features.kubePrism",
    "machine.features.kubernetesTalosAPIAccess",
    // It waits for the next upgrade, which a reboot would not bring nearer.
    "machine.install",
    "machine.kubelet",
    "machine.logging",
    "machine.network",
    "machine.nodeAnnotations",
    "machine.nodeLabels",
    "machine.nodeTaints",
    "machine.pods",
    "machine.registries.mirrors",
    "machine.seccompProfiles",
    "machine.sysctls",
    "machine.sysfs",
    "machine.time",
];

const LIVE_KINDS: &str = "BlackholeRouteConfig BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig \
    EthernetConfig EventSinkConfig ExtensionServiceConfig HostnameConfig ImageVerificationConfig KmsgLogConfig \
    KubeSpanConfig KubeSpanEndpointsConfig Layer2VIPConfig LinkAliasConfig LinkConfig NetworkDefaultActionConfig \
    NetworkRuleConfig OOMConfig RegistryMirrorConfig ResolverConfig RoutingRuleConfig StaticHostConfig TCPProbeConfig \
    TimeSyncConfig VLANConfig VRFConfig WatchdogTimerConfig WireguardConfig";

/// Such a volume comes and goes at once, but a change to one that is mounted waits for a boot.
const VOLUME_KINDS: &str = "ExistingVolumeConfig ExternalVolumeConfig RawVolumeConfig UserVolumeConfig";

const IMMUTABLE: &[&str] = &[
    "cluster.clusterName",
    "cluster.network.cni.name",
    "cluster.network.dnsDomain",
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "machine.network.hostname",
    "machine.type",
    "HostnameConfig",
];

const CREATE_ONLY: &[&str] =
    &["cluster.extraManifestHeaders", "cluster.extraManifests", "cluster.inlineManifests"];

fn is_under(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[', '/']))
}

/// True for whatever is not known to act at once.
pub fn needs_reboot(path: &str) -> bool {
    let is_whole_volume =
        !path.contains('.') && VOLUME_KINDS.split_whitespace().any(|kind| is_under(path, kind));
    !is_whole_volume
        && !LIVE.iter().copied().chain(LIVE_KINDS.split_whitespace()).any(|live| is_under(path, live))
}

/// Whether a running cluster would be broken by the change, though Talos may accept it.
pub fn is_immutable(path: &str) -> bool {
    IMMUTABLE.iter().any(|parent| is_under(path, parent))
}

/// Whether the path names objects that Talos creates when they are missing, and never updates or deletes.
pub fn is_create_only(path: &str) -> bool {
    CREATE_ONLY.iter().any(|parent| is_under(path, parent))
}

/// How long harm from a change to this key may take to show. The figures are for the default `nodeTimeout`.
pub fn time_to_show(key: &str, node_timeout: Duration) -> Duration {
    const NETWORK: [&str; 17] = [
        "machine.network",
        "machine.features.kubePrism",
        "Network",
        "Link",
        "Routing",
        "BlackholeRoute",
        "VRF",
        "Ethernet",
        "KubeSpan",
        "StaticHost",
        "Resolver",
        "VLAN",
        "Bond",
        "Bridge",
        "DHCP",
        "Wireguard",
        "Layer2",
    ];
    const PODS: [&str; 4] =
        ["cluster.apiServer", "cluster.controllerManager", "cluster.scheduler", "machine.kubelet"];
    let is_in = |sections: &[&str]| sections.iter().any(|section| key.starts_with(section));
    if is_in(&NETWORK) {
        // 60 s: a node that is cut off from the API stays Ready for up to 50.
        node_timeout / 20
    } else if is_in(&PODS) {
        // 30 s: a kubelet looks at its static pods every 20.
        node_timeout / 40
    } else {
        // 3 s: Talos answers first, and applies afterwards.
        node_timeout / 400
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_live_kinds_that_cannot_cut_a_node_off_get_a_short_trial() {
        let is_short = |kind: &&str| time_to_show(kind, Duration::from_mins(20)) < Duration::from_mins(1);
        assert_eq!(
            Vec::from_iter(LIVE_KINDS.split_whitespace().filter(is_short)).join(" "),
            "DummyLinkConfig EventSinkConfig ExtensionServiceConfig HostnameConfig ImageVerificationConfig \
             KmsgLogConfig OOMConfig RegistryMirrorConfig TCPProbeConfig TimeSyncConfig WatchdogTimerConfig"
        );
    }
}
