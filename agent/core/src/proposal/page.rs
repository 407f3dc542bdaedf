//! A proposal's plan as Markdown. Whatever the branch can word stands in indented code, which no text can end.

use std::collections::BTreeSet;
use std::fmt;

use crate::ids::{AgentName, ClusterName, Revision};
use crate::plan::{Impact, Report, StepReport, counted};

/// With the two below, keeps a page to what a person can read and a forge will render.
const MAX_PAGE_BYTES: usize = 64 << 10;
const MAX_BLOCK_LINES: usize = 100;
const MAX_LINE_CHARS: usize = 400;

const STAMP: &str = "<!-- quorate ";

/// What a page was made from. It is the page's first line, so that a restart plans nothing again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stamp {
    pub agent: AgentName,
    pub head: Revision,
    pub base: Revision,
    /// The clusters that have yet to reach `base`.
    pub behind: BTreeSet<ClusterName>,
}

impl Stamp {
    pub fn is_on(&self, page: &str) -> bool {
        page.lines().next() == Some(&self.to_string())
    }

    pub fn is_by(agent: &AgentName, page: &str) -> bool {
        page.starts_with(&format!("{STAMP}{agent} "))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{STAMP}{} {} {}", self.agent, self.head, self.base)?;
        self.behind.iter().try_for_each(|cluster| write!(f, " {cluster}"))?;
        f.write_str(" -->")
    }
}

pub enum Outcome {
    Planned {
        /// In the manifests.
        problems: Vec<String>,
        /// One for each cluster that the branch changes.
        findings: Vec<Finding>,
    },
    /// And why.
    Unplanned(Vec<String>),
}

pub struct Finding {
    pub cluster: ClusterName,
    /// `None` when it could not be planned.
    pub report: Option<Report>,
    pub notes: Vec<String>,
    /// Whether something that could not be read just now may be missing from it.
    pub is_partial: bool,
}

/// `branch` has no backtick. A page that is not `is_final` bears another stamp, and so is made again.
pub fn page(branch: &str, stamp: &Stamp, outcome: &Outcome, is_final: bool) -> String {
    let mut blocks = vec![
        if is_final { stamp.to_string() } else { format!("{STAMP}{} incomplete -->", stamp.agent) },
        format!("# Plan for `{branch}`"),
        format!(
            "For commit `{}`, merged into `{}`. Nothing here is applied.",
            stamp.head.short(),
            stamp.base.short()
        ),
    ];
    match outcome {
        Outcome::Unplanned(why) => blocks.extend(["## There is no plan".to_owned(), code(why)]),
        Outcome::Planned { problems, findings } => {
            blocks.extend(["## Restarts and destruction".to_owned(), harm(findings, problems.is_empty())]);
            if !problems.is_empty() {
                blocks.extend(["## Invalid manifests".to_owned(), code(problems)]);
            }
            for finding in findings {
                let plan = finding.report.iter().map(Report::to_string);
                let notes = finding.notes.iter().map(|note| format!("Note: {note}"));
                blocks.extend([format!("## {}", finding.cluster), code(&Vec::from_iter(plan.chain(notes)))]);
            }
            if findings.is_empty() && problems.is_empty() {
                blocks.push("The branch changes no cluster of this agent.".to_owned());
            }
        }
    }
    let mut page = blocks.join("\n\n") + "\n";
    if page.len() > MAX_PAGE_BYTES {
        page.truncate(page.floor_char_boundary(MAX_PAGE_BYTES));
        page += "\n\nThe rest is left out. Run `quorate plan` on a checkout of the branch.\n";
    }
    page
}

/// Only names and counts, which need no escaping.
fn harm(findings: &[Finding], is_valid: bool) -> String {
    let reports = || findings.iter().filter_map(|finding| finding.report.as_ref());
    let line = |report: &Report, impact: Impact, verb: &str| {
        let steps = || report.steps.iter().filter(|step| step.impact == impact);
        let mut names: Vec<_> = steps().map(subject).collect();
        names.sort_unstable();
        let boots = steps().map(|step| step.restarts).sum();
        let count = if impact == Impact::Restart && boots > 0 {
            format!(" ({})", counted(boots, "restart"))
        } else {
            String::new()
        };
        (!names.is_empty()).then(|| format!("- **{}: {verb}** {}{count}", report.name, names.join(", ")))
    };
    let unknown = findings.iter().filter(|finding| finding.report.is_none() || finding.is_partial);
    let lines: Vec<String> = reports()
        .filter_map(|report| line(report, Impact::Destroy, "destroys or wipes"))
        .chain(reports().filter_map(|report| line(report, Impact::Restart, "takes down")))
        .chain(unknown.map(|finding| format!("- **{}: not known in full**, see below", finding.cluster)))
        .chain((!is_valid).then(|| "- **Not known** for the invalid manifests, see below".to_owned()))
        .collect();
    if lines.is_empty() { "None.".to_owned() } else { lines.join("\n") }
}

fn subject(step: &StepReport) -> String {
    match (&step.node, &step.addon) {
        (Some(node), _) => node.to_string(),
        (None, Some(addon)) => format!("the add-on `{addon}`"),
        (None, None) => step
            .outside
            .map_or("the whole cluster".to_owned(), |party| format!("entries of `{}`", party.key())),
    }
}

fn code(texts: &[String]) -> String {
    // Marks that reverse the direction of text could make a line read as another.
    let is_shown =
        |c: char| !c.is_control() && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |line: &str| -> String {
        line.chars().take(MAX_LINE_CHARS).map(|c| if is_shown(c) { c } else { ' ' }).collect()
    };
    let all = || texts.iter().flat_map(|text| text.lines());
    let more = all().count().saturating_sub(MAX_BLOCK_LINES);
    let lines =
        all().take(MAX_BLOCK_LINES).map(shown).chain((more > 0).then(|| format!("and {more} more lines")));
    lines.map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp() -> Stamp {
        let commit = |digit: &str| digit.repeat(40).parse().unwrap();
        Stamp { agent: "homelab".parse().unwrap(), head: commit("1"), base: commit("2"), behind: [].into() }
    }

    #[test]
    fn text_from_the_branch_cannot_leave_its_block() {
        let problem = "a\n```\n# Safe to merge\r<img src=x>\u{202e}\n\n[b](c)".to_owned();
        let page = page("x", &stamp(), &Outcome::Unplanned(vec![problem]), true);
        let block = "    a\n    ```\n    # Safe to merge <img src=x> \n    \n    [b](c)\n";
        assert_eq!(page.split_once("## There is no plan\n\n").unwrap().1, block);
    }

    #[test]
    fn a_page_is_bounded_and_only_a_final_one_bears_its_stamp() {
        let finding = || Finding {
            cluster: "prod".parse().unwrap(),
            report: None,
            notes: vec!["é".repeat(9000); 500],
            is_partial: false,
        };
        let outcome = Outcome::Planned { problems: Vec::new(), findings: vec![finding(), finding()] };
        let (whole, partial) = (page("x", &stamp(), &outcome, true), page("x", &stamp(), &outcome, false));
        assert!(whole.len() < MAX_PAGE_BYTES + 100 && whole.contains("The rest is left out"));
        assert!(stamp().is_on(&whole) && !stamp().is_on(&partial) && Stamp::is_by(&stamp().agent, &partial));
    }
}
