"""A job removes and replaces only its folder's own files, and writes alone."""

import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from toys import valuefn

import valuefn as vf
from valuefn.store import files

WALK = "valuefn/RandomWalk5-v0"
STORED = Path(__file__).parents[1] / "stored/format-1"
LOG = "episode,state,reward,terminated\n" + "".join(f"{k},a,{k},0\n{k},b,1,1\n" for k in range(6))
JOBS = {
    "fit": lambda **where: vf.fit("log.csv", lam=1, **where),
    "train": lambda **where: vf.train(WALK, steps=50, **where),
    "sweep": lambda **where: vf.sweep(WALK, {}, runs=1, steps=50, workers=1, **where),
    "analyze": lambda **where: vf.analyze(WALK, **where),
}
WRITTEN = {
    "fit": {"model.safetensors"},
    "analyze": {"model.safetensors"},
    "train": {"model.safetensors", "checkpoint.safetensors", "curve.csv"},
    "sweep": {"runs.jsonl", "results.csv"},
}
NAMES = {"settings.json", "result.json", "report.html", "values.png"}.union(*WRITTEN.values())


@pytest.fixture(autouse=True)
def log(in_empty_folder):
    Path("log.csv").write_text(LOG)


def visible(folder):
    return {path.name for path in Path(folder).glob("[!.]*")}


@pytest.mark.parametrize("job", JOBS)
def test_a_file_of_the_users_survives_whatever_its_name(job):
    for name in NAMES:
        mine = Path(f"with {name}", name)
        mine.parent.mkdir()
        mine.write_text('{"mine": true}')
        if name in {"settings.json", "result.json", *WRITTEN[job]}:
            with pytest.raises(vf.InputError, match=f"{name} was not written by"):
                JOBS[job](out=mine.parent, overwrite=True)
            assert list(mine.parent.iterdir()) == [mine]
        else:
            JOBS[job](out=mine.parent)
            JOBS[job](out=mine.parent, overwrite=True)
        assert mine.read_text() == '{"mine": true}'


def test_a_report_replaces_only_its_own_unedited_page():
    fit = JOBS["fit"](out="run")
    page = vf.write_report(fit)
    page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    assert vf.write_report("run") == page
    page.write_bytes(edited := page.read_bytes() + b"<p>My remarks")
    with pytest.raises(vf.InputError, match=r"report\.html .* edited"):
        vf.write_report("run")
    assert "There is no new report" in valuefn("analyze", WALK, "--out", "run", "--overwrite").stdout
    assert page.read_bytes() == edited


def test_an_input_is_kept_even_if_the_folder_wrote_it():
    vf.train(WALK, steps=3000, out="run")
    curve = Path("run/curve.csv").read_bytes()
    columns = {"state": "episodes", "reward": "true_error", "gamma": 0.5, "lam": 0}
    vf.fit("run/curve.csv", **columns, out="run", overwrite=True)
    JOBS["fit"](out="run", overwrite=True)
    assert Path("run/curve.csv").read_bytes() == curve


def test_an_analysis_does_not_replace_the_fit_that_it_is_of():
    vf.fit("log.csv", "certainty-equivalence", out="run")
    with pytest.raises(vf.InputError, match="this job's input"):
        vf.analyze("run", out="run", overwrite=True)


@pytest.mark.parametrize("name", ["td", "sweep", "fit"])
def test_a_folder_with_no_list_of_its_files_is_overwritten_whole(name):
    shutil.copytree(STORED / name, "run")
    vf.write_report("run")
    Path("run/.exports.json").unlink()
    Path("run/values.png").write_text("mine")
    JOBS["fit"](out="run", overwrite=True)
    assert visible("run") == {"settings.json", "result.json", "model.safetensors", "values.png"}


def test_a_damaged_folder_can_be_overwritten():
    JOBS["train"](out="run")
    for name in ("settings.json", "model.safetensors"):
        Path("run", name).write_bytes(Path("run", name).read_bytes()[:60])
    JOBS["train"](out="run", overwrite=True)
    assert not vf.load("run").control


def test_replacing_keeps_permissions():
    JOBS["train"](out="run")
    vf.record(WALK, "run/log.csv", episodes=1)
    for name in visible("run"):
        Path("run", name).chmod(0o440)
    JOBS["train"](out="run", overwrite=True)
    vf.resume("run", steps=80)
    vf.record(WALK, "run/log.csv", episodes=2, overwrite=True)
    assert {stat.S_IMODE(Path("run", name).stat().st_mode) for name in visible("run")} == {0o440}


def test_while_a_run_is_written_others_may_only_read():
    refusals = []

    def meanwhile(plan, totals, history):
        if totals.steps == 80:
            vf.write_report("run")
            for job in JOBS.values():
                with pytest.raises(vf.InputError, match="Another job is writing run"):
                    job(out="run", overwrite=True)
            refusals.append(valuefn("resume", "run", status=2).stderr)

    vf.train(WALK, steps=80, checkpoint_every=40, out="run", watch=meanwhile)
    assert len(refusals) == 1 and "Another job" in refusals[0]
    assert vf.resume("run", steps=90).steps == 90


def test_of_writers_who_all_found_a_file_free_one_wins():
    all_claimed = threading.Barrier(4)

    def write(text):
        path = files.claim_file("out/values.csv", overwrite=False)
        all_claimed.wait()
        try:
            files.write_text(path, text * 100_000)
        except vf.InputError as error:
            assert "already exists" in str(error)
            return ""
        return text

    with ThreadPoolExecutor(4) as pool:
        (winner,) = "".join(pool.map(write, "abcd"))
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"values.csv": winner * 100_000}


def test_what_cannot_be_resumed_or_reported_is_explained():
    JOBS["train"](out="run")
    with pytest.raises(vf.InputError, match="To change gamma"):
        vf.resume("run", gamma=0.1)
    with pytest.raises(vf.InputError, match="To change alpha"):
        vf.resume_sweep(JOBS["sweep"](out="study"), alpha=0.1)
    with pytest.raises(vf.InputError, match="LogModel has no run folder"):
        vf.write_report(JOBS["fit"]().model)


@pytest.mark.parametrize("role", ["policy", "init"])
@pytest.mark.parametrize("as_object", [False, True])
def test_a_job_never_replaces_the_run_that_it_reads(role, as_object):
    run = vf.train("FrozenLake-v1", "q", steps=500, out="run", score=False)
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    given, out = {role: run if as_object else "./run/"}, {"out": "run", "overwrite": True}
    jobs = [
        lambda: vf.train("FrozenLake-v1", steps=100, **given, **out),
        lambda: vf.sweep("FrozenLake-v1", {"alpha": [0.1]}, steps=100, runs=1, **given, **out),
        lambda: vf.write_report(given[role], "run/result.json", overwrite=True),
        *[lambda: vf.analyze("FrozenLake-v1", **given, **out)] * (role != "init"),
    ]
    for job in jobs:
        with pytest.raises(vf.InputError, match="this job's input"):
            job()
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_predict_never_replaces_its_log():
    Path("log.csv").write_text(text := "episode,state,reward\n1,a,1\n2,a,3\n")
    with pytest.raises(vf.InputError, match="this job's input"):
        vf.predict(vf.fit("log.csv", "mc"), "*.csv", "log.csv", overwrite=True)
    assert Path("log.csv").read_text() == text
