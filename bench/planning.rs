//! How long `quorate plan` takes, and how soon the daemon acts on a push.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::ansible::Playbook;
use crate::bare::Bare;
use crate::e2e::forge::http_backend;
use crate::fleet::{self, Fleet, HOOK_SECRET, HOSTS};
use crate::meter::{self, in_turns, timed};
use crate::report::{self, Reach};
use crate::server::{Ca, Server};

const RUNS: usize = 21;
const RUNS_OF_ANSIBLE: usize = 3;
const PUSHES: usize = 10;

fn plan(fleet: &Fleet, flags: &[&str]) -> Duration {
    timed(|| drop(fleet.estate.quorate(&[&["plan"], flags].concat()).exits(0)))
}

pub fn beside_a_bare_client(fleet: &Fleet) {
    let (estate, bare) = (&fleet.estate, Bare::new(fleet));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [ours, floor, proxmox] = in_turns(
        RUNS,
        [&mut || plan(fleet, &[]), &mut || timed(|| runtime.block_on(bare.read_all())), &mut || {
            timed(|| runtime.block_on(bare.read_proxmox()))
        }],
    );
    report::time("`plan` of 100 converged nodes in 10 clusters", ours);
    report::time("a bare client that makes the same reads", floor);
    report::time("a bare client that reads only Proxmox", proxmox);
    report::ratio("`plan` beside the same reads", ours, floor, Reach::AtMost(1.5));

    let lab = estate.lab_process().id();
    let (own, labs) = (meter::childrens_processor_time(), meter::processor_time(lab));
    (0..RUNS).for_each(|_| _ = plan(fleet, &[]));
    report::time("processor time of a `plan`", (meter::childrens_processor_time() - own) / RUNS as u32);
    report::time("the lab's, apart", (meter::processor_time(lab) - labs) / RUNS as u32);

    estate.take_calls();
    let _daemon = fleet.daemon("1h");
    let (calls, vms) = (estate.take_calls(), fleet.clusters * fleet.size);
    let limit = |most: usize| Reach::AtMost(most as f64);
    report::judged(
        "Proxmox reads in the daemon's pass over them",
        calls.reads as f64,
        "",
        limit(vms + 4 * HOSTS.len()),
    );
    report::judged("writes", calls.writes as f64, "", limit(0));
    report::judged("calls in flight on one host", calls.most_at_once as f64, "", limit(2));
}

pub fn beside_ansible(fleet: &Fleet) {
    let (mut each, mut all) = (Playbook::for_each_vm(fleet), Playbook::for_all_at_once(fleet));
    let [ours, each, all] = in_turns(
        RUNS_OF_ANSIBLE,
        [&mut || plan(fleet, &[]), &mut || timed(|| each.run()), &mut || timed(|| all.run())],
    );
    report::time("Ansible, a task for each VM", each);
    report::ratio("`plan` is faster by", each, ours, Reach::AtLeast(30.0));
    report::time("Ansible, one task that lists them all", all);
    report::figure("`plan` is faster by", format_args!("{:.1} times", all.div_duration_f64(ours)));
}

pub fn from_a_push(fleet: &Fleet) {
    let estate = &fleet.estate;
    first_write(fleet, "a local repository", || {});

    let (ca, root, config) = (Ca::new(), estate.file(""), fs::read(estate.file("agent.yaml")).unwrap());
    let forge = Server::start(&ca.issue("127.0.0.1"), move |request| http_backend(&root, request));
    fs::write(estate.file("forge-ca.pem"), ca.pem()).unwrap();
    estate.configure(|config| {
        config["git"]["url"] = json!(format!("{}/repo.git", forge.url));
        config["git"]["caFile"] = json!("forge-ca.pem");
    });
    first_write(fleet, "HTTPS and a webhook", || {
        let reply =
            fleet.ask("POST /hook", &format!("X-Gitlab-Token: {HOOK_SECRET}\r\nContent-Length: 0\r\n"));
        assert!(reply.unwrap().starts_with("HTTP/1.1 202"));
    });
    fs::write(estate.file("agent.yaml"), config).unwrap();
}

/// From the start of `git push` until Proxmox gets a write, for a tag on each of the ten clusters in turn.
fn first_write(fleet: &Fleet, by: &str, announce: impl Fn()) {
    let (estate, _daemon) = (&fleet.estate, fleet.daemon("1h"));
    let journal = || fs::metadata(estate.file("events.jsonl")).unwrap().len();
    let (mut plans, mut pushes) = (Vec::new(), Vec::new());
    for cluster in (0..fleet.clusters).cycle().take(PUSHES) {
        let name = fleet::name(cluster);
        plans.push(plan(fleet, &["--cluster", &name]));
        let tag = format!("t{}", fastrand::u32(..));
        fleet.write(cluster, |spec| spec["nodes"][format!("{name}-0")]["tags"] = json!([tag]));
        estate.git(&["commit", "--quiet", "--all", "--message", "Tag a node"]);
        // Webhooks are heeded once a second.
        std::thread::sleep(Duration::from_secs(1));
        let (before, began) = (journal(), Instant::now());
        estate.git(&["push", "--quiet", "origin", "main"]);
        announce();
        while journal() == before {
            assert!(began.elapsed() < Duration::from_mins(1), "the daemon has not acted on the push");
            std::thread::sleep(Duration::from_millis(1));
        }
        pushes.push(began.elapsed());
        let commit = estate.git(&["rev-parse", "HEAD"]);
        (0..fleet.clusters).for_each(|other| estate.until_cluster_applied(&fleet::name(other), &commit));
    }
    let (plan, push) = (meter::median(plans), meter::median(pushes));
    report::time(&format!("from a push to the first write, by {by}"), push);
    report::time("`plan` of that cluster", plan);
    report::ratio("the first beside the second", push, plan, Reach::AtMost(3.0));
}
