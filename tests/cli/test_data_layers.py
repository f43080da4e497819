"""What the data layers do beyond their sources: means, scales, phases, fields, and HDF5Output."""

import h5py
import numpy as np
import pytest
from data_helpers import data_layer, first_batch, logged, write_image_set, write_job

IMAGE = np.arange(60).reshape(4, 5, 3) * 3


@pytest.fixture
def database(cortado):
    """Two images, whose mean is IMAGE + 5."""
    write_image_set(cortado, [IMAGE, IMAGE + 10])
    cortado.ok("convert_imageset", "images/", "list.txt", "db")
    cortado.ok("compute_image_mean", "db", "mean.binaryproto")
    return "db"


@pytest.mark.parametrize("moves", ["", "mirror: true", "crop_size: 3", "crop_size: 2 mirror: true"])
def test_a_mean_file_moves_with_each_sample(cortado, database, moves):
    data, labels = first_batch(cortado, data_layer(database, 8, f'mean_file: "mean.binaryproto" scale: 2 {moves}'))
    assert labels.tolist() == [0, 1] * 4
    assert (data.reshape(8, -1) == (20 * labels - 10)[:, None]).all()


def test_augmentation_acts_in_training_only(cortado, database):
    augment = "crop_size: 2 random_resized_crop {} color_jitter { brightness: 0.5 } random_erasing { probability: 1 }"
    net = data_layer(database, 1, f"{augment} mean_value: 1 mean_value: 2 mean_value: 3")
    log = cortado.ok(*write_job(cortado, net, solver="test_iter: 1 test_interval: 5")).stderr
    centre = (IMAGE[1:3, 1:3] - (1, 2, 3)).transpose(2, 0, 1).ravel().tolist()
    assert logged(log, "data", "Test").tolist() == centre
    assert len(logged(log, "data")) == len(centre)
    assert logged(log, "data").tolist() != centre


@pytest.mark.parametrize(
    ("batch_size", "transform", "saying"),
    [
        (0, "", "batch_size"),
        (2_000_000_000, "", "lower batch_size"),
        (1, "crop_size: 5", "too small for a crop of 5x5"),
        (1, "mean_value: 1 mean_value: 2", "3 channels"),
        (1, 'mean_value: 1 mean_file: "mean.binaryproto"', "mean_value"),
        (1, 'mean_file: "lost.binaryproto"', "lost.binaryproto"),
        (1, "force_color: true force_gray: true", "force_gray"),
        (1, "random_resized_crop {}", "crop_size"),
        (1, "color_jitter { hue: 0.7 }", "color_jitter.hue"),
        (1, "random_erasing { min_area: 0.5 }", "random_erasing.max_area"),
    ],
)
def test_impossible_fields_are_refused(cortado, database, batch_size, transform, saying):
    cortado.refused(*write_job(cortado, data_layer(database, batch_size, transform)), saying=["'feed'", saying])


def test_dense_labels_are_never_left_behind(cortado):
    net = """layer { name: "feed" type: "DenseImageData" top: "data" top: "label" transform_param { mirror: true }
                     dense_image_data_param { source: "list.txt" batch_size: 1 } }"""
    cortado.refused(*write_job(cortado, net), saying=["transform_param.mirror", "labels"])


def test_hdf5_output_keeps_every_pass(cortado, database):
    sink = """layer { name: "sink" type: "HDF5Output" bottom: "data" bottom: "label"
                      hdf5_output_param { file_name: "out.h5" } }"""
    cortado.ok(*write_job(cortado, data_layer(database, 1) + sink, iterations=4))  # and a pass for the last loss
    with h5py.File(cortado.folder / "out.h5") as file:
        assert file["label"][:].tolist() == [0, 1, 0, 1, 0]
        assert (file["data"][3] == IMAGE.transpose(2, 0, 1) + 10).all()


def test_layers_on_different_sources_stay_in_step_and_two_on_one_source_do_not(cortado):
    write_image_set(cortado, np.zeros((20, 2, 2)))
    for database in ("one", "two"):
        cortado.ok("convert_imageset", "images/", "list.txt", database)

    def labels(*sources, fields):
        net = "".join(
            f"""layer {{ name: "feed{i}" type: "Data" top: "data{i}" top: "label{i}"
                        data_param {{ source: "{source}" batch_size: 5 {fields} }} }}"""
            for i, source in enumerate(sources)
        )
        log = cortado.ok(*write_job(cortado, net, iterations=8)).stderr
        return [logged(log, f"label{i}").tolist() for i in range(len(sources))]

    in_order = 2 * list(range(20))
    first, second, third, fourth = labels("one", "two", "one", "two", fields="shuffle: true")
    assert in_order != first == second != third == fourth
    assert labels("one", "two", fields="rand_skip: 15") == [in_order, in_order]  # as in Caffe


def test_a_compression_that_cannot_be_read_is_named(cortado):
    cortado.environment["HDF5_PLUGIN_PRELOAD"] = "::"  # no plug-ins, whatever is installed
    cortado.write("files.txt", "rows.h5\n")
    net = 'layer { name: "feed" type: "HDF5Data" top: "data" hdf5_data_param { source: "files.txt" batch_size: 2 } }'

    def job(compression):
        with h5py.File(cortado.folder / "rows.h5", "w") as file:
            file.create_dataset("data", data=np.ones((200, 3)), compression=compression)
        return write_job(cortado, net)

    cortado.ok(*job("gzip"))
    cortado.refused(*job("lzf"), saying=["rows.h5", "compressed with 'lzf'"])
