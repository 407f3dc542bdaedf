//! A control plane's etcd. Each answer is that one member's own view.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::time::Duration;

use quorate_core::ids::MemberId;
use quorate_talos_wire::common::Data;
use quorate_talos_wire::{etcd, machine};
use sha2::{Digest, Sha256};

use super::Talos;
use super::connection::{READ_LIMIT, WRITE_LIMIT, succeeded};
use super::error::{Code, Error, Failure};

/// A snapshot is a database of whole sectors, and then the SHA-256 of that database.
const SECTOR_BYTES: u64 = 512;
const CHECKSUM_BYTES: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    pub state: ServiceState,
    /// Running, and passing its check. etcd's is a quorum read, which a learner fails.
    pub healthy: bool,
    /// What the health check last said or, failing that, the service's latest event.
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ServiceState {
    /// For etcd: waiting to be bootstrapped, or to join.
    Preparing,
    Running,
    /// Talos's word for it, such as `Waiting` or `Failed`.
    Other(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EtcdStatus {
    pub member: MemberId,
    /// Without a quorum this is `None`, or stale.
    pub leader: Option<MemberId>,
    pub is_learner: bool,
    pub errors: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// `None` for a member that was added and has never started.
    pub hostname: Option<String>,
    pub is_learner: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Alarm {
    /// `None` when etcd blames no one member.
    pub member: Option<MemberId>,
    pub kind: AlarmKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AlarmKind {
    NoSpace,
    Corrupt,
    /// One that is newer than this release. It is an alarm all the same.
    Other(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bootstrap {
    /// etcd is starting as a new cluster. A reboot before it has written anything undoes that.
    Started,
    /// The node has etcd data already.
    AlreadyExists,
}

fn member_id(id: u64) -> Option<MemberId> {
    NonZeroU64::new(id).map(MemberId)
}

impl Talos {
    /// `None` on a worker, and early in a control plane's boot.
    pub async fn etcd_service(&self) -> Result<Option<Service>, Error> {
        let list = self.connection.call(&machine::SERVICE_LIST, (), READ_LIMIT).await?;
        Ok(list.services.into_iter().find(|service| service.id == "etcd").map(|service| {
            let health = service.health.unwrap_or_default();
            let state = match service.state.as_str() {
                "Preparing" => ServiceState::Preparing,
                "Running" => ServiceState::Running,
                _ => ServiceState::Other(service.state),
            };
            let latest_event = service.events.and_then(|mut log| log.events.pop()).map(|event| event.msg);
            Service {
                healthy: state == ServiceState::Running && health.healthy && !health.unknown,
                state,
                message: Some(health.last_message)
                    .filter(|text| !text.is_empty())
                    .or(latest_event)
                    .unwrap_or_default(),
            }
        }))
    }

    /// It answers even without a quorum.
    pub async fn etcd_status(&self) -> Result<EtcdStatus, Error> {
        let answer = self.connection.call(&etcd::STATUS, (), READ_LIMIT).await?;
        let status = answer.member_status.and_then(|status| {
            Some(EtcdStatus {
                member: member_id(status.member_id)?,
                leader: member_id(status.leader),
                is_learner: status.is_learner,
                errors: status.errors,
            })
        });
        status.ok_or_else(|| self.connection.error(&etcd::STATUS, Failure::malformed("it names no member")))
    }

    /// Membership, which says nothing of who is alive.
    pub async fn etcd_members(&self) -> Result<Vec<Member>, Error> {
        let request = etcd::MemberListRequest { query_local: true };
        let answer = self.connection.call(&etcd::MEMBER_LIST, request, READ_LIMIT).await?;
        let member = |member: etcd::Member| {
            Some(Member {
                id: member_id(member.id)?,
                hostname: Some(member.hostname).filter(|name| !name.is_empty()),
                is_learner: member.is_learner,
            })
        };
        let members: Option<Vec<_>> = answer.members.into_iter().map(member).collect();
        members.filter(|members| !members.is_empty()).ok_or_else(|| {
            self.connection
                .error(&etcd::MEMBER_LIST, Failure::malformed("it has no members, or one without an ID"))
        })
    }

    pub async fn etcd_alarms(&self) -> Result<Vec<Alarm>, Error> {
        let answer = self.connection.call(&etcd::ALARM_LIST, (), READ_LIMIT).await?;
        let raised = |alarm: etcd::MemberAlarm| {
            let kind = match etcd::AlarmType::try_from(alarm.alarm) {
                Ok(etcd::AlarmType::None) => return None,
                Ok(etcd::AlarmType::Nospace) => AlarmKind::NoSpace,
                Ok(etcd::AlarmType::Corrupt) => AlarmKind::Corrupt,
                Err(_) => AlarmKind::Other(alarm.alarm),
            };
            Some(Alarm { member: member_id(alarm.member_id), kind })
        };
        Ok(answer.member_alarms.into_iter().filter_map(raised).collect())
    }

    /// The new leader's hostname, or `None` if this member was not the leader. A sole member refuses.
    pub async fn forfeit_leadership(&self) -> Result<Option<String>, Error> {
        let answer = self.connection.call(&etcd::FORFEIT_LEADERSHIP, (), WRITE_LIMIT).await?;
        Ok(Some(answer.member).filter(|name| !name.is_empty()))
    }

    /// Ask a member that stays. It needs a quorum, and succeeds also if there is no such member.
    pub async fn remove_member(&self, member: MemberId) -> Result<(), Error> {
        let request = etcd::RemoveMemberByIdRequest { member_id: member.0.get() };
        match self.connection.call(&etcd::REMOVE_MEMBER_BY_ID, request, WRITE_LIMIT).await {
            Err(error) if error.code() == Some(Code::NotFound) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Writes a snapshot, which holds every secret in the cluster, and returns its size. After an error,
    /// discard what was written. `output` is written from the calling task, so it should not block for long.
    pub async fn etcd_snapshot(
        &self,
        output: &mut (impl Write + Send),
        limit: Duration,
    ) -> Result<u64, Error> {
        let mut check = SnapshotCheck::default();
        let store = |chunk: Data| {
            let bytes = succeeded(chunk)?.bytes;
            check.feed(&bytes);
            output.write_all(&bytes).map_err(Failure::Storing)
        };
        self.connection.stream(&etcd::SNAPSHOT, (), limit, store).await?;
        let flushed = output.flush().map_err(Failure::Storing);
        flushed
            .and_then(|()| check.finish().map_err(Failure::Malformed))
            .map_err(|failure| self.connection.error(&etcd::SNAPSHOT, failure))
    }

    /// Starts a new etcd cluster. Talos asks no peer first, so on a second node this splits the cluster.
    pub async fn bootstrap(&self) -> Result<Bootstrap, Error> {
        self.start_etcd(false).await
    }

    pub(super) async fn start_etcd(&self, recover_etcd: bool) -> Result<Bootstrap, Error> {
        let request = machine::BootstrapRequest { recover_etcd, recover_skip_hash_check: false };
        match self.connection.call(&machine::BOOTSTRAP, request, WRITE_LIMIT).await {
            Ok(_) => Ok(Bootstrap::Started),
            Err(error) if error.code() == Some(Code::AlreadyExists) => Ok(Bootstrap::AlreadyExists),
            Err(error) => Err(error),
        }
    }
}

#[derive(Default)]
pub(crate) struct SnapshotCheck {
    size: u64,
    hash: Sha256,
    /// The latest bytes, kept out of the hash in case they are the last.
    tail: Vec<u8>,
}

impl SnapshotCheck {
    fn feed(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.tail.extend_from_slice(bytes);
        let settled = self.tail.len().saturating_sub(CHECKSUM_BYTES);
        self.hash.update(self.tail.drain(..settled));
    }

    /// The size, or what is wrong.
    pub fn finish(self) -> Result<u64, String> {
        if self.size < SECTOR_BYTES || self.size % SECTOR_BYTES != CHECKSUM_BYTES as u64 {
            return Err(format!("the snapshot stops short, at {} bytes", self.size));
        }
        if self.hash.finalize()[..] != self.tail[..] {
            return Err("the snapshot does not match its checksum".to_owned());
        }
        Ok(self.size)
    }
}

impl Write for SnapshotCheck {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
