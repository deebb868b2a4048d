"""The sentences that open each page."""

from collections.abc import Mapping, Sequence
from typing import Any

from domino_pipe.prediction.comparison import SAME_SHAPE
from domino_pipe.reports.facts import LEVEL
from domino_pipe.reports.labels import title_of

_GOOD_R2, _FAIR_R2, _FEWEST_CASES = 0.9, 0.5, 3
_HARDLY_BETTER = 0.9  # of a constant's error


def with_interval(value: float, bounds: Sequence[Any] | None, form: str = ".4f") -> str:
    if not bounds or bounds[0] is None:
        return f"{value:{form}}"
    return f"{value:{form}} ({LEVEL} interval: {bounds[0]:{form}} to {bounds[1]:{form}})"


def chance_text(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def on_a_prediction(name: str, values: Mapping[str, Any], warnings: Sequence[str]) -> str:
    cd, cl = (with_interval(values[key], values[f"{key}_interval"]) for key in ("cd", "cl"))
    trust = f" Check it with CFD, since it draws the {len(warnings)} warning(s) below." if warnings else ""
    return f"The shape '{name}' is predicted to have a Cd of {cd}, and a Cl of {cl}.{trust}"


def on_a_comparison(rows: Sequence[Mapping[str, Any]], refused: int) -> str:
    """Of the rows of `changes.csv`, from the lowest Cd."""
    left_out = f" {refused} variant(s) could not be compared, for the reasons below." if refused else ""
    others = [row for row in rows if row["cd_verdict"] != SAME_SHAPE]
    if not others:
        sameness = "Every variant that could be compared is the same shape as the baseline."
        return (sameness if rows else "There is no result.") + left_out
    best = others[0]
    change = f"{best['delta_cd']:+.4f} ({best['delta_cd'] / abs(best['base_cd']):+.1%})"
    chance = best["cd_chance_lower"]
    if best["delta_cd"] >= 0:
        first = f"No variant is predicted to beat the baseline. The nearest, '{best['case']}', changes Cd by {change}."
    else:
        first = f"Variant '{best['case']}' has the lowest predicted drag: it changes the baseline's Cd by {change}."
    if chance is None:
        second = "This run has no interval here, so it cannot say how sure that is."
    else:
        verdict = {"lower": "so it is very likely better", "higher": "so it is very likely worse"}
        second = f"The chance that the solver finds its drag lower is {chance_text(chance)}, "
        second += verdict.get(best["cd_verdict"], "which is too close to call without CFD") + "."
    warned = " It draws a warning, so check it with CFD." if best["warnings"] else ""
    return f"{first} {second}{warned}{left_out}"


def on_an_optimization(name: str, before: float, summary: Mapping[str, Any]) -> str:
    if len(summary["steps"]) == 1:
        return f"No better shape was found, so the result is the shape that was given. {summary['stopped']}"
    change, move = summary["change"], summary["steps"][-1]["largest_move"]
    share = f", or {change / abs(before):+.1%}" if name == "cd" else ""
    bounds = summary["change_interval"]
    sureness = "This run cannot say how sure that is, so confirm it with CFD."
    if bounds is not None:
        sureness = "A search flatters its result: the solver's change should lie between "
        sureness += f"{bounds[0]:+.4f} and {bounds[1]:+.4f}, 9 times in 10"
        sureness += "." if bounds[1] < 0 else ", so the gain is not certain."
    return (
        f"Moving the surface by up to {1000 * move:.3g} mm is predicted to lower {title_of(name)} from {before:.4f} to "
        f"{before + change:.4f}{share}. {sureness}"
    )


def on_a_model(metrics: Mapping[str, Any]) -> str:
    cases, trained_on = len(metrics["cases"]), len(metrics["trained_on"])
    if metrics["cd_mean_absolute_error"] is None:
        return "No case has both a solved and a predicted surface, so these scores say nothing of drag or lift."
    sentences = [_on_a_coefficient(metrics, *pair) for pair in (("cd", "drag"), ("cl", "lift"))]
    if trained_on:
        sentences.append(f"It was trained on {trained_on} of these {cases} shape(s), which flatters it.")
    return " ".join(sentences)


def _on_a_coefficient(metrics: Mapping[str, Any], name: str, force: str) -> str:
    error, r2, count = metrics[f"{name}_mean_absolute_error"], metrics[f"{name}_r2"], len(metrics["cases"])
    constant = metrics["trivial"][f"{name}_mean_absolute_error"]
    seen = f"its {title_of(name)} is off by {error:.2g} on average"
    seen += "" if constant is None else f", and the training mean by {constant:.2g}"
    if count < _FEWEST_CASES or r2 is None:
        return f"For {force}, these cases are too few or too alike to judge the model: {seen}."
    if r2 <= 0 or (constant is not None and error > _HARDLY_BETTER * constant):
        return f"For {force}, the model is no better than a constant: {seen}."
    if r2 >= _GOOD_R2:
        return f"For {force}, the model is good enough to tell shapes like these apart: {seen}."
    if r2 >= _FAIR_R2:
        return f"For {force}, the model is good enough to screen shapes, but not to settle close calls: {seen}."
    return f"For {force}, the model is not good enough, though it beats a constant: {seen}."
