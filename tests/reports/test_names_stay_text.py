"""Names and cells that hold HTML or a formula, in every page and table that a job writes."""

import csv
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from fmrl_jax import cli, jobs
from tests.systems import spring_table, write_csv

TAG, FORMULA, FILE = "<blink id=$x^$>", "=HYPERLINK(1)", "@<blink>.csv"
FOLDER = "+<blink>"
SERIES = f"'{FILE}' --observations '{TAG}' '{FORMULA}'"
LOG = f"{SERIES} --actions '@u'"
COMMANDS = {
    "fit": f"fit {LOG} --history 1 --loss-horizon 1 --activation silu --steps 20 --horizon 3",
    "compare": f"compare {LOG} --context 20 --horizon 2 --context-lengths 1 --models mean",
    "evaluate": f"evaluate {LOG} --rewards r --context 20 --horizon 2 --model mean",
    "forecast": f"forecast {SERIES} --model linear --adapter identity --horizon 2 --context 8",
    "reward": f"reward '{FILE}' --target '+label' --method nll --steps 20",
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def run(line):
    job, config, _ = cli.parse(shlex.split(line))
    getattr(jobs, job)(config)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_they_stay_text(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = spring_table(1, 300)
    columns = {TAG: table["x"], FORMULA: table["v"], "@u": table["force"], "r": table["x"] ** 2}
    write_csv(Path(FILE), columns | {"+label": np.where(table["x"] > 0, FORMULA, TAG)})
    run(f"{COMMANDS[name]} --out '{FOLDER}'")
    if name in ("fit", "forecast", "reward"):
        run(f"predict '{FOLDER}' '{FILE}' --out predicted.csv")
        run(f"report '{FOLDER}' --out page.html")
    pages = [Page(path) for path in Path().rglob("*.html")]
    assert all("blink" not in page.tags and "<blink" in page.text for page in pages)
    tables = [path for path in Path().rglob("*.csv") if path.name != FILE]
    assert pages
    assert tables
    for path in tables:
        cells = {cell for row in csv.reader(path.read_text().splitlines()) for cell in row}
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
