"""Every run's verdict, a project's history, and its rules."""

import json
from math import nan

import pytest

from probeboard.client import LiveUpload
from probeboard.store import jobs, runs
from tests.support.apps import bearer, browser_of, new_token, store_of
from tests.support.cli import result_of, run
from tests.support.frozen import thaw
from tests.support.server import wait_for
from tests.support.teams import judged, pinned, verdicts, write_model, write_ranks

PROJECT = "Équipe/夜间"


@pytest.fixture(scope="module")
def nights(server, tmp_path_factory):
    """The fourth and fifth are wrong. So was the second, which was then mended."""
    folder = tmp_path_factory.mktemp("nights")
    pinned(server, write_model(folder / "golden"), PROJECT, "Référence")
    return [
        judged(server, write_model(folder / str(n), factor), f"night {n}", PROJECT)
        for n, factor in enumerate((1, 1.5, 1, 1.1, 1.1), 1)
    ]


def names(server, path, **query):
    return [one.get("name") or one["run_name"] for one in server.client.items(path, **query)]


def test_an_upload_is_checked_as_fits_its_kind(server, corpus, tmp_path):
    found = judged(server, write_model(tmp_path / "nan", nan))
    assert verdicts(found) == [("overflow", "overflow")]
    assert found["answers"][0]["result"]["suspects"][0]["module"] == "layers.10"
    odd = judged(server, write_ranks(tmp_path / "ranks", {(2, 1): 50}))
    assert verdicts(odd) == [("ranks", "failed"), ("overflow", "clean")]
    [(kind, _)] = verdicts(judged(server, corpus("pt26-monitor") / "target"))
    assert kind == "health"
    assert judged(server, corpus("pt26-structure") / "target")["answers"] == []


def test_a_later_pass_of_another_kind_hides_no_finding(server, nights):
    server.client.overflow(nights[1])
    assert verdicts(server.client.run(nights[1])) == [
        ("comparison", "diverged"),
        ("overflow", "clean"),
    ]


@pytest.mark.parametrize("path", ["/runs", "/analyses"])
def test_search_and_filters_cover_verdicts_and_suspects(server, nights, path):
    def found(**query):
        return [name[-1] for name in names(server, path, project=PROJECT, **query)]

    assert found(verdict="diverged") == found(module="layers.10") == ["5", "4", "2"]
    assert found(module="layers.1") == found(search="(") == found(search="n.ght") == []
    assert found(search="4 LAYERS.10") == found(search="éQUIPE diverged 4") == ["4"]
    assert found(search="RÉFÉRENCE identical") == ["3", "1"]


def test_a_run_is_filtered_by_the_verdict_that_it_shows(server, nights):
    assert names(server, "/runs", project=PROJECT, verdict="clean") == ["Référence"]
    checks = names(server, "/analyses", run=nights[0]["id"], verdict="clean", checks=True)
    assert (checks, names(server, "/analyses", run=nights[0]["id"], verdict="clean")) == (
        ["night 1"],
        [],
    )


def test_the_history_names_the_first_bad_run_of_the_present_streak(server, nights):
    partial = {"target": nights[4]["id"], "golden": nights[3]["id"]}  # which is no golden run
    server.settled(
        f"/comparisons/{server.http.post('/api/v1/comparisons', json=partial).json()['id']}"
    )
    history = server.client.get("/history", project=PROJECT)
    assert (history["last_good"], history["first_bad"]) == (nights[2]["id"], nights[3]["id"])
    errors = [one["comparison"]["outcomes"][0]["error"] for one in history["items"]]
    assert errors == pytest.approx([0, 0.5, 0, 0.1, 0.1], rel=0.01)
    cells = server.client.get("/history/heatmap", project=PROJECT)
    assert cells["columns"] == [str(night["id"]) for night in nights]
    assert cells["statuses"][cells["rows"].index("layers.10")] == [
        "equal",
        "born",
        "equal",
        "born",
        "born",
    ]
    assert server.http.get("/api/v1/history", params={"project": "none"}).status_code == 404
    server.http.delete(f"/api/v1/comparisons/{server.client.run(nights[4])['answers'][0]['id']}")


def test_deleting_says_what_goes_too(server, nights):
    golden = nights[0]["answers"][0]["golden"]
    lost = server.client.get(f"/runs/{golden}/dependents")
    assert lost == {"pin": True, "comparisons": 5, "other_analyses": 1, "notes": 0}


def test_a_rule_excuses_what_was_expected_and_no_more(server, tmp_path):
    pinned(server, golden := write_model(tmp_path / "golden"), "ruled")
    first = judged(server, target := write_model(tmp_path / "first", 1.1), project="ruled")
    path = first["answers"][0]["path"]
    draft = server.client.get(f"{path}/suspects/0/rule")
    assert (draft["module"], draft["tolerance"]) == ("layers.10", 0.2)
    rule = server.http.post("/api/v1/project-rules", json=draft | {"project": "ruled"}).json()
    same, worse = (
        judged(server, write_model(tmp_path / str(factor), factor), project="ruled")
        for factor in (1.11, 1.5)
    )
    assert [verdicts(one)[0][1] for one in (same, worse)] == ["noise", "diverged"]
    exported = server.http.get("/api/v1/project-rules.yaml", params={"project": "ruled"})
    (tmp_path / "rules.yaml").write_text(exported.text)
    assert (
        result_of("compare", target, golden, "--rules", tmp_path / "rules.yaml")["verdict"]
        == "noise"
    )
    request = {
        "target": same["id"],
        "golden": same["answers"][0]["golden"],
        "use_project_rules": False,
    }
    bare = server.http.post("/api/v1/comparisons", json=request).json()
    assert server.settled(f"/comparisons/{bare['id']}")["result"]["verdict"] == "diverged"

    server.http.delete(f"/api/v1/project-rules/{rule['id']}").raise_for_status()
    excused = same["answers"][0]["path"]
    assert server.client.get(excused)["project_rules"] == [draft]
    assert "Project rules in use (1)" in server.http.get(f"/api/v1{excused}/report.html").text
    assert server.http.post("/api/v1/project-rules", json={"project": "ruled"}).status_code == 422


def test_upload_waits_for_the_verdict_and_exits_with_it(server, corpus, tmp_path):
    def upload(path, *flags):
        return run("upload", path, "--server", server.url, "--project", "ci", "--wait", *flags)

    early = upload(wrong := write_model(tmp_path / "wrong", 2))
    assert (early.exit_code, "has no pinned golden run" in early.stdout) == (0, True)
    assert upload(corpus("pt26-structure") / "target").exit_code == 3
    pinned(server, write_model(tmp_path / "golden"), "ci")
    again = upload(wrong)
    assert (again.exit_code, "   layers.10 (Linear): " in again.stdout) == (1, True)
    right = upload(write_model(tmp_path / "right"), "--json")
    assert (right.exit_code, verdicts(json.loads(right.stdout))[0][1]) == (0, "identical")
    assert upload(corpus("pt26-monitor") / "target").exit_code == 2


def test_a_live_run_is_checked_once_it_has_ended(server, tmp_path):
    live = LiveUpload(folder := write_model(tmp_path / "ending"), server.url)
    live.publish(*folder.glob("step0/*/dump.json"))
    (found,) = wait_for(
        lambda: [one for one in server.client.items("/runs", search="ending") if one["steps"]]
    )
    assert found["answers"] == []
    live.publish(*write_model(folder, nan, step=1).glob("step1/*/dump.json"))
    live.close()
    assert verdicts(server.client.judged(found)) == [("overflow", "overflow")]


def test_a_write_token_deletes_only_a_run_that_holds_no_data(tmp_path, new_database):
    team = browser_of(tmp_path, host="0.0.0.0", database=new_database())
    store, writer = store_of(team), bearer(new_token(team, "write"))
    path = f"/api/v1/runs/{(made := store.add_in_place('broken', tmp_path / 'absent'))}"
    assert team.delete(path, headers=writer).status_code == 403
    with store.database.reading() as connection:
        job = runs.job_of(connection, made)
    store.end_job(job, jobs.JobStatus.FAILED, "It cannot be read.")
    assert team.delete(path, headers=writer).status_code == 204


def test_the_first_releases_analyses_become_answers(tmp_path):
    data, answers = thaw("0001", tmp_path)
    stored = answers["/api/v1/comparisons/1"]
    verdict, module = stored["result"]["verdict"], stored["result"]["suspects"][0]["module"]
    listed = browser_of(data).get("/api/v1/runs", params={"verdict": verdict, "module": module})
    assert stored["target"] in [one["id"] for one in listed.json()["items"]]


def test_a_check_gives_way_to_a_comparison(tmp_path, new_database):
    database = store_of(browser_of(tmp_path, database=new_database())).database
    with database.writing() as connection:
        check, comparison = (
            jobs.create(connection, jobs.JobKind[kind]) for kind in ("CHECK", "COMPARISON")
        )

    def claim():
        return jobs.claim(database, "runner", 60, [], retries=True)

    first = claim()
    assert (first.id, claim()) == (comparison, None)
    with database.writing() as connection:
        jobs.complete(connection, first, "runner", 0)
    assert wait_for(claim, seconds=20).id == check
