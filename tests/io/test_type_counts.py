"""The input layouts of the `unseen` command."""

import gzip

import numpy as np
import pandas as pd
import pytest

JSON = ("--format", "json")
PONDS = "pond,newt,frog,toad,eel\nmill,6,1,1,0\nweir,0,3,1,2\nmoat,1,1,1,9\n"
MASSES = {"mill": 2 / 8, "weir": 1 / 6, "moat": 3 / 12}


def get_masses(result):
    return {row["sample"]: row["unseen_mass"] for row in result.parse_json()["rows"]}


def get_size(result):
    return result.parse_json()["tokens"], result.parse_json()["types"]


@pytest.mark.parametrize(
    "text",
    [
        "seen,Freq\n1,30\n2,12\n3,5\n",
        "k,count\n1,30\n2,12\n3,5\n",
        '"","Var1","Freq"\n"1",1,30\n"2",2,12\n"3",3,5\n',
        "book,m,n\nA,1,30\nA,2,12\nA,3,5\n",
        "species,individuals\n30,1\n5,2\n5,3\n1,14\n",
    ],
)
def test_spectrum_is_read_under_any_column_names(cli, write, text):
    path = write(text)
    assert cli("unseen", path).is_rejected("--spectrum")
    expected = (69, 41) if "species" in text else (69, 47)
    assert get_size(cli("unseen", path, "--spectrum", *JSON)) == expected


def test_reversible_spectrum_is_ambiguous(cli, write):
    assert cli("unseen", write("a,b\n30,1\n12,2\n5,3\n"), "--spectrum").is_rejected("r and n_r")


def test_numbered_word_list_is_not_spectrum(cli, write):
    assert get_size(cli("unseen", write("Nr,word,freq\n1,und,9\n2,der,4\n3,See,1\n"), *JSON)) == (
        14,
        3,
    )


def test_count_list_is_not_read_as_text(cli, write):
    path = write("great crested newt\t12\ncommon frog\t3\nnatterjack toad\t1\n", "list.txt")
    assert cli("unseen", path).is_rejected("--counts 2")
    assert get_size(cli("unseen", path, "--counts", 2, *JSON)) == (16, 3)
    assert get_size(cli("unseen", path, "--text", *JSON)) == (10, 10)


def test_samples_are_read_from_rows_or_columns(cli, write):
    path = write(PONDS)
    assert cli("unseen", path).is_rejected("--samples rows")
    assert get_masses(cli("unseen", path, "--samples", "rows", *JSON)) == pytest.approx(MASSES)
    transposed = write(pd.read_csv(path, index_col=0).T.to_csv(), "turned.csv")
    assert get_masses(cli("unseen", transposed, "--samples", "columns", *JSON)) == pytest.approx(
        MASSES
    )
    blanks = write(PONDS.replace(",0", ","), "blanks.csv")
    assert get_masses(cli("unseen", blanks, "--samples", "rows", *JSON)) == pytest.approx(MASSES)


def test_numeric_header_names_samples(cli, write):
    path = write("species,1,2\nnewt,1,0\nfrog,3,1\ntoad,1,9\n")
    assert get_masses(cli("unseen", path, "--samples", "columns", *JSON)) == {
        "1": 2 / 5,
        "2": 1 / 10,
    }


def test_measurement_columns_are_not_counts(cli, write):
    path = write("pond,Depth_m,pH,phoxinus,newt\nx,12,7,1,4\ny,1,6,3,1\n")
    result = cli("unseen", path, "--samples", "rows", *JSON)
    assert get_masses(result) == {"x": 1 / 5, "y": 1 / 4}
    assert "not counts: Depth_m, pH" in result.stderr


def test_numeric_labels_are_not_counts_and_empty_samples_are_noted(cli, write):
    result = cli(
        "unseen",
        write("plot,year,a,b\n1,2020,1,4\n2,2020,0,0\n7,2021,3,1\n"),
        "--samples",
        "rows",
        *JSON,
    )
    assert get_masses(result) == {"1": 1 / 5, "7": 1 / 4}
    assert "left out: 2" in result.stderr


@pytest.mark.parametrize(
    ("text", "flags", "fragments"),
    [
        ("pond,a,b,total\nx,1,2,3\ny,4,1,5\n", [], ["--samples"]),
        ("pond,species,count\nx,a,1\nx,b,2\ny,a,1\n", [], ["--sightings"]),
        ("n_r\n30\n12\n5\n", [], ["--spectrum"]),
        ("bird,year\nwren,2020\nrook,2021\n", [], ["--sightings"]),
        ("pond,a,b\nx,1,\ny,0,2\n", ["--samples", "rows"], ["row 2", "missing"]),
        ("pond,a,b\n104,1,2\n230,5,1\n", ["--samples", "rows"], ["'pond'", "call it id"]),
        ("mill,6,1\nweir,5,1\n", ["--samples", "rows"], ["header"]),
        ("pond,a,b\nx,1,2\nx,5,1\n", ["--samples", "rows"], ["row 3", "twice"]),
        ("pond,a,total\nx,1,2\ny,5,1\n", ["--samples", "rows"], ["--summary-rows"]),
        ("bird,day\nwren,Mon\njay,Tue\nTotal,2\n", ["--sightings", "bird"], ["--summary-rows"]),
    ],
)
def test_ambiguous_layout_error_names_remedy(cli, write, text, flags, fragments):
    assert cli("unseen", write(text), *flags).is_rejected(*fragments)


def test_sightings_are_counted_by_type(cli, write):
    path = write("day,bird,flock\nMon,wren,1\nMon,rook,8\nTue,rook,5\nTue,,2\nWed,jay,1\n")
    result = cli("unseen", path, "--sightings", "bird", *JSON)
    assert {row["type"]: row["count"] for row in result.parse_json()["rows"]} == {
        "rook": 2,
        "jay": 1,
        "wren": 1,
    }
    assert "left out: 5" in result.stderr
    assert get_size(cli("unseen", path, "--sightings", "bird", "--counts", "flock", *JSON)) == (
        15,
        3,
    )
    mixed_case = write("bird\nWren\nwren\njay\n", "spelt.csv")
    assert cli("unseen", mixed_case, "--sightings", "bird").is_rejected("--labels")
    assert get_size(
        cli("unseen", mixed_case, "--sightings", "bird", "--labels", "merge", *JSON)
    ) == (3, 2)


def test_subtotals_are_not_types(cli, write):
    text = "family,bird,count\ncrow,rook,4\ncrow,jay,1\ncrow,Total,5\n"
    text += "tit,coal,2\ntit,blue,6\ntit,Total,8\n"
    assert get_size(cli("unseen", write(text), "--counts", "count", *JSON)) == (13, 4)


def test_missing_singletons_add_caution(cli, write):
    result = cli("unseen", write("otu,count\na,2\nb,5\nc,40\n"), *JSON)
    assert "filtered out" in result.stderr
    assert "Chao1" in result.parse_json()["caution"]
    assert result.parse_json()["chao1"] == 3


def test_check_preserves_text_order(cli, write):
    text = "red tan sky " * 200 + "oak elm ash " * 200
    check = cli("unseen", write(text, "a.txt"), "--check", *JSON).parse_json()["check"]
    assert check["upper"] < 0.1
    assert min(check["observed"], check["next_passage"]) > 0.8


def test_reads_compressed_cp1252_text(cli, tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(("café thé " * 40).encode("cp1252")))
    assert cli("unseen", "a.txt.gz").is_rejected("--encoding")
    result = cli("unseen", "a.txt.gz", "--encoding", "cp1252", *JSON).parse_json()
    assert (result["tokens"], result["types"], result["next_passage"]) == (80, 2, 0)


def make_clean_table(rng, layout):
    """Return a table in `layout`, its flags, and the token and type counts of each sample."""
    counts = rng.geometric(0.25, (7, 4))
    names, first = [f"sp{item}" for item in range(7)], counts[:, 0]
    if layout == "counts":
        return pd.DataFrame({"name": names, "count": first}), [], [(first.sum(), 7)]
    if layout == "spectrum":
        r = np.arange(1, 8)
        return pd.DataFrame({"r": r, "n_r": first}), [], [(r @ first, first.sum())]
    if layout == "sightings":
        table = pd.DataFrame({"seen_by": "Ann", "name": np.repeat(names, first)})
        return table, ["--sightings", "name"], [(first.sum(), 7)]
    table = pd.DataFrame(counts, names, list("wxyz"))
    table = (table.T if layout == "rows" else table).reset_index(names="name")
    return table, ["--samples", layout], [(total, 7) for total in counts.sum(axis=0)]


@pytest.mark.parametrize("layout", ["counts", "spectrum", "sightings", "rows", "columns"])
def test_totals_titles_and_index_give_same_result_or_ambiguity_error(cli, write, layout):
    rng, success_count = np.random.default_rng(7), 0
    for _ in range(24):
        table, flags, expected = make_clean_table(rng, layout)
        margin, total, title, index = rng.random(4) < 0.5
        table = table.sample(frac=1, random_state=rng) if index else table
        if margin and "--samples" in flags:
            table["Total"] = table.iloc[:, 1:].sum(axis=1)
        if total:
            sums = [len(table)] if layout == "sightings" else table.iloc[:, 1:].sum().tolist()
            row = pd.DataFrame([["Total", *sums]], [len(table)], table.columns)
            table = pd.concat([table, row][:: rng.choice([1, -1])])
        text = "Spring survey\n\n" * int(title) + table.to_csv(index=bool(index))
        result = cli("unseen", write(text), *flags, *JSON)
        if result.exit_code:
            assert result.is_rejected("--"), text
            continue
        success_count += 1
        samples = result.parse_json()["rows"] if "--samples" in flags else [result.parse_json()]
        assert sorted((item["tokens"], item["types"]) for item in samples) == sorted(expected), text
    assert success_count >= 8
