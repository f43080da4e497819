"""Of ONNX's own node tests, every one that imports must pass. Prints how many do."""

import argparse
import copy
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases

import onnx

# How many import with the pinned release of the onnx package. Raise them with each new operator.
AS_THEY_ARE, WITH_INITIALIZERS = 764, 272


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def write_case(folder, case, with_initializers):
    """The tests feed weights, axes and shapes as inputs, where a real model has initializers."""
    model, inputs = copy.deepcopy(case.model), case.data_sets[0][0]
    folder.mkdir()
    for i, (port, value) in enumerate(zip(model.graph.input, inputs, strict=False)):
        if not port.type.HasField("tensor_type"):
            continue
        array = as_array(value)
        if with_initializers and i > 0:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
        elif array.dtype.kind not in "OUSc":
            np.save(folder / f"input{i}.npy", array.astype(np.float32))
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def check_outputs(folder, case):
    assert not (folder / "failed").exists(), (folder / "failed").read_text()
    for i, value in enumerate(case.data_sets[0][1]):
        actual, expected = np.load(folder / f"output{i}.npy"), as_array(value)
        assert actual.shape == expected.shape
        # The tolerances are those of ONNX's own runner.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual, expected.astype(np.float64), rtol=rtol, atol=case.atol)


def run(options, cases, with_initializers):
    """Returns the cases that are refused, and the number of those that fail."""
    refused, failures = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(i)) for i in range(len(cases))]
        for folder, case in zip(folders, cases, strict=True):
            write_case(folder, case, with_initializers)
        subprocess.run([options.runner, *folders], check=True)
        for folder, case in zip(folders, cases, strict=True):
            if (folder / "refused").exists():
                refused.append(case)
                if options.refusals:
                    print(f"refused {case.name}: {(folder / 'refused').read_text()}")
                continue
            try:
                check_outputs(folder, case)
            except AssertionError as error:
                failures += 1
                print(f"FAILED {case.name}: {error}")
    return refused, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", required=True, help="the program that main.cpp builds")
    parser.add_argument("--refusals", action="store_true", help="tell why each of the others does not import")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = collect_testcases(None)
    refused, failures = run(options, cases, with_initializers=False)
    retried = [case for case in refused if len(case.model.graph.input) > 1]
    still_refused, more_failures = run(options, retried, with_initializers=True)
    counts = len(cases) - len(refused), len(retried) - len(still_refused)
    print(f"Of {len(cases)} tests, {counts[0]} import as they are, and {counts[1]} more with initializers.")
    print(f"{failures + more_failures} of those fail.")
    return int(failures + more_failures > 0 or counts[0] < AS_THEY_ARE or counts[1] < WITH_INITIALIZERS)


if __name__ == "__main__":
    sys.exit(main())
