//! Draws plans and clusters as SVG. Equal nodes share one card, so that the picture does not grow
//! with their number.

use jobtile_core::cluster::{Cluster, NodeType};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::Plan;
use jobtile_core::words::{count, one_line};
use svg::Document;
use svg::node::element::{Group, Rectangle, Style};

use super::card::{Card, LONGEST_LABEL};
use super::drawing::{
    Drawn, LINE, PAD, WIDTH, fill, flow, moved, rectangle, shortened, text, width_of,
};
use super::run_view::{LEGEND, RunView, Use, headline, shape};

const STYLE: &str = "text { font: 12px system-ui, sans-serif; fill: #1c2430 } .head { font-size: 16px; font-weight: 600 } \
    .name { font-size: 13px; font-weight: 600 } .dim { fill: #566070 } \
    .label { font-size: 10px; text-anchor: middle; pointer-events: none } .rank:hover rect { stroke: #1c2430 }";

fn legend_entry(usage: Use, meaning: &str) -> Drawn {
    Drawn {
        group: Group::new()
            .add(rectangle(0, 0, 14, 14, fill(usage)))
            .add(text(20, 11, "dim", meaning)),
        width: width_of(meaning) + 20,
        height: LINE + 4,
    }
}

/// Writes the SVG document, with a legend that explains `uses`.
fn document(title: &str, cards: Drawn, uses: &[Use], footnote: &str) -> String {
    let mut entries = Vec::new();
    for (usage, meaning) in LEGEND {
        if uses.contains(&usage) {
            entries.push(legend_entry(usage, meaning));
        }
    }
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

fn run_card(view: &RunView<'_>) -> Drawn {
    let run = view.run;
    let card = Card {
        hosts: run.hosts.to_string(),
        is_stack: run.hosts.len() > 1,
        caption: view.summary(),
        machine: &run.machine,
        use_of: &|cpu| view.use_of(cpu),
        splits_cores: view.splits_cores(),
        run: Some(view),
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
        cards.push(run_card(&view));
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
    document(&title, flow(cards, 6, WIDTH), &uses, &footnote)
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
        uses,
        "Each tile is a core, divided into its hwthreads.",
    )
}
