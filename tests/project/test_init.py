import sys
import sysconfig
import venv

import pytest

from calibayes.project.scaffold import RELEASE_FILE, create_project, exit_if_outdated
from projects import REPOSITORY, logged, run, write_params, write_score_files


@pytest.mark.slow
def test_a_project_made_from_the_wheel_runs_without_activation(tmp_path):
    run(REPOSITORY, sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    home, project = tmp_path / "an env", tmp_path / "my project"
    venv.create(home, symlinks=True)
    python = home / "bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(tmp_path, *pip, "install", "--no-deps", "--no-index", wheel)
    [packages] = home.glob("lib/*/site-packages")
    assert [path.name for path in packages.iterdir() if "-" not in path.name] == ["calibayes"]
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # the dependencies

    run(tmp_path, home / "bin/calibayes", "init", project, "--preset", "scores")
    write_params(project, fit="{temperature: {fit_on: [train, validation]}}")
    write_score_files(project)
    venv.create(tmp_path / "bare", symlinks=True)
    path = {"PATH": f"{tmp_path}/bare/bin:/usr/bin:/bin"}  # a python3 that has no calibayes
    output = run(project, python, "-m", "dvc", "repro", env=path)
    assert "that need a train split" in output
    assert "WARNING" not in output
    assert [each.info.status for each in logged(project)] == ["FINISHED"] * 3


def test_init_commits_its_own_files_and_keeps_the_users(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / ".gitignore").write_text("*.log")
    create_project(tmp_path, "default")
    assert run(tmp_path, "git", "status", "--short") == "?? notes.txt\n"
    assert (tmp_path / ".gitignore").read_text().startswith("*.log\n__pycache__/\n")


def test_the_repository_runs_as_a_project_without_an_upgrade():
    exit_if_outdated(REPOSITORY)
    assert not (REPOSITORY / RELEASE_FILE).exists()


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(ValueError, match=r"already has params\.yaml"):
        create_project(tmp_path, "default")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(("name", "own_repository"), [("tracked", False), ("ignored", True)])
def test_init_joins_an_outer_repository_unless_that_ignores_it(name, own_repository, tmp_path):
    run(tmp_path, "git", "init")
    (tmp_path / ".gitignore").write_text("ignored/\n")
    assert create_project(tmp_path / name, "default") == own_repository
    assert (tmp_path / name / ".git").exists() == own_repository


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["init", "x", "--preset", "score"], "Did you mean 'scores'"), (["init"], "DIRECTORY")],
)
def test_bad_arguments_exit_with_status_2(arguments, message, tmp_path):
    output = run(tmp_path, f"{sysconfig.get_path('scripts')}/calibayes", *arguments, status=2)
    assert message in output
    assert "Traceback" not in output
