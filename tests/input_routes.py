"""Estimators that each read their m by a route that no record of opened files can follow."""

import sqlite3
import weakref

import pyarrow as pa
import pyarrow.parquet as pq

ROUTES = {
    "variable": "m = os.environ['ROUTE_M']",
    "exists": "m = 1 + sum(os.path.exists(f'flags/{index}') for index in range(1, 99))",
    "glob": "import polars; m = polars.read_parquet('globbed/*.parquet')['m'].sum()",
    "dataset": "import pyarrow.dataset as d; m = d.dataset('parts').count_rows()",
    "wal": "m = query('wal.db', 'select m from t')",
    "attach": "m = query(':memory:', \"attach 'attached.db' as other\", 'select m from other.t')",
    "subprocess": "m = subprocess.check_output('cat shell.txt', shell=True)",
    "rewritten": "m = open('state.txt').read(); open('state.txt', 'a').close()",
    "smallsample": "m = smallsample.evaluate('inner.yaml')['size'][0]",
}
ROUTE_METHODS = {route: {"name": route, "estimator": f"routes.py:use_{route}"} for route in ROUTES}
HEADER = """\
import contextlib, functools, os, sqlite3, subprocess
import smallsample

def query(database, *statements):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return [connection.execute(statement).fetchone() for statement in statements][-1][0]
"""
FUNCTIONS = """
@functools.cache
def read_{route}():
    {statement}
    return float(m)

def use_{route}(successes, trials):
    return (successes + read_{route}() / 2) / (trials + read_{route}())
"""


class RouteInputs:
    """Write routes.py to `directory`, with inputs that give m = 1."""

    def __init__(self, directory, monkeypatch):
        # Other tests start polars' threads in this process, and a fork would wait for them forever.
        monkeypatch.setenv("NEW_INTERPRETER", "1")
        self.directory, self.monkeypatch = directory, monkeypatch
        self.values = dict.fromkeys(ROUTES, 0)
        parts = (FUNCTIONS.format(route=key, statement=code) for key, code in ROUTES.items())
        (directory / "routes.py").write_text(HEADER + "".join(parts))
        for name in ("flags", "globbed", "parts"):
            (directory / name).mkdir()
        # While a connection is open, changes stay in wal.db-wal.
        self.databases = {}
        for route, name in (("wal", "wal.db"), ("attach", "attached.db")):
            self.databases[route] = sqlite3.connect(directory / name, autocommit=True)
            weakref.finalize(self, self.databases[route].close)
            if route == "wal":
                self.databases[route].execute("pragma journal_mode = wal")
            self.databases[route].execute("create table t as select 0 as m")
        for route in ROUTES:
            self.increase_m(route)

    def increase_m(self, route):
        """Add 1 to the m that `route` reads."""
        m = self.values[route] = self.values[route] + 1
        match route:
            case "variable":
                self.monkeypatch.setenv("ROUTE_M", str(m))
            case "exists":
                (self.directory / "flags" / str(m - 1)).touch()
            case "glob" | "dataset":
                directory = self.directory / ("globbed" if route == "glob" else "parts")
                pq.write_table(pa.table({"m": [1]}), directory / f"{m}.parquet")
            case "wal" | "attach":
                self.databases[route].execute("update t set m = ?", [m])
            case "subprocess" | "rewritten":
                name = "shell.txt" if route == "subprocess" else "state.txt"
                (self.directory / name).write_text(str(m))
            case "smallsample":
                methods = "[{name: a, estimator: laplace}]"
                (self.directory / "inner.yaml").write_text(
                    f"{{probabilities: [0.5], sizes: [{m}], trials: 0, methods: {methods}}}"
                )
