//! A bad manifest invalidates its own cluster and no other; a clash invalidates both.

use quorate_core::manifest::{Repository, Sites, load};

use crate::support::*;

/// The valid clusters, and then the invalid ones.
fn outcome(repository: &Repository) -> (Vec<&str>, Vec<&str>) {
    let invalid =
        repository.invalid.iter().map(|invalid| invalid.name.as_ref().map_or("?", |name| name.as_str()));
    (repository.clusters.keys().map(|name| name.as_str()).collect(), invalid.collect())
}

fn both(prod: &str, test: &str) -> Files {
    Files::of(prod).file("clusters/test.yaml", test)
}

#[test]
fn the_name_and_labels_outlive_any_mistake_elsewhere() {
    for (from, to) in [
        ("cores:", "cpu:"),
        ("[k8s]", "[k8s"),
        ("[k8s]", "'k8s"),
        ("[k8s]", "*gone"),
        ("quorate/v1", "quorate/v2"),
    ] {
        let repository = both(&add(&edit(from, to), "metadata", "labels: {env: a}"), &other()).load();
        assert_eq!(outcome(&repository), (vec!["test"], vec!["prod"]), "{to}");
        assert_eq!(
            (repository.invalid[0].labels["env"].as_str(), &*repository.invalid[0].source),
            ("a", PATH)
        );
    }
    let latin1 = Files::of([b"# caf\xe9\r\n", CLEAN.as_bytes()].concat());
    assert_eq!(outcome(&latin1.load()), (vec![], vec!["prod"]));
    assert_eq!(outcome(&both("][", &other()).load()), (vec!["test"], vec!["?"]));
}

#[test]
fn a_broken_document_does_not_hide_its_neighbours() {
    let broken = edit("cores: 4", "cores: 4: 5");
    assert_eq!(outcome(&Files::of(format!("{broken}---\n{}", other())).load()), (vec!["test"], vec!["prod"]));
    let second = Files::of(format!("{}---\n{broken}", other()));
    assert_eq!(outcome(&second.load()), (vec!["test"], vec!["prod"]));
    assert_has(&second.problem(), "prod.yaml:54: this is not valid YAML");
}

#[test]
fn a_clash_is_reported_in_both_clusters() {
    let problems = both(CLEAN, &replace(&other(), "vmid: 910", "vmid: 811")).problems();
    let remedy = "change the newer of the two to one that is free on the site";
    assert_eq!(
        problems,
        [
            format!(
                "clusters/prod.yaml:32: spec.pools.work.vmid: work-02 has the same vmid 811 as work-01 of the cluster test, at clusters/test.yaml:32; {remedy}"
            ),
            format!(
                "clusters/test.yaml:32: spec.pools.work.vmid: work-01 has the same vmid 811 as work-02 of the cluster prod, at clusters/prod.yaml:32; {remedy}"
            ),
        ]
    );
    for test in [other().replace("C9:", "C8:"), other().replace("198.51.100.", "192.0.2.")] {
        assert_eq!(outcome(&both(CLEAN, &test).load()), (vec![], vec!["prod", "test"]));
        assert_eq!(
            outcome(&both(CLEAN, &add(&test, "spec", "site: edge")).load()),
            (vec!["prod", "test"], vec![])
        );
    }
}

#[test]
fn an_invalid_cluster_keeps_its_vmids() {
    let repository = both(&edit("v1.12.6", "latest"), &replace(&other(), "vmid: 900", "vmid: 800")).load();
    assert_eq!(outcome(&repository), (vec![], vec!["prod", "test"]));
}

#[test]
fn of_a_copied_file_only_the_name_is_refused() {
    let problems = both(CLEAN, CLEAN).problems();
    assert_eq!(problems.len(), 2);
    assert_has(
        &problems[0],
        "prod.yaml:4: metadata.name: another cluster is named prod too, at clusters/test.yaml:4",
    );
    assert_eq!(outcome(&both(CLEAN, &edit("[k8s]", "[k8s")).load()), (vec![], vec!["prod", "prod"]));
}

#[test]
fn the_site_must_be_one_of_the_agents() {
    let site = |manifest: &str, names: &[&str]| {
        let sites = Sites::Configured(
            names
                .iter()
                .map(|name| (name.parse().unwrap(), quorate_core::desired::SiteKind::Proxmox))
                .collect(),
        );
        let repository = load(&Files::of(manifest), "", &sites);
        repository
            .clusters
            .values()
            .map(|c| c.site.to_string())
            .chain(lines(repository.problems()))
            .collect::<String>()
    };
    assert_eq!(site(CLEAN, &["homelab"]), "homelab");
    assert_eq!(site(&under("spec", "site: edge"), &["homelab", "edge"]), "edge");
    assert_has(&site(CLEAN, &["homelab", "edge"]), "several sites; use `edge` or `homelab`");
    assert_has(
        &site(&under("spec", "site: homelba"), &["homelab"]),
        "no site named homelba; write `homelab`",
    );
}
