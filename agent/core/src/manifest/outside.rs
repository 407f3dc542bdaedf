//! `dns` and `argocd`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::cluster::Draft;
use super::field::{Field, Section};
use super::problem::{Complaint, Place, Read};
use super::scalars::{is_dns_name, number, parse_duration, typed};
use super::{labels, suggest};
use crate::addon::dns_label;
use crate::desired::Flavour;
use crate::ids::{ClusterName, Malformed};
use crate::outside::Wanted;
use crate::outside::argocd::{Home, Registration, TYPE_LABEL};
use crate::outside::dns::{Dns, Target, ZoneId, claim_name};

const DEFAULT_TTL_SECONDS: u32 = 300;
const MAX_TTL_SECONDS: u32 = 7 * 24 * 3600;
const MAX_RECORDS: usize = 200;
const MAX_ADDRESSES: usize = 16;
const MAX_NAME_CHARS: usize = 253;

/// What must be checked against the other clusters, and where it is written.
#[derive(Default)]
pub(super) struct Mentions {
    names: Vec<(String, Option<ZoneId>, Place)>,
    argocd: Option<(ClusterName, Place)>,
}

pub(super) fn read(spec: &Section<'_>, flavour: Flavour, mentions: &mut Mentions) -> Wanted {
    let given =
        |key| Some(spec.key(key)).filter(|field| matches!(field.value, Ok(Some(it)) if !it.is_empty()));
    Wanted {
        dns: given("dns").and_then(|field| dns(&field, mentions).ok()).filter(|dns| !dns.records.is_empty()),
        argocd: given("argocd").and_then(|field| argocd(&field, flavour, mentions).ok()),
    }
}

fn argocd(field: &Field<'_>, flavour: Flavour, mentions: &mut Mentions) -> Read<Registration> {
    let section = field.section(&["cluster", "namespace", "labels"]);
    if flavour == Flavour::None {
        return Err(field.refuse("quorate knows of no Kubernetes here to register", "remove it"));
    }
    let namespace = section.key("namespace").or_text("argocd", |text: &str| dns_label("namespace", text));
    let mut labels = labels::labels(&section.key("labels"));
    if labels.insert(TYPE_LABEL.0.to_owned(), TYPE_LABEL.1.to_owned()).is_some_and(|it| it != TYPE_LABEL.1) {
        let label = section.key("labels").unchecked_section().key(TYPE_LABEL.0);
        label.refuse(format!("quorate sets this label to `{}`", TYPE_LABEL.1), "remove it");
    }
    let cluster: ClusterName =
        section.key("cluster").require(typed, "name the cluster where Argo CD runs")?;
    mentions.argocd = Some((cluster.clone(), section.key("cluster").place));
    Ok(Registration { home: Home { cluster, namespace: namespace? }, labels })
}

fn dns(field: &Field<'_>, mentions: &mut Mentions) -> Read<Dns> {
    let section = field.section(&["zone", "zoneId", "ttl", "records"]);
    let zone_id = section.key("zoneId").optional(typed::<ZoneId>);
    let ttl = section.key("ttl").or(DEFAULT_TTL_SECONDS, ttl);
    let zone =
        |text: &str| domain(text).ok_or_else(|| Malformed::new("zone", text, "use one such as example.com"));
    let zone = section.key("zone").require(zone, "name the hosted zone, as in example.com");
    let entries = section.key("records").entries()?;
    if entries.len() > MAX_RECORDS {
        let message = format!("{} records are too many", entries.len());
        return Err(section.key("records").refuse(message, format!("list at most {MAX_RECORDS}")));
    }
    let mut records = BTreeMap::new();
    for (key, entry) in entries {
        let (Ok(zone), Ok(target)) = (&zone, target(&entry)) else { continue };
        let Ok(name) = whole_name(key, zone).map_err(|malformed| entry.complain(malformed)) else { continue };
        if name == *zone && matches!(target, Target::Name(_)) {
            entry.refuse("a zone's own name cannot be a CNAME", "give it an address");
        } else if target == Target::Name(name.clone()) {
            entry.refuse(format!("{name} would point at itself"), "give it an address, or another name");
        } else if records.insert(name.clone(), target).is_some() {
            entry.refuse(format!("{name} is listed twice"), "keep one");
        } else {
            mentions.names.push((name, zone_id.clone(), entry.place));
        }
    }
    Ok(Dns { zone: zone?, zone_id, ttl, records })
}

/// Seconds, as in a zone file, or a duration.
fn ttl(text: &str) -> Result<u32, Complaint> {
    let seconds = parse_duration(text).map_or_else(|_| text.to_owned(), |it| it.as_secs().to_string());
    number(0..=MAX_TTL_SECONDS)(&seconds)
}

fn domain(text: &str) -> Option<String> {
    let text = text.trim();
    Some(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase()).filter(|name| is_dns_name(name))
}

/// A key is under the zone, unless it ends with the zone's name or with a dot.
fn whole_name(key: &str, zone: &str) -> Result<String, Malformed> {
    let malformed = |rule| Malformed::new("record name", key, rule);
    let lower = key.trim().to_ascii_lowercase();
    let bare = lower.strip_suffix('.').unwrap_or(&lower);
    let name = if bare == "@" {
        zone.to_owned()
    } else if bare == zone || bare.ends_with(&format!(".{zone}")) {
        bare.to_owned()
    } else if bare == lower {
        format!("{bare}.{zone}")
    } else {
        return Err(malformed("it is outside the zone; correct it, or leave out the dot at its end"));
    };
    if claim_name(&name).len() > MAX_NAME_CHARS {
        return Err(malformed("use a shorter one"));
    }
    if !is_dns_name(name.strip_prefix("*.").unwrap_or(&name)) {
        return Err(malformed("use one such as www, \"*.apps\", or \"@\" for the zone's own name"));
    }
    Ok(name)
}

fn target(field: &Field<'_>) -> Read<Target> {
    let value = |text: &str| {
        let name = || domain(text).filter(|name| name.contains('.')).map(Target::Name);
        let rule = "use an IP address, or a whole name such as lb.example.com";
        let address = text.trim().parse::<IpAddr>().ok().map(|it| Target::Addresses([it].into()));
        address.or_else(name).ok_or_else(|| Malformed::new("record value", text, rule))
    };
    let (items, mut addresses) = (field.items_up_to(MAX_ADDRESSES, "addresses"), BTreeSet::new());
    for item in &items {
        match item.require(value, "give an address")? {
            Target::Addresses(one) => addresses.extend(one),
            name if items.len() == 1 => return Ok(name),
            Target::Name(_) => {
                return Err(item.refuse("a CNAME stands alone", "give one name, or only addresses"));
            }
        }
    }
    if addresses.is_empty() {
        return Err(field.refuse("this record has no value", "give it an address, or remove it"));
    }
    Ok(Target::Addresses(addresses))
}

type Holder<'d> = (&'d Draft, &'d Option<ZoneId>, &'d Place);

/// A cluster that is to be absent asks for nothing, so it clashes with nobody and needs no Argo CD.
pub(super) fn report(drafts: &[Draft], knows_all: bool) {
    let present = || drafts.iter().filter(|draft| draft.cluster.as_ref().is_none_or(|it| !it.absent));
    let mut holders: BTreeMap<&str, Vec<Holder>> = BTreeMap::new();
    for draft in present() {
        for (name, id, place) in &draft.mentions.names {
            let earlier = holders.entry(name).or_default();
            // A public zone and a private one may well answer the same name differently.
            let is_apart = |other: &Option<ZoneId>| id.is_some() && other.is_some() && id != other;
            if let Some((first, _, there)) =
                earlier.iter().find(|it| it.0.name != draft.name && !is_apart(it.1))
            {
                for (this, here, there) in [(draft, place, *there), (*first, *there, place)] {
                    let message = format!("another cluster has the record {name} too, at {there}");
                    this.report.add(here, Complaint::new(message, "keep it in one of the two"));
                }
            }
            earlier.push((draft, id, place));
        }
    }
    for (draft, (name, place)) in present().filter_map(|draft| Some((draft, draft.mentions.argocd.as_ref()?)))
    {
        let complaint = match drafts.iter().find(|other| other.name.as_ref() == Some(name)) {
            None if knows_all => {
                let names = drafts.iter().filter_map(|other| Some(other.name.as_ref()?.as_str()));
                let message = format!("the repository has no cluster named {name}");
                Complaint::new(message, suggest::instead(name.as_str(), names))
            }
            Some(Draft { cluster: Some(host), .. }) if host.distribution.flavour() == Flavour::None => {
                let message = format!("{name} is plain VMs, whose Kubernetes quorate cannot reach");
                Complaint::new(message, "name another cluster")
            }
            _ => continue,
        };
        draft.report.add(place, complaint);
    }
}
