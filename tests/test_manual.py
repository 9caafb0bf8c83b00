"""The manual's code runs, with short budgets and on loopback."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import decoders
from support.cluster import LOOPBACK, Cluster
from support.models import in_onnx_runtime, small_decoder
from support.postgres import free_port
from support.processes import wait_until
from support.service import WORKLOAD, Service

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
TEXT_EXAMPLE = ROOT / "examples/generate_text.py"
DAEMONS = {
    "metasched serve": ("serving", []),
    "metasched node": ("node started", ["--host", "127.0.0.1"]),
    "dask scheduler": ("Scheduler at", LOOPBACK[2:]),
    "dask worker": ("Registered to", LOOPBACK),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


def run_python(program, folder):
    program = re.sub(r"seconds=\d+|trials=\d\d+", "trials=2", program)
    command = [sys.executable, "-W", "error::UserWarning", "-c", program]
    subprocess.run(command, cwd=folder, check=True)


def run_c(program, folder):
    """Its first line is a comment with the commands that compile and run it."""
    commands = re.match(r"/\* cc (.*) \*/\n", program)
    assert commands, "a block of C starts with its commands, as in /* cc main.c && ./a.out */"
    (folder / "main.c").write_text(program)
    strict = "cc -Wall -Wextra -Werror -pedantic"
    subprocess.run(f"{strict} {commands[1]}", shell=True, cwd=folder, check=True)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page in ("README.md", "tutorial.md") else pytest.mark.large)
        for page in sorted(PAGES)
        if blocks(page, "(?:python|c)")
    ],
)
def test_the_programs_of_a_page_run_in_order(page, tmp_path):
    run_python("\n".join(blocks(page, "python")), tmp_path)
    for program in blocks(page, "c"):
        run_c(program, tmp_path)


def test_the_architecture_shows_each_level_as_it_is():
    page, scope = PAGES["architecture.md"], {}
    exec(blocks("architecture.md", "python")[0], scope)
    excerpts = re.findall(r"`([^`\n]+)`:\n\n```text\n(.*?)^```", page, re.M | re.S)
    assert len(excerpts) == 8
    for expression, excerpt in excerpts:
        assert " ".join(excerpt.split()) in " ".join(str(eval(expression, scope)).split())
    listed = re.findall(r"^\| `(\w+)` \|", page.partition("| Pass |")[2], re.M)
    assert ["loop_nests", *listed] == list(scope["kernel"].passes)


@pytest.mark.large
def test_the_clients_program(tmp_path):
    with Service(tmp_path / "service.db", tmp_path, "--with-worker").start() as service:
        start = f"import metasched as ms\ntoken = {service.token('submit')!r}\n"
        start += f"workload = ms.Workload.from_json({WORKLOAD.to_json()!r})\n"
        program, *_ = blocks("service.md", "py")
        run_python(start + program.replace("http://127.0.0.1:8000", service.url), tmp_path)


@pytest.mark.large
def test_the_pytorch_program(tmp_path):
    pytest.importorskip("torch")
    parts = [*blocks("export.md", "python"), "import torch", *blocks("export.md", "py")]
    run_python("\n".join([*parts, "assert forward(torch.ones(8, 64))[0, 0] == 64"]), tmp_path)


@pytest.mark.large
def test_the_programs_for_torch_compile(tmp_path):
    pytest.importorskip("torch")
    parts = [*blocks("pytorch.md", "py"), "x = torch.ones(5, 64)", *blocks("README.md", "py")]
    check = "torch.testing.assert_close(y, torch.from_numpy(outputs[0]))"
    run_python("\n".join([*parts, check]), tmp_path)


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "sh")))
@pytest.mark.large
def test_the_commands_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    """CI itself runs the `make` commands, and `test_tls.py` the settings for TLS."""
    port, text = free_port(), "".join(blocks(page, "sh"))
    for old, new in {
        r"--seconds \d+": "--trials 2",
        r"1024|128": "16",
        r"/var/lib/metasched": str(tmp_path),
        r"--host 10\.0\.0\.1": f"--host 127.0.0.1 --port {port}",
        r"10\.0\.0\.1:8786": f"127.0.0.1:{port}",
        r"metasched serve": f"metasched serve --port {port}",
    }.items():
        text = re.sub(old, new, text)
    onnx.save(small_decoder(), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    with Cluster(tmp_path) as processes:
        for number, line in enumerate(text.splitlines()):
            words = [word for word in shlex.split(line, comments=True) if word != "&"]
            if line.startswith("export METASCHED_URL"):
                monkeypatch.setenv("METASCHED_URL", f"http://127.0.0.1:{port}")
                token = Service(os.environ["METASCHED_DB"], tmp_path).token("submit")
                monkeypatch.setenv("METASCHED_TOKEN", token)
            elif daemon := DAEMONS.get(" ".join(words[:2])):
                processes.spawn(name := str(number), "-m", *words, *daemon[1])
                wait_until(lambda name=name, sign=daemon[0]: sign in processes.log(name))
            elif words[0] == "metasched":
                subprocess.run([sys.executable, "-m", *words], check=True)


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(path, marks=[pytest.mark.large] * (path.name == "demo.py"), id=path.name)
        for path in sorted(ROOT.glob("examples/*.py"))
        if path != TEXT_EXAMPLE
    ],
)
def test_an_example_runs(script, tmp_path):
    subprocess.run([sys.executable, "-W", "error::UserWarning", script], cwd=tmp_path, check=True)


@pytest.mark.large
def test_the_example_writes_the_words_that_onnx_runtime_does(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(decoders.WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    onnx.save(proto := decoders.decoder(layers=1), tmp_path / "model.onnx")
    empty = np.zeros((1, decoders.GROUPS, 0, decoders.WIDTH), "float32")
    tokens, cache = [3, 14, 15], {f"past.0.{part}": empty for part in decoders.PARTS}
    for _ in range(5):
        logits = in_onnx_runtime(proto, {"input_ids": np.array([tokens]), **cache})[0]
        tokens.append(int(logits[0, -1].argmax()))
    arguments = [TEXT_EXAMPLE, "model.onnx", "tokenizer.json", "w3 w14 w15", "--tokens", "5"]
    text = subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)
    assert text.split() == [f"w{token}" for token in tokens]
