"""The results of a benchmark, as tables."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spcli.bench.measure import OURS, mismatches
from spcli.commands.output.tables import Cell, render, table
from spcli.commands.output.text import show_rate, show_seconds
from spcli.kernels.errors import show_bytes

Row = dict[str, Any]


def _by_case(rows: list[Row]) -> Iterator[tuple[Row, list[Row]]]:
    """Each of our rows, with the peers' on the same case and device."""
    for ours in (row for row in rows if row["engine"] == OURS):
        same = (
            row for row in rows if (row["case"], row["device"]) == (ours["case"], ours["device"])
        )
        yield ours, [row for row in same if row is not ours]


def summary(rows: list[Row]) -> list[Row]:
    """For each group, the fastest peer's time over ours."""
    ratios = defaultdict(list)
    for ours, peers in _by_case(rows):
        if ours["group"] and (finished := [peer["ratio"] for peer in peers if peer["finished"]]):
            ratios[ours["group"], ours["device"]].append(min(finished))
    return [
        {"group": group, "device": device, "cases": len(own), "worst": min(own)}
        | {"median": statistics.median(own), "geometric_mean": statistics.geometric_mean(own)}
        for (group, device), own in ratios.items()
    ]


def _ratio(peers: list[Row], engine: str) -> Cell:
    own = sorted(
        (peer for peer in peers if peer["engine"] == engine), key=lambda x: not x["finished"]
    )
    text = " ".join(f"{x['ratio']:.2f}x" if x["finished"] else f"({x['ratio']:.2f}x)" for x in own)
    return text, "red" if own and own[0]["finished"] and own[0]["ratio"] < 1 else ""


def _rates(row: Row) -> str:
    if row["flops"]:
        return f"{row['flops'] / 1e9:.2f} GFLOP/s"
    return f"{row['bytes_per_second'] / 1e9:.1f} GB/s" if row["bytes_per_second"] else ""


def _check(row: Row) -> Cell:
    if row["correct"] is None:
        return "not checked", "yellow"
    return ", ".join(row["checked_against"]), "" if row["correct"] else "bold red"


def _cells(ours: Row, peers: list[Row], engines: list[str]) -> dict[str, Cell]:
    median, transfer = ours["median_seconds"], ours.get("transfer_seconds")
    sizes = [x.get("peak_bytes") or x.get("file_bytes") for x in (ours, *peers) if x["finished"]]
    return {
        "case": ours["case"],
        ">median": show_seconds(median),
        ">spread": f"{(ours['max_seconds'] - ours['min_seconds']) / median:.0%}",
        ">entries": show_rate(ours["entries_per_second"], 1, "").replace(" /", "/"),
        ">rate": _rates(ours),
        ">of copy": f"{share:.0%}" if (share := ours["bandwidth_share"]) else "",
        **{f">{engine}": _ratio(peers, engine) for engine in engines},
        ">with transfers": show_seconds(median + transfer) if transfer else "",
        ">peak memory" if transfer else ">size": " / ".join(map(show_bytes, filter(None, sizes))),
        "checked against": _check(ours),
    }


def _who(row: Row) -> str:
    return f"{row['case']}: {row['engine']} on {row['device']}"


def tables(report: dict[str, Any]) -> str:
    rows, parts = report["results"], list[Any]()
    for device in report["hardware"]["devices"]:
        own = [row for row in rows if row["device"] == device["device"]]
        engines = list(dict.fromkeys(row["engine"] for row in own if row["engine"] != OURS))
        if lines := [_cells(*case, engines) for case in _by_case(own)]:
            shown = [
                key for key in lines[0] if any(line.get(key) not in ("", None) for line in lines)
            ]
            copying = f"copying {device['copy_bytes_per_second'] / 1e9:.0f} GB/s"
            title = f"{device['device']}: {device['name']}, {copying}"
            parts += (
                table(shown, [[line.get(key, "") for key in shown] for line in lines], title),
                "",
            )
    if groups := report["summary"]:
        figures = "median", "geometric_mean", "worst"
        means = [
            (x["group"], x["device"], str(x["cases"]), *(f"{x[key]:.2f}x" for key in figures))
            for x in groups
        ]
        headings = ["against the fastest peer", "device", ">cases"]
        headings += (f">{key.replace('_', ' ')}" for key in figures)
        parts += table(headings, means), ""
    parts.append("Ratios are the peer's time over ours; in brackets, with its output unsorted.")
    compiling = show_seconds(report["compile_seconds"])
    parts.append(f"Compiling and loading kernels took {compiling}, and is in no median.")
    for peer in report["failed_peers"]:
        parts.append((f"PEER FAILED: {_who(peer)}: {peer['error']}", "yellow"))
    for row in mismatches(rows):
        others = ", ".join(row["checked_against"])
        parts.append((f"MISMATCH: {_who(row)} differs from {others}", "bold red"))
    return render(*parts)
