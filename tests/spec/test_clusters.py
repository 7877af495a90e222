from tests.spec.support import entry, job_of, plan_of, refused


def test_settings_are_kept_and_change_no_result() -> None:
    plan = plan_of(
        entry("slurm: {qos: low, mode: Jobs}", "slurm: {time_factor: '1.5'}\nbeaker: {image: a/b}")
    )
    assert (plan.slurm, plan.beaker) == ({"time_factor": 1.5}, {"image": "a/b"})
    assert plan.jobs[0].slurm == {"qos": "low", "mode": "jobs"}
    assert plan.jobs[0].fingerprint == job_of("run: x").fingerprint


def test_mistakes() -> None:
    refused(entry("slurm: {mode: aray}"), "did you mean 'array'", line=3)
    refused(entry("slurm: {time_factor: 0}"), "not above 0")
    refused(entry("beaker: {imgae: a}"), "did you mean 'image'")
