"""Batch prediction jobs, on local files."""

import pytest
from google.api_core import exceptions
from google.cloud import aiplatform, aiplatform_v1, aiplatform_v1beta1
from support import (
    SMALL,
    berth,
    client,
    deployments,
    output,
    parent,
    project,
    refused,
    until,
    upload,
    write_lines,
)

State = aiplatform_v1.JobState


@pytest.fixture
def folder(tmp_path):
    berth("project", "root", project(), f"file://{tmp_path}")
    tmp_path.chmod(0o777)
    return tmp_path


def submit(folder, source, **options):
    return aiplatform.BatchPredictionJob.submit(
        job_display_name="job",
        model_name=upload(),
        gcs_source=source,
        gcs_destination_prefix=f"file://{folder}/out",
        **options,
    )


def test_a_job_predicts_every_line_and_frees_its_replicas(folder):
    write_lines(folder / "a.jsonl", [[n] for n in range(100)])
    write_lines(folder / "b.jsonl", ["推論", {"bad": 1}])
    job = upload("echo").batch_predict(
        "job",
        gcs_source=f"file://{folder}/*.jsonl",
        gcs_destination_prefix=f"file://{folder}/out",
        machine_type=SMALL,
        starting_replica_count=2,
        batch_size=8,
        model_parameters={"k": 1},
        labels={"team": "a"},
    )
    assert job.state == State.JOB_STATE_SUCCEEDED
    assert job.output_info.gcs_output_directory.startswith(
        f"file://{folder}/out/prediction-echo-"
    )
    stats = job.completion_stats
    assert (stats.successful_count, stats.failed_count) == (101, 1)
    expected = [[n] for n in range(100)] + ["推論"]
    expected = [{"instance": it, "prediction": it} for it in expected]
    assert sorted(output(job, "results"), key=str) == sorted(expected, key=str)
    assert [it["instance"] for it in output(job, "errors")] == [{"bad": 1}]
    assert job.create_time <= job.start_time <= job.end_time
    until(lambda: not deployments())

    find = aiplatform.BatchPredictionJob.list
    succeeded = 'state="JOB_STATE_SUCCEEDED" AND labels.team=a'
    assert [it.name for it in find(filter=succeeded)] == [job.name]
    assert find(filter='state="JOB_STATE_RUNNING"') == []
    job.delete()
    assert find() == []


def test_a_job_reads_csv_and_needs_no_machine_type(folder):
    (folder / "in.csv").write_text('size,name\r\n1.5,"a, b"\r\n')
    job = submit(folder, f"file://{folder}/in.csv", instances_format="csv")
    until(job.done)
    assert [it["prediction"] for it in output(job, "results")] == [[1.5, "a, b"]]


def test_a_low_level_job_keys_its_results(folder):
    source = write_lines(folder / "in", [{"id": "k1", "x": 5}])
    jobs = client("Job", aiplatform_v1beta1)
    job = {
        "display_name": "keyed",
        "model": upload().resource_name,
        "input_config": {"instances_format": "jsonl", "gcs_source": {"uris": [source]}},
        "instance_config": {"instance_type": "object", "key_field": "id"},
        "output_config": {
            "predictions_format": "jsonl",
            "gcs_destination": {"output_uri_prefix": f"file://{folder}/out"},
        },
        "dedicated_resources": {"machine_spec": {"machine_type": SMALL}},
    }
    name = jobs.create_batch_prediction_job(
        parent=parent(), batch_prediction_job=job
    ).name
    until(lambda: jobs.get_batch_prediction_job(name=name).end_time)
    job = jobs.get_batch_prediction_job(name=name)
    assert output(job, "results") == [{"key": "k1", "prediction": {"x": 5}}]


def test_a_running_job_is_cancelled(folder):
    source = write_lines(folder / "in", [{"gate": f"{folder}/never"}])
    job = submit(folder, source, machine_type=SMALL)
    until(lambda: job.state == State.JOB_STATE_RUNNING)
    with refused(exceptions.FailedPrecondition):
        job.delete()
    job.cancel()
    until(lambda: job.state == State.JOB_STATE_CANCELLED)
    until(lambda: not deployments())


def test_a_job_that_cannot_run_says_why(folder):
    with refused(exceptions.InvalidArgument, "generateExplanation"):
        submit(folder, f"file://{folder}/in", generate_explanation=True)
    with refused(exceptions.InvalidArgument, "instancesFormat"):
        submit(folder, f"file://{folder}/in", instances_format="tf-record")
    job = submit(folder, f"file://{folder}/absent", machine_type=SMALL)
    until(job.done)
    assert job.state == State.JOB_STATE_FAILED
    assert "absent" in job.error.message
