"""Which failures the flow retries, on toy stages under the real DVC."""

import pytest

from calibayes.project.flow import is_passing, reproduce, stage_graph
from projects import FLOW, new_project, refusing_port, run

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(new_project(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("command", "passing"), [("exit 75", True), ("kill -9 $$", True), ("exit 2", False)]
)
def test_only_faults_that_can_pass_are_retried(project, command, passing):
    (project / "dvc.yaml").write_text(f"stages: {{toy: {{cmd: 'echo why; {command}'}}}}")
    lines = []
    with pytest.raises(Exception, match="The stage toy failed") as error:
        reproduce("toy", lines.append)
    assert is_passing(error.value) == passing
    assert lines == ["why"]


def test_a_prefect_server_that_is_down_is_a_plain_error(project):
    with refusing_port() as port:
        url = f"http://127.0.0.1:{port}/api"
        output = run(project, *FLOW, status=75, env={"PREFECT_API_URL": url})
    assert url in output
    assert "Traceback" not in output


def test_the_graph_comes_from_dvc_yaml_with_parents_first(project):
    with (project / "dvc.yaml").open("a") as file:
        file.write("  extra: {cmd: 'true', deps: [outputs/mine/logits]}\n")
    graph = stage_graph()
    assert graph["extra"] == ["logits@mine"]
    assert graph["fit@mine"] == ["check", "logits@mine"]
    order = list(graph)
    assert all(order.index(p) < order.index(name) for name in graph for p in graph[name])
