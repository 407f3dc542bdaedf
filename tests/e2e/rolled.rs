//! What a rollout has done, by the lab's journal.

use serde_json::Value;

use crate::harness::Estate;

/// Every node went down once and was back before the next went, control planes first.
#[track_caller]
pub fn assert_rolled(estate: &Estate, start: usize, nodes: &[&str], version: &str) {
    let downs = estate.since(start, "down");
    let mut sorted = downs.clone();
    sorted.sort();
    assert_eq!(sorted, nodes, "each node restarts exactly once");
    assert!(downs.is_sorted_by_key(|name| (!name.starts_with("ctrl")).then(|| name.clone())), "{downs:?}");

    let events = estate.events().into_iter().skip(start);
    let moves: Vec<_> = events
        .filter(|event| event.kind == "down" || event.kind == "up")
        .map(|e| (e.kind, e.target))
        .collect();
    let singly = downs.iter().flat_map(|name| ["down", "up"].map(|kind| (kind.to_owned(), name.clone())));
    assert_eq!(moves, singly.collect::<Vec<_>>(), "never two at once");
    for name in nodes {
        let node = estate.node(name);
        assert!(
            version_of(&node) == version && node["ready"] == true && node["cordoned"] == false,
            "{node:#}"
        );
        assert_eq!(node["annotations"].get("quorate/cordoned"), None);
    }
}

/// Of Talos, or of RKE2.
pub fn version_of(node: &Value) -> &str {
    node["talos"].as_str().or(node["kubelet"].as_str()).unwrap()
}

/// The nodes that were cordoned or sent an upgrade.
pub fn touched(estate: &Estate, start: usize) -> Vec<String> {
    let kinds = ["cordon", "Upgrade", "LifecycleUpgrade", "Reboot"];
    let mut nodes: Vec<String> = kinds.iter().flat_map(|kind| estate.writes_since(start, kind)).collect();
    let installs =
        estate.events().into_iter().skip(start).filter(|event| event.detail.contains("INSTALL_RKE2"));
    nodes.extend(installs.map(|event| event.target));
    nodes.sort();
    nodes.dedup();
    nodes
}

#[track_caller]
pub fn assert_quiet(estate: &Estate) {
    let (start, log) = (estate.now(), estate.status_log());
    estate.once().exits(0);
    estate.quorate(&["plan"]).exits(0);
    assert_eq!(estate.events()[start..], [], "a converged run writes nothing");
    assert_eq!(estate.status_log(), log, "and commits nothing");
}
