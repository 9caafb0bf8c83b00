"""The dashboard in a real browser, on a server that holds thousands of jobs.

Screenshots land in the test's temporary folder.
"""

import os
import re
import shutil
import signal
from functools import partial

import pytest
from playwright.sync_api import expect

import metasched as ms
from metasched.database.connect import connect_lasting
from metasched.database.queue.rows import insert_job
from metasched.database.records.writing import add_workload
from metasched.messages.additions import WORKER_VERSION
from support.models import perceptron
from support.records import keep, record
from support.service import WORKLOAD, ScriptedWorker, job_of, record_json, submit, trace_of

HOSTILE = "<img src=x onerror=\"document.title='owned'\">'&lt;"
OLD_JOBS = 2500
NEW = OLD_JOBS + 1

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    """Job 7 has failed. It alone is for 777 rows, and from Ada."""
    path = tmp_path_factory.mktemp("history") / "service.db"
    with connect_lasting(path) as store, store.transaction(write=True) as connection:
        usual, odd = (
            add_workload(connection, ms.Workload.from_op("softmax", rows=n)) for n in (64, 777)
        )
        for id in range(1, OLD_JOBS + 1):
            fields = {"workload_id": usual, "state": "cancelled", "submitter": "earlier"}
            if id == 7:
                fields = {
                    "workload_id": odd,
                    "state": "failed",
                    "submitter": "Ada",
                    "reason": "fell",
                }
            insert_job(connection, target="cpu", **fields)
    return path


@pytest.fixture
def service(serve, history, tmp_path):
    shutil.copy(history, tmp_path / "service.db")
    return serve()


@pytest.fixture
def page(page, service):
    """No test may meet an error in a script, or send a request anywhere else."""
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", errors.append)
    yield page
    assert errors == []
    assert all(url.startswith(service.url) and "ms_" not in url for url in urls)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def enter(page, service, role="submit", link=""):
    page.goto(f"{service.url}/{link}")
    sign_in(page, service.token(role))
    expect(page.locator("#jobs tbody tr")).to_have_count(20)


def press_submit(page, **options):
    page.get_by_role("button", name="Submit").click(**options)


def queue_others(service, count=20):
    http = service.http("submit")
    for n in range(count):
        submit(http, workload={"op": "matmul", "params": {"m": 100 + n}}, target="cuda")


def running_job(service, microseconds=(9, 11, 6, 7, 8, 4.5, 5, 6)):
    """Gives a function that sends for it."""
    submit(service.http("submit"), trials=64)
    job = (worker := ScriptedWorker(service)).claim()
    records = [record_json(n, each * 1e-6) for n, each in enumerate(microseconds)]
    worker.send(job, "records", records=records).raise_for_status()
    return partial(worker.send, job)


def new_jobs(service):
    return [job for job in service.http("read").get("/v1/jobs").json()["items"] if job["id"] >= NEW]


@pytest.mark.large
def test_a_job_from_submission_to_a_copy_of_its_trace(service, page, tmp_path):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(service.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    sign_in(page, service.token("submit"))
    page.get_by_label("Parameters").fill("m = 24, n=48  k=32")
    press_submit(page)
    expect(page.locator("#jobs")).to_contain_text("no live worker")
    job = (worker := ScriptedWorker(service)).claim()
    records = [record_json(n, each * 1e-6) for n, each in enumerate([9, 11, 6, 7, 8, 4.5, 5, 6])]
    worker.send(job, "records", records=records).raise_for_status()
    expect(page.locator("#jobs")).to_contain_text("8/64")
    expect(page.locator("#workers")).to_contain_text(f"job {NEW}")
    expect(page.locator("#watched circle")).to_have_count(3)
    expect(page.locator("#best")).to_contain_text("4.5 µs")
    page.screenshot(path=tmp_path / "running.png", full_page=True)

    page.locator("#best").get_by_role("link", name="matmul").click()
    expect(page.locator("#loops")).to_contain_text("for ")
    page.get_by_role("button", name="Copy as JSON").click()
    expect(page.locator("#copied")).to_have_text("Copied.")
    copied = ms.Trace.from_json(page.evaluate("navigator.clipboard.readText()"), WORKLOAD)
    assert copied == trace_of(5)
    expect(page.locator("#steps")).to_have_text(str(copied))
    page.screenshot(path=tmp_path / "schedule.png")


@pytest.mark.large
def test_links_lead_to_a_job_and_to_a_workload_through_signing_in(service, page):
    keep(service.database, record(0, 2e-5, workload=WORKLOAD))
    enter(page, service, "read", "#job=7")
    expect(page.locator("#watched")).to_contain_text(re.compile("Job 7.*777.*failed.*fell", re.S))
    page.goto(f"{service.url}/#workload={WORKLOAD.key}")
    page.reload()
    expect(page.locator("#schedule")).to_contain_text(re.compile("20 µs.*unconfirmed"))
    page.keyboard.press("Escape")
    page.goto(f"{service.url}/#job=99999")
    expect(page.get_by_role("alert")).to_contain_text("there is no job 99999")
    expect(page.locator("#watched")).to_be_hidden()
    page.evaluate("location.hash = ''")
    expect(page.get_by_text("there is no job 99999")).to_be_hidden()


@pytest.mark.large
def test_best_schedules_lists_the_tuned_and_finds_by_size_and_second_name(service, page):
    running_job(service)
    service.client().submit(ms.Workload(WORKLOAD.inputs, WORKLOAD.outputs, "projection"), "cuda")
    queue_others(service)
    enter(page, service)
    rows, search = page.locator("#best tbody tr"), page.get_by_label("Search workloads")
    tuned = [re.compile(r"also projection.*4\.5 µsconfirmed")]
    expect(rows).to_have_text(tuned)
    for text, found in [("conv", []), ("24x32", tuned), ("rows=777", [re.compile("not tuned")])]:
        search.fill(text)
        expect(rows).to_have_text(found)
    search.fill("Project")
    expect(rows).to_have_text(tuned)


@pytest.mark.large
def test_a_double_click_makes_one_job(service, page):
    enter(page, service)
    press_submit(page, click_count=2)
    expect(page.locator("#submitted")).to_contain_text(f"job {NEW}")
    page.get_by_label("Trials").fill("5")
    press_submit(page)
    expect(page.locator("#submitted")).to_contain_text(f"job {NEW + 1}")
    assert [job["trials"] for job in new_jobs(service)] == [5, 64]


@pytest.mark.large
def test_a_server_that_hangs_gives_a_timeout_and_then_one_job(service, page):
    enter(page, service)
    os.kill(service.process.pid, signal.SIGSTOP)
    press_submit(page)
    press_submit(page)
    expect(page.locator("#submitted")).to_contain_text("has not answered within 10 s")
    os.kill(service.process.pid, signal.SIGCONT)
    press_submit(page)
    expect(page.locator("#submitted")).to_contain_text(f"job {NEW}")
    assert len(new_jobs(service)) == 1


@pytest.mark.large
def test_cancel_keeps_its_job_and_the_focus_while_new_ones_arrive(service, page):
    send, http = running_job(service), service.http("read")
    enter(page, service)
    cancel, dialog = page.get_by_label(f"Cancel job {NEW}"), page.locator("#confirmation")
    page.keyboard.press("Tab")
    cancel.focus()
    queue_others(service, 25)
    send("records", records=[record_json(9, 1e-6)]).raise_for_status()
    expect(page.locator("#held")).to_be_visible()
    expect(page.locator("#jobs tbody tr").first).to_contain_text("9/64")
    expect(cancel).to_be_focused()

    page.keyboard.press("Enter")
    expect(dialog).to_contain_text(f"Cancel job {NEW}, matmul")
    dialog.get_by_role("button", name="Keep it").press("Enter")
    assert job_of(http, NEW)["state"] == "running"
    cancel.press("Enter")
    dialog.get_by_role("button", name="Cancel the job").press("Enter")
    expect(page.locator("#jobs tbody tr").first).to_contain_text("cancelled")
    assert [job["id"] for job in new_jobs(service) if job["state"] != "queued"] == [NEW]
    page.get_by_label("Search jobs").focus()
    expect(page.locator("#jobs tbody tr").first).to_contain_text(f"{NEW + 25}")


@pytest.mark.large
def test_the_part_of_the_form_that_was_touched_last_counts(service, page, tmp_path):
    (path := tmp_path / "saved.json").write_text(WORKLOAD.to_json() + "\r\n\r\n", "utf-8-sig")
    enter(page, service)
    page.get_by_label("Workload JSON").set_input_files(path)
    expect(page.get_by_label("From a file")).to_be_checked()
    press_submit(page)
    expect(page.locator("#submitted")).to_contain_text(f"job {NEW}")
    page.get_by_label("Parameters").fill("m=5 n=6 k=7")
    expect(page.get_by_label("From the catalogue")).to_be_checked()
    press_submit(page)
    expect(page.locator("#submitted")).to_contain_text(f"job {NEW + 1}")
    inputs = [job["inputs"].partition("], ")[0] for job in new_jobs(service)]
    assert inputs == ["float32[5, 7", "float32[24, 32"]


@pytest.mark.large
def test_a_refusal_is_in_the_forms_words_and_the_form_is_kept(service, page):
    enter(page, service, "read")
    page.get_by_label("Parameters").fill("m=0")
    press_submit(page)
    said = page.locator("#submitted")
    expect(said).to_contain_text("has the role read, and cannot submit")
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, service.token("submit"))
    expect(page.get_by_label("Parameters")).to_have_value("m=0")
    for label, typed, words in [
        ("Parameters", "m=0", "Parameters: a size is 0"),
        ("Parameters", "q=32", "Parameters: matmul: unknown parameter 'q'"),
        ("Seconds", "0", "Seconds: it should be greater than 0"),
        ("Target", "llvm", "Target: it must be cpu, cuda"),
        ("Trials", "0", "Trials: "),
    ]:
        page.get_by_label(label).fill(typed)
        press_submit(page)
        expect(said).to_contain_text(words)
        expect(page.get_by_label(label)).to_have_value(typed)
    assert new_jobs(service) == []


@pytest.mark.large
def test_a_curve_stays_and_says_how_the_best_differs_from_it(service, page):
    send = running_job(service)
    enter(page, service)
    expect(page.locator("#watched figcaption")).to_contain_text("4.5 µs. It is the fastest")
    queue_others(service)
    expect(page.locator("#jobs tbody tr").last).to_contain_text(f"{NEW + 1}")
    send("records", records=[record_json(5, 5.5e-6)], round=True).raise_for_status()
    send("end", outcome="succeeded", latency=5.5e-6).raise_for_status()
    expect(page.locator("#watched figcaption")).to_contain_text(re.compile("5.5 µs.*timed again"))
    expect(page.locator("#watched circle")).to_have_count(3)
    expect(page.locator("#watched .final")).to_have_count(1)

    running_job(service, [20])("end", outcome="succeeded", latency=5.5e-6).raise_for_status()
    expect(page.locator("#watched figcaption")).to_contain_text("from before this job")


@pytest.mark.large
def test_an_old_job_is_reached_by_filter_search_and_paging(service, page):
    enter(page, service, "read")
    jobs, rows = page.locator("#jobs"), page.locator("#jobs tbody tr")
    seventh = [re.compile(r"^7softmaxfloat32\[777, 1024\]failed.*\d+:\d\d.*Adafell$")]
    jobs.get_by_role("button", name="Older").click()
    expect(rows.first).to_contain_text(f"{OLD_JOBS - 20}")
    jobs.get_by_label("State").select_option("failed")
    expect(rows).to_have_text(seventh)
    jobs.get_by_label("State").select_option("")
    for text in ("777x1024", "ada", "#7"):
        jobs.get_by_label("Search jobs").fill("nothing")
        expect(jobs.get_by_text("No jobs match.")).to_be_visible()
        jobs.get_by_label("Search jobs").fill(text)
        expect(rows).to_have_text(seventh)


@pytest.mark.large
def test_a_model_is_one_row_and_all_fits_a_phone(service, page, tmp_path):
    running_job(service)("end", outcome="failed", reason="why_" * 60)
    job = service.client().submit(model := ms.load_onnx(perceptron(), {"batch": 4}), seconds=60)
    held = (worker := ScriptedWorker(service, version=WORKER_VERSION)).claim()
    (layer,) = [each for each in model.workloads if each.key == held["workload_key"]]
    worker.send(held, "records", records=[record_json(0, 1e-5, workload=layer)])
    worker.send(held, "end", outcome="succeeded").raise_for_status()
    page.set_viewport_size({"width": 390, "height": 800})
    enter(page, service, link=f"#job={job.id}")
    expect(page.locator("#jobs tbody tr").first).to_contain_text(re.compile("1 of 2.*1/60 s≈"))
    expect(page.locator("#watched tbody tr")).to_have_count(2)
    page.screenshot(path=tmp_path / "phone.png", full_page=True)
    cut_off = "[...document.querySelectorAll(':root, .card, dialog')]"
    cut_off += ".filter((x) => x.scrollWidth > x.clientWidth).map((x) => x.id || x.tagName)"
    assert page.evaluate(cut_off) == []
    page.locator("#best").get_by_role("link").first.click()
    expect(page.locator("#loops")).to_be_visible()
    assert page.evaluate(cut_off) == []


@pytest.mark.large
def test_hostile_names_show_as_text(service, page):
    x = ms.placeholder((64,), name=HOSTILE)
    workload = ms.Workload([x], [ms.compute((64,), lambda i: x[i] + 1, HOSTILE * 2)], HOSTILE)
    service.client().submit(workload)
    job = (worker := ScriptedWorker(service, "cpu/<b>/threads=1", name=HOSTILE)).claim()
    worker.send(job, "records", records=[record_json(0, 1e-6, job["target_key"], workload)])
    worker.send(job, "end", outcome="failed", reason=HOSTILE).raise_for_status()
    enter(page, service, "read")
    for section, times in (("#jobs", 2), ("#watched", 2), ("#workers", 1), ("#best", 1)):
        expect(page.locator(section).get_by_text(HOSTILE, exact=True)).to_have_count(times)
    page.locator("#best").get_by_role("link").click()
    expect(page.locator("#loops")).to_contain_text(HOSTILE)
    assert (page.title(), page.locator("img, b").count()) == ("metasched", 0)
