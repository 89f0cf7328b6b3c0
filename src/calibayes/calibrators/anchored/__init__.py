"""The anchored network: temperature scaling, plus corrections that start at zero.

With l a row's log-probabilities, p = exp(l), and x the centred and standardised l:

    logits = (slope + sharpness) l  +  shared(l, p, the row's summary)
             + bias + diagonal_x x + diagonal_p p + matrix_x x + matrix_p p + hidden(x, p)

`network` has it and its gradient once, in the array API: for NumPy, for tensors on a GPU, and for
tracing to ONNX or a torch module. Tests hold it to a plain loop, and the gradient to autograd.

Two classes get the smaller model in `curve`, which keeps the order of the scores.
"""
