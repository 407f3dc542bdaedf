//! No key that names a file or a folder leads out of the repository, in a working tree or in a commit.

use std::fs;
use std::os::unix::fs::symlink;

use quorate_clients::worktree::WorkTree;
use quorate_core::manifest::{self, Sites};

use crate::origin::Origin;

const TALOS: &str = "distribution: talos, kubernetes: {version: 1.34.3}";
const RKE2: &str =
    "distribution: rke2, kubernetes: {version: 1.34.3+rke2r1}, image: {url: 'https://example.com/a.img'}";
const OUT: &str = "leads out of the repository";

/// `spec`'s keys and then the node's, with `@` for a path. Those in `talos` follow its version.
const OF_TALOS: &[(&str, &str)] = &[
    ("patches: @", ""),
    ("controlplanePatches: @", ""),
    ("workerPatches: @", ""),
    ("schematic: @", ""),
    ("secrets: @", ""),
    ("", "patches: @"),
    ("", "schematic: @"),
];

const OF_RKE2: &[(&str, &str)] = &[
    ("guest: {sshKeys: @}", ""),
    ("guest: {cloudInit: @}", ""),
    ("", "guest: {sshKeys: @}"),
    ("", "guest: {cloudInit: @}"),
    ("rke2: {config: @}", ""),
    ("rke2: {serverConfig: @}", ""),
    ("rke2: {agentConfig: @}", ""),
    ("rke2: {chartValues: {rke2-cilium: @}}", ""),
    ("rke2: {token: @}", ""),
    ("sealedSecretsKey: {cert: @, key: ../sealed}", ""),
    ("sealedSecretsKey: {cert: ../inside, key: @}", ""),
    ("addons: {name: a, manifests: @}", ""),
    ("addons: {name: a, kustomize: @}", ""),
    ("addons: {name: a, helm: {chart: @}}", ""),
    ("addons: {name: a, helm: {chart: 'oci://example.com/a', version: 1.0.0, values: @}}", ""),
];

const OF_KUSTOMIZATION: &[&str] = &[
    "resources: [@]",
    "bases: [@]",
    "components: [@]",
    "crds: [@]",
    "configurations: [@]",
    "openapi: {path: @}",
    "patches: [{path: @}]",
    "patchesJson6902: [{path: @}]",
    "patchesStrategicMerge: [@]",
    "replacements: [{path: @}]",
    "configMapGenerator: [{files: [@]}]",
    "configMapGenerator: [{envs: [@]}]",
    "secretGenerator: [{files: [key=@]}]",
    "secretGenerator: [{env: @}]",
    "generators: [@]",
    "validators: [@]",
    "transformers: ['{apiVersion: builtin, path: @}']",
];

struct Checkout<'o> {
    origin: &'o Origin,
    /// For each manifest, what it tries.
    tries: Vec<String>,
}

impl Checkout<'_> {
    fn write(&self, path: &str, text: &str) {
        let path = self.origin.path("clone").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(target, self.origin.path("clone").join(path)).unwrap();
    }

    fn manifest(&mut self, spec: &str, node: &str) {
        let name = format!("c{}", self.tries.len());
        let node = format!("a: {{role: server, vmid: 800, address: 192.0.2.2/24, {node}}}");
        let text =
            format!("{{metadata: {{name: {name}}}, spec: {{site: {name}, nodes: {{{node}}}, {spec}}}}}");
        self.write(&format!("clusters/{name}.yaml"), &text);
        self.tries.push(text);
    }
}

#[test]
fn no_path_or_link_leads_out() {
    let Some(origin) = Origin::new() else { return };
    let mut clone = Checkout { origin: &origin, tries: Vec::new() };
    clone.write("../outside/file", "machine: {env: {A: hunter2}}");
    clone.write("inside", "");
    let sealed = "ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]";
    clone.write("sealed", &format!(r#"{{"data": "{sealed}", "sops": {{"mac": "{sealed}"}}}}"#));
    let outside = origin.path("outside").display().to_string();
    clone.link("up", "../outside");
    clone.link("absolute", &outside);
    clone.link("chained", "up/file");
    clone.link("top", ".");

    // Both `clusters/` and each kustomization are one level down.
    let file = format!("{outside}/file");
    for path in ["../../outside/file", &file, "../up", "../up/file", "../absolute/file", "../chained"] {
        let at = |text: &str| text.replace('@', path);
        for (talos, node) in OF_TALOS {
            clone.manifest(&format!("{TALOS}, talos: {{version: 1.12.6, {}}}", at(talos)), &at(node));
        }
        for (spec, node) in OF_RKE2 {
            clone.manifest(&format!("{RKE2}, {}", at(spec)), &at(node));
        }
        for reference in OF_KUSTOMIZATION {
            let folder = format!("k{}", clone.tries.len());
            clone.write(&format!("{folder}/kustomization.yaml"), &at(reference));
            clone.manifest(&format!("{RKE2}, addons: {{name: a, kustomize: ../{folder}}}"), "");
        }
        // Links inside a folder that is itself in the repository.
        for (link, addon) in [
            ("values.yaml", "helm: {chart: @}"),
            ("charts", "helm: {chart: @}"),
            ("map.yaml", "manifests: @"),
            ("kustomization.yaml", "kustomize: @"),
        ] {
            let folder = format!("f{}", clone.tries.len());
            clone.write(&format!("{folder}/Chart.yaml"), "");
            clone.link(&format!("{folder}/{link}"), path);
            let addon = addon.replace('@', &format!("../{folder}"));
            clone.manifest(&format!("{RKE2}, addons: {{name: a, {addon}}}"), "");
        }
    }
    clone.manifest(&format!("{TALOS}, talos: {{version: 1.12.6, patches: ../top/../outside/file}}"), "");
    clone.link("clusters/linked.yaml", "../chained");
    origin.in_clone(&["add", "--all"]);
    origin.in_clone(&["commit", "--quiet", "-m", "Try every way out"]);
    origin.in_clone(&["push", "origin", "HEAD:refs/heads/main"]);

    let mirror = origin.mirror("state");
    let commit = mirror.tree(&mirror.fetch(&["main"]).unwrap().remove(0).unwrap()).unwrap();
    let repository = manifest::load(&commit, "", &Sites::Offline);
    assert!(repository == manifest::load(&WorkTree::new(origin.path("clone")), "", &Sites::Offline));

    let of = |source: &str| {
        let invalid = repository.invalid.iter().filter(|it| it.source == source).flat_map(|it| &it.problems);
        let valid = repository.clusters.values().filter(|it| it.source == source).flat_map(|it| &it.addons);
        Vec::from_iter(invalid.chain(valid.flat_map(|addon| addon.problems())).map(ToString::to_string))
    };
    for (index, text) in clone.tries.iter().enumerate() {
        // What is given for a token may be the token, so it is not repeated.
        let cause = if text.contains("token:") { "names no file of the repository" } else { OUT };
        let problems = of(&format!("clusters/c{index}.yaml"));
        assert!(matches!(&problems[..], [only] if only.contains(cause)), "{text}: {problems:#?}");
    }
    assert!(of("clusters/linked.yaml").concat().contains(OUT));
}
