"""Mistakes and accidents with data are named, and sound jobs that look like them draw no warning."""

import os

import h5py
import numpy as np
import pytest
from data_helpers import data_layer, logged, png, png_of_depth, warnings_in, write_image_set, write_job
from tiny_project import edit, read_until

CLASSIFIER = """
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


def warnings_of(cortado, net, iterations=1):
    return "\n".join(warnings_in(cortado.ok(*write_job(cortado, net, iterations)).stderr))


def write_hdf5(cortado, name, **datasets):
    with h5py.File(cortado.folder / f"{name}.h5", "w") as file:
        for dataset, values in datasets.items():
            file[dataset] = values
    cortado.write(f"{name}.txt", f"{name}.h5\n")


def hdf5_layer(top, name, fields="batch_size: 4"):
    return (
        f'layer {{ name: "{top}" type: "HDF5Data" top: "{top}" hdf5_data_param {{ source: "{name}.txt" {fields} }} }}'
    )


def image_layer(top, fields="", transform="", source="list.txt"):
    return f"""layer {{ name: "{top}" type: "ImageData" top: "{top}" transform_param {{ {transform} }}
      image_data_param {{ source: "{source}" root_folder: "images/" batch_size: 4 is_color: false {fields} }} }}"""


@pytest.mark.parametrize(
    ("labels", "shuffle", "warns"),
    [
        (np.repeat([0, 1, 2], 100), False, True),
        (np.repeat([0, 1], 250), False, True),
        (np.repeat([0, 1, 2], 100), True, False),
        (np.tile([0, 1, 2], 100), False, False),
        (np.zeros(300), False, False),
        (np.random.default_rng(0).random(400) < 0.02, False, False),  # one class is rare
        (np.repeat(np.random.default_rng(0).integers(0, 3, 100), 4), False, False),  # the frames of short clips
    ],
)
def test_records_that_are_sorted_by_class_draw_a_warning(cortado, labels, shuffle, warns):
    write_hdf5(cortado, "rows", data=np.ones((len(labels), 1)), label=labels.astype(int))
    fields = f"batch_size: 20 shuffle: {shuffle}"
    net = hdf5_layer("data", "rows", fields) + hdf5_layer("label", "rows", fields) + CLASSIFIER
    assert warnings_of(cortado, net, 40).count("sorted by class") == warns


def test_two_layers_on_one_hdf5_file_stay_in_step_through_a_resume(cortado):
    write_hdf5(cortado, "rows", data=np.arange(13), label=np.arange(13))
    fields = "batch_size: 4 shuffle: true"
    train = write_job(
        cortado,
        hdf5_layer("data", "rows", fields) + hdf5_layer("label", "rows", fields),
        9,
        'snapshot: 5 snapshot_prefix: "s"',
    )
    whole, resumed = cortado.ok(*train).stderr, cortado.ok(*train, "--snapshot=s_iter_5.solverstate").stderr
    rows = logged(whole, "data").tolist()
    assert sorted(rows[:13]) == list(range(13)) != rows[:13]
    assert logged(whole, "label").tolist() == rows
    assert logged(resumed, "data").tolist() == logged(resumed, "label").tolist() == rows[20:]
    edit(cortado, "net.prototxt", 'name: "label"', 'name: "renamed"')
    assert logged(cortado.ok(*train, "--snapshot=s_iter_5.solverstate").stderr, "label").tolist() == rows[20:]


@pytest.mark.parametrize(
    ("images", "targets", "target_size", "warning"),
    [
        ("mirror: true crop_size: 3", "mirror: true crop_size: 3", 4, ""),
        ("crop_size: 3", "crop_size: 2", 3, ""),  # the same room to move in, as for a net whose borders shrink
        ("mirror: true", "", 1, ""),
        ("mirror: true", "", 4, "only 'data' has mirror"),
        ("", "mirror: true", 4, "only 'label' has mirror"),
        ("crop_size: 3", "", 3, "crops fall in different places"),
        ("crop_size: 3", "crop_size: 3", 8, "crops fall in different places"),
        ("crop_size: 3 random_resized_crop {}", "crop_size: 3", 4, "crops fall in different places"),
    ],
)
def test_targets_that_do_not_move_with_their_images_draw_a_warning(cortado, images, targets, target_size, warning):
    write_image_set(cortado, np.zeros((5, 4, 4)))
    outputs = int(targets.rpartition("crop_size: ")[2] if "crop" in targets else target_size) ** 2
    net = image_layer("data", "", images)
    net += image_layer("label", f"new_height: {target_size} new_width: {target_size}", targets)
    net += CLASSIFIER.replace("SoftmaxWithLoss", "EuclideanLoss").replace("3", str(outputs))
    warnings = warnings_of(cortado, net)
    assert warning in warnings if warning else not warnings


def test_a_second_input_of_another_length_draws_a_warning(cortado):
    join = 'layer { name: "join" type: "Concat" bottom: "left" bottom: "right" top: "data" }'
    net = hdf5_layer("left", "one") + hdf5_layer("label", "one") + hdf5_layer("right", "two") + join + CLASSIFIER
    write_hdf5(cortado, "one", left=np.ones((13, 1)), label=np.zeros(13))
    write_hdf5(cortado, "two", right=np.ones((13, 1)))
    assert not warnings_of(cortado, net)
    write_hdf5(cortado, "two", right=np.ones((12, 1)))
    assert "'right' reads 12 records" in warnings_of(cortado, net)


@pytest.mark.parametrize("field", ["scale: 0.5", "mirror: true", "crop_size: 2", 'mean_file: "mean"'])
def test_a_transform_in_the_wrong_block_draws_a_warning(cortado, field):
    write_image_set(cortado, np.zeros((1, 4, 4)))
    assert f"has {field.partition(':')[0]} in image_data_param" in warnings_of(cortado, image_layer("data", field))


@pytest.mark.parametrize(
    ("transform", "warns"),
    [
        ("mean_value: 0.45 scale: 0.004", True),
        ("mean_value: 115 scale: 0.004", False),
        ("mean_value: 0.5 scale: 2", False),
    ],
)
def test_a_mean_that_is_already_scaled_draws_a_warning(cortado, transform, warns):
    write_image_set(cortado, np.zeros((1, 4, 4)))
    assert ("mean_value" in warnings_of(cortado, image_layer("data", "", transform))) == warns


def test_the_converter_warns_of_a_gray_depth_image(cortado):
    write_image_set(cortado, np.zeros((2, 8, 8)))
    cortado.write("images/1.png", png_of_depth(np.arange(64).reshape(8, 8) * 60, 16))
    (warning,) = warnings_in(cortado.ok("convert_imageset", "--gray", "images/", "list.txt", "db").stderr)
    assert "16 bits are read from image '1.png'" in warning


def test_a_later_image_of_16_bits_draws_one_warning_wherever_it_loses_bits(cortado):
    write_image_set(cortado, np.zeros((3, 2, 2)))
    for i in (1, 2):
        cortado.write(f"images/{i}.png", png_of_depth(np.full((2, 2), 3000), 16))
    assert warnings_of(cortado, image_layer("data")).count("16 bits") == 1
    for flags in ([], ["--encoded"], ["--gray"]):
        database = "db" + "".join(flags)
        converted = cortado.ok("convert_imageset", *flags, "images/", "list.txt", database).stderr
        assert (converted + warnings_of(cortado, data_layer(database, 3))).count("16 bits") == 1


@pytest.mark.parametrize(("backend", "pattern"), [("lmdb", "data.mdb"), ("leveldb", "*.ldb")])
def test_a_database_that_is_cut_under_a_run_stops_it_with_a_message(cortado, backend, pattern):
    cortado.write("a.png", png(np.zeros((100, 100, 3))))
    cortado.write("list.txt", "a.png 0\n" * 400)  # more than LevelDB keeps in memory
    cortado.ok("convert_imageset", f"--backend={backend}", "./", "list.txt", "db")
    train = write_job(cortado, data_layer("db", 2, "crop_size: 1"), 10**8)
    edit(cortado, "solver.prototxt", "display: 1", "display: 100")
    with cortado.start(*train) as process:
        try:
            read_until(process, "Iteration 100 ")
            for file in (cortado.folder / "db").glob(pattern):
                os.truncate(file, 0)
            assert "while it was being read" in read_until(process, "'db'")
            assert process.wait(timeout=120) == 1
        finally:
            process.kill()


def test_hdf5_files_may_be_touched_under_a_run_but_not_edited(cortado):
    # Each is larger than its sample, and two files are read again in every epoch.
    for name in "ab":
        write_hdf5(cortado, name, data=np.zeros((4, 800_000), "f4"))
    cortado.write("rows.txt", "a.h5\nb.h5\n")
    total = 'layer { name: "sum" type: "Reduction" bottom: "data" top: "sum" }'
    with cortado.start(*write_job(cortado, hdf5_layer("data", "rows") + total, 10**8)) as process:
        try:
            read_until(process, "Iteration 2 ")
            os.utime(cortado.folder / "a.h5")
            with h5py.File(cortado.folder / "b.h5", "a") as file:
                assert file["data"][0, 0] == 0
            read_until(process, "Iteration 30 ")
            with h5py.File(cortado.folder / "a.h5", "a") as file:
                file["data"][0, 20_000] = 1
            assert "while it was being read" in read_until(process, "'a.h5'")
            assert process.wait(timeout=120) == 1
        finally:
            process.kill()


def test_an_hdf5_file_of_a_newer_format_is_read_or_named(cortado):
    with h5py.File(cortado.folder / "rows.h5", "w", libver="latest") as file:
        file.create_dataset("data", data=np.ones((200, 3)), compression="gzip")
    cortado.write("rows.txt", "rows.h5\n")
    result = cortado.run(*write_job(cortado, hdf5_layer("data", "rows")))
    if result.returncode == 0:  # the installed library is new enough
        assert logged(result.stderr, "data").tolist() == [1] * 12
    else:
        assert (result.returncode, "libver" in result.stderr) == (1, True)
