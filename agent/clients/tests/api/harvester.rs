//! A Harvester site's kubeconfig.

use quorate_clients::harvester::Harvester;
use quorate_core::config;
use serde_json::json;

#[tokio::test]
async fn a_token_that_no_header_can_hold_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "it", "user": {"token": "hunter2\n"}}],
    });
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let site =
        config::Harvester { kubeconfig_file: file.path().into(), namespace: "default".parse().unwrap() };
    let refusal = Harvester::new(&site).err().unwrap().to_string();
    assert!(refusal.contains("write it on one line") && !refusal.contains("hunter2"), "{refusal}");
}
