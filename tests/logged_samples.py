"""Made-up samples in the form that lm-evaluation-harness 0.4 writes with --log_samples."""

import hashlib
import json

import numpy as np
from scipy.special import softmax

DATE = "2025-03-01T09-30-12.123456"


def questions(count=200, seed=0, sizes=(2, 4, 4, 5)):
    """Return each question's overconfident log-likelihoods, and its right option."""
    random = np.random.default_rng(seed)
    logits = [random.normal(0, 1.5, random.choice(sizes)) for _ in range(count)]
    labels = [int(random.choice(len(each), p=softmax(each))) for each in logits]
    return [2 * each - 20 for each in logits], np.array(labels)


def padded(rows, width=5, filler=-np.inf):
    return np.array([[*row, *[filler] * (width - len(row))] for row in rows])


def sample(number, scores, target, options=None, doc=None, contexts=None, **metrics):
    options = options or [f"answer {letter}" for letter in "vwxyz"[: len(scores)]]
    doc = {"question": f"Is {scores[0]} low?", "subject": f"topic {number % 40}", **(doc or {})}
    requests = zip(contexts or [doc["question"]] * len(options), options, strict=True)
    responses = [[str(float(score)), "False"] for score in scores]
    return {
        "doc_id": number,
        "doc": doc,
        "target": str(target),
        "arguments": {
            f"gen_args_{place}": {"arg_0": context, "arg_1": f" {option}"}
            for place, (context, option) in enumerate(requests)
        },
        "resps": [[each] for each in responses],
        "filtered_resps": responses,
        "filter": "none",
        "metrics": list(metrics),
        "doc_hash": hashlib.sha256(json.dumps(doc).encode()).hexdigest(),
        "prompt_hash": "0" * 64,
        "target_hash": "0" * 64,
        **metrics,
    }


def samples(scores, labels, target=lambda label: label, **others):
    return [
        sample(number, row, target(label), acc=float(row.argmax() == label), **others)
        for number, (row, label) in enumerate(zip(scores, labels, strict=True))
    ]


def write_samples(folder, records, task="arc", date=DATE):
    folder.mkdir(exist_ok=True)
    path = folder / f"samples_{task}_{date}.jsonl"
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path
