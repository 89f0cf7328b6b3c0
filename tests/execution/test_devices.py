"""Tests of the GPU code paths that need no GPU.

Tensors on torch's "meta" device have no values. A loop that runs there therefore never reads a
value back from the device, and never mixes devices.
"""

from functools import partial

import numpy as np
import pytest
import torch

import calibayes as cb
from calibayes.calibrators.anchored import training as anchored
from calibayes.calibrators.decoupled import training as decoupled
from calibayes.cli import checking_device
from calibayes.execution import runner
from calibayes.execution.devices import to_device
from calibayes.execution.workers import mapping_ahead
from calibayes.gvi.training import train
from calibayes.vision.corruptions import corrupt_batches
from calibayes.vision.network import cuda_arithmetic
from synthetic import overconfident

LOGITS, LABELS = overconfident(1000)
CUDA = torch.device("cuda")


class Finished(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "calibrator"),
    [
        (anchored, cb.AnchoredBNN(epochs=2)),
        (anchored, cb.AnchoredBNN(epochs=2, alpha=2, robustness=0.5)),
        (decoupled, cb.DecoupledBNN(epochs=2, alpha=2, robustness=0.5, batch_size=500)),
        (decoupled, cb.DecoupledBNN(epochs=2, sampling="weights", batch_size=500)),
    ],
)
def test_training_never_waits_for_the_device(module, calibrator, monkeypatch):
    def train_and_stop(*arguments, **settings):
        assert train(*arguments, **settings).loss.is_meta
        raise Finished

    monkeypatch.setattr(module, "resolve_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(module, "train", train_and_stop)
    with pytest.raises(Finished):
        calibrator.set_params(device="cuda").fit(LOGITS, LABELS)


def test_tensors_train_the_anchored_network_as_arrays_do(monkeypatch):
    expected = cb.AnchoredBNN().fit(LOGITS, LABELS).predict_proba(LOGITS)
    monkeypatch.setattr(
        anchored, "_placement", lambda _: partial(to_device, device=torch.device("cpu"))
    )
    assert (
        np.abs(cb.AnchoredBNN().fit(LOGITS, LABELS).predict_proba(LOGITS) - expected).mean() < 1e-3
    )


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("cuda", [["numpy"], ["fit", "score"]]), ("mps", [["numpy", "score"], ["fit"]])],
)
def test_only_tasks_that_use_the_gpu_run_one_at_a_time(kind, expected, monkeypatch):
    monkeypatch.setattr(runner, "resolve_device", lambda _: torch.device(kind))
    monkeypatch.setattr(runner, "cpu_count", lambda: 4)
    groups, real = {}, runner.Runner._map

    def spy(self, what, function, shared, tasks, on_gpu):
        groups[on_gpu] = [task.about for task in tasks]
        return real(self, what, function, shared, tasks, on_gpu)

    monkeypatch.setattr(runner.Runner, "_map", spy)
    tasks = [
        runner.Task("numpy", int, 1, uses_torch=False),
        runner.Task("fit", int, 1, uses_torch=True),
        runner.Task("score", int, 1, uses_torch=True, needs_float64=True),
    ]
    assert len(list(runner.Runner(device="auto").run("", max, 0, tasks))) == 3
    assert [groups[False], groups[True]] == expected


@pytest.mark.parametrize("exact", [False, True])
def test_cuda_precision_flags_are_set_and_then_restored(exact, request):
    cudnn = torch.backends.cudnn
    request.addfinalizer(partial(setattr, cudnn.conv, "fp32_precision", cudnn.conv.fp32_precision))
    cudnn.conv.fp32_precision = "ieee"

    def flags():
        matmul = torch.backends.cuda.matmul
        return (
            cudnn.benchmark,
            cudnn.deterministic,
            cudnn.conv.fp32_precision,
            matmul.fp32_precision,
        )

    before = flags()
    with cuda_arithmetic(CUDA, exact=exact):
        assert flags() == (
            (False, True, "ieee", "ieee") if exact else (True, False, "tf32", "tf32")
        )
    assert flags() == before


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("chosen", ["highest", "medium"])
def test_the_getters_that_inductor_calls_work_within_cudas_arithmetic(exact, chosen, request):
    def read():
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        return torch.get_float32_matmul_precision(), matmul.allow_tf32, cudnn.allow_tf32

    request.addfinalizer(partial(torch.set_float32_matmul_precision, "highest"))
    torch.set_float32_matmul_precision(chosen)
    before = read()
    with cuda_arithmetic(CUDA, exact=exact):
        assert read() == (("highest", False, False) if exact else ("high", True, True))
    assert read() == before


@pytest.mark.slow
def test_workers_corrupt_images_as_one_process_does():
    batches = np.random.default_rng(0).integers(256, size=(7, 3, 8, 8, 3), dtype=np.uint8)
    batches[1] = batches[0]
    with mapping_ahead(2) as mapping:
        made = list(corrupt_batches(batches, "noise", 3, 0, mapping))
    np.testing.assert_array_equal(made, list(corrupt_batches(batches, "noise", 3, 0)))
    assert not np.array_equal(made[0], made[1])


@pytest.mark.slow
def test_the_device_check_runs_every_path(run_cli, monkeypatch):
    monkeypatch.setattr(checking_device, "_ROWS", 200)
    monkeypatch.setattr(checking_device, "_IMAGES", 10)
    ran = run_cli("check-device cpu")
    assert ran.out.count(" ok") == 9
    assert "compares the CPU with itself" in ran.err


@pytest.mark.parametrize("run", [lambda device: len(device), lambda device: {"cpu": 0}[device]])
def test_the_device_check_fails_on_another_answer_or_an_error(run, run_cli, monkeypatch):
    monkeypatch.setattr(checking_device, "resolve_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(
        checking_device, "_of_scores", lambda: [checking_device._Path("A", run, 0.5)]
    )
    monkeypatch.setattr(checking_device, "_of_images", lambda _: [])
    assert "FAILED" in run_cli("check-device", status=1).out
