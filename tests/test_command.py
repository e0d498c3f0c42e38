def test_demo(command):
    assert "optimal" in command("demo").out


def test_a9a_from_file_to_accuracy(command, data_folder):
    assert "11433.39" in command("fit", data_folder / "libsvm/a9a", "-C", 1, "-o", "a9a.wm").out
    assert "85.0%" in "".join(command("predict", "a9a.wm", data_folder / "libsvm/a9a.t", "-o", "labels"))
