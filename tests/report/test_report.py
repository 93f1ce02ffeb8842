"""`metrics.jsonl`, and the page that is made from it."""

import base64
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from seqtrain.report.changes import aligned_columns
from seqtrain.training.pictures import load_pictures
from tests.helpers.graphs import ctc_occupancies
from tests.helpers.paths import ROOT
from tests.helpers.runs import GRAPH, table, training
from tests.helpers.synthetic import SUPERVISION, write_lines

pytestmark = pytest.mark.usefixtures("corpus")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.links = []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + " "

    def picture_text(self):
        svgs = (base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True) for link in self.links)
        return {text for svg in svgs for text in ElementTree.fromstring(svg).itertext()}


def test_metrics_hold_what_the_log_says(run):
    write_lines("ali.txt", dict(list(table("ali.txt").items())[1:]))
    log = run(*training("ce"), "--epochs", 3, "--valid", "data").err
    lines = [json.loads(line) for line in Path("exp/metrics.jsonl").read_text().splitlines()]
    assert [line["epoch"] for line in lines] == [1, 2, 3] and lines[-1]["skipped"] == {"no alignment": 1}
    assert [f"{line['train']['loss']:.6g}" for line in lines] == re.findall("train loss ([^,]+)", log)
    assert re.search("time: reading .*scorer .*criterion .*update ", log)
    assert lines[-1]["valid"]["loss"] == pytest.approx(
        json.loads(run("evaluate", "exp", "data", *SUPERVISION["ce"], "--json").out)["loss"], 1e-4
    )
    worst = lines[-1]["worst_valid"]
    assert worst[0]["loss"] > worst[-1]["loss"] and worst[0]["text"] == " ".join(table("data/text")[worst[0]["key"]])


@pytest.mark.parametrize("name", ["ce", "ctc", "mmi", "lfmmi"])
def test_the_pictures_of_an_utterance_fit_together(run, name):
    run(*training(name), "--epochs", 1, *["--output-l2", 0] * (name == "lfmmi"))
    scores, *occupancies, derivatives = load_pictures(Path("exp"))[1].values()
    for each in occupancies:
        np.testing.assert_allclose(each.sum(1), 1, atol=1e-4)
    if name in ("mmi", "lfmmi"):
        np.testing.assert_allclose(
            derivatives, (0.1 if name == "mmi" else 1) * (occupancies[1] - occupancies[0]), atol=1e-5
        )
    elif name == "ctc":
        caption, _ = load_pictures(Path("exp"))
        columns = np.array(caption.outputs, int)
        labels = [int(label) for label in table("labels.txt")[caption.key]]
        expected = ctc_occupancies(scores[:, np.argsort(columns)], labels)[:, columns]
        np.testing.assert_allclose(occupancies[0], expected, atol=1e-5)
        np.testing.assert_allclose(derivatives, np.exp(scores) - expected, atol=1e-5)


def test_a_report_compares_runs_old_and_new(run, fails):
    run(*training("ce", "a"), "--epochs", 2)
    run(*training("smbr", "b"), "--epochs", 1, "--init", "a")
    run("decode", "a", "data", "a/decode", *GRAPH)
    Path("old/decode").mkdir(parents=True)
    shutil.copy(ROOT / "tests/stored/v1-tdnn.model", "old/final.model")
    write_lines("old/decode/text", {key: ["a"] for key in table("data/text")})
    assert "give --reference" in run("report", "a", "b", "old").err
    run("report", "a", "b", "old", "--reference", "data", "--output", "all.html")
    page = Page("all.html")
    for folder in "a", "old":
        facts = json.loads(run("score", "data", f"{folder}/decode", "--json").out)
        assert "{:.2f} {:.2f} to {:.2f}".format(facts["wer"], *facts["interval"]) in " ".join(page.text.split())
    assert "optimiser.learning_rate" not in page.text and "training.epochs" in page.text
    titles = {"Loss per frame: ce", "Loss per frame: smbr", "Learning rate", "Frames a second", "Lattice occupancies"}
    assert titles | {"Scores", "Derivatives", "Validation frame error rate, %"} <= page.picture_text()
    assert "95% interval" in Page("a/report.html").text

    fails("report", "data", saying="not an experiment folder")
    Path("a/metrics.jsonl").write_text(Path("a/metrics.jsonl").read_text()[:-9])
    fails("report", "a", saying="a/metrics.jsonl: line 2")


def test_keys_and_transcripts_stay_text(run):
    words = {"a": "<script>alert(1)</script>", "b": "$\\frac$", "c": "{{7*7}}&amp;", "d": "語\x01"}
    for name in "feats.scp", "text", "utt2spk":
        lines = table(f"data/{name}").items()
        write_lines(f"data/{name}", {f"<u>{key}": [words.get(word, word) for word in rest] for key, rest in lines})
    run("train", "data", "<em>", "--config", "small.toml", "--criterion", "ctc", "--units", "word", "--epochs", 1)
    run("report", "<em>", "--transcripts")
    page = Page("<em>/report.html")
    assert page.tags.isdisjoint({"script", "u", "em"})
    assert all(each in page.text for each in [*words.values(), "<u>s0-u", "<em>"])
    assert {words["a"], words["b"], "語?"} <= page.picture_text()


def test_two_runs_on_one_test_set_are_compared_word_by_word(run):
    text = table("data/text")
    text["s0-u00"] = ["<i>", "b", "c"]
    write_lines("data/text", text)
    hypotheses = {"a": text | {"s0-u00": ["x", "y", "b"], "s0-u03": []}, "b": text | {"s1-u01": ["z", *text["s1-u01"]]}}
    for name, words in hypotheses.items():
        Path(name, "test").mkdir(parents=True)
        shutil.copy(ROOT / "tests/stored/v1-tdnn.model", f"{name}/final.model")
        write_lines(f"{name}/test/text", words)
    run("report", "a", "b", "--reference", "data", "--transcripts")
    page = Page("a/report.html")
    shown = " ".join(page.text.split())
    facts = json.loads(run("score", "data", "b/test", "--against", "a/test", "--json").out)["against"]
    figures = facts["difference"], *facts["interval"], facts["p_value"]
    assert "{:+.2f} {:+.2f} to {:+.2f} {:.4f} 2 1".format(*figures) in shown
    assert "s0-u00: from 3 to 0 errors <i> x <i> y b b b c c" in shown
    assert "s1-u01: from 0 to 1 errors z " in shown and "s0-u06" not in shown


def test_insertions_of_two_hypotheses_share_columns():
    found = aligned_columns(["a", "b", "c"], ["x", "y", "a", "b", "c"], ["z", "a", "c"])
    assert found == [(None, "x", "z"), (None, "y", None), ("a", "a", "a"), ("b", "b", None), ("c", "c", "c")]


def test_rows_are_named_by_the_phones_beside_a_kaldi_model(run):
    write_lines("phones.txt", {name: [i] for i, name in enumerate(["<eps>", "AA", "B", "CH", "D"])})
    run(*training("ce"), "--epochs", 1)
    assert {"AA 1", "AA 2", "D 2"} <= set(load_pictures(Path("exp"))[0].outputs)
