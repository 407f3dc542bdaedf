//! A cluster's secrets, in the format of `talosctl gen secrets`.

use secrecy::SecretString;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::ids::Fingerprint;
use crate::render::yaml;
use crate::secrets::{Authority, Bundle, InvalidSecrets, Pem, Secret};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Secrets {
    pub cluster_id: Secret,
    pub cluster_secret: Secret,
    pub bootstrap_token: Secret,
    /// Encrypts Kubernetes Secrets in etcd. A bundle has this key, the AES-CBC one, or both.
    pub secretbox_key: Option<Secret>,
    /// What very old bundles have instead.
    pub aescbc_key: Option<Secret>,
    pub trustd_token: Secret,
    pub etcd: Authority,
    pub kubernetes: Authority,
    pub aggregator: Authority,
    pub service_account_key: Pem,
    /// Signs both sides of the Talos API.
    pub os: Authority,
}

impl Secrets {
    pub fn from_yaml(text: impl AsRef<[u8]>) -> Result<Self, InvalidSecrets> {
        let bundle = Bundle::read(text.as_ref())?;
        let (secret, pem) = (|key| bundle.secret(key), |key| bundle.pem(key));
        let authority = |name| bundle.authority(name);

        let aescbc_key = secret("secrets.aescbcencryptionsecret").ok();
        Ok(Self {
            cluster_id: secret("cluster.id")?,
            cluster_secret: secret("cluster.secret")?,
            bootstrap_token: secret("secrets.bootstraptoken")?,
            secretbox_key: match secret("secrets.secretboxencryptionsecret") {
                Err(missing) if aescbc_key.is_none() => return Err(missing),
                key => key.ok(),
            },
            aescbc_key,
            trustd_token: secret("trustdinfo.token")?,
            etcd: authority("etcd")?,
            kubernetes: authority("k8s")?,
            aggregator: authority("k8saggregator")?,
            service_account_key: pem("certs.k8sserviceaccount.key")?,
            os: authority("os")?,
        })
    }

    /// Out of the main document of a control plane's config.
    pub(super) fn in_config(main: &Value) -> Result<Self, InvalidSecrets> {
        let (machine, cluster) = (&main["machine"], &main["cluster"]);
        let bundle = json!({
            "cluster": {"id": cluster["id"], "secret": cluster["secret"]},
            "secrets": {
                "bootstraptoken": cluster["token"],
                "aescbcencryptionsecret": cluster["aescbcEncryptionSecret"],
                "secretboxencryptionsecret": cluster["secretboxEncryptionSecret"],
            },
            "trustdinfo": {"token": machine["token"]},
            "certs": {
                "etcd": cluster["etcd"]["ca"],
                "k8s": cluster["ca"],
                "k8saggregator": cluster["aggregatorCA"],
                "k8sserviceaccount": cluster["serviceAccount"],
                "os": machine["ca"],
            },
        });
        Self::from_yaml(bundle.to_string())
    }

    pub fn to_yaml(&self) -> SecretString {
        yaml::write([&self.to_value()])
    }

    pub(crate) fn to_value(&self) -> Value {
        let mut secrets = json!({"bootstraptoken": self.bootstrap_token.expose()});
        for (name, key) in
            [("aescbcencryptionsecret", &self.aescbc_key), ("secretboxencryptionsecret", &self.secretbox_key)]
        {
            if let Some(key) = key {
                secrets[name] = key.expose().into();
            }
        }
        json!({
            "cluster": {"id": self.cluster_id.expose(), "secret": self.cluster_secret.expose()},
            "secrets": secrets,
            "trustdinfo": {"token": self.trustd_token.expose()},
            "certs": {
                "etcd": self.etcd.to_value(),
                "k8s": self.kubernetes.to_value(),
                "k8saggregator": self.aggregator.to_value(),
                "k8sserviceaccount": {"key": self.service_account_key.expose_base64()},
                "os": self.os.to_value(),
            },
        })
    }

    /// Stand-ins, for showing and checking a config without the real secrets. No node can run on them.
    pub fn placeholders() -> Self {
        let (pem, authority) = (Pem::placeholder, Authority::placeholder);
        // Each has the shape of the real thing: 32 bytes in base64, and a token's two parts.
        let key = || Secret::new("placeholder+placeholder+placeholder+0000000=");
        let token = || Secret::new("notset.placeholder00000");
        Self {
            cluster_id: key(),
            cluster_secret: key(),
            bootstrap_token: token(),
            secretbox_key: Some(key()),
            aescbc_key: None,
            trustd_token: token(),
            etcd: authority(),
            kubernetes: authority(),
            aggregator: authority(),
            service_account_key: pem(),
            os: authority(),
        }
    }

    /// The SHA-256 of the OS CA's certificate, as `openssl x509 -fingerprint -sha256` gives it.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of_digest(Sha256::digest(self.os.certificate.expose_der()).into())
    }
}
