"""Links, drafts and reloads: nothing is lost, and no Python runs unasked."""

import json
import random
import zlib
from base64 import urlsafe_b64decode
from pathlib import Path

import pytest
from driving import Site, fragment
from playwright.sync_api import expect

MINE = '@R.function\ndef mine(x: R.Tensor(("n",), "int8")):\n    return x  # é😀\n'
THEIRS = MINE.replace("mine", "theirs")
LOUD = "print('it ran')\ndef my_pass(module): return module"


def stored(site):
    return site.page.evaluate("({...localStorage})")


def shared(site):
    site.button("Share").click()
    link = site.page.get_by_label("Link", exact=True)
    expect(link).to_be_visible()
    return link.input_value()


def work_in(link):
    return json.loads(zlib.decompress(urlsafe_b64decode(link.partition("=")[2] + "==")))


def test_work_survives_a_reload_and_a_link_does_not_replace_it(new_site):
    site = new_site.visit().write(MINE).tab("Shapes").reload()
    expect(site.editor()).to_contain_text("def mine")
    assert site.rows()[0][:3] == ["x", "(n,)", "int8"]
    before = stored(site)
    site.open(script=THEIRS).tab("Graph").visit("#example=5_kernels")
    assert stored(site) == before
    site.open(script=THEIRS).write(THEIRS.replace("theirs", "edited")).reload()
    expect(site.editor()).to_contain_text("def edited")
    assert before.items() < stored(site).items()
    site.page.go_back()
    expect(site.editor()).to_contain_text("def theirs")
    site.page.get_by_label("Examples and your work").select_option(*before)
    expect(site.editor()).to_contain_text("def mine")

    site.page.once("dialog", lambda dialog: dialog.dismiss())
    assert len(stored(site.press("Delete"))) == 2
    site.page.once("dialog", lambda dialog: dialog.accept())
    expect(site.press("Delete").editor()).to_contain_text("def edited")
    expect(site.press("New").editor()).to_contain_text("def main")
    assert len(stored(site)) == 2


def test_two_tabs_do_not_overwrite_each_other(new_site, url):
    first = new_site.visit().write(MINE)
    second = Site(first.page.context, url).visit().write(MINE + "# second")
    first.write(MINE + "# first")
    scripts = {json.loads(draft)["work"]["script"] for draft in stored(second).values()}
    assert scripts == {MINE + "# first", MINE + "# second"}


def test_a_link_carries_the_whole_state_and_its_python_waits_even_after_a_reload(new_site):
    work = {
        "script": f"print('it ran')\n{THEIRS}",
        "view": "passes",
        "entry": "theirs",
        "inputs": "n=2",
        "seed": 5,
        "fuse": False,
        "passes": ["Normalize", "my_pass"],
        "step": 2,
        "verify": True,
        "python": LOUD,
        "other": MINE,
        "check": "results",
    }
    site, printed = new_site.open(**work), new_site.page.locator("#printed")
    link = shared(site)
    site.button("Copy link").click()
    expect(site.page.get_by_role("dialog")).to_contain_text("Copied")
    assert site.page.evaluate("navigator.clipboard.readText()") == link
    site.button("Close").click()
    assert work_in(link) == work

    def assert_waits():
        expect(site.result).to_contain_text("runs only when you ask")
        expect(printed).to_be_hidden()

    assert_waits()
    site.write(THEIRS).reload()  # Now it is the user's own draft.
    assert_waits()
    expect(site.press("Run my pass").page.locator("#printed")).to_have_text("it ran")
    site.visit(link.removeprefix(site.url))  # The same Python, from elsewhere.
    assert_waits()
    expect(site.editor()).to_contain_text("print('it ran')")
    site.press("Run my pass").reload()
    assert_waits()


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (fragment({}, version=2), "it has version 2"),
        (fragment({"script": THEIRS})[:-9], "damaged, or was cut short"),
        ("#v1=%%%", "damaged"),
        ("#v1=", "damaged"),
        ("#top", "did not make it"),
        ("#example=none", "no such example"),
        ("#v1=" + "A" * 64_000, "more than 64,000 characters"),
        (fragment(b" " * 40_000_000), "more than 500,000 bytes"),
        (fragment([]), "holds no work"),
        (fragment({"view": "constructor"}), '"view" is not valid'),
        (fragment({"script": 1}), '"script" is not valid'),
        (fragment({"passes": ["Normalize"] * 51}), '"passes" is not valid'),
        (fragment({"approved": True}), '"approved" is not valid'),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_link_is_refused_and_loses_nothing(site, end, reason):
    before = stored(site.open().write(MINE))
    expect(site.visit(end).notice).to_contain_text(reason)
    expect(site.editor()).to_contain_text("def mine")
    assert stored(site) == before


def test_work_that_no_link_holds_is_refused_but_saved(site):
    noise = random.Random(0).randbytes(60_000).hex()
    site.open().write(f"{MINE}# {noise}").button("Share").click()
    expect(site.notice).to_contain_text("does not fit in a link")
    assert any(noise in draft for draft in stored(site).values())


def test_a_draft_of_a_later_version_is_left_alone_and_a_full_storage_is_reported(new_site):
    site = new_site.visit()
    later = {"rx-playground/draft/1": json.dumps({"version": 2, "saved": 2e12, "work": {}})}
    site.page.evaluate("items => Object.assign(localStorage, items) && 0", later)
    site.page.evaluate("""() => {
        for (let size = 2 ** 22, key = 0; size >= 1; key++)
            try { localStorage.setItem(key, "x".repeat(size)) } catch { size /= 2 }
    }""")
    expect(site.visit("#example=5_kernels").write(MINE).notice).to_contain_text("did not save")
    expect(site.page.locator("optgroup[label='Your work']")).to_have_count(0)
    assert later.items() < stored(site).items()


def test_links_and_drafts_of_version_1_open_whole(site):
    kept = json.loads(Path(__file__).with_name("version1.json").read_text())
    site.page.evaluate("items => Object.assign(localStorage, items) && 0", kept["storage"])
    assert work_in(shared(site.visit(kept["link"]))) == kept["work"]
    site.press("Close").open()
    site.page.get_by_label("Examples and your work").select_option(*kept["storage"])
    expect(site.editor()).to_contain_text("def kept")
    assert work_in(shared(site)) == kept["work"]
    site.press("Close")
