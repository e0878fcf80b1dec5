//! The options of each launcher.

use jobtile_core::diagnostic::Span;

use super::header::At;
use super::launch::{Amount, Block, Launch, Level, Starter, outer_threads};
use super::options::{Match, Style, Table};
use super::phrase::{Fact, Phrase};
use super::shell::{THREADS, Word};

/// Each option is called by its last name, which is the same for all launchers where it means the same.
const SRUN: Table = Table {
    style: Style::Getopt,
    options: "n,ntasks= c,cpus-per-task= N,nodes= tasks-per-node,ntasks-per-node= ntasks-per-socket= ntasks-per-core= cpu_bind,cpu-bind= \
        m,distribution= hint= threads-per-core= pack-group,het-group= O,overcommit w,x,F,r,nodelist,exclude,nodefile,relative,hosts= multi-prog \
        mpi= K,kill-on-bad-exit? l,label u,unbuffered v,verbose Q,quiet exact exclusive? overlap s,oversubscribe export= o,output= e,error= \
        i,input= J,job-name= D,chdir= t,time= p,partition= A,account= C,constraint= G,gpus= gpus-per-node= gpus-per-task= gpu-bind= gres= \
        mem= mem-per-cpu= mem-bind= cpu-freq= W,wait= E,preserve-env k,no-kill? container= container-image= container-mounts= pty bcast?",
};
const FLUX: Table = Table {
    style: Style::Getopt,
    options: "n,ntasks= c,cores-per-task,cpus-per-task= N,nodes= tasks-per-node,ntasks-per-node= taskmap,distribution= g,gpus-per-task= \
        x,exclusive o,setopt= S,setattr= t,time-limit= l,label-io u,unbuffered v,verbose env= output= error= input= cwd= job-name=",
};
const OPEN_MPI: Table = Table {
    style: Style::Words,
    options: "np,n,c,ntasks= N,npernode,ntasks-per-node= npersocket,ntasks-per-socket= pernode map-by= bind-to= rank-by= bynode byslot \
        bind-to-core bind-to-socket bind-to-none cpus-per-proc,cpus-per-rank= use-hwthread-cpus oversubscribe,overcommit x= gmca,mca== \
        hostfile,machinefile,default-hostfile,file= H,host,rf,rankfile,cpu-set,cpu-list,app,hosts= report-bindings display-map tag-output \
        allow-run-as-root v,verbose q,quiet prefix= wd,wdir= path= output-filename= stdin= timeout= display= prtemca==",
};
const HYDRA: Table = Table {
    style: Style::Words,
    options: "np,n,ntasks= ppn,perhost,ntasks-per-node= bind-to= map-by= rr,bynode f,hostfile,machinefile,machine,file= host,configfile,binding,hosts= \
        genv,env== genvall envall genvlist= envlist= l,prepend-rank print-rank-map v,verbose wdir= launcher= bootstrap= iface= rmk=",
};
const PALS: Table = Table {
    style: Style::Words,
    options: "np,n,ntasks= ppn,ntasks-per-node= d,depth,cpus-per-task= cpu-bind= hostfile,file= hosts= env,x= envall l,label no-transfer \
        mem-bind= gpu-bind= v,verbose wdir= line-buffer",
};
const APRUN: Table = Table {
    style: Style::WordsOrLetters,
    options: "n,ntasks= N,ntasks-per-node= d,cpus-per-task= j= S= cc= e= L= m= r= ss q b",
};
const JSRUN: Table = Table {
    style: Style::Getopt,
    options: "n,nrs= a,tasks_per_rs= c,cpu_per_rs= g,gpu_per_rs= r,rs_per_host= p,np,ntasks= b,bind= d,launch_distribution= l,latency_priority= E,env= M,smpiargs=",
};

/// The MPI whose launcher alone has one of these options.
pub fn mpi_of(words: &[Word]) -> Option<Starter> {
    let each = words
        .iter()
        .map(|word| word.value.start())
        .take_while(|word| !word.starts_with(['.', '/']));
    let told = |word: &str| match word.split('=').next()? {
        "--cpu-bind" | "--depth" | "--ppn" => Some(Starter::Pals),
        "-perhost" | "-print-rank-map" | "-rr" => Some(Starter::Intel),
        "-ppn" | "-genv" | "-env" | "-genvall" | "-f" => Some(Starter::Hydra),
        "--mca" | "-mca" | "-x" | "--map-by" | "--rankfile" | "--oversubscribe"
        | "--report-bindings" | "-npernode" | "--npernode" => Some(Starter::OpenMpi5),
        _ => None,
    };
    each.into_iter().find_map(told)
}

/// Whether two take the same options.
pub fn are_kin(a: Starter, b: Starter) -> bool {
    [
        [Starter::OpenMpi4, Starter::OpenMpi5],
        [Starter::Hydra, Starter::Intel],
    ]
    .iter()
    .any(|kin| kin.contains(&a) && kin.contains(&b))
}

fn level(word: &str) -> Option<Level> {
    Some(match word {
        "hwthread" | "thread" | "threads" => Level::Hwthread,
        "core" | "cores" | "depth" | "slot" => Level::Core,
        "l3cache" | "l3" => Level::L3,
        "numa" | "ldoms" => Level::Numa,
        "socket" | "sockets" | "package" => Level::Socket,
        "none" | "no" | "node" | "off" => Level::Node,
        _ => return None,
    })
}

/// As in `ppr:2:socket:PE=4`. Nothing if it is not understood.
fn map_by(launch: &mut Launch, value: &Phrase) -> Option<()> {
    let text = value.text()?.to_ascii_lowercase();
    let mut fields = text.split([':', ',']);
    let mut first = fields.next()?;
    if first == "ppr" {
        launch.ranks_a_place = Some(Amount::of(&fields.next()?.into()).known()?);
        first = fields.next()?;
    }
    launch.map = if first.is_empty() {
        None
    } else {
        Some(level(first)?)
    };
    launch.maps_slots = first == "slot";
    launch.is_cyclic = first == "node" && launch.ranks_a_place.is_none();
    for field in fields {
        match field.split_once('=') {
            Some(("pe", count)) => launch.block().cpus = Amount::of(&count.into()),
            None if field == "oversubscribe" => launch.oversubscribes = true,
            None if field == "hwtcpus" => launch.counts_hwthreads = Some(true),
            _ => return None,
        }
    }
    Some(())
}

fn bind_to(launch: &mut Launch, value: &Phrase) -> Option<()> {
    let text = value.text()?.to_ascii_lowercase();
    for field in text.split([':', ',']).filter(|field| {
        ![
            "v",
            "verbose",
            "q",
            "quiet",
            "overload-allowed",
            "if-supported",
        ]
        .contains(field)
    }) {
        match Amount::of(&field.into()) {
            Amount::Unknown => launch.bind = Some(level(field)?),
            count if matches!(launch.bind, Some(Level::Core | Level::Hwthread)) => {
                launch.block().cpus = count
            }
            _ => return None,
        }
    }
    Some(())
}

fn export(launch: &mut Launch, name: &str, value: Option<Word>) {
    if let Some(value) = value.as_ref().filter(|_| name == THREADS) {
        launch.block().threads = Some(At::new(outer_threads(&value.value), &value.span));
    }
    launch.exports.push((name.into(), value));
}

/// Nothing if the option places ranks in a way that is not followed.
fn apply(launch: &mut Launch, name: &str, values: &[Word], span: &Span) -> Option<()> {
    let value = values
        .first()
        .map(|word| word.value.clone())
        .unwrap_or_default();
    let (amount, text) = (Amount::of(&value), value.text());
    match name {
        "ntasks" => launch.block().ranks = amount,
        "cpus-per-task" | "cpus-per-rank" => launch.block().cpus = amount,
        "nodes" if value.is(Fact::Nodes) => {}
        "nodes" => launch.block().nodes = amount,
        "ntasks-per-node" => launch.block().ranks_a_node = amount,
        "pernode" => launch.block().ranks_a_node = Amount::Known(1),
        "ntasks-per-socket" => {
            (launch.map, launch.ranks_a_place) = (Some(Level::Socket), Some(amount.known()?))
        }
        "het-group" => launch.block().part = Some(value.number()?),
        "map-by" => map_by(launch, &value)?,
        "bind-to" | "cpu-bind" => bind_to(launch, &value)?,
        "bind-to-core" | "bind-to-socket" | "bind-to-none" => launch.bind = level(&name[8..]),
        "bynode" => (launch.map, launch.is_cyclic) = (Some(Level::Node), true),
        "byslot" => (launch.map, launch.maps_slots) = (Some(Level::Core), true),
        "rank-by" => (text? == "slot").then_some(())?,
        "distribution" => {
            let mut levels = text?.split([':', ',']);
            launch.is_cyclic = ["block", "*", "cyclic"].iter().position({
                let first = levels.next()?;
                move |known| *known == first
            })? == 2;
            launch.fills_sockets = levels.next() == Some("block");
        }
        "hint" => launch.counts_hwthreads = Some(text? == "multithread"),
        "threads-per-core" | "ntasks-per-core" => {
            launch.counts_hwthreads = Some(amount.known()? > 1)
        }
        "use-hwthread-cpus" => launch.counts_hwthreads = Some(true),
        "overcommit" => launch.oversubscribes = true,
        "file" => (value.is(Fact::HostLines) || value.is(Fact::HostCounts)).then_some(())?,
        "hosts" | "multi-prog" => return None,
        "x" => match value.start().split_once('=') {
            Some((name, _)) => export(
                launch,
                name,
                Some(Word {
                    value: value.after(name.len() + 1),
                    span: span.clone(),
                }),
            ),
            None => export(launch, value.start(), None),
        },
        "env" if values.len() == 2 => export(launch, value.start(), values.get(1).cloned()),
        "mca" if text == Some("hwloc_base_binding_policy") => {
            bind_to(launch, &values.get(1)?.value)?
        }
        "mca" if text == Some("rmaps_base_mapping_policy") => {
            map_by(launch, &values.get(1)?.value)?
        }
        "setopt" if let Some(how) = value.start().strip_prefix("cpu-affinity=") => {
            launch.bind = Some(if how == "per-task" {
                Level::Core
            } else {
                level(how)?
            })
        }
        _ => launch.others.push(span.clone()),
    }
    Some(())
}

fn from_environment(launch: &mut Launch) {
    let names: &[(&str, &str)] = match launch.starter {
        Starter::Srun => &[("SLURM_CPU_BIND", "cpu-bind"), ("SLURM_HOSTFILE", "hosts")],
        Starter::OpenMpi4 => &[
            ("OMPI_MCA_hwloc_base_binding_policy", "bind-to"),
            ("OMPI_MCA_rmaps_base_mapping_policy", "map-by"),
        ],
        _ => &[],
    };
    for (variable, option) in names {
        let Some((value, span)) = launch.command.setting(variable).cloned().zip(
            launch
                .command
                .variable(variable)
                .map(|own| own.span.clone()),
        ) else {
            continue;
        };
        if apply(
            launch,
            option,
            &[Word {
                value,
                span: span.clone(),
            }],
            &span,
        )
        .is_none()
        {
            launch.opaque = Some(span);
        }
    }
    if launch.starter == Starter::Intel {
        let setting = |name| {
            launch
                .command
                .setting(name)
                .map(|value| value.text().unwrap_or("?").to_ascii_lowercase())
        };
        match (
            setting("I_MPI_PIN").as_deref(),
            setting("I_MPI_PIN_DOMAIN").as_deref(),
        ) {
            (Some("0" | "off" | "no" | "disable"), _) => launch.bind = Some(Level::Node),
            (_, None | Some("auto")) => {}
            (_, Some("omp")) => {
                launch.block().cpus = launch.blocks[0]
                    .threads
                    .as_ref()
                    .map_or(Amount::Unstated, |threads| threads.value)
            }
            (_, Some(domain)) if level(domain).is_some() => launch.bind = level(domain),
            _ => {
                launch.opaque = launch
                    .command
                    .variable("I_MPI_PIN_DOMAIN")
                    .map(|own| own.span.clone())
            }
        }
    }
}

/// A variable whose value is not known, and whose name says that it holds options.
fn hides_options(word: &Word) -> bool {
    let name = word.span.text().to_ascii_uppercase();
    word.value.text().is_none()
        && name.trim_start_matches('"').starts_with('$')
        && !name.contains('/')
        && ["OPT", "ARG", "FLAG", "BIND"]
            .iter()
            .any(|part| name.contains(part))
}

/// `words` follow the launcher's `name`.
pub fn read(launch: &mut Launch, name: &str, mut words: &[Word]) {
    let table = match (launch.starter, name) {
        (Starter::Srun, _) => SRUN,
        (Starter::Flux, _) => FLUX,
        (Starter::OpenMpi4 | Starter::OpenMpi5, _) => OPEN_MPI,
        (Starter::Pals, _) => PALS,
        (_, "aprun") => APRUN,
        (_, "jsrun") => JSRUN,
        _ => HYDRA,
    };
    launch.block().program.clear();
    from_environment(launch);
    let mut sets = [1, 1, 0];
    while let [word, rest @ ..] = words {
        words = rest;
        let start = word.value.start();
        let is_option =
            launch.block().program.is_empty() && (start.starts_with('-') || hides_options(word));
        let found = if is_option && start.len() > 1 {
            table.find(start)
        } else {
            Match::Unknown
        };
        match found {
            _ if word.value.text() == Some(":") => {
                let first = &launch.blocks[0];
                let cpus = if launch.starter == Starter::Srun {
                    Amount::Unstated
                } else {
                    first.cpus
                };
                launch.blocks.push(Block {
                    threads: first.threads.clone(),
                    cpus,
                    ..Block::default()
                });
            }
            _ if !is_option => launch.block().program.push(word.clone()),
            _ if start == "--" => {}
            Match::Options(entries, attached) => {
                // What is attached may be wholly unknown, as in `-n$COUNT`.
                let attached = attached.or((word.value.text().is_none()).then_some(start.len()));
                let Some(entry) = entries.last() else {
                    continue;
                };
                let mut values = Vec::from_iter(attached.map(|at| Word {
                    value: word.value.after(at),
                    span: word.span.clone(),
                }));
                let (taken, rest) =
                    words.split_at(entry.values.saturating_sub(values.len()).min(words.len()));
                let span = taken
                    .last()
                    .map_or(word.span.clone(), |last| word.span.to(&last.span));
                values.extend_from_slice(taken);
                words = rest;
                if let Some(position) = ["nrs", "tasks_per_rs", "cpu_per_rs"]
                    .iter()
                    .position(|own| *own == entry.name())
                {
                    sets[position] = values
                        .first()
                        .and_then(|value| value.value.number::<u32>())
                        .unwrap_or(0)
                        .into();
                } else if apply(launch, entry.name(), &values, &span).is_none() {
                    launch.opaque = Some(span);
                }
            }
            _ if start.contains('=') => launch.others.push(word.span.clone()),
            // It may take the next word for its value.
            _ => {
                (launch.opaque, launch.block().ranks) = (
                    Some(word.span.clone()),
                    launch
                        .block()
                        .ranks
                        .known()
                        .map_or(Amount::Unknown, Amount::Known),
                )
            }
        }
    }
    if let ("jsrun", [sets @ (1..), each @ (1..), cpus]) = (name, sets) {
        let block = launch.block();
        (block.ranks, block.cpus) = (
            Amount::Known(block.ranks.known().unwrap_or(sets * each)),
            Amount::Known((cpus / each).max(1)),
        );
    }
    if launch.starter == Starter::Other {
        launch.opaque = Some(launch.span.clone());
    }
}
