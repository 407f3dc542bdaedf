//! How one process gives orders to a lab that runs in another: a line of JSON each way.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use uuid::Uuid;

use crate::fault::Fault;
use crate::files::Manifest;
use crate::lab::Machines;
use crate::server::Server;

const PATIENCE: Duration = Duration::from_secs(30);
const ORDER_LIMIT: u64 = 64 * 1024;

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Fault(Fault, String),
    Heal(Fault, String),
    HealAll,
    State,
    Calls,
    Run { host: Option<String>, words: Vec<String> },
    Exec { node: String, words: Vec<String> },
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    lab: Uuid,
    order: Order,
}

type Outcome = Result<Value, String>;

pub(crate) fn serve(listener: TcpListener, id: Uuid, machines: Arc<Machines>) -> Server {
    Server::tcp(listener, move |mut stream| {
        let machines = machines.clone();
        async move {
            let outcome: Outcome =
                obey(&mut stream, id, &machines).await.map_err(|error| format!("{error:#}"));
            if let Err(error) = write_line(&mut stream, &outcome).await {
                tracing::debug!(%error, "cannot answer an order");
            }
        }
    })
}

async fn obey(stream: &mut TcpStream, id: Uuid, machines: &Machines) -> anyhow::Result<Value> {
    let mut line = String::new();
    BufReader::new(stream.take(ORDER_LIMIT)).read_line(&mut line).await?;
    let envelope: Envelope = serde_json::from_str(&line)?;
    ensure!(envelope.lab == id, "that directory's lab has stopped, and another now has its address");
    match envelope.order {
        Order::Fault(fault, target) => machines.set(fault, &target, true).await?,
        Order::Heal(fault, target) => machines.set(fault, &target, false).await?,
        Order::HealAll => machines.heal_all().await?,
        Order::Run { host, words } => {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            return Ok(serde_json::to_value(machines.proxmox.run(host.as_deref(), &words).await?)?);
        }
        Order::Exec { node, words } => {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            return Ok(serde_json::to_value(machines.guests.execute(&node, &words, &[]).await?)?);
        }
        Order::Calls => return Ok(serde_json::to_value(machines.proxmox.take_calls())?),
        Order::State => {
            if let Some(harvester) = &machines.harvester {
                harvester.refresh().await?;
            }
            return Ok(serde_json::to_value(machines.state())?);
        }
    }
    Ok(Value::Null)
}

/// Returns once the lab in `dir` has carried the order out.
pub(crate) async fn send(dir: &Path, order: Order) -> anyhow::Result<Value> {
    let Manifest { id, control, .. } = Manifest::read(dir)?;
    ensure!(control.ip().is_loopback(), "a lab listens only on loopback, so {control} is none");
    let exchange = async {
        let mut stream = TcpStream::connect(control).await?;
        write_line(&mut stream, &Envelope { lab: id, order }).await?;
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).await?;
        anyhow::Ok(serde_json::from_str::<Outcome>(&line)?)
    };
    let outcome = tokio::time::timeout(PATIENCE, exchange).await.unwrap_or_else(|late| Err(late.into()));
    let silent =
        || format!("the lab in {} does not answer; is `quorate lab up` still running?", dir.display());
    outcome.with_context(silent)?.map_err(|refusal| anyhow!(refusal))
}

async fn write_line(stream: &mut TcpStream, message: &impl Serialize) -> anyhow::Result<()> {
    let line = format!("{}\n", serde_json::to_string(message)?);
    Ok(stream.write_all(line.as_bytes()).await?)
}
