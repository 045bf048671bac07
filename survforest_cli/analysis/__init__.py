"""Metrics, importance, dependence and plots: functions of a model and arrays."""
