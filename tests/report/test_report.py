"""Reports in a real browser. Screenshots land in the test's temporary folder."""

import re
import subprocess
import sys

import onnx
import pytest
from playwright.sync_api import expect

import metasched as ms
from metasched.record import Failure, FailureKind
from metasched.report import page as pages
from metasched.report.page import report_page
from metasched.runtime.roofline import Roofline
from metasched.storage.open import open_database
from support.models import perceptron
from support.records import keep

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


@pytest.mark.large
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
    expect(page.locator("h1")).to_have_text(f"{HOSTILE}float32[64, 64]")
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("[data-plot=prediction] circle")).to_have_count(6)
    expect(page.locator("[data-plot=roofline] circle")).to_have_count(1)
    expect(page.locator("[data-plot=convergence]")).to_contain_text("7 trials")
    expect(page.locator("tr", has_text="timeout")).to_contain_text(HOSTILE)
    for text in (str(result.kernel.schedule), str(result.best.trace), "fmul contract"):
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


@pytest.mark.large
def test_a_model_that_is_partly_tuned_on_a_phone(page, tmp_path):
    onnx.save(proto := perceptron((8, 8, 512, 512)), tmp_path / "net.onnx")
    stored(next(iter(ms.load_onnx(proto, {"batch": 64}).workloads)), 7e-7, ms.Target().threads)
    assert not report(tmp_path, "net.onnx", "--shape", "batch=64").stderr
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, tmp_path)
    expect(page.locator("header")).to_contain_text(re.compile("1 of 3 workloads tuned.*estimates"))
    expect(page.locator("h1")).to_contain_text("float32[64, 8]")
    expect(page.locator("h2.part").first).to_contain_text("float32[512, 512]")
    shares = [re.compile(each) for each in (r"^9\d\.\d%, estimated", "estimated", r"^0\.\d%$")]
    expect(page.locator("[data-label=Share]")).to_have_text(shares)
    expect(page.locator("li", has_text="MatMul_0, Add_1, Relu_2")).to_have_count(1)
    cut_off = "[...document.querySelectorAll(':root, .card')]"
    assert page.evaluate(f"{cut_off}.filter((x) => x.scrollWidth > x.clientWidth).length") == 0


@pytest.mark.large
@pytest.mark.parametrize(
    ("roof", "warnings"),
    [
        (Roofline(1e11, 1e10), []),
        (Roofline(2e10, 1e10), ["Above the roof: matmul 256x256 (2.5 times). The machine is slow"]),
        (Roofline(1e11, 1e10, calm=0.4), ["The machine was busy"]),
        (Roofline(1e11, 1e8), ["fits in the caches"]),
    ],
)
def test_a_roofline_that_cannot_be_right_has_a_warning(page, tmp_path, monkeypatch, roof, warnings):
    monkeypatch.setattr(pages, "_roof", lambda *_: roof)
    workload = ms.Workload.from_op("matmul", m=256, n=256, k=256)
    show(page, tmp_path, stored(workload, 2 * 256**3 / 5e10, threads=1), threads=1)
    expect(page.locator(".warning")).to_have_count(len(warnings))
    for text in warnings:
        expect(page.locator(".warning")).to_contain_text(text)


@pytest.mark.large
def test_the_plot_has_the_headlines_time_and_listings_are_bounded(page, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_roof", lambda *_: None)
    workload, target = ms.Workload.from_op("conv2d", padding=1), ms.Target(threads=1)
    trace = ms.design_space(workload, target).sample(0).trace
    lucky, settled = (ms.Record(trace, each, None, target.key, "0") for each in (4e-3, 5e-3))
    keep(None, lucky, [settled])
    show(page, tmp_path, workload, threads=1)
    expect(page.locator("header")).to_contain_text("Best 5 ms")
    expect(page.locator("[data-plot=convergence] .final")).to_have_text("5 ms in the end")
    expect(page).to_have_title(re.compile("conv2d 1x56x56x64"))
    code = page.locator("pre").last.text_content().splitlines()
    assert len(code) == 301 and "more lines; `metasched show`" in code[-1]


@pytest.mark.large
def test_writing_a_report_takes_little_memory(tmp_path):
    workload = stored(ms.Workload.from_op("matmul", m=64), 1e-3, ms.Target().threads)
    program = "import atexit; from metasched.cli.main import main; "
    program += "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    command = [sys.executable, "-c", program, "report", workload.key]
    status = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 350 << 10
