"""The monitor's statistical step, which is a pure function from a state and new rows to a state.

`monitor.advance` runs one check on a `state.MonitorState`. The state consists of parts that each
have their own module and update method. `calibayes.shift` is the public interface.
"""
