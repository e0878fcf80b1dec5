//! Gives the geometry keys their meaning and their defaults.

use super::draft::component_name;
use super::geometry::{
    Component, Count, Distribution, Geometry, Limits, MAX_ALTERNATIVES, MAX_COMPONENTS,
    MAX_PROCESSES, MAX_PROCESSES_PER_NODE, MAX_TOTAL, MixedNodes, Range, Tile, Totals, UNBOUNDED,
};
use super::{Demand, Key, KeyPath};
use crate::diagnostic::{Diagnostic, Diagnostics, Mistake};
use crate::expr::{Expr, Name};
use crate::fields::{
    self, Fields, choice, flag, list_of, number, parsed, within, word, wrong_kind,
};
use crate::topology::{MAX_GPUS, MAX_HWTHREADS};
use crate::units::Bytes;
use crate::value::{Table, Value};

const TOTALS: [&str; 4] = [
    "total_nodes",
    "total_sockets",
    "total_cores",
    "total_hwthreads",
];
const MIXED_NODES: [(&str, MixedNodes); 3] = [
    ("avoid", MixedNodes::Avoid),
    ("allow", MixedNodes::Allow),
    ("forbid", MixedNodes::Forbid),
];
const DISTRIBUTIONS: [(&str, Distribution); 2] = [
    ("block", Distribution::Block),
    ("cyclic", Distribution::Cyclic),
];

impl Geometry {
    /// Wrong values are reported and replaced by defaults, so that one pass finds every mistake.
    pub fn read(table: &Table, diagnostics: &mut Diagnostics) -> Self {
        let fields = &mut Fields::new(table, diagnostics);
        let mut alternatives = allotments(fields);
        let ((totals, tile), limits) = (alternatives.remove(0), limits(fields));
        let speaks_of_processes = table
            .iter()
            .any(|entry| entry.key.contains("process") || entry.key == "component");
        let allotment_only = (totals.any() || tile.is_some()) && !speaks_of_processes;
        let plain = Component {
            name: "main".into(),
            processes: if totals.any() && limits.all().count() > 0 {
                Count::FILL
            } else {
                Count::exactly(1)
            },
            threads: Expr::Number(1),
            cores: allotment_only.then_some(Expr::Number(0)),
            hwthreads: None,
            limits: Limits::default(),
            gpus: 0,
            memory: None,
        };
        let mut contradiction = both_widths(table, None);
        let main = component(fields, plain);
        let mut geometry = Self {
            components: components(fields, main, &mut contradiction),
            limits,
            totals,
            tile,
            alternatives,
            allotment_only,
            may_crowd: true,
            gpus_per_node: fields
                .get("gpus_per_node", number(0, MAX_GPUS))
                .unwrap_or(0),
            processes_per_gpu: fields
                .get("processes_per_gpu", number(1, MAX_PROCESSES_PER_NODE))
                .unwrap_or(1),
            gpu_type: fields.get("gpu_type", word),
            memory_per_core: fields.get("memory_per_core", memory),
            memory_per_node: fields.get("memory_per_node", memory),
            mixed_nodes: fields
                .get("mixed_nodes", choice(&MIXED_NODES))
                .unwrap_or_default(),
            distribution: fields
                .get("distribution", choice(&DISTRIBUTIONS))
                .unwrap_or_default(),
            queue: fields.get("queue", crate::fields::queues),
            features: fields
                .get("features", list_of(crate::fields::feature))
                .unwrap_or_default(),
            hosts: fields.get("hosts", fields::hosts),
            demands: Demand::read_all(fields),
            exclusive: fields.get("exclusive", flag).unwrap_or(false),
            contradiction,
        };
        geometry.may_crowd = geometry.filler().is_none();
        fields
            .get("total_memory", memory)
            .into_iter()
            .for_each(|total| geometry.share_out(total));
        geometry.check_combinations(fields);
        geometry
    }

    fn check_combinations(&self, fields: &mut Fields<'_>) {
        let fillers = self
            .components
            .iter()
            .filter(|part| matches!(part.processes, Count::Fill(_)))
            .count();
        let has_total = TOTALS.iter().any(|key| fields.table.has(key));
        if fillers > 1 {
            let error = Diagnostic::error("more than one component has `processes = \"fill\"`");
            fields.report(
                &["component"],
                error.hint("give all but one of them a number"),
            );
        } else if fillers == 1 && !has_total {
            let error = Diagnostic::error("`processes` is \"fill\", but there is no total to fill");
            fields.report(
                &["processes"],
                error.hint("add total_nodes, total_sockets, total_cores or total_hwthreads"),
            );
        }
        if self
            .components
            .iter()
            .filter_map(|part| part.processes.fixed())
            .sum::<i64>()
            > MAX_PROCESSES.into()
        {
            let error =
                format!("the components have more `processes` than the limit of {MAX_PROCESSES}");
            fields.report(
                &["component"],
                Diagnostic::error(error).hint("check the numbers"),
            );
        }
        for key in ["gpu_type", "processes_per_gpu", "gpu_visibility"] {
            if fields.table.has(key) && !self.wants_gpus() {
                let warning = Diagnostic::warning(format!(
                    "`{key}` has no effect, as the job asks for no GPU"
                ));
                fields.report(
                    &[key],
                    warning.hint("add gpus_per_process or gpus_per_node"),
                );
            }
        }
        for part in self
            .components
            .iter()
            .filter(|part| part.cores.is_some() && !part.floats())
        {
            if self.totals.hwthreads.is_some()
                || self.limits.hwthread.is_some()
                || part.limits.hwthread.is_some()
            {
                let warning = "`cores_per_process` has no effect: the job counts hwthreads, so ranks are bound to those";
                let keys = [
                    "cores_per_process",
                    "total_hwthreads",
                    "processes_per_hwthread",
                ];
                fields.report(
                    &keys,
                    Diagnostic::warning(warning).hint("use hwthreads_per_process"),
                );
            }
        }
    }
}

/// Every combination of the ranges that the totals and the tile list. There is at least one.
fn allotments(fields: &mut Fields<'_>) -> Vec<(Totals, Option<Tile>)> {
    fn choices<T>(read: Option<Vec<T>>) -> Vec<Option<T>> {
        read.map_or(vec![None], |all| all.into_iter().map(Some).collect())
    }
    let [nodes, sockets, cores, hwthreads] =
        TOTALS.map(|key| choices(fields.get(key, fields::some_of(list_of(total)))));
    let tiles = choices(fields.get("tile_size", fields::some_of(list_of(tile))));
    let lengths = [
        nodes.len(),
        sockets.len(),
        cores.len(),
        hwthreads.len(),
        tiles.len(),
    ];
    let count = lengths.into_iter().fold(1, usize::saturating_mul);
    if count > MAX_ALTERNATIVES {
        let error = format!(
            "the totals and the tile allow more than {MAX_ALTERNATIVES} combinations of ranges"
        );
        fields.report(
            &[&TOTALS[..], &["tile_size"]].concat(),
            Diagnostic::error(error).hint("list fewer"),
        );
    }
    let each = (0..count.min(MAX_ALTERNATIVES)).map(|mut rest| {
        let [a, b, c, d, e] = lengths.map(|length| (rest % length, rest /= length).0);
        (
            Totals {
                nodes: nodes[a],
                sockets: sockets[b],
                cores: cores[c],
                hwthreads: hwthreads[d],
            },
            tiles[e],
        )
    });
    each.collect()
}

fn both_widths(table: &Table, component: Option<&str>) -> Option<[KeyPath; 2]> {
    let keys = [Key::CoresPerProcess, Key::HwthreadsPerProcess];
    let paths = || {
        keys.map(|key| KeyPath {
            component: component.map(String::from),
            key,
        })
    };
    keys.iter().all(|key| table.has(key.name())).then(paths)
}

fn components(
    fields: &mut Fields<'_>,
    main: Component,
    contradiction: &mut Option<[KeyPath; 2]>,
) -> Vec<Component> {
    let allowed: Vec<&str> = Key::ALL
        .iter()
        .filter(|key| key.is_per_component())
        .map(|key| key.name())
        .collect();
    let mut names: Vec<String> = Vec::new();
    let components = fields.each("component", |fields| {
        fields.allow_only(&allowed, "[[component]]");
        fields.get("name", |value| match word(value)? {
            name if name.contains('.') => Err(Mistake::new(
                "holds a dot",
                "use - or _, so that --set can name it",
            )),
            name if names.contains(&name) => Err(Mistake::new(
                "is that of an earlier component",
                "choose another",
            )),
            _ => Ok(()),
        });
        let name = component_name(names.len(), fields.table);
        names.push(name.clone());
        *contradiction = contradiction
            .take()
            .or_else(|| both_widths(fields.table, Some(&name)));
        let inherited = Component {
            name,
            processes: Count::exactly(1),
            limits: limits(fields),
            ..main.clone()
        };
        Some(component(fields, inherited))
    });
    if components.is_empty() {
        return vec![main];
    }
    if components.len() > MAX_COMPONENTS {
        let error = Diagnostic::error(format!(
            "the job has more components than the limit of {MAX_COMPONENTS}"
        ));
        fields.report(
            &["component"],
            error.hint("merge those that run the same program"),
        );
    }
    if fields.table.has("processes") {
        let error = Diagnostic::error(
            "`processes` stands beside [[component]], whose processes add up to the job's",
        );
        fields.report(&["processes"], error.hint("move it into a component"));
    }
    components
}

fn component(fields: &mut Fields<'_>, inherited: Component) -> Component {
    let cores = fields.get("cores_per_process", size(0, MAX_HWTHREADS));
    let hwthreads = fields.get("hwthreads_per_process", size(1, MAX_HWTHREADS));
    let own_width = cores.is_some() || hwthreads.is_some();
    let (cores, hwthreads) = if own_width {
        (cores, hwthreads)
    } else {
        (inherited.cores, inherited.hwthreads)
    };
    Component {
        processes: fields
            .get("processes", processes)
            .unwrap_or(inherited.processes),
        threads: fields
            .get("threads_per_process", size(1, MAX_HWTHREADS))
            .unwrap_or(inherited.threads),
        cores,
        hwthreads,
        gpus: fields
            .get("gpus_per_process", number(0, MAX_GPUS))
            .unwrap_or(inherited.gpus),
        memory: fields
            .get("memory_per_process", memory)
            .or(inherited.memory),
        ..inherited
    }
}

fn limits(fields: &mut Fields<'_>) -> Limits {
    let limit = size(1, MAX_PROCESSES_PER_NODE);
    let node = fields.get("processes_per_node", |value| match value {
        Value::Table(table) => match &table[..] {
            [only] if only.key == "exactly" => Ok((limit(&only.item.value)?, true)),
            _ => Err(Mistake::new(
                "is a table of other keys than `exactly`",
                "write 5 or { exactly = 5 }",
            )),
        },
        plain => Ok((limit(plain)?, false)),
    });
    Limits {
        exact: node.as_ref().is_some_and(|(_, exact)| *exact),
        node: node.map(|(limit, _)| limit),
        socket: fields.get("processes_per_socket", &limit),
        numa: fields.get("processes_per_numa", &limit),
        core: fields.get("processes_per_core", &limit),
        hwthread: fields.get("processes_per_hwthread", &limit),
    }
}

fn expression(value: &Value) -> Result<Expr, Mistake> {
    match value {
        Value::Integer(number) => Ok(Expr::Number(*number)),
        // Programs that write JSON often have only one kind of number.
        Value::Float(number) if number.fract() == 0.0 => Ok(Expr::Number(*number as i64)),
        Value::Text(text) => text.parse(),
        other => Err(wrong_kind(
            other,
            "a whole number or an expression",
            "8 or \"2 * 4\"",
        )),
    }
}

fn size(least: u32, most: u32) -> impl Fn(&Value) -> Result<Expr, Mistake> {
    move |value| match expression(value)? {
        Expr::Number(number) => Ok(Expr::Number(within(number, least, most)?.into())),
        expr if expr.mentions(&|name| name == Name::Nodes) => Err(Mistake::new(
            "names `nodes`, which only `processes` may",
            "name a node's size, such as cores_per_node",
        )),
        expr => Ok(expr),
    }
}

fn processes(value: &Value) -> Result<Count, Mistake> {
    if matches!(value, Value::Text(text) if text.trim().eq_ignore_ascii_case("fill")) {
        return Ok(Count::FILL);
    }
    let cure = "for a number that follows the node's size, write \"fill\" and give a total";
    let (base, per_node) = expression(value)?
        .linear()
        .ok_or_else(|| Mistake::new("is not of the form a + b * nodes", cure))?;
    if per_node <= 0 {
        within(base.saturating_add(per_node), 1, MAX_PROCESSES)?;
    }
    within(base.saturating_abs(), 0, MAX_PROCESSES)?;
    within(per_node.saturating_abs(), 0, MAX_PROCESSES_PER_NODE)?;
    Ok(Count::Linear { base, per_node })
}

fn memory(value: &Value) -> Result<Bytes, Mistake> {
    match parsed(value)? {
        Bytes(0) => Err(Mistake::new("is zero", "give a size, or remove the key")),
        bytes => Ok(bytes),
    }
}

/// A number, or a table of `min`, `max` and, if `stepped`, `multiple_of`.
fn counts(value: &Value, most: u32, stepped: bool) -> Result<Tile, Mistake> {
    let count = |value: &Value| match expression(value)? {
        Expr::Number(number) => within(number, 1, most),
        _ => Err(Mistake::new("holds a name", "write a number")),
    };
    let Value::Table(table) = value else {
        return Ok(Tile {
            range: Range::exactly(count(value)?.into()),
            step: 1,
        });
    };
    let cure = if stepped {
        "write 8 or { multiple_of = 8 }"
    } else {
        "write 4 or { min = 2, max = 4 }"
    };
    let mut tile = Tile {
        range: Range {
            min: 1,
            max: UNBOUNDED,
        },
        step: 1,
    };
    for entry in table.iter() {
        match entry.key.as_str() {
            "min" => tile.range.min = count(&entry.item.value)?.into(),
            "max" => tile.range.max = count(&entry.item.value)?.into(),
            "multiple_of" if stepped => tile.step = count(&entry.item.value)?,
            other => return Err(Mistake::new(format!("has the unknown key `{other}`"), cure)),
        }
    }
    match tile.range {
        _ if table.is_empty() => Err(Mistake::new("is an empty table", cure)),
        Range { min, max } if min > max => Err(Mistake::new(
            format!("has min {min} above max {max}"),
            "swap them",
        )),
        _ => Ok(tile),
    }
}

fn total(value: &Value) -> Result<Range, Mistake> {
    Ok(counts(value, MAX_TOTAL, false)?.range)
}

fn tile(value: &Value) -> Result<Tile, Mistake> {
    counts(value, MAX_HWTHREADS, true)
}
