"""`cwd` and `worktree`, on real git repositories."""

import json
import subprocess
from pathlib import Path

import pytest

from core.protocol import MESH
from tests.support.waiting import need, wait_for
from tests.worker.rig import text, unique
from worker.repository import LONGEST_DIFF, LONGEST_INSTRUCTIONS

GIT = "git -c user.name=Test -c user.email=test@test.example"
COMMIT = f"git add -A && {GIT} commit -qm change"


def shell(folder, command):
    return subprocess.check_output(command, shell=True, cwd=folder, text=True).strip()


def report(result):
    assert not result["isError"], text(result)
    return result["_meta"][MESH]["repository"]


def first_line(result):
    return text(result).splitlines()[0]


@pytest.fixture
def repo(tmp_path):
    need("git")
    repo = tmp_path / "my repo é"
    (repo / "sub").mkdir(parents=True)
    (repo / "AGENTS.md").write_text("top rule\n")
    (repo / "CLAUDE.md").write_text("shadowed rule\n")
    (repo / "sub/CLAUDE.md").write_text("inner rule\n")
    (repo / ".gitignore").write_text("*.log\n")
    shell(repo, f"git init -qb main && {COMMIT}")
    return repo


def test_instructions_are_loaded_from_the_top_down(wire, worker_api, repo):
    (repo.parent / "AGENTS.md").write_text("outside rule")
    assert first_line(wire.run("$ pwd", cwd=str(repo / "sub"))) == str(repo / "sub")
    system = json.dumps(worker_api.requests[-1].body["system"])
    assert system.index("top rule") < system.index("inner rule")
    assert "shadowed" not in system and "outside rule" not in system


def test_a_plain_folder_works_and_long_instructions_are_clipped(wire, worker_api, tmp_path):
    (tmp_path / "AGENTS.md").write_text("x" * LONGEST_INSTRUCTIONS + "y")
    assert report(wire.run("say fine", cwd=str(tmp_path))) is None
    assert b"x\\n[It goes on" in worker_api.requests[-1].raw
    assert "needs a git repository" in text(wire.run("say no", cwd=str(tmp_path), worktree=True))


def test_python_follows_each_task_to_its_folder(wire, repo):
    task = 'python {"code": "import os; print(os.getcwd())"}'
    for folder in (repo, repo / "sub"):
        assert first_line(wire.run(task, cwd=str(folder))) == str(folder)


def test_a_worktree_gets_a_branch_and_leaves_the_checkout_alone(wire, repo):
    (repo / "mine").write_text("uncommitted")
    task = f"$ echo new > added && {COMMIT}; touch loose"
    result = wire.run(task, {"diff": True}, cwd=str(repo), worktree=True)
    found = report(result)
    assert found["commit"] == shell(repo, f"git rev-parse {found['branch']}") != found["base"]
    assert "+new" in found["diff"] and found["uncommitted"] == 1
    for part in (found["branch"], found["commit"][:12], "added | 1 +", "?? loose"):
        assert part in text(result)
    assert shell(repo, "git status -sb") == "## main\n?? mine"


def test_follow_ups_keep_their_place(wire, repo):
    session = unique()
    planned = wire.run("$ pwd", session=session, cwd=str(repo), worktree=True)
    tree = first_line(planned)
    assert "nothing changed" in text(planned) and not Path(tree).exists()
    assert shell(repo, "git branch") == "* main"
    done = wire.run(f"$ pwd; touch a; {COMMIT}", session=session)
    assert first_line(done) == tree and report(done)["branch"] == report(planned)["branch"]
    for cwd, worktree in ((repo / "sub", None), (Path(tree, "sub"), True)):
        moved = wire.run("$ pwd", session=session, cwd=str(cwd), worktree=worktree)
        assert first_line(moved) == f"{tree}/sub" and report(moved) == report(done)
    shell(repo, f"rm -r '{tree}'")
    assert "a" in text(wire.run("$ ls ..", session=session, cwd=str(repo / "sub"))).split()


@pytest.mark.parametrize(
    "change",
    [
        "touch untracked",
        "touch ignored.log",
        "echo more >> AGENTS.md",
        "git update-index --assume-unchanged AGENTS.md; echo more >> AGENTS.md",
        f"touch a; {COMMIT}; git reset -q --hard HEAD~",
        f"git checkout -q --detach; touch a; {COMMIT}; git checkout -q -",
    ],
)
def test_tidying_discards_nothing(wire, repo, change):
    result = wire.run(f"$ pwd; {change}", cwd=str(repo), worktree=True)
    assert Path(first_line(result)).is_dir() and f"in {first_line(result)}." in text(result)


def test_a_job_left_running_keeps_its_worktree(wire, repo, held):
    task = f"$ pwd; ({held.step[2:]}; echo late > result) >/dev/null 2>&1 &"
    tree = Path(first_line(wire.run(task, cwd=str(repo), worktree=True)))
    held.release()
    wait_for((tree / "result").exists, 10)


def test_a_cancelled_task_says_where_its_work_is(wire, repo, held):
    id = wire.submit(f"$ touch draft\n{held.task}", cwd=str(repo), worktree=True)
    wait_for(held.runs)
    wire.cancel(id)
    tree = shell(repo, "git worktree list --porcelain").split("worktree ")[-1].splitlines()[0]
    assert tree in wire.reaches(id, "cancelled")["statusMessage"]
    assert Path(tree, "draft").exists()


def test_a_first_commit_is_reported_and_a_long_diff_is_clipped(wire, tmp_path):
    need("git")
    shell(tmp_path, "git init -q")
    assert "has none" in text(wire.run("say no", cwd=str(tmp_path), worktree=True))
    result = wire.run(f"$ seq 100000 > big; {COMMIT}", {"diff": True}, cwd=str(tmp_path))
    diff = report(result)["diff"]
    assert "100000 insertions" in text(result)
    assert diff[LONGEST_DIFF:].startswith("\n[The diff goes on")
