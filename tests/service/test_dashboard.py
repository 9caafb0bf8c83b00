"""The dashboard in a real browser. Screenshots land in the test's temporary folder."""

from playwright.sync_api import expect

import metasched as ms
from support.service import ScriptedWorker, record_json

HOSTILE = "<img src=x onerror=\"document.title='owned'\">'&lt;"


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_a_job_from_submission_to_its_schedule(serve, page, tmp_path):
    service, urls, errors = serve(), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(service.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    sign_in(page, service.token("submit"))

    page.get_by_label("Parameters").fill("m=24 n=48 q=32")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("unknown parameter 'q'")
    page.get_by_label("Parameters").fill("m=24 n=48 k=32")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("#jobs")).to_contain_text("no live worker")
    job = (worker := ScriptedWorker(service)).claim()
    records = [record_json(n, each * 1e-6) for n, each in enumerate([9, 11, 6, 7, 8, 4.5, 5, 6])]
    worker.send(job, "records", records=records).raise_for_status()
    expect(page.locator("#jobs")).to_contain_text("8/64")
    expect(page.locator("#workers")).to_contain_text("job 1")
    expect(page.locator("#convergence circle")).to_have_count(3)
    expect(page.locator("#best")).to_contain_text("4.5 µs")
    page.screenshot(path=tmp_path / "running.png")

    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#jobs")).to_contain_text("cancelled")
    page.get_by_role("searchbox").fill("conv")
    expect(page.get_by_text("No schedules found")).to_be_visible()
    page.get_by_role("searchbox").fill("mul")
    page.get_by_role("button", name="Show", exact=True).click()
    expect(page.locator("#loops")).to_contain_text("for ")
    expect(page.locator("#steps")).to_contain_text("sch.")
    page.screenshot(path=tmp_path / "schedule.png")
    assert errors == []
    assert all(url.startswith(service.url) and service.token("submit") not in url for url in urls)


def test_hostile_names_show_as_text(serve, page):
    service, x = serve(), ms.placeholder((64,), name=HOSTILE)
    workload = ms.Workload([x], [ms.compute((64,), lambda i: x[i] + 1, HOSTILE * 2)], HOSTILE)
    service.client().submit(workload)
    job = (worker := ScriptedWorker(service, "cpu/<b>/threads=1", name=HOSTILE)).claim()
    worker.send(job, "records", records=[record_json(0, 1e-6, job["target_key"], workload)])
    worker.send(job, "end", outcome="failed", reason=HOSTILE).raise_for_status()
    page.goto(service.url)
    sign_in(page, service.token("read"))
    for section, times in (("#jobs", 2), ("#workers", 1), ("#best", 1)):
        expect(page.locator(section).get_by_text(HOSTILE, exact=True)).to_have_count(times)
    expect(page.get_by_role("button", name="Submit")).to_be_hidden()
    page.get_by_role("button", name="Show", exact=True).click()
    expect(page.locator("#loops")).to_contain_text(HOSTILE)
    assert (page.title(), page.locator("img, b").count()) == ("metasched", 0)
