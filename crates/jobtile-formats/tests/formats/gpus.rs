//! The GPUs that ranks get on machines as they really are.

use std::collections::BTreeMap;

use jobtile_core::topology::Gpu;
use jobtile_formats::hardware::gpu::{self, Devices, Inherited};
use jobtile_formats::hardware::sysfs::Files;

const NVIDIA: (&str, &str) = ("0x030200", "0x10de");
const GEFORCE: (&str, &str) = ("0x030000", "0x10de");
const RADEON: (&str, &str) = ("0x030000", "0x1002");
const INSTINCT: (&str, &str) = ("0x038000", "0x1002");
const ARC: (&str, &str) = ("0x030000", "0x8086");
const INTEL_OTHER: (&str, &str) = ("0x038000", "0x8086");
const RYZEN_USB: (&str, &str) = ("0x0c0330", "0x1022");

#[derive(Clone, Default)]
struct Machine(BTreeMap<String, String>);

impl Files for Machine {
    fn read(&self, path: &str) -> Option<String> {
        self.0.get(path).cloned()
    }

    fn list(&self, path: &str) -> Vec<String> {
        let below = self.0.keys().filter_map(|file| {
            file.strip_prefix(path)?
                .strip_prefix('/')?
                .split('/')
                .next()
        });
        let mut names: Vec<String> = below.map(String::from).collect();
        names.dedup();
        names
    }
}

impl Machine {
    /// The device at position N is near the CPU N.
    fn of(devices: &[(&str, (&str, &str))]) -> Self {
        let mut machine = Self::default();
        for (position, (address, (class, vendor))) in devices.iter().enumerate() {
            for (name, value) in [
                ("class", *class),
                ("vendor", vendor),
                ("local_cpulist", &position.to_string()),
            ] {
                machine = machine.with(
                    &format!("/sys/bus/pci/devices/0000:{address}/{name}"),
                    value,
                );
            }
        }
        machine
    }

    fn of_four(device: (&str, &str)) -> Self {
        Self::of(&["1a:00.0", "2a:00.0", "3a:00.0", "4a:00.0"].map(|address| (address, device)))
    }

    fn with(mut self, path: &str, text: &str) -> Self {
        self.0.insert(path.into(), text.into());
        self
    }

    fn visible(&self, variables: &str) -> (Vec<Gpu>, Devices) {
        let value = |name: &str| {
            variables
                .split(' ')
                .find_map(|setting| setting.strip_prefix(name)?.strip_prefix('='))
        };
        let inherited = Inherited::read(|name| value(name).map(String::from));
        let cpus = "0-7".parse().unwrap();
        Devices::visible(
            &gpu::find(self, &cpus, inherited.maker()),
            &cpus,
            &inherited,
            &[],
            false,
        )
    }

    /// For each visible GPU, the variable that shows it and the CPUs near it.
    fn ranks(&self, variables: &str) -> Vec<String> {
        let (gpus, devices) = self.visible(variables);
        let mut ranks = Vec::new();
        for gpu in &gpus {
            let (name, value) = devices.variables(&[gpu.index]).pop().unwrap();
            let runtime = name.split('_').next().unwrap();
            ranks.push(format!("{runtime}={value} near {}", gpu.near));
        }
        ranks
    }
}

#[test]
fn integrated_graphics_and_display_chips_give_way_to_cards() {
    assert_eq!(
        Machine::of(&[("00:02.0", INTEL_OTHER), ("01:00.0", GEFORCE)]).ranks(""),
        ["CUDA=0 near 1"]
    );
    assert_eq!(
        Machine::of(&[("01:00.0", GEFORCE), ("0c:00.0", RADEON)]).ranks(""),
        ["CUDA=0 near 0"]
    );
    let server = Machine::of(&[
        ("01:03.0", RADEON),
        ("3b:00.0", NVIDIA),
        ("af:00.0", NVIDIA),
    ]);
    assert_eq!(server.ranks(""), ["CUDA=0 near 1", "CUDA=1 near 2"]);
    let ryzen = Machine::of(&[
        ("03:00.0", RADEON),
        ("03:00.3", RYZEN_USB),
        ("0c:00.0", RADEON),
    ]);
    assert_eq!(ryzen.ranks(""), ["ROCR=1 near 2"]);
    assert_eq!(
        Machine::of(&[("00:02.0", ARC), ("03:00.0", ARC)]).ranks(""),
        ["ZE=1 near 1"]
    );
    assert!(Machine::of(&[("00:02.0", ARC)]).ranks("").is_empty());
    let console = Machine::of(&[("01:03.0", RADEON)])
        .with("/sys/bus/pci/devices/0000:01:03.0/device", "0x515e");
    assert!(console.ranks("").is_empty());
}

fn with_nvidia_driver(minors: [u32; 4]) -> Machine {
    let mut machine = Machine::of_four(NVIDIA);
    for (bus, minor) in ["1a", "2a", "3a", "4a"].iter().zip(minors) {
        let text = format!(
            "Model: \t\t Tesla\nGPU UUID: \t GPU-{bus}000000-1111\nDevice Minor: \t {minor}\n"
        );
        machine = machine.with(
            &format!("/proc/driver/nvidia/gpus/0000:{bus}:00.0/information"),
            &text,
        );
    }
    machine
}

#[test]
fn a_container_has_only_the_gpus_whose_files_it_has() {
    assert_eq!(
        with_nvidia_driver([2, 3, 0, 1])
            .with("/dev/nvidia0", "")
            .ranks(""),
        ["CUDA=0 near 2"]
    );
    assert_eq!(
        Machine::of_four(NVIDIA)
            .with("/dev/nvidia3", "")
            .ranks("CUDA_VISIBLE_DEVICES=0,1"),
        ["CUDA=0 near 3"]
    );
    assert!(with_nvidia_driver([0, 1, 2, 3]).ranks("").is_empty());
    assert_eq!(
        Machine::default()
            .with("/dev/nvidia5", "")
            .with("/dev/nvidiactl", "")
            .ranks(""),
        ["CUDA=0 near 0-7"]
    );
}

#[test]
fn names_stay_as_allocated_and_locality_is_claimed_only_where_it_is_known() {
    let host = |minors| with_nvidia_driver(minors).with("/usr/bin/nvidia-modprobe", "");
    let by_uuid = "CUDA_VISIBLE_DEVICES=GPU-4a000000,GPU-2a000000-1111";
    assert_eq!(
        host([0, 1, 2, 3]).ranks(by_uuid),
        ["CUDA=GPU-4a000000 near 3", "CUDA=GPU-2a000000-1111 near 1"]
    );
    assert_eq!(
        host([0, 1, 2, 3]).ranks("CUDA_VISIBLE_DEVICES=MIG-x"),
        ["CUDA=MIG-x near 0-7"]
    );
    let confined = "CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=2";
    assert_eq!(host([0, 1, 2, 3]).ranks(confined), ["CUDA=0 near 2"]);
    assert_eq!(host([2, 3, 0, 1]).ranks(confined), ["CUDA=0 near 0-7"]);
    assert!(host([0, 1, 2, 3]).ranks("CUDA_VISIBLE_DEVICES=").is_empty());
}

#[test]
fn amds_variables_stack() {
    let both = ["ROCR=2 near 2", "ROCR=3 near 3"];
    for (variables, ranks) in [
        (
            "ROCR_VISIBLE_DEVICES=2,3 CUDA_VISIBLE_DEVICES=0,1",
            &both[..],
        ),
        ("ROCR_VISIBLE_DEVICES=2,3 CUDA_VISIBLE_DEVICES=2,3", &both),
        ("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1", &both[1..]),
        (
            "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=0,5",
            &both[..1],
        ),
        ("HIP_VISIBLE_DEVICES=3", &both[1..]),
    ] {
        assert_eq!(
            Machine::of_four(INSTINCT).ranks(variables),
            ranks,
            "{variables}"
        );
    }
}

#[test]
fn rocr_counts_in_the_order_of_its_driver() {
    let mut machine = Machine::of_four(INSTINCT).with(
        "/sys/class/kfd/kfd/topology/nodes/0/properties",
        "simd_count 0",
    );
    for (node, bus) in [(1, 0x3a), (2, 0x1a), (3, 0x4a), (4, 0x2a)] {
        let text = format!(
            "simd_count 440\nlocation_id {}\ndomain 0\ndrm_render_minor {}\n",
            bus << 8,
            127 + node
        );
        machine = machine.with(
            &format!("/sys/class/kfd/kfd/topology/nodes/{node}/properties"),
            &text,
        );
    }
    let machine = machine
        .with("/dev/dri/renderD128", "")
        .with("/dev/dri/renderD131", "");
    assert_eq!(machine.ranks(""), ["ROCR=0 near 2", "ROCR=1 near 1"]);
}

#[test]
fn a_flat_hierarchy_stays_and_makes_a_gpu_of_each_tile() {
    let mut machine = Machine::of(&[("18:00.0", INTEL_OTHER), ("42:00.0", INTEL_OTHER)]);
    for tile in [
        "18:00.0/tile0",
        "18:00.0/tile1",
        "42:00.0/drm/card1/gt/gt0",
        "42:00.0/drm/card1/gt/gt1",
    ] {
        machine = machine.with(&format!("/sys/bus/pci/devices/0000:{tile}/id"), "");
    }
    let flat = "ZE_FLAT_DEVICE_HIERARCHY=FLAT";
    assert_eq!(
        machine.ranks(flat),
        ["ZE=0 near 0", "ZE=1 near 0", "ZE=2 near 1", "ZE=3 near 1"]
    );
    let overwrites = |variables| {
        machine
            .visible(variables)
            .1
            .variables(&[0])
            .iter()
            .any(|(_, value)| value == "COMPOSITE")
    };
    assert!(overwrites("") && !overwrites(flat));
}

#[test]
fn another_makers_gpus_stay_hidden() {
    let machine = Machine::of(&[("01:00.0", GEFORCE), ("0c:00.0", RADEON)]);
    let unsets_rocr = |variables| {
        machine
            .visible(variables)
            .1
            .to_unset()
            .any(|name| name == "ROCR_VISIBLE_DEVICES")
    };
    assert!(
        !unsets_rocr("ROCR_VISIBLE_DEVICES=")
            && unsets_rocr("ROCR_VISIBLE_DEVICES=0 CUDA_VISIBLE_DEVICES=0")
    );
    assert_eq!(machine.ranks("ROCR_VISIBLE_DEVICES=0"), ["ROCR=0 near 1"]);
}
