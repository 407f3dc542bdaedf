//! A harmful commit reaches one node, and a good one after it recovers.

use crate::harness::{Estate, MINIMAL, NODES, minimal};
use crate::rolled::touched;

#[test]
fn a_revert_ends_a_halt_and_takes_back_the_nodes_that_moved() {
    let estate = Estate::built(MINIMAL);
    estate.fault("rollback", "ctrl-03");
    let start = estate.now();
    estate.push(&minimal("v1.12.6", ""));
    estate.once().exits(2);
    estate.push(MINIMAL);
    estate.once().exits(0);
    assert_eq!(touched(&estate, start), ["ctrl-02", "ctrl-03"]);
    assert!(
        NODES
            .iter()
            .map(|name| estate.node(name))
            .all(|node| node["talos"] == "v1.12.5" && node["cordoned"] == false)
    );
}
