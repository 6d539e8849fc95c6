"""The examples of linear algebra and of graphs find what their data was made from."""

import re

import gaussian_process
import graph_attention
import kalman_filter
import pytest


def figures(capsys):
    return [float(each) for each in re.findall(r": (\d\.\d+)", capsys.readouterr().out)]


def test_kalman_filter(capsys):
    kalman_filter.main()
    noise, readings, estimates = figures(capsys)
    assert noise == pytest.approx(0.5, abs=0.05) and estimates < readings / 2


def test_gaussian_process(capsys, tmp_path):
    gaussian_process.main(str(tmp_path / "plot.png"))
    noise, error = figures(capsys)
    assert noise == pytest.approx(0.1, abs=0.03) and error < 0.1
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_graph_attention(capsys):
    graph_attention.main()
    assert figures(capsys)[0] > 0.9
