import copy
import io
import json
import pickle
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import calibayes as cb
import calibayes.model.onnx
from calibayes.model.steps import Temperature
from synthetic import overconfident

CALIBRATORS = {
    "anchored": cb.AnchoredBNN(),
    "anchored, keeping the top": cb.AnchoredBNN(preserve_predictions=True, samples=19),
    "decoupled": cb.DecoupledBNN(hidden=(8, 4), epochs=20, samples=70),
    "decoupled, linear": cb.DecoupledBNN(hidden=(), epochs=20, samples=1),
    "temperature": cb.TemperatureScaling(),
    "vector": cb.VectorScaling(),
    "matrix": cb.MatrixScaling(),
    "platt": cb.PlattScaling(),
    "isotonic": cb.IsotonicCalibration(),
    "histogram": cb.HistogramBinning(),
    "bbq": cb.BBQ(),
}
FAR = np.array([0, 0, 0, 100])
FORMS = {
    "logits": (5, "logits", lambda z: z + np.arange(5)),
    "rounded probabilities": (3, "probabilities", lambda z: softmax(z, axis=1).round(3)),
    "one logit": (2, "logits", lambda z: z[:, 1:] - z[:, :1]),
    "one probability": (2, "probabilities", lambda z: softmax(z, axis=1)[:, 1:]),
    "votes": (2, "probabilities", lambda z: (4 * softmax(z, axis=1)[:, 1:]).round() / 4),
    "a far column": (3, "logits", lambda z: z + np.array([0, 100, 0])),
}
#: Tracing a network takes seconds, so each network's two variants share the forms between them.
NETWORKS, OTHERS = list(CALIBRATORS)[:4], list(CALIBRATORS)[4:]
slow = partial(pytest.param, marks=pytest.mark.slow)
CASES = [
    *product(OTHERS, list(FORMS)[:4]),
    *(slow(*each) for each in product(["vector", "platt", "histogram", "bbq"], list(FORMS)[4:])),
    *(slow(*each) for each in product(NETWORKS[::2], ["logits", "one probability"])),
    *(slow(*each) for each in product(NETWORKS[1::2], ["one logit", "rounded probabilities"])),
]


def exported(calibrator, cli):
    calibrator.save("model")
    cli("export model -o model.onnx")
    return onnxruntime.InferenceSession("model.onnx")


@pytest.mark.parametrize(("name", "form"), CASES)
def test_onnx_runtime_gives_the_calibrators_probabilities(name, form, cli):
    classes, kind, to_scores = FORMS[form]
    logits, labels = overconfident(classes=classes)
    scores = to_scores(logits).astype(np.float32)
    calibrator = CALIBRATORS[name].set_params(scores=kind).fit(scores, labels)
    session = exported(calibrator, cli)
    for rows in (scores, scores[:1]):
        [probs] = session.run(None, {"scores": rows})
        np.testing.assert_allclose(probs, calibrator.predict_proba(rows), rtol=0, atol=1e-6)
    assert session.get_outputs()[0].shape == ["rows", classes]


@pytest.mark.slow
def test_a_wide_calibrator_is_exported_with_its_class_names(cli):
    calibrator = cb.load(Path(__file__).parents[1] / "stored/anchored-v1-wide.safetensors")
    about = exported(calibrator, cli).get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == calibrator.classes_.tolist()
    assert about["scores"] == "logits"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["temperature", "matrix", NETWORKS[1]])
def test_python_exports_a_graph_that_follows_masks(name, tmp_path):
    logits, labels = overconfident(classes=4)
    calibrator = clone(CALIBRATORS[name]).set_params(scores="logits").fit(logits + FAR, labels)
    calibrator = calibrator.adapt_priors(priors=[4, 3, 2, 1])
    calibrator.to_onnx(tmp_path / "model.onnx")
    rows = np.float32([[1, 0, -np.inf, -np.inf], [1, 0, 2, 100]])
    [probs] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"scores": rows})
    np.testing.assert_array_equal(probs == 0, np.isinf(rows))
    np.testing.assert_allclose(probs, calibrator.predict_proba(rows), rtol=0, atol=1e-6)


def test_python_exports_only_what_was_fitted(tmp_path):
    with pytest.raises(NotFittedError):
        cb.TemperatureScaling().to_onnx(tmp_path / "model.onnx")


def test_a_graph_that_disagrees_is_not_written(cli, monkeypatch):
    cb.TemperatureScaling().fit(*overconfident()).save("model")
    exact = Temperature.__call__
    monkeypatch.setattr(
        Temperature,
        "__call__",
        lambda self, z: exact(self, z if type(z) is np.ndarray else 1.001 * z),
    )
    assert "differ from the calibrator's" in cli("export model -o model.onnx", status=2).err
    with pytest.raises(cb.DivergedError):
        cb.load("model").to_onnx("model.onnx")
    assert not Path("model.onnx").exists()


def test_a_network_with_too_many_samples_is_refused(cli):
    cb.DecoupledBNN((64, 64), epochs=1, samples=200_000).fit(*overconfident()).save("model")
    assert "samples are too many" in cli("export model -o model.onnx", status=2).err


def test_a_missing_extra_is_named(cli, monkeypatch):
    cb.TemperatureScaling().fit(*overconfident()).save("model")
    monkeypatch.setitem(sys.modules, "ndonnx", None)
    monkeypatch.delitem(sys.modules, "calibayes.model.onnx")
    monkeypatch.delattr(calibayes.model, "onnx")
    assert "extra `onnx`" in cli("export model -o model.onnx", status=2).err


@pytest.mark.parametrize(("name", "form"), list(product(CALIBRATORS, FORMS)))
def test_the_torch_module_gives_the_calibrators_probabilities(name, form):
    classes, kind, to_scores = FORMS[form]
    logits, labels = overconfident(classes=classes)
    scores = to_scores(logits)
    calibrator = clone(CALIBRATORS[name]).set_params(scores=kind).fit(scores, labels)
    calibrator = calibrator.adapt_priors(priors=np.arange(classes) + 1)
    if kind == "logits" and classes > 2:
        scores[0, 1] = -np.inf
    module = calibrator.to_torch()
    for rows in (scores, scores[:1], scores[:0]):
        expected = calibrator.predict_proba(rows)
        np.testing.assert_allclose(module(torch.tensor(rows)), expected, rtol=0, atol=1e-12)
    assert module.to("meta")(torch.tensor(scores).to("meta")).shape == (300, classes)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "classes", "strict"),
    [*product(list(CALIBRATORS)[:-2], [4], [False]), ("anchored", 2, False), ("anchored", 4, True)],
)
def test_the_torch_module_survives_export_at_any_batch_size(name, classes, strict):
    logits, labels = overconfident(classes=classes)
    calibrator = clone(CALIBRATORS[name]).set_params(scores="logits").fit(logits, labels)
    model = torch.nn.Sequential(torch.nn.Identity(), calibrator.to_torch()).eval()
    rows, any_size = torch.tensor(logits).float(), ({0: torch.export.Dim("rows")},)
    program = torch.export.export(model, (rows[:5],), dynamic_shapes=any_size, strict=strict)
    torch.export.save(program, file := io.BytesIO())
    for served in (torch.export.load(file).module(), torch.jit.trace(model, rows[:5])):
        for some in (rows, rows[:1]):
            np.testing.assert_allclose(served(some), calibrator.predict_proba(some), atol=1e-6)


def test_the_torch_module_is_at_home_in_a_model():
    logits, labels = overconfident()
    calibrator, rows = cb.AnchoredBNN().fit(logits, labels), torch.tensor(logits)
    module = copy.deepcopy(pickle.loads(pickle.dumps(calibrator.to_torch()))).half()
    np.testing.assert_allclose(module(rows), calibrator.predict_proba(logits), atol=1e-12)
    other = cb.AnchoredBNN().fit(2 * logits, labels).to_torch()
    other.load_state_dict(module.state_dict())
    torch.testing.assert_close(other(rows), module(rows))
    assert module(rows.bfloat16()).dtype == torch.bfloat16
    torch.testing.assert_close(module(rows.view(30, 10, 3)), module(rows).view(30, 10, 3))
    assert torch.autograd.gradcheck(module, rows[:2].requires_grad_())
    with pytest.raises(ValueError, match=r"Expected 3 scores per row, not \(300, 2\)"):
        module(rows[:, :2])


def test_the_torch_module_gives_logits_on_request():
    logits, labels = overconfident()
    calibrator = cb.AnchoredBNN().fit(logits, labels)
    logits[0, 1] = -np.inf
    found = calibrator.to_torch(output="logits")(torch.tensor(logits))
    np.testing.assert_allclose(found.softmax(-1), calibrator.predict_proba(logits), atol=1e-12)
    assert found[0, 1] == -np.inf
    with pytest.raises(ValueError, match="Did you mean 'logits'"):
        calibrator.to_torch(output="logit")


def test_a_module_that_an_earlier_release_pickled_gives_probabilities():
    logits, labels = overconfident()
    calibrator = cb.TemperatureScaling().fit(logits, labels)
    module = calibrator.to_torch()
    for name in ("output", "declared", "is_exclusive", "classes"):
        del vars(module)[name]
    found = pickle.loads(pickle.dumps(module))(torch.tensor(logits))
    np.testing.assert_allclose(found, calibrator.predict_proba(logits), atol=1e-12)


@pytest.mark.parametrize("size", [20, 30])
def test_the_torch_module_refuses_images_with_the_classes_first(size):
    module = cb.TemperatureScaling().fit(*overconfident(classes=20)).to_torch()
    images = torch.randn(1, 20, 1, 1, generator=torch.manual_seed(0)).expand(1, 20, size, size)
    with pytest.raises(ValueError, match="movedim"):
        module(images)
    assert module(images.movedim(1, -1)).shape == (1, size, size, 20)


@pytest.mark.filterwarnings("ignore")
def test_tracing_the_calibrator_itself_is_refused():
    logits, labels = overconfident()
    calibrator = cb.TemperatureScaling().fit(logits, labels)
    with pytest.raises(ValueError, match="to_torch"):
        torch.jit.trace(lambda z: torch.tensor(calibrator.predict_proba(z)), torch.tensor(logits))
