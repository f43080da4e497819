"""Installs the build under test, moves the installation, and builds and runs the examples against it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from deploy_helpers import input_layer, layer


def run(*words, **options):
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Installation:
    def __init__(self, build, folder):
        run("cmake", "--install", build, "--prefix", folder / "first place")
        self.prefix = (folder / "first place").rename(folder / "prefix")
        self.folder = folder
        # A sanitized library needs sanitized programs.
        cache = (build / "CMakeCache.txt").read_text()
        self.settings = [f"-D{line}" for line in re.findall(r"^CMAKE_CXX_(?:FLAGS|COMPILER):.*", cache, re.MULTILINE)]

    def example(self, name):
        return self.prefix / "share/cortado/examples" / name

    def build(self, source, *settings):
        """Returns the build folder."""
        build = self.folder / f"build-{source.name}"
        run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}", *self.settings, *settings)
        run("cmake", "--build", build)
        return build


@pytest.fixture(scope="module")
def installation(request, tmp_path_factory):
    build = Path(request.config.getoption("--cortado")).absolute().parents[1]
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("the binary is not in a build folder")
    return Installation(build, tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="module")
def plugins(installation):
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    settings = {"swish": [], "running_sum": [f"-DCMAKE_CUDA_COMPILER={nvcc}"] if nvcc else []}
    return {
        name: installation.build(installation.example(name), *settings[name]) / f"lib{name}.so" for name in settings
    }


@pytest.fixture
def installed(installation, cortado):
    cortado.binary = installation.prefix / "bin/cortado"
    return cortado


def copy_net(installation, name, folder):
    for path in installation.example(name).glob("*.prototxt"):
        shutil.copy(path, folder)


def test_the_program_uses_the_installed_library(installation):
    assert f"=> {installation.prefix}/" in run("ldd", installation.prefix / "bin/cortado")
    assert "caffe version" in run(installation.prefix / "libexec/cortado/caffe", "--version")


@pytest.mark.parametrize(("name", "layer"), [("swish", "student (LearnedSwish)"), ("running_sum", "sum (RunningSum)")])
def test_an_example_plugin_learns_and_has_right_gradients(installed, installation, plugins, name, layer):
    copy_net(installation, name, installed.folder)
    flag = f"--plugin={plugins[name]}"
    log = installed.ok("train", "--solver=solver.prototxt", flag).stderr
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    assert losses[-1] < 1e-3 * losses[0]
    findings = installed.ok("check_gradients", "--model=net.prototxt", flag).stdout
    assert re.search(re.escape(layer) + r", bottom '\w+': ok", findings)
    assert json.loads(installed.ok("memory", "--solver=solver.prototxt", "--json", flag).stdout)["total_bytes"] > 0
    installed.refused("train", "--solver=solver.prototxt", saying=["unknown layer type", "--plugin"])


def test_a_plugins_layer_is_exported_unless_it_has_a_kernel_of_its_own(installed, plugins):
    export = ("export", "--model=net.prototxt", "--output=m.onnx")
    installed.write("net.prototxt", input_layer({"x": (2, 3)}) + layer("RunningSum"))
    installed.refused(*export, f"--plugin={plugins['running_sum']}", saying="custom kernel 'running_sum'")
    assert not (installed.folder / "m.onnx").exists()
    installed.write("net.prototxt", input_layer({"x": (2, 3)}) + layer("LearnedSwish"))
    installed.ok(*export, f"--plugin={plugins['swish']}")
    assert (installed.folder / "m.onnx").exists()


def test_plugins_load_by_a_bare_name_together_and_twice(installed, installation, plugins):
    copy_net(installation, "swish", installed.folder)
    shutil.copy(plugins["swish"], installed.folder)
    installed.ok("memory", "--model=net.prototxt", f"--plugin={plugins['running_sum']},libswish.so,./libswish.so")


def test_what_is_not_a_fitting_plugin_is_refused(installed, installation, plugins):
    copy_net(installation, "swish", installed.folder)
    swish = plugins["swish"].read_bytes()
    installed.write("empty.so", b"")
    installed.write("cut.so", swish[: len(swish) // 2])
    installed.write("twin.so", swish)
    for files, words in [
        ("missing.so", "missing.so"),
        ("empty.so", "not a shared library"),
        ("net.prototxt", "not a shared library"),
        ("cut.so", "cut short"),
        (shutil.which("sh"), "not a plug-in"),
        (f"{plugins['swish']},twin.so", "a layer type 'LearnedSwish' already"),
    ]:
        installed.refused("memory", "--model=net.prototxt", f"--plugin={files}", saying=words)


def test_a_plugin_for_another_version_is_refused_before_it_runs(installed, installation):
    source = installed.folder / "other"
    shutil.copytree(installation.example("swish"), source)
    (source / "swish.cpp").write_text("""
        #include <cortado/version.h>
        #undef CORTADO_VERSION_MINOR
        #define CORTADO_VERSION_MINOR 999
        #include <cortado/plugin.h>
        #include <csignal>
        struct LearnedSwish : cortado::Layer {
          void infer(cortado::Shapes&) const override {}
          void forward(cortado::Forward&) const override {}
        };
        static const int kRan = std::raise(SIGABRT);
        CORTADO_PLUGIN_LAYER(LearnedSwish);
    """)
    library = installation.build(source) / "libswish.so"
    installed.refused(
        "memory", "--model=other/net.prototxt", f"--plugin={library}", saying=[".999, but this is", "build it again"]
    )


def test_the_embedding_example_learns_its_rings(installed, installation):
    copy_net(installation, "embedding", installed.folder)
    program = installation.build(installation.example("embedding")) / "rings"
    gpu = [flag.partition("=")[2] for flag in installed.flags if flag.startswith("--gpu=")]
    output = run(program, *gpu, cwd=installed.folder, env=installed.environment)
    inner, outer = map(float, re.search(r"radius 1 and 2: (\S+) (\S+)", output).groups())
    across, outwards = map(float, re.search(r"slope at .*: (\S+) (\S+)", output).groups())
    assert inner < 0.05 and outer > 0.95
    assert outwards > abs(across)


def test_every_command_that_builds_a_net_takes_plugins(cortado):
    commands = "train test time memory draw check_gradients extract_features predict export compute_bn_statistics"
    for command in commands.split():
        assert "--plugin=" in cortado.ok(command, "--help").stdout


@pytest.mark.parametrize(
    ("words", "current", "expected"),
    [
        ("tra", "tra", ["train"]),
        ("train --sol", "--sol", ["--solver="]),
        ("--gpu = 0 train --resu", "--resu", ["--resume"]),
        ("time --phase =", "", ["TRAIN", "TEST"]),
        ("train --gpu = a", "a", ["auto"]),
        ("train --precision = b", "b", ["bf16"]),
        ("train --solver = x", "x", []),  # left to bash, which offers files
    ],
)
def test_completion(installation, words, current, expected):
    script = """source "$1"; current=$2; COMP_WORDS=("${@:3}"); COMP_CWORD=$(($# - 3))
                _cortado "$3" "$current"; echo "${COMPREPLY[@]}" """
    file, program = (
        installation.prefix / "share/bash-completion/completions/cortado",
        installation.prefix / "bin/cortado",
    )
    assert run("bash", "-c", script, "bash", file, current, program, *words.split()).split() == expected
