"""The anchored network: temperature scaling, plus corrections that start at zero.

With l a row's log-probabilities, p = exp(l), and x the centred and standardised l:

    logits = (slope + sharpness) l  +  shared(l, p, the row's summary)
             + bias + diagonal_x x + diagonal_p p + matrix_x x + matrix_p p + hidden(x, p)

It is written twice. `network` is for training, in torch. `prediction` needs only the array API, so
it runs without torch and can be traced to ONNX. Tests hold both to one plain loop.

Two classes get the smaller model in `curve`, which keeps the order of the scores.
"""
