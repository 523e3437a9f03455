"""sweep.md: the figures of sweep.json, for a person to read."""

from typing import Any

from dream_jax.evaluation.text_tables import markdown_table

OPENING = r"\A# Sweep of .*\n\n## Dev accuracy \(%\)"


def render(result: dict[str, Any]) -> str:
    columns = [*(f"Seed {seed}" for seed in result["seeds"]), "Mean", "Spread"]
    dev = [["Setting", *columns, "From the winner", "95% interval", "p"]]
    winner = None
    for setting in result["settings"]:
        title = ", ".join(f"{key}={value}" for key, value in setting["values"].items()) or "base"
        paired = ["", "", ""]
        if setting["folder"] == result["winner"]:
            winner, paired[0] = title, "winner"
        elif gap := setting["from_winner"]:
            interval = " to ".join(map(_points, gap["interval"]))
            paired = [_points(gap["difference"]), interval, f"{gap['p_value']:.2g}"]
        dev.append([title, *_cells(setting["dev"]), *paired])

    count = max(setting["dev"]["questions"] or 0 for setting in result["settings"])
    parts = [
        f"# Sweep of {result['name']} on {result['data']}",
        f"## Dev accuracy (%) on {count:,} questions",
        markdown_table(dev),
        "The spread is the standard deviation over seeds. The interval and p are paired over\n"
        "dialogues, and p is corrected for the number of settings. Both hold for these seeds: a\n"
        "difference within the spread may not survive others.",
    ]
    if not winner:
        parts.append("Every setting has a seed that diverged, so none wins.")
    if winner and (test := result["test"]):
        table = markdown_table([["Setting", *columns], [winner, *_cells(test)]])
        parts += [f"## Test accuracy (%) on {test['questions']:,} questions", table]
    else:
        parts.append("This sweep has no test accuracy.")
    if earlier := result["tested_before"]:
        parts.append(f"Test has been scored in this folder before, for {', '.join(earlier)}.")
    return "\n\n".join(parts) + "\n"


def _points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def _cells(figures: dict[str, Any]) -> list[str]:
    def percent(value: float | None, missing: str) -> str:
        return missing if value is None else f"{100 * value:.1f}"

    seeds = [percent(accuracy, "diverged") for accuracy in figures["accuracies"]]
    return [*seeds, percent(figures["mean"], ""), percent(figures["deviation"], "")]
