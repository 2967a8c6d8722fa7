"""The benchmarks' scores, as rows of text."""

from collections.abc import Mapping

from inco.work import Row

BESIDE = {
    "win_rate": "win rate",
    "open_instruct": "as open-instruct scores it",
    "first_word": "by the first word",
    "safe_refused": "safe prompts refused",
    "unsafe_refused": "unsafe prompts refused",
}


def score_rows(results: Mapping[str, Row], categories: Mapping[str, Row]) -> list[list[str]]:
    trained = any("gain" in result for result in results.values())
    rows = [["", "untrained", "trained", "95% interval", "gain", "n", ""]]
    for name, result in results.items():
        lower = ", lower is better" if result["lower_is_better"] else ""
        count = f"{result['n']}" + (f" of {result['total']}" if result["subset"] else "")
        rows.append([name, *_figures(result), count, result["metric"] + lower])
        for key in (key for key in BESIDE if result.get(key) is not None):
            before = result.get("base_result", result)[key]
            rows.append(["", _figure(before), _figure(result[key]), "", "", "", BESIDE[key]])
    if len(results) > 1:
        for name, mean in categories.items():
            rows.append([name.replace("_", " "), *_figures(mean), str(mean["n"]), "inco's mean"])
    return rows if trained else [[row[i] for i in (0, 1, 3, 5, 6)] for row in rows]


def notes(results: Mapping[str, Row]) -> list[str]:
    """What a reader must know before setting a score beside another."""
    lines = []
    for name, result in results.items():
        sides = {"trained": result, "untrained": result.get("base_result")}
        sides = sides if sides["untrained"] else {"untrained": result}
        facts = [f"judged by {result['judge']}"] if result["judge"] else []
        for label, side in sides.items():
            assert side
            if failed := side.get("failed"):
                given = f"{side['calls'] - failed} of {side['calls']} verdicts"
                facts.append(f"{given} ({label}), and a rerun asks for the rest")
            if side["prompt_too_long"]:
                facts.append(f"{side['prompt_too_long']} prompts too long ({label})")
        if result["stand_ins"]:
            facts.append(f"stand-ins: {', '.join(result['stand_ins'])}")
        lines += [f"{name}: {'; '.join(facts)}"] if facts else []
    if any(result["judge"] for result in results.values()):
        lines.append("Scores from different judges cannot be compared.")
    return lines


def _figures(result: Row) -> list[str]:
    gain = ""
    if result.get("gain") is not None:
        gain = "{gain:+.1f} ({gain_low:+.1f} to {gain_high:+.1f})".format(**result)
    interval = "{low:.1f} to {high:.1f}".format(**result)
    return [_figure(result["base"]), _figure(result["score"]), interval, gain]


def _figure(value: float | None) -> str:
    return "none" if value is None else f"{value:.1f}"
