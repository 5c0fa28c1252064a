"""`fit` on a Ray cluster gives the local fit."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import valuefn as vf
from valuefn.fitting import distributed

TICKETS = {"episode": "ticket", "time": "at", "time_to_go": "days", "terminal": "stage=closed"}


@pytest.mark.slow
def test_sums_over_files_equal_the_local_fit(monkeypatch, walks):
    ray = pytest.importorskip("ray")
    log = vf.example_log()
    for name in pc.unique(log["priority"]).to_pylist():  # so that the files differ in their labels
        pyarrow.csv.write_csv(log.filter(pc.equal(log["priority"], name)), f"tickets-{name}.csv")
    walk = walks(200, states=19, cut=0.02)
    for part in range(3):
        walk[walk.episode % 3 == part].to_parquet(f"walk-{part}.parquet")
        walk.iloc[part::3].to_parquet(f"torn-{part}.parquet")

    def same(files, **options):
        here, there = vf.fit(files, **options), vf.fit(files, **options, ray="local")
        assert (there.rows, there.episodes, there.unfinished) == (here.rows, here.episodes, here.unfinished)
        assert there.predict(files) == pytest.approx(here.predict(files))
        widths = [np.nanmean(np.diff(fit.model.intervals(files))) for fit in (here, there)]
        assert widths[1] == pytest.approx(widths[0], rel=0.4)
        return there

    with distributed.open_pool(1, "local"):
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        same("tickets-*.csv", **TICKETS, state="stage,priority,@elapsed", lam=0.5, ridge=1)
        monkeypatch.setattr(distributed, "_SAMPLE_STEPS", 200)
        assert "from every row" in str(same("walk-*.parquet", lam=0.5, features="table"))
        with pytest.raises(vf.InputError, match="Did you mean 'closed'"):
            vf.fit("tickets-*.csv", **TICKETS | {"terminal": "stage=clsed"}, state="stage", ray="local")
        with pytest.raises(vf.InputError, match="rows in several files"):
            vf.fit("torn-*.parquet", ray="local")
    with pytest.raises(vf.InputError, match="least-squares sums"):
        vf.fit("walk-*.parquet", "td", ray="local")
