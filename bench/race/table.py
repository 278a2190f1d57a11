"""The race as a Markdown table."""

from bench.race.targets import PEERS


class Capped(float):
    """The wait was given up after this long, so the true figure is higher."""


class Failed(str):
    pass


def _line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(contestants):
    names = [f"{who.title} {who.version}" for who in contestants]
    ratios = [f"Router ÷ {who.title}" for who in contestants if who.name in PEERS]
    columns = ["Measure", *names, "Floor", *ratios, "Target"]
    _line(*columns)
    print("|---" * len(columns) + "|")


def row(spec, figures, contestants):
    """`figures` has a median for each contestant that took part, and perhaps for "floor"."""
    names = [who.name for who in contestants]
    numbers = {name: value for name, value in figures.items() if isinstance(value, int | float)}
    _line(
        f"{spec.label} ({spec.unit})",
        *(_figure(figures.get(name)) for name in [*names, "floor"]),
        *(_ratio(numbers.get("router"), numbers.get(name)) for name in names if name in PEERS),
        "; ".join(f"{target.text}: {_verdict(target, numbers)}" for target in spec.targets),
    )


def _figure(value):
    if value is None or isinstance(value, Failed):
        return value or ""
    if isinstance(value, Capped):
        return f"> {value:.0f}"
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def _ratio(ours, theirs):
    if ours is None or not theirs or isinstance(ours, Capped):
        return ""
    return f"{'< ' if isinstance(theirs, Capped) else ''}{ours / theirs:.2f}"


def _verdict(target, numbers):
    try:
        ours, limit = numbers["router"], target.limit(numbers)
    except KeyError:
        return "not judged"
    met = ours <= limit and not isinstance(ours, Capped)
    return "met" if met else f"**missed** (limit {_figure(limit)})"
