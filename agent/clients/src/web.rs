//! What the clients of web services have in common.

use std::net::IpAddr;

use reqwest::{Client, ClientBuilder};
use url::Url;

/// It has no time limit yet.
///
/// HTTP/1 only, where a request that runs out of time takes its connection with it. An HTTP/2 connection would stay
/// in the pool, and if it had stalled, so would every later request.
pub(crate) fn client(url: &Url) -> ClientBuilder {
    crate::tls::install_provider();
    let builder = Client::builder().user_agent(concat!("quorate/", env!("CARGO_PKG_VERSION"))).http1_only();
    if is_local(url) || matches!(url.host_str(), Some("localhost" | "[::1]")) {
        builder.no_proxy()
    } else {
        builder
    }
}

/// A server on this machine is not behind a proxy.
pub(crate) fn is_local(url: &Url) -> bool {
    url.host_str().and_then(|host| host.parse::<IpAddr>().ok()).is_some_and(|ip| ip.is_loopback())
}
