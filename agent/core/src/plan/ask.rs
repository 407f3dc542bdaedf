//! Answers that the planner has to ask for. One that is missing is noted, and the rule waits for it.

use super::{Flow, Hold, Next, Planner};
use crate::cloud::{Checksum, Verification};
use crate::gate::{self, Permit, Purpose};
use crate::ids::{HostName, NodeName, SchematicId, SnapshotId};
use crate::observed::{Fact, Host, Machine, Pod, Privilege, Question, Template};
use crate::render::harvester::Supplies;
use crate::render::talos::Schematic;
use crate::roster::Node;
use crate::version::Version;

impl<'a> Planner<'a> {
    fn answer<T>(
        &self,
        answer: Option<&'a Fact<T>>,
        what: &str,
        question: impl FnOnce() -> Question,
    ) -> Flow<&'a T> {
        match answer {
            Some(Fact::Present(value)) => Ok(value),
            Some(Fact::Unknown(cause)) => Err(Hold::unknown(what, cause).into()),
            Some(Fact::Absent) => Err(Hold::unknown(what, "there is nobody to ask").into()),
            None => Err(self.ask(question(), what)),
        }
    }

    pub(super) fn ask(&self, question: Question, what: &str) -> Next {
        let mut questions = self.questions.borrow_mut();
        if !questions.contains(&question) {
            questions.push(question);
        }
        Next::wait(format!("word of {what}"))
    }

    /// The ID under which the factory builds this image.
    pub(super) fn ask_image(&self, schematic: &Schematic, version: Version) -> Flow<SchematicId> {
        let answer = self.observed.answers.images.get(&(schematic.id(), version));
        let built = self.answer(answer, "what the Image Factory offers", || {
            Question::Image(schematic.clone(), version)
        })?;
        built.clone().map_err(|problem| Hold::Image { problem }.into())
    }

    pub(super) fn ask_versions(&self) -> Flow<&'a Vec<Version>> {
        self.answer(self.observed.answers.versions.as_ref(), "what the Image Factory offers", || {
            Question::Versions
        })
    }

    /// Only one that the manifest takes from a list has to be asked for.
    pub(super) fn ask_checksum(&self, verification: Option<&Verification>) -> Flow<Option<Checksum>> {
        match verification {
            None => return Ok(None),
            Some(Verification::Given(checksum)) => return Ok(Some(checksum.clone())),
            Some(Verification::Listed(_)) => {}
        }
        let answer = self.observed.answers.checksum.as_ref();
        let listed = self.answer(answer, "the image's checksum", || Question::Checksum)?;
        listed.clone().map(Some).map_err(|problem| Hold::Image { problem }.into())
    }

    pub(super) fn ask_templates(&self) -> Flow<&'a Vec<Template>> {
        self.answer(self.observed.answers.templates.as_ref(), "which templates exist", || Question::Template)
    }

    pub(super) fn ask_host(&self, host: &HostName) -> Flow<&'a Host> {
        let answer = self.observed.answers.hosts.get(host);
        self.answer(answer, &format!("what the host {host} offers"), || Question::Host(host.clone()))
    }

    pub(super) fn ask_supplies(&self) -> Flow<&'a Supplies> {
        self.answer(self.observed.answers.supplies.as_ref(), "what the site offers", || Question::Supplies)
    }

    pub(super) fn ask_missing(&self, needed: &[Privilege]) -> Flow<Vec<Privilege>> {
        let mut missing = Vec::new();
        for privilege in needed {
            let answer = self.observed.answers.privileges.get(privilege);
            if !*self.answer(answer, "what the token may do", || Question::Privileges(needed.to_vec()))? {
                missing.push(privilege.clone());
            }
        }
        Ok(missing)
    }

    pub(super) fn ask_shutting_down(&self, host: &HostName) -> Flow<bool> {
        let answer = self.observed.answers.shutting_down.get(host);
        self.answer(answer, &format!("what {host} is doing"), || Question::ShuttingDown(host.clone()))
            .copied()
    }

    pub(super) fn ask_pods(&self, node: &NodeName) -> Flow<&'a Vec<Pod>> {
        let answer = self.observed.answers.pods.get(node);
        self.answer(answer, &format!("what runs on {node}"), || Question::Pods(node.clone()))
    }

    pub(super) fn ask_migration_blockers(&self, machine: &Machine, to: &HostName) -> Flow<&'a Vec<String>> {
        let (vmid, answers) = (machine.vmid, &self.observed.answers.migration_blockers);
        let question = || Question::Migration { vmid, from: machine.host.clone(), to: to.clone() };
        self.answer(answers.get(&vmid), &format!("whether VM {vmid} can move"), question)
    }

    /// What is wrong with the snapshot, if anything.
    pub(super) fn ask_snapshot(&self, id: SnapshotId) -> Flow<&'a Option<String>> {
        let answer = self.observed.answers.snapshots.get(&id);
        self.answer(answer, &format!("whether the snapshot {id} is whole"), || Question::Snapshot(id))
    }

    /// The gate, with the user's checks run only once nothing else keeps it shut.
    pub(super) fn ask_gate(&self, node: &Node, purpose: Purpose, beginning: &[&Node]) -> Flow<Permit> {
        self.with_checks(gate::open(self, node, purpose, beginning))
    }

    pub(super) fn with_checks(&self, verdict: Result<Permit, Hold>) -> Flow<Permit> {
        verdict.map_err(|hold| match hold {
            Hold::Unchecked { index } => {
                let rest = index..self.cluster.rollout.checks.len();
                rest.map(|index| self.ask(Question::Check(index), "the checks")).last().unwrap_or(hold.into())
            }
            hold => hold.into(),
        })
    }
}
