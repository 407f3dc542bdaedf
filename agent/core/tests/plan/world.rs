//! A converged cluster of three control planes and two workers, to be disturbed.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use jiff::Timestamp;
use quorate_core::desired::{self, Cluster, Role};
use quorate_core::ids::{MemberId, NodeName, SnapshotId};
use quorate_core::manager::Manager;
use quorate_core::manifest::{self, Sites};
use quorate_core::mark::{Applied, Mark, Marking};
use quorate_core::observed::*;
use quorate_core::plan::{self, Action, Desired, Next, Plan, Step};
use quorate_core::record::Record;
use quorate_core::render::proxmox::{self, Wanted};
use quorate_core::render::rke2::node_labels;
use quorate_core::render::talos::{Component, Components};
use quorate_core::render::{Inputs, NodeConfig};
use quorate_core::secrets::ClusterSecrets;
use quorate_core::size::Size;
use quorate_core::tree::InMemory;
use quorate_core::version::Version;
use uuid::Uuid;

const RECORD: &str = "
format: 1
owner: homelab
site: default
founded: 2026-12-01T00:00:00Z
contract: v1.7
endpoint: {host: 192.0.2.10, port: 6443}
source: prod.yaml
bootstrapped: true
";

fn cluster(talos: &str, kubernetes: &str, more: &str) -> Cluster {
    cluster_of(
        &format!("talos\n  talos: {{version: {talos}}}"),
        &format!("{kubernetes}, vip: 192.0.2.10"),
        more,
    )
}

pub fn cluster_of(distribution: &str, kubernetes: &str, more: &str) -> Cluster {
    let text = format!(
        "apiVersion: quorate/v1
kind: Cluster
metadata: {{name: prod}}
spec:
  distribution: {distribution}
  kubernetes: {{version: {kubernetes}}}
  network: {{subnet: 192.0.2.0/24}}
  pools:
    ctrl: {{role: controlplane, count: 3, vmid: 801, address: 192.0.2.11, hosts: [a, b, c]}}
    work: {{role: worker, count: 2, vmid: 811, address: 192.0.2.21, hosts: [a, b]}}
  {more}
"
    );
    let mut repository =
        manifest::load_file(&InMemory::of_one("prod.yaml", text), "prod.yaml", &Sites::Offline);
    repository.clusters.pop_first().unwrap_or_else(|| panic!("{:?}", repository.invalid)).1
}

pub fn member(number: u64) -> MemberId {
    MemberId(NonZeroU64::new(number).unwrap())
}

pub fn name(node: &str) -> NodeName {
    node.parse().unwrap()
}

#[derive(Clone)]
pub struct World {
    pub desired: Desired,
    pub observed: Observed,
    pub record: Record,
    pub now: Timestamp,
}

impl World {
    /// ctrl-01 leads etcd.
    pub fn running(talos: &str, kubernetes: &str) -> Self {
        Self::of(cluster(talos, kubernetes, ""), Fact::Absent)
    }

    pub fn of(cluster: Cluster, manager: Fact<Manager>) -> Self {
        let (now, distribution) = ("2026-12-24T12:00:00Z".parse().unwrap(), &cluster.distribution);
        let record = Record {
            distribution: distribution.flavour(),
            upstream: distribution.upstream().cloned(),
            ..Record::from_yaml(RECORD.as_bytes()).unwrap()
        };
        let nodes = cluster.nodes.values().map(|spec| (spec.name.clone(), node(&cluster, spec, &record)));
        let registered = cluster
            .nodes
            .values()
            .map(|spec| (spec.name.clone(), registered(spec, cluster.kubernetes.version)));
        let hosts = ["a", "b", "c"].map(|host| (host.parse().unwrap(), true)).into();
        let observed = Observed {
            site: Fact::Present(Site { quorate: true, hosts, stranded: BTreeMap::new(), inventory: None }),
            nodes: nodes.collect(),
            kubernetes: Fact::Present(registered.collect()),
            manager,
            secrets: Fact::Present(ClusterSecrets::placeholders(record.distribution)),
            snapshots: Fact::Present([SnapshotId::at(now)].into()),
            soaks: BTreeMap::new(),
            answers: Answers::default(),
        };
        let desired = Desired {
            cluster,
            revision: None,
            frozen: false,
            rival: None,
            rewritten: false,
            drained: Default::default(),
            dependents: BTreeMap::new(),
            owner: record.owner.clone(),
            own_uuid: None,
            host_shell: false,
            image_storage: "local".parse().unwrap(),
            factory_host: "factory.example".into(),
        };
        let mut world = Self { desired, observed, record, now };
        world.settle_marks();
        // What the hosts hold follows the manifest, so they are asked again once a test has changed it.
        world.record.images.clear();
        world.observed.answers.hosts.clear();
        assert!(world.plan().steps.is_empty(), "{:#?}", world.plan().steps);
        world
    }

    /// Lets every mark be brought up to date.
    pub fn settle_marks(&mut self) {
        for step in self.plan().steps {
            if let Next::Do(action) = step.next
                && let Action::WriteMark { mark, purpose: "bring the mark up to date", .. } = *action
            {
                *self.mark(step.subject.node().unwrap().as_str()) = *mark;
            }
        }
    }

    pub fn commit(mut self, talos: &str, kubernetes: &str, more: &str) -> Self {
        self.desired.cluster = cluster(talos, kubernetes, more);
        self
    }

    /// Plans as the daemon does, with a factory that has every `.9` and nodes that run no pods.
    pub fn plan(&mut self) -> Plan {
        loop {
            let plan =
                plan::plan(&self.desired, &self.observed, &Fact::Present(self.record.clone()), self.now);
            let answers = &mut self.observed.answers;
            for question in &plan.questions {
                match question {
                    Question::Image(schematic, version) => {
                        answers.images.insert((schematic.id(), *version), Fact::Present(Ok(schematic.id())));
                    }
                    Question::Versions => {
                        answers.versions =
                            Some(Fact::Present((7..15).map(|minor| Version::new(1, minor, 9)).collect()));
                    }
                    Question::Pods(node) => {
                        answers.pods.insert(node.clone(), Fact::Present(Vec::new()));
                    }
                    Question::Host(host) => {
                        drop(answers.hosts.insert(host.clone(), Fact::Present(offer(&self.desired.cluster))))
                    }
                    Question::Privileges(all) => {
                        answers.privileges.extend(all.iter().map(|it| (it.clone(), Fact::Present(true))));
                    }
                    other => panic!("{other:?}"),
                }
            }
            let learned = plan.record.clone().unwrap();
            if plan.questions.is_empty() && std::mem::replace(&mut self.record, learned) == self.record {
                return plan;
            }
        }
    }

    /// What the first step that is not waiting for another does, or waits for.
    pub fn next(&mut self) -> String {
        let plan = self.plan();
        let Step { subject, next, .. } =
            plan.steps.iter().find(|step| !matches!(step.next, Next::After(_))).unwrap();
        let who = subject.node().map_or("cluster", NodeName::as_str);
        match next {
            Next::Do(action) => format!("{who}: {action}"),
            Next::Wait(until) => format!("{who} waits for {}", until.0),
            Next::Held(hold) => format!("{who} is held: {hold}"),
            Next::After(_) => unreachable!(),
        }
    }

    /// Lets the plan's first action have its effect on marks and cordons, and on nothing else. Gives the action.
    pub fn act(&mut self) -> String {
        let plan = self.plan();
        let step = plan
            .steps
            .iter()
            .find(|step| matches!(step.next, Next::Do(_)))
            .unwrap_or_else(|| panic!("{}", self.next()));
        let (Next::Do(action), node) = (&step.next, step.subject.node().unwrap().as_str()) else {
            unreachable!()
        };
        match &**action {
            Action::WriteMark { mark, .. } => *self.mark(node) = (**mark).clone(),
            Action::Send(dispatch) if matches!(dispatch.call, plan::Call::Pull { .. }) => {
                *self.mark(node) = dispatch.settle(&plan::Outcome::Pulled("image".into()), self.now);
            }
            // As after a crash, or a lost reply.
            Action::Send(dispatch) => *self.mark(node) = dispatch.announced.clone(),
            Action::Cordon { .. } => self.registered(node).cordon = Cordon::Ours,
            Action::Uncordon { .. } => self.registered(node).cordon = Cordon::None,
            _ => {}
        }
        format!("{node}: {action}")
    }

    pub fn node(&mut self, node: &str) -> &mut Node {
        self.observed.nodes.get_mut(&name(node)).unwrap()
    }

    pub fn machine(&mut self, node: &str) -> &mut Machine {
        let Fact::Present(machine) = &mut self.node(node).machine else { panic!() };
        machine
    }

    pub fn mark(&mut self, node: &str) -> &mut Mark {
        let Marking::Sound(mark) = &mut self.machine(node).marking else { panic!() };
        mark
    }

    pub fn system(&mut self, node: &str) -> &mut System {
        let Fact::Present(Guest::Configured(system)) = &mut self.node(node).guest else { panic!() };
        system
    }

    pub fn etcd(&mut self, node: &str) -> &mut EtcdView {
        let Fact::Present(Etcd::Healthy(view)) = &mut self.system(node).etcd else { panic!() };
        view
    }

    pub fn registered(&mut self, node: &str) -> &mut KubernetesNode {
        let Fact::Present(nodes) = &mut self.observed.kubernetes else { panic!() };
        nodes.get_mut(&name(node)).unwrap()
    }
}

/// A host with room, and with every node's image.
fn offer(cluster: &Cluster) -> Host {
    let storage = |name: &str, content: &str| {
        (name.parse().unwrap(), Storage { content: [content.to_owned()].into(), free: None, shared: false })
    };
    Host {
        imports: true,
        memory: Size::from_gib(256),
        promised: Size::from_gib(0),
        storages: [storage("local", "import"), storage("local-lvm", "images")].into(),
        bridges: [cluster.network.bridge.clone()].into(),
        mappings: Fact::Absent,
        images: cluster.nodes.values().flat_map(|spec| proxmox::image_files(&os(cluster, spec))).collect(),
    }
}

fn os(cluster: &Cluster, spec: &desired::Node) -> Os {
    let schematic = cluster.distribution.image().map_or_else(|| spec.schematic.id(), |image| image.id());
    Os { version: cluster.distribution.os(), schematic, secure_boot: false }
}

fn node(cluster: &Cluster, spec: &desired::Node, record: &Record) -> Node {
    let kubernetes = cluster.kubernetes.version;
    let (host, address, number) = (
        spec.placement.host().unwrap(),
        spec.address.fixed().unwrap(),
        u64::from(spec.vmid.number().unwrap()),
    );
    let (uuid, secrets) = (Uuid::from_u128(number.into()), ClusterSecrets::placeholders(record.distribution));
    let wanted = Wanted { cluster, node: spec, secure_boot: false, off: false };
    let os = os(cluster, spec);
    let mark = Mark {
        owner: record.owner.clone(),
        cluster: cluster.name.clone(),
        node: spec.name.clone(),
        role: spec.role,
        vmid: spec.vmid,
        uuid,
        ca: secrets.fingerprint(),
        created: record.founded,
        updated: record.founded,
        applied: Applied {
            os: os.clone(),
            kubernetes,
            generation: 0,
            host: None,
            taints: Default::default(),
            labels: Default::default(),
            seed: None,
            vm: wanted.applied(),
        },
        joined: true,
        new: false,
        parked: false,
        ailing_since: None,
        bootstrapped: true,
        bootstrap_sent: None,
        revision: None,
        operation: None,
        setback: None,
    };
    let mut settings = proxmox::creation(&wanted, &mark, &proxmox::Origin("local:import/talos.qcow2".into()));
    settings
        .insert("scsi0".into(), format!("local-lvm:vm-{number}-disk-0,discard=on,iothread=1,size=20G,ssd=1"));
    let machine = Machine {
        host: host.clone(),
        vmid: spec.vmid,
        uuid: Some(uuid),
        power: Power::On,
        lock: None,
        restore: None,
        marking: Marking::Sound(mark.into()),
        notes: String::new(),
        digest: "digest".into(),
        in_force: settings.clone(),
        settings,
        pool: None,
    };
    let inputs = Inputs {
        contract: record.contract,
        endpoint: record.endpoint.as_ref(),
        secrets: &secrets,
        installer: "installer",
        zone: host,
        lease: None,
        components: Components::all(kubernetes),
    };
    let mut config = NodeConfig::render(cluster, spec, &inputs).unwrap();
    if let NodeConfig::Rancher(node) = &mut config {
        node.version = Some(kubernetes);
    }
    let members =
        (1..=3).map(|n| (member(800 + n), Member { name: format!("ctrl-0{n}"), learner: false })).collect();
    let view = EtcdView { id: member(number), leader: Some(member(801)), members, alarms: Vec::new() };
    let system = System {
        address,
        uuid,
        boot: "first".parse().unwrap(),
        version: os.version,
        schematic: Some(os.schematic),
        platform: "nocloud".into(),
        stage: Stage::Running,
        unmet: Vec::new(),
        on_trial: false,
        config,
        is_half_upgraded: false,
        joins_through: None,
        expires: None,
        etcd: if spec.role == Role::Worker { Fact::Absent } else { Fact::Present(Etcd::Healthy(view)) },
    };
    let api = Api(Some((address, 50000).into()));
    Node { machine: Fact::Present(machine), api, guest: Fact::Present(Guest::Configured(system.into())) }
}

fn registered(spec: &desired::Node, version: Version) -> KubernetesNode {
    let api_server = (
        Component::ApiServer,
        ComponentPod { version: Some(version.upstream()), ready: true, uid: "uid".into() },
    );
    KubernetesNode {
        ready: true,
        cordon: Cordon::None,
        boot: "first".parse().ok(),
        version: version.to_string(),
        taints: Vec::new(),
        labels: node_labels(spec, spec.placement.host().unwrap()),
        components: (spec.role == Role::ControlPlane).then_some(api_server).into_iter().collect(),
    }
}
