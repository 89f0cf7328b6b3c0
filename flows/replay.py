"""A demonstration of the monitor on drifting images. Run it with `python -m flows.replay`."""

from calibayes.project.flow import run_from_terminal
from calibayes.project.monitor.replay import replay
from calibayes.project.params import load_params
from flows.pipeline import pipeline
from flows.retrain import retrain

if __name__ == "__main__":
    run_from_terminal(lambda: replay(load_params(), pipeline, retrain))
