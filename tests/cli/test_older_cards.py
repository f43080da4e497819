"""The defaults on cards before Ampere. CORTADO_OLDER_CARD stands in for them, so most of this needs no GPU."""

import pytest
from tiny_project import TRAIN, write_project


def plan(cortado, card, *flags):
    cortado.environment["CORTADO_OLDER_CARD"] = card
    return cortado.ok("memory", "--solver=solver.prototxt", "--gpu=0", *flags).stdout


def test_fp32_takes_the_place_of_tf32_before_ampere(cortado):
    write_project(cortado)
    in_fp32, in_tf32 = plan(cortado, "8.0", "--precision=fp32"), plan(cortado, "8.0", "--precision=tf32")
    assert in_fp32 != in_tf32
    assert plan(cortado, "8.6") == in_tf32
    assert plan(cortado, "7.5") == plan(cortado, "6.1", "--precision=tf32") == in_fp32


def test_bf16_is_refused_by_name(cortado):
    write_project(cortado)
    cortado.environment["CORTADO_OLDER_CARD"] = "7.5"
    cortado.refused(*TRAIN, "--gpu=0", "--precision=bf16", saying=["GPU 0 has no bf16", "--precision=fp16"])
    cortado.ok(*TRAIN, "--gpu=none", "--precision=bf16")


@pytest.mark.parametrize("card", ["75", "9.0", "7.5x"])
def test_a_card_that_cannot_be_imitated(cortado, card):
    write_project(cortado)
    cortado.environment["CORTADO_OLDER_CARD"] = card
    cortado.refused(*TRAIN, "--gpu=0", saying=[f"CORTADO_OLDER_CARD cannot be '{card}'", "8.6"])
