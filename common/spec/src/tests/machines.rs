use berth_model::units::{Cpu, Memory};

use super::{SMALLEST, assert_refused_after, read};

#[test]
fn a_machine_type_gives_the_size_and_gpu_chooses_a_part_of_it() {
    for (rest, cores, gpu) in [
        ("a3-highgpu-8g", 208, "8 h100-80gb GPUs"),
        ("a3-highgpu-8g, gpu: {type: h100}", 208, "8 h100-80gb GPUs"),
        ("a3-highgpu-8g, gpu: 2", 52, "2 h100-80gb GPUs"),
        ("a3-highgpu-8g, gpu: {mig: 7g.80gb}", 26, "one h100-80gb 7g.80gb partition"),
        ("n1-standard-4, gpu: {type: t4, count: 2}", 4, "2 t4 GPUs"),
    ] {
        let text = format!("{SMALLEST}resources: {{machineType: {rest}}}");
        let resources = read(&text).remove(0).template.resources;
        assert_eq!(resources.cpu, Some(Cpu::cores(cores)));
        assert_eq!(resources.gpu.unwrap().to_string(), gpu);
    }
    let text = "name: a\nimage: i\nresources: {machineType: e2-standard-2, sharedMemory: 1Gi}";
    assert_eq!(read(text)[0].template.resources.shared_memory, Some(Memory::gib(1)));
}

#[test]
fn what_a_machine_type_rules_out_is_refused_once() {
    assert_refused_after(
        &format!("{SMALLEST}resources:\n  machineType: "),
        &[
            ("g2-standart-8", "did you mean g2-standard-8"),
            ("[g2-standard-8]", "resources.machineType"),
            ("g2-standard-8\n  cpu: 2", "resources.cpu: machineType sets the size"),
            ("g2-standard-8\n  memory: 2Gi", "resources.memory: machineType sets the size"),
            ("g2-standard-8\n  gpu: {share: 0.5}", "gpu.share: machineType sets the size"),
            ("g2-standard-8\n  gpu: 2", "must be from 1 to 1"),
            ("g2-standard-8\n  gpu: {count: many}", "resources.gpu.count"),
            ("n1-standard-8\n  gpu: {}", "name a type, or remove gpu"),
            ("a4x-highgpu-4g\nscaling: {min: 17}", "scaling.min: must be at least 18"),
        ],
    );
    let scaling = "scaling: {max: 2, utilization: {gpu: 50}}\n";
    let cases = [("resources: {machineType: l4}", "no machine type l4")];
    assert_refused_after(&format!("{SMALLEST}{scaling}"), &cases);
}
