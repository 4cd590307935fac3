import re


def test_the_demo_runs_the_main_job(run):
    status, text, _ = run("demo")
    assert status == 0
    assert "x·log(x/μ) − x + μ" in text
    assert "-1989.946" in text
    assert float(re.search(r"PyMC's log-density and ours is (\S+)\.", text)[1]) < 1e-9
