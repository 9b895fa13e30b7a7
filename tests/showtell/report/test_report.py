import base64
import html
import io
import random
import re
import shlex
import shutil
import subprocess
import sys
import webbrowser
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from captions.evidence import promise
from captions.metrics.support import unsupported_words
from captions.photos import thumbnails
from captions.storage import atomic
from components.artifacts import layout
from components.gate import details
from components.gate.checks import check_of
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.results import result
from showtell import cli, report
from showtell.report import analysis, charts, content, outcome
from tests.runs import showtell
from tests.showtell import browser
from tests.showtell.markup import MARKUP, MARKUP_NAME
from trainer.data.records import PhotoShards, shards_in


def change(path, **values):
    atomic.write_json(path, layout.read(path) | values)


def text_of(path):
    page = Path(path).read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture
def home(marked_up_run, tmp_path):
    """A copy of a home with one pushed run and one rejected."""
    return Home(shutil.copytree(Path(marked_up_run["report"]).parents[2], tmp_path / "home"))


def add_run(home, run_id, outcome=None):
    metadata = Metadata(home)
    metadata.begin(run_id, metadata.runs()[0].config)
    if outcome:
        metadata.end(run_id, outcome)


def test_a_first_run_has_nothing_to_compare_with(first_run):
    text = text_of(first_run["report"])
    assert "Pushed as version 1" in text and "Version 1" not in text and "Attention" not in text
    assert f"{first_run['scores']['test']['cider']:.2f}" in text


@pytest.mark.parametrize(
    "model, shown, hidden",
    [("scratch", "decoder.name", "model.rank"), ("smolvlm-256m", "model.rank", "decoder.name")],
)
def test_settings_that_the_run_did_not_read_are_left_out(model, shown, hidden):
    config = Config().model_dump(mode="json")
    config["model"]["name"] = model
    run = SimpleNamespace(config=config, result={"outcome": "pushed"})
    keys = dict(content.settings(run).shown).keys()
    assert {shown, "model.name", "encoder.precision"} <= keys
    assert not {hidden, "tune.trials"} & keys


def test_a_rejected_run_in_a_browser(marked_up_run, first_run):
    with browser.chromium() as page:
        page.get(Path(marked_up_run["report"]).as_uri())

        def texts(selector):
            return [element.text for element in browser.find(page, selector)]

        assert texts("h1") == ["Rejected"]
        assert set(texts(".check p")) == {check["sentence"] for check in marked_up_run["checks"]}
        assert texts(".check h3")[0] == "Below the minimum score"
        assert texts("#advice li") == [line.replace("`", "") for line in marked_up_run["advice"]]
        assert texts("#advice code")[0].startswith("showtell ")
        assert texts(".remark") + texts(".warning") == [
            line.replace("`", "") for line in marked_up_run["notes"] + marked_up_run["warnings"]
        ]
        assert "to the minimum score is statistically significant" in texts("#noise")[0]
        assert "which made version 1" in texts("#changes p")[0]
        changes = {"decoder.name: show_and_tell → attention", "The data's files changed."}
        assert changes <= set(texts("#changes li"))
        ours, theirs = marked_up_run["scores"]["eval"], marked_up_run["served_scores"]
        row = f"BLEU-4 {ours['bleu4']:.2f} {theirs['bleu4']:.2f}"
        assert texts("#scores tr")[4].startswith(row)
        assert f"{marked_up_run['yardstick_scores']['bleu4']:.2f}" in texts("#scores tr")[4]
        [paired] = [c["figures"] for c in marked_up_run["checks"] if c["name"].endswith("than now")]
        assert "({:+.1f} to {:+.1f}, paired)".format(*paired["interval"]) in texts(".figure")[0]
        assert texts("#training h3") == ["Loss", "BLEU-4 on eval", "CIDEr on eval"]
        assert len(browser.find(page, "#training line.judged")) == 3
        assert {"Worst", "Better than version 1", "Best", "Random"} <= set(texts("#photos h3"))
        for link in browser.find(page, "a[href]"):
            assert browser.find(page, link.get_dom_attribute("href"))
        worst = texts("#look a[href^='#worst-']")
        assert len(worst) == details.PER_GROUP and texts("[id^='worst-'] .cider") == worst
        assert worst == sorted(worst, key=float)
        assert "promises nothing" in texts("#promise")[0] and not texts("#promise code")
        assert len(browser.find(page, "#attention .card")) == details.WITH_ATTENTION
        assert "By shapes" in texts("#slices h3")
        assert [line.split()[0] for line in texts("#time tr")[1:]] == list(marked_up_run["steps"])
        assert [line.split()[-3] for line in texts("#history tr")[1:]] == ["rejected", "pushed"]

        assert not browser.find(page, "script, iframe, link, img:not([src^='data:'])")
        for selector in (".caption", ".references li", "#attention h3", "#variety td"):
            assert texts(selector)[0].startswith(MARKUP), selector
        assert MARKUP in texts("#slices td") and f"By {MARKUP}" in texts("#slices h3")
        assert browser.find(page, ".photo img")[0].get_attribute("alt").startswith(MARKUP_NAME)
        assert texts("#data td") == [f"{MARKUP_NAME} uncaptioned.jpg", "it has no caption"]

        assert page.execute_script("return [...document.images].every(i => i.naturalWidth > 0)")
        assert page.get_log("browser") == []
        for width in (1280, 390):
            browser.resize(page, width)
            assert not browser.scrolls_sideways(page)

        page.get(Path(first_run["report"]).as_uri())
        browser.find(page, "#precisions summary")[0].click()
        assert browser.find(page, "#precisions code")[0].size["width"] > 300
        assert not browser.scrolls_sideways(page)


def test_rebuilding_gives_the_same_file_without_tensorflow(home, marked_up_run):
    path = home.report(marked_up_run["run_id"])
    path.unlink()
    code = (
        "import sys; from showtell import cli; cli.invoke(sys.argv[1:]);"
        "print({'tensorflow', 'tfx', 'apache_beam'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, "report", "--home", home.path]
    assert subprocess.check_output(command, text=True) == f"{path}\nset()\n"
    original = Path(marked_up_run["report"])
    assert path.read_text() == original.read_text().replace(
        str(original.parents[2]), str(home.path)
    )


@pytest.mark.parametrize("is_pruned", [False, True])
def test_the_commands_of_a_copied_home_act_on_the_copy(home, first_run, tmp_path, is_pruned):
    run_id, original = first_run["run_id"], Path(first_run["report"]).parents[2]
    advice = [f"Look: `showtell check {original}/synthetic-scenes --home {original}`"]
    Metadata(home).end(run_id, first_run | {"advice": advice})
    report.write(home, run_id)
    copy = Home(home.path.rename(tmp_path / "Ann's <copy> & more"))
    if is_pruned:
        shutil.rmtree(Metadata(copy).steps(run_id)["Evaluator"].outputs["evaluation"])
    found = re.findall(
        "<code>(showtell .*?--home.*?)</code>", report.write(copy, run_id).read_text()
    )
    check, *others = (shlex.split(html.unescape(line)) for line in found)
    assert check == ["showtell", "check", str(copy.scenes), "--home", str(copy.path)]
    assert {words[words.index("--home") + 1] for words in others} == {str(copy.path)}


@pytest.mark.parametrize(
    ("threshold", "refused", "shown"),
    [
        (0.9943, 0.9912, ("0.9943", "0.9912")),
        (0.999999, 0.999991, ("1.00000", "0.99999")),
        (0.99434, 0.99431, ("0.99434", "0.99431")),
    ],
)
def test_a_refused_caption_is_shown_below_the_threshold(threshold, refused, shown):
    rows = [{"confidence": each} for each in (None, 0.2, refused, threshold, 1.0)]
    spec = analysis.confidence_format(rows, threshold)
    assert (format(threshold, spec), format(refused, spec)) == shown


@pytest.mark.parametrize(
    ("is_terminal", "options", "opens"),
    [(True, [], True), (False, [], False), (True, ["--no-open"], False), (True, ["--json"], False)],
)
def test_a_browser_opens_only_for_a_person(
    home, first_run, monkeypatch, is_terminal, options, opens
):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert cli.invoke(["report", first_run["run_id"], "--home", str(home.path), *options]) == 0
    assert opened == [home.report(first_run["run_id"]).as_uri()] * opens


def test_a_pruned_run_keeps_its_report_or_gets_a_short_one(home, first_run):
    path = home.report(first_run["run_id"])
    full = report.write(home, first_run["run_id"]).read_bytes()
    evaluator = Metadata(home).steps(first_run["run_id"])["Evaluator"]
    (evaluator.outputs["evaluation"] / layout.PHOTOS).write_text("[{")
    assert report.write(home, first_run["run_id"]).read_bytes() == full
    shutil.rmtree(evaluator.outputs["evaluation"])
    assert report.write(home, first_run["run_id"]).read_bytes() == full
    path.unlink()
    text = text_of(report.write(home, first_run["run_id"]))
    assert "artifacts were pruned" in text and f"{first_run['scores']['eval']['bleu4']:.2f}" in text


def test_a_failed_run_gets_its_cause_and_an_unfinished_one_no_report(home):
    add_run(home, "failed", result.of_failure("failed", f"No {MARKUP} \udcff here.", {}))
    add_run(home, "killed")
    last = showtell("report", "--home", home.path, "--json").json
    assert last["run_id"] == "failed"
    assert f"No {MARKUP} \\udcff here." in text_of(last["report"])
    for run_id, sentence in [("killed", "still going, or was killed"), ("other", "has no run")]:
        outcome = showtell("report", run_id, "--home", home.path)
        assert outcome.status == 2 and sentence in outcome.err


@pytest.mark.parametrize(
    ("outcome", "headline"), [("unchanged", "Nothing changed"), ("not pushed", "and not pushed")]
)
def test_the_other_outcomes(home, first_run, outcome, headline):
    Metadata(home).end(first_run["run_id"], first_run | {"outcome": outcome, "pushed": None})
    assert headline in text_of(report.write(home, first_run["run_id"]))


def test_it_stays_under_5_mb_and_says_what_was_cut(home, marked_up_run):
    run_id, metadata = marked_up_run["run_id"], Metadata(home)
    outputs = {k: v for step in metadata.steps(run_id).values() for k, v in step.outputs.items()}

    rows = layout.read(outputs["evaluation"] / layout.PHOTOS)
    for number, row in enumerate(rows):
        row["references"] += ["<" * 5000, *["a shape"] * 3]
        row["labels"] = {f"label {n}": "&" * 1000 + str(number // 2) for n in range(30)}
    atomic.write_json(outputs["evaluation"] / layout.PHOTOS, rows)
    noise, side = io.BytesIO(), details.SIDE
    pixels = random.Random(0).randbytes(3 * side * side)
    Image.frombytes("RGB", (side, side), pixels).save(noise, "PNG")
    shown = layout.read(outputs["evaluation"] / layout.GALLERY)
    long = {"words": ["word"] * 200, "maps": [[[0.0] * 14] * 14] * 200}
    ids = [row["id"] for row in rows]
    made_up = {"word": "w", "used": 3, "unsupported": 3, "examples": ids[:3]}
    change(outputs["evaluation"] / layout.ERRORS, unsupported_words=[made_up] * 15)
    change(
        outputs["evaluation"] / layout.GALLERY,
        groups=dict.fromkeys(shown["groups"], ids[: details.PER_GROUP]),
        thumbnails=dict.fromkeys(ids, thumbnails.in_base64(noise.getvalue(), side)),
        examples=dict.fromkeys(ids, thumbnails.in_base64(noise.getvalue(), details.EXAMPLE_SIDE)),
        attention=dict.fromkeys(shown["attention"], long),
    )
    skipped = [{"item": "'" * 1000, "reason": "it is missing"}] * 12_000
    change(outputs["captions"] / layout.SUMMARY, skipped=skipped)
    model = metadata.steps(run_id)["Trainer"].outputs["model"]
    training = layout.saved_model(model) / "assets.extra/training.json"
    point = layout.read(training)["curve"][0]
    rewarded = point | {"step": 20_000, "phase_number": 2, "reward": 0.5, "eval_loss": float("nan")}
    change(training, curve=[point | {"step": step} for step in range(19_999)] + [rewarded])

    path = report.write(home, run_id)
    assert path.stat().st_size < 5_000_000
    text = text_of(path)
    for said in ("11,900 more items", "22 more labels", "18 more values", "170 more words"):
        assert f"Not shown: {said}" in text
    assert "and 5 more" in text and "one point in 100" in text and "Self-critical reward" in text


def test_history_is_cut_to_the_newest_runs(home):
    for number in range(70):
        add_run(home, f"run-{number}", result.of_failure(f"run-{number}", "No disk.", {}))
    text = text_of(report.write(home, "run-68"))
    assert "Not shown: 11 more runs" in text and "run-9 " in text
    assert "run-8 " not in text and "run-69" not in text


def test_attention_is_brightest_where_the_weight_is(home, marked_up_run):
    run_id = marked_up_run["run_id"]
    path = Metadata(home).steps(run_id)["Evaluator"].outputs["evaluation"] / layout.GALLERY
    shown = layout.read(path)
    top_right = {"words": ["a"], "maps": [[[0.0, 0.9], [0.1, 0.0]]]}
    atomic.write_json(path, shown | {"attention": {shown["groups"]["best"][0]: top_right}})
    [veil] = re.findall(r'data:image/png;base64,([^"]+)', report.write(home, run_id).read_text())
    veil = Image.open(io.BytesIO(base64.b64decode(veil))).convert("RGBA")
    seen = Image.alpha_composite(Image.new("RGBA", (2, 2), "grey"), veil).convert("L")
    assert seen.getpixel((1, 0)) > seen.getpixel((0, 1)) > seen.getpixel((0, 0))


def test_slices_and_variety_by_hand():
    rows = [
        {
            "references": [" ".join(["word"] * length)],
            "labels": {"shop": shop, "address": str(cider)},
            "caption": caption,
            "cider": cider,
            "in_training": caption == "a cat",
        }
        for length, shop, caption, cider in [
            (2, "north", "a cat", 10),
            (2, "south", "a cat", 20),
            (9, "south", "a dog", 40),
            (2, "south", "a cat", 90),
        ]
    ]
    assert analysis.by_length(rows) == [("2 words", 3, 40, None), ("9 words", 1, 40, None)]
    shops = [("south", 3, 50, None), ("north", 1, 10, None)]
    assert analysis.by_label(rows) == ([("shop", (shops, 0))], 1)
    repeated = ([("a cat", 3, True)], 0)
    assert analysis.variety(rows) == {
        "distinct": 2,
        "novel": 0.25,
        "words": 3,
        "repeated": repeated,
    }


def test_photos_without_a_label_have_a_row():
    labels = [{"shop": "north"}, {"shop": "north"}, {"shop": " "}, {}]
    rows = [{"labels": each, "cider": 10 * n} for n, each in enumerate(labels)]
    shops = [("north", 2, 5, None), ("", 2, 25, None)]
    assert analysis.by_label(rows) == ([("shop", (shops, 0))], 0)


@pytest.mark.parametrize(("metric", "step"), [("cider", 3), ("bleu4", 4), ("loss", 1)])
def test_the_judged_checkpoint_is_the_one_that_training_keeps(metric, step):
    curve = [
        {"step": n, "phase_number": phase, "cider": cider, "bleu4": n, "eval_loss": n}
        for n, (phase, cider) in enumerate([(1, 5), (1, 9), (1, 9), (2, 9)], 1)
    ]
    assert analysis.best_step(curve, metric) == step


@pytest.mark.parametrize(
    ("score", "interval", "heading", "noise"),
    [
        (19, [-3, 1], "Worse than version 4", "-1.00 BLEU-2 to version 4 is within noise"),
        (15, [-7, -3], "Worse than version 4", "significant: this model is worse"),
        (22, [1, 3], "Too little gain on version 4", "significant: this model is better"),
    ],
)
def test_a_failed_comparison_says_what_happened(score, interval, heading, noise):
    figures = {"score": score, "baseline": 20, "version": 4, "interval": interval}
    check = {"name": "no worse than now", "passed": False, "figures": figures}
    assert check_of(check).heading(check["passed"], check["figures"]) == heading
    assert noise in outcome.noise(check, "bleu2", {})


def test_the_galleries_part_what_got_worse_from_what_got_better():
    rows = [
        {"id": n, "cider": 50, "served_cider": was} for n, was in enumerate([60, 50, 0, 90, 40])
    ]
    groups = {
        name: [row["id"] for row in group] for name, group in details.gallery_groups(rows).items()
    }
    assert (groups["worse"], groups["better"]) == ([3, 0], [2, 4])


def test_the_top_links_to_what_got_worse_in_a_gallery_of_release_0_1(home, marked_up_run):
    evaluation = Metadata(home).steps(marked_up_run["run_id"])["Evaluator"].outputs["evaluation"]
    rows, shown = (layout.read(evaluation / name) for name in (layout.PHOTOS, layout.GALLERY))
    best = shown["groups"]["best"]
    falls = {best[0]: 70, best[1]: -50, best[2]: 30}
    for row in rows:
        row["served_cider"] = row["cider"] + falls.get(row["id"], 0)
    groups = {"best": best, "worst": best, "most_changed": list(falls)}
    atomic.write_json(evaluation / layout.PHOTOS, rows)
    atomic.write_json(evaluation / layout.GALLERY, shown | {"groups": groups})
    page = report.write(home, marked_up_run["run_id"])
    assert "Worse than version 1 2 got worse, and 1 better -70.0 -30.0" in text_of(page)
    assert 'href="#worse-2"' in page.read_text() and 'id="worse-2"' in page.read_text()


def test_verdicts_count_as_a_change_though_the_files_are_the_same(home, first_run, marked_up_run):
    reviews = first_run["data"]["reviews"] | {"corrected": 2, "corrected_references": 1}
    data = first_run["data"] | {"reviews": reviews}
    Metadata(home).end(marked_up_run["run_id"], marked_up_run | {"data": data})
    text = text_of(report.write(home, marked_up_run["run_id"]))
    assert "The data's files are the same. Corrected in review: 0 → 3" in text


def test_the_promise_and_its_figures_are_the_calibrators(pushed_home, first_run):
    outputs = Metadata(Home(pushed_home)).steps(first_run["run_id"])["Calibrator"].outputs
    found, text = layout.read(outputs["audit"] / layout.RELIABILITY), text_of(first_run["report"])
    assert promise.in_words(first_run["promise"]) in text
    assert "--set confidence.precision=0.8" in text
    ours, test = found["splits"]["eval"], found["splits"]["test"]
    assert f"Published {ours['published']:.0%} {test['published']:.0%}" in text
    assert f"error {ours['calibration_error']:.3f} {test['calibration_error']:.3f}" in text
    for row in ours["by_precision"]:
        assert f" {row['precision']:g} {row['published']:.0%} " in text
    plot = (
        Path(first_run["report"]).read_text().partition("by confidence<")[2].partition("</svg>")[0]
    )
    assert 2 <= plot.count("<circle") <= len(ours["reliability"]) + len(test["reliability"])


def test_unsupported_words_are_shown_with_their_photos(home, first_run):
    steps = Metadata(home).steps(first_run["run_id"])
    evaluation, examples = steps["Evaluator"].outputs["evaluation"], steps["CaptionExampleGen"]
    rows = layout.read(evaluation / layout.PHOTOS)
    for row in rows:
        row["caption"] = row["references"][0]
    for row in rows[:5]:
        row["caption"] = f"{row['caption']} zebra"
    photos = PhotoShards(shards_in(layout.split(examples.outputs["examples"], "eval")))
    words = unsupported_words(rows)
    examples = {photo for each in words for photo in each["examples"]}
    atomic.write_json(evaluation / layout.PHOTOS, rows)
    atomic.write_json(evaluation / layout.GALLERY, details.gallery(rows, photos, examples, None))
    change(evaluation / layout.ERRORS, unsupported_words=words)
    page = report.write(home, first_run["run_id"])
    text = text_of(page)
    assert f"zebra unsupported in 5 of 5 captions {rows[0]['caption']} Reference:" in text
    assert len(re.findall(r'class="example">\s*<img', page.read_text())) == 3


@given(st.lists(st.tuples(st.integers(0, 10**7), st.floats(-1e4, 1e4)), min_size=1))
def test_a_chart_holds_its_points_and_has_few_ticks(points):
    chart = charts.chart("Loss", "step", [charts.Series("eval", "first", points)])
    for x, y in chart.series[0].points:
        assert charts.LEFT <= x <= charts.RIGHT and charts.TOP <= y <= charts.BOTTOM
    assert 2 <= len(chart.x_ticks) <= 6 and 2 <= len(chart.y_ticks) <= 6
