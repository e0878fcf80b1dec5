//! Plans and clusters as SVG: a card for each run of equal nodes, so that the picture does not grow with their number.

use jobtile_core::cluster::Cluster;
use jobtile_core::place::Plan;
use jobtile_core::topology::{Core, Topology};
use jobtile_core::words::{count, one_line};
use svg::node::element::{Group, Rectangle, Style, Text, Title};
use svg::{Document, Node};

use super::seating::{LEGEND, Seating, Use, headline, shape};

const CORE: u32 = 26;
const GAP: u32 = 2;
const PAD: u32 = 12;
const LINE: u32 = 18;
const WIDTH: u32 = 980;
/// Greater numbers do not fit on a tile.
const LONGEST_LABEL: u64 = 10_000;
const COLOURS: [&str; 8] = [
    "#8ecdf5", "#ffb866", "#8fd9a0", "#f7a8cf", "#f2e27c", "#b9aef5", "#6fd6d0", "#f59a8e",
];
const STYLE: &str = "text { font: 12px system-ui, sans-serif; fill: #1c2430 } .head { font-size: 16px; font-weight: 600 } \
    .name { font-size: 13px; font-weight: 600 } .dim { fill: #566070 } \
    .label { font-size: 10px; text-anchor: middle; pointer-events: none } .rank:hover rect { stroke: #1c2430 }";

fn fill(usage: Use) -> &'static str {
    match usage {
        Use::Rank(local) => COLOURS[local % COLOURS.len()],
        Use::Shared => "#d9b38c",
        Use::Floating => "#d5e8d0",
        Use::Idle => "#c5cad3",
        Use::Free => "#ffffff",
        Use::Reserved => "#6b7380",
    }
}

fn rectangle(x: u32, y: u32, width: u32, height: u32, fill: &str) -> Rectangle {
    let placed = Rectangle::new()
        .set("x", x)
        .set("y", y)
        .set("width", width)
        .set("height", height);
    placed
        .set("rx", 3)
        .set("fill", fill)
        .set("stroke", "#c0c6d0")
}

fn text(x: u32, y: u32, class: &str, words: &str) -> Text {
    Text::new(one_line(words))
        .set("x", x)
        .set("y", y)
        .set("class", class)
}

/// About how wide text is; an SVG cannot measure it.
fn width_of(words: &str) -> u32 {
    words.chars().count() as u32 * 7
}

fn shortened(words: &str) -> String {
    if words.chars().count() > 90 {
        words.chars().take(87).chain("...".chars()).collect()
    } else {
        words.into()
    }
}

struct Card<'a> {
    hosts: String,
    is_folded: bool,
    caption: String,
    machine: &'a Topology,
    use_of: &'a dyn Fn(u32) -> Use,
    splits_cores: bool,
    seating: Option<&'a Seating<'a>>,
}

struct Drawn {
    group: Group,
    width: u32,
    height: u32,
}

impl Card<'_> {
    fn tooltip(&self, local: usize) -> String {
        let Some(seating) = self.seating else {
            return String::new();
        };
        let facts = seating.facts(local);
        let rank = if self.is_folded { "ranks" } else { "rank" };
        let lines = [
            (rank, facts.ranks),
            ("component", facts.component),
            ("CPUs", facts.cpus),
            ("NUMA", facts.numa),
            ("GPUs", facts.gpus),
            ("memory", facts.memory),
        ];
        lines
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name} {value}"))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// A CPU or a GPU, with the ranks that use it.
    fn tile(
        &self,
        shape: Rectangle,
        centre: (u32, u32),
        users: &[usize],
        name: &str,
        label: &str,
    ) -> Group {
        let about: Vec<String> = users
            .iter()
            .take(4)
            .map(|local| self.tooltip(*local))
            .collect();
        let more = if users.len() > 4 {
            format!("\n\nand {} more", users.len() - 4)
        } else {
            String::new()
        };
        let title = if users.is_empty() {
            name.to_owned()
        } else {
            about.join("\n\n") + &more
        };
        let tile = Group::new()
            .set("class", "rank")
            .add(Title::new(title))
            .add(shape);
        if label.is_empty() {
            tile
        } else {
            tile.add(text(centre.0, centre.1 + 4, "label", label))
        }
    }

    fn core(&self, core: &Core, x: u32, y: u32, group: &mut Group) {
        let parts = if self.splits_cores {
            core.cpus.len()
        } else {
            1
        };
        let height = self.core_height() / parts as u32;
        for (position, cpu) in (0..).zip(core.cpus.iter().take(parts)) {
            let usage = (self.use_of)(cpu);
            let ranks = self
                .seating
                .map_or(&[][..], |seating| &seating.run.binding.ranks);
            let users = (0..ranks.len()).filter(|local| ranks[*local].cpus.contains(cpu));
            let users: Vec<usize> = if let Use::Rank(local) = usage {
                vec![local]
            } else {
                users.collect()
            };
            let label = match (usage, self.seating) {
                (Use::Rank(local), Some(seating)) => Some(seating.rank(0, local))
                    .filter(|rank| *rank < LONGEST_LABEL)
                    .map_or(format!("+{local}"), |rank| rank.to_string()),
                (Use::Shared, _) => format!(
                    "\u{d7}{}",
                    users
                        .iter()
                        .filter(|local| !ranks[**local].floating)
                        .count()
                ),
                (Use::Floating, _) => "~".into(),
                _ => String::new(),
            };
            let (top, name) = (
                y + position * height,
                if self.splits_cores {
                    format!("CPU {cpu}")
                } else {
                    format!("CPUs {}", core.cpus)
                },
            );
            group.append(self.tile(
                rectangle(x, top, CORE, height, fill(usage)),
                (x + CORE / 2, top + height / 2),
                &users,
                &name,
                &label,
            ));
        }
    }

    fn core_height(&self) -> u32 {
        if self.splits_cores {
            15 * self.machine.threads_per_core()
        } else {
            CORE
        }
    }

    fn socket(&self, cores: &[Core]) -> Drawn {
        let domains: Vec<&[Core]> = cores.chunk_by(|a, b| a.numa == b.numa).collect();
        let largest = domains.iter().map(|domain| domain.len()).max().unwrap_or(1);
        let columns = largest.div_ceil(largest.div_ceil(16)) as u32;
        let (mut inner, mut y) = (Group::new(), LINE + 4);
        for domain in &domains {
            for (position, core) in (0..).zip(*domain) {
                let row = position / columns;
                self.core(
                    core,
                    6 + position % columns * (CORE + GAP),
                    y + row * (self.core_height() + GAP),
                    &mut inner,
                );
            }
            y += (domain.len() as u32).div_ceil(columns) * (self.core_height() + GAP) + 5;
        }
        let width = (columns * (CORE + GAP) + 10).max(64);
        let near = |gpu: &&jobtile_core::topology::Gpu| {
            self.machine
                .cores_of(&gpu.near)
                .next()
                .map_or(0, |(_, core)| core.socket)
                == cores[0].socket
        };
        let (gpus, in_row): (Vec<_>, _) = (
            self.machine.gpus().iter().filter(near).collect(),
            (width - 10) / 52,
        );
        for (position, gpu) in (0..).zip(&gpus) {
            let ranks = self
                .seating
                .map_or(&[][..], |seating| &seating.run.binding.ranks);
            let users: Vec<usize> = (0..ranks.len())
                .filter(|local| ranks[*local].gpus.contains(&gpu.index))
                .collect();
            let usage = match users[..] {
                [] => Use::Free,
                [only] => Use::Rank(only),
                _ => Use::Shared,
            };
            let (x, top, name) = (
                6 + position % in_row * 52,
                y + position / in_row * 22,
                format!("GPU {}", gpu.index),
            );
            inner.append(self.tile(
                rectangle(x, top, 50, 20, fill(usage)),
                (x + 25, top + 10),
                &users,
                &name,
                &name,
            ));
        }
        let height =
            y + (gpus.len() as u32).div_ceil(in_row) * 22 + if gpus.is_empty() { 0 } else { 4 };
        let numa = if domains.len() > 1 {
            format!(", {} NUMA domains", domains.len())
        } else {
            String::new()
        };
        let label = format!(
            "socket {}{}",
            cores[0].socket,
            if width_of(&numa) + 60 < width {
                &numa
            } else {
                ""
            }
        );
        Drawn {
            group: Group::new()
                .add(rectangle(0, 0, width, height, "#eef1f5"))
                .add(text(6, 15, "dim", &label))
                .add(inner),
            width,
            height,
        }
    }

    fn draw(&self) -> Drawn {
        let sockets = flow(
            self.machine
                .cores()
                .chunk_by(|a, b| a.socket == b.socket)
                .map(|cores| self.socket(cores)),
            8,
            WIDTH - 2 * PAD - 8,
        );
        let (name, top) = (shortened(&self.hosts), 2 * LINE + PAD);
        let width = sockets
            .width
            .max(width_of(&name) * 9 / 8)
            .max(width_of(&self.caption))
            + 2 * PAD;
        let (height, mut group) = (top + sockets.height + PAD, Group::new());
        for offset in if self.is_folded { &[8, 4, 0][..] } else { &[0] } {
            group.append(rectangle(*offset, *offset, width, height, "#fbfcfd"));
        }
        group.append(text(PAD, LINE + 2, "name", &name).add(Title::new(self.hosts.as_str())));
        group.append(text(PAD, 2 * LINE + 1, "dim", &self.caption));
        group.append(moved(sockets.group, PAD, top));
        Drawn {
            group,
            width: width + 8,
            height: height + 8,
        }
    }
}

fn moved(group: Group, x: u32, y: u32) -> Group {
    group.set("transform", format!("translate({x} {y})"))
}

/// Side by side, in as many rows as it takes.
fn flow(parts: impl Iterator<Item = Drawn>, gap: u32, most: u32) -> Drawn {
    let (mut all, mut x, mut y) = (
        Drawn {
            group: Group::new(),
            width: 0,
            height: 0,
        },
        0,
        0,
    );
    for part in parts {
        if x > 0 && x + part.width > most {
            (x, y) = (0, all.height + gap);
        }
        all.group.append(moved(part.group, x, y));
        (all.width, all.height) = (
            all.width.max(x + part.width),
            all.height.max(y + part.height),
        );
        x += part.width + gap;
    }
    all
}

fn document(title: &str, cards: Drawn, key: &[(Use, &str)], footnote: &str) -> String {
    let entries = key.iter().map(|(usage, meaning)| Drawn {
        group: Group::new()
            .add(rectangle(0, 0, 14, 14, fill(*usage)))
            .add(text(20, 11, "dim", meaning)),
        width: width_of(meaning) + 20,
        height: LINE + 4,
    });
    let (key, title, top) = (flow(entries, 8, WIDTH), shortened(title), PAD + 2 * LINE);
    let width = cards
        .width
        .max(key.width)
        .max(width_of(&title) * 3 / 2)
        .max(width_of(footnote) * 7 / 8)
        + 2 * PAD;
    let below = top + cards.height + 6;
    let height = below + key.height + LINE + PAD;
    let picture = Document::new()
        .set("viewBox", (0, 0, width, height))
        .set("width", width)
        .set("height", height);
    let picture = picture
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
        .add(text(PAD, below + key.height + 12, "dim", footnote))
        .add(moved(key.group, PAD, below));
    format!("{picture}\n")
}

pub fn plan(name: &str, plan: &Plan) -> String {
    let (numbering, mut seen) = (plan.numbering(), Vec::new());
    let cards = Seating::all(plan, &numbering).map(|seating| {
        let (run, use_of) = (seating.run, |cpu| seating.use_of(cpu));
        seen.extend(
            LEGEND
                .iter()
                .filter(|(usage, _)| run.machine.cpus().iter().any(|cpu| use_of(cpu) == *usage)),
        );
        let (hosts, is_folded, splits_cores) = (
            run.hosts.to_string(),
            run.hosts.len() > 1,
            seating.splits_cores(),
        );
        Card {
            hosts,
            is_folded,
            caption: seating.holding(),
            machine: &run.machine,
            use_of: &use_of,
            splits_cores,
            seating: Some(&seating),
        }
        .draw()
    });
    let cards = flow(cards, 6, WIDTH);
    let key: Vec<(Use, &str)> = LEGEND
        .into_iter()
        .filter(|entry| seen.contains(entry))
        .collect();
    let stacks = if plan.runs.iter().any(|run| run.hosts.len() > 1) {
        " A stack shows its first node."
    } else {
        ""
    };
    let offsets = if plan.processes() > LONGEST_LABEL {
        " +n counts from the node's first rank."
    } else {
        ""
    };
    let name: String = name.chars().take(32).collect();
    document(
        &format!("{name}: {}", headline(plan)),
        cards,
        &key,
        &format!("Each tile is a core, numbered with its rank.{stacks}{offsets}"),
    )
}

pub fn cluster(cluster: &Cluster) -> String {
    let kinds = cluster.kinds();
    let cards = kinds.iter().map(|(kind, hosts)| {
        let memory = kind
            .memory
            .map_or(String::new(), |memory| format!(", {}", memory.rounded()));
        let caption = format!(
            "{} of {}{memory}",
            count(hosts.len(), "node"),
            shape(&kind.topology)
        );
        let use_of = |cpu| {
            if kind.reserved_cpus.contains(cpu) {
                Use::Reserved
            } else {
                Use::Free
            }
        };
        let (machine, splits_cores) = (&kind.topology, kind.topology.threads_per_core() > 1);
        Card {
            hosts: hosts.to_string(),
            is_folded: hosts.len() > 1,
            caption,
            machine,
            use_of: &use_of,
            splits_cores,
            seating: None,
        }
        .draw()
    });
    let key = if kinds.iter().any(|(kind, _)| !kind.reserved_cpus.is_empty()) {
        &LEGEND[4..]
    } else {
        &[]
    };
    document(
        &format!("{}: {}", cluster.name, count(cluster.hosts().len(), "node")),
        flow(cards, 6, WIDTH),
        key,
        "Each tile is a core, divided into its hwthreads.",
    )
}
