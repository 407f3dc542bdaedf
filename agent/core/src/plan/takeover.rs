//! Taking over a Talos cluster that was built by other means.
//!
//! It is founded with the secrets that its manifest brings, and as bootstrapped. Then each VM is adopted.

use super::{Change, Desired, Hold, Memo, Planner, Step, adopt, found, plan_from};
use crate::desired::{Cluster, Role};
use crate::mark::Marking;
use crate::observed::{Etcd, Fact, Guest, Machine, Question, System};
use crate::roster::Node;
use crate::view::View;

/// The node's OS, if it trusts the cluster's secrets and says that it is the machine in the node's place.
fn system<'a>(planner: &Planner<'a>, node: &Node) -> Option<&'a System> {
    let Fact::Present(Guest::Configured(system)) = planner.guest(node) else { return None };
    let uuid = planner.machine(node).present().and_then(|machine| machine.uuid);
    (uuid == Some(system.uuid) || node.vmid.is_none()).then_some(system)
}

/// Whether the secrets are proved to be those of a cluster that runs. `unmarked` is one of its VMs.
pub(super) fn may_begin(planner: &Planner, unmarked: &Machine) -> Result<(), Hold> {
    if planner.cluster.brought_secrets().is_none() {
        return Err(Hold::NotOurs {
            vmid: unmarked.vmid,
            host: unmarked.host.clone(),
            why: "it has no mark of ours, and a cluster that runs already is adopted only with its secrets, which \
                  `quorate import` finds"
                .to_owned(),
            adoptable: false,
            joined: false,
        });
    }
    let has_etcd = |node| system(planner, node).and_then(|it| it.etcd.present()).is_some_and(Etcd::has_data);
    if planner.nodes(Role::ControlPlane).any(has_etcd) {
        return Ok(());
    }
    let problem = "no control plane that runs etcd answers to talos.secrets, so nothing is adopted; check that they \
                   are up, and that these are their secrets";
    Err(Hold::Secrets { problem: problem.to_owned() })
}

/// Adds to each step that adopts a stranger what would follow its mark, so that a person sees it beforehand.
pub(super) fn foresee(planner: &Planner, steps: &mut [Step]) {
    let is_stranger = |node: &&Node| {
        let is_adopted =
            |step: &Step| step.subject.node() == Some(&node.name) && step.changes == [Change::Adopt];
        planner.built(node).is_none() && steps.iter().any(is_adopted)
    };
    let Some(brought) = planner.cluster.brought_secrets() else { return };
    let strangers: Vec<&Node> = planner.roster.iter().filter(is_stranger).collect();
    if strangers.is_empty() {
        return;
    }
    let Some(record) = planner.record.cloned().or_else(|| found::record(planner, true).ok()) else { return };

    let (memo, mut observed) = (Memo::default(), planner.observed.clone());
    observed.secrets = Fact::Present(brought);
    let founded = Planner::new(View { observed: &observed, record: Some(&record), ..planner.view }, &memo);
    let marks: Vec<_> = strangers.iter().map(|node| (&node.name, adopt::mark(&founded, node))).collect();
    for (name, mark) in marks {
        match (observed.nodes.get_mut(name).map(|node| &mut node.machine), mark) {
            (Some(Fact::Present(machine)), Ok(mark)) => machine.marking = Marking::Sound(mark.into()),
            (_, Err(super::Next::Held(hold))) if planner.record.is_none() => {
                planner.warn(format!("{name}: {hold}"))
            }
            _ => {}
        }
    }

    let cluster = Cluster { adopt: false, addons: Vec::new(), ..planner.cluster.clone() };
    let desired = Desired { cluster, ..planner.desired.clone() };
    let then = plan_from(&memo, &desired, &observed, &Fact::Present(record), planner.now);
    for step in steps.iter_mut().filter(|step| step.changes == [Change::Adopt]) {
        if let Some(later) = then.steps.iter().find(|later| later.subject == step.subject) {
            step.changes.extend(later.changes.iter().filter(|it| **it != Change::Mark).cloned());
            step.restarts = later.restarts;
        }
    }
    then.warnings.into_iter().for_each(|warning| planner.warn(warning));
    let of_images = then.questions.into_iter().filter(|it| matches!(it, Question::Image(..)));
    planner.questions.borrow_mut().extend(of_images);
}
