"""Ray Serve's side of wake.py, which runs it with Ray's own Python, in its namespaces.

For each line `SECONDS` that it reads, it waits until a deployment that loads for that
long is at zero, and writes `asleep`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from clusters import LOOPBACK, until
from harness import ISOLATED
from wake_server import load

PORT = 8000
HEAD = f"{LOOPBACK}:6379"
# These, and the bootstrap file, keep Ray from reporting usage and probing its network.
PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
TUNED = {
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.02",
    "RAY_SERVE_ROUTER_RETRY_MAX_BACKOFF_S": "0.025",
    "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
    "RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
    "RAY_preload_python_modules": "ray.serve",
}
AUTOSCALING = {
    "min_replicas": 0,
    "initial_replicas": 0,
    "max_replicas": 1,
    "upscale_delay_s": 0,
    "downscale_delay_s": 1,
    "downscale_to_zero_delay_s": 1,
    "metrics_interval_s": 0.5,
    "look_back_period_s": 1,
}
QUIET = {"enable_access_log": False, "log_level": "WARNING"}


class Model:
    def __init__(self, seconds: float) -> None:
        self.loaded = load(seconds)

    async def __call__(self, _request: object) -> float:
        return self.loaded


def start_head(home: Path) -> None:
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    bench = str(Path(__file__).resolve().parent)
    os.environ.update(PRIVATE | TUNED, HOME=str(home), PYTHONPATH=bench)
    ray, log = Path(sys.executable).with_name("ray"), home / "head.log"
    subprocess.run(
        [ray, "get-auth-token", "--generate"], check=True, capture_output=True
    )
    flags = [
        "--head",
        "--block",
        "--disable-usage-stats",
        "--include-dashboard=false",
        f"--node-ip-address={LOOPBACK}",
        "--object-store-memory=100000000",
        f"--temp-dir={home}/t",
    ]
    with log.open("w") as file:
        subprocess.Popen([ray, "start", *flags], stdout=file, stderr=file)
    until("Ray runs", lambda: "Ray runtime started" in log.read_text() or None)


def main() -> None:
    if ISOLATED not in os.environ:
        raise SystemExit("run wake.py instead")
    start_head(Path.cwd())
    # Ray reads its variables as it is imported.
    import ray  # type: ignore[import-not-found]

    ray.init(address=HEAD, log_to_driver=False, logging_level="ERROR")
    from ray import serve

    serve.start(http_options={"host": LOOPBACK, "port": PORT}, logging_config=QUIET)
    deployment = serve.deployment(
        Model,
        autoscaling_config=AUTOSCALING,
        graceful_shutdown_wait_loop_s=0.1,
        ray_actor_options={"num_cpus": 0},
        logging_config=QUIET,
    )
    deployed = None
    for line in sys.stdin:
        if line != deployed:
            serve.run(deployment.bind(float(line)), name="m")
            deployed = line
        application = serve.status().applications["m"]
        while any(application.deployments["Model"].replica_states.values()):
            time.sleep(0.3)
            application = serve.status().applications["m"]
        print("asleep", flush=True)


if __name__ == "__main__":
    main()
