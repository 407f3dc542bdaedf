//! The mirror stays in proportion to the repository, and loses nothing that is still needed.

use std::fs;
use std::path::Path;

use quorate_clients::git::{Mirror, Remote};
use quorate_core::tree::Tree;

use crate::origin::*;

/// How many files, and how many bytes.
fn weigh(folder: &Path) -> (usize, u64) {
    let one = |entry: fs::DirEntry| match entry.metadata().unwrap() {
        folder if folder.is_dir() => weigh(&entry.path()),
        file => (1, file.len()),
    };
    fs::read_dir(folder).unwrap().flatten().map(one).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
}

fn poll(mirror: &Mirror) {
    let head = mirror.fetch(&["main", STATUS]).unwrap().remove(0).unwrap();
    mirror.tidy().and_then(|()| mirror.accept("main", &head)).unwrap();
}

#[test]
fn force_pushes_leave_no_growing_garbage_and_unpushed_status_stays() {
    let Some(origin) = Origin::new() else { return };
    let (first, mirror) = (origin.push("main", "a", "1"), origin.mirror("state"));
    poll(&mirror);
    commit(&mirror, "unpushed", &[("status.yaml", "kept")]);
    let mut heads = Vec::new();
    for _ in 0..30 {
        origin.force("main", first.as_str());
        heads.push(origin.push("main", "large", &noise(1 << 20)));
        poll(&mirror);
        let (_, bytes) = weigh(&origin.path("state/objects"));
        assert!(bytes < 8 << 20, "{bytes} bytes, of the 16 MiB that are fetched in all");
    }
    assert!(mirror.tree(&heads[0]).is_err() && mirror.tree(&heads[28]).is_ok(), "the displaced commit stays");

    let mirror = origin.mirror("state");
    assert_eq!(local(&mirror, "status.yaml"), file("kept"));
    assert!(push(&mirror).unwrap().sent);
    assert_eq!(origin.subjects(STATUS), ["unpushed"]);
}

#[test]
fn many_commits_become_few_files_whatever_has_become_of_the_list_of_packs() {
    let Some(origin) = Origin::new() else { return };
    let (first, mirror) = (origin.push("main", "a", "0"), origin.mirror("state"));
    poll(&mirror);
    let (held, list) = (mirror.tree(&first).unwrap(), origin.path("state/quorate-packs"));
    let damages: [fn(&str) -> String; 4] = [
        str::to_owned,
        |text| text[..text.len() / 2].into(),
        |text| text.replacen("pack-", "pack-0", 1),
        |_| String::new(),
    ];
    for (round, damage) in damages.into_iter().enumerate() {
        fs::write(&list, damage(&fs::read_to_string(&list).unwrap())).unwrap();
        for count in 0..26 {
            origin.push("main", "a", &format!("{round}.{count}"));
            commit(&mirror, "status", &[("clusters/a/status.yaml", &format!("{round}.{count}"))]);
            poll(&mirror);
        }
        let (files, _) = weigh(&origin.path("state/objects"));
        assert!(files < 100, "{files} files, of the 180 that a round makes");
        let mut check = git_command();
        let checked =
            check.current_dir(origin.path("state")).args(["fsck", "--no-dangling"]).output().unwrap();
        assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    }
    assert_eq!(held.entry("a"), file("0"), "a reader that began before the packing goes on");
    assert!(push(&mirror).unwrap().sent);
    assert_eq!(origin.subjects(STATUS).len(), 104);
}

#[test]
fn a_command_copies_nothing_of_a_repository_on_this_machine() {
    let Some(origin) = Origin::new() else { return };
    let head = origin.push("main", "a", "1");
    let mirror = Mirror::scratch(&origin.path("scratch"), Remote::new(origin.url()), None).unwrap();
    assert_eq!(mirror.fetch(&["main"]).unwrap(), [Some(head.clone())]);
    assert_eq!(mirror.tree(&head).unwrap().entry("a"), file("1"));
    assert_eq!(weigh(&origin.path("scratch/objects/pack")).0, 0);
    commit(&mirror, "drained", &[("drained.yaml", "[]")]);
    assert!(push(&mirror).unwrap().sent);
    assert_eq!(origin.show("drained.yaml"), "[]");
}
