"""Machine code on disk is reused when it is right, and never otherwise. A toy package keeps the compiling short."""

import ast
import importlib.util
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import widemargin
from widemargin._core import code_cache
from widemargin._problems import pointwise

PACKAGE = Path(widemargin.__file__).parent
TOY = {
    "__init__.py": "",
    "numbers.py": "STEP = 1\n",
    "parts/__init__.py": "",
    "parts/helpers.py": "from widemargin._core.compiled import helper\nfrom widemargin.numbers import STEP\n"
    "@helper\ndef step(x): return x + STEP\n",
    "loops.py": "from widemargin._core.compiled import compiled\nfrom widemargin.parts import (\n    helpers,\n)\n"
    "@compiled\ndef loop(x): return 10 * helpers.step(x)\n",
}
CALL = "from widemargin.loops import loop; print(loop(1), 'loaded' if loop.stats.cache_hits else 'compiled')"


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "widemargin" / "parts").mkdir(parents=True)
    (tmp_path / "widemargin" / "_core").mkdir()
    for name, text in TOY.items():
        (tmp_path / "widemargin" / name).write_text(text)
    for name in ("compiled.py", "code_cache.py"):
        shutil.copy(PACKAGE / "_core" / name, tmp_path / "widemargin" / "_core")
    return tmp_path / "widemargin"


@pytest.fixture
def call(toy, python, tmp_path):
    def run(before="", **environment):
        usual = {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
        return python(f"{before}\n{CALL}", **usual | environment).strip()

    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "folders", lambda: [tmp_path])
    return tmp_path


def test_an_edit_two_imports_away_is_seen_whatever_its_date(toy, call):
    assert call() == "20 compiled"
    dates = (toy / "numbers.py").stat()
    (toy / "numbers.py").write_text("STEP = 2\n")
    os.utime(toy / "numbers.py", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert call() == "30 compiled"


def test_an_upgrade_under_a_running_process_does_not_file_old_code_as_new(call):
    upgrade = "import widemargin.loops, pathlib; pathlib.Path('widemargin/numbers.py').write_text('STEP = 2')"
    assert call(upgrade) == "20 compiled"
    assert call() == "30 compiled"


def test_copies_share_code_but_processors_and_versions_do_not(toy, call, tmp_path):
    shared = {"NUMBA_CACHE_DIR": str(tmp_path / "shared")}
    with ThreadPoolExecutor(2) as pool:
        assert {printed[:2] for printed in pool.map(lambda _: call(**shared), range(2))} == {"20"}
    assert len(list((tmp_path / "shared" / "widemargin").iterdir())) == 1
    shutil.copytree(toy, tmp_path / "elsewhere" / "widemargin", copy_function=shutil.copy)
    no_compiler = "import atexit; atexit.register(lambda: print('numba.np.arraymath' in sys.modules))"
    assert call(f"import sys; sys.path.insert(0, 'elsewhere'); {no_compiler}", **shared) == "20 loaded\nFalse"
    assert call("import numba; numba.__version__ += '.1'", **shared) == "20 compiled"
    assert call("import numba; numba.config.CPU_NAME = 'generic'", **shared) == "20 compiled"


def test_damaged_code_is_rebuilt_and_a_read_only_installation_uses_it(toy, call, tmp_path):
    call()
    (path,) = toy.rglob("*.nbc")
    path.write_bytes(path.read_bytes()[:100])
    assert call() == "20 compiled"
    read_only = "import os, pathlib; os.access = lambda *_: False; del pathlib.Path.write_bytes, pathlib.Path.mkdir"
    assert call(read_only, NUMBA_CACHE_DIR=str(tmp_path / "empty")) == "20 loaded"


def test_an_unwritable_package_keeps_its_code_with_the_user(toy, call):
    (toy / "__pycache__").touch()  # This stops even root, which permissions would not.
    assert [call(), call()] == ["20 compiled", "20 loaded"]


def test_a_full_disk_costs_only_time(toy, call):
    pytest.importorskip("resource")
    assert call("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == "20 compiled"
    assert not list(toy.rglob("*.nbc*"))


@pytest.mark.parametrize(
    "removal",
    [
        "from numba.core.compiler import CompileResult as C; del C._reduce, C._rebuild",
        "from numba.core import cpu; cpu.CPUTargetOptions = object",
    ],
)
def test_without_numbas_private_names_each_process_compiles(toy, call, removal):
    assert call(f"import numba; {removal}") == "20 compiled"
    assert not list(toy.rglob("*.nbc"))


def test_any_changed_bit_is_noticed(folder):
    code_cache._store("a.nbc", b"code")
    content = (folder / "a.nbc").read_bytes()
    assert code_cache._verified(folder / "a.nbc") == b"code"
    for place in range(len(content)):
        (folder / "a.nbc").write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            code_cache._verified(folder / "a.nbc")


def test_only_code_unused_for_a_month_is_removed(folder):
    for name, days in {"old.nbc": 31, "old.nbc.part": 31, "recent.nbc": 29, "used.nbc": 31, "foreign": 31}.items():
        (folder / name).write_bytes(code_cache._checksum(name, b""))
        os.utime(folder / name, (time.time() - days * 86_400,) * 2)
    code_cache._verified(folder / "used.nbc")
    code_cache._store("new.nbc", b"")
    assert {path.name for path in folder.iterdir()} == {"new.nbc", "recent.nbc", "used.nbc", "foreign"}


def test_every_import_of_the_package_is_followed():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                if node.module.startswith("widemargin"):
                    assert Path(importlib.util.find_spec(node.module).origin) in code_cache._read(path)[1]


def test_each_loss_has_loops_of_its_own_name():
    """Stored code is linked by name, so a shared name would let one loss run another's loop."""

    def name_of(of_row):
        return pointwise._derivatives_of_block(of_row).__qualname__

    assert len(set(map(name_of, pointwise._DERIVATIVES))) == len(pointwise._DERIVATIVES) > 1
