//! Draws plans and clusters as SVG. Equal nodes share one card, so that the picture does not grow
//! with their number.

use std::collections::HashMap;

use jobtile_core::cluster::{Cluster, NodeType};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::{NodeRun, Plan};
use jobtile_core::words::{count, one_line};
use svg::Document;
use svg::node::element::{Group, Rectangle, Style};

use super::card::{Card, LONGEST_LABEL, Shades};
use super::drawing::{
    Drawn, LINE, PAD, SHADES, WIDTH, fill, flow, moved, rectangle, shade, shortened, text, width_of,
};
use super::run_view::{LEGEND, RunView, Use, headline, shape};

const STYLE: &str = "text { font: 12px system-ui, sans-serif; fill: #1c2430 } .head { font-size: 16px; font-weight: 600 } \
    .name { font-size: 13px; font-weight: 600 } .dim { fill: #566070 } \
    .label { font-size: 10px; text-anchor: middle; pointer-events: none } .rank:hover rect { stroke: #1c2430 }";

fn legend_entry(colour: &str, meaning: &str) -> Drawn {
    Drawn {
        group: Group::new()
            .add(rectangle(0, 0, 14, 14, colour))
            .add(text(20, 11, "dim", meaning)),
        width: width_of(meaning) + 20,
        height: LINE + 4,
    }
}

/// The entries of a legend that explains `uses`.
fn legend_of(uses: &[Use]) -> Vec<Drawn> {
    let mut entries = Vec::new();
    for (usage, meaning) in LEGEND {
        if uses.contains(&usage) {
            entries.push(legend_entry(fill(usage), meaning));
        }
    }
    entries
}

/// Writes the SVG document, with the entries of its legend below the cards.
fn document(title: &str, cards: Drawn, entries: Vec<Drawn>, footnote: &str) -> String {
    let legend = flow(entries, 8, WIDTH);
    let title = shortened(title);
    let top = PAD + 2 * LINE;
    let width = cards
        .width
        .max(legend.width)
        .max(width_of(&title) * 3 / 2)
        .max(width_of(footnote) * 7 / 8)
        + 2 * PAD;
    let below = top + cards.height + 6;
    let height = below + legend.height + LINE + PAD;
    let picture = Document::new()
        .set("viewBox", (0, 0, width, height))
        .set("width", width)
        .set("height", height)
        .set("role", "img")
        .set("aria-label", one_line(&title))
        .add(Style::new(STYLE))
        .add(
            Rectangle::new()
                .set("width", "100%")
                .set("height", "100%")
                .set("fill", "#ffffff"),
        )
        .add(text(PAD, PAD + LINE, "head", &title))
        .add(moved(cards.group, PAD, top))
        .add(text(PAD, below + legend.height + 12, "dim", footnote))
        .add(moved(legend.group, PAD, below));
    format!("{picture}\n")
}

fn run_card(view: &RunView<'_>, shades: Option<Shades>) -> Drawn {
    let run = view.run;
    let card = Card {
        hosts: run.hosts.to_string(),
        is_stack: run.hosts.len() > 1,
        caption: view.summary(),
        machine: &run.machine,
        use_of: &|cpu| view.use_of(cpu),
        splits_cores: view.splits_cores(),
        run: Some(view),
        shades,
    };
    card.draw()
}

/// Draws the plan of the job `name`.
pub fn plan(name: &str, plan: &Plan) -> String {
    let numbering = plan.numbering();
    let mut cards = Vec::new();
    let mut uses = Vec::new();
    for view in RunView::of_plan(plan, &numbering) {
        for (usage, _) in LEGEND {
            if view
                .run
                .machine
                .cpus()
                .iter()
                .any(|cpu| view.use_of(cpu) == usage)
            {
                uses.push(usage);
            }
        }
        cards.push(run_card(&view, None));
    }
    let mut footnote = String::from("Each tile is a core, numbered with its rank.");
    if plan.runs.iter().any(|run| run.hosts.len() > 1) {
        footnote += " A stack shows its first node.";
    }
    if plan.processes() > LONGEST_LABEL {
        footnote += " +n counts from the node's first rank.";
    }
    let name: String = name.chars().take(32).collect();
    let title = format!("{name}: {}", headline(plan));
    document(&title, flow(cards, 6, WIDTH), legend_of(&uses), &footnote)
}

/// The share of its time, from 0 to 1, for which each part of a job was used. What was not measured is left out.
#[derive(Default)]
pub struct Shares {
    /// By the rank's number.
    pub ranks: HashMap<u64, f64>,
    /// By the host's name and the GPU's index.
    pub gpus: HashMap<String, HashMap<u32, f64>>,
}

/// Draws a plan with its tiles coloured by use. `meaning` is the word for the time that the shares count.
pub fn usage(plan: &Plan, shares: &Shares, meaning: &str) -> String {
    /// Each host has a card of its own, so of a larger job only the least and the most used are drawn.
    const MAX_HOSTS: usize = 24;

    let mut by_host = plan.clone();
    by_host.runs.clear();
    for run in &plan.runs {
        for host in run.hosts.iter() {
            let hosts = [host].into_iter().collect();
            by_host.runs.push(NodeRun {
                hosts,
                ..run.clone()
            });
        }
    }
    let numbering = by_host.numbering();
    let mut hosts = Vec::new();
    for view in RunView::of_plan(&by_host, &numbering) {
        let locals = 0..view.run.binding.ranks.len();
        let shades = Shades {
            ranks: locals
                .map(|local| shares.ranks.get(&view.rank(0, local)).copied())
                .collect(),
            gpus: shares
                .gpus
                .get(&view.run.hosts.to_string())
                .cloned()
                .unwrap_or_default(),
        };
        let mean = shades.ranks.iter().flatten().sum::<f64>() / shades.ranks.len().max(1) as f64;
        hosts.push((mean, view, shades));
    }
    let mut footnote =
        String::from("Each tile is a core, numbered with its rank, and has that rank's mean.");
    if hosts.len() > MAX_HOSTS {
        hosts.sort_by(|a, b| a.0.total_cmp(&b.0));
        let hidden = hosts
            .drain(MAX_HOSTS / 2..hosts.len() - MAX_HOSTS / 2)
            .count();
        footnote += &format!(" These are the least and the most used hosts; {hidden} lie between.");
    }

    let mut entries = Vec::new();
    for (fifth, colour) in SHADES.iter().enumerate() {
        entries.push(legend_entry(
            colour,
            &format!("{}-{}% ", fifth * 20, fifth * 20 + 20),
        ));
    }
    entries.push(legend_entry(shade(None), "not measured"));
    entries.extend(legend_of(&[Use::Free]));
    let cards = hosts
        .into_iter()
        .map(|(_, view, shades)| run_card(&view, Some(shades)));
    let title = format!("How much of each core's time was {meaning}");
    document(&title, flow(cards, 6, WIDTH), entries, &footnote)
}

fn node_type_card(node_type: &NodeType, hosts: &HostList) -> Drawn {
    let mut caption = format!(
        "{} of {}",
        count(hosts.len(), "node"),
        shape(&node_type.topology)
    );
    if let Some(memory) = node_type.memory {
        caption += &format!(", {}", memory.rounded());
    }
    let card = Card {
        hosts: hosts.to_string(),
        is_stack: hosts.len() > 1,
        caption,
        machine: &node_type.topology,
        use_of: &|cpu| {
            if node_type.reserved_cpus.contains(cpu) {
                Use::Reserved
            } else {
                Use::Free
            }
        },
        splits_cores: node_type.topology.threads_per_core() > 1,
        run: None,
        shades: None,
    };
    card.draw()
}

/// Draws a cluster, with a card for each node type.
pub fn cluster(cluster: &Cluster) -> String {
    let node_types = cluster.node_types();
    let cards = node_types
        .iter()
        .map(|(node_type, hosts)| node_type_card(node_type, hosts));
    let has_reserved = node_types
        .iter()
        .any(|(node_type, _)| !node_type.reserved_cpus.is_empty());
    let uses: &[Use] = if has_reserved { &[Use::Reserved] } else { &[] };
    let title = format!("{}: {}", cluster.name, count(cluster.hosts().len(), "node"));
    document(
        &title,
        flow(cards, 6, WIDTH),
        legend_of(uses),
        "Each tile is a core, divided into its hwthreads.",
    )
}
