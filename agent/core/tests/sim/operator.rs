//! The end of a run. Once the world is healed the cluster converges, or says what holds it. An operator then does
//! what the manual says, which must bring it round.

use quorate_core::desired::NodeState;
use quorate_core::mark::Marking;
use quorate_core::plan::{Hold, Next, Subject};
use quorate_core::version::Version;

use crate::referee::{Verdict, is_converged, is_well};
use crate::schedule::{Deed, Flag, Kind, Release};
use crate::sim::Sim;
use crate::slot::Slot;
use crate::spec::{NodeSpec, Spec, flaw_of};

/// Rounds of remedies, each more drastic than the last.
const ROUNDS: u32 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Converged,
    /// It named a hold or a halt, and converged after the remedies.
    Remedied,
    /// It had lost its etcd or its declaration, with nothing to restore them from, and was destroyed on request.
    Destroyed,
}

impl Sim {
    pub fn heal_and_finish(&mut self) -> Verdict<Ending> {
        self.trace(|| "HEALED".into());
        self.world.heal();
        self.referee.disturb(&self.world, None);
        self.mishaps.clear();
        self.mishaps_to_calls.clear();
        if self.repo.head().cluster.is_err() && self.agents[0].status.record.is_absent() {
            self.remedy(0);
        }
        let mut ending = Ending::Converged;
        for round in 0..=ROUNDS {
            self.canary_arrives();
            self.agents.iter_mut().for_each(|agent| agent.catch_up(&self.repo));
            self.rouse();
            self.come_to_rest()?;
            let pass = self.last_pass.clone().unwrap();
            if pass.plan.steps.is_empty() {
                return is_converged(&self.world, &self.repo, &pass).map(|()| ending);
            }
            // An action that keeps failing becomes a hold in the daemon.
            if !pass.plan.steps.iter().any(|step| matches!(step.next, Next::Held(_) | Next::Do(_))) {
                return Err(format!("it is stuck, and names no hold: {}", pass.summary()));
            }
            ending = ending.max(self.remedy(round));
        }
        Err(format!("no remedy has helped: {}", self.last_pass.as_ref().unwrap().summary()))
    }

    fn remedy(&mut self, round: u32) -> Ending {
        let mut spec = self.repo.head().spec.clone();
        self.take_back_mistakes(&mut spec);
        let holds: Vec<Hold> =
            self.last_pass.iter().flat_map(|pass| pass.plan.holds()).map(|(_, hold)| hold.clone()).collect();
        if holds.iter().any(|hold| matches!(hold, Hold::Version { .. } | Hold::Overdue { .. })) || round > 0 {
            self.ask_for_what_runs(&mut spec);
        }
        // A broken Kubernetes is not corrected until a rollout of the OS has ended, or has been taken back.
        if round > 2 && spec.kind.is_talos() {
            let running = self
                .world
                .etcd
                .members
                .values()
                .filter_map(|it| Some(self.world.vms.get(&it.slot)?.disk.os.as_ref()?.version));
            spec.os = running.filter(|it| flaw_of(*it).is_none()).fold(spec.os, Version::min);
        }
        if round > 0 {
            self.rebuild_what_is_broken(&mut spec, &holds);
            self.do_as_told(&mut spec);
        }
        let has_etcd = spec.kind == Kind::Plain || self.world.has_quorum_among(|slot| !self.is_lost(slot));
        let is_forgotten = spec.kind == Kind::Rancher && self.world.rancher.declared.is_none();
        let is_past_saving = round > 1 && (!has_etcd && spec.recover.is_none() || is_forgotten);
        if is_past_saving {
            spec.flags.insert(Flag::Absent);
        }
        self.repo.commit(spec);
        self.trace(|| format!("REMEDY {round}: {}", self.repo.head()));
        if is_past_saving { Ending::Destroyed } else { Ending::Remedied }
    }

    /// What some holds ask for in so many words.
    fn do_as_told(&mut self, spec: &mut Spec) {
        let pass = self.last_pass.clone().unwrap();
        let mut stuck_in_their_turns = 0;
        for (subject, hold) in pass.plan.holds() {
            let Subject::Node(name) = subject else { continue };
            let slot = Slot::named(name);
            let is_in_its_turn =
                self.world.vms.get(&slot).and_then(|vm| vm.mark()).is_some_and(|it| it.operation.is_some());
            match hold {
                Hold::NotOurs { why, .. } if why.contains("until it is started") => {
                    self.world.start_by_hand(slot)
                }
                Hold::Quorum { problem, .. } if let Some(other) = problem.strip_suffix(" is stopped") => {
                    let other = other.parse().ok().and_then(|name| spec.nodes.get_mut(&Slot::named(&name)));
                    other.filter(|_| is_in_its_turn).into_iter().for_each(|it| it.state = NodeState::Present);
                }
                Hold::Quorum { problem, .. }
                    if is_in_its_turn && let Some((_, rest)) = problem.split_once("it has a member ") =>
                {
                    Slot::all()
                        .filter(|it| rest.starts_with(&format!("{it},")))
                        .for_each(|it| self.world.expel_by_hand(it));
                }
                Hold::Version { problem } if problem.starts_with("going back from Talos") => {
                    let applied =
                        self.world.vms.values().filter_map(|vm| Some(vm.mark()?.applied.os.version));
                    spec.os = applied.filter(|it| flaw_of(*it).is_none()).fold(spec.os, Version::max);
                }
                Hold::Workers { unavailable, .. } if is_in_its_turn => {
                    stuck_in_their_turns += 1;
                    for other in unavailable
                        .iter()
                        .map(Slot::named)
                        .filter(|it| self.world.vms.contains_key(it) && self.world.boot(*it).is_none())
                    {
                        spec.nodes.entry(other).and_modify(|it| it.state = NodeState::Present);
                    }
                }
                _ => {}
            }
        }
        if stuck_in_their_turns > 1 {
            spec.flags.insert(Flag::TwoUnavailable);
        }
    }

    fn is_lost(&self, slot: Slot) -> bool {
        let built = self.agents[0].status.record.present().and_then(|record| record.nodes.get(slot.name()));
        built.is_some_and(|built| built.lost)
    }

    fn take_back_mistakes(&mut self, spec: &mut Spec) {
        self.own = None;
        self.resume_hosts();
        self.world.vms.retain(|_, vm| vm.marking != Marking::None);
        spec.flags.retain(|flag| ![Flag::Paused, Flag::Window, Flag::Observe, Flag::Invalid].contains(flag));
        spec.flags.extend([Flag::AllowDowntime, Flag::Adopt, Flag::Prune]);
        (spec.only, spec.settings.harm, spec.attempt) = (None, None, spec.attempt + 1);
        for version in [&mut spec.os, &mut spec.kubernetes].into_iter().filter(|it| flaw_of(**it).is_some()) {
            *version = Release::NextPatch.from(*version);
        }
        // An orphan whose mark is damaged, or that has a disk to keep, needs its entry back.
        for slot in self.world.vms.keys() {
            spec.nodes.entry(*slot).or_insert(NodeSpec { state: NodeState::Absent, ..NodeSpec::new(*slot) });
        }
        for (slot, node) in &mut spec.nodes {
            let vm = self.world.vms.get(slot);
            let has_data = vm.is_some_and(|vm| vm.settings.contains_key("virtio0"));
            (node.is_paused, node.data_disk) =
                (false, node.data_disk.or(has_data.then_some(false)).map(|_| false));
            node.disk_gib = node
                .disk_gib
                .max(vm.and_then(|vm| vm.mark()).map_or(0, |it| (it.applied.vm.disk.mib / 1024) as u32));
            node.state = match node.state {
                NodeState::Stopped => NodeState::Present,
                NodeState::Lost => NodeState::Absent,
                state => state,
            };
        }
        let keeper =
            self.world.etcd.members.values().map(|member| member.slot).find(|slot| !self.is_lost(*slot));
        let is_kept = |slot: &Slot| {
            spec.is_in(*slot, NodeState::Present) && (self.world.is_listed(*slot) || keeper.is_none())
        };
        if !Slot::all().filter(|slot| slot.is_control_plane()).any(|slot| is_kept(&slot)) {
            let slot = keeper.or(Slot::all().next()).unwrap();
            spec.nodes.entry(slot).or_insert(NodeSpec::new(slot)).state = NodeState::Present;
        }
        if self.repo.head().cluster.as_ref().is_err_and(|problem| problem.contains(".version")) {
            self.ask_for_what_runs(spec);
        }
    }

    fn ask_for_what_runs(&self, spec: &mut Spec) {
        let start = &self.repo.first().spec;
        let sound = |version: Version| {
            if flaw_of(version).is_some() { Release::NextPatch.from(version) } else { version }
        };
        let disks = || self.world.vms.values().map(|vm| &vm.disk);
        let declared = self.world.rancher.declared.iter().filter_map(|declared| declared.version());
        let configured =
            disks().filter_map(|disk| disk.config.as_ref()).flat_map(|config| config.versions).flatten();
        spec.kubernetes = configured.chain(declared).map(sound).max().unwrap_or(start.kubernetes);
        if spec.kind.is_talos() {
            let contract = self.agents[0].status.record.present().and_then(|record| record.contract);
            let least =
                contract.map_or(start.os, |it| Version { minor: it.minor.max(start.os.minor), ..start.os });
            spec.os =
                disks().filter_map(|disk| Some(sound(disk.os.as_ref()?.version))).fold(least, Version::max);
        }
    }

    fn rebuild_what_is_broken(&mut self, spec: &mut Spec, holds: &[Hold]) {
        let has_quorum =
            self.world.has_quorum() || spec.kind == Kind::Plain || self.world.etcd.members.is_empty();
        if !has_quorum {
            spec.recover = self.recovery();
            for slot in Slot::all().filter(|slot| slot.is_control_plane() && spec.recover.is_some()) {
                if !self.world.answers(slot) {
                    self.world.by_hand(Deed::PowerOff, slot);
                }
            }
        }
        for (slot, node) in spec.nodes.iter_mut().filter(|(_, node)| node.state == NodeState::Present) {
            let Some(mark) = self.world.vms.get(slot).and_then(|vm| vm.mark()) else { continue };
            // Any other can be mended by a commit, and must be.
            let is_past_mending = !self.world.answers(*slot)
                || !mark.joined
                || slot.is_control_plane() && !self.world.is_listed(*slot);
            let is_stalled = !mark.joined && (!self.world.answers(*slot) || self.world.complains(*slot));
            if is_stalled
                || has_quorum && (is_past_mending && !is_well(&self.world, *slot) || self.is_lost(*slot))
            {
                node.generation = mark.applied.generation + 1;
            }
        }
        // The last member cannot be rebuilt without another.
        if holds.contains(&Hold::LastMember) {
            let free = Slot::all().find(|slot| !self.world.vms.contains_key(slot)).unwrap();
            spec.nodes.insert(free, NodeSpec::new(free));
        }
    }
}
