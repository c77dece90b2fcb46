"""report.html in headless Chromium, with no network."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from driftbisect.model.report import Probe, Report
from driftbisect.model.result import Result
from driftbisect.reports import output_folder
from support import toy

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
MARKUP = "\"'></pre></title><script>window.hacked = 1</script><img src=x onerror='hacked = 1'>"
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.getenv("CI")), reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def look(browser):
    context, trouble = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request))
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))

    def at(out):
        page.goto((out / "report.html").as_uri())
        return page

    yield at
    context.close()
    assert trouble == []


def written(out, results, **fields):
    report = Report(command="check", probes=[Probe(name=MARKUP, results=results)], **fields)
    output_folder.prepare(out)
    output_folder.write(report, out)
    return out


def test_a_bisect_leads_from_the_answer_to_each_failure(tool, index, look):
    index.series("lib", [{}] * 9 + [{"a": 2}] * 2)
    page = look(tool("bisect", "lib", "1.0", "1.10", *toy.install(tool)).out)
    assert page.locator("h2").first.inner_text() == "BROKEN in lib 1.9"
    columns = page.locator(".grid thead").first.locator("span").all_inner_texts()
    assert columns[-3:] == ["lib 1.8", "lib 1.9", "lib 1.10"]
    assert page.locator("#errors circle").count() == len(columns)

    command = page.locator(".failure .command").first
    assert not command.is_visible()
    page.locator(".grid a").first.click()
    assert command.inner_text().startswith("driftbisect check lib==1.9")


def test_markup_stays_text(tmp_path, look):
    texts = dict.fromkeys(["case", "message", "log", "reproduce"], MARKUP)
    result = Result(outcome="crash", tensors={MARKUP: 1.0}, series={MARKUP: [1, None]}, **texts)
    page = look(written(tmp_path, [result], title=MARKUP, error=MARKUP))
    page.locator(".grid a").click()
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert page.locator(".failure pre").all_inner_texts() == [MARKUP, MARKUP]
    assert page.locator("h1").inner_text() == MARKUP


def test_one_case_among_two_thousand_is_a_few_keys_away(tmp_path, look):
    outcomes, log = ["pass", "mismatch"], "a line\n" * 800
    results = [Result(case=f"toy[n{n},x]", outcome=outcomes[n % 2], log=log) for n in range(2000)]
    page = look(written(tmp_path, results))
    assert page.locator("tr[data-case]:visible").count() == 1000
    page.locator("input").fill("TOY n1998,")
    assert page.locator("[data-case]:visible").count() == 1
