"""Command-line benchmarks, each against a script that reads the same file and writes a CSV."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks import glmer, inputs
from benchmarks.availability import find_skip_reasons
from benchmarks.measure import SMALLSAMPLE, BenchmarkResult, measure_command, select_sizes

type _InputWriter = Callable[[int, Path], object]


class _Peer(NamedTuple):
    """A program that takes the paths of the input and the output."""

    name: str
    program: tuple[object, ...]


class _Command(NamedTuple):
    """A command that reads FILE. `speedup_goal` and `max_wall_seconds` apply at the large size."""

    unit: str
    sizes: tuple[int, int, int]
    write_input: _InputWriter
    build_arguments: Callable[[int], str]
    peer: _Peer | None = None
    has_slow_peer: bool = False
    speedup_goal: float | None = None
    max_wall_seconds: float | None = None


def _make_script_peer(
    name: str, expression: str, read_statement: str = "table = pd.read_csv(sys.argv[1])"
) -> _Peer:
    imports = "import sys, pandas as pd; from benchmarks import peers"
    code = f"{imports}; {read_statement}; pd.DataFrame({expression}).to_csv(sys.argv[2])"
    return _Peer(name, (sys.executable, "-c", code))


def _make_csv_writer(make_table: Callable[[int], pd.DataFrame]) -> _InputWriter:
    return lambda size, path: make_table(size).to_csv(path, index=False)


def _make_page_writer(make_table: Callable[[int], pd.DataFrame]) -> _InputWriter:
    return _make_csv_writer(lambda size: make_table(size).reset_index(names="page"))


_ROW_COUNTS = (1000, 10**6, 10**7)
_GROUP_COUNTS = (1000, 10**4, 10**6)
_GLMER = _Peer(glmer.NAME, glmer.COMMAND)
COMMANDS = {
    "estimate": _Command(
        "groups",
        _ROW_COUNTS,
        _make_page_writer(inputs.make_groups),
        lambda _: "estimate FILE -o OUT",
        _make_script_peer(
            "pandas with SciPy", "table.join(peers.compute_posterior_intervals(table))"
        ),
        has_slow_peer=True,
    ),
    "estimate --within": _Command(
        "groups",
        _GROUP_COUNTS,
        _make_page_writer(inputs.make_nested_groups),
        lambda _: "estimate FILE --within parent -o OUT",
        _GLMER,
        has_slow_peer=True,
    ),
    "estimate --within, 5 covariates": _Command(
        "groups",
        _GROUP_COUNTS,
        _make_page_writer(partial(inputs.make_nested_groups, covariate_count=5)),
        lambda _: "estimate FILE --within parent --covariate x0,x1,x2,x3,x4 -o OUT",
        _GLMER,
        has_slow_peer=True,
    ),
    "estimate --best": _Command(
        "groups",
        _GROUP_COUNTS,
        _make_page_writer(inputs.make_groups),
        lambda _: "estimate FILE --best highest -o OUT",
        _make_script_peer(
            "SciPy with draws", "peers.simulate_best(table, peers.fit_beta_prior(table))"
        ),
        has_slow_peer=True,
    ),
    "estimate --versus": _Command(
        "groups",
        _GROUP_COUNTS,
        _make_page_writer(inputs.make_groups),
        lambda _: "estimate FILE --versus 0 -o OUT",
        _make_script_peer(
            "SciPy with draws", "peers.simulate_versus(table, peers.fit_beta_prior(table))"
        ),
        has_slow_peer=True,
        max_wall_seconds=5,
    ),
    "estimate, raw rows": _Command(
        "rows",
        _ROW_COUNTS,
        _make_csv_writer(inputs.make_observations),
        lambda _: "estimate FILE --outcome bought --by page --m 2 -o OUT",
        _make_script_peer("pandas with scikit-learn", "peers.fit_target_encoder(table)"),
    ),
    "decide": _Command(
        "states",
        (2, 100, 1000),
        _make_csv_writer(lambda size: inputs.make_costs(size).reset_index()),
        lambda size: "decide FILE -o OUT " + " ".join(f"--count state{i}=3" for i in range(size)),
    ),
    "unseen": _Command(
        "types",
        _ROW_COUNTS,
        _make_csv_writer(lambda size: pd.DataFrame({"count": inputs.make_type_counts(size)})),
        lambda _: "unseen FILE -o OUT",
        _make_script_peer("pandas with nltk", "peers.fit_simple_good_turing(table['count'])"),
        has_slow_peer=True,
    ),
    "unseen, text with next passage": _Command(
        "words",
        _ROW_COUNTS,
        lambda size, path: path.write_text(inputs.make_text(size)),
        lambda _: "unseen FILE --text -o OUT",
        _make_script_peer(
            "Counter with nltk",
            "peers.fit_simple_good_turing(pd.Series(peers.count_words(text)))",
            read_statement="text = open(sys.argv[1]).read(); peers.estimate_new_word_rate(text)",
        ),
    ),
    "rank, exact": _Command(
        "problems x 4",
        (5, 10, 15),
        _make_csv_writer(inputs.make_few_scores),
        lambda _: "rank FILE --lower-is-better -o OUT",
        _make_script_peer("SciPy's permutations", "[peers.run_permutation_test(table)]"),
    ),
    "rank, all pairs": _Command(
        "problems x 30",
        (20, 10**4, 10**5),
        _make_csv_writer(inputs.make_scores),
        lambda _: "rank FILE --lower-is-better -o OUT",
        _make_script_peer("pandas with scikit-posthocs", "peers.run_friedman_nemenyi(table)"),
        speedup_goal=2,
    ),
}


def benchmark_command(name: str, directory: Path) -> Iterator[BenchmarkResult]:
    """Time the command `name` of `COMMANDS`, and its peer, at each size."""
    command = COMMANDS[name]
    paths = {"FILE": directory / "input.csv", "OUT": directory / "output.csv"}
    for size in select_sizes(command.sizes):
        is_large = size == command.sizes[-1]
        command.write_input(size, paths["FILE"])
        arguments = [paths.get(token, token) for token in command.build_arguments(size).split()]
        usage = measure_command(SMALLSAMPLE, *arguments)
        runs_peer = command.peer and not (is_large and command.has_slow_peer)
        peers = dict([command.peer]) if runs_peer else {}
        skip_reasons = find_skip_reasons(peers)
        peer_usage = {
            peer: measure_command(*program, *paths.values())
            for peer, program in peers.items()
            if peer not in skip_reasons
        }
        has_goal = is_large and command.speedup_goal
        yield BenchmarkResult(
            f"{name} ({command.unit})",
            "command",
            size,
            usage,
            peer_usage,
            speedup_goals=dict.fromkeys(peer_usage, command.speedup_goal) if has_goal else {},
            max_wall_seconds=command.max_wall_seconds if is_large else None,
            skip_reasons=skip_reasons,
        )


def benchmark_start_up(_: Path) -> Iterator[BenchmarkResult]:
    """Time the start-up of the command and of the package, against importing NumPy."""
    python, peer = (sys.executable, "-c"), "import numpy"
    peer_usage = {peer: measure_command(*python, peer)}
    for name, interface, command in (
        ("--help", "command", (SMALLSAMPLE, "--help")),
        ("import, laplace", "Python", (*python, "import smallsample as s; s.laplace(2, 9)")),
        ("import, estimate", "Python", (*python, "import smallsample as s; s.estimate(2, 9)")),
    ):
        usage = measure_command(*command)
        yield BenchmarkResult(name, interface, None, usage, peer_usage, {peer: 0.5})
