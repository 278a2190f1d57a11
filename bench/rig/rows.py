"""Table rows for series of times, which are given in seconds."""

import statistics

from bench.measure import row


def median_row(measure, times, target):
    row(
        measure,
        statistics.median(times) * 1000,
        "ms",
        f"slowest {max(times) * 1000:.0f} ms; {target}",
    )


def growth_row(measure, usual, larger):
    beside = f"{larger * 1000:,.0f} ms at ten times the size: growth {larger / usual:.1f}"
    row(measure, usual * 1000, "ms", beside)
