import pytest

from sweepflow.report.labels import short_labels


@pytest.mark.parametrize(
    ("labels", "short"),
    [
        ("1e-4 0.001 3.10 100000000 small", "1e-4 0.001 3.10 100000000 small"),
        ("0.0003124 1.2345e-05 0.0123456 0.00100000", "3.12e-4 1.23e-5 0.0123 1e-3"),
        ("0.9990001 0.9993 0.9993401 123456.789", "0.999 0.9993 0.99934 1.2346e5"),
        ("0.10000000 0.1", "0.10000000 0.1"),
        ("meta-llama/Llama-3.1-8B Qwen/Qwen2.5-7B gpt2", "Llama-3.1-8B Qwen2.5-7B gpt2"),
        ("meta-llama/Llama-3.1-8B-Instruct Qwen/Qwen2.5-7B-Instruct", "Llama-3.1-8B Qwen2.5-7B"),
        ("meta-llama/Llama-3.1-8B unsloth/Llama-3.1-8B", "meta-llama unsloth"),
        ("/data/models/first/final /data/models/second/final", "first second"),
        ("meta-llama/Llama-3.1-8B", "Llama-3.1-8B"),
    ],
)
def test_short_labels_keep_values_apart(labels, short):
    assert list(short_labels({"x": each} for each in labels.split())["x"].values()) == short.split()
