//! Gives the geometry keys their meaning and their defaults.

use super::draft::component_name;
use super::geometry::{
    Component, Count, Distribution, Geometry, Limits, MAX_ALTERNATIVES, MAX_COMPONENTS,
    MAX_PROCESSES, MAX_PROCESSES_PER_NODE, MAX_TOTAL, MixedNodes, Range, Tile, Totals, UNBOUNDED,
};
use super::{HostConstraint, Key, KeyPath};
use crate::diagnostic::{Diagnostic, Diagnostics, ValueError};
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
    /// Reads the geometry keys of a job. Wrong values are reported and replaced by defaults, so
    /// that one pass finds every error.
    pub fn read(table: &Table, diagnostics: &mut Diagnostics) -> Self {
        let fields = &mut Fields::new(table, diagnostics);
        let mut alternatives = allocations(fields);
        let (totals, tile) = alternatives.remove(0);
        let limits = limits(fields);
        let mentions_processes = table
            .iter()
            .any(|entry| entry.key.contains("process") || entry.key == "component");
        let allocation_only = (totals.any() || tile.is_some()) && !mentions_processes;
        let defaults = Component {
            name: "main".into(),
            processes: if totals.any() && limits.all().count() > 0 {
                Count::FILL
            } else {
                Count::exactly(1)
            },
            threads: Expr::Number(1),
            cores: allocation_only.then_some(Expr::Number(0)),
            hwthreads: None,
            limits: Limits::default(),
            gpus: 0,
            memory: None,
        };
        let mut contradiction = both_widths(table, None);
        let main = component(fields, defaults);
        let components = components(fields, main, &mut contradiction);
        let mut geometry = Self {
            components,
            limits,
            totals,
            tile,
            alternatives,
            allocation_only,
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
            queue: fields.get("queue", fields::queues),
            features: fields
                .get("features", list_of(fields::feature))
                .unwrap_or_default(),
            hosts: fields.get("hosts", fields::hosts),
            constraints: HostConstraint::read_all(fields),
            exclusive: fields.get("exclusive", flag).unwrap_or(false),
            contradiction,
        };
        geometry.may_crowd = geometry.filler().is_none();
        if let Some(total) = fields.get("total_memory", memory) {
            geometry.divide_total_memory(total);
        }
        geometry.check_fill(fields);
        geometry.check_process_count(fields);
        geometry.warn_of_unused_gpu_keys(fields);
        geometry.warn_of_unused_cores(fields);
        geometry
    }

    fn check_fill(&self, fields: &mut Fields<'_>) {
        let fillers = self
            .components
            .iter()
            .filter(|component| matches!(component.processes, Count::Fill(_)))
            .count();
        let has_total = TOTALS.iter().any(|key| fields.table.has(key));
        if fillers > 1 {
            let error = Diagnostic::error("more than one component has `processes = \"fill\"`")
                .hint("give all but one of them a number");
            fields.report(&["component"], error);
        } else if fillers == 1 && !has_total {
            let error = Diagnostic::error("`processes` is \"fill\", but there is no total to fill")
                .hint("add total_nodes, total_sockets, total_cores or total_hwthreads");
            fields.report(&["processes"], error);
        }
    }

    fn check_process_count(&self, fields: &mut Fields<'_>) {
        let processes: i64 = self
            .components
            .iter()
            .filter_map(|component| component.processes.fixed())
            .sum();
        if processes > MAX_PROCESSES.into() {
            let message =
                format!("the components have more `processes` than the limit of {MAX_PROCESSES}");
            let error = Diagnostic::error(message).hint("check the numbers");
            fields.report(&["component"], error);
        }
    }

    fn warn_of_unused_gpu_keys(&self, fields: &mut Fields<'_>) {
        for key in ["gpu_type", "processes_per_gpu", "gpu_visibility"] {
            if fields.table.has(key) && !self.wants_gpus() {
                let message = format!("`{key}` has no effect, as the job asks for no GPU");
                let warning =
                    Diagnostic::warning(message).hint("add gpus_per_process or gpus_per_node");
                fields.report(&[key], warning);
            }
        }
    }

    fn warn_of_unused_cores(&self, fields: &mut Fields<'_>) {
        for component in &self.components {
            let asks_for_cores = component.cores.is_some() && !component.floats();
            let counts_hwthreads = self.totals.hwthreads.is_some()
                || self.limits.hwthread.is_some()
                || component.limits.hwthread.is_some();
            if asks_for_cores && counts_hwthreads {
                let message = "`cores_per_process` has no effect: the job counts hwthreads, \
                               so ranks are bound to those";
                let warning = Diagnostic::warning(message).hint("use hwthreads_per_process");
                let keys = [
                    "cores_per_process",
                    "total_hwthreads",
                    "processes_per_hwthread",
                ];
                fields.report(&keys, warning);
            }
        }
    }
}

/// Every combination of the ranges that the totals and the tile list. There is at least one.
fn allocations(fields: &mut Fields<'_>) -> Vec<(Totals, Option<Tile>)> {
    let nodes = choices(fields, "total_nodes", total);
    let sockets = choices(fields, "total_sockets", total);
    let cores = choices(fields, "total_cores", total);
    let hwthreads = choices(fields, "total_hwthreads", total);
    let tiles = choices(fields, "tile_size", tile);
    let lengths = [
        nodes.len(),
        sockets.len(),
        cores.len(),
        hwthreads.len(),
        tiles.len(),
    ];
    let count = lengths.into_iter().fold(1, usize::saturating_mul);
    if count > MAX_ALTERNATIVES {
        let message = format!(
            "the totals and the tile allow more than {MAX_ALTERNATIVES} combinations of ranges"
        );
        let keys = [&TOTALS[..], &["tile_size"]].concat();
        fields.report(&keys, Diagnostic::error(message).hint("list fewer"));
    }

    let mut allocations = Vec::new();
    for combination in 0..count.min(MAX_ALTERNATIVES) {
        let mut rest = combination;
        let totals = Totals {
            nodes: pick(&nodes, &mut rest),
            sockets: pick(&sockets, &mut rest),
            cores: pick(&cores, &mut rest),
            hwthreads: pick(&hwthreads, &mut rest),
        };
        let tile = pick(&tiles, &mut rest);
        allocations.push((totals, tile));
    }
    allocations
}

/// The values that `key` lists. An absent key has the single choice `None`.
fn choices<T>(
    fields: &mut Fields<'_>,
    key: &str,
    read: fn(&Value) -> Result<T, ValueError>,
) -> Vec<Option<T>> {
    match fields.get(key, fields::some_of(list_of(read))) {
        Some(values) => values.into_iter().map(Some).collect(),
        None => vec![None],
    }
}

/// Takes the lowest digit off a mixed-radix number, and returns the choice that it stands for.
fn pick<T: Copy>(choices: &[T], number: &mut usize) -> T {
    let choice = choices[*number % choices.len()];
    *number /= choices.len();
    choice
}

/// The two keys, if `table` gives a rank's width both in cores and in hwthreads.
fn both_widths(table: &Table, component: Option<&str>) -> Option<[KeyPath; 2]> {
    let keys = [Key::CoresPerProcess, Key::HwthreadsPerProcess];
    if !keys.iter().all(|key| table.has(key.name())) {
        return None;
    }
    Some(keys.map(|key| KeyPath {
        component: component.map(String::from),
        key,
    }))
}

fn check_component_name(value: &Value, earlier: &[String]) -> Result<(), ValueError> {
    let name = word(value)?;
    if name.contains('.') {
        return Err(ValueError::new(
            "holds a dot",
            "use - or _, so that --set can name it",
        ));
    }
    if earlier.contains(&name) {
        return Err(ValueError::new(
            "is that of an earlier component",
            "choose another",
        ));
    }
    Ok(())
}

/// Reads each `[[component]]` with `main` as its defaults. A job without any has only `main`.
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
        fields.get("name", |value| check_component_name(value, &names));
        let name = component_name(names.len(), fields.table);
        names.push(name.clone());
        if contradiction.is_none() {
            *contradiction = both_widths(fields.table, Some(&name));
        }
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
    let mut cores = fields.get("cores_per_process", size(0, MAX_HWTHREADS));
    let mut hwthreads = fields.get("hwthreads_per_process", size(1, MAX_HWTHREADS));
    // The width is inherited as a whole, so giving either key replaces both.
    if cores.is_none() && hwthreads.is_none() {
        cores = inherited.cores;
        hwthreads = inherited.hwthreads;
    }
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
    let mut limits = Limits::default();
    if let Some(per_node) = fields.get("processes_per_node", node_limit) {
        limits.node = Some(per_node.processes);
        limits.exact = per_node.is_exact;
    }
    limits.socket = fields.get("processes_per_socket", limit);
    limits.numa = fields.get("processes_per_numa", limit);
    limits.core = fields.get("processes_per_core", limit);
    limits.hwthread = fields.get("processes_per_hwthread", limit);
    limits
}

fn limit(value: &Value) -> Result<Expr, ValueError> {
    size(1, MAX_PROCESSES_PER_NODE)(value)
}

/// The value of `processes_per_node`: `5` or `{ exactly = 5 }`.
struct NodeLimit {
    processes: Expr,
    is_exact: bool,
}

fn node_limit(value: &Value) -> Result<NodeLimit, ValueError> {
    let Value::Table(table) = value else {
        return Ok(NodeLimit {
            processes: limit(value)?,
            is_exact: false,
        });
    };
    match &table[..] {
        [only] if only.key == "exactly" => Ok(NodeLimit {
            processes: limit(&only.item.value)?,
            is_exact: true,
        }),
        _ => Err(ValueError::new(
            "is a table of other keys than `exactly`",
            "write 5 or { exactly = 5 }",
        )),
    }
}

fn expression(value: &Value) -> Result<Expr, ValueError> {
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

/// A reader of a number from `min` to `max`, or of an expression over a node's sizes.
fn size(min: u32, max: u32) -> impl Fn(&Value) -> Result<Expr, ValueError> {
    move |value| match expression(value)? {
        Expr::Number(number) => Ok(Expr::Number(within(number, min, max)?.into())),
        expr if expr.mentions(&|name| name == Name::Nodes) => Err(ValueError::new(
            "names `nodes`, which only `processes` may",
            "name a node's size, such as cores_per_node",
        )),
        expr => Ok(expr),
    }
}

fn processes(value: &Value) -> Result<Count, ValueError> {
    if matches!(value, Value::Text(text) if text.trim().eq_ignore_ascii_case("fill")) {
        return Ok(Count::FILL);
    }
    let hint = "for a number that follows the node's size, write \"fill\" and give a total";
    let (base, per_node) = expression(value)?
        .linear()
        .ok_or_else(|| ValueError::new("is not of the form a + b * nodes", hint))?;
    if per_node <= 0 {
        within(base.saturating_add(per_node), 1, MAX_PROCESSES)?;
    }
    within(base.saturating_abs(), 0, MAX_PROCESSES)?;
    within(per_node.saturating_abs(), 0, MAX_PROCESSES_PER_NODE)?;
    Ok(Count::Linear { base, per_node })
}

fn memory(value: &Value) -> Result<Bytes, ValueError> {
    match parsed(value)? {
        Bytes(0) => Err(ValueError::new("is zero", "give a size, or remove the key")),
        bytes => Ok(bytes),
    }
}

/// Reads a number from 1 to `max`, which may be written as an expression without names.
fn constant(value: &Value, max: u32) -> Result<u32, ValueError> {
    match expression(value)? {
        Expr::Number(number) => within(number, 1, max),
        _ => Err(ValueError::new("holds a name", "write a number")),
    }
}

/// Reads a number, or a table of `min`, `max` and, if `stepped`, `multiple_of`.
fn counts(value: &Value, limit: u32, stepped: bool) -> Result<Tile, ValueError> {
    let Value::Table(table) = value else {
        let range = Range::exactly(constant(value, limit)?.into());
        return Ok(Tile { range, step: 1 });
    };
    let hint = if stepped {
        "write 8 or { multiple_of = 8 }"
    } else {
        "write 4 or { min = 2, max = 4 }"
    };
    if table.is_empty() {
        return Err(ValueError::new("is an empty table", hint));
    }
    let mut min = 1;
    let mut max = UNBOUNDED;
    let mut step = 1;
    for entry in table.iter() {
        match entry.key.as_str() {
            "min" => min = constant(&entry.item.value, limit)?.into(),
            "max" => max = constant(&entry.item.value, limit)?.into(),
            "multiple_of" if stepped => step = constant(&entry.item.value, limit)?,
            other => {
                return Err(ValueError::new(
                    format!("has the unknown key `{other}`"),
                    hint,
                ));
            }
        }
    }
    if min > max {
        return Err(ValueError::new(
            format!("has min {min} above max {max}"),
            "swap them",
        ));
    }
    let range = Range { min, max };
    Ok(Tile { range, step })
}

fn total(value: &Value) -> Result<Range, ValueError> {
    Ok(counts(value, MAX_TOTAL, false)?.range)
}

fn tile(value: &Value) -> Result<Tile, ValueError> {
    counts(value, MAX_HWTHREADS, true)
}
