"""Running a suite and printing it as a Markdown table."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from benchmarks.measure import TIME_LIMIT, Contender, Measurement, measure


@dataclass
class Race:
    """One task. `remark` compares a peer's quality with ours, and `verdict` states ours."""

    name: str
    ours: Callable[[], Contender]
    peers: dict[str, Callable[[], Contender] | None]
    verdict: Callable[[object], str] = lambda _: ""
    remark: Callable[[object, object], str] = lambda _peer, _ours: ""
    limit: float | None = TIME_LIMIT


def _peer_cell(race: Race, peer: Measurement | None, ours: Measurement) -> str:
    if peer is None:
        return ""
    if not peer.finished:
        return f"over {peer.seconds:.3g}"
    remark = race.remark(peer.quality, ours.quality)
    return f"{peer.seconds:.3g}" + (f" ({remark})" if remark else "")


def run_suite(races: Iterable[Race]) -> None:
    ratios: list[float] = []
    for race in races:
        if not ratios:
            header = [
                "task",
                "widemargin, s",
                "checked",
                *(f"{name}, s" for name in race.peers),
                "ratio",
                "MB, ours / peer",
            ]
            print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|", flush=True)
        ours = measure(race.ours, limit=None)
        peers, limit = [], race.limit
        for build in race.peers.values():  # A peer is stopped once it can no longer be the fastest.
            peers.append(None if build is None else measure(build, limit))
            limit = min(limit, 1 + 1.1 * peers[-1].seconds) if peers[-1] and limit else limit
        fastest = min((peer for peer in peers if peer), key=lambda peer: peer.seconds)
        ratios.append(fastest.seconds / ours.seconds)
        memory = f"{ours.megabytes:.0f} / {fastest.megabytes:.0f}".replace("nan", "?")
        cells = [race.name, f"{ours.seconds:.3g}", race.verdict(ours.quality)]
        cells += [*(_peer_cell(race, peer, ours) for peer in peers), f"{ratios[-1]:.3g}", memory]
        print("|", " | ".join(cells), "|", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.3g}; lowest {min(ratios):.3g}.\n", flush=True)
