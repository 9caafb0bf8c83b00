"""Reports in a real browser. Screenshots land in the test's temporary folder."""

import subprocess
import sys

import onnx
import pytest
from playwright.sync_api import expect

import metasched as ms
from metasched.record import Failure, FailureKind
from metasched.report.page import report_page
from metasched.storage.open import open_database
from support.models import perceptron

HOSTILE = "</pre></title><img src=x onerror=\"document.title='owned'\">'&lt;"


def report(folder, *words):
    command = [sys.executable, "-m", "metasched", "report", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def visit(page, folder):
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(url := (folder / "report.html").as_uri())
    page.screenshot(path=folder / "report.png", full_page=True)
    assert (urls, errors) == ([url], [])
    assert "NaN" not in "".join(each.inner_html() for each in page.locator("svg").all())


def test_a_workload(page, tmp_path):
    a = ms.placeholder((64, 64), name=HOSTILE)
    workload = ms.Workload([a], [ms.ops.matmul(a, a)], HOSTILE)
    (tmp_path / "workload.json").write_text(workload.to_json())
    assert "run `metasched tune` first" in report(tmp_path, "workload.json").stderr
    result = ms.tune(workload, trials=6)
    failure = Failure(FailureKind.TIMEOUT, HOSTILE)
    with open_database(write=True) as store:
        store.add(ms.Record(ms.Schedule(workload).trace, None, failure, ms.Target().key, "0"))
    assert report(tmp_path, workload.key[:8]).stdout == "report.html\n"
    visit(page, tmp_path)
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("[data-plot=prediction] circle")).to_have_count(6)
    expect(page.locator("[data-plot=roofline] circle")).to_have_count(1)
    expect(page.locator("[data-plot=convergence]")).to_contain_text("7 trials")
    expect(page.locator("tr", has_text="timeout")).to_contain_text(HOSTILE)
    for text in (str(result.kernel.schedule), str(result.best.trace), "define i32 @run"):
        expect(page.locator("main")).to_contain_text(text)
    for shown in (workload, result, result.kernel, result.kernel.schedule, result.best.trace):
        page.set_content(shown._repr_html_())
        expect(page.locator("img")).to_have_count(0)
        expect(page.locator("strong")).to_contain_text(HOSTILE)


def stored(workload, latency, threads):
    failure = None if latency else Failure(FailureKind.CRASH, "a signal")
    key = ms.Target(threads=threads).key
    with open_database(write=True) as store:
        store.add(ms.Record(ms.Schedule(workload).trace, latency, failure, key, "0"))
    return workload


def show(page, folder, workload, threads):
    with open_database(write=False) as store:
        target = ms.Target(threads=threads)
        text = report_page(store, workload.name, {workload: 1}, target, is_model=False)
    (folder / "report.html").write_text(text, "utf-8")
    visit(page, folder)


@pytest.mark.large
def test_few_and_odd_records(page, tmp_path):
    x = ms.placeholder((ms.dim("n", typical=30), 8))
    doubled = ms.Workload([x], [ms.compute(x.shape, lambda i, j: x[i, j] * 2)], "long_" * 30)
    page.set_viewport_size({"width": 400, "height": 800})
    show(page, tmp_path, stored(doubled, None, threads=2), threads=2)
    expect(page.locator("header")).to_contain_text("No trial succeeded")
    assert page.evaluate("document.documentElement.scrollWidth") == 400

    show(page, tmp_path, stored(doubled, 2e-6, threads=1), threads=2)
    expect(page.locator("header")).to_contain_text("Best 2 µs (0.1 GFLOP/s) at n = 30")
    expect(page.locator("[data-plot=convergence] figcaption")).to_have_text("1 trial.")
    expect(page.locator("[data-plot=convergence] svg")).to_contain_text("2.05 µs")
    expect(page.locator("[data-plot=roofline] circle")).to_have_count(1)

    copied = ms.Workload([x], [ms.compute(x.shape, lambda i, j: x[i, j])])
    show(page, tmp_path, stored(copied, 1e-6, threads=1), threads=1)
    expect(page.locator("main")).to_contain_text("inputs and outputs pass at 1.9 GB/s")


def test_a_model_that_is_partly_tuned(page, tmp_path):
    onnx.save(proto := perceptron(), tmp_path / "net.onnx")
    ms.tune(next(iter(ms.load_onnx(proto, {"batch": 4}).workloads)), trials=2)
    assert not report(tmp_path, "net.onnx", "--shape", "batch=4").stderr
    visit(page, tmp_path)
    expect(page.locator("header")).to_contain_text("1 of 2 workloads tuned")
    expect(page.locator("td a")).to_have_count(2)
    expect(page.locator("td", has_text="not tuned")).to_have_count(1)
    expect(page.locator("li", has_text="MatMul_0, Add_1, Relu_2")).to_have_count(1)
