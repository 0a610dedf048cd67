"""The demo: survey, locate and recalibrate in a simulated room."""

from csiloc.demo.scenario import run_demo

__all__ = ["run_demo"]
