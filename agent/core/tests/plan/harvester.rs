//! What Harvester's backups, restores and storage do to a cluster, none of which the lab has.

use quorate_core::desired::{Balancer, SiteKind};
use quorate_core::ids::Vmid;
use quorate_core::observed::{Fact, Power};
use quorate_core::plan::{Action, Next};
use quorate_core::render::harvester::vm::Wanted;
use quorate_core::render::harvester::{Inventory, Object, Owner, Request, Supplies, Vm, balancer};
use serde_json::{Value, json};

use crate::world::{World, cluster_of, name};

/// Each node's build, since its UUID is a small number.
const BUILD: &str = "00000000";

fn labels() -> Value {
    json!({"quorate/owner": "homelab", "quorate/cluster": "prod", "quorate/node": "work-01"})
}

fn image(name: &str) -> Object {
    let status = json!({"storageClassName": format!("lh-{name}"), "conditions": [{"type": "Imported", "status": "True"}]});
    Object(json!({"metadata": {"name": name, "labels": labels()}, "status": status}))
}

/// The usual cluster, moved to Harvester.
fn world() -> World {
    let distribution = "rke2\n  image: {url: 'https://images.example.com/noble.img'}";
    let kubernetes = "v1.34.3+rke2r1, endpoint: 'https://192.0.2.10:6443', scheduleOnControlPlanes: true";
    let mut world = World::of(cluster_of(distribution, kubernetes, ""), Fact::Absent);
    let vip = Balancer { address: "192.0.2.10/24".parse().unwrap(), gateway: None, ports: [6443].into() };
    let cluster = &mut world.desired.cluster;
    (cluster.site_kind, cluster.network.bridge) = (SiteKind::Harvester, "default/lan".to_owned());
    cluster.balancer = Some(vip.clone());
    cluster.nodes.values_mut().for_each(|spec| spec.vmid = Vmid::named(&spec.name));
    let (cluster, agent) = (cluster.clone(), world.desired.owner.clone());
    let (owner, namespace) = (Owner { agent: &agent, cluster: &cluster.name }, "default".parse().unwrap());
    let image = image(&owner.image_name(&cluster.distribution.image().unwrap().id()));
    let pool = Object(balancer::pool(owner, &namespace, &vip));
    let mut live = balancer::creation(owner, pool.name(), &vip);
    live["metadata"]["creationTimestamp"] = json!(world.record.founded);
    live["status"] = json!({"address": "192.0.2.10", "conditions": [{"type": "Ready", "status": "True"}]});
    let (mut vms, mut secrets) = (Vec::new(), Vec::new());
    for node in cluster.nodes.values() {
        let (wanted, mark) = (Wanted { owner, cluster: &cluster, node }, world.mark(node.name.as_str()));
        (mark.vmid, mark.applied.vm) = (node.vmid, wanted.applied());
        let mut vm = wanted.creation(mark, &image);
        vm["metadata"]["uid"] = json!(node.name);
        // As a restore leaves one: without our labels.
        secrets.push(Object(json!({"metadata": {"name": wanted.secret_name(mark.uuid)}})));
        let instance = Object(json!({"spec": vm["spec"]["template"]["spec"]}));
        vms.push(Vm { object: Object(vm), instance: Some(instance) });
        world.machine(node.name.as_str()).vmid = node.vmid;
        world.system(node.name.as_str()).joins_through = "192.0.2.11".parse().ok();
    }
    let Fact::Present(site) = &mut world.observed.site else { panic!() };
    site.inventory = Some(Box::new(Inventory {
        namespace,
        vms,
        claims: Vec::new(),
        images: vec![image],
        backups: Vec::new(),
        restores: Vec::new(),
        secrets,
        balancer: Fact::Present(Object(live)),
        pool: Fact::Present(pool),
    }));
    world.observed.answers.supplies = Some(Fact::Present(Supplies::default()));
    world.record.nodes.clear();
    let plan = world.plan();
    assert!(plan.steps.is_empty() && plan.chore.is_none(), "{plan:#?}");
    world
}

fn inventory(world: &mut World) -> &mut Inventory {
    let Fact::Present(site) = &mut world.observed.site else { panic!() };
    site.inventory.as_mut().unwrap()
}

fn vm<'a>(world: &'a mut World, node: &str) -> &'a mut Value {
    &mut inventory(world).vms.iter_mut().find(|vm| vm.object.name() == node).unwrap().object.0
}

/// Reads a VM's lock and last restore again.
fn look(world: &mut World, node: &str) {
    let (host, now) = (world.machine(node).host.clone(), world.now);
    let seen = inventory(world).machine(Vmid::named(&name(node)), host, now).unwrap();
    let machine = world.machine(node);
    (machine.lock, machine.restore) = (seen.lock, seen.restore);
}

fn backup(kind: &str, is_ready: bool) -> Object {
    let volume = json!({"persistentVolumeClaim": {"spec": {"storageClassName": "lh-old"}}});
    Object(json!({
        "metadata": {"name": "monday"},
        "spec": {"type": kind, "source": {"name": "work-01"}},
        "status": {"sourceUID": "work-01", "readyToUse": is_ready, "volumeBackups": [volume]},
    }))
}

fn claim(name: &str, phase: &str) -> Object {
    let metadata = json!({"name": name, "labels": labels(), "annotations": {"quorate/disk": "big"}});
    Object(json!({"metadata": metadata, "status": {"phase": phase}}))
}

fn chore(world: &mut World) -> Option<String> {
    world.plan().chore.map(|chore| chore.to_string())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text}");
}

#[test]
fn a_dropped_disk_is_detached_and_deleted_only_if_it_was_never_provided() {
    let (mut world, volume) = (world(), format!("work-01-{BUILD}-data-big"));
    let before = vm(&mut world, "work-01").clone();
    let spec = &mut vm(&mut world, "work-01")["spec"]["template"]["spec"];
    spec["domain"]["devices"]["disks"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "data-big", "serial": "big"}));
    let source = json!({"name": "data-big", "persistentVolumeClaim": {"claimName": volume}});
    spec["volumes"].as_array_mut().unwrap().push(source);
    inventory(&mut world).claims = vec![claim(&volume, "Bound")];
    let plan = world.plan();
    assert!(plan.steps.is_empty());
    assert_has(&plan.warnings.concat(), &format!("remove the volume {volume} from the VM"));

    inventory(&mut world).claims = vec![claim(&volume, "Pending")];
    world.machine("work-01").power = Power::Off { since: world.now };
    let plan = world.plan();
    assert!(plan.chore.is_none());
    let Next::Do(action) = &plan.steps[0].next else { panic!("{plan:#?}") };
    let Action::Harvester(write) = &**action else { panic!("{action}") };
    let Request::Patch { patch, .. } = &write.request else { panic!("{action}") };
    assert_eq!(patch["spec"]["template"]["spec"], before["spec"]["template"]["spec"]);

    *vm(&mut world, "work-01") = before;
    assert_eq!(chore(&mut world), Some(format!("delete the PersistentVolumeClaim {volume}")));
    for kept in [claim(&volume, "Bound"), claim("restore-monday-1234-data-big", "Pending")] {
        inventory(&mut world).claims = vec![kept];
        assert_eq!(chore(&mut world), None);
    }
    assert!(!world.plan().warnings.concat().contains("restore-monday"));
}

#[test]
fn a_restored_vm_is_not_ours_until_it_is_adopted() {
    let mut world = world();
    for restore in ["first", "second"] {
        vm(&mut world, "ctrl-02")["metadata"]["annotations"]["restore.harvesterhci.io/last-restore-uid"] =
            json!(restore);
        look(&mut world, "ctrl-02");
        world.desired.cluster.adopt = false;
        assert_has(&world.next(), "it has been restored");
        world.desired.cluster.adopt = true;
        assert_has(&world.act(), "put our mark on it");
        world.desired.cluster.adopt = false;
        world.settle_marks();
        assert_eq!(world.plan().holds().count(), 0, "{}", world.next());
        assert_eq!(world.mark("ctrl-02").applied.vm.restore.as_deref(), Some(restore));
    }
}

#[test]
fn a_vm_is_not_started_while_it_is_copied_or_restored() {
    let mut world = world();
    world.machine("work-01").power = Power::Off { since: world.record.founded };
    let mut next = |backup, is_complete: bool| {
        let restore = json!({"spec": {"target": {"name": "work-01"}}, "status": {"complete": is_complete}});
        let held = inventory(&mut world);
        (held.backups, held.restores) = (vec![backup], vec![Object(restore)]);
        look(&mut world, "work-01");
        world.next()
    };
    assert_has(&next(backup("backup", false), true), "is being copied (the backup or snapshot monday");
    assert_has(&next(backup("backup", true), false), "is being restored");
    assert_has(&next(backup("backup", true), true), "work-01: start");
}

#[test]
fn a_snapshot_holds_a_rebuild_and_a_backup_keeps_its_image() {
    let mut world = world();
    inventory(&mut world).images.push(image("old"));
    assert_eq!(chore(&mut world).unwrap(), "delete the VirtualMachineImage old");
    let mut astray = world.clone();
    astray.system("work-02").joins_through = None;
    assert!(matches!(astray.plan().chore.as_deref(), Some(Action::Join { .. })), "an image can wait");
    inventory(&mut world).backups = vec![backup("backup", true)];
    assert_eq!(chore(&mut world), None);

    world.desired.cluster.nodes.get_mut(&name("work-01")).unwrap().generation = 1;
    assert!(!world.next().contains("has snapshots"));
    inventory(&mut world).backups = vec![backup("snapshot", true)];
    assert_has(&world.next(), "work-01 is held: VM work-01 has snapshots (monday)");
}

#[test]
fn the_balancer_that_is_the_endpoint_stays_and_is_watched() {
    let mut world = world();
    assert!(!world.plan().warnings.concat().contains("not Ready"));
    let Fact::Present(live) = &mut inventory(&mut world).balancer else { panic!() };
    live.0["status"]["conditions"][0]["status"] = json!("False");
    assert_has(&world.plan().warnings.concat(), "quorate-prod is not Ready");

    world.desired.cluster.balancer = None;
    assert_has(&world.next(), "put `vip: 192.0.2.10` back");
    let Fact::Present(live) = &mut inventory(&mut world).balancer else { panic!() };
    live.0["status"]["address"] = json!("192.0.2.9");
    assert_eq!(world.next(), "cluster: delete the LoadBalancer quorate-prod");
    world.record.forced = true;
    assert_has(&world.next(), "force-push");
}

#[test]
fn another_namespace_proves_no_vm_deleted() {
    let mut world = world();
    inventory(&mut world).namespace = "defualt".parse().unwrap();
    inventory(&mut world).vms.clear();
    world
        .observed
        .nodes
        .values_mut()
        .for_each(|node| (node.machine, node.guest) = (Fact::Absent, Fact::Absent));
    assert_has(&world.next(), "namespace cannot change from default to defualt");
    assert!(!world.plan().is_moving());
    assert_eq!(world.record.nodes.len(), 5);
}
