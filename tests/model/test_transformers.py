"""The torch module works in and after transformers models, and the manual's recipes run."""

import pickle
import re

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

import calibayes as cb
from projects import blocks

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

SHARED, CLASSIFIER, TAGGER = blocks("docs/transformers.md", "python")
TEXTS = ["The delivery was early.", "Ingrid works for Nokia in Helsinki, and she hates it."]
LETTERS = "abcdefghijklmnopqrstuvwxyz.,"
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{x}" for x in LETTERS)]
TOKENIZER = transformers.BertTokenizer(vocab={token: at for at, token in enumerate(TOKENS)})
TAGS = ["O", *(f"{x}-{kind}" for kind in ("PER", "LOC", "ORG", "MISC") for x in "BI")]


def tiny(classes=("cat", "dog", "bird"), head="Sequence", **settings):
    """Return a small BERT with random weights."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(TOKENS),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=1.0,
        id2label=dict(enumerate(classes)),
        label2id={name: number for number, name in enumerate(classes)},
        **settings,
    )
    return getattr(transformers, f"BertFor{head}Classification")(config).eval()


def overconfident(columns=3):
    random = np.random.default_rng(0)
    truth = random.normal(size=(300, columns))
    return 3 * truth, (truth + random.gumbel(size=truth.shape)).argmax(axis=1)


def inputs(text=TEXTS[0]):
    return TOKENIZER(text, return_tensors="pt")["input_ids"]


def served(model):
    """Return the probabilities of a text classification pipeline, in the order of the logits."""
    classifier = transformers.pipeline("text-classification", model, tokenizer=TOKENIZER)
    scores = {each["label"]: each["score"] for each in classifier(TEXTS[0], top_k=None)}
    return [[scores[name] for name in model.config.id2label.values()]]


CALIBRATOR = cb.AnchoredBNN().fit(*overconfident())


@pytest.mark.parametrize("output", ["auto", "logits"])
def test_a_pipeline_applies_no_second_softmax(output):
    model = tiny()
    expected = CALIBRATOR.predict_proba(model(inputs()))
    assert abs(served(model) - expected).max() > 0.05
    model.classifier = torch.nn.Sequential(model.classifier, CALIBRATOR.to_torch(output=output))
    np.testing.assert_allclose(served(model), expected, atol=1e-6)
    for same in (pickle.loads(pickle.dumps(model)), torch.compile(model, backend="eager")):
        np.testing.assert_allclose(same(inputs()).logits.softmax(-1).detach(), expected, atol=1e-6)


def test_probabilities_can_be_demanded_inside_a_model():
    model = tiny()
    expected = CALIBRATOR.predict_proba(model(inputs()))
    module = CALIBRATOR.to_torch(output="probabilities")
    model.classifier = torch.nn.Sequential(model.classifier, module)
    np.testing.assert_allclose(model(inputs()).logits.detach(), expected, atol=1e-6)


@pytest.mark.parametrize("head", ["Sequence", "Token"])
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_the_module_follows_a_model_in_a_sequential(head, kind):
    convert = np.asarray if kind == "logits" else lambda z: softmax(z, axis=-1)
    (logits, labels), model = overconfident(), tiny(head=head)
    calibrator = cb.TemperatureScaling(scores=kind).fit(convert(logits), labels)
    expected = calibrator.predict_proba(convert(model(inputs()).logits.double().detach().numpy()))
    found = torch.nn.Sequential(model, calibrator.to_torch())(inputs())
    np.testing.assert_allclose(found.detach(), expected, atol=1e-6)


def test_a_pipeline_that_applies_the_sigmoid_gets_log_odds():
    logits = overconfident()[0]
    flags = np.random.default_rng(1).random(logits.shape) < expit(logits / 3)
    several = tiny(problem_type="multi_label_classification"), cb.MultiLabel().fit(logits, flags)
    single = tiny(["spam"]), cb.TemperatureScaling().fit(logits[:, 0], flags[:, 0])
    for model, calibrator in (several, single):
        expected = calibrator.predict_proba(model(inputs()))[:, -model.num_labels :]
        model.classifier = torch.nn.Sequential(model.classifier, calibrator.to_torch())
        np.testing.assert_allclose(served(model), expected, atol=1e-6)


def test_a_calibrator_that_would_misread_the_models_logits_is_refused():
    (logits, labels), model = overconfident(), tiny()
    other_order = cb.TemperatureScaling(classes=["bird", "cat", "dog"]).fit(logits, labels)
    with pytest.raises(ValueError, match="in the order 'cat', 'dog', 'bird'"):
        torch.nn.Sequential(model, other_order.to_torch())(inputs())
    of_probs = cb.TemperatureScaling(scores="probabilities").fit(softmax(logits, axis=1), labels)
    model.classifier = torch.nn.Sequential(model.classifier, of_probs.to_torch())
    with pytest.raises(ValueError, match="fitted on probabilities, but these scores are logits"):
        served(model)
    with pytest.raises(ValueError, match="output with `logits`"):
        CALIBRATOR.to_torch()(model.bert(inputs()))


@pytest.fixture(params=["tiny", "real"])
def run_recipe(request, tmp_path, monkeypatch):
    """Run a recipe of the manual as it stands, on its real model or on a small random one."""
    monkeypatch.chdir(tmp_path)

    def run(recipe, stand_in):
        [name] = re.findall(r'(?m)^name = "(.+)"$', recipe)
        if request.param == "tiny":  # transformers prefers a folder to a model of the same name.
            stand_in.save_pretrained(name)
            TOKENIZER.save_pretrained(name)
        else:
            hub = pytest.importorskip("huggingface_hub")
            try:
                hub.hf_hub_download(name, "model.safetensors")
            except (OSError, hub.errors.OfflineModeIsEnabled) as error:
                pytest.skip(f"{name} cannot be downloaded: {error}")
        exec(SHARED + recipe, names := {})
        return names

    return run


def probabilities(names, text):
    """Return the calibrated and the raw probabilities of a recipe's model."""
    logits = names["model"](**names["tokenizer"](text, return_tensors="pt")).logits.detach()
    return names["calibrator"].predict_proba(logits)[0], logits.softmax(-1)[0].numpy()


def test_the_text_classifiers_pipeline_gives_the_calibrated_probabilities(run_recipe, tmp_path):
    names = run_recipe(CLASSIFIER, tiny(["NEGATIVE", "POSITIVE"]))
    for text, answer in zip(TEXTS, names["classifier"](TEXTS, batch_size=2), strict=True):
        (probs, raw), scores = probabilities(names, text), {x["label"]: x["score"] for x in answer}
        np.testing.assert_allclose([scores[x] for x in names["classes"]], probs, rtol=0, atol=1e-5)
        assert abs(probs - raw).max() > 1e-3
    (tmp_path / "sentiment/calibrator.safetensors").unlink()
    with pytest.raises((OSError, ValueError), match=r"calibrator\.safetensors"):
        names["calibrated_pipeline"]("text-classification", "sentiment")


def test_the_taggers_pipeline_gives_the_calibrated_probabilities(run_recipe):
    names = run_recipe(TAGGER, tiny(TAGS, "Token"))
    for text in TEXTS:
        probs, raw = probabilities(names, text)
        tokens = names["tagger"](text, aggregation_strategy="none", ignore_labels=[])
        columns = [names["model"].config.label2id[each["entity"]] for each in tokens]
        np.testing.assert_array_equal(columns, probs[1:-1].argmax(axis=1))
        scores = [each["score"] for each in tokens]
        np.testing.assert_allclose(scores, probs[1:-1].max(axis=1), rtol=0, atol=1e-5)
        assert abs(probs - raw).max() > 1e-3
