//! Plain HTTP clients for Kubernetes and for etcd's JSON gateway, which share no code with the agent's.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::harness::until;

/// A server that is only starved must not count as dead. A dead one refuses at once.
const CALL_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Http(Client);

impl Http {
    pub fn kubernetes(&self, method: Method, host: &str, path: &str) -> RequestBuilder {
        self.0.request(method, format!("https://{host}:6443{path}"))
    }

    pub async fn etcd(&self, host: &str, method: &str, request: Value) -> Option<Value> {
        succeed(self.0.post(format!("http://{host}:2379/v3/{method}")).json(&request)).await
    }
}

pub async fn succeed(request: RequestBuilder) -> Option<Value> {
    request.timeout(CALL_LIMIT).send().await.ok()?.error_for_status().ok()?.json().await.ok()
}

/// Calls through the VIP.
pub struct Api {
    pub http: Http,
    pub vip: String,
    pub runtime: Runtime,
}

impl Api {
    pub fn new(kubeconfig: &str, vip: &str) -> Self {
        quorate_clients::tls::install_provider();
        let config: Value = serde_yaml::from_str(kubeconfig).unwrap();
        let pem =
            |pointer| BASE64_STANDARD.decode(config.pointer(pointer).unwrap().as_str().unwrap()).unwrap();
        let identity = ["/users/0/user/client-certificate-data", "/users/0/user/client-key-data"].map(pem);
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([
                Certificate::from_pem(&pem("/clusters/0/cluster/certificate-authority-data")).unwrap()
            ])
            .identity(Identity::from_pem(&identity.concat()).unwrap());
        Self { http: Http(client.build().unwrap()), vip: vip.into(), runtime: Runtime::new().unwrap() }
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.runtime.block_on(succeed(self.http.kubernetes(Method::GET, &self.vip, path)))
    }

    /// Only the server's own word shows that.
    #[track_caller]
    pub fn assert_lacks(&self, path: &str) {
        let status = until(path, || {
            self.status_of(self.http.kubernetes(Method::GET, &self.vip, path))
                .filter(|status| !status.is_server_error())
        });
        assert_eq!(status, StatusCode::NOT_FOUND, "{path}");
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        until(path, || self.get(path))
    }

    #[track_caller]
    pub fn create(&self, collection: &str, name: &str, mut object: Value) {
        object["metadata"] = json!({"name": name});
        self.until_refused(Method::POST, collection, &object, StatusCode::CONFLICT);
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.until_refused(Method::DELETE, path, &json!({}), StatusCode::NOT_FOUND);
    }

    pub fn members(&self, host: &str) -> Option<Vec<Value>> {
        // The member's port for its own machine, which takes no certificate under either distribution.
        let request = self.http.0.post(format!("http://{host}:2382/v3/cluster/member/list")).json(&json!({}));
        let list = self.runtime.block_on(succeed(request))?;
        list["members"].as_array().cloned()
    }

    fn status_of(&self, request: RequestBuilder) -> Option<StatusCode> {
        Some(self.runtime.block_on(async { request.timeout(CALL_LIMIT).send().await }).ok()?.status())
    }

    /// Repeats a write until the server says that it has been made.
    #[track_caller]
    fn until_refused(&self, method: Method, path: &str, body: &Value, done: StatusCode) {
        until(path, || {
            let status = self.status_of(self.http.kubernetes(method.clone(), &self.vip, path).json(body))?;
            assert!(status == done || !status.is_client_error(), "{method} {path}: {status}");
            (status == done).then_some(())
        });
    }
}
