"""A job of 100,000 lines in the folder DATA, followed on the scheduler at FOLLOWER.

It stops at two gates, where the test that runs this kills a replica and then the leader.
"""

import os
from pathlib import Path

from google.cloud import aiplatform
from support import SMALL, berth, output, project, upload, write_lines

DATA = Path(os.environ["DATA"])


def test_every_line_is_accounted_for_once():
    aiplatform.init(project=project(), api_endpoint=os.environ["FOLLOWER"])
    berth("project", "trust", project())
    berth("project", "root", project(), f"file://{DATA}")
    lines = [{"n": n} for n in range(100_000)]
    bad = range(500, len(lines), 10_000)
    for n in bad:
        lines[n]["bad"] = True
    lines[30_000]["gate"], lines[70_000]["gate"] = f"{DATA}/replica", f"{DATA}/leader"

    job = upload().batch_predict(
        gcs_source=write_lines(DATA / "in.jsonl", lines),
        gcs_destination_prefix=f"file://{DATA}/out",
        machine_type=SMALL,
        starting_replica_count=2,
    )

    results, errors = output(job, "results"), output(job, "errors")
    assert all(it["prediction"] == it["instance"] for it in results)
    assert sorted(it["instance"]["n"] for it in errors) == list(bad)
    numbers = sorted(it["instance"]["n"] for it in results + errors)
    assert numbers == list(range(len(lines)))
    stats = job.completion_stats
    assert (stats.successful_count, stats.failed_count) == (len(results), len(errors))
