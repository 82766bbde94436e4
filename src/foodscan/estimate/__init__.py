"""Food volumes and nutrients from a single view. estimator.py runs the steps for one meal."""
