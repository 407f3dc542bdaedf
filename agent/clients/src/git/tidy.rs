//! Keeping the mirror in proportion to the repository.
//!
//! Each fetch leaves a pack, each commit some loose objects, and each force-push garbage. Now and then what has
//! come since the last time is packed, and far more seldom all of it, which is when old garbage goes.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use git2::{Oid, Repository};

use super::{Mirror, Result, refs};

/// Names the packs that are left as they are, oldest first, and then the commits whose history they hold. A file that
/// is cut short so loses a claim, and never the pack behind one.
const SETTLED: &str = "quorate-packs";

/// Each pack costs an open file, and a search when an object is not there.
const MOST_NEW_PACKS: usize = 24;
const MOST_SETTLED_PACKS: usize = 16;
/// About 150 commits of status.
const MOST_LOOSE: usize = 1000;
/// Less than this is not worth packing everything for.
const LEAST_GROWTH: u64 = 4 << 20;

#[derive(Default)]
struct Settled {
    packs: Vec<String>,
    heads: Vec<Oid>,
}

struct Objects {
    dir: PathBuf,
    /// Without their endings.
    packs: BTreeSet<String>,
    loose: Vec<PathBuf>,
}

impl Mirror {
    /// Does nothing until there is enough to do. Commits that no ref of the mirror leads to may be gone afterwards.
    pub fn tidy(&self) -> Result<()> {
        let (_lock, repo) = (self.store.lock()?, self.store.repo()?);
        let unusable = |error| self.store.unusable(&error);
        let heads = Vec::from_iter(refs::by_name(&repo)?.into_iter().map(|(_, head)| head));
        // With no ref everything would count as garbage, and that may only be a folder that could not be read.
        if heads.is_empty() {
            return Ok(());
        }
        let objects = Objects::of(repo.path());
        let mut settled = match Settled::read(&repo, &objects) {
            Some(settled) => settled,
            // A first fetch needs no packing.
            None if objects.loose.is_empty() && objects.packs.len() <= heads.len() => {
                let mut packs = Vec::from_iter(objects.packs.iter().cloned());
                packs.sort_by_key(|pack| std::cmp::Reverse(objects.size_of(pack)));
                return Settled { packs, heads }.write(&repo).map_err(unusable);
            }
            None => Settled::default(),
        };
        let first = settled.packs.first().map_or(0, |pack| objects.size_of(pack));
        let has_doubled = objects.packs.iter().map(|pack| objects.size_of(pack)).sum::<u64>()
            > first + first.max(LEAST_GROWTH);
        if !has_doubled
            && objects.packs.len() <= settled.packs.len() + MOST_NEW_PACKS
            && objects.loose.len() <= MOST_LOOSE
        {
            return Ok(());
        }
        if has_doubled || settled.packs.len() >= MOST_SETTLED_PACKS {
            settled = Settled::default();
        }
        settled.packs.extend(pack(&repo, &heads, &settled.heads, &objects.dir)?);
        settled.heads = heads;
        settled.write(&repo).and_then(|()| objects.remove_all_but(&settled.packs)).map_err(unusable)
    }
}

/// What leads to `heads` and not to `known`. Gives the pack's name, unless there was nothing.
fn pack(repo: &Repository, heads: &[Oid], known: &[Oid], objects: &Path) -> Result<Option<String>> {
    let (mut walk, mut builder) = (repo.revwalk()?, repo.packbuilder()?);
    heads.iter().try_for_each(|head| walk.push(*head))?;
    known.iter().try_for_each(|head| walk.hide(*head))?;
    builder.insert_walk(&mut walk)?;
    if builder.object_count() == 0 {
        return Ok(None);
    }
    // It heeds `core.fsyncObjectFiles`, so the pack is on disk before anything is removed.
    builder.write(&objects.join("pack"), 0)?;
    let name = builder.name()?.ok_or_else(|| git2::Error::from_str("a new pack has no name"))?;
    Ok(Some(format!("pack-{name}")))
}

impl Settled {
    /// `None` unless all that it names is there.
    fn read(repo: &Repository, objects: &Objects) -> Option<Self> {
        let mut settled = Self::default();
        for line in fs::read_to_string(repo.path().join(SETTLED)).ok()?.lines() {
            match objects.packs.get(line) {
                Some(pack) => settled.packs.push(pack.clone()),
                None => settled.heads.push(repo.find_commit(line.parse().ok()?).ok()?.id()),
            }
        }
        (!settled.packs.is_empty()).then_some(settled)
    }

    fn write(&self, repo: &Repository) -> io::Result<()> {
        let lines = self.packs.iter().cloned().chain(self.heads.iter().map(Oid::to_string));
        fs::write(repo.path().join(SETTLED), lines.map(|line| line + "\n").collect::<String>())
    }
}

impl Objects {
    fn of(mirror: &Path) -> Self {
        let dir = mirror.join("objects");
        let is_fan = |folder: &PathBuf| folder.file_name().is_some_and(|name| name.len() == 2);
        let loose = entries(&dir).filter(is_fan).flat_map(|folder| entries(&folder)).collect();
        let packs =
            entries(&dir.join("pack")).filter(|file| file.extension().is_some_and(|end| end == "idx"));
        Self {
            packs: packs.filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned())).collect(),
            loose,
            dir,
        }
    }

    fn size_of(&self, pack: &str) -> u64 {
        fs::metadata(self.dir.join(format!("pack/{pack}.pack"))).map_or(0, |file| file.len())
    }

    /// With what a fetch that was cut short has left.
    fn remove_all_but(&self, kept: &[String]) -> io::Result<()> {
        let is_kept = |file: &PathBuf| {
            kept.iter().any(|pack| file.file_stem().is_some_and(|stem| stem == pack.as_str()))
        };
        let packs = entries(&self.dir.join("pack")).filter(|file| !is_kept(file));
        packs.chain(self.loose.iter().cloned()).try_for_each(fs::remove_file)
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
