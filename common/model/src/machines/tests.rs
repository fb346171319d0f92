use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::spec::{GpuAmount, Resources, Violation};

/// The words are the machine type, accelerator, count and partition, with `-` for none.
fn ask(words: &str) -> Result<Resources, Violation> {
    let word = |index| words.split(' ').nth(index).filter(|word| *word != "-");
    MachineTypes::default().resources(MachineRequest {
        machine_type: word(0).unwrap(),
        accelerator: word(1),
        count: word(2).map(|count| count.parse().unwrap()),
        partition: word(3),
    })
}

fn size(words: &str) -> String {
    let Resources { cpu, memory, gpu, .. } = ask(words).unwrap();
    let gpu = gpu.map_or("no GPU".into(), |gpu| gpu.to_string());
    format!("{} CPU, {}, {gpu}", cpu.unwrap(), memory.unwrap())
}

#[test]
fn a_replica_takes_its_gpus_part_of_the_machine() {
    for (words, expected) in [
        ("n1-standard-2", "2 CPU, 7.5Gi, no GPU"),
        ("N2-HIGHMEM-128", "128 CPU, 864Gi, no GPU"),
        ("a2-highgpu-2g", "24 CPU, 170Gi, 2 a100-40gb GPUs"),
        ("a2-highgpu-16g NVIDIA_TESLA_A100", "96 CPU, 1360Gi, 16 a100-40gb GPUs"),
        ("a3-highgpu-8g nvidia-h100-80gb 1", "26 CPU, 234Gi, 1 h100-80gb GPU"),
        ("a3-megagpu-8g NVIDIA_H100_MEGA_80GB 3", "78 CPU, 702Gi, 3 h100-80gb GPUs"),
        ("a3-highgpu-8g - 1 1g.10gb", "3.714 CPU, 33.4Gi, one h100-80gb 1g.10gb partition"),
        ("g4-standard-96 - - 2g.48gb", "24 CPU, 90Gi, one rtx-pro-6000 2g.48gb partition"),
        ("g2-standard-32", "32 CPU, 128Gi, 1 l4 GPU"),
        ("n1-highcpu-4 NVIDIA_TESLA_T4", "4 CPU, 3.6Gi, 1 t4 GPU"),
        ("n1-standard-32 nvidia-tesla-v100 4", "32 CPU, 120Gi, 4 v100 GPUs"),
    ] {
        assert_eq!(size(words), expected, "{words}");
    }
}

#[test]
fn a_refusal_names_what_is_wrong_and_what_is_allowed() {
    for (words, key, part) in [
        ("n1-standrad-4", "machineType", "did you mean n1-standard-4"),
        ("a4x-highgpu-8g", "machineType", "a4x-highgpu-4g"),
        ("huge", "machineType", "no machine type huge; `berth machine-types`"),
        ("\u{1b}[2J", "machineType", "is not the name of a machine type"),
        ("ct5lp-hightpu-4t", "machineType", "TPU"),
        ("ct6e-standard-1t", "machineType", "TPU"),
        ("n1-standard-4 TPU_V2 8", "type", "TPU"),
        ("e2-standard-4 t4 1", "type", "takes no GPUs"),
        ("e2-standard-4 - 1", "count", "takes no GPUs"),
        ("a3-highgpu-8g NVIDIA_L4 1", "type", "has h100-80gb GPUs, not l4"),
        ("a3-highgpu-8g - 9", "count", "from 1 to 8"),
        ("a3-highgpu-8g - 0", "count", "from 1 to 8"),
        ("a3-highgpu-8g - 2 1g.10gb", "count", "must be 1"),
        ("a3-highgpu-8g - - 8g.80gb", "mig", "1g to 7g"),
        ("a3-highgpu-8g - - half", "mig", "like 1g.10gb"),
        ("g2-standard-8 - - 1g.10gb", "mig", "no GPUs with MIG"),
        ("n1-standard-8 t4 1 1g.10gb", "mig", "no GPUs with MIG"),
        ("n1-standard-8 - 1", "type", "p100, p4, t4 or v100"),
        ("n1-standard-8 NVIDIA_TESLA_K80 1", "type", "p100, p4, t4 or v100"),
        ("n1-standard-8 t4 3", "count", "1, 2 or 4 t4"),
        ("n1-standard-16 v100 1", "count", "2, 4 or 8 v100"),
        ("n1-highmem-32 p4", "count", "2 or 4 p4"),
    ] {
        let Violation { path, message } = ask(words).unwrap_err();
        assert!(path.last().unwrap() == key && message.contains(part), "{words}: {message}");
    }
}

#[test]
fn each_accelerator_matches_the_name_that_nvml_gives_its_card() {
    for (words, in_nvml) in [
        ("n1-standard-4 NVIDIA_TESLA_P4", "Tesla P4"),
        ("n1-standard-4 NVIDIA_TESLA_P100", "Tesla P100-PCIE-16GB"),
        ("n1-standard-4 NVIDIA_TESLA_V100", "Tesla V100-SXM2-16GB"),
        ("n1-standard-4 NVIDIA_TESLA_T4", "Tesla T4"),
        ("g2-standard-4 NVIDIA_L4", "NVIDIA L4"),
        ("a2-highgpu-1g NVIDIA_TESLA_A100", "NVIDIA A100-SXM4-40GB"),
        ("a2-ultragpu-1g NVIDIA_A100_80GB", "NVIDIA A100-SXM4-80GB"),
        ("a3-edgegpu-8g NVIDIA_H100_80GB", "NVIDIA H100 80GB HBM3"),
        ("a3-megagpu-8g NVIDIA_H100_MEGA_80GB", "NVIDIA H100 80GB HBM3"),
        ("a3-ultragpu-8g NVIDIA_H200_141GB", "NVIDIA H200"),
        ("a4-highgpu-8g NVIDIA_B200", "NVIDIA B200"),
        ("a4x-highgpu-4g NVIDIA_GB200", "NVIDIA GB200"),
        ("g4-standard-48 NVIDIA_RTX_PRO_6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
    ] {
        assert_eq!(ask(words).unwrap().gpu.unwrap().kind, in_nvml.parse().ok(), "{words}");
    }
}

#[test]
fn in_me_west1_an_n1_needs_t4_gpus() {
    let is_allowed = |words, location| check_location(&ask(words).unwrap(), location).is_ok();
    assert!(
        !is_allowed("n1-standard-2", "me-west1") && !is_allowed("n1-standard-2 p4", "me-west1")
    );
    assert!(is_allowed("n1-standard-2 t4", "me-west1") && is_allowed("e2-standard-2", "me-west1"));
    assert!(is_allowed("n1-standard-2", "us-central1"));
}

#[test]
fn an_added_type_can_stand_in_for_a_built_in_one_and_the_default_cannot_vanish() {
    let mut types = MachineTypes::default();
    let name = |text: &str| text.parse::<Name>().unwrap();
    let add = |text| {
        let (cpu, memory) = (Cpu(500), Memory::gib(1));
        MachineChange::Add(MachineType { name: name(text), cpu, memory, gpus: Gpus::None })
    };
    let remove = |text| MachineChange::Remove(name(text));
    let count = types.all().count();
    assert!(types.change(remove("n1-standard-2")).unwrap_err().to_string().contains("built in"));
    types.change(add("n1-standard-2")).unwrap();
    assert_eq!((types.find("n1-standard-2").unwrap().cpu, types.all().count()), (Cpu(500), count));
    types.change(remove("n1-standard-2")).unwrap();
    assert_eq!(types, MachineTypes::default());

    assert!(types.change(MachineChange::SetAutomatic(name("tiny"))).is_err());
    types.change(add("tiny")).unwrap();
    types.change(MachineChange::SetAutomatic(name("tiny"))).unwrap();
    assert!(types.change(remove("tiny")).unwrap_err().to_string().contains("is the default"));
    assert_eq!(types.automatic(), "tiny");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_request_gets_more_than_its_machine(
        machine in prop::sample::select(catalogue::BUILT_IN.clone()),
        accelerator in prop::option::weighted(0.3, "t4|v100|h100|l4|\\PC{0,4}"),
        count in prop::option::of(prop_oneof![0..10u32, any::<u32>()]),
        partition in prop::option::weighted(0.3, "[0-9]{1,3}g\\.10gb"),
    ) {
        let (accelerator, partition) = (accelerator.as_deref(), partition.as_deref());
        let request =
            MachineRequest { machine_type: machine.name.as_str(), accelerator, count, partition };
        if let Ok(Resources { cpu, memory, gpu, .. }) = MachineTypes::default().resources(request) {
            prop_assert!((Cpu(1)..=machine.cpu).contains(&cpu.unwrap()));
            prop_assert!((Memory(1)..=machine.memory).contains(&memory.unwrap()));
            let cards = gpu.map(|it| if let GpuAmount::Whole(count) = it.amount { count } else { 1 });
            prop_assert!(count.is_none() || count == cards);
        }
    }
}
