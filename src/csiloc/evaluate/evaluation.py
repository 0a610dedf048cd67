"""The results of an experiment."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from csiloc.core.fixes import STALE
from csiloc.core.site import Site
from csiloc.core.survey import EMPTY
from csiloc.evaluate.aggregation import SUMMARY_KEYS
from csiloc.evaluate.bootstrap import ClusterBootstrap, Estimate
from csiloc.evaluate.comparison import compare_methods
from csiloc.evaluate.dataset import Task
from csiloc.evaluate.reliability import compute_reliability
from csiloc.formats.tables import encode_rows

ERROR_COLUMNS = {"position": "error_m", "label": "wrong_label", "presence": "wrong_presence"}
"""The column of `Evaluation.windows` that holds each task's error."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate` or `study`. Its tables are pandas DataFrames."""

    task: Task
    """`position`, `label` or `presence`: what the ground truth allows to be scored."""
    windows: pd.DataFrame
    """One row for each scored fix, with its ground truth and its errors."""
    folds: pd.DataFrame
    """One row for each fold and method, with its wall times and its fit report in `chose`."""
    sessions: tuple[str, ...]
    """The names of the sessions, in manifest order."""
    site: Site
    """The survey's site."""
    notes: tuple[str, ...]
    """The caveats that apply to the results."""
    provenance: Mapping[str, Any]
    """The inputs, settings, seed and versions that reproduce the results."""
    title: str = "Accuracy"
    """The heading of a report."""
    swept: str = ""
    """The quantity in which the variants of a study differ."""

    def __repr__(self) -> str:
        return f"<Evaluation: {self.task}, methods {', '.join(self.folds['method'].unique())}; see .summary>"

    @property
    def headline(self) -> str:
        """The column of `summary` that holds the task's error."""
        return "mean_m" if self.task == "position" else ERROR_COLUMNS[self.task]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each protocol, method and variant. `_low` and `_high` bound each 95% interval."""
        folds = self.folds.groupby(SUMMARY_KEYS, sort=False)
        times = folds[["value", "fit_s", "recalibrate_s"]].mean()
        times["locate_ms"] = 1000 * folds["locate_s"].sum() / folds["fixes"].sum()
        return self._summarize_windows(SUMMARY_KEYS).join(times, on=SUMMARY_KEYS)

    @cached_property
    def by_session(self) -> pd.DataFrame:
        """The metrics of `summary` for each scored session."""
        table = self._summarize_windows([*SUMMARY_KEYS, "session"])
        order = table["session"].map(self.sessions.index).argsort(kind="stable")
        return table.iloc[order].reset_index(drop=True)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """One row for each pair of methods under a protocol, from a paired test over their common takes.

        `difference` is the headline error of `method` less that of `other_method`, with its 95% interval.
        `p_value` is two-sided, and `p_adjusted` has Holm's correction for the protocol's rows.
        """
        return compare_methods(self.windows, ERROR_COLUMNS[self.task])

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """One row for each bin of a method's stated `radius_m` or `probability`.

        `stated` is the bin's mean. `observed` is the fraction of its fixes that have the truth inside the
        radius, or the right label, and `expected` is that fraction for a calibrated method.
        """
        return compute_reliability(self.windows)

    def to_json(self) -> str:
        """Return every table but `windows`, the notes and the provenance, as one JSON object."""
        tables = ("summary", "by_session", "comparisons", "reliability", "folds")
        document = {
            "title": self.title,
            "task": self.task,
            "headline": self.headline,
            "simulated": self.site.simulated,
            **{name: _to_plain_values(getattr(self, name)).to_dict("records") for name in tables},
            "notes": self.notes,
            "provenance": self.provenance,
        }
        return json.dumps(document, indent=1)

    def _summarize_windows(self, keys: Sequence[str]) -> pd.DataFrame:
        groups = self.windows.groupby(list(keys), sort=False)
        rows = [dict(zip(keys, key, strict=True)) | self._compute_metrics(group) for key, group in groups]
        return pd.DataFrame(rows).assign(simulated=self.site.simulated)

    def _compute_metrics(self, windows: pd.DataFrame) -> dict[str, float]:
        take_index = pd.factorize(windows["take"])[0]

        def estimate_rate(values: pd.Series, strata: pd.Series | None = None) -> Estimate:
            bootstrap = ClusterBootstrap(
                values.to_numpy(float), take_index, None if strata is None else strata.to_numpy()
            )
            return bootstrap.estimate_mean(upper_bound=1)

        error_m = ClusterBootstrap(windows["error_m"].to_numpy(), take_index)
        estimates = {
            "mean_m": error_m.estimate_mean(),
            "median_m": error_m.estimate_quantile(0.5),
            "spread_m": error_m.estimate_std(),
            "p90_m": error_m.estimate_quantile(0.9),
            "in_radius": estimate_rate(windows["in_radius"])
            if windows["radius_m"].notna().any()
            else Estimate(),
            "missed": estimate_rate(windows["missed"]),
            "stale": estimate_rate((windows["status"] == STALE).where(windows["staleness"].notna())),
            "wrong_label": estimate_rate(windows["wrong_label"]),
            "wrong_presence": estimate_rate(windows["wrong_presence"], windows["true_label"] == EMPTY),
        }
        is_scored = windows[ERROR_COLUMNS[self.task]].notna()
        metrics: dict[str, float] = {
            "takes": windows["take"][is_scored].nunique(),
            "fixes": int(is_scored.sum()),
        }
        for name, estimate in estimates.items():
            metrics |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
        return metrics


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as a CSV file in which a spreadsheet runs no name as a formula."""
    return encode_rows([list(table.columns), *_to_plain_values(table).to_numpy().tolist()])


def _to_plain_values(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as rounded Python objects, with None for NaN."""
    return table.round(6).astype(object).replace({np.nan: None})
