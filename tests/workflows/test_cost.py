"""The cost model, on programs whose cost can be worked out by hand."""

import jax
import numpy as np
import pytest

from dream_jax.workflows import cost

# Written in the form that XLA gives for a GPU: a loop of three trips, and a collective.
TEXT = """HloModule step

%halve (x: bf16[8,32]) -> bf16[8,32] {
  %x = bf16[8,32]{1,0} parameter(0)
  ROOT %y = bf16[8,32]{1,0} multiply(%x, %x)
}

%body (state: (bf16[8,16], bf16[16,32])) -> (bf16[8,16], bf16[16,32]) {
  %state = (bf16[8,16]{1,0}, bf16[16,32]{1,0}) parameter(0)
  %a = bf16[8,16]{1,0} get-tuple-element(%state), index=0
  %b = bf16[16,32]{1,0} get-tuple-element(%state), index=1
  %p = bf16[8,32]{1,0} custom-call(%a, %b), backend_config={"lhs_contracting_dimensions":["1"]}
  %q = bf16[8,32]{1,0} fusion(%p), kind=kLoop, calls=%halve, metadata={op_name="a/attention/b"}
  ROOT %next = (bf16[8,16]{1,0}, bf16[16,32]{1,0}) tuple(%a, %b)
}

ENTRY %main (first: (bf16[8,16], bf16[16,32]), mask: pred[100]) -> pred[100] {
  %first = (bf16[8,16]{1,0}, bf16[16,32]{1,0}) parameter(0)
  %mask = pred[100]{0} parameter(1)
  %loop = (bf16[8,16], bf16[16,32]) while(%first), body=%body, config={"known_trip_count":{"n":"3"}}
  ROOT %moved = pred[100]{0} all-to-all(%mask), dimensions={0}
}
"""


def test_loops_count_once_for_each_trip_and_kernels_go_to_their_parts():
    found = cost.summarise(TEXT, flop_per_second=1e6, bytes_per_second=1e6)
    bytes_moved = {part: round(each["gb"] * 1e9) for part, each in found["parts"].items()}
    product = 2 * (8 * 16 + 16 * 32 + 8 * 32)
    assert bytes_moved == {"products": 3 * product, "attention": 3 * 1024, "collectives": 200}
    assert found["total"]["kernels"] == 7 and found["collectives"]["all-to-all"]["kernels"] == 1
    assert found["total"]["tflop"] * 1e12 == pytest.approx(3 * 2 * 8 * 16 * 32)
    assert found["total"]["ms"] == pytest.approx(3 * 8.192 + 3 * 1.024 + 0.2)


def test_it_reads_the_text_of_this_jax_as_xla_itself_counts():
    compiled = jax.jit(lambda a, b: a @ b).lower(np.ones((3, 5)), np.ones((5, 7))).compile()
    total, own = cost.summarise(compiled.as_text(), 1, 1)["total"], compiled.cost_analysis()
    assert total["tflop"] * 1e12 == pytest.approx(own["flops"])
    assert total["gb"] * 1e9 == pytest.approx(own["bytes accessed"])
