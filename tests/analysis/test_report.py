import base64
import io
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from PIL import Image

from angiosweep.analysis.report.figures import collapsed
from angiosweep.analysis.report.gallery import choose
from angiosweep.analysis.report.page import write_report
from angiosweep.data.load import load_pack
from angiosweep.data.overlays import EXTRA, MISSED
from angiosweep.data.settings import DataSettings, PhantomSettings
from angiosweep.scoring.masks import pack_masks
from angiosweep.store import layout

STUDY = "<script>alert('study')</script>"
ARM = '</script><img src=x onerror=alert(1)>"_%&|'
PHANTOMS = {"patients": 4, "frames": 1, "size": 192}


@pytest.fixture(scope="module")
def ablation(new_lab):
    """One arm finds the upper half of each vessel tree, and collapses; one adds a false block."""
    lab = new_lab()
    pack = load_pack(DataSettings(phantoms=PhantomSettings(**PHANTOMS)))
    sets = [
        {"fold": 0, "split": split, "data": split, "pack": pack.key, "images": 4, "groups": 4}
        for split in ("train", "val", "test")
    ]
    definition = str({"data": {"phantoms": PHANTOMS}}).replace("'", '"')
    run = lab.run(STUDY, [(ARM, "=half")], sets=sets, synthetic=True, definition=definition)
    for arm, top_k, shares in (("=half", 1, [1, 0, 0, 0]), (ARM, 2, [0.5, 0.5, 0.6, 0.4])):
        for seed in (1, 2, 3):
            member = lab.enrol(run, arm, seed)
            masks, rows = {}, []
            for index, case in enumerate(pack.cases):
                truth = pack.mask(index)
                masks[case.name] = mask = truth.copy()
                if arm == ARM:
                    mask[-8 - seed :, :8] = True
                else:
                    mask[60 + seed :] = False
                dice = 2 * (mask & truth).sum() / (mask.sum() + truth.sum())
                rows.append({"case": case.name, "group": case.group, "dice": dice})
            evaluation = lab.score(run, member, "test", pl.DataFrame(rows))
            name = layout.masks_file(member["trial"], "first", evaluation)
            lab.store.files.write(name, pack_masks(masks.items()))
            for expert, share in enumerate(shares):
                row = {"layer": 1, "expert": expert, "share": share, "weight": share / top_k}
                key = {"trial": member["trial"], "attempt": "first"}
                lab.add("routing", key | row, layout.shelf_of(STUDY))
            dice = 0.6 + top_k / 10 + seed / 100
            settings = {"experts": 4, "top_k": top_k, "tag": arm}
            lab.train(run, member, {"val": dice}, curve=[0.3, dice], settings=settings)
    return lab.store, [case.name for case in pack.cases]


@pytest.fixture(scope="module")
def pages(ablation, new_lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    write_report(ablation[0], STUDY, folder / "ablation.html")
    lab = new_lab()
    lab.search(objectives=("dice", "active_parameters"), arms=("plain", ARM))
    write_report(lab.store, "hunt", folder / "search.html")
    return folder


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


def body(path):
    return path.read_text().partition("<script>")[0]


@pytest.mark.parametrize(("name", "width"), [("ablation", 1200), ("search", 390)])
def test_charts_draw_offline_without_error_and_names_stay_text(browser, pages, name, width):
    page = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page()
    page.set_default_timeout(120_000)
    troubles, requests = [], []
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((pages / f"{name}.html").as_uri())
    page.wait_for_selector("body[data-drawn]")

    marks = page.eval_on_selector_all(
        ".chart", "charts => charts.map(c => c.querySelectorAll('svg .role-mark path').length)"
    )
    assert len(marks) >= 8 and min(marks) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("h2").first.inner_text() == "Verdicts"
    assert ARM in page.locator("#leaderboard").inner_text()
    assert ARM in page.locator("#verdicts svg").text_content()
    with page.expect_download() as saving:
        page.locator("button").first.click()
    assert ARM in "".join(ElementTree.parse(saving.value.path()).getroot().itertext())
    assert troubles == []
    assert [url for url in requests if not url.startswith(("file:", "data:", "blob:"))] == []


def test_the_report_has_every_part(pages):
    text = body(pages / "ablation.html")
    titles = re.findall("<h2>(.*)</h2>", text)
    assert titles[:2] == ["Verdicts", "Leaderboard"] and titles[-2:] == ["Gallery", "Methods"]
    for part in ("Dice by model.top_k", "Experts by top-k", "FLOPs per image", "SYNTHETIC DATA"):
        assert part in text
    assert "=half: routing collapsed in 3 of 3" in text and text.count("routing collapsed") == 1
    assert "4 images of 4 patients for testing" in text and "trained with 3 seeds" in text
    text = body(pages / "search.html")
    for part in ("Search history of plain", "Importances", "Pareto front", "To paste into a study"):
        assert part in text
    assert "gallery of test is left out" in text


def test_the_gallery_colours_each_arms_own_errors(pages):
    def has(data, colour):
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))).astype(int)
        tint = np.array(colour) - np.mean(colour)
        return (((pixels - pixels.mean(2, keepdims=True)) @ tint) > 0.5 * tint @ tint).sum() > 5

    tiles = re.findall('base64,([^"]+)" alt="(.)', body(pages / "ablation.html"))
    expected = {"i": (False, False), "=": (True, False), "&": (False, True)}
    assert {first for _, first in tiles} == set(expected)
    for data, first in tiles:
        assert (has(data, MISSED), has(data, EXTRA)) == expected[first]


def test_the_gallery_reads_the_data_again_if_the_cache_is_gone(ablation, tmp_path, monkeypatch):
    monkeypatch.setenv("ANGIOSWEEP_CACHE", str(tmp_path / "empty"))
    write_report(ablation[0], STUDY, tmp_path / "again.html")
    assert "data:image/jpeg" in body(tmp_path / "again.html")


def test_a_report_for_a_paper_has_no_patient_in_it_and_saves_its_figures(ablation, cli, tmp_path):
    store, cases = ablation
    target, folder = tmp_path / "new" / "report.html", tmp_path / "figures"
    done = cli(
        "report", STUDY, "-o", target, "--no-images", "--figures", folder, "--store", store.uri
    )
    assert done.returncode == 0
    text = target.read_text()
    assert "data:image/jpeg" not in text and not any(case in text for case in cases)
    drawings = sorted(folder.glob("*.svg"))
    assert len(drawings) == text.count('class="chart"')
    for path in drawings:
        assert "synthetic data" in ElementTree.parse(path).getroot().itertext()
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_the_cases_chosen_are_the_worst_the_median_and_the_most_changed():
    dice = {"a": [0.1, 0.2], "b": [0.4, 0.4], "c": [0.6, 0.6], "d": [0.5, 0.9], "e": [0.9, 0.9]}
    cases = pl.DataFrame([{"case": name, "dice": x} for name, own in dice.items() for x in own])
    assert choose(cases) == {"worst": "a", "median": "c", "most changed": "d"}


@pytest.mark.parametrize(
    ("shares", "flagged"),
    [
        ([0.25, 0.25, 0.25, 0.25], False),
        ([0.02, 0.95, 0.03, 0.0], True),
        ([1.0, 0.95, 0.05, 0.0], True),
        ([1.0, 0.4, 0.3, 0.3], False),
        ([1.0, 1.0, 1.0, 1.0], False),
    ],
)
def test_collapse_is_flagged(shares, flagged):
    routing = pl.DataFrame({"entry": 0, "trial": "t", "layer": 1, "share": shares})
    assert set(collapsed(routing)["flagged"]) == {flagged}
