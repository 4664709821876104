"""The sentence that explains the choice of precision."""

from compress.quantize.result import PrecisionResult
from compress.report.schema import Report
from compress.report.tables import precision_line, precision_table


def measured(precision, ms, mb, **others):
    values = {"accurate": True, "val_drop": 0, "val_agreement": 100, "integer_share": 0} | others
    return PrecisionResult.model_construct(
        precision=precision, latency_ms=ms, size_mb=mb, qat_steps=0, **values
    )


def report_of(*results):
    return Report.model_construct(forms=list(results))


def test_the_choice_is_compared_with_float32_and_the_rest_are_explained():
    report = report_of(
        measured("float32", 2, 8),
        measured("int8-weights", 2, 2, chosen=True),
        measured("int8", 1, 2, accurate=False, val_drop=1.5),
    )
    assert precision_line(report) == (
        "Chose int8-weights: as fast as float32, and 25% of its size. "
        "By comparison, int8 is less accurate (an expected drop of 1.50 points)."
    )
    outcomes = [row[-1] for row in precision_table(report).rows]
    assert outcomes == ["larger", "chosen", "less accurate"]


def test_an_integer_model_states_its_speedup_and_its_share_of_integer_kernels():
    int8 = measured("int8", 1, 2, chosen=True, integer_share=0.98)
    assert precision_line(report_of(measured("float32", 2.5, 8), int8)) == (
        "Chose int8: 2.5x as fast as float32, and 25% of its size. "
        "It runs 98% of its MACs in integer kernels."
    )


def test_float32_is_explained_by_what_the_others_lack():
    float32 = measured("float32", 2, 8, chosen=True)
    assert precision_line(report_of(float32)) == "Chose float32, the only precision measured."
    assert precision_line(report_of(float32, measured("int8", 3, 2))) == (
        "Chose float32. By comparison, int8 is slower (3 ms)."
    )
